"""The files in `cache_dir`: opening, pinning, listing and removing them, and the locks that processes share."""

from __future__ import annotations

import hashlib
import io
import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any, NamedTuple

from stitchfs.runtime import system
from stitchfs.runtime.forking import ForkAware

PART, INDEX = ".part", ".index"
SMALLEST = 4096  # what a file counts as at least, so that the number of small ones is bounded too

_LOCK = "lock"
_FOLDER = re.compile(r"[0-9a-f]{32}")
# Earlier releases also wrote other ranges than the whole, decoded ones, and `partial`.
_OURS = re.compile(r"([0-9]+)\.(?:decoded\.)?-?[0-9]+_(-?[0-9]+|None)(\.part|\.index|\.[0-9a-f]{32})?|partial")
_PIN_ATTEMPTS = 20

# Bytes of the lock file that stand for things. They lie past its end, since on Windows a lock keeps out reads.
_TALLY, _SWEEP, _FIRST_CLAIM = 2**40, 2**40 + 1, 2**41
_LONGEST_TALLY_WAIT = 2.0


class File(io.FileIO):
    """It closes, without a warning, when the last reference goes. So no thread can close it under another's read."""

    __del__ = io.FileIO.close


class Listed(NamedTuple):
    path: str
    size: int
    used: int  # in nanoseconds


def open_file(path: str, *, write: bool = False) -> File:
    return File(path, "r+" if write else "r", opener=system.open_file)


def make_root(root: str) -> None:
    os.makedirs(root, 0o700, exist_ok=True)


def create(path: str, root: str) -> File:
    """Open a file to write. If it or its folders are missing, they are made."""
    for _ in range(3):  # a sweep may remove the folder while it is empty
        with suppress(FileNotFoundError):
            return File(path, "r+", opener=lambda name, flags: system.open_file(name, flags | os.O_CREAT))
        make_root(root)
        with suppress(FileExistsError):
            os.mkdir(os.path.dirname(path))
    return open_file(path, write=True)


def touch(path: str) -> None:
    """A file's modification time is its last use."""
    with suppress(OSError):
        os.utime(path)


def make_read_only(path: str) -> None:
    with suppress(OSError), open_file(path) as file:  # it may be another user's
        system.set_mode(file.fileno(), os.fstat(file.fileno()).st_mode & 0o444)


def pin(file: File) -> bool:
    """Keep the file from eviction for as long as it is open or mapped."""
    for _ in range(_PIN_ATTEMPTS):
        try:
            system.try_lock(file.fileno(), shared=True)
            return True
        except BlockingIOError:  # a sweep is looking at it
            time.sleep(0.001)
        except OSError:  # the disk has no locks
            break
    return False


def pinned(path: str) -> File | None:
    with suppress(OSError):
        pin(file := open_file(path))
        return file
    return None


def is_pinned(path: str) -> bool:
    try:
        with open_file(path) as file:
            system.try_lock(file.fileno())
            system.unlock(file.fileno())
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def remove(*paths: str) -> None:
    for path in paths:
        with suppress(OSError):
            os.unlink(path)


def evict(path: str) -> bool:
    """Remove a file unless it is pinned."""
    try:
        if is_pinned(path):
            return False
        os.unlink(path)
    except OSError:  # it has gone, is another user's, or is open on Windows
        return False
    if path.endswith(PART):
        remove(path.removesuffix(PART) + INDEX)
    return True


def remove_superseded(folder: str, generation: int, size: int) -> None:
    """Evict older generations, and the blocks that this one had when it was shorter."""
    for name in os.listdir(folder):
        if (found := _OURS.fullmatch(name)) and found[1]:
            shorter = found[3] == PART and found[2].isdecimal() and int(found[2]) < size
            if int(found[1]) < generation or (int(found[1]) == generation and shorter):
                evict(os.path.join(folder, name))


def remove_if_empty(folder: str) -> None:
    with suppress(OSError):
        names = os.listdir(folder)
        if not names or (names == [_LOCK] and evict(os.path.join(folder, _LOCK))):  # which earlier releases made
            os.rmdir(folder)


def size_on_disk(path: str, status: os.stat_result) -> int:
    return min(system.allocated_size(path, status), status.st_size) if path.endswith(PART) else status.st_size


def listing(root: str) -> Iterator[tuple[str, list[Listed]]]:
    """Each object's folder with its files, in constant memory. Files that are not the cache's are left out."""
    with suppress(FileNotFoundError), os.scandir(root) as folders:
        for folder in folders:
            if _FOLDER.fullmatch(folder.name) and system.is_real_folder(folder):
                yield folder.path, _files_in(folder.path)


def _files_in(folder: str) -> list[Listed]:
    found = []
    with suppress(OSError):
        names = set(filter(_OURS.fullmatch, os.listdir(folder)))
        for name in names:
            if not (name.endswith(INDEX) and name.removesuffix(INDEX) + PART in names):  # the two go together
                with suppress(FileNotFoundError):
                    status = os.lstat(path := os.path.join(folder, name))
                    used = 0 if name == "partial" else status.st_mtime_ns  # which nothing will read
                    found.append(Listed(path, max(size_on_disk(path, status), SMALLEST), used))
    return found


class Locks(ForkAware):
    """The one lock file of a cache, of which each byte is a lock. Only the pool's threads use it.

    Such locks belong to the process: they end when it is killed, and a forked child does not inherit them. They also
    end when it closes any descriptor of the file, so it has only one.
    """

    def __init__(self, root: str) -> None:
        self._root = root
        self._path = os.path.join(root, _LOCK)
        self._file: File | None = None
        super().__init__()

    def _renew(self) -> None:
        self._opening, self._tallying = threading.Lock(), threading.Lock()
        self._stuck = False
        self.sweeps: dict[str, Any] = {}  # this process's running sweep, which `setdefault` claims in one step

    def try_claim(self, path: str, blocks: range) -> bool:
        """Whether no other process is fetching any of these blocks of a file. Without locks, none is known to be."""
        try:
            return system.try_lock_range(self._descriptor(), _claim(path) + blocks.start, len(blocks))
        except OSError:
            return True

    def release(self, path: str, blocks: range) -> None:
        self._unlock(_claim(path) + blocks.start, len(blocks))

    @contextmanager
    def sweeping(self) -> Iterator[bool]:
        """Whether this process is the one that sweeps."""
        ours = system.try_lock_range(self._descriptor(), _SWEEP, 1)
        try:
            yield ours
        finally:
            if ours:
                self._unlock(_SWEEP, 1)

    @contextmanager
    def tallying(self) -> Iterator[int]:
        """The descriptor, for changing the tally that the file holds."""
        with self._tallying:
            descriptor, deadline = self._descriptor(), time.monotonic() + _LONGEST_TALLY_WAIT
            while not system.try_lock_range(descriptor, _TALLY, 1):
                if self._stuck or time.monotonic() > deadline:
                    self._stuck = True  # so that only one read waits for it
                    raise TimeoutError("A process that has stopped holds its lock")
                time.sleep(0.0005)
            self._stuck = False
            try:
                yield descriptor
            finally:
                self._unlock(_TALLY, 1)

    def _descriptor(self) -> int:
        with self._opening:
            if self._file is None or not os.fstat(self._file.fileno()).st_nlink:  # it was deleted
                self._file = create(self._path, self._root)
            return self._file.fileno()

    def _unlock(self, start: int, count: int) -> None:
        if file := self._file:
            with suppress(OSError):
                system.unlock_range(file.fileno(), start, count)


locks_of = lru_cache(maxsize=8)(Locks)


def _claim(path: str) -> int:
    """Where the locks of a file's blocks begin. If two files' overlap, one fetch merely waits for the other."""
    name = "/".join(path.split(os.sep)[-2:])
    return _FIRST_CLAIM + (int.from_bytes(hashlib.sha256(name.encode()).digest()[:8]) >> 4)
