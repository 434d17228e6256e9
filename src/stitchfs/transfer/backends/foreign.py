"""The backend for any other fsspec filesystem."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from stitchfs import crc32c
from stitchfs.errors import ChecksumError, ObjectChangedError, failure
from stitchfs.ops import local_files
from stitchfs.ops.namespace.patterns import WILDCARD
from stitchfs.ops.progress import Progress
from stitchfs.runtime.attributes import Attributes
from stitchfs.transfer.backends.base import Backend, Location, Write, pump
from stitchfs.transfer.backends.items import Item, as_folder, stem
from stitchfs.transfer.job import Job


def locate(url: str) -> Location:
    from fsspec.core import url_to_fs

    try:
        fs, name = url_to_fs(url)
    except (OSError, ValueError, ImportError):
        raise
    except Exception as error:  # a damaged archive, say
        raise failure(OSError, url, f"{type(error).__name__}: {error}") from None
    if not name:  # `tar -c .` puts everything in a folder named `.`
        return Location(Foreign(fs), "././" if fs.isdir(".") else "./")
    return Location(Foreign(fs), as_folder(name) if url.partition("::")[0].endswith("/") else name)


def _own(name: str) -> str:
    """An archive's root has no name. We call it `./`."""
    return name.removeprefix("./")


@dataclass(frozen=True)
class Foreign(Backend):
    """Another fsspec filesystem. It has no checksums, so a copy is checked by size, and a move is read back."""

    fs: Any

    @property
    def one_at_a_time(self) -> bool:  # type: ignore[override]
        return not self.fs.async_impl  # FTP, SFTP and archives share one connection or file

    @property
    def _is_web(self) -> bool:
        """A URL's `?` is no wildcard, and a page's links are no folder."""
        return "http" in self.fs.protocol

    def show(self, name: str) -> str:
        return str(self.fs.unstrip_protocol(_own(name)))

    def look(self, name: str) -> Item:
        if not _own(name):
            return Item(name)
        info = self.fs.info(_own(name))
        return Item(as_folder(name)) if info["type"] == "directory" else Item(name, info.get("size"))

    def is_pattern(self, name: str) -> bool:
        return not self._is_web and super().is_pattern(name)

    def find(self, name: str, maxdepth: int | None = None, *, ordered: bool = False) -> Iterator[Item]:
        root = _own(name)
        yield (top := self.look(name))
        if not top.is_folder:
            return
        inside, skip = [], len(stem(self.fs._strip_protocol(root)))
        for path, info in self.fs.find(root, maxdepth, withdirs=True, detail=True, on_error="raise").items():
            if rest := stem(path)[skip:].removeprefix("/"):
                is_folder = info["type"] == "directory"
                inside.append(Item(top.name + rest + "/") if is_folder else Item(top.name + rest, info.get("size")))
        yield from sorted(inside, key=lambda item: item.name)

    def send(self, item: Item, write: Write, progress: Progress | None = None) -> None:
        # With no block size, a web server need not serve ranges.
        with self.fs.open(_own(item.name), "rb", **({"block_size": 0} if self._is_web else {})) as file:
            size = pump(file.read, write, progress)
        if item.size not in (None, size):
            cause = f"It was listed with {item.size:,} bytes, but {size:,} were read"
            raise failure(ObjectChangedError, self.show(item.name), cause)

    def version(self, item: Item) -> object:
        return self.fs.ukey(_own(item.name))

    def prepare(self, name: str, named: int) -> None:
        if parent := stem(_own(name)).rpartition("/")[0]:
            self.fs.makedirs(parent, exist_ok=True)

    @contextmanager
    def receive(self, name: str, job: Job, attributes: Attributes) -> Iterator[Write]:
        name = _own(name)
        if job.exclusive and self.fs.exists(name):
            raise failure(FileExistsError, self.show(name), "File exists")
        partial, size, crc = local_files.partial_beside(name), 0, 0

        def write(data: bytes) -> None:
            nonlocal size, crc
            file.write(data)
            size, crc = size + len(data), crc32c.extend(crc, data)

        try:
            with self.fs.open(partial, "wb") as file:
                yield write
            # Reading it back may be billed, so only a move, which leaves no other copy, goes that far.
            if self.fs.size(partial) != size or (job.move and self.crc(Item(partial)) != crc):
                raise failure(ChecksumError, self.show(name), "The copy does not match what was written")
            if not WILDCARD.search(name):
                self.fs.mv(partial, name)
                return
            self.fs.cp_file(partial, name)  # `mv` would read the names as patterns
        except BaseException:
            with suppress(Exception):
                self.fs.rm_file(partial)
            raise
        self.fs.rm_file(partial)

    def make_folder(self, name: str) -> None:
        self.fs.makedirs(stem(_own(name)), exist_ok=True)

    def remove(self, item: Item) -> None:
        if self.fs.size(_own(item.name)) != item.size:
            cause = "The file has changed since it was listed, so it stays"
            raise failure(ObjectChangedError, self.show(item.name), cause)
        self.fs.rm_file(_own(item.name))

    def prune(self, folder: Item) -> None:
        # At the top, the folder of an object store is a bucket.
        name = stem(_own(folder.name))
        with suppress(FileNotFoundError):
            if "/" in name and not self.fs.ls(name):
                self.fs.rmdir(name)
