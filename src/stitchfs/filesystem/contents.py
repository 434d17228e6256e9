"""Whole objects to and from memory and single local files."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, Unpack

from fsspec.utils import isfilelike

from stitchfs.filesystem import keywords
from stitchfs.filesystem.base import as_list, in_bucket, is_list, local_path
from stitchfs.filesystem.opening import OpeningMethods
from stitchfs.filesystem.operations import call, operation
from stitchfs.http.payload import Payload, byte_view
from stitchfs.ops import local_files
from stitchfs.ops.append.writer import append
from stitchfs.ops.namespace import directories, globbing, listing, tree
from stitchfs.ops.namespace.tree import Directory
from stitchfs.ops.progress import CallbackGuard
from stitchfs.ops.read import ranges
from stitchfs.ops.read.download import read_bytes
from stitchfs.ops.store import Store
from stitchfs.ops.write import copy, destinations, merge, updates, upload
from stitchfs.options import checks
from stitchfs.paths import ObjectPath, PathLike
from stitchfs.runtime.tasks import gather
from stitchfs.runtime.threads import run_plain, using_disk
from stitchfs.transfer.backends.base import Location
from stitchfs.transfer.backends.local import LOCAL


class ContentMethods(OpeningMethods):
    @operation
    async def cat_file(
        self, path: PathLike, start: int | None = None, end: int | None = None, **kwargs: Unpack[keywords.Read]
    ) -> bytes:
        store, parsed = self._store_for("cat_file", kwargs), self._file(path, kwargs.get("generation"))
        return (await read_bytes(store, parsed, *checks.bounds(start, end), raw=bool(kwargs.get("raw"))))[0]

    @operation
    async def cat(
        self, path: Any, recursive: bool = False, on_error: str = "raise", **kwargs: Unpack[keywords.Cat]
    ) -> Any:
        """The bytes of one file, or a dict of them by name for a list, a pattern or a directory."""
        store = self._store_for("cat", kwargs)
        on_error = checks.choice("on_error", on_error, ("raise", "omit", "return"))
        bounds, raw = checks.bounds(kwargs.get("start"), kwargs.get("end")), bool(kwargs.get("raw"))
        path, recursive = as_list(path) if is_list(path) else path, checks.truth("recursive", recursive)
        named: dict[str, ObjectPath] = {}
        for each in as_list(path):
            if (recursive and not globbing.is_version(store, each)) or await globbing.is_pattern(store, each):
                if kwargs.get("generation") is not None:
                    raise ValueError("generation= belongs to one object, not to a pattern or a directory")
                found = await globbing.expand(store, each, recursive=recursive, fields=listing.NAMES)
                named |= {entry.name: entry.path async for entry in found if not isinstance(entry, Directory)}
            else:
                named[self._strip_protocol(each)] = store.parse(each, kwargs.get("generation"))

        async def read(name: str) -> bytes | Exception:
            try:
                return (await read_bytes(store, named[name].as_file(), *bounds, raw=raw))[0]
            except Exception as error:
                if single or on_error == "raise":
                    raise
                return error

        names = sorted(named)
        listed = is_list(path)
        single = not listed and names == [self._strip_protocol(path)]
        if not names and not (listed and not path):
            raise tree.not_found(path)
        if single:
            return await read(names[0])
        results = dict(zip(names, await gather(read, names, self._jobs(kwargs)), strict=True))
        return {name: results[name] for name in names if on_error == "return" or isinstance(results[name], bytes)}

    @operation
    async def cat_ranges(
        self,
        paths: Sequence[PathLike],
        starts: Any,
        ends: Any,
        max_gap: int | None = None,
        on_error: str = "return",
        **kwargs: Unpack[keywords.Read],
    ) -> list[bytes | Exception]:
        """Ranges of one object that lie within `max_gap` bytes (64 KiB) of each other share a request."""
        store = self._store_for("cat_ranges", kwargs)
        if not is_list(paths):
            raise TypeError("paths must be a list")
        paths = as_list(paths)
        starts, ends = (list(edge) if is_list(edge) else [edge] * len(paths) for edge in (starts, ends))
        if not len(paths) == len(starts) == len(ends):
            raise ValueError("paths, starts and ends must be of one length")
        wanted = [
            (store.parse(path, kwargs.get("generation")), *checks.bounds(start, end))
            for path, start, end in zip(paths, starts, ends, strict=True)
        ]
        gap = ranges.DEFAULT_MAX_GAP if max_gap is None else checks.integer("max_gap", max_gap)
        reading = ranges.read_ranges(
            store,
            wanted,
            max_gap=gap,
            limit=self._jobs(kwargs),
            raw=bool(kwargs.get("raw")),
            keep_going=checks.choice("on_error", on_error, ("raise", "return")) == "return",
        )
        return await reading

    def head(self, path: PathLike, size: int = 1024) -> bytes:
        return self.cat_file(path, 0, None if checks.offset(size) < 0 else size)

    def tail(self, path: PathLike, size: int = 1024) -> bytes:
        return self.cat_file(path, -checks.offset(size), None if size else 0)

    @operation
    async def pipe_file(
        self, path: PathLike, value: Any = None, mode: str = "overwrite", **kwargs: Unpack[keywords.PipeFile]
    ) -> None:
        given: dict[str, Any] = {**kwargs} if mode == "overwrite" else {**kwargs, "mode": mode}
        value = given.pop("data", None) if value is None else value  # gcsfs's name for it
        await call(self.pipe, [(path, value)], **given)

    @operation
    async def pipe(self, path: Any, value: Any = None, **kwargs: Unpack[keywords.Pipe]) -> None:
        """Write one value, or a dict of values by path."""
        store = self._store_for("pipe", kwargs)
        mode = kwargs.pop("mode", "overwrite")
        options = self._write_options(kwargs, mode)
        pairs = path.items() if hasattr(path, "items") else path if is_list(path) else [(path, value)]
        named = [(name, store.parse(name), byte_view(data)) for name, data in pairs]
        files = [(parsed.as_file(), Payload([data])) for _, parsed, data in named if not _is_marker(parsed, data)]
        deferred = self._intrans
        for name, parsed, data in named:
            if deferred or _is_marker(parsed, data):
                await self._write_as_file(name, "xb" if options.if_generation_match == 0 else "wb", data, kwargs)
        if not deferred:
            await gather(lambda file: upload.from_payload(store, file[0], options, file[1]), files, self._jobs(kwargs))

    @operation
    async def append(self, path: PathLike, data: Any, **kwargs: Unpack[keywords.Write]) -> None:
        """Add bytes to the end of an object, whole and exactly once. A missing object is created."""
        store, flat = self._store_for("append", kwargs), byte_view(data)
        if self._intrans:
            await self._write_as_file(path, "ab", flat, kwargs)
        else:
            await append(store, self._file(path), self._write_options(kwargs), Payload([flat]))

    @operation
    async def update(
        self, path: PathLike, function: Callable[[bytes | None], Any], **kwargs: Unpack[keywords.Update]
    ) -> bytes:
        """Replace an object's bytes with `function` of them, exactly once, and return the new bytes.

        `function` gets `None` if there is no object. It runs again whenever another writer gets there first.
        """
        store, options = self._store_for("update", kwargs), self._write_options(kwargs)
        self._refuse_in_transaction("update()")

        async def change(old: bytes | None) -> bytes:
            return bytes(byte_view(await run_plain(partial(function, old))))

        return await updates.update(store, self._file(path), options, change)

    @operation
    async def touch(self, path: PathLike, truncate: bool = True, **kwargs: Unpack[keywords.Pipe]) -> None:
        """Make an empty file, or a `dir/` marker. With `truncate=False`, a file only has its modification time set."""
        store = self._store_for("touch", kwargs)
        if checks.truth("truncate", truncate) or store.parse(path).is_directory:
            await call(self.pipe_file, path, b"", **kwargs)
            return
        parsed, options = self._file(path), self._write_options(kwargs, kwargs.get("mode", "overwrite"))
        if options.changes_fields or options.if_generation_match is not None:
            raise ValueError("touch(truncate=False) leaves a file as it is, so it takes no fields or precondition")

        async def touch() -> None:
            try:
                await store.bucket(parsed).patch(parsed, {})
                store.stats.forget(parsed)
            except FileNotFoundError:
                with suppress(FileExistsError):
                    await upload.from_payload(store, parsed, self._write_options(kwargs, "create"), Payload())

        await self._now_or_at_commit(touch)

    @operation
    async def get_file(
        self,
        rpath: PathLike,
        lpath: Any = None,
        callback: Any = None,
        outfile: Any = None,
        **kwargs: Unpack[keywords.GetFile],
    ) -> None:
        store = self._store_for("get_file", kwargs)
        path, raw = store.parse(rpath, kwargs.get("generation")), bool(kwargs.get("raw"))

        async def to_file(local: str) -> None:
            os.makedirs(os.path.dirname(local), exist_ok=True)
            try:
                await local_files.get_file(store, path.as_file(), local, raw=raw, progress=progress)
            except (FileNotFoundError, IsADirectoryError):
                if not await _is_only_a_directory(store, path):
                    raise
                os.makedirs(local, exist_ok=True)

        with CallbackGuard() as guard:
            progress = guard.progress(callback)
            if (stream := lpath if outfile is None and isfilelike(lpath) else outfile) is None:
                await using_disk(partial(to_file, os.path.abspath(local_path(lpath))))
                return
            async with aclosing(local_files.read_chunks(store, path.as_file(), raw=raw, progress=progress)) as chunks:
                async for data in chunks:
                    await run_plain(partial(local_files.write_all, stream, data))

    @operation
    async def put_file(
        self,
        lpath: PathLike,
        rpath: PathLike,
        callback: Any = None,
        mode: str = "overwrite",
        **kwargs: Unpack[keywords.PutFile],
    ) -> None:
        store, options = self._store_for("put_file", kwargs), self._write_options(kwargs, mode)
        local, target = local_path(lpath, is_source=True), store.parse(rpath)

        async def put() -> None:
            if not os.path.isdir(local):
                with CallbackGuard() as guard:
                    progress = guard.progress(callback)
                    await local_files.put_file(store, local, target.as_file(), options, progress=progress)
            elif target.key:
                await directories.mark(store, target)

        await self._now_or_at_commit(partial(using_disk, put), [Location(LOCAL, local)])

    @operation
    async def cp_file(self, path1: PathLike, path2: PathLike, **kwargs: Unpack[keywords.CpFile]) -> None:
        store = self._store_for("cp_file", kwargs)
        source, target = store.parse(path1, kwargs.get("generation")), store.parse(path2)
        options = self._write_options(kwargs, kwargs.get("mode", "overwrite"))

        async def copy_one() -> None:
            try:
                await copy.copy(store, source.as_file(), target, options)
            except (FileNotFoundError, IsADirectoryError):
                if not await _is_only_a_directory(store, source):
                    raise
                if target.key:
                    await directories.mark(store, target)

        await self._now_or_at_commit(copy_one, in_bucket(store, path1))

    @operation
    async def mv_file(self, path1: PathLike, path2: PathLike, **kwargs: Unpack[keywords.Pipe]) -> None:
        store = self._store_for("mv_file", kwargs)
        target = destinations.writable(store.parse(path2))
        options = self._write_options(kwargs, kwargs.get("mode", "overwrite"))
        source = self._file(path1)

        async def move() -> None:
            await copy.move(store, await store.bucket(source).stat(source), target, options)

        await self._now_or_at_commit(move, in_bucket(store, path1))

    @operation
    async def merge(
        self,
        path: PathLike,
        paths: Sequence[PathLike],
        acl: str | None = None,
        *,
        delete_sources: bool = False,
        **kwargs: Unpack[keywords.Merge],
    ) -> None:
        """Concatenate any number of objects of one bucket into `path`, inside the service.

        With `delete_sources`, each goes as it is merged, and bytes that are appended to it meanwhile are never lost.
        An error then has `merged`, the names of the sources that are in `path`.
        """
        store = self._store_for("merge", kwargs)
        target, options = self._file(path), self._write_options({**kwargs, "acl": acl})
        names = as_list(paths)
        sources = [store.parse(name) for name in names]
        join = merge.compact if checks.truth("delete_sources", delete_sources) else merge.merge
        await self._now_or_at_commit(partial(join, store, sources, target, options), in_bucket(store, *names))

    async def _write_as_file(self, path: PathLike, mode: str, data: memoryview, options: Mapping[str, Any]) -> None:
        def write() -> None:
            with self.open(path, mode, **options) as file:
                file.write(data)

        await run_plain(write)


def _is_marker(path: ObjectPath, data: memoryview) -> bool:
    return path.key.endswith("/") and not data


async def _is_only_a_directory(store: Store, path: ObjectPath) -> bool:
    with suppress(FileNotFoundError, PermissionError):
        return isinstance(await tree.lookup(store, path), Directory)
    return False
