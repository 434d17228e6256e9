"""One HTTP exchange over libcurl, on the calling thread.

The loop that drives libcurl is ours rather than `perform()`'s. That is what lets a request be cancelled
or interrupted at once, be timed by its progress, and be raced by a second copy. It also keeps our code
out of libcurl's callbacks, which only fill buffers.
"""

from __future__ import annotations

import ctypes
import fcntl
import io
import os
import select
import termios
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

import pycurl

from stitchfs.crc32c import Bytes
from stitchfs.service.forking import ForkAware
from stitchfs.service.payload import Payload
from stitchfs.service.retry import Clock, Transient
from stitchfs.service.tasks import Cancelled, check_cancelled

Sink = Callable[[memoryview], object]  # must not keep the view

_TICK_MS = 50
_BUFFER_SIZE = 2**19
_DELIVERY_SIZE = 2**18
_INLINE_BODY_SIZE = 2**16
_LINGER_SECONDS = 1.0
_IDLE_CONNECTIONS = 256
_FORK_WAIT_SECONDS = 5.0

_PERMANENT = {
    pycurl.E_PEER_FAILED_VERIFICATION,
    pycurl.E_SSL_CACERT_BADFILE,
    pycurl.E_SSL_CERTPROBLEM,
    pycurl.E_TOO_MANY_REDIRECTS,
    pycurl.E_UNSUPPORTED_PROTOCOL,
    pycurl.E_URL_MALFORMAT,
}
_POLL_FOR = {
    pycurl.POLL_IN: select.POLLIN,
    pycurl.POLL_OUT: select.POLLOUT,
    pycurl.POLL_INOUT: select.POLLIN | select.POLLOUT,
}


class Unreachable(Exception):
    """A failure to connect that trying again cannot mend, such as a bad certificate."""


@dataclass(slots=True)
class Response:
    status: int
    headers: dict[str, str] = field(repr=False)
    body: bytes = b""


@dataclass(slots=True)
class Exchange:
    """A request, how to wait for it, and what became of it."""

    method: str
    url: str = field(repr=False)
    headers: list[str] = field(repr=False)
    body: Payload | None
    stall: float
    hedge_after: float | None = None
    open_sink: Callable[[Response], Sink] | None = None  # takes the body of a successful response
    on_sent: Callable[[int], object] | None = None  # told how much of the body has left so far
    linger: bool = False  # if interrupted once the body has left, wait briefly for the answer

    reached_service: bool = False
    hedged: bool = False
    first_byte_after: float | None = None
    sent: int = 0
    received: int = 0


class Transport(ForkAware):
    """Connections that any thread can borrow."""

    def __init__(self, settings: list[tuple[int, Any]]) -> None:
        self._settings = [
            (pycurl.NOSIGNAL, True),
            (pycurl.PATH_AS_IS, True),
            (pycurl.TCP_KEEPALIVE, True),
            (pycurl.HTTP_VERSION, pycurl.CURL_HTTP_VERSION_1_1),  # a slice gets a TCP stream to itself
            (pycurl.BUFFERSIZE, _BUFFER_SIZE),
            *settings,
        ]
        super().__init__()

    def _renew(self) -> None:
        self._idle: list[_Connection] = []

    def send(self, exchange: Exchange, clock: Clock) -> Response:
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = _Connection()
        try:
            return _Race(connection, exchange, self._settings, clock).run()
        finally:
            if len(self._idle) < _IDLE_CONNECTIONS and not connection.busy:
                self._idle.append(connection)


class _Connection:
    """A multi handle, which is where libcurl keeps sockets and parsed certificates between requests."""

    def __init__(self) -> None:
        self.multi = pycurl.CurlMulti()
        self.busy = 0
        self.working = threading.RLock()  # held while libcurl runs without the GIL
        self._poller = poller = select.poll()
        self._sockets = sockets = set[int]()

        def watch(event: int, socket: int, *_: object) -> None:
            if event in _POLL_FOR:
                poller.register(socket, _POLL_FOR[event])
                sockets.add(socket)
            elif socket in sockets:
                poller.unregister(socket)
                sockets.remove(socket)

        self.multi.setopt(pycurl.M_SOCKETFUNCTION, watch)
        with _forking:
            _connections[id(self)] = self

    def pump(self) -> tuple[bool, int]:
        """Let libcurl work for at most a tick. Returns whether a socket stirred, and transfers left."""
        due = self.multi.timeout()
        events = self._poller.poll(_TICK_MS if due < 0 else min(due, _TICK_MS)) if due or self._sockets else []
        with self.working:
            for socket, _ in events or [(pycurl.SOCKET_TIMEOUT, 0)]:
                _, running = self.multi.socket_action(socket, 0)
        return bool(events), running

    def unsent(self) -> list[bytes]:
        """The kernel's send queues. They drain unseen while a slow upload ends, and that is progress."""
        queues = []
        for socket in self._sockets:
            with suppress(OSError):  # libcurl's wake-up descriptor is among them, and is no socket
                queues.append(fcntl.ioctl(socket, termios.TIOCOUTQ, bytes(4)))
        return queues


_connections: weakref.WeakValueDictionary[int, _Connection] = weakref.WeakValueDictionary()
_forking = threading.RLock()
_paused: dict[int, tuple[list[_Connection], ExitStack]] = {}  # by forking thread


def _pause_for_fork() -> None:
    """Wait until no thread is inside libcurl: a lock of OpenSSL's that it held would stay locked in the child."""
    connections, locks = _paused[threading.get_ident()] = list[_Connection](), ExitStack()
    locks.enter_context(_forking)
    # Held here, since `forking`'s hook drops the child's idle lists before ours runs.
    connections += [connection for ref in _connections.valuerefs() if (connection := ref())]
    deadline = time.monotonic() + _FORK_WAIT_SECONDS  # a finaliser in there may be waiting for this thread
    for connection in connections:
        if connection.working.acquire(timeout=max(deadline - time.monotonic(), 0)):
            locks.callback(connection.working.release)


def _resume_after_fork() -> None:
    _paused.pop(threading.get_ident())[1].close()


def _abandon_inherited_connections() -> None:
    # Freeing one, even at exit, would send a TLS goodbye down the parent's socket.
    for connection in _paused[threading.get_ident()][0]:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(connection))
    _connections.clear()
    _resume_after_fork()


os.register_at_fork(
    before=_pause_for_fork, after_in_parent=_resume_after_fork, after_in_child=_abandon_inherited_connections
)


class _Transfer:
    """One copy of a request inside libcurl."""

    def __init__(self, exchange: Exchange, settings: list[tuple[int, Any]]) -> None:
        self.header_lines: list[bytes] = []
        self.buffer = io.BytesIO()
        self.error: BaseException | None = None
        self._exchange = exchange
        self.easy = easy = pycurl.Curl()
        for option, value in settings:
            easy.setopt(option, value)
        easy.setopt(pycurl.URL, exchange.url)
        easy.setopt(pycurl.HTTPHEADER, exchange.headers)
        easy.setopt(pycurl.HEADERFUNCTION, self.header_lines.append)
        easy.setopt(pycurl.WRITEFUNCTION, self.buffer.write, use_memoryview=True)
        if exchange.method == "GET":
            easy.setopt(pycurl.FOLLOWLOCATION, True)  # libcurl shows the token to no other host
        else:
            easy.setopt(pycurl.CUSTOMREQUEST, exchange.method)
            easy.setopt(pycurl.PREREQFUNCTION, self._send_only_once)
        if exchange.body is None:
            return
        if exchange.body.size <= _INLINE_BODY_SIZE:
            easy.setopt(pycurl.POSTFIELDS, b"".join(exchange.body.chunks()))
        else:
            self._chunks: Iterator[Bytes] = exchange.body.chunks()
            self._chunk = memoryview(b"")
            easy.setopt(pycurl.UPLOAD, True)
            easy.setopt(pycurl.INFILESIZE_LARGE, exchange.body.size)
            easy.setopt(pycurl.UPLOAD_BUFFERSIZE, _BUFFER_SIZE)
            easy.setopt(pycurl.READFUNCTION, self._read)

    def response(self) -> Response:
        headers: dict[str, str] = {}
        status = 0
        for line in b"".join(self.header_lines).decode("latin-1").split("\n"):
            name, _, value = line.partition(":")
            if line.startswith("HTTP/"):  # the last status counts: a proxy's or a 100 may come first
                status, headers = int(line.split()[1]), {}
            elif (name := name.lower()) in headers:
                headers[name] += "," + value.strip()
            else:
                headers[name] = value.strip()
        return Response(status, headers)

    def _send_only_once(self, *_: object) -> int:
        # libcurl silently resends when a reused connection dies, which would hide a lost reply.
        if self._exchange.reached_service:
            return pycurl.PREREQFUNC_ABORT
        self._exchange.reached_service = True
        return pycurl.PREREQFUNC_OK

    def _read(self, size: int) -> memoryview | int:
        try:
            chunk = self._chunk or memoryview(next(self._chunks, b""))
        except BaseException as error:
            self.error = error
            return pycurl.READFUNC_ABORT
        self._chunk = chunk[size:]
        return chunk[:size]


class _Race:
    """Sees an exchange through. A straggler gets a second copy, and the first to answer is kept."""

    def __init__(
        self, connection: _Connection, exchange: Exchange, settings: list[tuple[int, Any]], clock: Clock
    ) -> None:
        self._connection = connection
        self._exchange = exchange
        self._settings = settings
        self._clock = clock
        self._transfers: list[_Transfer] = []
        self._response: Response | None = None
        self._sink: Sink | None = None
        self._started = self._last_motion = clock.now()
        self._motion: object = None

    def run(self) -> Response:
        try:
            self._add()
            while not self._step():
                check_cancelled()
            return self._finish()
        except Transient:
            self._deliver(self._transfers[0])  # what did arrive need not be fetched again
            raise
        except (Cancelled, KeyboardInterrupt):
            self._linger()
            raise
        finally:
            for transfer in list(self._transfers):
                self._remove(transfer)

    def _step(self) -> bool:
        """Returns whether the transfer that counts has ended."""
        exchange = self._exchange
        stirred, running = self._connection.pump()
        now = self._clock.now()
        if exchange.first_byte_after is None:
            self._await_answer(now, running)
        transfer = self._transfers[0]
        self._count_sent(transfer)
        if transfer.buffer.tell() >= _DELIVERY_SIZE or (self._response is None and transfer.buffer.tell()):
            self._deliver(transfer)
            now = self._clock.now()  # a slow sink is not a stalled service
        if not running:
            return True
        motion = None if stirred else (exchange.received, transfer.buffer.tell(), self._connection.unsent())
        if stirred or (self._motion is not None and motion != self._motion):
            self._last_motion = now
        self._motion = motion
        if (idle := now - self._last_motion) >= exchange.stall:
            raise Transient("the service stopped answering", idle=idle)
        return False

    def _await_answer(self, now: float, running: int) -> None:
        exchange, waited = self._exchange, now - self._started
        if winner := next((transfer for transfer in self._transfers if transfer.header_lines), None):
            exchange.first_byte_after = waited
            for loser in [transfer for transfer in self._transfers if transfer is not winner]:
                self._remove(loser)
        elif running and exchange.hedge_after and waited >= exchange.hedge_after and not exchange.hedged:
            exchange.hedged = True
            self._add()

    def _count_sent(self, transfer: _Transfer) -> None:
        exchange = self._exchange
        if exchange.body and exchange.sent < exchange.body.size:
            exchange.sent = int(transfer.easy.getinfo(pycurl.SIZE_UPLOAD_T))
            if exchange.on_sent:
                exchange.on_sent(exchange.sent)

    def _deliver(self, transfer: _Transfer) -> None:
        if not (size := transfer.buffer.tell()):
            return
        if self._response is None:
            self._open(transfer)
        if self._sink:
            self._exchange.received += size
            with transfer.buffer.getbuffer() as whole, whole[:size] as arrived:
                transfer.buffer.seek(0)
                self._sink(arrived)

    def _open(self, transfer: _Transfer) -> Response:
        self._response = response = transfer.response()
        if self._exchange.open_sink and response.status in (200, 206):
            self._sink = self._exchange.open_sink(response)
        return response

    def _finish(self) -> Response:
        transfer = self._transfers[0]
        if transfer.error:
            raise transfer.error
        _, _, failures = self._connection.multi.info_read()
        for easy, code, message in failures:
            if easy is not transfer.easy:
                continue
            bad_proxy = code == pycurl.E_COULDNT_RESOLVE_PROXY and "syntax" in message
            if code in _PERMANENT or bad_proxy or easy.getinfo(pycurl.HTTP_CONNECTCODE) in (403, 407):
                raise Unreachable(message)
            resent = code in (pycurl.E_ABORTED_BY_CALLBACK, pycurl.E_SEND_FAIL_REWIND)
            cause = "the connection closed before the reply" if resent else message
            raise Transient(cause, idle=self._clock.now() - self._last_motion)
        response = self._response or self._open(transfer)
        self._deliver(transfer)
        if not self._sink:
            response.body = transfer.buffer.getvalue()
            self._exchange.received = len(response.body)
        return response

    def _linger(self) -> None:
        """A request that has left in full may still commit. Its clean-up must come after that."""
        exchange = self._exchange
        if not (exchange.linger and self._transfers and exchange.body):
            return
        self._count_sent(self._transfers[0])
        deadline = time.monotonic() + _LINGER_SECONDS
        while exchange.sent >= exchange.body.size and time.monotonic() < deadline:
            if not self._connection.pump()[1]:
                return

    def _add(self) -> None:
        transfer = _Transfer(self._exchange, self._settings)
        self._connection.busy += 1
        with self._connection.working:
            self._connection.multi.add_handle(transfer.easy)
        self._transfers.append(transfer)

    def _remove(self, transfer: _Transfer) -> None:
        self._transfers.remove(transfer)
        with self._connection.working:
            self._connection.multi.remove_handle(transfer.easy)
            transfer.easy.close()
        self._connection.busy -= 1
