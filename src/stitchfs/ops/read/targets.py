"""Where downloaded bytes go. Slices are written in place, in any order, at their offsets in the object."""

import io
import os
import tempfile
from typing import Any, Protocol

from stitchfs.crc32c import Bytes
from stitchfs.gcs.bucket import Target
from stitchfs.runtime import system
from stitchfs.runtime.system import in_temporary_folder


class DownloadTarget(Target, Protocol):
    """A target that learns its extent from the first reply."""

    def reserve(self, start: int, end: int | None) -> None:
        """Start, or start again. With no end, writes come in order."""


class BufferTarget:
    """Memory that the caller owns, whose first byte is the object's byte `start`."""

    def __init__(self, buffer: memoryview, start: int) -> None:
        self._buffer = buffer
        self._start = start

    def write(self, offset: int, data: Bytes) -> None:
        self.view(offset, offset + len(data))[:] = data

    def view(self, start: int, end: int) -> memoryview:
        return self._buffer[start - self._start : end - self._start]


class _Buffer(io.BytesIO):
    # Closing would fail if it is collected together with its views, and from Python 3.13 that is printed. This does
    # nothing, and unlike a function in Python it cannot swallow a signal.
    __del__: Any = int


class MemoryTarget:
    """Fills a `bytes` object in place, so that returning it costs no second copy."""

    def __init__(self, start: int = 0, end: int | None = 0) -> None:
        self.reserve(start, end)

    def reserve(self, start: int, end: int | None) -> None:
        self._start, self._size = start, None if end is None else end - start
        self._whole = b""  # a small object comes in one piece, which can be kept as it is
        self._buffer: io.BytesIO | None = io.BytesIO() if end is None else None
        self._views: list[memoryview] = []

    def write(self, offset: int, data: Bytes) -> None:
        if self._buffer is None and len(data) == self._size:
            self._whole = bytes(data)
        elif self._buffer and self._size is None:
            self._buffer.write(data)
        else:
            with self._allocated().getbuffer() as view:
                view[offset - self._start : offset - self._start + len(data)] = data

    def view(self, start: int, end: int) -> memoryview:
        with self._allocated().getbuffer() as view:
            self._views.append(view[start - self._start : end - self._start])
        return self._views[-1]

    def take(self) -> bytes:
        for view in self._views:  # one that is still alive would force a copy
            view.release()
        data = self._buffer.getvalue() if self._buffer else self._whole
        self.reserve(0, 0)
        return data

    def _allocated(self) -> io.BytesIO:
        if self._buffer is None:
            self._buffer = _Buffer(bytes(self._size or 0))
            with self._buffer.getbuffer() as view:
                system.ask_for_huge_pages(view)
        return self._buffer


class FileTarget:
    """An open file, whose first byte is the object's byte `start`."""

    def __init__(self, descriptor: int, start: int = 0) -> None:
        self._descriptor = descriptor
        self._start = start

    def reserve(self, start: int, end: int | None) -> None:
        self._start = start
        if os.fstat(self._descriptor).st_size:
            os.ftruncate(self._descriptor, 0)

    def write(self, offset: int, data: Bytes) -> None:
        system.write_at(self._descriptor, data, offset - self._start)

    def view(self, start: int, end: int) -> None:
        return None


class TemporaryTarget(FileTarget):
    """An unnamed `file`, which its user closes. A full disk is reported with the folder's path."""

    def __init__(self) -> None:
        with in_temporary_folder():
            self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        super().__init__(self.file.fileno())

    def write(self, offset: int, data: Bytes) -> None:
        with in_temporary_folder():
            super().write(offset, data)


class NoTarget:
    """For bytes that are wanted only for their CRC."""

    def write(self, offset: int, data: Bytes) -> None:
        pass

    def view(self, start: int, end: int) -> None:
        return None
