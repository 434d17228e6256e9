"""The one libcurl loop of the process."""

from __future__ import annotations

import heapq
import itertools
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import pycurl

from stitchfs.crc32c import Bytes
from stitchfs.http.congestion import StreamLimit, Window
from stitchfs.http.exchange import Exchange, News
from stitchfs.http.messages import Transient
from stitchfs.http.pool import ConnectionPool
from stitchfs.http.transfer import Transfer
from stitchfs.runtime.futures import Future

SILENT = "the service stopped answering"

_TICK_SECONDS = 0.05
_LONGEST_TICK = 0.25  # a longer gap means that the process was stopped, which is not the service's silence
_QUIET_SECONDS = 0.002  # with nothing to do for this long, the loop is waiting for the network and not for the CPU
_LINGER_SECONDS = 1.0
_LONGEST_HOLD = 2.0  # of a connection that others wait for, by a caller that is busy elsewhere


class Engine:
    """Moves every request's bytes, times it, hedges it, and decides when it may start.

    Other threads reach it only through `call`. All else runs on the one thread that calls `step`, which touches no
    disk and runs no code of the user's. Every future that it is given is finished.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()  # held while libcurl runs
        self.retired = False
        self._pool = ConnectionPool()
        self._calls: queue.SimpleQueue[tuple[Callable[..., None], Future[Any], tuple[Any, ...]]] = queue.SimpleQueue()
        self._asleep = False
        self._queued: dict[Window, deque[Exchange]] = {}
        self._active: dict[Exchange, None] = {}  # oldest first
        self._owners: dict[pycurl.Curl, Exchange] = {}
        self._timers: list[tuple[float, int, Future[None]]] = []
        self._serial = itertools.count()
        self._answers: list[tuple[Future[Any], object]] = []
        self._last_tick = self._last_ready = time.monotonic()

    def call(self, method: Callable[..., None], *arguments: Any) -> Future[Any]:
        """From any thread: have `method`, which is one of the next three, finish the future."""
        future: Future[Any] = Future()
        self._calls.put((method, future, arguments))
        if self._asleep:
            self._asleep = False
            try:
                self._pool.wake()
            except BaseException:  # Ctrl-C: the next call must wake it instead
                self._asleep = True
                raise
        if self.retired:
            self.retire()
        return future

    def advance(self, waiter: Future[Any], exchange: Exchange, fed: Sequence[Bytes], space: memoryview | None) -> None:
        """Start an exchange or go on with it, and answer with its next news."""
        if exchange.ended:
            self._answers.append((waiter, News(exchange.rest, last=True)))
            return
        exchange.waiter = waiter
        if not exchange.transfers:
            self._queued.setdefault(exchange.request.window, deque()).append(exchange)
            return
        exchange.transfers[0].feed(fed)
        exchange.unfed -= sum(map(len, fed))
        if space is not None:
            exchange.transfers[0].receive_into(space)
        self._serve(exchange)

    def abort(self, waiter: Future[Any], exchange: Exchange) -> None:
        """Answer once nothing of the caller's is in use."""
        request, exchange.waiter = exchange.request, waiter
        if request.linger and request.body and exchange.transfers and exchange.transfers[0].sent >= request.body.size:
            exchange.linger_until = time.monotonic() + _LINGER_SECONDS  # it may yet commit, before its clean-up
        else:
            self._end(exchange)

    def sleep(self, waiter: Future[Any], seconds: float) -> None:
        heapq.heappush(self._timers, (time.monotonic() + seconds, next(self._serial), waiter))

    def step(self) -> None:
        """Wait until there is something to do, and do it."""
        self._asleep = True
        ready = self._pool.wait(self._spare_seconds() if self._calls.empty() else 0)
        self._asleep = False
        with self.lock:
            ended = self._pool.work(ready)
            for easy, code, message in ended:
                self._complete(easy, code, message)
            while self._pool.moved:
                if exchange := self._owners.get(self._pool.moved.pop()):
                    self._serve(exchange)
            for _ in range(self._calls.qsize()):
                method, future, arguments = self._calls.get()
                method(future, *arguments)
            now = time.monotonic()
            while self._timers and self._timers[0][0] <= now:
                self._answers.append((heapq.heappop(self._timers)[2], None))
            if ready or not self._is_narrow():
                self._last_ready = now
            elif now - self._last_ready >= _QUIET_SECONDS:
                self._last_ready = now
                self._pool.widen()
            if now - self._last_tick >= _TICK_SECONDS:
                self._tick(now)
            if self._queued:
                self._admit(now)
        # Only now, or each caller that woke would compete with libcurl's callbacks for the GIL.
        for future, result in self._answers:
            future.finish(result)
        self._answers.clear()

    def retire(self) -> None:
        """Fail all that is under way as if the network had. It is safe at any point of `step`."""
        self.retired = True
        futures = [timer[2] for timer in self._timers] + [answer[0] for answer in self._answers]
        for exchange in [*self._active, *itertools.chain(*self._queued.values())]:
            futures += [exchange.waiter] if exchange.waiter else []
            for transfer in exchange.transfers:
                transfer.space = None
        with suppress(queue.Empty):
            while True:
                futures.append(self._calls.get_nowait()[1])
        for future in futures:
            future.finish(error=Transient("the connection was given up"))

    def close(self) -> None:
        for exchange in list(self._active):
            self._end(exchange)
        self._pool.close()

    def _spare_seconds(self) -> float:
        now = time.monotonic()
        if not (self._active or self._queued):
            due = now + self._pool.close_if_idle(now)
        else:
            due = now + _QUIET_SECONDS if self._is_narrow() else self._last_tick + _TICK_SECONDS
        return max(min(due, self._timers[0][0] if self._timers else due) - now, 0)

    def _is_narrow(self) -> bool:
        """Whether requests wait for connections that the pool could open."""
        return bool(self._queued) and self._pool.width <= len(self._active) < self._pool.size

    def _admit(self, now: float) -> None:
        for window, waiting in list(self._queued.items()):
            while waiting and len(self._active) < self._pool.width and window.has_room():
                if not (exchange := waiting.popleft()).ended:
                    window.enter(now)
                    self._active[exchange], exchange.started, exchange.idle = None, now, 0.0
                    self._add(exchange, fresh=exchange.request.fresh)
            del self._queued[window]
            if waiting:
                self._queued[window] = waiting
        if len(self._queued) > 1:  # so that one busy place starves no other
            first = next(iter(self._queued))
            self._queued[first] = self._queued.pop(first)

    def _add(self, exchange: Exchange, *, fresh: bool) -> None:
        try:
            transfer = self._pool.add(exchange.request, exchange.body, fresh=fresh)
        except Exception as error:  # one request's failure must not end the loop
            self._end(exchange, error)
        else:
            exchange.transfers.append(transfer)
            self._owners[transfer.easy] = exchange
            if exchange.unfed:
                self._serve(exchange)

    def _serve(self, exchange: Exchange) -> None:
        if len(exchange.transfers) > 1:
            self._keep_first_to_answer(exchange)
        if exchange.waiter and not exchange.linger_until and (news := exchange.news()) is not None:
            self._answer(exchange, news)
        exchange.regulate()

    def _answer(self, exchange: Exchange, news: News) -> None:
        if exchange.waiter:
            self._answers.append((exchange.waiter, news))
            exchange.waiter = None

    def _keep_first_to_answer(self, exchange: Exchange) -> None:
        if winner := next((transfer for transfer in exchange.transfers if transfer.header_lines), None):
            self._remove(exchange, [transfer for transfer in exchange.transfers if transfer is not winner])

    def _remove(self, exchange: Exchange, transfers: Sequence[Transfer]) -> None:
        for transfer in list(transfers):
            exchange.transfers.remove(transfer)
            del self._owners[transfer.easy]
            self._pool.remove(transfer)

    def _complete(self, easy: pycurl.Curl, code: int, message: str) -> None:
        if (exchange := self._owners.get(easy)) is None:  # it lost a race
            return
        if len(exchange.transfers) > 1:
            self._remove(exchange, [each for each in exchange.transfers if (each.easy is easy) == bool(code)])
            if code:
                return
        transfer, request = exchange.transfers[0], exchange.request
        if code and not transfer.header_lines and transfer.reused_connection:
            self._pool.suspect_all()
        if request.hedge and not code:
            request.window.answered_after(easy.getinfo(pycurl.STARTTRANSFER_TIME) * request.speed)
        self._end(exchange, transfer.failure(code, message) if code else None)

    def _end(self, exchange: Exchange, error: Exception | None = None) -> None:
        if exchange.transfers:
            transfer = exchange.transfers[0]
            exchange.header_lines = transfer.header_lines
            exchange.rest = transfer.rest()
            exchange.request.sent = transfer.sent if exchange.request.body else 0
            self._remove(exchange, exchange.transfers)
        if exchange in self._active:
            del self._active[exchange]
            exchange.request.window.leave()
        if not exchange.ended:
            exchange.error, exchange.ended = error, True
        self._answer(exchange, News(exchange.rest, last=True))

    def _tick(self, now: float) -> None:
        seconds, self._last_tick = min(now - self._last_tick, _LONGEST_TICK), now
        parts: dict[StreamLimit, list[tuple[Exchange, int]]] = {}
        for exchange in self._active:
            sent = exchange.count_time(now, seconds)
            if streams := exchange.request.streams:
                parts.setdefault(streams, []).append((exchange, sent))
        for streams, members in parts.items():
            _limit_streams(streams, members, seconds)
        if self._is_narrow() and now - next(iter(self._active)).started > 2 * _TICK_SECONDS:
            self._pool.widen()  # long transfers must not keep short ones waiting
        stuck = all(exchange.idle for exchange in self._active)
        for exchange in itertools.chain(*self._queued.values()):
            # To wait for a connection while nothing moves is silence too.
            exchange.idle = exchange.idle + seconds * exchange.request.speed if stuck else 0.0
            if exchange.idle >= exchange.request.stall and not exchange.ended:
                self._end(exchange, Transient(SILENT, idle=exchange.idle))
        for exchange in list(self._active):
            self._watch(exchange, now)

    def _watch(self, exchange: Exchange, now: float) -> None:
        request = exchange.request
        self._serve(exchange)
        if exchange.linger_until:
            if now >= exchange.linger_until:
                self._end(exchange)
        elif exchange.idle >= request.stall:
            self._pool.suspect_all()
            self._end(exchange, Transient(SILENT, disconnected=True))
        elif exchange.held >= _LONGEST_HOLD and self._queued:
            # Its caller may be in a callback that is waiting for one of those.
            self._end(exchange, Transient("its connection was needed by another request"))
        elif (
            request.hedge
            and not request.hedged
            and not exchange.received
            and exchange.idle >= request.window.hedge_after
        ):
            if len(self._owners) < self._pool.size + self._pool.spare:
                request.hedged = True
                self._add(exchange, fresh=True)
        elif request.on_sent and request.sent != exchange.transfers[0].sent:
            request.sent = exchange.transfers[0].sent
            self._answer(exchange, News())


def _limit_streams(streams: StreamLimit, members: list[tuple[Exchange, int]], seconds: float) -> None:
    """The oldest parts go first. One that has left in full is only waiting for its answer."""
    unsent = {each: each.request.body.size - each.transfers[0].sent for each, _ in members if each.request.body}
    sending = [exchange for exchange, size in unsent.items() if size]
    streams.observe(seconds, sum(sent for _, sent in members), len(sending), sum(unsent.values()))
    for rank, exchange in enumerate(sending):
        exchange.yielding = streams.limit is not None and rank >= streams.limit
