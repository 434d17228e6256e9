"""Handing a request to the engine, and doing on the caller's thread what the engine's must not."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from stitchfs.crc32c import Bytes
from stitchfs.http.exchange import Exchange
from stitchfs.http.messages import Request, Response, Sink, Transient
from stitchfs.http.process import engine_thread
from stitchfs.http.throttle import Throttle
from stitchfs.http.transfer import staging_size
from stitchfs.runtime import system
from stitchfs.runtime.futures import check_cancelled, shielded


async def send(request: Request) -> Response:
    """One attempt. The body of a 200 or 206 goes to the request's sink, if it has one, even if the attempt then fails.

    When this returns or raises, the engine holds nothing of the caller's. If an interrupt cuts that wait short, the
    engine keeps lent memory alive for as long as it needs it.
    """
    check_cancelled()
    exchange = Exchange(request, await _read_body(request, staging_size(request)) if request.body else ())
    thread = engine_thread()
    advance = thread.engine.advance
    response: Response | None = None
    sink: Sink | None = None
    space: memoryview | None = None
    kept: list[bytes] = []
    filled = 0
    try:
        request.reached_server = True  # until the engine knows better
        news = thread.call(advance, exchange, (), None)
        while True:
            received, wanted, last = await news
            if first := bool(response is None and exchange.head and (received or (last and not exchange.error))):
                response = Response.parse(exchange.head)
                if request.open_sink and response.status in (200, 206):
                    sink = await request.open_sink(response)
            if request.on_sent and request.sent:
                request.on_sent(request.sent)
            if isinstance(received, int):
                if sink and space is not None:
                    request.received += received - filled
                    sink.filled(space[filled:received])
                    filled = received
            elif received:
                request.received += len(received)
                if sink:
                    sink.write(received)
                    if request.throttle:
                        await _pay(request, request.throttle, len(received))
                else:
                    kept.append(bytes(received))
            if last:
                break
            fed = await _read_body(request, wanted) if wanted else ()
            lent = sink.lend() if sink and first and not request.throttle else None
            news = thread.call(advance, exchange, fed, lent)
            if lent:
                system.populate(space := lent)  # here, to spare the engine's thread
    except BaseException as error:
        if not exchange.ended:
            aborted = thread.call(thread.engine.abort, exchange)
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


async def pay(throttle: Throttle, size: int) -> None:
    """Wait until the bandwidth limit allows for that many bytes."""
    thread = engine_thread()
    with suppress(Transient):
        await thread.call(thread.engine.pay, throttle, size)


async def _pay(request: Request, throttle: Throttle, size: int) -> None:
    """Meanwhile the engine pauses the transfer, and does not count its silence."""
    request.throttled = True
    await pay(throttle, size)
    request.throttled = False


async def _read_body(request: Request, size: int) -> Sequence[Bytes]:
    assert request.body is not None
    chunks = request.body.read(request.fed, size)
    request.fed += (size := sum(map(len, chunks)))
    if size and request.throttle:
        await _pay(request, request.throttle, size)
    return chunks
