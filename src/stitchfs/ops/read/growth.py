"""Going on in a newer generation of an object, once it is shown to be the older one with more bytes at its end.

The proof is the CRC32C, so it holds whoever appended, and by whatever means.
"""

from __future__ import annotations

from stitchfs import crc32c
from stitchfs.errors import ObjectChangedError, failure
from stitchfs.gcs.bucket import Piece, Target
from stitchfs.http.messages import Transient
from stitchfs.http.retry import CHECKSUM_ATTEMPTS
from stitchfs.ops.read.readahead import MiB
from stitchfs.ops.read.snapshot import NO_BLOCK, Block, Snapshot, Span, joined_crc
from stitchfs.ops.read.targets import MemoryTarget, NoTarget
from stitchfs.runtime.futures import shield

_LARGEST_HELD_TAIL = 16 * MiB
_TOO_FAST = "the object changes faster than it can be read"


class PrefixSnapshot(Snapshot):
    """A snapshot that outlasts appends. When its generation is gone, it reads the same bytes from a later one.

    That takes the CRC of its own generation, which must be asked for while that is still there.
    """

    _later: Snapshot | None = None  # the newest generation that is known to start with these bytes

    async def fetch_slice(self, target: Target, span: Span) -> Piece:
        retries = None
        while True:
            later = self._later
            try:
                return await Snapshot.fetch_slice(later or self, target, span)
            except ObjectChangedError:
                if retries:
                    await retries.wait(Transient(_TOO_FAST))
                retries = retries or self.store.client.retries(self.path)
                if self._later is later:  # the slices that fail together share one proof
                    await shield(self._shared(self._move_on))
                if self._later is later:
                    raise

    async def latest(self) -> tuple[PrefixSnapshot, Block]:
        """The object as it is now, with the added bytes if they came with the proof."""
        old = self._later or self
        await old.crc()
        retries = self.store.client.retries(self.path)
        while info := await self.store.bucket(self.path).stat_if_exists(self.path.at(None)):
            if info.generation == old.path.generation and info.size < old.size:  # its size lags
                info = info.at_size(old.size, old.known_crc)
            new = PrefixSnapshot.of(self.store, info)
            try:
                tail = await (_added_in_place(old, new) if new.path == old.path else added_bytes(old, new))
            except ObjectChangedError:
                await retries.wait(Transient(_TOO_FAST))
                continue
            if tail is None:
                raise failure(ObjectChangedError, self.path, "The object was replaced, not appended to")
            return new, tail
        raise failure(ObjectChangedError, self.path, "The object was deleted or moved")

    async def _move_on(self) -> None:
        new, _ = await self.latest()
        if new.path != (self._later or self).path:
            self._later = new


async def added_bytes(old: Snapshot, new: Snapshot) -> Block | None:
    """`None` unless `new` starts with all of `old`. Otherwise the bytes that follow, if they are few.

    It reads the added bytes or the old ones, whichever are fewer.
    """
    old_crc, added = await old.crc(), new.size - old.size
    if added < 0 or new.gzip != old.gzip or old_crc is None:
        return None
    new_crc = await new.crc()
    if new_crc is not None and added <= max(old.size, _LARGEST_HELD_TAIL):
        tail = MemoryTarget(old.size, new.size) if added <= _LARGEST_HELD_TAIL else None
        tail_crc = _crc_between(old_crc, new_crc, added)
        if await _has_crc(new, (old.size, new.size), tail_crc, tail or NoTarget()):
            return Block(old.size, tail.take(), tail_crc) if tail else NO_BLOCK
        if not (await new.info()).unfinalized:  # or else its checksum may lag
            return None
    return NO_BLOCK if await _has_crc(new, (0, old.size), old_crc, NoTarget()) else None


async def _added_in_place(old: Snapshot, new: Snapshot) -> Block:
    """A generation can only grow, so this needs no proof. The checksums serve to catch damage, unless they lag."""
    old_crc, new_crc, added = old.known_crc, new.known_crc, new.size - old.size
    if old_crc is None or new_crc is None or not 0 < added <= _LARGEST_HELD_TAIL:
        return NO_BLOCK
    tail = MemoryTarget(old.size, new.size)
    await _has_crc(new, (old.size, new.size), _crc_between(old_crc, new_crc, added), tail)
    return Block(old.size, tail.take())


def _crc_between(old_crc: int, new_crc: int, added: int) -> int:
    """The CRC of the bytes that take the one to the other."""
    return crc32c.combine(old_crc, 0, added) ^ new_crc


async def _has_crc(snapshot: Snapshot, span: Span, crc: int, target: Target) -> bool:
    seen = set()
    for _ in range(CHECKSUM_ATTEMPTS):
        found = joined_crc(await snapshot.fetch([span], target))
        if found == crc or found in seen:  # the same twice over was not damaged on the way
            return found == crc
        seen.add(found)
    raise snapshot.corrupt()
