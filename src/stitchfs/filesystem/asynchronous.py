"""fsspec's coroutines. Each runs the code of its plain twin, so there is one implementation."""

from __future__ import annotations

import io
from collections.abc import AsyncIterator, Callable, Coroutine
from functools import partial
from itertools import islice
from typing import Any, Self, TypeVar, Unpack

from stitchfs.files.publishing import PublishingFile
from stitchfs.filesystem import keywords
from stitchfs.filesystem.browsing import BrowsingMethods
from stitchfs.filesystem.contents import ContentMethods
from stitchfs.http.payload import Payload
from stitchfs.ops.write import upload
from stitchfs.paths import PathLike
from stitchfs.runtime.event_loop import on_event_loop
from stitchfs.runtime.threads import in_thread

_Result = TypeVar("_Result")
_Method = Callable[..., Coroutine[Any, Any, Any]]

_SCANNED_AT_ONCE = 250  # each trip to a thread costs as much as many entries


async def offload(work: Callable[[], _Result]) -> _Result:
    """Run plain code on a thread."""

    async def wait() -> _Result:
        return await in_thread(work)

    return await on_event_loop(wait())


def _twin(name: str) -> _Method:
    async def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return await offload(partial(getattr(self, name), *args, **kwargs))

    method.__name__ = method.__qualname__ = f"_{name}"
    method.__doc__ = f"`{name}`, without blocking the event loop."
    return method


class AsyncMethods(BrowsingMethods, ContentMethods):
    _append = _twin("append")
    _cat = _twin("cat")
    _cat_ranges = _twin("cat_ranges")
    _copy = _twin("copy")
    _cp_file = _twin("cp_file")
    _drain = _twin("drain")
    _du = _twin("du")
    _exists = _twin("exists")
    _expand_path = _twin("expand_path")
    _find = _twin("find")
    _get = _twin("get")
    _get_file = _twin("get_file")
    _getxattr = _twin("getxattr")
    _glob = _twin("glob")
    _info = _twin("info")
    _isdir = _twin("isdir")
    _isfile = _twin("isfile")
    _ls = _twin("ls")
    _make_bucket_requester_pays = _twin("make_bucket_requester_pays")
    _makedirs = _twin("makedirs")
    _merge = _twin("merge")
    _mkdir = _twin("mkdir")
    _mv = _twin("mv")
    _mv_file = _twin("mv_file")
    _open_region = _twin("open_region")
    _pipe = _twin("pipe")
    _put = _twin("put")
    _put_file = _twin("put_file")
    _restore = _twin("restore")
    _rm = _twin("rm")
    _rm_file = _twin("rm_file")
    _rmdir = _twin("rmdir")
    _setxattrs = _twin("setxattrs")
    _size = _twin("size")
    _sizes = _twin("sizes")
    _sweep = _twin("sweep")
    _touch = _twin("touch")
    _update = _twin("update")

    # zarr makes so many of these two that they are spared the thread, unless a subclass has its own plain method.
    async def _cat_file(
        self, path: PathLike, start: int | None = None, end: int | None = None, **kwargs: Unpack[keywords.Read]
    ) -> bytes:
        """`cat_file`, without blocking the event loop."""
        if self._overrides("cat_file"):
            return await offload(partial(self.cat_file, path, start, end, **kwargs))
        return (await on_event_loop(self._reading(path, start, end, kwargs)))[0]

    async def _pipe_file(
        self, path: PathLike, value: Any = None, mode: str = "overwrite", **kwargs: Unpack[keywords.PipeFile]
    ) -> None:
        """`pipe_file`, without blocking the event loop."""
        parsed = self._store.parse(path)
        unusual = type(value) is not bytes or parsed.is_directory or self._intrans or kwargs
        if unusual or self._overrides("pipe_file") or self._overrides("pipe"):
            await offload(partial(self.pipe_file, path, value, mode=mode, **kwargs))
        else:
            await on_event_loop(
                upload.from_payload(self._store, parsed, self._write_options({}, mode), Payload([value]))
            )

    def _overrides(self, method: str) -> bool:
        return getattr(getattr(self, method), "__func__", None) is not getattr(ContentMethods, method)

    async def _walk(self, *args: Any, **kwargs: Any) -> AsyncIterator[tuple[str, Any, Any]]:
        levels = self.walk(*args, **kwargs)
        while level := await offload(partial(next, levels, None)):
            yield level

    async def _scan(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        files = self.scan(*args, **kwargs)
        try:
            while some := await offload(lambda: list(islice(files, _SCANNED_AT_ONCE))):
                for file in some:
                    yield file
        finally:
            await offload(files.close)

    async def open_async(self, path: PathLike, mode: str = "rb", **kwargs: Unpack[keywords.Text]) -> AsyncFile:
        if "b" not in mode or kwargs.get("compression"):
            raise ValueError("open_async takes binary modes, and no compression")
        opener = partial(self.open, path, mode, **kwargs)
        opened: list[Any] = []
        try:
            await offload(lambda: opened.append(opener()))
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

    def __init__(self, file: Any) -> None:
        self._file = file
        if isinstance(file, PublishingFile):
            file._ending.watch.restart()  # on the caller's stack, and not that of the thread that opened it

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._file, name)
        if name not in self._WAITING:
            return attribute

        def call(*args: Any, **kwargs: Any) -> Any:
            if name == "close":
                self._note_failure()
            return offload(partial(attribute, *args, **kwargs))

        return call

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while lines := await self.readlines(io.DEFAULT_BUFFER_SIZE * 8):
            for line in lines:
                yield line

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._note_failure()
        await offload(partial(self._file.__exit__, *exception))

    def _note_failure(self) -> None:
        """The thread that will close the file cannot see the caller's stack, and may be cancelled before it runs."""
        if isinstance(self._file, PublishingFile):
            self._file._ending.is_failing()
