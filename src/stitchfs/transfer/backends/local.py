"""The backend for the local disk."""

from __future__ import annotations

import errno
import os
import re
import stat
import unicodedata
from collections.abc import AsyncIterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from stitchfs.errors import ObjectChangedError, failure
from stitchfs.ops import local_files
from stitchfs.ops.local_files import RenameOptions
from stitchfs.ops.progress import Progress
from stitchfs.paths import PROTOCOLS
from stitchfs.runtime import system
from stitchfs.runtime.attributes import Attributes
from stitchfs.runtime.iterators import Items
from stitchfs.transfer.backends.base import Backend, read_file
from stitchfs.transfer.backends.items import Item, as_folder
from stitchfs.transfer.job import Job

_SORTED_AT_ONCE = 10_000  # a folder with more entries is not held in memory, unless order matters
_STRAY = r"[^\w/.]*"  # spaces, quotes, brackets, a byte order mark
_OURS = f"(?:{'|'.join(PROTOCOLS)})"
_URL = re.compile(rf"{_STRAY}(?:{_OURS}\s*[:;\uff1a]\s*[/\\]|[a-z][a-z0-9+.-]+://)", re.IGNORECASE)
_PERHAPS_URL = re.compile(rf"{_STRAY}{_OURS}(?::|//)", re.IGNORECASE)


@dataclass(frozen=True)
class Local(Backend):
    """The local disk. A file is written under a temporary name, and never outside the destination."""

    def canonical(self, name: str) -> str:
        folder = name + "/" * name.endswith(":")  # the top of a drive has lost its slash
        return system.with_slashes(as_stored(os.path.realpath(folder)))

    def name_error(self, name: str) -> str | None:
        return "A local name cannot hold a null character" if "\0" in name else None

    async def look(self, name: str) -> Item:
        """A link or a pipe that the user names is read as a file."""
        found = os.stat(name)
        if stat.S_ISDIR(found.st_mode):
            return Item(as_folder(name))
        size = found.st_size if stat.S_ISREG(found.st_mode) else None
        return Item(name, size, stat=found, is_link=os.path.islink(name))

    async def find(self, name: str, maxdepth: int | None = None, *, ordered: bool = False) -> Items[Item]:
        levels = [iter([await self.look(name)])]
        while levels:
            if (item := next(levels[-1], None)) is None:
                levels.pop()
                continue
            yield item
            if item.is_folder and not item.problem and (maxdepth is None or len(levels) <= maxdepth):
                levels.append(_entries(item.name, ordered))

    async def read(self, item: Item, progress: Progress | None = None) -> Items[bytes]:
        with open(item.name, "rb", buffering=0) as file:
            before = os.fstat(file.fileno())
            async for data in read_file(file.read, progress):
                yield data
            if stat.S_ISREG(before.st_mode) and before.st_size and _differ(before, os.fstat(file.fileno())):
                raise failure(ObjectChangedError, item.name, "The file changed while it was being read")

    async def version(self, item: Item) -> object:
        return item.stat.st_mtime_ns if item.stat and item.size is not None else None

    async def check_source(self, item: Item, job: Job) -> None:
        if item.size is not None:  # opening a pipe would disturb its writer
            open(item.name, "rb").close()
        if job.move:
            _check_writable(os.path.dirname(item.name))

    async def check_destination(self, name: str, named: int) -> None:
        if not local_files.is_special(name):
            self._missing_folders(name, named)
            _check_writable(os.path.dirname(name))

    async def prepare(self, name: str, named: int, modes: Sequence[int] = ()) -> None:
        """`modes` are for the folders above `name`, from the innermost."""
        for folder in self._missing_folders(name, named):
            levels_up = name[len(as_folder(folder)) :].count("/")
            _make_folder(folder, modes[levels_up] if levels_up < len(modes) else 0o777)

    def folder_modes(self, name: str, levels: int) -> list[int]:
        """For copies of the folders above `name`, from the innermost. We must be able to fill them."""
        return [os.stat(name.rsplit("/", up)[0] + "/").st_mode & 0o777 | 0o700 for up in range(1, levels + 1)]

    def _missing_folders(self, name: str, named: int) -> list[str]:
        """From the outermost. Raises if a file is in the way, or a link leads out of the destination."""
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
                    raise failure(PermissionError, name, f"The link {path} leads out of the destination")
                if is_last:
                    raise failure(PermissionError, name, "It is a link, so writing to it would overwrite another file")
                mode = os.stat(path).st_mode
            if not is_last and not stat.S_ISDIR(mode):
                raise _file_in_the_way(path)
            if is_last and not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
                raise failure(PermissionError, name, "A device, pipe or socket of this name is in the way")
        return []

    async def write(self, name: str, chunks: AsyncIterable[bytes], job: Job, attributes: Attributes) -> None:
        await local_files.write_file(name, chunks, rename_options(job, attributes))

    async def make_folder(self, name: str) -> None:
        _make_folder(name)

    async def remove(self, item: Item) -> None:
        with suppress(FileNotFoundError):
            if item.size is None or (item.stat and _differ(item.stat, os.stat(item.name))):
                raise failure(
                    ObjectChangedError, item.name, "It was not removed, because it changed after it was listed"
                )
            os.unlink(item.name)

    async def prune(self, folder: Item) -> None:
        try:
            os.rmdir(folder.name)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.ENOENT, errno.EINVAL):  # the last is for `.`
                raise


LOCAL = Local()


def check_local(name: str, *, is_source: bool = False) -> None:
    """Refuse a mistyped URL as a local name, even if the same mistake has made a folder of that name before."""
    surely = _URL.match(name)
    if (surely and not is_source) or ((surely or _PERHAPS_URL.match(name)) and not os.path.lexists(name)):
        raise ValueError(
            f"{name!r} is not a path or a URL that can be used here. Write an object as gs://BUCKET/NAME, with no "
            "space, quote or byte order mark before it. Put ./ in front of a local name that looks like a URL"
        )


def rename_options(job: Job, attributes: Attributes) -> RenameOptions:
    return RenameOptions(job.exclusive, job.move, attributes, job.cluster_run)


def decompose(name: str) -> str:
    return unicodedata.normalize("NFD", name)


def fold_both(name: str) -> str:
    """The same text for all the spellings of a name that differ only in case or in Unicode form."""
    return decompose(decompose(name).casefold())


def as_stored(path: str) -> str:
    """An absolute path, with its folders spelt as their parents list them. On macOS, `realpath` does not do that."""
    parent, name = os.path.split(path)
    if not name:
        return path
    parent = as_stored(parent)
    others = {name.swapcase(), decompose(name), unicodedata.normalize("NFC", name)} - {name}
    if os.path.isdir(path) and any(os.path.lexists(os.path.join(parent, other)) for other in others):
        with suppress(OSError):
            if name not in (entries := os.listdir(parent)):
                name = next((entry for entry in entries if fold_both(entry) == fold_both(name)), name)
    return os.path.join(parent, name)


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
            return Item(name, is_link=True, skip_reason="a broken symbolic link")
        return Item(name, problem=error, is_link=is_link)
    if stat.S_ISREG(found.st_mode):
        return Item(name, found.st_size, stat=found, is_link=is_link)
    kind = "a symbolic link to a folder" if stat.S_ISDIR(found.st_mode) else "not a regular file"
    return Item(name, is_link=is_link, skip_reason=kind)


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
    return failure(NotADirectoryError, path, "A file of this name is in the way of a folder")
