"""The backend for standard input and output."""

from __future__ import annotations

import sys
from collections.abc import AsyncIterable

from stitchfs.ops.progress import Progress
from stitchfs.runtime.attributes import Attributes
from stitchfs.runtime.futures import check_cancelled
from stitchfs.runtime.iterators import Items
from stitchfs.transfer.backends.base import Backend, Location, read_file
from stitchfs.transfer.backends.items import Item
from stitchfs.transfer.job import Job


class Standard(Backend):
    """A standard stream: one file, of unknown size, that can be read or written once."""

    has_real_folders = False
    one_at_a_time = True

    async def look(self, name: str) -> Item:
        return Item(name)

    async def find(self, name: str, maxdepth: int | None = None, *, ordered: bool = False) -> Items[Item]:
        yield Item(name)

    def read(self, item: Item, progress: Progress | None = None) -> Items[bytes]:
        return read_file(sys.stdin.buffer.read, progress)

    async def write(self, name: str, chunks: AsyncIterable[bytes], job: Job, attributes: Attributes) -> None:
        async for data in chunks:
            check_cancelled()  # the write may block
            sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()

    async def make_folder(self, name: str) -> None:
        """A stream has no folders."""

    async def remove(self, item: Item) -> None:
        """What was read is gone already."""

    async def prune(self, folder: Item) -> None:
        """A stream has no folders."""


STDIN, STDOUT = Location(Standard(), "-"), Location(Standard(), "-")
