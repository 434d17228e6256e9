"""The network side, on aiohttp: latency, bandwidth and faults of the connection."""

import asyncio
import contextlib
import os
import socket
import ssl
import struct
import sys
import threading

from stitchfs.testing._content import EMPTY, Content
from stitchfs.testing._faults import Fault
from stitchfs.testing._grpc.port import GrpcPort
from stitchfs.testing._messages import Reply, Request
from stitchfs.testing._pacer import LARGEST_WRITE, Pacer
from stitchfs.testing._record import Record
from stitchfs.testing._service import Service
from stitchfs.testing._traffic import Traffic

try:
    from aiohttp import web as web
except ImportError as error:
    raise ImportError("The stitchfs emulator needs aiohttp: pip install 'stitchfs[emulator]'") from error

HOST = "127.0.0.1"

_SMALL_REPLY = 64 * 1024
_LONGEST_LINE = 64 * 1024
_NO_LINGER = struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)

_has_forked = threading.Event()
if sys.platform != "win32":
    os.register_at_fork(before=_has_forked.set)


class Server:
    def __init__(self, service: Service, log: list[Record] | None) -> None:
        self.service = service
        self.traffic = Traffic(log)

    async def start(self, port: int, ssl_context: ssl.SSLContext | None = None) -> str:
        """Listen, and return the URL."""
        self._http = web.Server(
            self.serve,
            access_log=None,
            auto_decompress=False,
            max_line_size=_LONGEST_LINE,
            max_field_size=_LONGEST_LINE,
            read_bufsize=LARGEST_WRITE,
        )
        loop = asyncio.get_running_loop()
        self._listener = await loop.create_server(self._http, HOST, port, ssl=ssl_context, backlog=4096)
        self.grpc = GrpcPort(HOST, self.service, self.traffic)
        self._scheme = "https" if ssl_context else "http"
        self._address = f"{HOST}:{self._listener.sockets[0].getsockname()[1]}"
        return f"{self._scheme}://{self._address}"

    async def stop(self) -> None:
        """Drop every connection, whatever it is doing."""
        self._listener.close()
        self.grpc.close()
        while True:
            await asyncio.sleep(0)
            for connection in self._http.connections:
                _reset(connection.transport)
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await asyncio.sleep(0)
            if not tasks:
                return

    async def serve(self, http: web.BaseRequest) -> web.StreamResponse:
        try:
            return await self._exchange(http)
        except ConnectionError:
            _reset(http.transport)
            return web.Response()

    async def _exchange(self, http: web.BaseRequest) -> web.StreamResponse:
        service = self.service
        peer = http.get_extra_info("peername")
        request = await self._receive(http)
        size = request.body.size
        with service.lock:
            refusal = service.route(request, http.raw_path)
            fault = service.schedule.take_fault(request)
        kind = fault.kind if fault else None
        record = self.traffic.arrive(request, http.headers, size, fault, peer[1] if peer else 0)

        # A request that has arrived whole takes effect even if its client leaves during these waits.
        if service.settings.latency:
            await asyncio.sleep(service.settings.latency)
        if fault and kind == "stall" and fault.after is None:
            await _stall(http, fault.seconds)
        with service.lock:
            callbacks = service.schedule.take_callbacks(request)
        for callback in callbacks:
            # On a thread, so that the callback can itself make requests.
            await asyncio.to_thread(self.traffic.call, callback)
        if kind == "reset":
            raise ConnectionResetError
        reply = refusal or service.handle(request, fault)
        record.status = reply.status
        if kind == "drop_reply":
            raise ConnectionResetError
        return await self._send(http, reply, record, fault)

    async def _receive(self, http: web.BaseRequest) -> Request:
        headers: dict[str, str] = {}
        for name, value in http.headers.items():
            name = name.lower()
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
        body = EMPTY
        if http.body_exists:
            if headers.get("expect", "").lower() == "100-continue" and http.transport:
                http.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            pacer = Pacer(self.service.settings.bandwidth)
            chunks = []
            async for chunk, _ in http.content.iter_chunks():
                chunks.append(chunk)
                await _pace(pacer, len(chunk))
            body = Content(chunks)
        return Request(http.method, f"{self._scheme}://{headers.get('host', self._address)}", headers, body)

    async def _send(
        self, http: web.BaseRequest, reply: Reply, record: Record, fault: Fault | None
    ) -> web.StreamResponse:
        body = EMPTY if http.method == "HEAD" else reply.body
        pacer = Pacer(self.service.settings.bandwidth)
        pause = _interruption(fault, body.size)
        if body is reply.body and body.size <= min(_SMALL_REPLY, pacer.step) and pause is None and not reply.chunked:
            await _pace(pacer, body.size)
            self.traffic.count_sent(record, body.size)
            return web.Response(status=reply.status, headers=reply.headers, body=body.read())

        response = web.StreamResponse(status=reply.status, headers=reply.headers)
        if not reply.chunked:
            response.content_length = reply.body.size
        await response.prepare(http)

        async def write(start: int, end: int) -> None:
            for chunk in body.chunks(start, end):
                for offset in range(0, len(chunk), pacer.step):
                    piece = memoryview(chunk)[offset : offset + pacer.step]
                    await _pace(pacer, len(piece))
                    self.traffic.count_sent(record, len(piece))
                    await response.write(piece)

        if fault and pause is not None:
            await write(0, pause)
            if fault.kind == "cut":
                _close_after_sending(http.transport)
                return response
            await _stall(http, fault.seconds)
        await write(pause or 0, body.size)
        return response


async def _pace(pacer: Pacer, size: int) -> None:
    if delay := pacer.delay(size):
        await asyncio.sleep(delay)


def _interruption(fault: Fault | None, size: int) -> int | None:
    """The offset at which a fault interrupts a body, if the body is that long."""
    if fault is None or fault.kind not in ("cut", "stall"):
        return None
    offset = size // 2 if fault.kind == "cut" and fault.after is None else fault.after
    return offset if offset is not None and offset < size else None


async def _stall(http: web.BaseRequest, seconds: float | None) -> None:
    if seconds is not None:
        await asyncio.sleep(seconds)
        return
    while http.transport is not None:
        await asyncio.sleep(0.05)
    raise ConnectionResetError


def _reset(transport: asyncio.Transport | None) -> None:
    if transport is None:
        return
    with contextlib.suppress(OSError):
        if sock := transport.get_extra_info("socket"):
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _NO_LINGER)
            if _has_forked.is_set():  # a child may hold the socket open, and then closing it sends nothing
                sock.shutdown(socket.SHUT_RDWR)
    transport.abort()


def _close_after_sending(transport: asyncio.Transport | None) -> None:
    if transport is None:
        return
    if transport.can_write_eof():
        with contextlib.suppress(OSError):
            transport.write_eof()
    transport.close()
