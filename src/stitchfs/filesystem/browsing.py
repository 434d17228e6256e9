"""What is there: info, ls, find, walk, glob, du. Only a 404 means absent; a denial is raised."""

from __future__ import annotations

from collections.abc import (
    Callable,
    Iterable,
    Mapping,
)
from contextlib import closing, suppress
from typing import Any, Unpack

from stitchfs.files import callers
from stitchfs.files.info import Info, as_info, entry_name
from stitchfs.filesystem import keywords
from stitchfs.filesystem.base import Base, as_list
from stitchfs.filesystem.operations import call, operation, original, streaming
from stitchfs.ops.namespace import globbing, listing, tree
from stitchfs.ops.namespace.tree import Directory, Entry
from stitchfs.ops.read.opening import open_reader
from stitchfs.ops.store import Store
from stitchfs.options import checks
from stitchfs.paths import ObjectPath, PathLike, parse
from stitchfs.runtime.forking import delaying_forks
from stitchfs.runtime.iterators import Items, chain, in_batches, take
from stitchfs.runtime.tasks import Work, gather
from stitchfs.runtime.threads import in_edge_thread

_SCANNED_AT_ONCE = 250
_SIZES_KEPT = 64
_decoded_sizes: dict[tuple[Store, ObjectPath, int], int] = {}


class BrowsingMethods(Base):
    @operation
    async def info(self, path: PathLike, generation: Any = None, **kwargs: Unpack[keywords.Call]) -> Info:
        store = self._store_to_ask("info", path, kwargs)
        entry = await self._lookup(store, store.parse(path, generation))
        if not isinstance(entry, Directory) and entry.gzip and callers.splitting_by_size():
            cause = (
                "The object has Content-Encoding: gzip, so its stored size cannot split its contents into blocks: "
                "pass blocksize=None"
            )
            raise ValueError(f"{str(entry.path)!r}: {cause}")
        if entry.name and not entry.key:
            with suppress(FileNotFoundError, PermissionError):  # most roles may list a bucket but not see its settings
                return as_info(entry) | await store.bucket(entry.path).settings()
        return as_info(entry)

    @operation
    async def exists(self, path: PathLike, generation: Any = None, **kwargs: Unpack[keywords.Call]) -> bool:
        store = self._store_to_ask("exists", path, kwargs)
        with suppress(FileNotFoundError):
            return bool(await self._lookup(store, store.parse(path, generation)))
        return False

    @operation
    async def isfile(self, path: PathLike) -> bool:
        return await tree.file_at(self._store, self._store.parse(path)) is not None

    @operation
    async def isdir(self, path: PathLike) -> bool:
        with suppress(FileNotFoundError):
            return isinstance(await self._lookup(self._store, self._store.parse(path)), Directory)
        return False

    @operation
    async def size(self, path: PathLike) -> int:
        """How many bytes a read gives. For a gzip-encoded object, that takes one pass over it."""
        info = await call(self.info, path)
        if str(info.get("contentEncoding")).lower() != "gzip":
            return int(info["size"])
        return await _decoded_size(self._store, self._store.parse(path).at(int(info["generation"])), info["size"])

    @operation
    async def sizes(self, paths: Iterable[PathLike], batch_size: int | None = None) -> list[int]:
        async def size(path: PathLike) -> int:
            ours = original(self.size) and original(self.info)  # an override would block the others
            return await (call(self.size, path) if ours else in_edge_thread(self.size, path))

        return await gather(size, as_list(paths), self._jobs({"batch_size": batch_size}))

    @operation
    async def ls(
        self,
        path: PathLike,
        detail: bool = False,
        prefix: str = "",
        versions: bool = False,
        *,
        soft_deleted: bool = False,
        **kwargs: Unpack[keywords.Ls],
    ) -> list[Any]:
        store = self._store_to_ask("ls", path, kwargs)
        limit = kwargs.get("max_results") or None
        parsed = store.parse(path)
        store.parse(parsed.name + prefix)
        detail, versions = checks.truth("detail", detail), checks.truth("versions", versions)
        if checks.truth("soft_deleted", soft_deleted):
            kept = _soft_deleted(store, parsed, recursive=False, prefix=prefix, versions=versions)
            return [(as_info if detail else entry_name)(entry, True) for entry in await take(kept, limit)]
        entries = await self._with_empty_directories(
            parsed,
            tree.ls(store, parsed, fields=_fields(detail, versions), versions=versions, prefix=prefix, limit=limit),
            prefix,
        )
        pinned = versions or parsed.generation is not None
        return [(as_info if detail else entry_name)(entry, pinned) for entry in entries[:limit]]

    @property
    def buckets(self) -> list[str]:
        return self.ls("")

    @operation
    async def find(
        self,
        path: PathLike,
        maxdepth: int | None = None,
        withdirs: bool = False,
        detail: bool = False,
        prefix: str = "",
        versions: bool = False,
        *,
        soft_deleted: bool = False,
        **kwargs: Unpack[keywords.Find],
    ) -> Any:
        maxdepth = checks.depth(maxdepth)
        store = self._store_for("find", kwargs)  # fsspec hands it to `walk`; here a denial always raises
        parsed = store.parse(path)
        withdirs, detail = checks.truth("withdirs", withdirs), checks.truth("detail", detail)
        versions = checks.truth("versions", versions)
        if checks.truth("soft_deleted", soft_deleted):
            kept = _soft_deleted(
                store, parsed, recursive=True, prefix=prefix, versions=versions, maxdepth=maxdepth, withdirs=withdirs
            )
            return await _collected(kept, False, detail, True)
        fields = _fields(detail, versions)
        if prefix:
            start = store.parse(f"{parsed.bucket}/{parsed.as_directory().key}{prefix}")
            found = tree.descendants(store, start, maxdepth=maxdepth, fields=fields, versions=versions)
        else:
            found = tree.find(store, parsed, maxdepth=maxdepth, fields=fields, versions=versions, folders=withdirs)
        if withdirs and not prefix:
            found = chain(self._empty_directories.under(parsed, maxdepth), found)
        return await _collected(found, withdirs, detail, versions or parsed.generation is not None)

    @streaming
    def scan(
        self,
        path: PathLike,
        *,
        start_after: PathLike | None = None,
        detail: bool = True,
        **kwargs: Unpack[keywords.Call],
    ) -> Items[list[Any]]:
        """The files that `find` gives, one at a time and in order, as their pages arrive. Memory stays constant.

        `start_after` is a whole path under `path`, such as the last name that an earlier scan gave. It need not exist.
        """
        store, detail = self._store_for("scan", kwargs), checks.truth("detail", detail)
        parsed = store.parse(path)
        if not parsed.bucket:
            raise ValueError("A recursive listing needs a bucket")
        after = parse(start_after) if start_after else ObjectPath(parsed.bucket)
        inside = after.name == parsed.name or after.name.startswith(f"{parsed.name.removesuffix('/')}/")
        if start_after and not inside:
            raise ValueError(f"start_after must be a whole path under {str(parsed)!r}; got {str(after)!r}")

        found = tree.find(store, parsed, fields=_fields(detail), after=after.key)
        show, pinned = as_info if detail else entry_name, parsed.generation is not None
        files = (show(entry, pinned) async for entry in found if not isinstance(entry, Directory))
        return in_batches(files, _SCANNED_AT_ONCE)

    @operation
    async def glob(self, path: PathLike, maxdepth: int | None = None, **kwargs: Unpack[keywords.Glob]) -> Any:
        maxdepth = checks.depth(maxdepth)
        store, detail = self._store_for("glob", kwargs), kwargs.get("detail", False)
        withdirs, versions = kwargs.get("withdirs", True), kwargs.get("versions", False)
        pinned = versions or globbing.is_version(store, path)
        fields = _fields(detail, pinned)
        found = await globbing.glob(store, path, maxdepth=maxdepth, fields=fields, versions=versions, folders=withdirs)
        return await _collected(
            chain(self._empty_directories.matching(self._strip_protocol(path)), found), withdirs, detail, pinned
        )

    @operation
    async def expand_path(
        self,
        path: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        assume_literal: bool = False,
        **kwargs: Unpack[keywords.Call],
    ) -> list[str]:
        maxdepth = checks.depth(maxdepth)
        store, names, recursive = self._store_for("expand_path", kwargs), set(), checks.truth("recursive", recursive)
        for each in as_list(path):
            if not assume_literal and await globbing.is_pattern(store, each):
                found = globbing.expand_pattern(
                    store, each, recursive=recursive, maxdepth=maxdepth, fields=listing.NAMES
                )
                names |= {entry.name async for entry in found}
            elif recursive:
                names |= set(await call(self.find, each, maxdepth=maxdepth, withdirs=True))
            else:
                names.add(self._strip_protocol(each))
        if not names:
            raise tree.not_found(path)
        return sorted(names)

    @operation
    async def du(
        self,
        path: PathLike,
        total: bool = True,
        maxdepth: int | None = None,
        withdirs: bool = False,
        **kwargs: Unpack[keywords.Call],
    ) -> Any:
        maxdepth = checks.depth(maxdepth)
        store = self._store_for("du", kwargs)
        total, withdirs = checks.truth("total", total), checks.truth("withdirs", withdirs)
        found = tree.find(store, store.parse(path), maxdepth=maxdepth, fields=listing.SIZES, folders=withdirs)
        if total:
            size = 0
            async for entry in found:
                size += 0 if isinstance(entry, Directory) else entry.size
            return size
        return {name: info["size"] for name, info in (await _collected(found, withdirs, True)).items()}

    @streaming
    def walk(
        self,
        path: PathLike,
        maxdepth: int | None = None,
        topdown: bool = True,
        on_error: str | Callable[[OSError], object] = "omit",
        **kwargs: Unpack[keywords.Walk],
    ) -> Items[list[tuple[str, Any, Any]]]:
        """As fsspec's, but `on_error="omit"` omits only what does not exist."""
        maxdepth = checks.depth(maxdepth)
        store, detail = self._store_for("walk", kwargs), kwargs.get("detail", False)

        async def visit(path: ObjectPath, depth: int | None) -> Items[list[tuple[str, Any, Any]]]:
            try:
                entries = await self._with_empty_directories(path, _level(store, path, _fields(detail)))
            except OSError as error:
                if callable(on_error):
                    on_error(error)
                elif on_error == "raise" or not isinstance(error, FileNotFoundError):
                    raise
                return
            name = path.name.removesuffix("/")
            inside = {entry.name[len(name) + bool(name) :]: entry for entry in entries if isinstance(entry, Directory)}
            files = {entry.name[len(name) + 1 :]: entry for entry in entries if not isinstance(entry, Directory)}
            level = [
                {key: as_info(entry) for key, entry in kind.items()} if detail else list(kind)
                for kind in (inside, files)
            ]
            if topdown:
                yield [(name, level[0], level[1])]
            for key in level[0] if depth != 1 else ():  # which the caller may have pruned
                async for below in visit(inside[key].path, depth and depth - 1):
                    yield below
            if not topdown:
                yield [(name, level[0], level[1])]

        return visit(store.parse(path), maxdepth)

    def _store_to_ask(self, method: str, path: PathLike, given: Mapping[str, Any]) -> Store:
        """With `refresh`, the answer comes from the service even if the stat cache is on."""
        store = self._store_for(method, given)
        if given.get("refresh"):
            self.invalidate_cache(path)
        return store

    async def _lookup(self, store: Store, path: ObjectPath) -> Entry:
        try:
            return await tree.lookup(store, path)
        except FileNotFoundError:
            if path not in self._empty_directories:
                raise
            return Directory(path.as_directory())

    async def _with_empty_directories(
        self, path: ObjectPath, level: Work[list[Entry]], prefix: str = ""
    ) -> list[Entry]:
        try:
            entries = await level
        except FileNotFoundError:
            if path not in self._empty_directories:
                raise
            entries = []
        start = path.as_directory().key + prefix
        made = [folder for folder in self._empty_directories.under(path, 1) if folder.key.startswith(start)]
        if not made or any(entry.path == path for entry in entries):  # the path is a file's
            return entries
        known = {path.name.removesuffix("/"), *(entry.name for entry in entries)}
        return sorted([*entries, *(folder for folder in made if folder.name not in known)], key=lambda entry: entry.key)


async def _decoded_size(store: Store, path: ObjectPath, stored_size: int) -> int:
    """It is remembered, as DuckDB asks again and again. A generation changes only by growing."""
    if (size := _decoded_sizes.get(key := (store, path, stored_size))) is None:
        with closing(await open_reader(store, path)) as reader:
            size = await reader.size()
        if len(_decoded_sizes) >= _SIZES_KEPT:
            _decoded_sizes.clear()
        _decoded_sizes[key] = size
    return size


async def _level(store: Store, path: ObjectPath, fields: str | None) -> list[Entry]:
    """Unlike `ls`, this shows a directory that has the name of a file, since it leads to more files."""
    entries = (
        await take(tree.children(store, path.as_directory(), fields=fields), None) if path.could_be_directory else []
    )
    if not entries and not isinstance(only := await tree.lookup(store, path), Directory):
        return [only]
    return [entry for entry in entries if entry.path != path.as_directory()]


def _soft_deleted(store: Store, path: ObjectPath, *, recursive: bool, **others: object) -> Items[Entry]:
    with delaying_forks():
        from stitchfs.ops.namespace.history import History  # programs start faster without it

    if given := [name for name, value in others.items() if value]:
        raise ValueError(f"soft_deleted cannot go with {given[0]}")
    if not path.bucket:
        raise ValueError("The path must name a bucket")
    history = History(store, soft_deleted=True)
    return history.literal(path.bucket, path.key, recursive) if path.generation is None else history.named(path)


def _fields(detail: bool, versions: bool = False) -> str | None:
    return listing.EVERYTHING if detail else listing.IDENTITY if versions else listing.NAMES


async def _collected(found: Items[Entry], withdirs: bool, detail: bool, versions: bool = False) -> Any:
    by_name: dict[str, Entry] = {}
    with suppress(FileNotFoundError):
        async for entry in found:
            if not isinstance(entry, Directory):
                by_name[entry_name(entry, versions)] = entry
            elif withdirs:
                by_name.setdefault(entry.name, entry)
    names = sorted(by_name)
    return {name: as_info(by_name[name], versions) for name in names} if detail else names
