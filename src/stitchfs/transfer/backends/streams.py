"""The backend for standard input and output."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from stitchfs.ops.progress import Progress
from stitchfs.runtime.attributes import Attributes
from stitchfs.transfer.backends.base import Backend, Location, Write, pump
from stitchfs.transfer.backends.items import Item
from stitchfs.transfer.job import Job


class Standard(Backend):
    """A standard stream: one file, of unknown size, that can be read or written once."""

    has_real_folders = False
    one_at_a_time = True

    def look(self, name: str) -> Item:
        return Item(name)

    def find(self, name: str, maxdepth: int | None = None, *, ordered: bool = False) -> Iterator[Item]:
        yield Item(name)

    def send(self, item: Item, write: Write, progress: Progress | None = None) -> None:
        pump(sys.stdin.buffer.read, write, progress)

    @contextmanager
    def receive(self, name: str, job: Job, attributes: Attributes) -> Iterator[Write]:
        yield sys.stdout.buffer.write
        sys.stdout.buffer.flush()

    def make_folder(self, name: str) -> None:
        """A stream has no folders."""

    def remove(self, item: Item) -> None:
        """What was read is gone already."""

    def prune(self, folder: Item) -> None:
        """A stream has no folders."""


STDIN, STDOUT = Location(Standard(), "-"), Location(Standard(), "-")
