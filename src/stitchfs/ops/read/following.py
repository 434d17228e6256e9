"""Reading an object that others append to, and the cursor from which another process goes on."""

from __future__ import annotations

import hashlib
import re
from typing import NamedTuple

from stitchfs import crc32c
from stitchfs.gcs.bucket import Head
from stitchfs.ops.read.growth import PrefixSnapshot
from stitchfs.ops.read.reader import StoredReader
from stitchfs.ops.read.snapshot import Block, Snapshot
from stitchfs.ops.store import Store
from stitchfs.paths import ObjectPath

_CURSOR = re.compile(
    r"(v1\.([0-9a-f]{16})\.([0-9]{1,20})\.([0-9]{1,20})\.([0-9a-f]{8}|-)\.([0-9]{1,80}))\.([0-9a-f]{8})"
)
_NO_PASS = (-1, 0)  # for `_checked`: no block continues it, so the running CRC is given up
_WITH_DECODER_STATE = 2**64  # as `TextIOWrapper.tell` packs it


class FollowingReader(StoredReader):
    """At its end, it looks whether the object has grown, and goes on if so."""

    snapshot: PrefixSnapshot

    @classmethod
    async def resume(cls, store: Store, path: ObjectPath, cursor: Cursor) -> FollowingReader:
        reader = cls(PrefixSnapshot(store, path, Head(cursor.generation or None, cursor.size, 0, 0, cursor.crc)))
        if cursor.crc is not None:
            reader._checked = cursor.size, cursor.crc  # so what was added is checked like the end of a whole pass
        await reader._catch_up()
        return reader

    async def size(self) -> int:
        await self._catch_up()
        return self.snapshot.size

    def at_hand(self, offset: int, size: int) -> bytes | None:
        return super().at_hand(offset, size) if offset + size <= self.snapshot.size else None

    async def block(self, offset: int, wanted: int) -> Block:
        if offset >= self.snapshot.size:
            await self._catch_up()
        return await super().block(offset, wanted)

    async def read_at(self, offset: int, size: int) -> bytes:
        if offset + size > self.snapshot.size:
            await self._catch_up()
        return await super().read_at(offset, min(size, self.snapshot.size - offset))

    async def _catch_up(self) -> None:
        old = self.snapshot
        new, tail = await old.latest()
        if new.head == old.head or new.size < self.snapshot.size:  # another thread may have got further
            return
        if new.path == old.path:  # it grew in place, and its checksum may lag
            self._checked = _NO_PASS
        self._stop_reading_ahead()
        self.snapshot = new
        self._hold(tail)


class Cursor(NamedTuple):
    """A position in a log, and the size and CRC32C that the log had then. Its text is a stored format:

    `v1.NAME.GENERATION.SIZE.CRC.POSITION.CHECK`, as `docs/internals/formats.md` describes.
    """

    generation: int  # 0 if it is not known, as for an empty object
    size: int
    crc: int | None
    position: int

    @classmethod
    def of(cls, snapshot: Snapshot, position: int) -> Cursor:
        return cls(snapshot.path.generation or 0, snapshot.size, snapshot.known_crc, position)

    def text(self, path: ObjectPath) -> str:
        crc = "-" if self.crc is None else f"{self.crc:08x}"
        fields = f"v1.{_name_hash(path)}.{self.generation}.{self.size}.{crc}.{self.position}"
        return f"{fields}.{_check(fields)}"

    @classmethod
    def parse(cls, text: str, path: ObjectPath, *, binary: bool) -> Cursor:
        text = text.removeprefix("\ufeff").strip().lower()
        if not (found := _CURSOR.fullmatch(text)) or found[7] != _check(found[1]):
            newer = re.match(r"v([2-9]|[1-9][0-9]+)\.", text)
            problem = "was made by a newer stitchfs" if newer else "is damaged" if text else "is empty"
            raise ValueError(f"The cursor for {str(path)!r} {problem}")
        if found[2] != _name_hash(path):
            raise ValueError(f"The cursor belongs to another object than {str(path)!r}")
        if binary and int(found[6]) >= _WITH_DECODER_STATE:
            raise ValueError(f"The cursor for {str(path)!r} holds a decoder's state, so it works only in text mode")
        return cls(int(found[3]), int(found[4]), None if found[5] == "-" else int(found[5], 16), int(found[6]))


def _name_hash(path: ObjectPath) -> str:
    return hashlib.sha256(path.name.encode()).hexdigest()[:16]


def _check(fields: str) -> str:
    return f"{crc32c.extend(0, fields.encode()):08x}"
