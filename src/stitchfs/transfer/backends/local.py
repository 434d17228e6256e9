"""The backend for the local disk."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice

from stitchfs.errors import ObjectChangedError, failure
from stitchfs.ops import local_files, spelling
from stitchfs.ops.local_files import RenameOptions
from stitchfs.ops.progress import Progress
from stitchfs.ops.read.targets import FileTarget
from stitchfs.runtime import system
from stitchfs.runtime.attributes import Attributes
from stitchfs.transfer.backends.base import Backend, Write, pump
from stitchfs.transfer.backends.items import Item, as_folder
from stitchfs.transfer.job import Job

_SORTED_AT_ONCE = 10_000  # a folder with more entries is not held in memory, unless order matters


@dataclass(frozen=True)
class Local(Backend):
    """The local disk. A file is written under a temporary name, and never outside the destination."""

    def canonical(self, name: str) -> str:
        folder = name + "/" * name.endswith(":")  # the top of a drive has lost its slash
        return system.with_slashes(spelling.as_stored(os.path.realpath(folder)))

    def name_error(self, name: str) -> str | None:
        return "A local name cannot hold a null character" if "\0" in name else None

    def look(self, name: str) -> Item:
        """A link or a pipe that is named outright is read."""
        found = os.stat(name)
        if stat.S_ISDIR(found.st_mode):
            return Item(as_folder(name))
        return Item(
            name, found.st_size if stat.S_ISREG(found.st_mode) else None, stat=found, is_link=os.path.islink(name)
        )

    def find(self, name: str, maxdepth: int | None = None, *, ordered: bool = False) -> Iterator[Item]:
        levels = [iter([self.look(name)])]
        while levels:
            if (item := next(levels[-1], None)) is None:
                levels.pop()
                continue
            yield item
            if item.is_folder and not item.problem and (maxdepth is None or len(levels) <= maxdepth):
                levels.append(_entries(item.name, ordered))

    def send(self, item: Item, write: Write, progress: Progress | None = None) -> None:
        with open(item.name, "rb", buffering=0) as file:
            before = os.fstat(file.fileno())
            pump(file.read, write, progress)
            if stat.S_ISREG(before.st_mode) and before.st_size and _differ(before, os.fstat(file.fileno())):
                raise failure(ObjectChangedError, item.name, "The file changed while it was being read")

    def read_as_listed(self, item: Item) -> bytes:
        """All of a small regular file, if it has not changed."""
        with open(item.name, "rb", buffering=0) as file:
            content = file.read((item.size or 0) + 1)
        self.check_unchanged(item)
        if len(content) != item.size:  # as with the files of /proc
            raise failure(ObjectChangedError, item.name, "The file does not have the size that it was listed with")
        return content

    def check_unchanged(self, item: Item) -> None:
        if item.stat is None or _differ(item.stat, os.stat(item.name)):
            raise failure(ObjectChangedError, item.name, "The file changed while it was being uploaded")

    def prepare(self, name: str, named: int) -> None:
        """Make the folders, and see that no link that is already there leads the file elsewhere."""
        root, parts = name[:named], name[named:].split("/")
        if named > len(name):
            root, parts = os.path.dirname(name), []
        if root and not os.path.isdir(root):
            _make_folder(root, parents=True)
        for depth in range(1, len(parts) + 1):
            path, is_last = root + "/".join(parts[:depth]), depth == len(parts)
            try:
                found = os.lstat(path)
            except FileNotFoundError:
                if not is_last:
                    _make_folder(path)
                continue
            mode = found.st_mode
            if system.is_link(found):
                if not as_folder(self.canonical(path)).startswith(as_folder(self.canonical(root))):
                    raise failure(PermissionError, name, f"Refused: the link {path} leads out of the destination")
                mode = os.stat(path).st_mode
            if not is_last and not stat.S_ISDIR(mode):
                raise _file_in_the_way(path)
            if is_last and not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
                raise failure(PermissionError, name, "Refused: a device, pipe or socket has this name")

    @contextmanager
    def receive(self, name: str, job: Job, attributes: Attributes) -> Iterator[Write]:
        if local_files.is_special(name):
            with open(name, "wb") as stream:
                yield stream.write
            return
        with local_files.replacing(name, rename_options(job, attributes)) as descriptor:
            target = FileTarget(descriptor)
            yield lambda data: target.write(os.fstat(descriptor).st_size, data)

    def make_folder(self, name: str) -> None:
        _make_folder(name)

    def remove(self, item: Item) -> None:
        with suppress(FileNotFoundError):
            if item.size is None or (item.stat and _differ(item.stat, os.stat(item.name))):
                raise failure(ObjectChangedError, item.name, "The file has changed since it was listed, so it stays")
            os.unlink(item.name)

    def prune(self, folder: Item) -> None:
        try:
            os.rmdir(folder.name)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.ENOENT, errno.EINVAL):  # the last is for `.`
                raise


LOCAL = Local()


def rename_options(job: Job, attributes: Attributes) -> RenameOptions:
    return RenameOptions(job.exclusive, job.move, attributes, job.cluster_run)


def _entries(folder: str, ordered: bool) -> Iterator[Item]:
    try:
        with os.scandir(folder) as entries:
            names = ((entry.name + "/" * system.is_real_folder(entry), entry.is_symlink()) for entry in entries)
            while some := sorted(islice(names, None if ordered else _SORTED_AT_ONCE)):
                yield from (_describe(folder + name, link) for name, link in some if not local_files.is_partial(name))
    except OSError as error:
        yield Item(folder, problem=error)


def _describe(name: str, is_link: bool) -> Item:
    if name.endswith("/"):
        return Item(name)
    try:
        found = os.stat(name)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ELOOP) and is_link:
            return Item(name, skip_reason="a broken symbolic link")
        return Item(name, problem=error, is_link=is_link)
    if stat.S_ISREG(found.st_mode):
        return Item(name, found.st_size, stat=found, is_link=is_link)
    return Item(
        name, skip_reason="a symbolic link to a folder" if stat.S_ISDIR(found.st_mode) else "not a regular file"
    )


def _differ(before: os.stat_result, after: os.stat_result) -> bool:
    return (before.st_ino, before.st_size, before.st_mtime_ns) != (after.st_ino, after.st_size, after.st_mtime_ns)


def _make_folder(path: str, *, parents: bool = False) -> None:
    try:
        (os.makedirs if parents else os.mkdir)(path)
    except FileExistsError:
        if not os.path.isdir(path):
            raise _file_in_the_way(path) from None


def _file_in_the_way(path: str) -> OSError:
    return failure(NotADirectoryError, path, "A file has the name that a folder needs")
