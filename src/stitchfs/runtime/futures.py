"""Futures, and the cancellation that travels down through them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

_Result = TypeVar("_Result")

current_task: ContextVar[Task[Any] | None] = ContextVar("stitchfs_task", default=None)


class Cancelled(BaseException):
    """Unwinds a task whose result is no longer wanted."""


class Future(Generic[_Result]):
    """A result that any thread may give, once. Coroutines await it, and plain code passes it to `block_on`."""

    __slots__ = ("_callbacks", "_lock", "_result", "done", "error")

    def __init__(self) -> None:
        self.done = False
        self.error: BaseException | None = None
        self._callbacks: list[Callable[[Any], object]] = []
        self._lock = threading.Lock()

    def __await__(self) -> Generator[Future[Any], None, _Result]:
        if not self.done:
            self.follow_current_task()
            while not self.done:  # a task may be woken for nothing
                yield self
        return self.result()

    def result(self) -> _Result:
        """Of a future that is done."""
        if self.error is not None:
            raise self.error
        return self._result

    def finish(self, result: Any = None, error: BaseException | None = None) -> None:
        """The first call wins."""
        with self._lock:
            if self.done:
                return
            self._result: _Result = result
            self.error, self.done = error, True
        while self._callbacks:
            self._callbacks.pop()(self)

    def cancel(self) -> None:
        self.finish(error=Cancelled())

    def add_done_callback(self, callback: Callable[[Any], object]) -> None:
        """It runs on whichever thread finishes the future, so it may only pass the news on."""
        with self._lock:
            if not self.done:
                self._callbacks.append(callback)
                return
        callback(self)

    def follow_current_task(self) -> None:
        """The running task is about to wait for this, so cancelling it cancels this too."""
        if (task := current_task.get()) is not None:
            with task._lock:
                task._awaited, cancelled = self, task.cancelled
            if cancelled:
                self.cancel()


class Task(Future[_Result]):
    """The future of running code.

    Cancelling it cancels whatever it waits for, now and from now on. It is done only once it has unwound, so whoever
    waits for it knows that it will touch nothing again.
    """

    __slots__ = ("_awaited", "cancelled")

    def __init__(self) -> None:
        super().__init__()
        self.cancelled = False
        self._awaited: Future[Any] | None = None

    def cancel(self) -> None:
        with self._lock:
            self.cancelled, awaited = True, self._awaited
        if awaited is not None:
            awaited.cancel()

    def finish(self, result: Any = None, error: BaseException | None = None) -> None:
        self._awaited = None
        # A traceback would keep the abandoned buffers alive.
        super().finish(result, Cancelled() if isinstance(error, Cancelled) else error)


def check_cancelled() -> None:
    """For code that works for long without waiting."""
    if (task := current_task.get()) is not None and task.cancelled:
        raise Cancelled


@contextmanager
def shielded() -> Iterator[None]:
    """Keep the running task's cancellation out of a block, as clean-up needs."""
    token = current_task.set(None)
    try:
        yield
    finally:
        with suppress(ValueError):  # the collector closes an abandoned coroutine in a context that is not its own
            current_task.reset(token)
