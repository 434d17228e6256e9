"""The one thread pool, for code that blocks and for work that goes on after its call has returned."""

from __future__ import annotations

import queue
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any, ParamSpec, TypeVar

from stitchfs.runtime.forking import ForkAware
from stitchfs.runtime.futures import Cancelled, Task, current_task
from stitchfs.runtime.system import most_threads
from stitchfs.runtime.tasks import Work, block_on, gather

_Arguments = ParamSpec("_Arguments")
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_IDLE_SECONDS = 30


class _Call(Task[_Result]):
    __slots__ = ("_work",)

    def __init__(self, work: Callable[[], _Result]) -> None:
        super().__init__()
        self._work: Callable[[], _Result] | None = work

    def run(self) -> None:
        if work := self._claim():
            try:
                self.finish(Context().run(self._run, work))
            except BaseException as error:
                self.finish(error=error)
                if isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread():
                    raise

    def cancel(self) -> None:
        super().cancel()
        if self._claim():
            self.finish(error=Cancelled())

    def _claim(self) -> Callable[[], _Result] | None:
        with self._lock:
            work, self._work = self._work, None
        return work

    def _run(self, work: Callable[[], _Result]) -> _Result:
        current_task.set(self)
        return work()


class AwaitedThread(threading.Thread):
    """One that the pool's threads may be waiting for. When the pool is full it does its own work, as they do."""


class _Pool(ForkAware):
    """Threads are made as they are needed, up to a limit, and end when idle. None delays the exit."""

    def _renew(self) -> None:
        self._queue: queue.SimpleQueue[_Call[Any]] = queue.SimpleQueue()
        self._lock = threading.RLock()  # re-entrant: a finaliser may submit work at any allocation
        self._threads: set[threading.Thread] = set()
        self._spare = 0  # idle threads less queued calls

    def submit(self, call: _Call[Any]) -> None:
        with self._lock:
            if self._spare <= 0 and len(self._threads) < most_threads():
                self._grow()
            # A thread of the pool that waited for a place in it could wait for ever.
            stuck = self._spare <= 0 and (isinstance(threading.current_thread(), AwaitedThread) or not self._threads)
            if not (stuck or sys.is_finalizing()):
                self._queue.put(call)
                self._spare -= 1
                return
        call.run()

    def _grow(self) -> None:
        if not sys.is_finalizing():
            with suppress(RuntimeError):  # Python starts no threads while it shuts down
                (thread := AwaitedThread(target=self._serve, name="stitchfs-worker", daemon=True)).start()
                self._threads.add(thread)
                self._spare += 1

    def _serve(self) -> None:
        while True:
            try:
                self._queue.get(timeout=_IDLE_SECONDS).run()
            except queue.Empty:
                with self._lock:
                    if self._spare > 0:
                        self._spare -= 1
                        self._threads.discard(threading.current_thread())
                        return
            else:
                with self._lock:
                    self._spare += 1


_pool = _Pool()


def in_thread(
    work: Callable[_Arguments, _Result], *args: _Arguments.args, **kwargs: _Arguments.kwargs
) -> Task[_Result]:
    """Start a plain function on the pool. It is cancelled with its caller only while the caller waits for it."""
    call = _Call(partial(work, *args, **kwargs))
    _pool.submit(call)
    return call


def on_threads(work: Callable[[_Item], _Result], items: Sequence[_Item], limit: int) -> list[_Result]:
    """`gather`, from plain code and for a plain function."""
    return block_on(gather(lambda item: in_thread(work, item), items, limit)) if limit > 1 else [*map(work, items)]


def in_background(
    work: Callable[_Arguments, Work[_Result]], *args: _Arguments.args, **kwargs: _Arguments.kwargs
) -> Task[_Result]:
    """As `in_thread`, for a coroutine function."""
    return in_thread(lambda: block_on(work(*args, **kwargs)))
