"""A request as libcurl sees it. Only the engine's thread uses this."""

from __future__ import annotations

import io
import math
from collections import deque
from collections.abc import Iterable

import pycurl

from stitchfs.crc32c import Bytes
from stitchfs.http.messages import Request, Transient, Unreachable
from stitchfs.runtime import system

IDLE_CONNECTION_SECONDS = 30

_SEND_SIZE = 2**19
_PERMANENT = {
    pycurl.E_PEER_FAILED_VERIFICATION,
    pycurl.E_SSL_CACERT_BADFILE,
    pycurl.E_SSL_CERTPROBLEM,
    pycurl.E_TOO_MANY_REDIRECTS,
    pycurl.E_UNSUPPORTED_PROTOCOL,
    pycurl.E_URL_MALFORMAT,
}


def _prepare_socket(descriptor: int, _: object) -> int:
    system.limit_unsent_bytes(descriptor)
    return 0


_SETTINGS = (
    (pycurl.NOSIGNAL, True),
    (pycurl.PATH_AS_IS, True),
    (pycurl.TCP_KEEPALIVE, True),
    (pycurl.HTTP_VERSION, pycurl.CURL_HTTP_VERSION_1_1),  # a slice gets a TCP stream to itself
    (pycurl.BUFFERSIZE, 2**16),  # at a pause, libcurl copies what is left of it
    (pycurl.MAXAGE_CONN, IDLE_CONNECTION_SECONDS),
    (pycurl.SOCKOPTFUNCTION, _prepare_socket),
)


class Transfer:
    """One copy of a request inside libcurl. Its callbacks only move bytes between buffers."""

    def __init__(self, request: Request, body: bytes | None, easy: pycurl.Curl | None, moved: set[pycurl.Curl]) -> None:
        """`body` is all of a small one. A large one is fed to it. `easy` is a handle that a like request released."""
        self.header_lines: list[bytes] = []
        self.buffer = io.BytesIO()
        self._spare: io.BytesIO | None = None
        self.space: memoryview | None = None  # once lent, it takes the place of the buffer
        self.placed = 0
        self.queued = 0  # bytes that were fed and have not left
        self.starved = False
        self._outgoing: deque[memoryview] = deque()
        self.request = request
        self._moved = moved
        self._paused = pycurl.PAUSE_CONT
        self._most_buffered = request.chunk_size if request.open_sink else math.inf
        if easy is None:
            easy = pycurl.Curl()
            for option, value in (*_SETTINGS, *request.settings):
                easy.setopt(option, value)
            easy.setopt(pycurl.FOLLOWLOCATION, request.method == "GET")  # libcurl shows the token to no other host
        self.easy = easy
        easy.setopt(pycurl.URL, request.url)
        easy.setopt(pycurl.HTTPHEADER, request.headers)
        easy.setopt(pycurl.HEADERFUNCTION, self.header_lines.append)
        easy.setopt(pycurl.WRITEFUNCTION, self._write, use_memoryview=True)
        if request.method != "GET":
            easy.setopt(pycurl.CUSTOMREQUEST, request.method)
            easy.setopt(pycurl.PREREQFUNCTION, self._send_only_once)
        if body is not None:
            easy.setopt(pycurl.POSTFIELDS, body)
        elif request.body is not None:
            easy.setopt(pycurl.UPLOAD, True)
            easy.setopt(pycurl.INFILESIZE_LARGE, request.body.size)
            easy.setopt(pycurl.UPLOAD_BUFFERSIZE, _SEND_SIZE)
            easy.setopt(pycurl.READFUNCTION, self._read)

    @property
    def sent(self) -> int:
        return int(self.easy.getinfo(pycurl.SIZE_UPLOAD_T))

    @property
    def reused_connection(self) -> bool:
        return not self.easy.getinfo(pycurl.NUM_CONNECTS)

    @property
    def delivered(self) -> int:
        """As `sent`, less the kernel's queue, which drains unseen while a slow upload ends."""
        return self.sent - system.unsent_bytes(self.easy.getinfo(pycurl.ACTIVESOCKET)) if self.request.body else 0

    @property
    def received(self) -> int:
        return len(self.header_lines) + int(self.easy.getinfo(pycurl.SIZE_DOWNLOAD_T))

    def feed(self, chunks: Iterable[Bytes]) -> None:
        for chunk in chunks:
            self._outgoing.append(memoryview(chunk))
            self.queued += len(chunk)
            self.starved = False

    def take(self) -> memoryview:
        """What has arrived since the last call. It must be released before the next, which reuses its memory."""
        full, self.buffer, self._spare = self.buffer, self._spare or io.BytesIO(), self.buffer
        self.buffer.seek(0)
        return full.getbuffer()[: full.tell()]

    def rest(self) -> bytes | int:
        """What was not taken, or how much of the lent memory is filled."""
        self.buffer.truncate()
        return self.buffer.getvalue() if self.space is None else self.placed

    def receive_into(self, space: memoryview) -> None:
        self.space = space
        self._place(self.buffer.getbuffer()[: self.buffer.tell()])
        self.buffer, self._spare = io.BytesIO(), None
        self.easy.setopt(pycurl.WRITEFUNCTION, self._place, use_memoryview=True)

    def pause(self, *, receiving: bool, sending: bool) -> None:
        wanted = receiving * pycurl.PAUSE_RECV | sending * pycurl.PAUSE_SEND
        if wanted != self._paused:
            self._paused = wanted
            self.easy.pause(wanted)

    def release(self) -> bool:
        """Free the handle for another GET, if it can serve one."""
        self.easy.setopt(pycurl.WRITEFUNCTION, len)  # or it would keep the response's memory
        return self.request.method == "GET" and self._paused == pycurl.PAUSE_CONT

    def failure(self, code: int, message: str) -> Exception:
        bad_proxy = code == pycurl.E_COULDNT_RESOLVE_PROXY and "syntax" in message
        if code in _PERMANENT or bad_proxy or self.easy.getinfo(pycurl.HTTP_CONNECTCODE) in (403, 407):
            return Unreachable(message)
        resent = code in (pycurl.E_ABORTED_BY_CALLBACK, pycurl.E_SEND_FAIL_REWIND)
        return Transient("the connection closed before the reply" if resent else message, disconnected=True)

    def _send_only_once(self, *_: object) -> int:
        # libcurl silently resends when a reused connection dies, which would hide a lost reply.
        if self.request.reached_server:
            return pycurl.PREREQFUNC_ABORT
        self.request.reached_server = True
        return pycurl.PREREQFUNC_OK

    def _read(self, size: int) -> memoryview | int:
        self._moved.add(self.easy)
        if not self._outgoing:
            self.starved = True
            self._paused |= pycurl.PAUSE_SEND
            return pycurl.READFUNC_PAUSE
        chunk = self._outgoing.popleft()
        if len(chunk) > size:
            self._outgoing.appendleft(chunk[size:])
            chunk = chunk[:size]
        self.queued -= len(chunk)
        return chunk

    def _write(self, data: Bytes) -> int:
        self._moved.add(self.easy)
        # libcurl reads for as long as bytes come, which on a fast link is megabytes.
        if self.buffer.tell() >= self._most_buffered:
            self._paused |= pycurl.PAUSE_RECV
            return pycurl.WRITEFUNC_PAUSE
        return self.buffer.write(data)

    def _place(self, data: Bytes) -> None:
        if self.space is not None:
            start = self.placed
            self.placed = end = start + len(data)
            self.space[start:end] = data
