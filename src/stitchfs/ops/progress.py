"""Telling a listener how far a transfer has come."""

from collections.abc import Callable
from typing import Protocol

Report = Callable[[int], object]  # told of each advance, in bytes


class Progress(Protocol):
    """The part of fsspec's `Callback` that one transfer uses. Calls come from any thread, one at a time."""

    def set_size(self, size: int | None) -> None: ...

    def relative_update(self, inc: int) -> None: ...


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
