"""The room in `cache_dir`, and the sweep that makes more by evicting the least recently used files."""

from __future__ import annotations

import errno
import math
import re
import shutil
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from stitchfs.ops.read.cache import files
from stitchfs.options import Options
from stitchfs.options.spelling import spelled
from stitchfs.runtime import system
from stitchfs.runtime.futures import check_cancelled
from stitchfs.runtime.threads import start_thread

_KEPT_FREE = 10  # with no limit, one part in so many of the disk stays free
_SPARE = 10  # a sweep frees one part in so many more than it must, so that its cost is spread over many files
_TRUST_SECONDS = 10
_TRUST_FACTOR = 100  # a large cache is counted anew only after so many times as long as that takes
_LONGEST_WAIT = 5.0  # for a sweep. After that the read goes on without being stored
_TALLY = re.compile(rb"(\d{20}) (\d{20}) (\d{20})\n")


class _Tally(NamedTuple):
    """What the lock file holds. Files that are deleted leave `total` too high, until the next sweep counts them."""

    total: int = 0
    trusted_until: int = 0  # when to count again, since processes with no limit add files without counting them
    sweeps: int = 0  # how many have begun, so that a writer can tell if one ran during its write


class _Sweep:
    def __init__(self) -> None:
        self.ended = threading.Event()
        self.hopeless = False  # evicting all that is not in use would not make the room


class Space:
    """The cache's files stay within its limit, or if it has none, leave a tenth of the disk free."""

    def __init__(self, options: Options) -> None:
        assert options.cache_dir
        self.root = options.cache_dir
        self.limit = math.ceil(options.cache_dir_max_size_mb * 2**20)
        self.locks = files.locks_of(self.root)

    def used(self) -> int:
        return sum(file.size for _, found in files.listing(self.root) for file in found)

    def make_room(self, size: int) -> bool:
        return self._with_room(size, take=False) is not None

    @contextmanager
    def reserving(self, size: int) -> Iterator[bool]:
        """Whether there is room for the bytes that the block writes."""
        size = max(size, files.SMALLEST)
        before = self._with_room(size, take=True)
        yield before is not None
        if before and self.limit:
            with self.locks.tallying() as descriptor:
                if (tally := _read(descriptor)).sweeps == before.sweeps:
                    return
                _write(descriptor, tally._replace(total=tally.total + size))  # the sweep may have missed these bytes
            self.make_room(0)

    def _with_room(self, size: int, *, take: bool) -> _Tally | None:
        """Sweep until `size` more bytes fit, and with `take` count them. Returns the tally before that, if they do."""
        if self.limit and size > self.limit:
            return None
        deadline = time.monotonic() + _LONGEST_WAIT
        while (tally := self._try(size, take)) is None:
            sweep, ours = self._sweep_for(size)
            while not sweep.ended.wait(0.05) and time.monotonic() < deadline:
                check_cancelled()
            if ours and sweep.hopeless and not self.limit:
                advice = f"{spelled('cache_dir_max_size_mb')} overrides that"
                raise OSError(errno.ENOSPC, f"Under a tenth of its disk is free; {advice}")
            if (ours and sweep.hopeless) or time.monotonic() > deadline:
                return None
        return tally

    def _try(self, size: int, take: bool) -> _Tally | None:
        if not self.limit:
            return _Tally() if self._excess(0, size) <= 0 else None
        with self.locks.tallying() as descriptor:
            tally = _read(descriptor)
            if not tally.trusted_until or tally.total + size > self.limit:
                return None
            if take:
                _write(descriptor, tally._replace(total=tally.total + size))
        if time.time() > tally.trusted_until:
            self._sweep_for(0)
        return tally

    def _excess(self, total: int, wanted: int) -> int:
        if self.limit:
            return total + wanted - self.limit
        try:
            disk = shutil.disk_usage(self.root)
        except FileNotFoundError:
            files.make_root(self.root)
            disk = shutil.disk_usage(self.root)
        return disk.total // _KEPT_FREE + wanted - disk.free

    def _sweep_for(self, wanted: int) -> tuple[_Sweep, bool]:
        """This process's sweep, and whether this call started it. It has a thread, since it may outlast any wait."""
        sweep = self.locks.sweeps.setdefault("running", new := _Sweep())

        def run() -> None:
            try:
                with self.locks.sweeping() as ours:
                    if ours:
                        new.hopeless = not self._sweep(wanted)
                    else:
                        time.sleep(0.01)
            except OSError:
                new.hopeless = True
            finally:
                del self.locks.sweeps["running"]
                new.ended.set()

        if sweep is new and not start_thread("stitchfs-sweep", run):
            run()
        return sweep, sweep is new

    def _sweep(self, wanted: int) -> bool:
        """Count the files, and evict what must go. Returns whether that makes room for `wanted` more bytes."""
        with self.locks.tallying() as descriptor:
            before = _read(descriptor)
            _write(descriptor, before._replace(sweeps=before.sweeps + 1))
        started = time.time_ns()

        def age(file: files.Listed) -> int:
            """In steps of 0.3%. The bytes of each age take little memory to count, however many files there are."""
            return int(256 * math.log2(max(started - file.used, 1)))

        total, idle = 0, Counter[int]()
        for folder, found in files.listing(self.root):
            if not found:
                files.remove_if_empty(folder)
            for file in found:
                total += file.size
                idle[age(file)] += 0 if files.is_pinned(file.path) else file.size
        trusted = max(_TRUST_SECONDS, _TRUST_FACTOR * (time.time_ns() - started) // 10**9)

        excess = self._excess(total, wanted)
        if not (enough := excess <= idle.total()):
            excess -= wanted  # nothing goes for bytes that would still not fit
        if excess > 0:
            freed = self._evict(idle, age, excess, excess + total // _SPARE)
            total, enough = total - freed, enough and freed > 0
        with self.locks.tallying() as descriptor:
            now = _read(descriptor)
            _write(descriptor, _Tally(total + max(now.total - before.total, 0), int(time.time()) + trusted, now.sweeps))
        return enough

    def _evict(self, idle: Counter[int], age: Callable[[files.Listed], int], least: int, most: int) -> int:
        """Remove the oldest files: `least` bytes if there are as many, and up to `most`. Returns the bytes freed."""
        planned, cutoff = 0, -1
        for each in sorted(idle, reverse=True):
            if planned + idle[each] > most:
                cutoff = each  # only some files of this age go
                break
            planned += idle[each]
        freed = 0
        for folder, found in files.listing(self.root):
            for file in found:
                borderline = age(file) == cutoff and (planned < least or planned + file.size <= most)
                if (age(file) > cutoff or borderline) and files.evict(file.path):
                    freed += file.size
                    planned += file.size if borderline else 0
                    files.remove_if_empty(folder)
        return freed


def _read(descriptor: int) -> _Tally:
    found = _TALLY.match(system.read_at(descriptor, 64, 0))
    return _Tally(*map(int, found.groups())) if found else _Tally()


def _write(descriptor: int, tally: _Tally) -> None:
    system.write_at(descriptor, b"%020d %020d %020d\n" % tally, 0)
