"""The files of one generation in `cache_dir`. Their layout is a stored format: see docs/internals/formats.md.

Nothing here relies on a lock for the right bytes. A block of a partial file is checked against its index at each read.
A file gets its final name only once it is verified and on the disk, and is never written again.
"""

from __future__ import annotations

import hashlib
import os
import struct
from collections.abc import Iterable
from contextlib import suppress

from stitchfs import crc32c
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.ops.read.cache import files
from stitchfs.ops.read.cache.files import INDEX, PART, File
from stitchfs.ops.read.cache.mappings import Mapping, map_file
from stitchfs.ops.read.cache.space import Space
from stitchfs.ops.read.readahead import LARGEST_BLOCK, MiB
from stitchfs.ops.read.snapshot import Block
from stitchfs.options import Options
from stitchfs.runtime import system
from stitchfs.runtime.forking import on_fork, unique_hex
from stitchfs.runtime.futures import check_cancelled
from stitchfs.runtime.threads import in_thread

BLOCK_SIZE = MiB

_RECORD = struct.Struct(">II")  # 1 if the block is there, and its CRC32C
_RECORDS_AT_ONCE = 4096
_MOST_COMPLETING = 4
_LONGEST_READ = 2**30

_completing: dict[str, object] = {}  # only the pool's threads change it
on_fork(after_in_child=_completing.clear)


def runs(numbers: Iterable[int], longest: int) -> list[range]:
    """Ascending numbers, as ranges of neighbours."""
    found: list[range] = []
    for number in numbers:
        if found and found[-1].stop == number and len(found[-1]) < longest:
            found[-1] = range(found[-1].start, number + 1)
        else:
            found.append(range(number, number + 1))
    return found


class Entry:
    """Any trouble with the disk makes a read a miss. Only `write` and `prepare` raise."""

    storing = True  # until there is no room, or the disk fails
    completes_itself = True  # in the background, once every block is there. A region calls `complete` instead

    _kept: File | None = None
    _touched = False

    def __init__(self, options: Options, endpoint: str, info: ObjectInfo, *, live: bool) -> None:
        assert options.cache_dir
        self._options, self._root = options, options.cache_dir
        self._live = live
        self._generation, self._size = info.generation, info.size
        self._crc = None if info.unfinalized else info.crc  # without one, the object stays in blocks
        # An object of one block needs no index and no fsync: each read checks it against its own CRC.
        self._single = self._crc is not None and self._size <= BLOCK_SIZE
        name = hashlib.sha256(f"{endpoint}/{info.name}".encode()).hexdigest()[:32]
        self._folder = f"{self._root}{os.sep}{name}"
        self.whole = self.path_of(f"0_{self._size}")

    def path_of(self, extent: str) -> str:
        return f"{self._folder}{os.sep}{self._generation}.{extent}"

    def read(self, start: int, end: int) -> list[Block]:
        """Those of the bytes that are here, in blocks that may hold more."""
        with suppress(OSError):
            return self._read_whole(self._kept or self._open(self.whole), start, end)
        with suppress(OSError):
            first_use, part = not self._touched, self._open(self.whole + PART)
            index = files.open_file(self.whole + INDEX)
            if first_use:  # whoever wrote the last block may have ended too soon
                self._complete_if_full(index)
            return self._read_blocks(part, index, range(start // BLOCK_SIZE, -(-end // BLOCK_SIZE)))
        return []

    def keep_open(self) -> None:
        """If the object is complete, hold its file open, and so keep it from eviction."""
        with suppress(OSError):
            if not self._single and system.has_spare_descriptors((file := self._open(self.whole)).fileno()):
                files.pin(file)
                self._kept = file

    def read_kept(self, start: int, end: int) -> bytes | None:
        """From the file that `keep_open` opened. `None` if there is none, or it proves to be damaged."""
        file, size = self._kept, min(end, self._size) - start
        if file is None or not 0 < size <= _LONGEST_READ:
            return None
        with suppress(OSError):
            data = system.read_at(file.fileno(), size, start)
            if len(data) == size and (size < self._size or crc32c.extend(0, data) == self._crc):
                return data
        self._kept = None
        return None

    def close(self) -> None:
        self._kept = None  # it closes when no other thread is reading it

    def claim(self, numbers: list[int], claimed: list[range]) -> list[Block]:
        """Add to `claimed` the blocks that no other process is fetching. Returns those of them that are here by now."""
        self._locks = self._space().locks  # whose file must stay open
        pending = runs(numbers, len(numbers))
        while pending:
            run = pending.pop()
            if self._locks.try_claim(self.whole, run):
                claimed.append(run)
            elif len(run) > 1:
                pending += [run[len(run) // 2 :], run[: len(run) // 2]]
        spans = [(run.start * BLOCK_SIZE, min(run.stop * BLOCK_SIZE, self._size)) for run in claimed]
        return [block for span in spans for block in self.read(*span)]

    def release(self, claimed: list[range]) -> None:
        for run in claimed:
            self._locks.release(self.whole, run)

    def prepare(self, start: int, end: int) -> File | None:
        """Make room for these bytes. While the result is open, what is stored is not evicted."""
        held = files.pinned(self.whole + PART)
        there = files.size_on_disk(self.whole + PART, os.fstat(held.fileno())) if held else 0
        needed = min(end + -end % BLOCK_SIZE, self._size) - (start - start % BLOCK_SIZE) - there
        self.storing = self._space().make_room(needed)
        return held or (self._create() if self.storing and not self._single else None)

    def write(self, block: Block) -> None:
        """Keep whole blocks, if there is room."""
        held = files.pinned(self.whole + PART)  # so that it is not evicted to make room for itself
        with self._space().reserving(len(block.data)) as reserved:
            if not reserved:
                self.storing = False
                return
            with self._create() as part:
                system.write_at(part.fileno(), memoryview(block.data), block.start)
            if self._single:
                with suppress(FileNotFoundError):  # another writer of the same bytes was first
                    system.replace(self.whole + PART, self.whole)
                    files.make_read_only(self.whole)
            else:
                self._record(block)
        del held

    def complete(self) -> None:
        """If every block is there and the whole has the object's CRC32C, give the file its final name."""
        verified = f"{self.whole}.{unique_hex()}"
        with suppress(OSError):
            if self._link_if_sound(verified):
                system.replace(verified, self.whole)
        files.remove(verified)
        with suppress(OSError):
            if os.stat(self.whole).st_size == self._size:  # by our doing or another process's
                files.remove(self.whole + PART, self.whole + INDEX)
                files.make_read_only(self.whole)  # last, since nobody could go on with a read-only partial file

    def discard(self) -> None:
        self._kept = None
        files.remove(self.whole, self.whole + PART, self.whole + INDEX)

    def map(self, start: int, end: int) -> Mapping | None:
        """These bytes, if they are all here. The file is not evicted while it is mapped."""
        with suppress(OSError):
            file = self._open(self.whole)
            if self._single:
                self._read_whole(file, start, end)
            return map_file(file, self.whole, start, end)
        if end - start < self._size and (found := self.map_region_file(f"{start}_{end}", end - start)):
            return found
        with suppress(OSError):
            part, index = self._open(self.whole + PART), files.open_file(self.whole + INDEX)
            if end - start == self._size and self._crc is not None and self.completes_itself:
                return None  # it has yet to be checked as a whole
            for run in runs(range(start // BLOCK_SIZE, -(-end // BLOCK_SIZE)), LARGEST_BLOCK // BLOCK_SIZE):
                if len(self._checked_blocks(part, index, run)[1]) < len(run):
                    return None
            return map_file(part, None, start, end)
        return None

    def map_region_file(self, extent: str, size: int | None) -> Mapping | None:
        """Earlier releases kept each region in a file of its own."""
        with suppress(OSError):
            file = files.open_file(path := self.path_of(extent))
            if (found := os.fstat(file.fileno()).st_size) and size in (None, found):
                files.touch(path)
                return map_file(file, path, 0, found)
        return None

    def _space(self) -> Space:
        return Space(self._options)

    def _open(self, path: str) -> File:
        file = files.open_file(path)
        if os.fstat(file.fileno()).st_size != self._size:
            raise FileNotFoundError
        if not self._touched:
            self._touched = True
            files.touch(path)
        return file

    def _create(self) -> File:
        """Open the partial file to write. One that was cut short is replaced, and never extended again.

        Another process may have just verified it, and would give its final name to a file with a hole.
        """
        indexed = os.path.exists(self.whole + INDEX)
        part = files.create(self.whole + PART, self._root)
        if (size := os.fstat(part.fileno()).st_size) != self._size and (size or indexed):
            part.close()
            files.remove(self.whole + PART, self.whole + INDEX)
            part, size = files.create(self.whole + PART, self._root), 0
        files.pin(part)
        if size != self._size:
            system.set_sparse_size(part.fileno(), self._size)
        if not size and self._live:
            files.remove_superseded(self._folder, self._generation, self._size)
        return part

    def _read_whole(self, file: File, start: int, end: int) -> list[Block]:
        start, end, crc = (0, self._size, self._crc) if self._single else (start, end, None)
        data = system.read_at(file.fileno(), end - start, start)
        if len(data) < end - start or (self._single and crc32c.extend(0, data) != crc):
            self._kept = None
            raise FileNotFoundError
        return [Block(start, data, crc)]

    def _checked_blocks(self, part: File, index: File, numbers: range) -> tuple[Block, dict[int, int]]:
        """The bytes from the first to the last block that the index lists, and the CRC of each that is sound."""
        records = system.read_at(index.fileno(), len(numbers) * _RECORD.size, numbers.start * _RECORD.size)
        unpacked = _RECORD.iter_unpack(records[: len(records) - len(records) % _RECORD.size])
        listed = {number: crc for number, (there, crc) in zip(numbers, unpacked, strict=False) if there == 1}
        if not listed:
            return Block(), {}
        start, end = min(listed) * BLOCK_SIZE, min((max(listed) + 1) * BLOCK_SIZE, self._size)
        view = memoryview(data := system.read_at(part.fileno(), end - start, start))
        sound = {
            number: crc
            for number, crc in listed.items()
            if len(data) == end - start and crc32c.extend(0, view[number * BLOCK_SIZE - start :][:BLOCK_SIZE]) == crc
        }
        return Block(start, data), sound

    def _read_blocks(self, part: File, index: File, numbers: range) -> list[Block]:
        (offset, data, _), sound = self._checked_blocks(part, index, numbers)
        blocks = []
        for run in runs(sound, len(sound)):
            start, end = run.start * BLOCK_SIZE, run.stop * BLOCK_SIZE
            blocks.append(Block(start, data[start - offset : end - offset], self._extended(0, run, sound)))
        return blocks

    def _extended(self, crc: int, numbers: range, crcs: dict[int, int]) -> int:
        for number in numbers:
            crc = crc32c.combine(crc, crcs[number], min(BLOCK_SIZE, self._size - number * BLOCK_SIZE))
        return crc

    def _record(self, block: Block) -> None:
        view = memoryview(block.data)
        crcs = [crc32c.extend(0, view[at : at + BLOCK_SIZE]) for at in range(0, len(view), BLOCK_SIZE)]
        with files.create(self.whole + INDEX, self._root) as index:
            records = b"".join(_RECORD.pack(1, crc) for crc in crcs)
            system.write_at(index.fileno(), records, block.start // BLOCK_SIZE * _RECORD.size)
            self._complete_if_full(index)

    def _is_full(self, index: File) -> bool:
        """Whether the index lists every block, and there is a CRC32C to check the whole against."""
        count = -(-self._size // BLOCK_SIZE)
        for first in range(0, count, _RECORDS_AT_ONCE):
            records = system.read_at(index.fileno(), _RECORDS_AT_ONCE * _RECORD.size, first * _RECORD.size)
            if records[3 :: _RECORD.size].count(1) < min(count - first, _RECORDS_AT_ONCE):
                return False
        return self._crc is not None

    def _complete_if_full(self, index: File) -> None:
        if self.completes_itself and self._is_full(index):
            in_thread(self._complete_unless_busy)  # no read waits for the fsync

    def _complete_unless_busy(self) -> None:
        """The blocks serve reads as they are, so if this is skipped it can wait for a later one."""
        if len(_completing) < _MOST_COMPLETING and _completing.setdefault(self.whole, mine := object()) is mine:
            try:
                self.complete()
            finally:
                del _completing[self.whole]

    def _link_if_sound(self, name: str) -> bool:
        """Verify the partial file, and give it `name` as well.

        A rename would not do: by then, the partial file's name may belong to another file, which is not verified.
        """
        with (
            files.open_file(self.whole + PART, write=True) as part,
            files.open_file(self.whole + INDEX, write=True) as index,
        ):
            files.pin(part)
            if not self._is_full(index) or (crc := self._crc_on_disk(part, index)) is None:
                return False
            if crc == self._crc:
                os.fsync(part.fileno())
                os.link(self.whole + PART, name)
                return os.path.samestat(os.fstat(part.fileno()), os.stat(name))
        self.discard()  # some block was damaged on its way here
        return False

    def _crc_on_disk(self, part: File, index: File) -> int | None:
        """`None` if some blocks no longer match the index, from which they are then struck."""
        crc, intact = 0, True
        for number in range(-(-self._size // BLOCK_SIZE)):
            check_cancelled()
            run = range(number, number + 1)
            if sound := self._checked_blocks(part, index, run)[1]:
                crc = self._extended(crc, run, sound)
            else:
                system.write_at(index.fileno(), bytes(_RECORD.size), number * _RECORD.size)
                intact = False
        return crc if intact else None
