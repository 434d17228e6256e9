"""Bytes to upload, in memory or in a file, that can be sliced and read again without a copy."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce

from stitchfs import crc32c
from stitchfs.crc32c import Bytes
from stitchfs.errors import ObjectChangedError, failure
from stitchfs.runtime import system
from stitchfs.runtime.threads import in_thread

_READ_SIZE = 2**20


@dataclass(frozen=True, slots=True)
class FileSpan:
    """Part of an open file. Whoever opened the file keeps it open."""

    descriptor: int
    name: str
    start: int
    end: int

    def __len__(self) -> int:
        return self.end - self.start

    def __getitem__(self, part: slice) -> FileSpan:
        start, end, _ = part.indices(len(self))
        return FileSpan(self.descriptor, self.name, self.start + start, self.start + end)

    def chunks(self, size: int = _READ_SIZE) -> Iterator[bytes]:
        position = self.start
        while position < self.end:
            chunk = system.read_at(self.descriptor, min(size, self.end - position), position)
            if not chunk:
                raise failure(ObjectChangedError, self.name, "The file shrank while it was being read")
            position += len(chunk)
            yield chunk


class Payload:
    """The body of an upload. It can be read any number of times, as long as its files stay as they are."""

    def __init__(self, pieces: Iterable[Bytes | FileSpan] = ()) -> None:
        self.pieces = [piece if isinstance(piece, FileSpan) else memoryview(piece) for piece in pieces]
        self.size = sum(map(len, self.pieces))
        self._crc: int | None = None

    def slice(self, start: int, end: int | None = None) -> Payload:
        end = self.size if end is None else end
        pieces = []
        for piece in self.pieces:
            if start < len(piece) and end > 0:
                pieces.append(piece[max(start, 0) : end])
            start -= len(piece)
            end -= len(piece)
        return Payload(pieces)

    def chunks(self, size: int = _READ_SIZE) -> Iterator[Bytes]:
        """Files are read `size` bytes at a time."""
        for piece in self.pieces:
            if isinstance(piece, FileSpan):
                yield from piece.chunks(size)
            elif piece:
                yield piece

    def read(self, start: int, size: int) -> list[Bytes]:
        return list((self.slice(start, start + size) if start or size < self.size else self).chunks(size))

    @property  # Python 3.11's `cached_property` has one lock for all instances
    def crc(self) -> int:
        if self._crc is None:
            self._crc = reduce(crc32c.extend, self.chunks(), 0)
        return self._crc

    async def checksum(self) -> int:
        """As `crc`, without holding up other coroutines while a file is read."""
        slow = self._crc is None and self.size > _READ_SIZE and any(isinstance(each, FileSpan) for each in self.pieces)
        return await in_thread(lambda: self.crc) if slow else self.crc


def byte_view(data: object) -> memoryview:
    """Any buffer (a numpy array, say) as flat bytes."""
    try:
        view = memoryview(data)  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(f"a bytes-like object is required, not {type(data).__name__!r}") from None
    return view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())
