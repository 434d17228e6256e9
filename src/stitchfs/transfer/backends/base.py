"""What a bulk copy needs of a place that files come from or go to."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, Callable
from typing import NamedTuple

from stitchfs import crc32c
from stitchfs.ops.namespace import patterns
from stitchfs.ops.namespace.patterns import WILDCARD
from stitchfs.ops.progress import Progress
from stitchfs.runtime.attributes import Attributes
from stitchfs.runtime.futures import check_cancelled
from stitchfs.runtime.iterators import Items
from stitchfs.transfer.backends.items import Item, as_folder, stem
from stitchfs.transfer.job import Job

CHUNK_SIZE = 2**20


class Backend(ABC):
    """A place that files come from or go to. It lists, reads, writes and removes them, each whole or not at all.

    The local disk's methods block, so the runner chooses the thread for each step.
    """

    has_real_folders = True  # so a file and a folder cannot share a name, and `..` means something
    one_at_a_time = False

    def show(self, name: str) -> str:
        return name

    def canonical(self, name: str) -> str:
        """The same text for every name of one file or folder."""
        return name

    def name_error(self, name: str) -> str | None:
        """Why nothing here can have this name."""
        return None

    @abstractmethod
    async def look(self, name: str) -> Item:
        """The file of this name, or else the folder."""

    async def assume(self, name: str) -> Item:
        """As `look`, but where looking costs a request, take it for a file."""
        return await self.look(name)

    async def is_folder(self, name: str) -> bool:
        try:
            return (await self.look(name)).is_folder
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return False

    @abstractmethod
    def find(self, name: str, maxdepth: int | None = None, *, ordered: bool = False) -> Items[Item]:
        """The file of this name, then the folder and all under it, each folder just before its contents.

        With `ordered`, files come in the order of their names. Finding nothing is `FileNotFoundError`.
        """

    def for_removal(self) -> Backend:
        """This backend, with a `find` that also learns all that `prune` must remove."""
        return self

    async def is_pattern(self, name: str) -> bool:
        """Whether it has wildcards, and is not also the very name of something."""
        if not WILDCARD.search(name):
            return False
        try:
            await self.look(name)
        except OSError:
            return True
        return False

    async def literal_folder(self, pattern: str) -> str:
        """The deepest folder that holds every match."""
        folder = ""
        for part in stem(pattern).split("/")[:-1]:
            if WILDCARD.search(part) and not await self.is_folder(folder + part):
                break
            folder += part + "/"
        return folder

    async def match(self, pattern: str, maxdepth: int | None = None) -> Items[Item]:
        """Files and folders, in the order of `find`. `maxdepth` bounds what `**` stands for."""
        folder = await self.literal_folder(pattern)
        rest, root = stem(pattern[len(folder) :]), folder or "./"
        match, depth = patterns.matcher(rest), patterns.depth(rest, maxdepth)
        if not await self.is_folder(root):
            return
        async for item in self.find(root, depth):
            name = item.name[len(root) :]
            if item.problem and item.is_folder:
                matches = "**" in rest or not name
            elif item.is_folder:
                matches = bool(match(name if rest.endswith("**") else stem(name)))
            else:
                matches = not pattern.endswith("/") and bool(match(name))
            if matches:
                yield item

    @abstractmethod
    def read(self, item: Item, progress: Progress | None = None) -> Items[bytes]:
        """All of a file, in order. Fails if the file changes meanwhile."""

    async def checksum(self, item: Item, progress: Progress | None = None) -> tuple[int, int]:
        """The size and the CRC32C of what `read` gives."""
        size = crc = 0
        async for data in self.read(item, progress):
            size, crc = size + len(data), crc32c.extend(crc, data)
        return size, crc

    async def version(self, item: Item) -> object:
        """What, with its size, tells this state of a file from another. `None` if nothing does, as for a pipe."""
        return None

    async def check_source(self, item: Item, job: Job) -> None:  # noqa: B027 - most backends can foresee nothing
        """For a dry run: raise what reading the file would, and removing it if the job is a move."""

    async def check_destination(self, name: str, named: int) -> None:  # noqa: B027 - likewise
        """For a dry run: raise what `prepare` and `write` would."""

    async def prepare(self, name: str, named: int) -> None:  # noqa: B027 - most backends need nothing
        """Make the folders that a file or folder needs. The user gave the first `named` characters of its name."""

    @abstractmethod
    async def write(self, name: str, chunks: AsyncIterable[bytes], job: Job, attributes: Attributes) -> None:
        """The file takes its name once it is whole, and otherwise leaves no trace."""

    @abstractmethod
    async def make_folder(self, name: str) -> None: ...

    @abstractmethod
    async def remove(self, item: Item) -> None:
        """Remove a file, if it is still the one that was listed."""

    @abstractmethod
    async def prune(self, folder: Item) -> None:
        """Remove a folder, if it is empty."""


class Location(NamedTuple):
    """A name in one backend."""

    backend: Backend
    name: str

    def __str__(self) -> str:
        return self.backend.show(self.name)

    def for_removal(self) -> Location:
        return Location(self.backend.for_removal(), self.name)

    def holds(self, other: Location) -> bool:
        """Whether `other` is this, or lies under it."""
        if self.backend != other.backend:
            return False
        outer, inner = (as_folder(self.backend.canonical(name)) for name in (self.name, other.name))
        return inner.startswith(outer)


async def read_file(read: Callable[[int], bytes], progress: Progress | None) -> Items[bytes]:
    """A pipe may block for ever, and Ctrl-C may end its writer too. So we check before each read, and at the end."""
    check_cancelled()
    while data := read(CHUNK_SIZE):
        yield data
        if progress:
            progress.relative_update(len(data))
        check_cancelled()
    check_cancelled()
