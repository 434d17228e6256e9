"""What an object in a zonal bucket has beyond an ordinary one: a single writer, and a size that lags."""

from collections.abc import Callable
from dataclasses import dataclass

from stitchfs.testing._content import EMPTY, Content

_LAG_AFTER_FLUSH = 60.0
_LAG_AFTER_CLOSE = 1.0


@dataclass(slots=True, eq=False)
class Appendable:
    now: Callable[[], float]
    writer: int = 0  # counts takeovers: a stream or a handle from an earlier one is fenced
    finalized: float | None = None
    _stale: Content = EMPTY
    _stale_until: float = 0.0

    def listed(self, content: Content) -> Content:
        """What a stat or a listing describes, of an object that holds `content`."""
        return self._stale if self.finalized is None and self.now() < self._stale_until else content

    def note_growth(self, before: Content) -> None:
        if self.now() >= self._stale_until:
            self._stale, self._stale_until = before, self.now() + _LAG_AFTER_FLUSH

    def note_close(self) -> None:
        self._stale_until = min(self._stale_until, self.now() + _LAG_AFTER_CLOSE)
