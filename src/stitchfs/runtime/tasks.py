"""Running our coroutines: one for a plain call, or many at once, always on the caller's own thread.

Operations are written once, as coroutines that await `Future`s. They need no event loop: a `Scheduler` resumes each
when its future is done.
"""

from __future__ import annotations

import queue
import sys
import threading
import time
import types
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable, Sequence
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from typing import Any, Self, TypeVar

from stitchfs.runtime.futures import Cancelled, Future, Task, check_cancelled, current_task, shielded

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

Work = Coroutine[Any, Any, _Result]

# The kernel may give Ctrl-C to any thread, and Python acts on it only when the main one wakes.
WAKE_SECONDS = 0.1

# Threads that others rely on, and how each gives up its job if a finaliser makes it wait after all.
before_blocking: dict[int, Callable[[], None]] = {}

# Threads that have a scheduler of their own to keep going, once they have waited that many seconds for something else.
also_run: dict[int, tuple[Scheduler, float]] = {}
_POLL_SECONDS = 0.001

_scheduler: ContextVar[Scheduler] = ContextVar("stitchfs_scheduler")


class _Coroutine(Task[_Result]):
    __slots__ = ("_context", "_scheduler", "_work")

    def __init__(self, work: Work[_Result] | Callable[[], Work[_Result]], scheduler: Scheduler, context: Context):
        super().__init__()
        self._work: Any = work
        self._scheduler = scheduler
        self._context: Context | None = context
        self.wake = scheduler.wake
        context.run(self._enter)

    def _enter(self) -> None:
        current_task.set(self)
        _scheduler.set(self._scheduler)

    def resume(self) -> None:
        if self.done or self._context is None or getattr(self._work, "cr_running", False):
            return
        # asyncio's hooks would have the user's event loop close our async generators, which it cannot run.
        hooks = sys.get_asyncgen_hooks()
        try:
            if hooks.finalizer:
                sys.set_asyncgen_hooks(None, None)
            if callable(self._work):  # it was submitted, and this is its first turn
                self._scheduler.tasks.add(self)
                self._work = self._work()
            awaited = self._context.run(self._work.send, None)
        except StopIteration as stop:
            self._end(stop.value, None)
        except BaseException as error:
            if not getattr(self._work, "cr_suspended", False):  # else a signal met this code, and it has yet to unwind
                self._end(None, error)
            # A signal is meant for the caller, whichever task it met.
            if not (self.done and isinstance(error, Exception | Cancelled)):
                raise
        else:
            awaited.add_done_callback(self._wake)
        finally:
            if hooks.finalizer:
                sys.set_asyncgen_hooks(*hooks)

    def _end(self, result: Any, error: BaseException | None) -> None:
        self.finish(result, error)
        self._scheduler.tasks.discard(self)
        self._context = None  # which refers back to this task, and so would keep its result until a collection

    def _wake(self, _: object) -> None:
        self._scheduler.wake(self)


class Scheduler:
    """Runs coroutines, one at a time, on the one thread that waits for them."""

    is_shared = False  # whether other work relies on its thread, which must then never block

    def __init__(self) -> None:
        self.tasks: set[_Coroutine[Any]] = set()
        self._ready: queue.SimpleQueue[_Coroutine[Any] | None] = queue.SimpleQueue()

    def start(self, work: Work[_Result]) -> Task[_Result]:
        """It runs at once, until it first waits."""
        task = _Coroutine(work, self, copy_context())
        self.tasks.add(task)
        task.resume()
        return task

    def submit(self, work: Callable[[], Work[_Result]], context: Context) -> Task[_Result]:
        """From any thread, in one step. The scheduler's own thread calls `work`."""
        self.wake(task := _Coroutine(work, self, context))
        return task

    def wake(self, task: _Coroutine[Any] | None) -> None:
        """From any thread."""
        self._ready.put(task)

    def run(self, work: Work[_Result] | Future[_Result]) -> _Result:
        future = work if isinstance(work, Future) else self.start(work)
        if not future.done:
            self.run_until(future)
        return future.result() if future is work else future.take()

    def run_ready(self) -> None:
        for _ in range(self._ready.qsize()):
            if not self._ready.empty() and (task := self._ready.get()):
                task.resume()

    def run_next(self, timeout: float | None) -> None:
        """Wait that long for a coroutine to be ready, and run it."""
        try:
            task = self._ready.get(timeout=timeout)
        except queue.Empty:
            return
        if task:
            task.resume()

    def run_until(self, future: Future[Any]) -> None:
        if future not in self.tasks:
            future.add_done_callback(self._look_again)
        me = threading.get_ident()
        if before_blocking and (give_up := before_blocking.pop(me, None)):
            give_up()
        # Hundreds of waiting threads that each woke would keep a core busy.
        other = also_run.get(me)
        others_turn = other and time.monotonic() + other[1]
        timeout = _POLL_SECONDS if other else WAKE_SECONDS if me == threading.main_thread().ident else None
        if waiter := current_task.get():
            wake, waiter.wake = waiter.wake, self._look_again
        try:
            cancelled = False
            while not future.done:
                if not cancelled and (cancelled := bool(waiter and waiter.cancelled)):
                    future.cancel()
                if other and others_turn and time.monotonic() >= others_turn:
                    other[0].run_ready()
                if sys.is_finalizing() and self._ready.empty():  # Python has stopped the other threads for good
                    future.finish(error=ConnectionError("Python is shutting down"))
                    return
                self.run_next(timeout)
        finally:
            if waiter:
                waiter.wake = wake

    def stop(self) -> None:
        """Cancel every task, and let each unwind."""
        for task in list(self.tasks):
            task.cancel()
        with shielded():
            while self.tasks:
                self.run_until(task := next(iter(self.tasks)))
                self.tasks.discard(task)

    def _look_again(self, _: object) -> None:
        self.wake(None)


def block_on(work: Work[_Result] | Future[_Result]) -> _Result:
    """Wait for a coroutine or a future, from plain code. An interrupt unwinds a coroutine before it goes on."""
    scheduler = Scheduler()
    try:
        return scheduler.run(work)
    finally:
        if scheduler.tasks:
            scheduler.stop()
        elif not isinstance(work, Future):
            work.close()  # if an interrupt came before its first step, Python would warn of it


def current_scheduler() -> Scheduler:
    return _scheduler.get()


def spawn(work: Work[_Result]) -> Task[_Result]:
    """Start a coroutine beside the running one, which must see it end."""
    return _scheduler.get().start(work)


def cancel(*tasks: Task[Any] | None) -> None:
    """For tasks that only read. Nothing waits for them to unwind."""
    for task in tasks:
        if task and not task.done:
            task.cancel()


async def stop(tasks: Iterable[Task[Any]]) -> None:
    """Cancel tasks, and wait until none of them can touch anything again."""
    tasks = [task for task in tasks if not task.done]
    for task in tasks:
        task.cancel()
    for task in tasks:
        with shielded(), suppress(Exception, Cancelled):
            await task


async def wait_for_any(*futures: Future[Any]) -> None:
    """It neither raises their errors nor cancels them."""
    woken: Future[None] = Future()
    for future in futures:
        future.add_done_callback(lambda _: woken.finish())
    await woken


@types.coroutine
def let_others_run() -> Generator[Future[None], None, None]:
    """For a loop that may go on for long without waiting."""
    if not _scheduler.get()._ready.empty():
        (now := Future[None]()).finish()
        yield now
        check_cancelled()


class Lock:
    """For the coroutines of one scheduler, which get it in the order in which they asked."""

    def __init__(self) -> None:
        self._turns: list[Future[None]] = []  # the holder's is first

    async def __aenter__(self) -> None:
        self._turns.append(turn := Future[None]())
        try:
            if turn is not self._turns[0]:
                await turn
        except BaseException:
            self._leave(turn)
            raise

    async def __aexit__(self, *_: object) -> None:
        self._leave(self._turns[0])

    def _leave(self, turn: Future[None]) -> None:
        self._turns.remove(turn)
        if self._turns:
            self._turns[0].finish()


class TaskGroup:
    """Coroutines that run side by side. Leaving the `async with` stops those that are still running."""

    def __init__(self) -> None:
        self.finished: deque[Task[None]] = deque()  # and not yet looked at by `wait`
        self._running: set[Task[None]] = set()
        self._change: Future[None] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not GeneratorExit:  # which means that our scheduler has gone, with its event loop
            await stop(self._running)
        for task in self.finished:
            task.forget_error()

    def start(self, work: Work[None]) -> None:
        self._running.add(task := spawn(work))
        task.add_done_callback(self._on_done)

    async def wait(self, leave: int = 0) -> None:
        """Until no more than `leave` are running. It raises the first failure."""
        while self.finished or len(self._running) > leave:
            if self.finished:
                self.finished.popleft().take()
            else:
                self._change = Future()
                await self._change

    def _on_done(self, task: Task[None]) -> None:
        self._running.discard(task)
        self.finished.append(task)
        if self._change and not self._change.done:
            self._change.finish()


async def gather(work: Callable[[_Item], Awaitable[_Result]], items: Sequence[_Item], limit: int) -> list[_Result]:
    """Results in the order of `items`, `limit` at a time. The first failure stops the rest."""
    if len(items) < 2:
        return [await work(item) for item in items]
    results: list[Any] = [None] * len(items)
    waiting = enumerate(items)

    async def worker() -> None:
        for index, item in waiting:
            results[index] = await work(item)
            check_cancelled()

    async with TaskGroup() as group:
        for _ in range(min(limit, len(items))):
            group.start(worker())
            if group.finished:  # it has failed, or left nothing for the others
                break
        await group.wait()
    return results
