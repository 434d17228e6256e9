"""The files of `cache_dir`: their locks, and which of them give way to a new one.

The layout is a stored format. `<hash of the name>/<generation>.<range>` is a region, and gets that name only when it
is whole. Whoever holds `<hash of the name>/lock` may write `partial` beside it. With a limit, there is also a `lock` at
the top, which is taken second. A region's modification time is its last use, and a mapping holds a shared lock on it.
"""

from __future__ import annotations

import mmap
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

from stitchfs.runtime import system

PARTIAL = "partial"

_LOCK = "lock"
_FOLDER = re.compile(r"[0-9a-f]{32}")
_REGION = re.compile(r"[0-9]+\.(decoded\.)?-?[0-9]+_(-?[0-9]+|None)")
_SMALLEST = 4096  # what a file is counted as at least, so that empty ones are bounded too
_TRUST_SECONDS = 10  # for which the tally stands. Processes without a limit add files, and do not count them
_SPARE_SHARE = 20  # one region in so many goes early, so that a full cache is not counted anew for each download


class _Region(NamedTuple):
    used: int
    size: int
    path: str


def mapped(file: IO[bytes]) -> bytes | mmap.mmap:
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if os.fstat(file.fileno()).st_size else b""


def use(file: Path, size: int | None = None) -> bytes | mmap.mmap | None:
    """Map a region, if it is there and has this size. That needs no right to write."""
    with suppress(FileNotFoundError), file.open("rb") as opened:
        if size in (None, os.fstat(opened.fileno()).st_size):
            with suppress(OSError):  # a mapping outlives its file, so neither is needed for it to be right
                system.try_lock(opened.fileno(), shared=True)  # the mapping keeps a duplicate of the descriptor
            with suppress(OSError):
                os.utime(file)
            return mapped(opened)
    return None


@contextmanager
def locked(folder: Path) -> Iterator[int]:
    """Wait for a folder's lock. Its last holder may have removed the folder, and that lock with it."""
    while True:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = open(folder / _LOCK, "a+b", buffering=0)  # noqa: SIM115
        except FileNotFoundError:
            if os.path.islink(folder / _LOCK):
                raise
            continue
        with lock, system.locked(lock.fileno()):
            if _still_named(lock.fileno(), folder / _LOCK):
                yield lock.fileno()
                return


def drop_older(folder: Path, generation: int) -> None:
    """Processes that have mapped one keep it until they let go."""
    for file in folder.glob("[0-9]*.*"):
        if int(file.name.partition(".")[0]) < generation:
            with suppress(OSError):
                file.unlink()


class Space:
    """The room in a cache. Regions and downloads under way never take more than `limit` bytes, if that is not 0.

    The least recently used regions give way, but none that is mapped: removing it would free nothing.
    """

    def __init__(self, cache: Path, limit: int) -> None:
        self._cache = cache
        self.limit = limit

    def reserve(self, descriptor: int, size: int) -> bool:
        """Give an empty `partial` its size, by which others see that the room is taken. False if there is none."""
        if not self.limit:
            return True
        wanted = max(size, _SMALLEST)
        with locked(self._cache) as lock:
            # The lock file holds a tally, which removals leave too high, and when the files were last counted.
            tally = re.fullmatch(rb"(\d+) (\d+)\n", system.read_at(lock, 64, 0))
            total, counted = (int(tally[1]) + wanted, int(tally[2])) if tally else (0, 0)
            if total > self.limit or not 0 <= time.time() - counted < _TRUST_SECONDS:
                total, counted = self._evict(wanted - _SMALLEST), int(time.time())  # the empty file counts too
            os.ftruncate(lock, 0)
            os.write(lock, b"%d %d\n" % (total, counted))
            if total <= self.limit:
                os.ftruncate(descriptor, size)
            return total <= self.limit

    def admit(self, partial: Path, file: Path) -> bytes | mmap.mmap | None:
        """Name and map a finished download, before anybody can evict it, or miss it while counting."""
        with locked(self._cache) if self.limit else nullcontext():
            system.replace(str(partial), str(file))
            return use(file)

    def _evict(self, wanted: int) -> int:
        """Make room, and return the total with `wanted`. If that would still be too much, nothing goes for it."""
        regions, downloading = self._count()
        total = wanted + downloading + sum(region.size for region in regions)
        idle = (region for region in sorted(regions) if not _is_mapped(region.path))
        victims, excess = [], total - self.limit
        while excess > 0 and (region := next(idle, None)):
            victims.append(region)
            excess -= region.size
        if excess > 0 or not victims:
            return total
        for region in [*victims, *islice(idle, len(regions) // _SPARE_SHARE)]:
            with suppress(OSError):  # it is another user's, or Windows has it open
                os.unlink(region.path)
                total -= region.size
                _tidy(Path(region.path).parent)
        return total

    def _count(self) -> tuple[list[_Region], int]:
        """The regions, and the bytes of downloads under way. Files that are not ours neither count nor go."""
        regions, downloading = [], 0
        for folder in filter(_FOLDER.fullmatch, os.listdir(self._cache)):
            files = _files_in(self._cache / folder)
            found = [each for name, each in files.items() if _REGION.fullmatch(name)]
            if (PARTIAL in files or not files) and not _tidy(self._cache / folder) and PARTIAL in files:
                downloading += files[PARTIAL].size
            regions += found
        return regions, downloading


def _files_in(folder: Path) -> dict[str, _Region]:
    files = {}
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                if entry.name != _LOCK:
                    status = entry.stat(follow_symlinks=False)
                    files[entry.name] = _Region(status.st_mtime_ns, max(status.st_size, _SMALLEST), entry.path)
    return files


def _is_mapped(path: str) -> bool:
    try:
        with open(path, "rb") as opened:
            system.try_lock(opened.fileno())
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _tidy(folder: Path) -> bool:
    """Remove what a killed download left, and the folder if that empties it. False if it is in use."""
    try:
        lock = system.open_file(str(folder / _LOCK), os.O_RDWR | os.O_CREAT)
    except OSError:
        return False
    tidied = empty = False
    try:
        with suppress(OSError):
            system.try_lock(lock)
            if _still_named(lock, folder / _LOCK):
                (folder / PARTIAL).unlink(missing_ok=True)
                tidied, empty = True, os.listdir(folder) == [_LOCK]
    finally:
        if not empty:
            with suppress(OSError):
                system.unlock(lock)
            os.close(lock)
    if empty:
        with suppress(OSError):
            system.remove_and_close(str(folder / _LOCK), lock)
            folder.rmdir()
    return tidied


def _still_named(descriptor: int, path: Path) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(descriptor), path.stat())
    return False
