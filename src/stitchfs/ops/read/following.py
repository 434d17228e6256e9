"""Reading an object that others append to."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from stitchfs.errors import ObjectChangedError, failure
from stitchfs.gcs.bucket import Target, changed
from stitchfs.http.messages import Transient
from stitchfs.ops.read.growth import added_bytes
from stitchfs.ops.read.reader import StoredReader
from stitchfs.ops.read.snapshot import NO_BLOCK, Block, Snapshot

_Result = TypeVar("_Result")


class FollowingReader(StoredReader):
    """Moves on whenever its generation grows, or a newer one is the old one with more bytes at its end."""

    async def size(self) -> int:
        await self._catch_up()
        return self.snapshot.size

    def at_hand(self, offset: int, size: int) -> bytes | None:
        return super().at_hand(offset, size) if offset + size <= self.snapshot.size else None

    async def block(self, offset: int, wanted: int) -> Block:
        return await self._following(offset + 1, partial(super().block, offset, wanted))

    async def read_at(self, offset: int, size: int) -> bytes:
        read = super().read_at
        return await self._following(
            offset + size, lambda: read(offset, max(min(size, self.snapshot.size - offset), 0))
        )

    async def read_into(self, offset: int, size: int, target: Target) -> None:
        await self._following(offset + size, partial(super().read_into, offset, size, target))

    async def _following(self, end: int, read: Callable[[], Awaitable[_Result]]) -> _Result:
        if end > self.snapshot.size:
            await self._catch_up()
        while True:
            tried = self.snapshot
            try:
                return await read()
            except ObjectChangedError:
                await self._catch_up()
                if self.snapshot is tried:
                    raise

    async def _catch_up(self) -> None:
        old = self.snapshot
        retries = old.store.client.retries(old.path)
        while True:
            info = await old.store.bucket(old.path).stat_if_exists(old.path.at(None))
            if info is None:
                raise changed(old.path)
            if info.generation == old.path.generation:
                if info.size <= old.size:
                    return
                # A generation only grows, so it needs no proof, and its checksum may lag.
                new = Snapshot.of(old.store, info.at_size(info.size, None) if info.unfinalized else info)
                held: Block | None = NO_BLOCK
                break
            new = Snapshot.of(old.store, info)
            try:
                held = await added_bytes(old, new)
                break
            except ObjectChangedError:
                await retries.wait(Transient("the object changes faster than it can be read"))
        if held is None:
            raise failure(ObjectChangedError, old.path, "The object was replaced, not appended to")
        if new.size >= self.snapshot.size:  # another thread may have got further
            self._stop_reading_ahead()
            self.snapshot = new
            self._hold(held)
