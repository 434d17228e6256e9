"""The backend for the local disk."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator, Sequence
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
        size = found.st_size if stat.S_ISREG(found.st_mode) else None
        return Item(name, size, stat=found, is_link=os.path.islink(name))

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

    def version(self, item: Item) -> object:
        return item.stat.st_mtime_ns if item.stat and item.size is not None else None

    def check_source(self, item: Item, job: Job) -> None:
        if item.size is not None:  # opening a pipe would disturb its writer
            open(item.name, "rb").close()
        if job.move:
            _check_writable(os.path.dirname(item.name))

    def check_destination(self, name: str, named: int) -> None:
        if not local_files.is_special(name):
            self._missing_folders(name, named)
            _check_writable(os.path.dirname(name))

    def prepare(self, name: str, named: int, modes: Sequence[int] = ()) -> None:
        """`modes` are for the folders above `name`, from the innermost."""
        for folder in self._missing_folders(name, named):
            levels_up = name[len(as_folder(folder)) :].count("/")
            _make_folder(folder, modes[levels_up] if levels_up < len(modes) else 0o777)

    def folder_modes(self, name: str, levels: int) -> list[int]:
        """For copies of the folders above `name`, from the innermost. We must be able to fill them."""
        return [os.stat(name.rsplit("/", up)[0] + "/").st_mode & 0o777 | 0o700 for up in range(1, levels + 1)]

    def _missing_folders(self, name: str, named: int) -> list[str]:
        """From the outermost. Raises if what is already there is in the way, or would lead the file elsewhere."""
        root, parts = name[:named], name[named:].split("/")
        if named > len(name):
            root, parts = os.path.dirname(name), []
        paths = [root + "/".join(parts[:depth]) for depth in range(1, len(parts) + 1)]
        if root and not os.path.isdir(root):
            return [root, *paths[:-1]]
        for at, path in enumerate(paths):
            try:
                found = os.lstat(path)
            except FileNotFoundError:
                return paths[at:-1]
            mode, is_last = found.st_mode, at == len(paths) - 1
            if system.is_link(found):
                if not as_folder(self.canonical(path)).startswith(as_folder(self.canonical(root))):
                    raise failure(PermissionError, name, f"Refused: the link {path} leads out of the destination")
                if is_last:
                    raise failure(PermissionError, name, "Refused: it is a link, so another file would be overwritten")
                mode = os.stat(path).st_mode
            if not is_last and not stat.S_ISDIR(mode):
                raise _file_in_the_way(path)
            if is_last and not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
                raise failure(PermissionError, name, "Refused: a device, pipe or socket has this name")
        return []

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


def _check_writable(folder: str) -> None:
    """Whether names can be made in the folder, or else in the nearest one above it that exists."""
    folder = os.path.abspath(folder)
    while not os.path.lexists(folder) and folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
    if not os.path.isdir(folder):
        raise _file_in_the_way(folder)
    if not os.access(folder, os.W_OK | os.X_OK):
        raise failure(PermissionError, folder, "Permission denied")


def _make_folder(path: str, mode: int = 0o777) -> None:
    try:
        os.makedirs(path, mode)
    except FileExistsError:
        if not os.path.isdir(path):
            raise _file_in_the_way(path) from None


def _file_in_the_way(path: str) -> OSError:
    return failure(NotADirectoryError, path, "A file has the name that a folder needs")
