"""A sorted set of names that stays fast with millions of them."""

from bisect import bisect_left
from collections.abc import Iterator

_BLOCK = 1024


class SortedNames:
    """Names in short sorted blocks. Python's order of strings is the service's order of UTF-8 bytes."""

    def __init__(self) -> None:
        self._blocks: list[list[str]] = []
        self._lasts: list[str] = []

    def add(self, name: str) -> None:
        if not self._blocks:
            self._blocks, self._lasts = [[name]], [name]
            return
        at = min(bisect_left(self._lasts, name), len(self._blocks) - 1)
        block = self._blocks[at]
        position = bisect_left(block, name)
        if position < len(block) and block[position] == name:
            return
        block.insert(position, name)
        self._lasts[at] = block[-1]
        if len(block) > 2 * _BLOCK:
            self._blocks[at : at + 1] = block[:_BLOCK], block[_BLOCK:]
            self._lasts.insert(at, block[_BLOCK - 1])

    def remove(self, name: str) -> None:
        """Remove a name that is present."""
        at = bisect_left(self._lasts, name)
        block = self._blocks[at]
        del block[bisect_left(block, name)]
        if block:
            self._lasts[at] = block[-1]
        else:
            del self._blocks[at], self._lasts[at]

    def starting_at(self, start: str) -> Iterator[str]:
        for at in range(bisect_left(self._lasts, start), len(self._blocks)):
            block = self._blocks[at]
            for position in range(bisect_left(block, start), len(block)):
                yield block[position]

    def under(self, prefix: str) -> Iterator[str]:
        for name in self.starting_at(prefix):
            if not name.startswith(prefix):
                return
            yield name
