"""What keeps a directory in existence after its objects have gone: managed folders, and Hadoop's marker.

A listing of the directory shows neither, so a removal asks for them at the same time as it lists.
"""

from __future__ import annotations

import logging
from contextlib import closing, suppress
from dataclasses import replace

from stitchfs.gcs.resources import ObjectInfo
from stitchfs.ops.namespace import tree
from stitchfs.ops.namespace.tree import Directory, Entry
from stitchfs.ops.store import Store
from stitchfs.paths import ObjectPath, checked
from stitchfs.runtime.iterators import Items
from stitchfs.runtime.tasks import cancel, spawn

logger = logging.getLogger("stitchfs")

HADOOP_SUFFIX = "_$folder$"


def marked_by(info: ObjectInfo) -> Directory | None:
    """The directory `dir/`, if this is the empty `dir_$folder$` with which Hadoop marks it."""
    name = info.key.removesuffix(HADOOP_SUFFIX)
    if name == info.key or info.size or not name.rpartition("/")[2]:
        return None
    return Directory(ObjectPath(info.path.bucket, name + "/"), hadoop_marker=info)


class Remnants:
    """The remnants of one directory and of those under it. The requests start at once."""

    def __init__(self, store: Store, directory: ObjectPath) -> None:
        self._bucket = store.bucket(directory)
        self._directory = directory
        self.managed = spawn(self._list_managed())
        self._marker = spawn(self._stat_marker())

    async def added_to(self, entry: Directory) -> Directory:
        marker = await self._marker if entry.path == self._directory else None
        return replace(entry, hadoop_marker=marker, managed=entry.key in await self.managed)

    def close(self) -> None:
        cancel(self.managed, self._marker)

    async def _list_managed(self) -> set[str]:
        try:
            return {folder.key for folder in await self._bucket.list_folders(self._directory, managed=True)}
        except PermissionError as error:
            logger.debug("Managed folders cannot be listed: %s", error)  # most roles that lack this meet none
            return set()

    async def _stat_marker(self) -> ObjectInfo | None:
        bucket, name = self._directory.bucket, self._directory.key.removesuffix("/")
        with suppress(FileNotFoundError, PermissionError, ValueError):  # the last, for a name too long to have one
            info = name and await self._bucket.stat(checked(bucket, name + HADOOP_SUFFIX))
            return info if info and marked_by(info) else None
        return None


async def find(store: Store, path: ObjectPath, *, fields: str | None, hidden: bool = False) -> Items[Entry]:
    """As `tree.find`, for a tree that is to be removed. Empty folders of either kind come last."""
    entries = tree.find(store, path, fields=fields, hidden=hidden, folders=True)
    if not path.could_be_directory:
        async for entry in entries:
            yield entry
        return
    root, seen = path.as_directory(), set()
    with closing(Remnants(store, root)) as remnants:
        async for entry in entries:
            if isinstance(entry, Directory):
                entry = await remnants.added_to(entry)
                if entry.managed or entry.path == root:
                    seen.add(entry.key)
            yield entry
        top, managed = await remnants.added_to(Directory(root)), await remnants.managed
        if root.key not in seen and (top.hadoop_marker or managed):
            yield top
        for key in sorted(managed - seen - {root.key}):
            yield Directory(ObjectPath(root.bucket, key), managed=True)


async def remove_managed_folder(store: Store, folder: ObjectPath) -> None:
    """As in gcloud, a role that may not do this is only warned."""
    try:
        with suppress(FileNotFoundError):
            await store.bucket(folder).delete_folder(folder, managed=True)
    except PermissionError as error:
        logger.warning("The managed folder %r stays: %s", str(folder), error.strerror)
