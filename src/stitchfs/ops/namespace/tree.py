"""The bucket's flat names seen as files and directories."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, takewhile
from typing import TypeVar

from stitchfs.errors import failure
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.ops.namespace import listing
from stitchfs.ops.namespace.listing import EVERYTHING
from stitchfs.ops.store import Store
from stitchfs.ops.write import temporaries
from stitchfs.paths import ObjectPath
from stitchfs.runtime.tasks import block_on, wait_briefly
from stitchfs.runtime.threads import in_thread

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


def file_at(store: Store, path: ObjectPath) -> ObjectInfo | None:
    with suppress(FileNotFoundError):
        return block_on(store.stat(path)) if path.could_be_file else None
    return None


def is_directory(store: Store, path: ObjectPath) -> bool:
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
            page = block_on(store.bucket(directory).list_page(directory, query))
            if page.items or page.prefixes or not directory.key:
                return True
            if not page.token:
                return _is_empty_folder(store, directory)
            query["pageToken"] = page.token
    except FileNotFoundError:
        return False


def lookup(store: Store, path: ObjectPath) -> Entry:
    """Where a file and a directory share a name, it is the file's."""
    # A listing costs ten times a stat. Names with an extension are nearly always files, and can wait for it.
    eager = "." not in path.key.rpartition("/")[2] and not store.stats.enabled
    file, directory = _either(store, path, partial(is_directory, store, path), eager=eager)
    if file or directory:
        return file or Directory(path.as_directory())
    raise not_found(path)


def ls(
    store: Store,
    path: ObjectPath,
    *,
    fields: str | None = EVERYTHING,
    versions: bool = False,
    prefix: str = "",
    limit: int | None = None,
) -> list[Entry]:
    """A directory's entries in name order, from the first `limit` in the listing, or the file itself."""
    if versions and path.could_be_file and (found := versions_of(store, path)):
        return list(found)
    inside = partial(_ls_directory, store, path, fields, versions, prefix, limit)
    file, entries = _either(store, path, inside, eager=True)
    if file:
        return [file]
    if entries is None:
        raise not_found(path)
    files = {entry.name for entry in entries if isinstance(entry, ObjectInfo)}
    return [entry for entry in entries if isinstance(entry, ObjectInfo) or entry.name not in files]


def children(
    store: Store, prefix: ObjectPath, *, fields: str | None = EVERYTHING, versions: bool = False
) -> Generator[Entry, None, None]:
    """One level of what starts with `prefix.key`. A directory that has a marker comes first itself."""
    if not prefix.bucket:
        yield from (Directory(ObjectPath(name)) for name in block_on(store.bucket(prefix).list_buckets()))
        return
    for page in listing.pages(store, prefix, recursive=False, fields=fields, versions=versions):
        entries: list[Entry] = [Directory(item.path, item) if item.key[-1] == "/" else item for item in page.items]
        folders = [Directory(ObjectPath(prefix.bucket, key)) for key in page.prefixes]
        entries += [folder for folder in folders if not _holds_only_temporaries(store, folder)]
        yield from sorted(entries, key=lambda entry: entry.key) if folders else entries


def descendants(
    store: Store,
    prefix: ObjectPath,
    *,
    maxdepth: int | None = None,
    fields: str | None = EVERYTHING,
    versions: bool = False,
    match: str | None = None,
    hidden: bool = False,
    after: str = "",
) -> Generator[Entry, None, None]:
    """All that starts with `prefix.key`, streamed in key order, each directory before its contents.

    If the prefix is a directory that exists, that comes first. A bucket itself is not given.
    A listing at any depth can start `after` a key.
    """
    if not prefix.bucket:
        raise ValueError("A recursive listing needs a bucket")
    if maxdepth == 1:
        yield from _with_root(prefix, children(store, prefix, fields=fields, versions=versions))
        return
    found = listing.objects_under(
        store, prefix, fields=fields, match=match, versions=versions, hidden=hidden, after=after
    )
    root = prefix.key.rfind("/") + 1
    with closing(found):
        for entry in _with_directories(prefix, found):
            if maxdepth is None or entry.key.count("/", root, -1) < maxdepth:
                yield entry


def find(
    store: Store,
    path: ObjectPath,
    *,
    maxdepth: int | None = None,
    fields: str | None = EVERYTHING,
    versions: bool = False,
    hidden: bool = False,
    folders: bool = False,
    after: str = "",
) -> Generator[Entry, None, None]:
    """The file of this name, then the directory of this name and all under it. Nothing, if there is neither.

    With `folders`, the empty folders of a hierarchical bucket, which no object implies, come last.
    """
    if versions and path.could_be_file:
        yield from versions_of(store, path)
    directory = path.as_directory()
    under = descendants(
        store, directory, maxdepth=maxdepth, fields=fields, versions=versions, hidden=hidden, after=after
    )
    with closing(under):
        first = partial(next, under, None) if path.could_be_directory else lambda: None
        file = in_thread(file_at, store, path) if path.could_be_file and path.key > after and not versions else None
        kind = in_thread(store.has_folders, path.bucket) if folders else None
        head = None
        try:
            head = first()
        except FileNotFoundError:
            return
        except PermissionError:  # a role that can only get still finds a file
            if not (file and block_on(file)):
                raise
        with suppress(*[PermissionError] if head else []):
            if found := file and block_on(file):
                yield found
        if not path.key:
            yield Directory(path)
        entries = chain([head], under) if head else iter(())
        yield from (with_empty_folders(store, directory, entries, maxdepth) if kind and block_on(kind) else entries)


def versions_of(store: Store, path: ObjectPath) -> list[ObjectInfo]:
    same_name = children(store, path.at(None), versions=True)
    with closing(same_name):
        found = takewhile(lambda entry: entry.key == path.key, same_name)
        return [e for e in found if isinstance(e, ObjectInfo) and path.generation in (None, e.generation)]


def _either(
    store: Store, path: ObjectPath, as_directory: Callable[[], _Result], *, eager: bool
) -> tuple[ObjectInfo | None, _Result | None]:
    """Try a name as a file and as a directory. A denial stands unless the other reading finds something."""
    if not path.could_be_file:
        return None, as_directory()
    other = in_thread(as_directory) if eager and path.could_be_directory else None
    try:
        try:
            file = file_at(store, path)
        except PermissionError:
            with suppress(PermissionError):
                found = block_on(other) if other else as_directory()
                if found not in (None, False):
                    return None, found
            raise
        if file:
            if other:
                wait_briefly(other, 0.05)  # it is about to finish, and cancelling would cost its connection
            return file, None
        return None, block_on(other) if other else as_directory()
    finally:
        if other:
            other.cancel()


def _ls_directory(
    store: Store, path: ObjectPath, fields: str | None, versions: bool, prefix: str, limit: int | None
) -> list[Entry] | None:
    if not path.could_be_directory:
        return None
    directory = path.as_directory()
    start = ObjectPath(path.bucket, directory.key + prefix)
    with closing(children(store, start, fields=fields, versions=versions)) as inside:
        entries = list(islice(inside, limit and limit + 1))  # one may be the directory's own marker
    if not entries and directory.key and not (is_directory if prefix else _is_empty_folder)(store, directory):
        return None
    return [entry for entry in entries if entry.path != directory][:limit]


def _is_empty_folder(store: Store, directory: ObjectPath) -> bool:
    if not store.has_folders(directory.bucket):
        return False
    with suppress(FileNotFoundError):
        return bool(block_on(store.bucket(directory).get_folder(directory)))
    return False


def _holds_only_temporaries(store: Store, folder: Directory) -> bool:
    """A folder that `temp_prefix` alone has brought into being is as hidden as what it holds."""
    if not store.options.temp_prefix.startswith(folder.key):
        return False
    with closing(children(store, folder.path, fields=listing.NAMES)) as inside:
        return next(inside, None) is None


def _with_root(prefix: ObjectPath, entries: Iterable[Entry]) -> Iterator[Entry]:
    missing = prefix.key.endswith("/")
    for entry in entries:
        if missing and entry.key != prefix.key:
            yield Directory(prefix)
        missing = False
        yield entry


def _with_directories(prefix: ObjectPath, found: Iterable[ObjectInfo]) -> Iterator[Entry]:
    """Names are sorted, so a directory is new exactly when the previous name was not in it."""
    previous, root = "", max(len(prefix.key) - 1, 0)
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


def with_empty_folders(
    store: Store, directory: ObjectPath, entries: Iterable[Entry], maxdepth: int | None
) -> Iterator[Entry]:
    implied = set()
    for entry in entries:
        if isinstance(entry, Directory):
            implied.add(entry.key)
        yield entry
    for folder in block_on(store.bucket(directory).list_folders(directory)):
        shallow = maxdepth is None or folder.key.count("/", len(directory.key)) <= maxdepth
        if shallow and folder.key not in implied and not temporaries.is_reserved(folder.key):
            yield Directory(folder)
