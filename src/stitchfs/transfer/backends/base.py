"""What the engine needs of a place that files come from or go to."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple

from stitchfs import crc32c
from stitchfs.ops.namespace import patterns
from stitchfs.ops.namespace.patterns import WILDCARD
from stitchfs.ops.progress import Progress
from stitchfs.runtime.attributes import Attributes
from stitchfs.runtime.futures import check_cancelled
from stitchfs.transfer.backends.items import Item, as_folder, stem
from stitchfs.transfer.job import Job

Write = Callable[[bytes], object]

_CHUNK = 2**20


class Backend(ABC):
    """A place that files come from or go to. It lists, reads, writes and removes them, each whole or not at all."""

    has_real_folders = True  # so a file and a folder cannot share a name, and `..` means something
    one_at_a_time = False

    def show(self, name: str) -> str:
        return name

    def canonical(self, name: str) -> str:
        """The spelling that all names of one thing share."""
        return name

    def name_error(self, name: str) -> str | None:
        """Why nothing here can have this name."""
        return None

    @abstractmethod
    def look(self, name: str) -> Item:
        """The file of this name, or else the folder."""

    def assume(self, name: str) -> Item:
        """As `look`, but where looking costs a request, take it for a file."""
        return self.look(name)

    def is_folder(self, name: str) -> bool:
        try:
            return self.look(name).is_folder
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return False

    @abstractmethod
    def find(self, name: str, maxdepth: int | None = None, *, ordered: bool = False) -> Iterator[Item]:
        """The file of this name, then the folder and all under it, each folder just before its contents.

        With `ordered`, files come in the order of their names. Finding nothing is `FileNotFoundError`.
        """

    def for_removal(self) -> Backend:
        """This backend, with a `find` that also learns all that `prune` must remove."""
        return self

    def is_pattern(self, name: str) -> bool:
        """Whether it has wildcards, and is not also the very name of something."""
        if not WILDCARD.search(name):
            return False
        try:
            self.look(name)
        except OSError:
            return True
        return False

    def literal_folder(self, pattern: str) -> str:
        """The deepest folder that holds every match."""
        folder = ""
        for part in stem(pattern).split("/")[:-1]:
            if WILDCARD.search(part) and not self.is_folder(folder + part):
                break
            folder += part + "/"
        return folder

    def match(self, pattern: str, maxdepth: int | None = None) -> Iterator[Item]:
        """Files and folders, in the order of `find`. `maxdepth` bounds what `**` stands for."""
        folder = self.literal_folder(pattern)
        rest, root = stem(pattern[len(folder) :]), folder or "./"
        match, depth = patterns.matcher(rest), patterns.depth(rest, maxdepth)
        for item in self.find(root, depth) if self.is_folder(root) else ():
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
    def send(self, item: Item, write: Write, progress: Progress | None = None) -> None:
        """Give `write` all of a file, in order. Fails if the file changes meanwhile."""

    def crc(self, item: Item) -> int:
        crc = 0

        def extend(data: bytes) -> None:
            nonlocal crc
            crc = crc32c.extend(crc, data)

        self.send(item, extend)
        return crc

    def version(self, item: Item) -> object:
        """What, with its size, tells this state of a file from another. `None` if nothing does, as for a pipe."""
        return None

    def check_source(self, item: Item, job: Job) -> None:  # noqa: B027 - most backends can foresee nothing
        """For a dry run: raise what reading the file would, and removing it if the job is a move."""

    def check_destination(self, name: str, named: int) -> None:  # noqa: B027 - likewise
        """For a dry run: raise what `prepare` and `receive` would."""

    def prepare(self, name: str, named: int) -> None:  # noqa: B027 - most backends need nothing
        """Make way for a file or folder. The user gave the first `named` characters of its name."""

    @abstractmethod
    def receive(self, name: str, job: Job, attributes: Attributes) -> AbstractContextManager[Write]:
        """The file takes its name if the block ends well, and otherwise leaves no trace."""

    @abstractmethod
    def make_folder(self, name: str) -> None: ...

    @abstractmethod
    def remove(self, item: Item) -> None:
        """Remove a file, if it is still the one that was listed."""

    @abstractmethod
    def prune(self, folder: Item) -> None:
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


def pump(read: Callable[[int], bytes], write: Write, progress: Progress | None) -> int:
    """Returns how many bytes there were."""
    size = 0
    while data := read(_CHUNK):
        check_cancelled()
        write(data)
        size += len(data)
        if progress:
            progress.relative_update(len(data))
    return size
