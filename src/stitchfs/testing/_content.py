"""Immutable byte strings kept in pieces, so that slicing and joining never copy the bytes."""

import base64
import hashlib
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache, reduce
from itertools import accumulate

from fastcrc import crc32

Chunk = bytes | memoryview

_CASTAGNOLI = 0x82F63B78
_ONE = 1 << 31  # CRC32C keeps its polynomials bit-reversed
_FLATTEN_BELOW = 64


class Content:
    """A tree whose leaves are chunks of bytes."""

    __slots__ = ("_crc32c", "_ends", "_parts", "size")

    def __init__(self, parts: Iterable["Chunk | Content"] = (), crc32c: int | None = None) -> None:
        self._parts = tuple(filter(len, parts))
        self._ends = tuple(accumulate(map(len, self._parts)))
        self._crc32c = crc32c
        self.size: int = self._ends[-1] if self._ends else 0

    def __len__(self) -> int:
        return self.size

    @classmethod
    def join(cls, pieces: Iterable["Content"]) -> "Content":
        """Concatenate at a cost that does not depend on the sizes."""
        parts: list[Chunk | Content] = []
        crc = 0
        for piece in pieces:
            # Flattening short pieces keeps the tree shallow after thousands of appends.
            parts.extend(piece._parts if len(piece._parts) < _FLATTEN_BELOW else [piece])
            crc = piece.crc32c ^ (crc and _multiply(crc, _shift(piece.size)))
        return cls(parts, crc)

    @property
    def crc32c(self) -> int:
        if self._crc32c is None:
            self._crc32c = reduce(lambda crc, chunk: crc32.iscsi(chunk, crc), self.chunks(), 0)
        return self._crc32c

    def crc32c_base64(self) -> str:
        return base64.b64encode(self.crc32c.to_bytes(4)).decode()

    def md5_base64(self) -> str:
        digest = hashlib.md5(usedforsecurity=False)
        for chunk in self.chunks():
            digest.update(chunk)
        return base64.b64encode(digest.digest()).decode()

    def chunks(self, start: int = 0, end: int | None = None) -> Iterator[Chunk]:
        """Yield the bytes from `start` up to `end`, in order."""
        pending: list[tuple[Chunk | Content, int, int]] = [(self, start, self.size if end is None else end)]
        while pending:
            node, start, end = pending.pop()
            end = min(end, len(node))
            if start >= end:
                continue
            if not isinstance(node, Content):
                yield node if end - start == len(node) else memoryview(node)[start:end]
                continue
            for index in range(bisect_right(node._ends, end - 1), bisect_right(node._ends, start) - 1, -1):
                offset = node._ends[index - 1] if index else 0
                pending.append((node._parts[index], max(start - offset, 0), end - offset))

    def slice(self, start: int, end: int | None = None) -> "Content":
        if start == 0 and (end is None or end >= self.size):
            return self
        return Content(self.chunks(start, end))

    def read(self, start: int = 0, end: int | None = None) -> bytes:
        if len(self._parts) == 1 and not isinstance(leaf := self._parts[0], Content):
            return bytes(leaf[start:end])
        return b"".join(self.chunks(start, end))

    def flipped(self, offset: int | None) -> "Content":
        """The same bytes with one bit wrong, at `offset` or else in the middle."""
        if not self.size:
            return self
        at = self.size // 2 if offset is None else min(offset, self.size - 1)
        return Content([*self.chunks(0, at), bytes([self.read(at, at + 1)[0] ^ 1]), *self.chunks(at + 1)])


EMPTY = Content()


def _multiply(a: int, b: int) -> int:
    """Multiply two polynomials modulo the CRC's own."""
    product = 0
    for bit in range(31, -1, -1):
        if a >> bit & 1:
            product ^= b
        b = (b >> 1) ^ (_CASTAGNOLI if b & 1 else 0)
    return product


@lru_cache(maxsize=4096)
def _shift(size: int) -> int:
    """The factor x ** (8 * size), which moves a CRC past `size` further bytes."""
    if size == 0:
        return _ONE
    half = _shift(size // 2)
    square = _multiply(half, half)
    return _multiply(square, _ONE >> 8) if size % 2 else square
