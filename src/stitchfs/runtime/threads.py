"""Our threads: one that runs the coroutines which outlive their call, and pools for code that blocks.

A caller hands work over by one append to a queue. It takes no lock and keeps no count, so an interrupt at any point
leaves both usable.
"""

from __future__ import annotations

import _thread
import ctypes
import heapq
import itertools
import logging
import math
import queue
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar, copy_context
from functools import partial
from types import BuiltinFunctionType
from typing import Any, ParamSpec, TypeVar

from stitchfs.runtime import tasks
from stitchfs.runtime.forking import ForkAware, on_fork
from stitchfs.runtime.futures import Cancelled, Task, current_task
from stitchfs.runtime.system import most_threads
from stitchfs.runtime.tasks import Lock, Scheduler, Work, block_on

logger = logging.getLogger("stitchfs")

_Arguments = ParamSpec("_Arguments")
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_IDLE_SECONDS = 30
_DEFERRED_SECONDS = 0.1
_FINALISER_SECONDS = 1.0
_LONGEST_SLEEP = 3600.0
_POLL_SECONDS = 0.01


def start_thread(name: str, target: Callable[[], object]) -> bool:
    """Start a daemon thread, in one step. False if Python is shutting down, and starts no more."""

    def begin() -> None:
        try:
            threading.Thread(target=target, name=name, daemon=True).start()
        except RuntimeError:
            target()

    # `Thread.start` takes locks, which an interrupt could leave held, so a bare thread calls it.
    with suppress(RuntimeError):
        return not sys.is_finalizing() and bool(_thread.start_new_thread(begin, ()))
    return False


def threads_are_green() -> bool:
    """Whether gevent or the like has replaced threads, so that one which blocks in C stops them all."""
    return not isinstance(_thread.start_new_thread, BuiltinFunctionType)


class _Background(Scheduler):
    """The thread that owns what files and filesystems share, such as the append queues. It waits for no other."""

    is_shared = True

    def __init__(self) -> None:
        super().__init__()
        self.timers: list[tuple[float, int, Callable[[], object]]] = []
        self.deferred: deque[Callable[[], object]] = deque()
        self.unawaited = Lock()
        self._claims: dict[str, int] = {}
        self._running = threading.RLock()  # callers take turns at this thread's work if it cannot be started
        self._started = self.is_used = False
        # Collecting its coroutines, at exit or in a forked child, would run their clean-up.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    @property
    def is_current(self) -> bool:
        return self._claims.get("thread") == threading.get_ident()

    def start_thread(self) -> None:
        if not self._started:
            self.is_used = True
            self._started = start_thread("stitchfs-background", self._run)
            if not self._started:  # so this caller runs the coroutines while it waits
                tasks.also_run[threading.get_ident()] = self, 0

    def run_ready(self) -> None:
        with self._running:
            super().run_ready()
            while self.timers and self.timers[0][0] <= time.monotonic():
                heapq.heappop(self.timers)[2]()

    def _run(self) -> None:
        # Racing or interrupted callers may start several threads. The first to get here is the one.
        if self._claims.setdefault("thread", me := threading.get_ident()) != me:
            return
        # The collector can run anybody's finaliser here, and that may wait for one of the coroutines. They go on only
        # if it seems to, since the one that it interrupted may be halfway through a change.
        tasks.also_run[me] = self, _FINALISER_SECONDS
        while True:
            try:
                wait = max(self.timers[0][0] - time.monotonic(), 0) if self.timers else math.inf
                self.run_next(min(wait, _LONGEST_SLEEP))
                self.run_ready()
            except BaseException:
                logger.exception("The background thread has met an error, and goes on")


_background = _Background()
_serial = itertools.count()
_must_not_wait = ContextVar("stitchfs_must_not_wait", default=False)
_in_deferred_call = ContextVar("stitchfs_in_deferred_call", default=False)


def _renew_background() -> None:
    global _background
    _background = _Background()
    tasks.also_run.clear()


on_fork(after_in_child=_renew_background)


def in_background(
    work: Callable[_Arguments, Work[_Result]], *args: _Arguments.args, **kwargs: _Arguments.kwargs
) -> Task[_Result]:
    """Start a coroutine function on the background thread. Calls begin in the order in which they were made.

    It is cancelled with its caller only while the caller waits for it.
    """
    _background.start_thread()
    return _background.submit(partial(work, *args, **kwargs), Context())


async def hand_over(
    work: Callable[_Arguments, Work[None]], *args: _Arguments.args, **kwargs: _Arguments.kwargs
) -> None:
    """Run a coroutine function on the background thread, and wait for it if the caller `can_wait`."""
    if not can_wait():
        in_background(_run_unawaited, partial(work, *args, **kwargs))
        return
    task = in_background(work, *args, **kwargs)
    try:
        await task
    finally:
        task.forget_error()
        _run_deferred()


def can_wait() -> bool:
    """Whether the caller may wait for the background thread. A finaliser that has interrupted that thread may not."""
    return not (_must_not_wait.get() or (_background.is_current and tasks.current_scheduler() is not _background))


@contextmanager
def no_waiting_on_our_threads() -> Iterator[None]:
    """For a finaliser or a logging handler, which may have interrupted the very work that it would wait for."""
    token = _must_not_wait.set(threading.current_thread().name.startswith("stitchfs-"))
    try:
        yield
    finally:
        _must_not_wait.reset(token)


async def _run_unawaited(work: Callable[[], Work[None]]) -> None:
    """One at a time, as if the caller had waited. Otherwise a `discard` could overtake the `close` before it."""
    async with _background.unawaited:
        try:
            await work()
        except Exception as error:
            logger.error("A write that nobody could wait for has failed: %s", error)


def finish_in_background(work: Callable[[], Work[None]], seconds: float | None) -> bool:
    """As the process ends: run `work` after all that was handed over. False if that takes longer than `seconds`."""

    async def run() -> None:
        await _run_unawaited(work)
        async with _background.unawaited:  # for finalisers that ran meanwhile
            pass

    if not _background.is_used:
        return True
    task = in_background(run)
    if seconds is None:
        block_on(task)
    deadline = time.monotonic() + (seconds or 0)  # timed here, as the background thread may be what is stuck
    while not task.done and time.monotonic() < deadline:
        if threading.get_ident() in tasks.also_run:
            _background.run_ready()
        time.sleep(_POLL_SECONDS)
    _run_deferred()
    return task.done


def call_later(seconds: float, call: Callable[[], object]) -> None:
    """From the background thread, and on it. The call comes after the coroutines that are ready to run."""
    heapq.heappush(_background.timers, (time.monotonic() + max(seconds, 0), next(_serial), call))


def defer(call: Callable[..., object], *arguments: object) -> None:
    """From the background thread: have another thread run code of the user's, which may block or wait for this one.

    That is the next caller to stop waiting, so that a warning comes before its call returns, or else a spare thread.
    """
    _background.deferred.append(partial(call, *arguments))
    call_later(_DEFERRED_SECONDS, lambda: _background.deferred and _deferred_thread.run(_run_deferred))


def _run_deferred() -> None:
    while _background.deferred and not (_background.is_current or in_deferred_call()):
        with suppress(IndexError):
            copy_context().run(_call_deferred, _background.deferred.popleft())


def _call_deferred(call: Callable[[], object]) -> None:
    _in_deferred_call.set(True)
    call()


def in_deferred_call() -> bool:
    """Whether the caller is probably a logging handler with a record from the background thread."""
    return _in_deferred_call.get()


def _is_enabled_for(level: int) -> bool:
    """`logging`'s own takes a lock, which `dictConfig` holds while it flushes handlers that wait for our threads."""
    return not logger.disabled and logger.manager.disable < level >= logger.getEffectiveLevel()


def _log_elsewhere(record: logging.LogRecord) -> bool:
    """A handler may be writing to one of our files, and so hold its lock while it waits for the background thread."""
    if _background.is_current:
        defer(logger.handle, record)
    return not _background.is_current


logger.addFilter(_log_elsewhere)
vars(logger)["isEnabledFor"] = _is_enabled_for


class _Call(Task[_Result]):
    __slots__ = ("_work",)

    def __init__(self, work: Callable[[], _Result]) -> None:
        super().__init__()
        self._work = {"once": (copy_context(), work)}

    def run(self) -> None:
        if claimed := self._work.pop("once", None):
            try:
                self.finish(claimed[0].run(self._run, claimed[1]))
            except BaseException as error:
                self.finish(error=error)
                if isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread():
                    raise

    def cancel(self) -> None:
        super().cancel()
        if self._work.pop("once", None):  # it has not begun
            self.finish(error=Cancelled())

    def _run(self, work: Callable[[], _Result]) -> _Result:
        current_task.set(self)
        return work()


class Pool(ForkAware):
    """Threads are made as they are needed, up to a limit, and end when idle. None delays the exit."""

    def __init__(self, most: float = math.inf) -> None:
        self._most = most
        super().__init__()

    @property
    def is_current(self) -> bool:
        return threading.get_ident() in self._threads

    def _renew(self) -> None:
        self._calls: deque[_Call[Any]] = deque()
        self._idle: deque[queue.SimpleQueue[None]] = deque()  # each waits on its own, to be woken
        self._threads: set[int] = set()

    def run(
        self, work: Callable[_Arguments, _Result], *args: _Arguments.args, **kwargs: _Arguments.kwargs
    ) -> Task[_Result]:
        """Start a plain function. It is cancelled with its caller only while the caller waits for it."""
        self._calls.append(call := _Call(partial(work, *args, **kwargs)))
        nested = self.is_current
        if sys.is_finalizing() or not (self._wake_one() or self._grow(nested)):
            # A thread of the pool that waited for a place in it could wait for ever.
            if sys.is_finalizing() or nested or not self._threads:
                call.run()
        return call

    def _wake_one(self) -> bool:
        with suppress(IndexError):
            self._idle.pop().put(None)
            return True
        return False

    def _is_full(self) -> bool:
        return len(self._threads) >= min(self._most, most_threads())

    def _grow(self, needed: bool) -> bool:
        return not self._is_full() and start_thread("stitchfs-worker", partial(self._serve, needed))

    def _serve(self, needed: bool) -> None:
        if self._is_full() and not needed:  # others were starting at the same time
            return
        self._threads.add(me := threading.get_ident())
        wake_ups: queue.SimpleQueue[None] = queue.SimpleQueue()
        try:
            while True:
                with suppress(IndexError):
                    while True:
                        self._calls.popleft().run()
                self._idle.append(wake_ups)
                try:
                    wake_ups.get(timeout=0 if self._calls else _IDLE_SECONDS)
                except queue.Empty:
                    with suppress(ValueError):  # a caller has just taken it, and counts on this thread
                        self._idle.remove(wake_ups)
                        if not self._calls:
                            return
                    wake_ups = queue.SimpleQueue()
        finally:
            self._threads.discard(me)


# For calls that block, such as on a disk or a sign-in. They wait for no other thread of ours.
in_thread = Pool().run


async def run_blocking(
    work: Callable[_Arguments, _Result], *args: _Arguments.args, **kwargs: _Arguments.kwargs
) -> _Result:
    """For a short call that blocks. A plain caller makes it itself, and a shared thread hands it to the pool."""
    if tasks.current_scheduler().is_shared:
        return await in_thread(work, *args, **kwargs)
    return work(*args, **kwargs)


# For plain code that may wait for anything, our other threads included: an open file's methods, or the user's code.
in_edge_thread = Pool().run


async def run_plain(work: Callable[[], _Result]) -> _Result:
    """As `run_blocking`, for code of that kind."""
    return await in_edge_thread(work) if tasks.current_scheduler().is_shared else work()


_deferred_thread = Pool(most=1)
_disk_threads = Pool(most=32)


class _DiskScheduler(Scheduler):
    """Borrows a thread while one of its coroutines can run, and holds none while they wait."""

    def __init__(self) -> None:
        super().__init__()
        self._running = threading.Lock()  # only the pool's threads take it

    def wake(self, task: Any) -> None:
        super().wake(task)
        if not self._running.locked():
            _disk_threads.run(self._run)

    def _run(self) -> None:
        while not self._ready.empty() and self._running.acquire(blocking=False):
            with suppress(BaseException):  # its task has ended with it
                self.run_ready()
            self._running.release()


async def on_disk_thread(work: Callable[[], Work[_Result]]) -> _Result:
    """Run a coroutine function that works on local files beside its caller, and so perhaps on another core."""
    if _disk_threads.is_current and not isinstance(tasks.current_scheduler(), _DiskScheduler):
        return await work()  # a callback's plain call holds this thread, so it must not wait for another of the pool
    return await _DiskScheduler().submit(work, copy_context())


async def using_disk(work: Callable[[], Work[_Result]]) -> _Result:
    """As `run_blocking`, for a coroutine function that mixes requests with calls on a disk."""
    return await (on_disk_thread(work) if tasks.current_scheduler().is_shared else work())
