"""Making and removing directories: marker objects, real folders where a bucket has them, and buckets."""

from __future__ import annotations

import errno
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

from stitchfs.errors import Refused, failure
from stitchfs.gcs.resources import Attempts, Destination, Json, ObjectInfo
from stitchfs.http.payload import Payload
from stitchfs.ops.namespace import listing, remnants, tree
from stitchfs.ops.namespace.tree import Directory
from stitchfs.ops.store import Store
from stitchfs.ops.write import committing, deleting, temporaries
from stitchfs.paths import ObjectPath, checked


async def make(store: Store, path: ObjectPath) -> None:
    with suppress(FileNotFoundError, PermissionError):  # a role that can only create finds out below
        await tree.lookup(store, ObjectPath(path.bucket, path.key.removesuffix("/")))
        raise failure(FileExistsError, path, "File exists")
    if not await mark(store, path):
        raise failure(FileExistsError, path, "File exists")


async def mark(store: Store, path: ObjectPath) -> bool:
    """Make a directory exist even while it is empty. Returns whether this call made it."""
    directory = checked(path.bucket, path.as_directory().key)
    to = Destination(directory, if_generation=0)
    try:
        if await store.has_folders(path.bucket):
            await store.bucket(directory).create_folder(directory)
        else:
            await committing.commit(store, to, store.bucket(directory).insert(to, Payload()))
    except FileExistsError:
        return False
    return True


async def remove(store: Store, path: ObjectPath) -> None:
    """Remove an empty directory, whatever stands for it."""
    directory = path.as_directory()
    with closing(remnants.Remnants(store, directory)) as known:
        found = await known.added_to(Directory(directory, await _marker_if_empty(store, path)))
    try:
        await _remove(store, found)
    except FileNotFoundError:
        if await tree.file_at(store, path):
            raise failure(NotADirectoryError, path, "Not a directory") from None
        raise


async def prune(store: Store, directory: Directory) -> None:
    """Remove a directory that was listed, if it is empty by now."""
    path = directory.path
    if path.key and (directory.markers or directory.managed or await store.has_folders(path.bucket)):
        try:
            await _remove(store, replace(directory, marker=await _marker_if_empty(store, path)))
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.ENOENT):
                raise


async def remove_folder(store: Store, directory: Directory) -> None:
    """The managed folder goes first, since it would block the removal of the hierarchical one."""
    try:
        if directory.managed:
            await remnants.remove_managed_folder(store, directory.path)
        if await store.has_folders(directory.path.bucket):
            with suppress(*[FileNotFoundError] if directory.markers else []):
                await store.bucket(directory.path).delete_folder(directory.path)
    except Refused as error:
        raise (not_empty(directory.path) if error.status == 409 else error) from None


async def _marker_if_empty(store: Store, path: ObjectPath) -> ObjectInfo | None:
    directory, marker = path.as_directory(), None
    async for entry in tree.children(store, directory, fields=listing.IDENTITY):
        if entry.path != directory or not isinstance(entry, Directory):
            raise not_empty(path)
        marker = entry.marker
    return marker


async def _remove(store: Store, directory: Directory) -> None:
    if not (directory.markers or directory.managed or await store.has_folders(directory.path.bucket)):
        raise tree.not_found(directory.path)
    for marker in directory.markers:
        with suppress(FileNotFoundError):  # a move may have taken it as an object
            await deleting.delete(store, marker.path, marker.generation)
        store.forget(marker.path)
    await remove_folder(store, directory)


async def rename(store: Store, source: ObjectPath, target: ObjectPath) -> bool:
    """Rename a real folder atomically. Returns False, with nothing moved, where that cannot be done."""
    source, target = source.as_directory(), target.as_directory()
    if source.bucket != target.bucket or not (source.key and target.key) or not await store.has_folders(source.bucket):
        return False
    if parent := target.key[:-1].rpartition("/")[0]:
        await mark(store, ObjectPath(target.bucket, parent))
    attempts = Attempts()
    try:
        await store.bucket(source).rename_folder(source, target, attempts)
    except (FileNotFoundError, PermissionError, Refused):
        # If our first request did it, its resend finds no source.
        return (
            attempts.maybe_committed
            and not await tree.is_directory(store, source)
            and await tree.is_directory(store, target)
        )
    finally:
        store.forget(source)
        store.forget(target)
    return True


def bucket_request(given: Mapping[str, Any]) -> tuple[Json, Json]:
    """The fields and query of a new bucket, from options under gcsfs's names."""
    folders, placement = given.get("enable_hierarchical_namespace"), given.get("placement")
    uniform = folders or given.get("uniform_access")  # folders require it
    fields = {
        "location": given.get("location"),
        "storageClass": given.get("storage_class"),
        "versioning": given.get("enable_versioning") and {"enabled": True},
        "hierarchicalNamespace": folders and {"enabled": True},
        "iamConfiguration": given.get("iam_configuration")
        or (uniform and {"uniformBucketLevelAccess": {"enabled": True}}),
        "customPlacementConfig": placement and {"dataLocations": placement},
    }
    query = {
        "predefinedAcl": given.get("acl"),
        "predefinedDefaultObjectAcl": given.get("default_acl"),
        "enableObjectRetention": given.get("enable_object_retention") or None,
    }
    return {name: value for name, value in fields.items() if value}, query


async def make_bucket(store: Store, bucket: str, fields: Json, query: Json, *, dry_run: bool = False) -> None:
    path = ObjectPath(bucket)
    # Libraries call mkdir on the parent of whatever they write, with roles that cannot make buckets.
    with suppress(PermissionError):
        if await tree.is_directory(store, path):
            raise failure(FileExistsError, path, "The bucket already exists")
    if not dry_run:
        store.forget(path)
        default = {"location": location} if (location := store.options.default_location) else {}
        await store.bucket(path).create(default | fields, query)


async def remove_bucket(store: Store, bucket: str) -> None:
    path = ObjectPath(bucket)
    if await store.has_folders(bucket):  # the folder of temporaries outlives them
        with suppress(OSError):
            await store.bucket(path).delete_folder(ObjectPath(bucket, store.options.temp_prefix + temporaries.FOLDER))
    store.forget(path)
    try:
        await store.bucket(path).remove()
    except Refused as error:
        raise (not_empty(path) if error.status == 409 else error) from None


def not_empty(path: ObjectPath) -> OSError:
    return failure(OSError, path, "Directory not empty", errno.ENOTEMPTY)
