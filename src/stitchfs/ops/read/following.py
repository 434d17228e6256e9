"""Reading an object that others append to."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from stitchfs import crc32c
from stitchfs.errors import ObjectChangedError, failure
from stitchfs.gcs.json import media, objects
from stitchfs.http.retry import CHECKSUM_ATTEMPTS, Transient
from stitchfs.ops.read.reader import Block, StoredReader
from stitchfs.ops.read.snapshot import MiB, Snapshot, joined_crc
from stitchfs.ops.read.targets import MemoryTarget

_Result = TypeVar("_Result")

_LARGEST_HELD_TAIL = 16 * MiB


class FollowingReader(StoredReader):
    """Moves on to a newer generation whenever that is the old one with more bytes at its end."""

    def __init__(self, snapshot: Snapshot, held: Block) -> None:
        super().__init__(snapshot, held)
        snapshot.crc()  # once the generation is gone, so is its checksum

    @property
    def size(self) -> int:
        self._catch_up()
        return self.snapshot.size

    def block(self, offset: int, wanted: int) -> Block:
        return self._following(offset + 1, partial(super().block, offset, wanted))

    def read_at(self, offset: int, size: int) -> bytes:
        return self._following(offset + size, partial(super().read_at, offset, size))

    def read_all(self, offset: int) -> None:
        return None

    def _following(self, end: int, read: Callable[[], _Result]) -> _Result:
        if end > self.snapshot.size:
            self._catch_up()
        while True:
            tried = self.snapshot
            try:
                return read()
            except ObjectChangedError:
                self._catch_up()
                if self.snapshot is tried:
                    raise

    def _catch_up(self) -> None:
        with self._lock:
            old = self.snapshot
            retries = old.store.api.retries(old.path)
            while True:
                info = objects.stat_if_exists(old.store.api, old.path.at(None))
                if info is None:
                    raise media.changed(old.path)
                if info.generation == old.path.generation:
                    return
                new = Snapshot.of(old.store, info)
                try:
                    held = added_bytes(old, new)
                    break
                except ObjectChangedError:
                    retries.wait(Transient("the object changes faster than it can be read"))
            if held is None:
                raise failure(ObjectChangedError, old.path, "The object was replaced, not appended to")
            self.close()
            self.snapshot, self._held = new, held


def added_bytes(old: Snapshot, new: Snapshot) -> Block | None:
    """The added bytes (if few), provided that the old CRC extended over them is the new one."""
    old_size, old_crc = old.size, old.crc()
    added = new.size - old_size
    if added < 0 or new.gzip != old.gzip or old_crc is None or new.crc() is None:
        return None
    keep = added <= _LARGEST_HELD_TAIL
    tail = MemoryTarget(added if keep else 0)

    def write(offset: int, data: memoryview) -> None:
        if keep:
            tail.write(offset - old_size, data)

    previous = None
    for _ in range(CHECKSUM_ATTEMPTS):
        crc = crc32c.combine(old_crc, joined_crc(new.fetch([(old_size, new.size)], write)), added)
        if crc == new.crc():
            return Block(old_size, tail.take())
        if crc == previous:  # the same twice over, so it was not damaged on the way
            break
        previous = crc
    return None
