"""A request as libcurl sees it. Only the engine's thread uses this."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from typing import ClassVar

import pycurl

from stitchfs.crc32c import Bytes
from stitchfs.http.libcurl import Easy, Multi, Settings, allocate
from stitchfs.http.messages import Request, Transient, Unreachable
from stitchfs.runtime import system

IDLE_CONNECTION_SECONDS = 30

_SMALLEST_PIECE = 2**14
_USUAL_PIECE = 2**16  # libcurl's own size for what it sends at a time
_SMALL_BODY = 2**18  # a larger one gets larger pieces, in a handle that is not kept
_MOST_RECEIVED_IN_A_TURN = 2**21  # with room to spare. More would only cut the reply, which is then resumed
_SUPPRESS_CONNECT_HEADERS = 265  # pycurl has no name for it
_PERMANENT = {
    pycurl.E_PEER_FAILED_VERIFICATION,
    pycurl.E_SSL_CACERT_BADFILE,
    pycurl.E_SSL_CERTPROBLEM,
    pycurl.E_TOO_MANY_REDIRECTS,
    pycurl.E_UNSUPPORTED_PROTOCOL,
    pycurl.E_URL_MALFORMAT,
}
_CAUSES = {
    pycurl.E_ABORTED_BY_CALLBACK: "the connection closed before the reply",
    pycurl.E_SEND_FAIL_REWIND: "the connection closed before the reply",
    pycurl.E_WRITE_ERROR: "the reply is longer than its buffer",
}
_SETTINGS = (
    (pycurl.NOSIGNAL, True),
    (pycurl.PATH_AS_IS, True),
    (pycurl.TCP_KEEPALIVE, True),
    (pycurl.HTTP_VERSION, pycurl.CURL_HTTP_VERSION_1_1),  # a slice gets a TCP stream to itself
    (pycurl.MAXAGE_CONN, IDLE_CONNECTION_SECONDS),
    (_SUPPRESS_CONNECT_HEADERS, True),  # a proxy's greeting is not the start of the reply
)


def staging_size(request: Request) -> int:
    """How much of a body is copied to where libcurl reads it. It must be given that much before it starts."""
    # A read may be short, but not empty. With the odd byte, little is left to move when more is staged.
    return Transfer.reads_a_turn * _piece_size(request) + 1


def _piece_size(request: Request) -> int:
    """What libcurl reads of a body at a time. The parts of an object are many, so each gets less memory."""
    return max(request.chunk_size // (2 if request.streams else 1), _SMALLEST_PIECE)


class Transfer:
    """One copy of a request inside libcurl. Setting one up takes as long as a small request, so it is used again."""

    # A C stream cannot ask libcurl to wait, so an upload is paused while the next turn of the loop could find nothing
    # staged. Today a turn reads two pieces at most. If a libcurl reads more, the number is raised.
    reads_a_turn = 2
    _sockets: ClassVar[dict[int, int]] = {}  # by local port, as they were when last listed

    def __init__(self, multi: Multi, settings: Settings, *, writes: bool) -> None:
        self._multi = multi
        self.writes = writes
        self.settings = settings
        self.easy = easy = Easy()
        self.head = easy.head
        self.lent = self.starved = False
        self.room = 0  # in the buffer that a long reply goes to
        self._buffers: list[bytearray] = []  # that, and the one that the caller is emptying
        self.unstaged = 0  # of the body
        self.queued = 0  # of those, what has been fed
        self._outgoing: deque[Bytes] = deque()
        self._body_size = self._piece = self._capacity = 0
        self._paused = pycurl.PAUSE_CONT
        self._sending = False  # whether libcurl has begun to read the body
        self._options: tuple[object, ...] = ()
        try:
            for option, value in (*_SETTINGS, *settings):
                easy.set(option, value)
            if writes:
                easy.send_only_once()
            else:
                easy.set(pycurl.FOLLOWLOCATION, True)  # libcurl shows the token to no other host
        except BaseException:
            easy.close()
            raise

    def start(self, request: Request, fed: Iterable[Bytes], fresh: bool, oldest_connection: int) -> None:
        easy, size = self.easy, request.body.size if request.body else 0
        self._body_size, self._sending = size, False
        self._piece = _piece_size(request) if size > _SMALL_BODY or request.throttle else _USUAL_PIECE
        if (options := (request.method, fresh, oldest_connection, self._piece, request.throttle)) != self._options:
            self._options = options
            easy.set(pycurl.CUSTOMREQUEST, None if request.method == "GET" else request.method)
            easy.set(pycurl.FRESH_CONNECT, fresh)
            easy.set(pycurl.MAXLIFETIME_CONN, oldest_connection)
            easy.set(pycurl.UPLOAD_BUFFERSIZE, self._piece)
            easy.set(pycurl.BUFFERSIZE, request.chunk_size // 8)  # one turn receives about ten of these
        easy.set(pycurl.URL, request.url)
        easy.set_headers(request.headers)
        if request.body:
            self.unstaged, self._capacity = size, min(size, staging_size(request))
            easy.send_body(size, self._capacity)
            self.feed(fed)
            self._stage(self._capacity)

    @property
    def sent(self) -> int:
        return self.easy.info(pycurl.SIZE_UPLOAD_T)

    @property
    def first_byte_seconds(self) -> float:
        return self.easy.info(pycurl.STARTTRANSFER_TIME_T) / 1e6

    @property
    def reused_connection(self) -> bool:
        return not self.easy.info(pycurl.NUM_CONNECTS)

    @property
    def delivered(self) -> int:
        """As `sent`, less the kernel's queue, which drains unseen while a slow upload ends."""
        sent = self.sent if self._body_size else 0
        return sent - system.unsent_bytes(self._socket()) if sent > _SMALLEST_PIECE else sent

    @property
    def received(self) -> int:
        return self.easy.head_size() + self.easy.info(pycurl.SIZE_DOWNLOAD_T) if self.head[0] else 0

    def feed(self, chunks: Iterable[Bytes]) -> None:
        for chunk in chunks:
            self._outgoing.append(chunk)
            self.queued += len(chunk)

    def keep_staged(self) -> None:
        """Between turns, while some of the body is not staged. It is `starved` if the next turn could run out."""
        staged, too_little = self.easy.staged(), self._capacity - 1 - self._piece
        if not self._sending and staged < self._capacity:
            self._sending, self._paused = True, -1  # libcurl may have forgotten a pause from before it connected
            system.limit_unsent_bytes(self._socket())
        if staged <= too_little and self.queued:
            staged += self._stage(self._capacity - staged)
        self.starved = staged <= too_little and self.unstaged > 0

    def receive_into(self, space: memoryview) -> None:
        self.easy.receive_into(space)
        self.lent = True

    def take(self) -> Bytes:
        """What has come since the last call. It is good until `buffer` has been called twice."""
        return memoryview(self._buffers[0])[: self.easy.body_size()] if self._buffers else self.easy.take_body()

    def buffer(self, size: int) -> None:
        """After `take`: receive into other memory, of which `size` bytes may be filled before a pause."""
        self.room, size = size, size + _MOST_RECEIVED_IN_A_TURN
        if (length := self.easy.info(pycurl.CONTENT_LENGTH_DOWNLOAD_T)) > 0:
            size = min(size, length)
        memory = self._buffers[1] if self._buffers[1:] and len(self._buffers[1]) >= size else allocate(None, size)
        self.easy.receive_into(memory)
        self._buffers = [memory, *self._buffers[:1]]

    def pause(self, *, receiving: bool, sending: bool) -> None:
        wanted = receiving * pycurl.PAUSE_RECV | sending * pycurl.PAUSE_SEND
        if wanted != self._paused and self.easy.pause(wanted):
            self._paused = wanted

    def release(self) -> bool:
        """Make it ready for another request, if it can serve one."""
        if self._paused or self.unstaged or self._body_size > _SMALL_BODY:
            return False
        self.easy.reset()
        self.lent, self.room, self._buffers = False, 0, []
        return True

    def failure(self, code: int) -> Exception:
        message = self.easy.error(code)
        bad_proxy = code == pycurl.E_COULDNT_RESOLVE_PROXY and "syntax" in message
        if code in _PERMANENT or bad_proxy or self.easy.info(pycurl.HTTP_CONNECTCODE) in (403, 407):
            return Unreachable(message)
        if code == pycurl.E_READ_ERROR:
            Transfer.reads_a_turn = max(Transfer.reads_a_turn, 2 * (self._capacity // self._piece or 1))
        return Transient(_CAUSES.get(code, message), disconnected=True)

    def _socket(self) -> int:
        """Before 8.22, libcurl names a request's socket only once it has ended. Its port serves with any version."""
        port = self.easy.info(pycurl.LOCAL_PORT)
        if system.local_port(socket := self._sockets.get(port, -1)) != port:
            self._sockets.clear()
            self._sockets.update({system.local_port(each): each for each in self._multi.sockets()})
            socket = self._sockets.get(port, -1)
        return socket

    def _stage(self, room: int) -> int:
        chunks, size = [], 0
        while self._outgoing and size < room:
            chunk = self._outgoing.popleft()
            if len(chunk) > room - size:
                self._outgoing.appendleft(memoryview(chunk)[room - size :])
                chunk = memoryview(chunk)[: room - size]
            chunks.append(chunk)
            size += len(chunk)
        self.easy.stage(chunks)
        self.queued -= size
        self.unstaged -= size
        return size
