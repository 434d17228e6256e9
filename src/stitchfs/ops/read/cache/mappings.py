"""Mapping the cache's files into memory, for regions."""

from __future__ import annotations

import mmap
import os
import stat
import weakref
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from stitchfs.ops.read.cache import files
from stitchfs.ops.read.cache.files import File
from stitchfs.ops.read.readahead import LARGEST_BLOCK
from stitchfs.runtime import system

# Each file is mapped once, since a mapping holds a descriptor.
_mappings: dict[tuple[int, int, int], weakref.ref[mmap.mmap]] = {}


class Mapping(NamedTuple):
    """The memory of a region."""

    view: memoryview
    path: str | None = None  # of a file with exactly these bytes, which is not evicted while `view` lives
    status: os.stat_result | None = None

    def is_named(self) -> bool:
        """Whether `path` still names that file."""
        with suppress(OSError):
            return bool(self.path and self.status and os.path.samestat(self.status, os.stat(self.path)))
        return False


def map_file(file: File, path: str | None, start: int, end: int) -> Mapping | None:
    """`path` names the file, if its name is final. A small range is copied instead when descriptors are scarce."""
    status = os.fstat(file.fileno())
    key = status.st_dev, status.st_ino, status.st_size
    memory = known() if (known := _mappings.get(key)) else None
    if memory is None:
        with File(os.dup(file.fileno())) as duplicate:  # as a mapping keeps one
            spare = system.has_spare_descriptors(duplicate.fileno())
        if end - start <= LARGEST_BLOCK and not spare:
            if len(data := system.read_at(file.fileno(), end - start, start)) < end - start:
                return None
            return Mapping(memoryview(data))
        pinned = files.pin(file)  # the duplicate shares the lock
        try:
            memory = mmap.mmap(file.fileno(), status.st_size, access=mmap.ACCESS_READ)
        except ValueError:  # it has just been cut short
            return None
        if not pinned:
            return Mapping(memoryview(memory)[start:end])
        _mappings[key] = weakref.ref(memory, partial(_mappings.pop, key))
    if path is None or end - start < status.st_size:
        return Mapping(memoryview(memory)[start:end])
    if status.st_mode & stat.S_IWUSR:  # as earlier releases leave it, or a kill
        files.make_read_only(path)
    return Mapping(memoryview(memory), path, status)
