"""The one libcurl loop of the process."""

from __future__ import annotations

import heapq
import itertools
import queue
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from stitchfs.crc32c import Bytes
from stitchfs.http.congestion import StreamLimit, Window
from stitchfs.http.exchange import Exchange, News
from stitchfs.http.libcurl import Easy
from stitchfs.http.messages import Transient
from stitchfs.http.pool import ConnectionPool
from stitchfs.http.throttle import CHUNK_SIZE, Throttle
from stitchfs.http.transfer import Transfer
from stitchfs.runtime.futures import Future

SILENT = "the service stopped answering"
_GIVEN_UP = "the connection was given up"

_TICK_SECONDS = 0.05
_LONGEST_TICK = 0.25  # a longer gap means that the process was stopped, which is not the service's silence
_QUIET_SECONDS = 0.002  # with nothing to do for this long, the loop is waiting for the network and not for the CPU
_LONGEST_UNSEEN = 0.001  # of calls, before their caller gives way to the loop
_GREEN_SECONDS = 0.001
_LINGER_SECONDS = 1.0
_LONGEST_HOLD = 2.0  # of a connection that others wait for, by a caller that is busy elsewhere

# Each write to a disk, or read from it, costs a caller one wait for the interpreter lock. So beside a busy thread
# it gets larger chunks, up to its share of this much memory.
_SHARED_BYTES = 32 * 2**20
_LARGEST_SHARE = 3 * 2**20


class Engine:
    """Moves every request's bytes, times it, hedges it, and decides when it may start.

    Other threads reach it only through `call`. All else runs on the one thread that calls `step`, which touches no
    disk and runs no code of the user's. Every future that it is given is finished.
    """

    def __init__(self) -> None:
        self.retired = False
        self.green = False  # whether its thread is a greenlet, which must not wait inside libcurl
        self._pool = ConnectionPool()
        self._calls: deque[tuple[Callable[..., None], Future[Any], tuple[Any, ...]]] = deque()
        self._overdue_at = 0.0
        self._bell: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._wakers: list[Callable[[], None]] = []  # what ends the current wait, until a caller has used it
        self._queued: dict[Window, deque[Exchange]] = {}
        self._active: dict[Exchange, None] = {}  # oldest first
        self._owners: dict[Easy, Exchange] = {}
        self._uploads: set[Exchange] = set()  # those with a body too large to be staged at once
        self._flowing = False  # whether any body is part of the way through
        self._share = CHUNK_SIZE
        self._timers: list[tuple[float, int, Future[None]]] = []
        self._serial = itertools.count()
        self._answers: list[tuple[Future[Any], object]] = []
        self._now = self._last_tick = self._last_ready = time.monotonic()

    def call(self, method: Callable[..., None], *arguments: Any) -> Future[Any]:
        """From any thread: have `method`, which is one of the next four, finish the future."""
        future: Future[Any] = Future()
        now = time.monotonic()
        if not self._calls:
            self._overdue_at = max(self._overdue_at, now + _LONGEST_UNSEEN)
        self._calls.append((method, future, arguments))
        for wake in (wakers := self._wakers):
            wake()
            wakers.clear()  # only now, so that after an interrupt the next call wakes it
        if self.retired:
            future.finish(error=Transient(_GIVEN_UP))
        elif now > self._overdue_at and not (self.green or self._flowing):
            # A caller that keeps the interpreter lock, as a busy event loop does, holds up its own small requests.
            # If another thread takes the lock instead, the pause is long, and so the next one is put off.
            time.sleep(0)
            self._overdue_at = (later := time.monotonic()) + 2 * (later - now)
        return future

    def advance(self, waiter: Future[Any], exchange: Exchange, fed: Sequence[Bytes], space: memoryview | None) -> None:
        """Start an exchange or go on with it, and answer with its next news."""
        exchange.waiter = waiter
        if exchange.ended:
            self._end(exchange)
        elif not exchange.transfers:
            if (waiting := self._queued.get(window := exchange.request.window)) is None:
                waiting = self._queued[window] = deque()
            waiting.append(exchange)
        else:
            exchange.resume(fed, space, self._share)
            self._serve(exchange)

    def abort(self, waiter: Future[Any], exchange: Exchange) -> None:
        """Answer once nothing of the caller's is in use."""
        request, exchange.waiter = exchange.request, waiter
        if request.linger and request.body and exchange.transfers and exchange.transfers[0].sent >= request.body.size:
            exchange.linger_until = self._now + _LINGER_SECONDS  # it may yet commit, before its clean-up
        else:
            self._end(exchange)

    def sleep(self, waiter: Future[Any], seconds: float) -> None:
        heapq.heappush(self._timers, (self._now + seconds, next(self._serial), waiter))

    def pay(self, waiter: Future[Any], throttle: Throttle, size: int) -> None:
        self.sleep(waiter, throttle.book(size))

    def step(self) -> None:
        """Wait until there is something to do, and do it."""
        ready = self._wait()
        self._now = now = time.monotonic()
        while self._calls and not self.retired:
            method, future, arguments = self._calls.popleft()
            method(future, *arguments)
        if ready or not self._is_narrow():
            self._last_ready = now
        elif now - self._last_ready >= _QUIET_SECONDS:
            self._last_ready = now
            if not self._pool.wait(0):  # the time may have gone in waiting for the interpreter lock
                self._pool.widen()
        if self._queued:
            self._admit()
        if self._active and not self.retired:
            self._move_bytes(ready)
        while self._timers and self._timers[0][0] <= self._now:
            self._answers.append((heapq.heappop(self._timers)[2], None))
        if self._now - self._last_tick >= _TICK_SECONDS:
            self._tick(self._now)
        if self._queued:
            self._admit()
        for future, result in self._answers:
            future.finish(result)
        self._answers.clear()

    def retire(self) -> None:
        """Fail all that is under way as if the network had. Its own thread may call it at any point of `step`."""
        self.retired = True
        if self._pool.multi:
            self._pool.multi.halt()
        futures = [timer[2] for timer in self._timers] + [answer[0] for answer in self._answers]
        for exchange in [*self._active, *itertools.chain(*self._queued.values())]:
            futures += [exchange.waiter] if exchange.waiter else []
        for future in futures + [call[1] for call in self._calls.copy()]:
            future.finish(error=Transient(_GIVEN_UP))

    def close(self) -> None:
        for easy in self._owners:
            easy.close()
        self._pool.close()
        for held in (self._owners, self._active, self._queued, self._uploads, self._answers, self._calls):
            held.clear()

    def _wait(self) -> int:
        """Returns how many sockets are ready."""
        seconds, multi = self._spare_seconds(), self._pool.multi
        if multi is None or not self._active:
            self._wakers = [self._ring]
            if not (self._calls or self.retired):
                with suppress(queue.Empty):
                    self._bell.get(timeout=seconds)
            ready, self._pool.locked_at = 0, time.monotonic()
        elif self.green:
            time.sleep(0 if (ready := multi.wait(0)) or self._calls else _GREEN_SECONDS)
        else:
            paced = not self._flowing and self._pool.pace(len(self._active))
            # More has often come meanwhile, and there is no need to give up the interpreter lock again for it.
            if not ((paced or self._flowing or self._pool.was_heavy) and (ready := multi.wait(0))):
                self._wakers = [multi.wake]
                ready = self._pool.wait(0 if self._calls else seconds)
        self._wakers = []
        return ready

    def _ring(self) -> None:
        self._bell.put(None)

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

    def _admit(self) -> None:
        for window, waiting in list(self._queued.items()):
            while waiting and len(self._active) < self._pool.width and window.has_room():
                if not (exchange := waiting.popleft()).ended:
                    window.enter(self._now)
                    self._active[exchange], exchange.started, exchange.idle = None, self._now, 0.0
                    self._add(exchange, exchange.request.fresh)
            if not waiting:
                del self._queued[window]
        if len(self._queued) > 1:  # so that one busy place starves no other
            first = next(iter(self._queued))
            self._queued[first] = self._queued.pop(first)

    def _add(self, exchange: Exchange, fresh: bool) -> None:
        try:
            transfer = self._pool.add(exchange.request, exchange.fed, fresh, self._now)
        except Exception as error:  # one request's failure must not end the loop
            self._end(exchange, error)
        else:
            exchange.transfers.append(transfer)
            self._owners[transfer.easy], exchange.fed = exchange, ()
            if transfer.unstaged:
                self._uploads.add(exchange)

    def _move_bytes(self, ready: int) -> None:
        ended = self._pool.work(ready, self._now)
        self._now = time.monotonic()
        for easy, code in ended:
            self._last_ready = self._now
            self._complete(easy, code)
        flowing = self._uploads.union([exchange for easy, exchange in self._owners.items() if easy.head[0]])
        self._flowing = bool(flowing)
        if flowing:
            share = min(_SHARED_BYTES // len(flowing), _LARGEST_SHARE) if self._pool.contention > 0.5 else 0
            self._share = max(share, CHUNK_SIZE)
            for exchange in flowing:
                self._serve(exchange)

    def _serve(self, exchange: Exchange) -> None:
        if len(racing := exchange.transfers) > 1 and (racing[0].head[0] or racing[1].head[0]):
            self._remove(exchange, racing[1] if racing[0].head[0] else racing[0])
        if news := exchange.serve(self._share):
            self._answer(exchange, news)

    def _answer(self, exchange: Exchange, news: News) -> None:
        if exchange.waiter:
            self._answers.append((exchange.waiter, news))
            exchange.waiter = None

    def _remove(self, exchange: Exchange, transfer: Transfer) -> Bytes | int:
        exchange.transfers.remove(transfer)
        del self._owners[transfer.easy]
        return self._pool.remove(transfer, self._now)

    def _complete(self, easy: Easy, code: int) -> None:
        if (exchange := self._owners.get(easy)) is None:  # it lost a race
            return
        if len(exchange.transfers) > 1:
            self._remove(exchange, next(each for each in exchange.transfers if (each.easy is easy) == bool(code)))
            if code:
                return
        transfer, request = exchange.transfers[0], exchange.request
        if code and not transfer.head[0] and transfer.reused_connection:
            self._pool.suspect_all(self._now)
        if request.hedge and not code:
            waited = transfer.first_byte_seconds if exchange.head or request.hedged else self._now - exchange.started
            request.window.answered_after(waited * request.speed)
        self._end(exchange, transfer.failure(code) if code else None)

    def _end(self, exchange: Exchange, error: Exception | None = None) -> None:
        if not exchange.ended:
            request, exchange.fed, reached = exchange.request, (), False
            if exchange.transfers:
                transfer = exchange.transfers[0]
                easy = transfer.easy
                exchange.head = exchange.head or easy.head[: easy.head_size()]
                reached = bool(exchange.head) or easy.was_sent()
                if request.body:
                    request.sent = transfer.sent
                    self._uploads.discard(exchange)
                exchange.rest = self._remove(exchange, transfer)
                if exchange.transfers:
                    self._remove(exchange, exchange.transfers[0])
            if exchange in self._active:
                del self._active[exchange]
                request.window.leave()
            request.reached_server, exchange.error, exchange.ended = reached, error, True
        self._answer(exchange, (exchange.rest, 0, True))

    def _tick(self, now: float) -> None:
        seconds, self._last_tick = min(now - self._last_tick, _LONGEST_TICK), now
        parts: dict[StreamLimit, list[tuple[Exchange, int]]] = {}
        # Most small requests end before their second tick, and need no watching.
        watched = [each for each in self._active if each.started < now - seconds]
        for exchange in watched:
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
        for exchange in watched:
            self._watch(exchange, now)

    def _watch(self, exchange: Exchange, now: float) -> None:
        request = exchange.request
        if request.streams:
            self._serve(exchange)
        if exchange.linger_until:
            if now >= exchange.linger_until:
                self._end(exchange)
        elif exchange.idle >= request.stall:
            self._pool.suspect_all(now)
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
                self._add(exchange, True)
        elif request.on_sent and request.sent != (sent := exchange.transfers[0].sent):
            request.sent = sent
            self._answer(exchange, (b"", 0, False))


def _limit_streams(streams: StreamLimit, members: list[tuple[Exchange, int]], seconds: float) -> None:
    """The oldest parts go first. One that has left in full is only waiting for its answer."""
    unsent = {each: each.request.body.size - each.transfers[0].sent for each, _ in members if each.request.body}
    sending = [exchange for exchange, size in unsent.items() if size]
    streams.observe(seconds, sum(sent for _, sent in members), len(sending), sum(unsent.values()))
    for rank, exchange in enumerate(sending):
        exchange.yielding = streams.limit is not None and rank >= streams.limit
