"""The backend for any other fsspec filesystem."""

from __future__ import annotations

from collections.abc import AsyncIterable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from stitchfs import crc32c
from stitchfs.errors import ChecksumError, ObjectChangedError, failure
from stitchfs.ops import local_files
from stitchfs.ops.namespace.patterns import WILDCARD
from stitchfs.ops.progress import Progress
from stitchfs.runtime.attributes import Attributes
from stitchfs.runtime.futures import check_cancelled, shielded
from stitchfs.runtime.iterators import Items
from stitchfs.runtime.threads import in_edge_thread
from stitchfs.transfer.backends.base import CHUNK_SIZE, Backend, Location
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

    async def look(self, name: str) -> Item:
        if not _own(name):
            return Item(name)
        info = await self._call(self.fs.info, _own(name))
        return Item(as_folder(name)) if info["type"] == "directory" else Item(name, info.get("size"))

    async def is_pattern(self, name: str) -> bool:
        return not self._is_web and await super().is_pattern(name)

    async def find(self, name: str, maxdepth: int | None = None, *, ordered: bool = False) -> Items[Item]:
        root = _own(name)
        yield (top := await self.look(name))
        if not top.is_folder:
            return
        inside, skip = [], len(stem(self.fs._strip_protocol(root)))
        found = await self._call(self.fs.find, root, maxdepth, withdirs=True, detail=True, on_error="raise")
        for path, info in found.items():
            if rest := stem(path)[skip:].removeprefix("/"):
                is_folder = info["type"] == "directory"
                inside.append(Item(top.name + rest + "/") if is_folder else Item(top.name + rest, info.get("size")))
        for item in sorted(inside, key=lambda item: item.name):
            yield item

    async def read(self, item: Item, progress: Progress | None = None) -> Items[bytes]:
        size, options = 0, {"block_size": 0} if self._is_web else {}  # so that a web server need not serve ranges
        with await self._call(self.fs.open, _own(item.name), "rb", **options) as file:
            while data := await self._call(file.read, CHUNK_SIZE):
                yield data
                size += len(data)
                if progress:
                    progress.relative_update(len(data))
        if item.size not in (None, size):
            cause = f"It was listed with {item.size:,} bytes, but {size:,} were read"
            raise failure(ObjectChangedError, self.show(item.name), cause)

    async def version(self, item: Item) -> object:
        return await self._call(self.fs.ukey, _own(item.name))

    async def prepare(self, name: str, named: int) -> None:
        if parent := stem(_own(name)).rpartition("/")[0]:
            await self._call(self.fs.makedirs, parent, exist_ok=True)

    async def write(self, name: str, chunks: AsyncIterable[bytes], job: Job, attributes: Attributes) -> None:
        name, call = _own(name), self._call
        if job.exclusive and await call(self.fs.exists, name):
            raise failure(FileExistsError, self.show(name), "File exists")
        partial, size, crc = local_files.partial_beside(name), 0, 0
        try:
            file = await call(self.fs.open, partial, "wb")
            try:
                async for data in chunks:
                    await call(file.write, data)
                    size, crc = size + len(data), crc32c.extend(crc, data)
            finally:
                with shielded():
                    await call(file.close)
            # Reading it back may be billed, so only a move, which leaves no other copy, goes that far.
            whole = await call(self.fs.size, partial) == size
            if not whole or (job.move and await self.checksum(Item(partial)) != (size, crc)):
                raise failure(ChecksumError, self.show(name), "The copy does not match what was written")
            if not WILDCARD.search(name):
                await call(self.fs.mv, partial, name)
                return
            await call(self.fs.cp_file, partial, name)  # `mv` would read the names as patterns
        except BaseException:
            with shielded(), suppress(Exception):
                await call(self.fs.rm_file, partial)
            raise
        await call(self.fs.rm_file, partial)

    async def make_folder(self, name: str) -> None:
        await self._call(self.fs.makedirs, stem(_own(name)), exist_ok=True)

    async def remove(self, item: Item) -> None:
        if await self._call(self.fs.size, _own(item.name)) != item.size:
            cause = "It was not removed, because it changed after it was listed"
            raise failure(ObjectChangedError, self.show(item.name), cause)
        await self._call(self.fs.rm_file, _own(item.name))

    async def prune(self, folder: Item) -> None:
        # At the top, the folder of an object store is a bucket.
        name = stem(_own(folder.name))
        with suppress(FileNotFoundError):
            if "/" in name and not await self._call(self.fs.ls, name):
                await self._call(self.fs.rmdir, name)

    async def _call(self, method: Callable[..., Any], *arguments: object, **options: object) -> Any:
        check_cancelled()
        if self.one_at_a_time:
            return method(*arguments, **options)
        return await in_edge_thread(method, *arguments, **options)
