"""What is there: info, ls, find, walk, glob, du. Only a 404 means absent; a denial is raised."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from stitchfs.files.info import Info, as_info, entry_name
from stitchfs.filesystem.base import Base, as_list, check_depth
from stitchfs.gcs.json import buckets
from stitchfs.ops.namespace import globbing, listing, tree
from stitchfs.ops.namespace.tree import Directory, Entry
from stitchfs.ops.store import Store
from stitchfs.paths import ObjectPath, PathLike
from stitchfs.runtime.tasks import FILES


class BrowsingMethods(Base):
    def info(self, path: PathLike, generation: Any = None, **kwargs: Any) -> Info:
        store = self._call("info", kwargs)
        entry = tree.lookup(store, store.parse(path, generation))
        if entry.name and not entry.key:
            with suppress(FileNotFoundError, PermissionError):  # most roles may list a bucket but not see its settings
                return as_info(entry) | buckets.get(store.api, entry.name)
        return as_info(entry)

    def exists(self, path: PathLike, generation: Any = None, **kwargs: Any) -> bool:
        store = self._call("exists", kwargs)
        with suppress(FileNotFoundError):
            return bool(tree.lookup(store, store.parse(path, generation)))
        return False

    def isfile(self, path: PathLike) -> bool:
        return tree.file_at(self._store, self._store.parse(path)) is not None

    def isdir(self, path: PathLike) -> bool:
        with suppress(FileNotFoundError):
            return isinstance(tree.lookup(self._store, self._store.parse(path)), Directory)
        return False

    def sizes(self, paths: Iterable[PathLike], batch_size: int | None = None) -> list[int]:
        return FILES.gather(self.size, list(paths), self._jobs({"batch_size": batch_size}))

    def ls(
        self, path: PathLike, detail: bool = False, prefix: str = "", versions: bool = False, **kwargs: Any
    ) -> list[Any]:
        store = self._call("ls", kwargs)
        parsed = store.parse(path)
        store.parse(parsed.name + prefix)
        entries = tree.ls(store, parsed, fields=_fields(detail, versions), versions=versions, prefix=prefix)
        pinned = versions or parsed.generation is not None
        return [(as_info if detail else entry_name)(entry, pinned) for entry in entries]

    @property
    def buckets(self) -> list[str]:
        return self.ls("")

    def find(
        self,
        path: PathLike,
        maxdepth: int | None = None,
        withdirs: bool = False,
        detail: bool = False,
        prefix: str = "",
        versions: bool = False,
        **kwargs: Any,
    ) -> Any:
        check_depth(maxdepth)
        store = self._call("find", kwargs, ["on_error"])  # fsspec hands it to `walk`; here a denial always raises
        parsed = store.parse(path)
        fields = _fields(detail, versions)
        found: Iterable[Entry]
        if prefix:
            start = store.parse(f"{parsed.bucket}/{parsed.as_directory().key}{prefix}")
            found = tree.descendants(store, start, maxdepth=maxdepth, fields=fields, versions=versions)
        else:
            found = tree.find(store, parsed, maxdepth=maxdepth, fields=fields, versions=versions, folders=withdirs)
        return _collected(found, withdirs, detail, versions or parsed.generation is not None)

    def glob(self, path: PathLike, maxdepth: int | None = None, **kwargs: Any) -> Any:
        check_depth(maxdepth)
        store, detail = self._call("glob", kwargs, ["detail", "withdirs", "versions"]), kwargs.get("detail", False)
        withdirs, versions = kwargs.get("withdirs", True), kwargs.get("versions", False)
        pinned = versions or globbing.is_version(store, path)
        fields = _fields(detail, pinned)
        found = globbing.glob(store, path, maxdepth=maxdepth, fields=fields, versions=versions, folders=withdirs)
        return _collected(found, withdirs, detail, pinned)

    def expand_path(
        self,
        path: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        assume_literal: bool = False,
        **kwargs: Any,
    ) -> list[str]:
        check_depth(maxdepth)
        store, names = self._store, set()
        for each in as_list(path):
            if not assume_literal and globbing.is_pattern(store, each):
                found = globbing.expand_pattern(
                    store, each, recursive=recursive, maxdepth=maxdepth, fields=listing.NAMES
                )
                names |= {entry.name for entry in found}
            elif recursive:
                names |= set(self.find(each, maxdepth=maxdepth, withdirs=True))
            else:
                names.add(self._strip_protocol(each))
        if not names:
            raise tree.not_found(path)
        return sorted(names)

    def du(
        self,
        path: PathLike,
        total: bool = True,
        maxdepth: int | None = None,
        withdirs: bool = False,
        **kwargs: Any,
    ) -> Any:
        check_depth(maxdepth)
        store = self._call("du", kwargs)
        found = tree.find(store, store.parse(path), maxdepth=maxdepth, fields=listing.SIZES, folders=withdirs)
        if total:
            return sum(entry.size for entry in found if not isinstance(entry, Directory))
        return {name: info["size"] for name, info in _collected(found, withdirs, True).items()}

    def walk(
        self,
        path: PathLike,
        maxdepth: int | None = None,
        topdown: bool = True,
        on_error: str | Callable[[OSError], object] = "omit",
        **kwargs: Any,
    ) -> Iterator[tuple[str, Any, Any]]:
        """As fsspec's, but `on_error="omit"` omits only what does not exist."""
        check_depth(maxdepth)
        store, detail = self._call("walk", kwargs, ["detail"]), kwargs.get("detail", False)

        def visit(path: ObjectPath, depth: int | None) -> Iterator[tuple[str, Any, Any]]:
            try:
                entries = _level(store, path, _fields(detail))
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
                yield name, level[0], level[1]
            for key in level[0] if depth != 1 else ():  # which the caller may have pruned
                yield from visit(inside[key].path, depth and depth - 1)
            if not topdown:
                yield name, level[0], level[1]

        return visit(store.parse(path), maxdepth)


def _level(store: Store, path: ObjectPath, fields: str | None) -> list[Entry]:
    """Unlike `ls`, this shows a directory that has the name of a file, since it leads to more files."""
    entries = list(tree.children(store, path.as_directory(), fields=fields)) if path.could_be_directory else []
    if not entries and not isinstance(only := tree.lookup(store, path), Directory):
        return [only]
    return [entry for entry in entries if entry.path != path.as_directory()]


def _fields(detail: bool, versions: bool = False) -> str | None:
    return listing.EVERYTHING if detail else listing.IDENTITY if versions else listing.NAMES


def _collected(found: Iterable[Entry], withdirs: bool, detail: bool, versions: bool = False) -> Any:
    by_name: dict[str, Entry] = {}
    with suppress(FileNotFoundError):
        for entry in found:
            if not isinstance(entry, Directory):
                by_name[entry_name(entry, versions)] = entry
            elif withdirs:
                by_name.setdefault(entry.name, entry)
    names = sorted(by_name)
    return {name: as_info(by_name[name], versions) for name in names} if detail else names
