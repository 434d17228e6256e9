"""The bucket's flat names seen as files and directories."""

from __future__ import annotations

from collections.abc import AsyncIterable, Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from stitchfs.errors import failure
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.ops.namespace import listing
from stitchfs.ops.namespace.listing import EVERYTHING
from stitchfs.ops.store import Store
from stitchfs.ops.write import temporaries
from stitchfs.paths import ObjectPath
from stitchfs.runtime.iterators import Items, chain, take
from stitchfs.runtime.tasks import Work, cancel, spawn, wait_for_any

_Result = TypeVar("_Result")


@dataclass(frozen=True, slots=True)
class Directory:
    """A directory, with what is known to stand for it in the bucket."""

    path: ObjectPath  # its key is empty, or ends in a slash
    marker: ObjectInfo | None = None  # the `dir/` object, where a recursive listing met one
    hadoop_marker: ObjectInfo | None = None  # see `remnants`
    managed: bool = False

    @property
    def key(self) -> str:
        return self.path.key

    @property
    def name(self) -> str:
        return self.path.name.removesuffix("/")

    @property
    def markers(self) -> list[ObjectInfo]:
        return [marker for marker in (self.marker, self.hadoop_marker) if marker]


Entry = ObjectInfo | Directory


def not_found(path: object) -> FileNotFoundError:
    return failure(FileNotFoundError, path, "No such file or directory")


async def file_at(store: Store, path: ObjectPath) -> ObjectInfo | None:
    with suppress(FileNotFoundError):
        return await store.stat(path) if path.could_be_file else None
    return None


async def is_directory(store: Store, path: ObjectPath) -> bool:
    """Whether anything lies under the path, whether or not a file has its name too."""
    if not path.bucket:
        return True
    if not path.could_be_directory:
        return False
    directory = path.as_directory()
    query = {"delimiter": "/", "includeFoldersAsPrefixes": True, "maxResults": 1}
    query["fields"] = "items(name),prefixes,nextPageToken"
    try:
        while True:
            page = await store.bucket(directory).list_page(directory, query)
            if page.items or page.prefixes or not directory.key:
                return True
            if not page.token:
                return await _is_empty_folder(store, directory)
            query["pageToken"] = page.token
    except FileNotFoundError:
        return False


async def lookup(store: Store, path: ObjectPath) -> Entry:
    """Where a file and a directory share a name, it is the file's."""
    # A listing costs ten times a stat. Names with an extension are nearly always files, and can wait for it.
    eager = "." not in path.key.rpartition("/")[2] and not store.stats.enabled
    file, directory = await _either(store, path, partial(is_directory, store, path), eager=eager)
    if file or directory:
        return file or Directory(path.as_directory())
    raise not_found(path)


async def ls(
    store: Store,
    path: ObjectPath,
    *,
    fields: str | None = EVERYTHING,
    versions: bool = False,
    prefix: str = "",
    limit: int | None = None,
) -> list[Entry]:
    """A directory's entries in name order, from the first `limit` in the listing, or the file itself."""
    if versions and path.could_be_file and (found := await versions_of(store, path)):
        return list(found)
    inside = partial(_ls_directory, store, path, fields, versions, prefix, limit)
    file, entries = await _either(store, path, inside, eager=True)
    if file:
        return [file]
    if entries is None:
        raise not_found(path)
    files = {entry.name for entry in entries if isinstance(entry, ObjectInfo)}
    return [entry for entry in entries if isinstance(entry, ObjectInfo) or entry.name not in files]


async def children(
    store: Store, prefix: ObjectPath, *, fields: str | None = EVERYTHING, versions: bool = False
) -> Items[Entry]:
    """One level of what starts with `prefix.key`. A directory that has a marker comes first itself."""
    if not prefix.bucket:
        for name in await store.bucket(prefix).list_buckets():
            yield Directory(ObjectPath(name))
        return
    async for page in listing.pages(store, prefix, recursive=False, fields=fields, versions=versions):
        entries: list[Entry] = [Directory(item.path, item) if item.key[-1] == "/" else item for item in page.items]
        folders = [Directory(ObjectPath(prefix.bucket, key)) for key in page.prefixes]
        entries += [folder for folder in folders if not await _holds_only_temporaries(store, folder)]
        for entry in sorted(entries, key=lambda entry: entry.key) if folders else entries:
            yield entry


async def descendants(
    store: Store,
    prefix: ObjectPath,
    *,
    maxdepth: int | None = None,
    fields: str | None = EVERYTHING,
    versions: bool = False,
    match: str | None = None,
    hidden: bool = False,
    after: str = "",
) -> Items[Entry]:
    """All that starts with `prefix.key`, streamed in key order, each directory before its contents.

    If the prefix is a directory that exists, that comes first. A bucket itself is not given.
    A listing at any depth can start `after` a key.
    """
    if not prefix.bucket:
        raise ValueError("A recursive listing needs a bucket")
    if maxdepth == 1:
        root_is_due = prefix.key.endswith("/")
        async for entry in children(store, prefix, fields=fields, versions=versions):
            if root_is_due and entry.key != prefix.key:
                yield Directory(prefix)
            root_is_due = False
            yield entry
        return
    root, previous = prefix.key.rfind("/") + 1, ""
    async for page in listing.pages(
        store, prefix, recursive=True, fields=fields, match=match, versions=versions, hidden=hidden, after=after
    ):
        for entry in _with_directories(prefix, page.items, previous):
            if maxdepth is None or entry.key.count("/", root, -1) < maxdepth:
                yield entry
        previous = page.items[-1].key if page.items else previous


async def find(
    store: Store,
    path: ObjectPath,
    *,
    maxdepth: int | None = None,
    fields: str | None = EVERYTHING,
    versions: bool = False,
    hidden: bool = False,
    folders: bool = False,
    after: str = "",
) -> Items[Entry]:
    """The file of this name, then the directory of this name and all under it. Nothing, if there is neither.

    With `folders`, the empty folders of a hierarchical bucket, which no object implies, come last.
    """
    for version in await versions_of(store, path) if versions and path.could_be_file else ():
        yield version
    directory = path.as_directory()
    under = descendants(
        store, directory, maxdepth=maxdepth, fields=fields, versions=versions, hidden=hidden, after=after
    )
    file = spawn(file_at(store, path)) if path.could_be_file and path.key > after and not versions else None
    has_folders = spawn(store.has_folders(path.bucket)) if folders else None
    try:
        head = []
        try:
            head = await take(under, 1) if path.could_be_directory else []
        except FileNotFoundError:
            return
        except PermissionError:  # a role that can only get still finds a file
            if not (file and await file):
                raise
        with suppress(*[PermissionError] if head else []):
            if found := file and await file:
                yield found
        if not path.key:
            yield Directory(path)
        entries = under if head else chain([])
        if has_folders and await has_folders:
            entries = with_empty_folders(store, directory, chain(head, entries), maxdepth)
        elif head:
            yield head[0]
        async for entry in entries:
            yield entry
    finally:
        cancel(file, has_folders)


async def versions_of(store: Store, path: ObjectPath) -> list[ObjectInfo]:
    return [version async for version in named(path, children(store, path.at(None), versions=True))]


async def named(path: ObjectPath, entries: AsyncIterable[Entry]) -> Items[ObjectInfo]:
    """From a listing whose prefix is `path`: the generations of this very name, or the one that `path` has."""
    async for entry in entries:
        if entry.key != path.key:
            return
        if isinstance(entry, ObjectInfo) and path.generation in (None, entry.generation):
            yield entry


async def _either(
    store: Store, path: ObjectPath, as_directory: Callable[[], Work[_Result]], *, eager: bool
) -> tuple[ObjectInfo | None, _Result | None]:
    """Try a name as a file and as a directory, both at once if `eager`. A denial stands unless the other succeeds."""
    if not path.could_be_file:
        return None, await as_directory()
    other = spawn(as_directory()) if eager and path.could_be_directory else None
    timer = None
    try:
        try:
            file = await file_at(store, path)
        except PermissionError:
            with suppress(PermissionError):
                if (found := await (other or as_directory())) not in (None, False):
                    return None, found
            raise
        if not file:
            return None, await (other or as_directory())
        if other and not other.done:  # it is about to finish, and cancelling would cost its connection
            await wait_for_any(other, timer := spawn(store.client.clock.sleep(0.05)))
        return file, None
    finally:
        cancel(other, timer)


async def _ls_directory(
    store: Store, path: ObjectPath, fields: str | None, versions: bool, prefix: str, limit: int | None
) -> list[Entry] | None:
    if not path.could_be_directory:
        return None
    directory = path.as_directory()
    start = ObjectPath(path.bucket, directory.key + prefix)
    inside = children(store, start, fields=fields, versions=versions)
    entries = await take(inside, limit and limit + 1)  # one may be the directory's own marker
    if not entries and directory.key and not await (is_directory if prefix else _is_empty_folder)(store, directory):
        return None
    return [entry for entry in entries if entry.path != directory][:limit]


async def _is_empty_folder(store: Store, directory: ObjectPath) -> bool:
    if not await store.has_folders(directory.bucket):
        return False
    with suppress(FileNotFoundError):
        return bool(await store.bucket(directory).get_folder(directory))
    return False


async def _holds_only_temporaries(store: Store, folder: Directory) -> bool:
    """A folder that exists only because of `temp_prefix` is hidden, as its contents are."""
    if not store.options.temp_prefix.startswith(folder.key):
        return False
    return await anext(children(store, folder.path, fields=listing.NAMES), None) is None


def _with_directories(prefix: ObjectPath, found: Iterable[ObjectInfo], previous: str) -> Iterator[Entry]:
    """Names are sorted, so a directory is new exactly when the previous name was not in it."""
    root = max(len(prefix.key) - 1, 0)
    for info in found:
        key = info.key
        slash = key.rfind("/")
        if slash >= root and not previous.startswith(key[: slash + 1]):
            for end in (at + 1 for at in range(root, slash + 1) if key[at] == "/"):
                if not previous.startswith(key[:end]):
                    yield Directory(ObjectPath(prefix.bucket, key[:end]), info if end == len(key) else None)
        if slash != len(key) - 1:
            yield info
        previous = key


async def with_empty_folders(
    store: Store, directory: ObjectPath, entries: AsyncIterable[Entry], maxdepth: int | None
) -> Items[Entry]:
    implied = set()
    async for entry in entries:
        if isinstance(entry, Directory):
            implied.add(entry.key)
        yield entry
    for folder in await store.bucket(directory).list_folders(directory):
        shallow = maxdepth is None or folder.key.count("/", len(directory.key)) <= maxdepth
        if shallow and folder.key not in implied and not temporaries.is_reserved(folder.key):
            yield Directory(folder)
