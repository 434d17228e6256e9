"""Copying, moving and concatenating objects inside the service."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from stitchfs.errors import ChecksumError, ConflictError, Refused, failure
from stitchfs.gcs.bucket import CannotCopy, changed
from stitchfs.gcs.resources import Destination, ObjectInfo
from stitchfs.ops.store import Store
from stitchfs.ops.write import commits, committing, deleting, destinations, outcome, upload
from stitchfs.ops.write.outcome import Outcome, Write
from stitchfs.options import WriteOptions
from stitchfs.paths import ObjectPath


async def copy(
    store: Store, source: ObjectInfo | ObjectPath, target: ObjectPath, options: WriteOptions, *, moving: bool = False
) -> ObjectInfo:
    """An `ObjectInfo` is copied as that generation, and the result is checked against it.

    A copy is a new object, with its bucket's defaults. But one onto itself, or for `moving` within a bucket, stands
    for the source, and keeps its ACL, key and class.
    """
    listed = await committing.with_checksum(store, source) if isinstance(source, ObjectInfo) else None
    path = source.pinned if isinstance(source, ObjectInfo) else source
    if target.generation is not None or not path.is_directory:  # a marker is copied as a marker
        destinations.writable(target)
    fields, condition, metageneration = {}, options.if_generation_match, None
    in_place = path.at(None) == target
    same_object = in_place or (moving and path.bucket == target.bucket)
    try:
        if same_object or options.fields or condition is not None:  # sending any field replaces them all
            listed = await store.bucket(path).stat(path)
            path, fields = listed.pinned, listed.settable_fields()
            fields.pop("storageClass", None)  # as without fields: the destination bucket's
            fields |= {**options.fields, "metadata": listed.metadata | options.fields.get("metadata", {})}
            if in_place and not listed.deleted and condition in (None, listed.generation):
                # The precondition pins the source too, so a change meanwhile is a conflict and is not undone.
                path, condition, metageneration = target, listed.generation, listed.metageneration
        if condition is not None:
            fields["metadata"] = commits.recorded(fields["metadata"], condition, commits.new_replacement_id())
        to = Destination(target, fields, options.kms_key_name, options.acl, condition, metageneration)
        if listed and same_object:
            to = destinations.inheriting(to, listed, store.client.keys)
        to.attempts.content = (listed.size, listed.crc) if listed else None
        result = await committing.commit(store, to, _rewrite(store, path, to))
    except FileNotFoundError:
        if isinstance(source, ObjectInfo) and not await store.bucket(path).stat_if_exists(path):
            raise changed(path) from None
        raise
    if not listed or listed.unfinalized:  # whose checksum may lag. Its bytes were checked on their way through
        return result
    return await committing.verify(store, result, (listed.size, listed.crc), target, str(path))


async def _rewrite(store: Store, source: ObjectPath, to: Destination) -> ObjectInfo:
    """As `Bucket.rewrite`, or through this machine if either bucket is zonal."""
    with suppress(CannotCopy):
        return await store.bucket(to.path).rewrite(source, to)
    info = await store.bucket(source).stat(source)
    if info.rapid and to.attempts.content and to.attempts.content[0] < info.size:
        info = info.at_size(*to.attempts.content)  # it has grown since the caller looked
    if info.path == to.path:
        await store.bucket(source).freeze(info)
    encryption = to.encryption or store.client.keys.default or store.client.keys.require(info)
    kept = {name: value for name, value in info.settable_fields().items() if name != "storageClass"}
    return await upload.concatenate(store, replace(to, fields=to.fields or kept, encryption=encryption), [info])


async def move(store: Store, source: ObjectInfo, target: ObjectPath, options: WriteOptions) -> ObjectInfo:
    """Atomically where the service can. Otherwise only the generation that was copied is deleted."""
    if source.path == target:
        return source
    source = await committing.with_checksum(store, source)
    plain = not options.changes_fields and store.client.keys.suits(source)
    try:
        if plain and source.bucket == target.bucket and (moved := await _rename(store, source, target, options)):
            return moved
        copied = await copy(store, source, target, options, moving=True)
        if not copied.holds(source.size, source.crc):
            raise failure(ChecksumError, source.path, f"Its copy {target} cannot be verified, so it is not deleted")
        await store.bucket(source.path).freeze(source)
        with suppress(FileNotFoundError, ConflictError):  # a newcomer under the old name is not ours to delete
            await deleting.delete(store, source.path, source.generation)
        return copied
    finally:
        store.forget(source.path)
        store.forget(target)


async def _rename(store: Store, source: ObjectInfo, target: ObjectPath, options: WriteOptions) -> ObjectInfo | None:
    """`None` if the source is untouched. Copying then either works, or gives the right error."""
    if not source.path.is_directory:
        destinations.writable(target)
    to = Destination(target, if_generation=options.if_generation_match)
    to.attempts.content = source.size, source.crc
    try:
        return await store.bucket(target).move(source, to)
    except (FileNotFoundError, ConflictError, Refused) as error:
        forbidden = isinstance(error, Refused) and error.status == 412
        if forbidden and not to.attempts.maybe_committed:
            raise
        live = await store.bucket(target).stat_if_exists(source.path)
        if outcome.decide(Write(source.generation, deletes=True), live) is Outcome.NOT_YET:
            if forbidden:
                raise
            return None
    # With the source gone, only its bytes under the new name show what happened.
    if arrived := await committing.recover(store, replace(to, if_generation=None)):
        return arrived
    raise changed(source.path)
