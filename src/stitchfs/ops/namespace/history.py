"""The generations that a bucket keeps beside the live ones, found by name, folder or pattern.

What was deleted cannot be looked up, and no folder need stand above it, so everything here comes from listings.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain, takewhile
from operator import attrgetter

from stitchfs import paths
from stitchfs.errors import Refused, failure
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.ops.namespace import listing, patterns, tree
from stitchfs.ops.namespace.patterns import WILDCARD
from stitchfs.ops.namespace.tree import Directory, Entry
from stitchfs.ops.store import Store
from stitchfs.paths import ObjectPath, PathLike

_by_key = attrgetter("key")


class History:
    """The `versions` of objects (live and noncurrent), their `soft_deleted` generations, or both.

    The generations of one name come together. Temporary objects are hidden, as in any listing.
    """

    def __init__(self, store: Store, *, versions: bool = False, soft_deleted: bool = False) -> None:
        self.without_soft_delete: set[str] = set()  # the buckets that were found to have it off
        self._store = store
        self._versions = versions
        self._soft_deleted = soft_deleted

    def find(self, path: PathLike, *, recursive: bool, whole_folder: bool = False) -> Iterator[Entry]:
        """What a name, a `name#generation` or a pattern stands for. A name that is known means itself.

        A folder brings one level, or with `recursive` all that it holds. `whole_folder` is `recursive` for a folder
        that is named, and not for one that a pattern matches.
        """
        bucket, slash, key = paths.strip_scheme(path).partition("/")
        if WILDCARD.search(bucket):
            names = (entry.name for entry in tree.children(self._store, ObjectPath("")))
            for name in filter(patterns.matcher(bucket), names):
                yield from self.find(f"{name}{slash}{key}", recursive=recursive, whole_folder=whole_folder)
            return
        if not bucket:
            raise ValueError("The path must name a bucket")
        readings: list[Callable[[], Iterator[Entry]]] = [partial(self.literal, bucket, key, recursive or whole_folder)]
        name, generation = paths.split_generation(key)
        if generation and (generation >= paths.SMALLEST_GENERATION or self._store.options.version_aware):
            pinned = partial(self.named, paths.checked(bucket, name, generation))
            readings = [*readings, pinned] if len(key.encode()) <= paths.MAX_KEY_BYTES else [pinned]
        elif WILDCARD.search(key):
            readings.append(partial(self._matching, bucket, key, recursive))
        for reading in readings:
            if first := next(found := reading(), None):
                yield from chain([first], found)
                return

    def named(self, path: ObjectPath) -> Iterator[ObjectInfo]:
        """The generations of this very name, or the one that `path` has."""
        with closing(self._under(path.at(None), recursive=False)) as entries:
            for entry in takewhile(lambda entry: entry.key == path.key, entries):
                if isinstance(entry, ObjectInfo) and path.generation in (None, entry.generation):
                    yield entry

    def literal(self, bucket: str, key: str, recursive: bool) -> Iterator[Entry]:
        """The generations of this very name, and what the folder of that name holds."""
        path = paths.checked(bucket, key)
        if path.could_be_file:
            yield from self.named(path)
        if path.could_be_directory:
            yield from self._under(path.as_directory(), recursive=recursive)

    def _matching(self, bucket: str, key: str, recursive: bool) -> Iterator[Entry]:
        folder = self._literal_folder(bucket, key)
        pattern, only_folders = key[len(folder) :].removesuffix("/"), key.endswith("/")
        magic = WILDCARD.search(key, len(folder))
        prefix = ObjectPath(bucket, key[: magic.start()] if magic else folder + pattern)
        match, shown = patterns.matcher(pattern), None
        for entry in self._under(prefix, recursive=recursive or patterns.depth(pattern, None) != 1):
            name = entry.key[len(folder) :]
            if isinstance(entry, ObjectInfo) and not only_folders and match(name):
                yield entry
            elif end := next((at + 1 for at, char in enumerate(name) if char == "/" and match(name[:at])), 0):
                if recursive:
                    yield entry
                elif shown != name[:end]:
                    shown = name[:end]
                    yield Directory(ObjectPath(bucket, folder + shown))

    def _literal_folder(self, bucket: str, pattern: str) -> str:
        folder = ""
        for part in pattern.removesuffix("/").split("/")[:-1]:
            if WILDCARD.search(part):
                with closing(self._under(ObjectPath(bucket, f"{folder}{part}/"), recursive=False)) as inside:
                    if not (part.strip("*") and next(inside, None)):
                        break
            folder += f"{part}/"
        return folder

    def _under(self, prefix: ObjectPath, *, recursive: bool) -> Generator[Entry, None, None]:
        listings = [self._listed(prefix, recursive, soft_deleted=False)] if self._versions else []
        listings += [self._listed_soft_deleted(prefix, recursive)] if self._soft_deleted else []
        yield from heapq.merge(*listings, key=_by_key)

    def _listed_soft_deleted(self, prefix: ObjectPath, recursive: bool) -> Iterator[Entry]:
        if prefix.bucket in self.without_soft_delete:
            return
        try:
            for entry in self._listed(prefix, recursive, soft_deleted=True):
                if isinstance(entry, Directory) or entry.soft_deleted:  # some servers ignore the parameter
                    yield entry
        except Refused as error:
            if error.status != 400 or "soft delete policy" not in str(error.strerror).lower():
                raise
            if not self._versions:
                raise failure(OSError, prefix, "The bucket has soft delete off") from None
            self.without_soft_delete.add(prefix.bucket)

    def _listed(self, prefix: ObjectPath, recursive: bool, *, soft_deleted: bool) -> Iterator[Entry]:
        pages = listing.pages(
            self._store, prefix, recursive=recursive, versions=not soft_deleted, soft_deleted=soft_deleted
        )
        for page in pages:
            folders: Iterable[Entry] = (Directory(ObjectPath(prefix.bucket, key)) for key in page.prefixes)
            yield from heapq.merge(page.items, folders, key=_by_key)
