"""fsspec's coroutines, which run the code of the plain methods on the caller's event loop, and `open_async`."""

from __future__ import annotations

import asyncio
import io
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any, Self, TypeVar, Unpack

from stitchfs.files.publishing import PublishingFile
from stitchfs.filesystem import keywords
from stitchfs.filesystem.attributes import AttributeMethods
from stitchfs.filesystem.browsing import BrowsingMethods
from stitchfs.filesystem.bulk import BulkMethods
from stitchfs.filesystem.contents import ContentMethods
from stitchfs.filesystem.namespace import NamespaceMethods
from stitchfs.filesystem.operations import call, for_asyncio, streaming_for_asyncio
from stitchfs.paths import PathLike
from stitchfs.runtime.event_loop import on_event_loop
from stitchfs.runtime.tasks import Work
from stitchfs.runtime.threads import run_plain

_Result = TypeVar("_Result")


def _on_thread(work: Callable[[], _Result]) -> Work[_Result]:
    return on_event_loop(run_plain(work))


class AsyncMethods(AttributeMethods, BrowsingMethods, BulkMethods, ContentMethods, NamespaceMethods):
    _append = for_asyncio(ContentMethods.append)
    _cat = for_asyncio(ContentMethods.cat)
    _cat_ranges = for_asyncio(ContentMethods.cat_ranges)
    _copy = for_asyncio(BulkMethods.copy)
    _cp_file = for_asyncio(ContentMethods.cp_file)
    _drain = for_asyncio(ContentMethods.drain)
    _du = for_asyncio(BrowsingMethods.du)
    _exists = for_asyncio(BrowsingMethods.exists)
    _expand_path = for_asyncio(BrowsingMethods.expand_path)
    _find = for_asyncio(BrowsingMethods.find)
    _get = for_asyncio(BulkMethods.get)
    _get_file = for_asyncio(ContentMethods.get_file)
    _getxattr = for_asyncio(AttributeMethods.getxattr)
    _glob = for_asyncio(BrowsingMethods.glob)
    _info = for_asyncio(BrowsingMethods.info)
    _isdir = for_asyncio(BrowsingMethods.isdir)
    _isfile = for_asyncio(BrowsingMethods.isfile)
    _ls = for_asyncio(BrowsingMethods.ls)
    _make_bucket_requester_pays = for_asyncio(NamespaceMethods.make_bucket_requester_pays)
    _makedirs = for_asyncio(NamespaceMethods.makedirs)
    _merge = for_asyncio(ContentMethods.merge)
    _mkdir = for_asyncio(NamespaceMethods.mkdir)
    _mv = for_asyncio(BulkMethods.mv)
    _mv_file = for_asyncio(ContentMethods.mv_file)
    _open_region = for_asyncio(ContentMethods.open_region)
    _pipe = for_asyncio(ContentMethods.pipe)
    _put = for_asyncio(BulkMethods.put)
    _put_file = for_asyncio(ContentMethods.put_file)
    _restore = for_asyncio(NamespaceMethods.restore)
    _rm = for_asyncio(NamespaceMethods.rm)
    _rm_file = for_asyncio(NamespaceMethods.rm_file)
    _rmdir = for_asyncio(NamespaceMethods.rmdir)
    _scan = streaming_for_asyncio(BrowsingMethods.scan)
    _setxattrs = for_asyncio(AttributeMethods.setxattrs)
    _size = for_asyncio(BrowsingMethods.size)
    _sizes = for_asyncio(BrowsingMethods.sizes)
    _sweep = for_asyncio(NamespaceMethods.sweep)
    _touch = for_asyncio(ContentMethods.touch)
    _update = for_asyncio(ContentMethods.update)
    _walk = streaming_for_asyncio(BrowsingMethods.walk)

    # pyright takes an assigned method's type from fsspec, so the two that are used most are spelt out.
    async def _cat_file(
        self, path: PathLike, start: int | None = None, end: int | None = None, **kwargs: Unpack[keywords.Read]
    ) -> bytes:
        """`cat_file`, without blocking the event loop."""
        return await on_event_loop(call(self.cat_file, path, start, end, **kwargs))

    async def _pipe_file(
        self, path: PathLike, value: Any = None, mode: str = "overwrite", **kwargs: Unpack[keywords.PipeFile]
    ) -> None:
        """`pipe_file`, without blocking the event loop."""
        await on_event_loop(call(self.pipe_file, path, value, mode=mode, **kwargs))

    async def open_async(self, path: PathLike, mode: str = "rb", **kwargs: Unpack[keywords.Text]) -> AsyncFile:
        if "b" not in mode or kwargs.get("compression"):
            raise ValueError("open_async takes binary modes, and no compression")
        opener = partial(self.open, path, mode, **kwargs)
        opened: list[Any] = []
        try:
            await _on_thread(lambda: opened.append(opener()))
        except BaseException:
            if opened and isinstance(opened[0], PublishingFile):  # left unclosed, it would publish an empty object
                opened[0].discard()
            raise
        return AsyncFile(opened[0])


class AsyncFile:
    """An open file whose methods that can wait are coroutines. The others, `seek` and `tell` too, are its own.

    Of those, `size` and a seek from the end do wait if the object is followed or gzip-encoded.
    """

    _WAITING = frozenset({
        "close", "commit", "discard", "flush", "info", "peek", "read", "read1", "read_at", "readinto", "readline",
        "readlines", "sync", "truncate", "write", "writelines",
    })  # fmt: skip
    _CONSUMING = frozenset({"read", "read1", "readinto", "readline", "readlines"})

    def __init__(self, file: Any) -> None:
        self._file = file
        if isinstance(file, PublishingFile):
            file._ending.watch.restart()  # on the caller's stack, and not that of the thread that opened it

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._file, name)
        if name not in self._WAITING:
            return attribute

        def waiting(*args: Any, **kwargs: Any) -> Any:
            if name == "close":
                self._note_failure()
            work = partial(attribute, *args, **kwargs)
            return self._consume(work) if name in self._CONSUMING and self._file.readable() else _on_thread(work)

        return waiting

    async def __aiter__(self) -> AsyncIterator[bytes]:
        """It reads many lines at a time, but keeps the position, and so the cursor, after the last that it gave."""
        file = self._file
        while lines := await self.readlines(io.DEFAULT_BUFFER_SIZE * 8):
            position = file.tell() - sum(map(len, lines))
            for line in lines:
                position = file.seek(position + len(line))
                yield line
                if file.tell() != position:  # the loop's body has read or sought
                    break

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._note_failure()
        await _on_thread(partial(self._file.__exit__, *exception))

    async def _consume(self, read: Callable[[], _Result]) -> _Result:
        """A read can be cancelled just as it ends. Its bytes are then left for the next one."""
        start = self._file.tell()
        try:
            return await _on_thread(read)
        except asyncio.CancelledError:
            if not self._file.closed:
                self._file.seek(start)
            raise

    def _note_failure(self) -> None:
        """The thread that will close the file cannot see the caller's stack, and may be cancelled before it runs."""
        if isinstance(self._file, PublishingFile):
            self._file._ending.is_failing()
