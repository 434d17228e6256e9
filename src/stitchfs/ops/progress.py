"""How far a transfer has come: told to a listener, and kept in a journal so that a rerun can go on from there."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self

from stitchfs.runtime.futures import Cancelled

Report = Callable[[int], object]  # told of each advance, in bytes


class Progress(Protocol):
    """The part of fsspec's `Callback` that one transfer uses. Calls come from any thread, one at a time."""

    def set_size(self, size: int | None) -> None: ...

    def relative_update(self, inc: int) -> None: ...


class Journal(Protocol):
    """Records of one transfer. Whoever passes it in checks that the source is unchanged, and removes it afterwards."""

    @property
    def records(self) -> Sequence[dict[str, Any]]:
        """What earlier runs recorded, oldest first."""

    def record(self, **facts: Any) -> None:
        """Kept even if the process is killed straight afterwards."""


class CallbackFailed(Exception):
    """Carries the exception of a user's callback out of our coroutines, to be raised unchanged by the edge."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


class CallbackGuard:
    """Keeps the exception of a user's progress callback, and raises `CallbackFailed` at the end of its `with`.

    Inside the transfer, the exception could be taken for one of ours, and be retried or reworded. So the transfer is
    cancelled instead.
    """

    def __init__(self) -> None:
        self._error: BaseException | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._error is not None and not isinstance(error, KeyboardInterrupt):
            raise CallbackFailed(self._error)

    def call(self, method: Callable[..., Any], *arguments: object) -> Any:
        try:
            return method(*arguments)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            if self._error is None:
                self._error = error
        raise Cancelled

    def progress(self, callback: Progress | None) -> Progress | None:
        return None if callback is None else _Guarded(self, callback)


class _Guarded:
    def __init__(self, guard: CallbackGuard, callback: Progress) -> None:
        self._guard = guard
        self._callback = callback

    def set_size(self, size: int | None) -> None:
        self._guard.call(self._callback.set_size, size)

    def relative_update(self, inc: int) -> None:
        self._guard.call(self._callback.relative_update, inc)


class Meter:
    """Counts an upload's bytes once each, however often they are sent."""

    def __init__(self, report: Report | None) -> None:
        self._report = report
        self._furthest: dict[int, int] = {}
        self._total = 0

    def stream(self, start: int = 0) -> Callable[[int], None] | None:
        """A listener for how far the request that begins at `start` has come."""
        report = self._report
        if report is None:
            return None

        def advance(sent: int) -> None:
            if (more := sent - self._furthest.get(start, 0)) > 0:
                self._furthest[start] = sent
                self._total += more
                report(more)

        return advance

    def finish(self, size: int) -> None:
        if self._report and size != self._total:
            self._report(size - self._total)
