"""Handing a request to the engine, and doing on the caller's thread what the engine's must not."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from stitchfs.crc32c import Bytes
from stitchfs.http.exchange import CHUNK_SIZE, Exchange
from stitchfs.http.messages import Request, Response, Sink, Transient
from stitchfs.http.process import engine_thread
from stitchfs.runtime.futures import check_cancelled, shielded

INLINE_BODY_SIZE = 2**18


async def send(request: Request) -> Response:
    """One attempt. The body of a 200 or 206 goes to the request's sink, if it has one, even if the attempt then fails.

    When this returns or raises, the engine holds nothing of the caller's.
    """
    check_cancelled()
    body, chunks = None, iter(request.body.chunks() if request.body else ())
    if request.body and request.body.size <= INLINE_BODY_SIZE:
        body = b"".join(chunks)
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
            if isinstance(received, bytes):
                request.received += len(received)
                (sink.write if sink else kept.append)(received)
            elif sink and space is not None:
                request.received += received
                sink.filled(space[:received])
            if last:
                break
            fed, space = _next_chunks(chunks) if wants_body else [], sink.lend() if sink else None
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


def _next_chunks(chunks: Iterator[Bytes]) -> list[Bytes]:
    taken, size = [], 0
    while size < 2 * CHUNK_SIZE and (chunk := next(chunks, None)) is not None:
        taken.append(chunk)
        size += len(chunk)
    return taken
