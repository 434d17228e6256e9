"""Handing a request to the engine, and doing on the caller's thread what the engine's must not."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from stitchfs.crc32c import Bytes
from stitchfs.http.exchange import Exchange
from stitchfs.http.messages import Request, Response, Sink, Transient
from stitchfs.http.process import engine_thread
from stitchfs.runtime import system
from stitchfs.runtime.futures import check_cancelled, shielded


async def send(request: Request) -> Response:
    """One attempt. The body of a 200 or 206 goes to the request's sink, if it has one, even if the attempt then fails.

    When this returns or raises, the engine holds nothing of the caller's.
    """
    check_cancelled()
    body, chunks = None, _chunks(request)
    if request.body and request.body.size <= request.chunk_size // 2:
        body = b"".join(chunks)
        await _pay(request, len(body))
    thread, exchange = engine_thread(), Exchange(request, body)
    response: Response | None = None
    sink: Sink | None = None
    fed: list[Bytes] = []
    kept: list[bytes] = []
    space = None
    try:
        while True:
            received, wants_body, last = await thread.call(thread.engine.advance, exchange, fed, space)
            if response is None and exchange.header_lines and (received or (last and not exchange.error)):
                response = Response.parse(exchange.header_lines)
                if request.open_sink and response.status in (200, 206):
                    sink = await request.open_sink(response)
            if request.on_sent and request.sent:
                request.on_sent(request.sent)
            if not isinstance(received, int):
                request.received += (size := len(received))
                if sink:
                    sink.write(received)
                else:
                    kept.append(bytes(received))
                if isinstance(received, memoryview):
                    received.release()
                if sink and request.throttle:
                    await _pay(request, size)
            elif sink and space is not None:
                request.received += received
                sink.filled(space[:received])
            if last:
                break
            fed = await _next_chunks(request, chunks) if wants_body else []
            space = sink.lend() if sink and not request.throttle else None
            if space is not None:
                system.populate(space)  # here, to spare the engine's thread
    except BaseException as error:
        if not exchange.ended:
            aborted = thread.call(thread.engine.abort, exchange)
            request.reached_server |= thread.engine.retired
            if not isinstance(error, GeneratorExit):
                with shielded(), suppress(Transient):
                    await aborted
        raise
    if exchange.error:
        if isinstance(exchange.error, Transient):
            exchange.error.idle = max(exchange.error.idle, request.longest_idle)
        raise exchange.error
    assert response is not None
    response.body = b"".join(kept)
    return response


async def sleep(seconds: float) -> None:
    thread = engine_thread()
    with suppress(Transient):  # the engine was replaced
        await thread.call(thread.engine.sleep, seconds)


def _chunks(request: Request) -> Iterator[Bytes]:
    step = request.chunk_size
    for chunk in request.body.chunks() if request.body else ():
        yield from (memoryview(chunk)[start : start + step] for start in range(0, len(chunk), step))


async def _next_chunks(request: Request, chunks: Iterator[Bytes]) -> list[Bytes]:
    taken, size = [], 0
    while size < 2 * request.chunk_size and (chunk := next(chunks, None)) is not None:
        taken.append(chunk)
        size += len(chunk)
    await _pay(request, size)
    return taken


async def _pay(request: Request, size: int) -> None:
    """Wait until the bandwidth limit allows for that many bytes. Meanwhile the engine pauses the transfer."""
    if size and request.throttle and (seconds := request.throttle.book(size)) > 0:
        request.throttled = True
        await sleep(seconds)
        request.throttled = False
