"""One HTTP exchange over libcurl, on the calling thread.

The loop that drives libcurl is ours rather than `perform()`'s. That is what lets a request be cancelled
or interrupted at once, be timed by its progress, and be raced by a second copy. It also keeps our code
out of libcurl's callbacks, which only fill buffers.
"""

from __future__ import annotations

import io
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import pycurl

from stitchfs.crc32c import Bytes
from stitchfs.http.connection import Connection, Stillness
from stitchfs.http.payload import Payload
from stitchfs.http.retry import Clock, Transient
from stitchfs.runtime.forking import ForkAware
from stitchfs.runtime.tasks import FILES, Cancelled, check_cancelled

Sink = Callable[[memoryview], object]  # must not keep the view

SILENT = "the service stopped answering"

_RECEIVE_SIZE = 2**16
_SEND_SIZE = 2**19
_DELIVERY_SIZE = 2**18
_INLINE_BODY_SIZE = 2**18
_LINGER_SECONDS = 1.0

_PERMANENT = {
    pycurl.E_PEER_FAILED_VERIFICATION,
    pycurl.E_SSL_CACERT_BADFILE,
    pycurl.E_SSL_CERTPROBLEM,
    pycurl.E_TOO_MANY_REDIRECTS,
    pycurl.E_UNSUPPORTED_PROTOCOL,
    pycurl.E_URL_MALFORMAT,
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
        self.settings = [
            (pycurl.NOSIGNAL, True),
            (pycurl.PATH_AS_IS, True),
            (pycurl.TCP_KEEPALIVE, True),
            (pycurl.HTTP_VERSION, pycurl.CURL_HTTP_VERSION_1_1),  # a slice gets a TCP stream to itself
            (pycurl.BUFFERSIZE, _RECEIVE_SIZE),
            *settings,
        ]
        super().__init__()

    def _renew(self) -> None:
        self._idle: list[Connection] = []
        self._wide: list[Connection | None] = [None]  # empty while it is lent

    def send(self, exchange: Exchange, clock: Clock) -> Response:
        connection = self._take() or Connection()
        try:
            return _Race(connection, exchange, self.settings, clock).run()
        finally:
            self._put_back(connection)

    @contextmanager
    def idle_connection(self) -> Iterator[Connection | None]:
        """One that has been used before, and so has no certificates to load."""
        connection = self._take()
        try:
            yield connection
        finally:
            if connection:
                self._put_back(connection)

    @contextmanager
    def wide_connection(self, width: int) -> Iterator[Connection | None]:
        """The one that keeps many sockets, unless another thread has it: more would use up the descriptors."""
        home = self._wide
        try:
            connection = home.pop()
        except IndexError:
            yield None
            return
        try:
            connection = connection or Connection()
            connection.multi.setopt(pycurl.M_MAXCONNECTS, width)
            yield connection
        finally:
            home.append(connection if connection and not connection.busy else None)

    def _take(self) -> Connection | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _put_back(self, connection: Connection) -> None:
        if len(self._idle) < FILES.size and not connection.busy:  # which is sized by the limit on descriptors
            self._idle.append(connection)


class Transfer:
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
            easy.setopt(pycurl.UPLOAD_BUFFERSIZE, _SEND_SIZE)
            easy.setopt(pycurl.READFUNCTION, self._read)

    def response(self) -> Response:
        # The last status counts: a proxy's or a 100 may come first.
        first, *lines = (b"\n" + b"".join(self.header_lines)).decode("latin-1").rpartition("\nHTTP/")[2].split("\n")
        headers: dict[str, str] = {}
        for line in lines:
            name, _, value = line.partition(":")
            name = name.lower()
            headers[name] = f"{headers[name]},{value.strip()}" if name in headers else value.strip()
        return Response(int(first.split()[1]) if first else 0, headers)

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
        self, connection: Connection, exchange: Exchange, settings: list[tuple[int, Any]], clock: Clock
    ) -> None:
        self._connection = connection
        self._exchange = exchange
        self._settings = settings
        self._clock = clock
        self._transfers: list[Transfer] = []
        self._response: Response | None = None
        self._sink: Sink | None = None
        self._started = clock.now()
        self._stillness = Stillness(connection, clock)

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
        stirred, running = self._connection.pump(receiving=self._has_left())
        if exchange.first_byte_after is None:
            self._await_answer(self._clock.now(), running)
        transfer = self._transfers[0]
        self._count_sent(transfer)
        if transfer.buffer.tell() >= _DELIVERY_SIZE or (self._response is None and transfer.buffer.tell()):
            self._deliver(transfer)
            stirred = True  # a slow sink is not a stalled service
        if not running:
            return True
        if (idle := self._stillness.measure(stirred)) >= exchange.stall:
            raise Transient(SILENT, idle=idle)
        return False

    def _has_left(self) -> bool:
        exchange = self._exchange
        if exchange.body and exchange.body.size:
            return exchange.sent >= exchange.body.size
        return bool(self._transfers[0].easy.getinfo(pycurl.REQUEST_SIZE))

    def _await_answer(self, now: float, running: int) -> None:
        exchange, waited = self._exchange, now - self._started
        if winner := next((transfer for transfer in self._transfers if transfer.header_lines), None):
            exchange.first_byte_after = waited
            for loser in [transfer for transfer in self._transfers if transfer is not winner]:
                self._remove(loser)
        elif running and exchange.hedge_after and waited >= exchange.hedge_after and not exchange.hedged:
            exchange.hedged = True
            self._add()

    def _count_sent(self, transfer: Transfer) -> None:
        exchange = self._exchange
        if exchange.body and exchange.sent < exchange.body.size:
            exchange.sent = int(transfer.easy.getinfo(pycurl.SIZE_UPLOAD_T))
            if exchange.on_sent:
                exchange.on_sent(exchange.sent)

    def _deliver(self, transfer: Transfer) -> None:
        if not (size := transfer.buffer.tell()):
            return
        if self._response is None:
            self._open(transfer)
        if self._sink:
            self._exchange.received += size
            with transfer.buffer.getbuffer() as whole, whole[:size] as arrived:
                transfer.buffer.seek(0)
                self._sink(arrived)

    def _open(self, transfer: Transfer) -> Response:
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
            raise Transient(cause, idle=self._stillness.seconds)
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
            if not self._connection.pump(receiving=True)[1]:
                return

    def _add(self) -> None:
        transfer = Transfer(self._exchange, self._settings)
        self._connection.add(transfer.easy)
        self._transfers.append(transfer)

    def _remove(self, transfer: Transfer) -> None:
        self._transfers.remove(transfer)
        self._connection.remove(transfer.easy)
