"""Thread pools whose work can be cancelled mid-request, survives a fork, and never delays exit."""

from __future__ import annotations

import atexit
import queue
import resource
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, Generic, TypeVar, cast

from stitchfs.runtime.forking import ForkAware

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_IDLE_SECONDS = 30
# The kernel may give Ctrl-C to any thread, and Python acts on it only when the main one wakes.
WAKE_SECONDS = 0.1
_current: ContextVar[Task[Any] | None] = ContextVar("stitchfs_task", default=None)


class Cancelled(BaseException):
    """Unwinds a task whose result is no longer wanted."""


def check_cancelled() -> None:
    """Raise `Cancelled` if the running task, or one that it works for, was cancelled."""
    task = _current.get()
    while task is not None:
        if task._cancelled:
            raise Cancelled
        task = task._parent


def _for_caller(error: BaseException) -> BaseException:
    """The exit cancels the work of the program's daemon threads. They end as Python ends them, in silence."""
    main = threading.main_thread()
    outside = _current.get() is None and threading.current_thread() is not main
    return SystemExit() if isinstance(error, Cancelled) and outside and not main.is_alive() else error


@contextmanager
def shielded() -> Iterator[None]:
    """Detach from the running task: for clean-up, and for work that outlives the call that starts it."""
    token = _current.set(None)
    try:
        yield
    finally:
        _current.reset(token)


class Task(Generic[_Result]):
    __slots__ = ("_cancelled", "_claims", "_error", "_on_done", "_parent", "_pending", "_result", "_work", "done")

    def __init__(self, work: Callable[[], _Result], on_done: Callable[[Task[_Result]], object] | None = None) -> None:
        self.done = False
        self._work = work
        self._claims: list[object] = []  # the first to be appended wins
        self._on_done = on_done
        self._parent = _current.get()
        self._cancelled = False
        self._result: _Result | None = None
        self._error: BaseException | None = None
        self._pending = threading.Lock()
        self._pending.acquire()

    def run(self) -> None:
        """Do the work on this thread, unless another thread has taken it."""
        # Wherever Ctrl-C comes, a task that was claimed here ends, and the caller still gets the interrupt.
        claims, claim, outer = self._claims, object(), _current.get()
        try:
            claims.append(claim)
            if claims[0] is claim:
                _current.set(self)
                check_cancelled()
                self._result = self._work()
        except Cancelled:
            self._error = Cancelled()  # a traceback would keep the abandoned buffers alive
        except BaseException as error:
            if claims and claims[0] is claim:
                self._error = error
            if isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread():
                raise
        finally:
            if claims and claims[0] is claim:
                try:
                    del self._work
                    self.done = True
                    self._pending.release()
                finally:
                    _current.set(outer)
                if self._on_done:
                    self._on_done(self)

    def adopted_result(self) -> _Result:
        """The result of a shielded task. From now on, cancelling the running task cancels this one too."""
        self._parent = _current.get()
        return self.result()

    def cancel(self) -> None:
        self._cancelled = True
        self.run()  # finishes it at once if it is still queued

    def wait(self, timeout: float | None = None) -> None:
        while not self.done:
            if sys.is_finalizing():  # Python has stopped its thread for good
                self._error = Cancelled()
                return
            if self._pending.acquire(timeout=WAKE_SECONDS if timeout is None else timeout):
                self._pending.release()
            if timeout is not None:
                return

    def result(self) -> _Result:
        self.run()  # a waiter takes over queued work, so a full pool cannot starve it
        self.wait()
        if self._error is not None:
            raise _for_caller(self._error)
        return cast(_Result, self._result)


def stop(tasks: Iterable[Task[Any]]) -> None:
    """Cancel tasks, and wait until none of them can touch anything again."""
    tasks = list(tasks)
    for task in tasks:
        task.cancel()
    for task in tasks:
        task.wait()


def next_finished(finished: queue.SimpleQueue[_Item]) -> _Item:
    """As `get`, for a caller that may be interrupted or cancelled meanwhile."""
    while True:
        check_cancelled()
        with suppress(queue.Empty):
            return finished.get(timeout=WAKE_SECONDS)


class Pool(ForkAware):
    def __init__(self, name: str, size: int) -> None:
        self._name = name
        self.size = size
        super().__init__()

    def _renew(self) -> None:
        self._queue: queue.SimpleQueue[Task[Any]] = queue.SimpleQueue()
        self._lock = threading.RLock()  # re-entrant: a finaliser may submit work at any allocation
        self._threads = 0
        self._spare = 0  # idle threads less queued tasks
        self.unfinished: set[Task[Any]] = set()

    def submit(
        self, work: Callable[[], _Result], on_done: Callable[[Task[_Result]], object] | None = None
    ) -> Task[_Result]:
        task = Task(work, on_done)
        if sys.is_finalizing():
            task.run()
            return task
        with self._lock:
            grow = self._spare <= 0 and self._threads < self.size
            self._threads += grow
            self._spare += grow - 1
        self.unfinished.add(task)
        self._queue.put(task)
        if grow:
            try:
                threading.Thread(target=self._serve, name=f"stitchfs-{self._name}", daemon=True).start()
            except RuntimeError:  # Python starts no threads while it shuts down
                with self._lock:
                    self._threads -= 1
                    self._spare -= 1
                task.run()
        return task

    def gather(self, work: Callable[[_Item], _Result], items: Sequence[_Item], limit: int) -> list[_Result]:
        """Results in the order of `items`. The first failure stops the rest."""
        if len(items) == 1:
            return [work(items[0])]
        return Lanes(self, work, items, limit).results()

    def each(
        self, work: Callable[[_Item], _Result], items: Iterable[_Item], limit: int
    ) -> Generator[_Result, None, None]:
        """Results as they come, drawing on `items` only as fast. Closing the generator stops the rest."""
        finished: queue.SimpleQueue[Task[_Result]] = queue.SimpleQueue()
        running: set[Task[_Result]] = set()

        def collect() -> _Result:
            task = next_finished(finished)
            running.remove(task)
            return task.result()

        try:
            for item in items:
                while len(running) >= limit or not finished.empty():
                    yield collect()
                running.add(self.submit(partial(work, item), finished.put))
            while running:
                yield collect()
        finally:
            stop(running)

    def _serve(self) -> None:
        while True:
            try:
                task = self._queue.get(timeout=_IDLE_SECONDS)
            except queue.Empty:
                with self._lock:
                    if self._spare > 0:
                        self._spare -= 1
                        self._threads -= 1
                        return
                continue
            task.run()
            self.unfinished.discard(task)
            del task  # its result may be megabytes
            with self._lock:
                self._spare += 1


class Lanes(Generic[_Item, _Result]):
    """Up to `limit` tasks that start now and work through a list while the caller does something else."""

    def __init__(self, pool: Pool, work: Callable[[_Item], _Result], items: Sequence[_Item], limit: int) -> None:
        self._work = work
        self._items = enumerate(items)
        self._results: list[Any] = [None] * len(items)
        self._errors: list[BaseException] = []
        self._tasks: list[Task[None]] = []
        try:
            for _ in range(min(limit, len(items))):
                self._tasks.append(pool.submit(self._run))
        except BaseException:
            self.stop()
            raise

    def results(self) -> list[_Result]:
        try:
            for task in self._tasks:
                task.run()
                task.wait()
        finally:
            self.stop()
        if self._errors:
            raise _for_caller(self._errors[0])
        check_cancelled()  # lanes that were cancelled while queued report nothing
        return self._results

    def stop(self) -> None:
        stop(self._tasks)

    def _run(self) -> None:
        try:
            for index, item in self._items:
                if self._errors:
                    return
                check_cancelled()
                self._results[index] = self._work(item)
        except BaseException as error:
            # An interrupt goes first, or another lane's failure would hide it.
            self._errors.insert(0 if isinstance(error, KeyboardInterrupt) else len(self._errors), error)
            for task in self._tasks:
                task._cancelled = True


def _threads(wanted: int) -> int:
    # A busy thread holds a socket, libcurl's wake-up descriptor and perhaps a file.
    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return wanted if descriptors < 0 else max(4, min(wanted, wanted * descriptors // 2048))


# Work waits only on a pool below its own, or takes over the queued task that it waits for. So nesting cannot deadlock.
CALLS = Pool("call", _threads(128))  # whole operations, for the async API
FILES = Pool("file", _threads(256))  # one object of a bulk operation
RANGES = Pool("range", _threads(96))  # one slice, part, page or batch


@atexit.register
def _leave_libcurl() -> None:
    """A daemon thread that is still inside libcurl when it is unloaded would crash the exit."""
    tasks = [task for pool in (CALLS, FILES, RANGES) for task in list(pool.unfinished)]
    for task in tasks:
        task.cancel()
    deadline = time.monotonic() + 1.5
    for task in tasks:
        task.wait(max(0, deadline - time.monotonic()))
