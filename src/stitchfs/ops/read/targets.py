"""Where downloaded bytes land. Slices are written in place, from several threads and in any order."""

import ctypes
import io
import mmap
import os
import tempfile
from contextlib import suppress
from typing import Protocol

from stitchfs.crc32c import Bytes
from stitchfs.runtime.scratch import in_temporary_folder

_WORTH_HUGE_PAGES = 32 * 2**20  # smaller buffers come from the heap, where the advice would outlive them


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
        if size and size >= _WORTH_HUGE_PAGES and hasattr(mmap, "MADV_HUGEPAGE"):
            self._ask_for_huge_pages(size)

    def write(self, offset: int, data: Bytes) -> None:
        if self._growing:
            self._buffer.write(data)
        else:
            with self._buffer.getbuffer() as view:
                view[offset : offset + len(data)] = data

    def take(self) -> bytes:
        buffer, self._buffer = self._buffer, io.BytesIO()
        return buffer.getvalue()

    def _ask_for_huge_pages(self, size: int) -> None:
        """Faulting fresh memory in 4 KiB at a time costs more than receiving the bytes that fill it."""
        with self._buffer.getbuffer() as view:
            address = ctypes.addressof(ctypes.c_char.from_buffer(view))
        skip = -address % mmap.PAGESIZE
        ctypes.pythonapi.madvise(ctypes.c_void_p(address + skip), ctypes.c_size_t(size - skip), mmap.MADV_HUGEPAGE)


class MappedTarget:
    """For a block that is read and dropped. The heap would keep such memory, a block or two for each thread."""

    def __init__(self, size: int) -> None:
        self.memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        if hasattr(mmap, "MADV_HUGEPAGE"):
            with suppress(OSError):  # the kernel has none
                self.memory.madvise(mmap.MADV_HUGEPAGE)

    def write(self, offset: int, data: Bytes) -> None:
        self.memory[offset : offset + len(data)] = data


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


class TemporaryTarget(FileTarget):
    """An unnamed `file`, which its user closes. A full disk is reported with the folder's path."""

    def __init__(self) -> None:
        with in_temporary_folder():
            self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        super().__init__(self.file.fileno())

    def write(self, offset: int, data: Bytes) -> None:
        with in_temporary_folder():
            super().write(offset, data)
