"""Proof that a newer generation of an object is an older one with more bytes at its end."""

from stitchfs import crc32c
from stitchfs.http.retry import CHECKSUM_ATTEMPTS
from stitchfs.ops.read.snapshot import Block, MiB, Snapshot, joined_crc
from stitchfs.ops.read.targets import MemoryTarget, NoTarget

_LARGEST_HELD_TAIL = 16 * MiB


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
