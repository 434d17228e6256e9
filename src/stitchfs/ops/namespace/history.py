"""The generations that a bucket keeps beside the live ones, found by name, folder or pattern.

What was deleted cannot be looked up, and no folder need stand above it, so everything here comes from listings.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterable
from functools import reduce
from operator import attrgetter

from stitchfs import paths
from stitchfs.errors import Refused, failure
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.ops.namespace import listing, patterns, tree
from stitchfs.ops.namespace.patterns import WILDCARD
from stitchfs.ops.namespace.tree import Directory, Entry
from stitchfs.ops.store import Store
from stitchfs.paths import ObjectPath, PathLike
from stitchfs.runtime.iterators import Items, chain, take


class History:
    """The `versions` of objects (live and noncurrent), their `soft_deleted` generations, or both.

    The generations of one name come together. Temporary objects are hidden, as in any listing.
    """

    def __init__(self, store: Store, *, versions: bool = False, soft_deleted: bool = False) -> None:
        self.without_soft_delete: set[str] = set()  # the buckets that were found to have it off
        self._store = store
        self._versions = versions
        self._soft_deleted = soft_deleted

    async def find(self, path: PathLike, *, recursive: bool, whole_folder: bool = False) -> Items[Entry]:
        """What a name, a `name#generation` or a pattern stands for. A name that is found is no pattern.

        A folder brings one level, or with `recursive` all that it holds. `whole_folder` is `recursive` for a folder
        that is named, and not for one that a pattern matches.
        """
        bucket, slash, key = paths.strip_scheme(path).partition("/")
        if WILDCARD.search(bucket):
            async for candidate in tree.children(self._store, ObjectPath("")):
                if patterns.matcher(bucket)(candidate.name):
                    within = f"{candidate.name}{slash}{key}"
                    async for entry in self.find(within, recursive=recursive, whole_folder=whole_folder):
                        yield entry
            return
        if not bucket:
            raise ValueError("The path must name a bucket")
        readings = [self.literal(bucket, key, recursive or whole_folder)]
        name, generation = paths.split_generation(key)
        if generation and (generation >= paths.SMALLEST_GENERATION or self._store.options.version_aware):
            pinned = self.named(paths.checked(bucket, name, generation))
            readings = [*readings, pinned] if len(key.encode()) <= paths.MAX_KEY_BYTES else [pinned]
        elif WILDCARD.search(key):
            readings.append(self._matching(bucket, key, recursive))
        for reading in readings:
            if head := await take(reading, 1):
                async for entry in chain(head, reading):
                    yield entry
                return

    def named(self, path: ObjectPath) -> Items[ObjectInfo]:
        return tree.named(path, self._under(path.at(None), recursive=False))

    async def literal(self, bucket: str, key: str, recursive: bool) -> Items[Entry]:
        """The generations of this very name, and what the folder of that name holds."""
        path = paths.checked(bucket, key)
        if path.could_be_file:
            async for version in self.named(path):
                yield version
        if path.could_be_directory:
            async for entry in self._under(path.as_directory(), recursive=recursive):
                yield entry

    async def _matching(self, bucket: str, key: str, recursive: bool) -> Items[Entry]:
        folder = await self._literal_folder(bucket, key)
        pattern, only_folders = key[len(folder) :].removesuffix("/"), key.endswith("/")
        magic = WILDCARD.search(key, len(folder))
        prefix = ObjectPath(bucket, key[: magic.start()] if magic else folder + pattern)
        match, shown = patterns.matcher(pattern), None
        async for entry in self._under(prefix, recursive=recursive or patterns.depth(pattern, None) != 1):
            name = entry.key[len(folder) :]
            if isinstance(entry, ObjectInfo) and not only_folders and match(name):
                yield entry
            elif end := next((at + 1 for at, char in enumerate(name) if char == "/" and match(name[:at])), 0):
                if recursive:
                    yield entry
                elif shown != name[:end]:
                    shown = name[:end]
                    yield Directory(ObjectPath(bucket, folder + shown))

    async def _literal_folder(self, bucket: str, pattern: str) -> str:
        folder = ""
        for part in pattern.removesuffix("/").split("/")[:-1]:
            if WILDCARD.search(part):
                inside = self._under(ObjectPath(bucket, f"{folder}{part}/"), recursive=False)
                if not part.strip("*") or await anext(inside, None) is None:
                    break
            folder += f"{part}/"
        return folder

    def _under(self, prefix: ObjectPath, *, recursive: bool) -> Items[Entry]:
        listings = [self._listed(prefix, recursive, soft_deleted=False)] if self._versions else []
        listings += [self._listed_soft_deleted(prefix, recursive)] if self._soft_deleted else []
        return reduce(_merged, listings)

    async def _listed_soft_deleted(self, prefix: ObjectPath, recursive: bool) -> Items[Entry]:
        if prefix.bucket in self.without_soft_delete:
            return
        try:
            async for entry in self._listed(prefix, recursive, soft_deleted=True):
                if isinstance(entry, Directory) or entry.soft_deleted:  # some servers ignore the parameter
                    yield entry
        except Refused as error:
            if error.status != 400 or "soft delete policy" not in str(error.strerror).lower():
                raise
            if not self._versions:
                raise failure(OSError, prefix, "The bucket has soft delete off") from None
            self.without_soft_delete.add(prefix.bucket)

    async def _listed(self, prefix: ObjectPath, recursive: bool, *, soft_deleted: bool) -> Items[Entry]:
        pages = listing.pages(
            self._store, prefix, recursive=recursive, versions=not soft_deleted, soft_deleted=soft_deleted
        )
        async for page in pages:
            folders: Iterable[Entry] = (Directory(ObjectPath(prefix.bucket, key)) for key in page.prefixes)
            for entry in heapq.merge(page.items, folders, key=attrgetter("key")):
                yield entry


async def _merged(left: Items[Entry], right: Items[Entry]) -> Items[Entry]:
    """Two listings as one, in key order."""
    waiting = await anext(right, None)
    async for entry in left:
        while waiting and waiting.key < entry.key:
            yield waiting
            waiting = await anext(right, None)
        yield entry
    async for entry in chain([waiting] if waiting else [], right):
        yield entry
