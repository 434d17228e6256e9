"""Futures, and the cancellation that travels down through them. They take no lock, so an interrupt leaves none held."""

from __future__ import annotations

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

    __slots__ = ("_callbacks", "_outcomes", "_result", "done", "error")

    def __init__(self) -> None:
        self.done = False
        self.error: BaseException | None = None
        self._outcomes: list[tuple[_Result, BaseException | None]] = []
        self._callbacks: list[Callable[[Any], object]] = []

    def __await__(self) -> Generator[Future[Any], None, _Result]:
        """Cancelling the task that waits cancels this too. To wait for a future that others share, use `shield`."""
        while not self.done:  # a task may be woken for nothing
            if (task := current_task.get()) is not None and task.cancelled:
                self.cancel()
                if self.done:
                    break
            yield self
        return self.result()

    def result(self) -> _Result:
        """Of a future that is done."""
        if self.error is not None:
            raise self.error
        return self._result

    def take(self) -> _Result:
        """As `result`, for a future that nobody will ask again."""
        try:
            return self.result()
        finally:
            self.forget_error()

    def forget_error(self) -> None:
        """A raised error's traceback leads back here. That cycle would keep the variables of all who called us."""
        if self.error is not None:
            self.error = Cancelled()
            self._outcomes[0] = self._result, self.error

    def finish(self, result: Any = None, error: BaseException | None = None) -> None:
        """The first call wins."""
        self._outcomes.append((result, error))
        self._result, self.error = self._outcomes[0]
        self.done = True
        self._call_back()

    def cancel(self) -> None:
        self.finish(error=Cancelled())

    def add_done_callback(self, callback: Callable[[Any], object]) -> None:
        """It runs once, on whichever thread finishes the future, so it may only wake someone."""
        self._callbacks.append(callback)
        if self.done:
            self._call_back()

    def _call_back(self) -> None:
        while self._callbacks:
            try:
                callback = self._callbacks.pop()
            except IndexError:  # another thread took the last one
                return
            callback(self)


class Task(Future[_Result]):
    """The future of running code.

    Cancelling it cancels whatever it waits for, now and from now on. It is done only once it has unwound, so whoever
    waits for it knows that it will touch nothing again.
    """

    __slots__ = ("cancelled", "wake")

    def __init__(self) -> None:
        super().__init__()
        self.cancelled = False
        self.wake: Callable[[Any], object] | None = None  # ends its current wait

    def cancel(self) -> None:
        """The task does the cancelling itself, on its own thread, when it wakes."""
        self.cancelled = True
        if wake := self.wake:
            wake(self)

    def finish(self, result: Any = None, error: BaseException | None = None) -> None:
        if isinstance(error, Cancelled):  # whose traceback would keep the abandoned buffers alive
            error.__traceback__, error = None, Cancelled()
        super().finish(result, error)


def shield(shared: Future[_Result]) -> Future[_Result]:
    """A future with the same outcome, which can be cancelled without cancelling `shared`."""
    own: Future[_Result] = Future()
    shared.add_done_callback(lambda _: own.finish(*shared._outcomes[0]))
    return own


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
