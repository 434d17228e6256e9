"""Where downloaded bytes land. Slices are written in place, from several threads and in any order."""

import io
import os
from typing import Protocol

from stitchfs.crc32c import Bytes


class Target(Protocol):
    def reserve(self, size: int | None) -> None:
        """Start, or start again. With no size, writes come in order from one thread."""

    def write(self, offset: int, data: Bytes) -> None: ...


class MemoryTarget:
    """Fills a `bytes` object in place, so that returning it costs no second copy."""

    def __init__(self, size: int = 0) -> None:
        self.reserve(size)

    def reserve(self, size: int | None) -> None:
        self._buffer = io.BytesIO(bytes(size or 0))
        self._growing = size is None

    def write(self, offset: int, data: Bytes) -> None:
        if self._growing:
            self._buffer.write(data)
        else:
            with self._buffer.getbuffer() as view:
                view[offset : offset + len(data)] = data

    def take(self) -> bytes:
        buffer, self._buffer = self._buffer, io.BytesIO()
        return buffer.getvalue()


class FileTarget:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def reserve(self, size: int | None) -> None:
        if os.fstat(self._descriptor).st_size:
            os.ftruncate(self._descriptor, 0)

    def write(self, offset: int, data: Bytes) -> None:
        written = os.pwrite(self._descriptor, data, offset)
        while written < len(data):  # a filling disk takes part, and refuses only the next write
            written += os.pwrite(self._descriptor, data[written:], offset + written)
