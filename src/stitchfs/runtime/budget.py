"""One bound on the memory that all open files hold for read-ahead and for parts on their way out."""

import threading

from stitchfs.runtime.forking import ForkAware

TOTAL = 192 * 2**20


class _Budget(ForkAware):
    def _renew(self) -> None:
        self.lock = threading.RLock()  # re-entrant: accounts are also closed by the garbage collector
        self.used = 0
        self.kept = 0
        self.epoch = object()


_budget = _Budget()


def is_crowded() -> bool:
    """Whether the blocks that open files are reading from have taken their part of the budget."""
    return _budget.kept >= TOTAL // 3


class Account:
    """One file's share.

    A file may hold two thirds of what the others leave. So one file alone gets most of the budget, busy files
    converge on equal shares, and a newcomer always finds some room.
    """

    def __init__(self) -> None:
        self.held = 0
        self._kept = 0
        self._epoch = _budget.epoch

    @property
    def limit(self) -> int:
        kept = min(_budget.kept, TOTAL // 3)  # idle files must not starve the busy ones
        return max(TOTAL - kept - _budget.used + self.held, 0) * 2 // 3

    def keep(self, size: int) -> None:
        """The size of the block that the file is reading from, which it cannot give back."""
        if self._epoch is _budget.epoch:
            with _budget.lock:
                _budget.kept += size - self._kept
                self._kept = size

    def add(self, size: int) -> None:
        if self._epoch is _budget.epoch:  # a forked child starts with clean books
            with _budget.lock:
                self.held += size
                _budget.used += size

    def __del__(self) -> None:
        self.add(-self.held)
        self.keep(0)
