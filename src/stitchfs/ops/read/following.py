"""Reading an object that others append to."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from stitchfs import crc32c
from stitchfs.errors import ObjectChangedError, failure
from stitchfs.gcs.bucket import Target, changed
from stitchfs.http.messages import Transient
from stitchfs.http.retry import CHECKSUM_ATTEMPTS
from stitchfs.ops.read.reader import Block, StoredReader
from stitchfs.ops.read.snapshot import MiB, Snapshot, joined_crc
from stitchfs.ops.read.targets import MemoryTarget, NoTarget
from stitchfs.runtime.tasks import block_on

_Result = TypeVar("_Result")

_LARGEST_HELD_TAIL = 16 * MiB


class FollowingReader(StoredReader):
    """Moves on whenever its generation grows, or a newer one is the old one with more bytes at its end."""

    def __init__(self, snapshot: Snapshot, held: Block) -> None:
        super().__init__(snapshot, held)
        block_on(snapshot.crc())  # once the generation is gone, so is its checksum

    @property
    def size(self) -> int:
        self._catch_up()
        return self.snapshot.size

    def block(self, offset: int, wanted: int) -> Block:
        return self._following(offset + 1, partial(super().block, offset, wanted))

    def read_at(self, offset: int, size: int) -> bytes:
        return self._following(offset + size, partial(super().read_at, offset, size))

    def read_into(self, offset: int, size: int, target: Target) -> None:
        self._following(offset + size, partial(super().read_into, offset, size, target))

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
            retries = old.store.client.retries(old.path)
            while True:
                info = block_on(old.store.bucket(old.path).stat_if_exists(old.path.at(None)))
                if info is None:
                    raise changed(old.path)
                if info.generation == old.path.generation:
                    if info.size <= old.size:
                        return
                    # A generation only grows, so it needs no proof, and its checksum may lag.
                    new = Snapshot.of(old.store, info.at_size(info.size, None) if info.unfinalized else info)
                    held: Block | None = Block()
                    break
                new = Snapshot.of(old.store, info)
                try:
                    held = block_on(added_bytes(old, new))
                    break
                except ObjectChangedError:
                    block_on(retries.wait(Transient("the object changes faster than it can be read")))
            if held is None:
                raise failure(ObjectChangedError, old.path, "The object was replaced, not appended to")
            self._stop_reading_ahead()
            self.snapshot = new
            self._hold(held)


async def added_bytes(old: Snapshot, new: Snapshot) -> Block | None:
    """The added bytes (if few), provided that the old CRC extended over them is the new one."""
    old_size, old_crc = old.size, await old.crc()
    added = new.size - old_size
    if added < 0 or new.gzip != old.gzip or old_crc is None:
        return None
    if (await new.info()).unfinalized:  # its own checksum may lag, so the old bytes are read once more
        return Block() if joined_crc(await new.fetch([(0, old_size)], NoTarget())) == old_crc else None
    if await new.crc() is None:
        return None
    tail = MemoryTarget(old_size, new.size) if added <= _LARGEST_HELD_TAIL else None
    previous = None
    for _ in range(CHECKSUM_ATTEMPTS):
        crc = crc32c.combine(old_crc, joined_crc(await new.fetch([(old_size, new.size)], tail or NoTarget())), added)
        if crc == await new.crc():
            return Block(old_size, tail.take() if tail else b"")
        if crc == previous:  # the same twice over, so it was not damaged on the way
            break
        previous = crc
    return None
