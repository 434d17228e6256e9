"""One bound on the memory that all open files hold for read-ahead and for bytes on their way out."""

from __future__ import annotations

import weakref

from stitchfs.runtime.forking import on_fork

TOTAL = 192 * 2**20

# Totals are summed when they are needed, so there is no shared count for an interrupt to leave wrong. An account that
# is collected drops out through its weak reference, whose callback runs no Python code.
_Ledger = dict["weakref.ref[Account]", int]
_held: _Ledger = {}
_kept: _Ledger = {}

on_fork(after_in_child=_held.clear)
on_fork(after_in_child=_kept.clear)


def is_crowded() -> bool:
    """Whether the blocks that open files are reading from have taken their part of the budget."""
    return sum(_kept.values()) >= TOTAL // 3


class Account:
    """One file's share.

    A file may hold two thirds of what the others leave. So one file alone gets most of the budget, busy files
    converge on equal shares, and a newcomer always finds some room.
    """

    held = 0

    @property
    def limit(self) -> int:
        kept = min(sum(_kept.values()), TOTAL // 3)  # idle files must not starve the busy ones
        return max(TOTAL - kept - sum(_held.values()) + self.held, 0) * 2 // 3

    def keep(self, size: int) -> None:
        """The size of the block that the file is reading from, which it cannot give back."""
        self._enter(_kept, size)

    def hold(self, size: int) -> None:
        """All else that the file has in memory now."""
        self.held = size
        self._enter(_held, size)

    def add(self, size: int) -> None:
        self.hold(self.held + size)

    def _enter(self, ledger: _Ledger, size: int) -> None:
        if size:
            ledger[weakref.ref(self, ledger.pop)] = size
        else:
            ledger.pop(weakref.ref(self), None)
