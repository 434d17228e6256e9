"""Concatenating objects of one bucket inside the service, and compacting: deleting them as they are merged."""

from __future__ import annotations

import errno
from dataclasses import replace

from stitchfs.errors import ConflictError, ObjectChangedError, UnknownOutcomeError, failure
from stitchfs.gcs.bucket import MAX_BATCH_SIZE, MAX_COMPOSE_SOURCES, Deletion
from stitchfs.gcs.keyring import can_compose
from stitchfs.gcs.resources import Destination, ObjectInfo
from stitchfs.http.messages import Transient
from stitchfs.ops.store import Store
from stitchfs.ops.write import commits, committing, composite, deleting, destinations, upload
from stitchfs.ops.write.composite import Parts
from stitchfs.options import WriteOptions
from stitchfs.options.keys import Encryption
from stitchfs.paths import ObjectPath
from stitchfs.runtime.futures import shielded
from stitchfs.runtime.tasks import gather


async def merge(store: Store, sources: list[ObjectPath], target: ObjectPath, options: WriteOptions) -> None:
    """Any number of sources become one object, in one commit. They stay."""
    infos = await _stat_all(store, sources, target)
    to = _plan(store, infos, target, options)
    own = [info for info in infos if info.path == target]
    parts = Parts(store, replace(to, fields={"storageClass": infos[0].storage_class}), consume=False)
    try:
        if own:
            await store.bucket(target).freeze(own[0])
        # A zonal bucket has no compose.
        joining = upload.concatenate(store, to, infos) if infos[0].rapid else parts.commit(to, infos)
        await committing.commit(store, to, joining)
    except ObjectChangedError:
        if own:  # compose reports a replaced source before it tests the precondition
            raise failure(ConflictError, target, "A source of the merge has changed since it was read") from None
        raise
    finally:
        await parts.temporaries.remove()


async def compact(store: Store, sources: list[ObjectPath], target: ObjectPath, options: WriteOptions) -> None:
    """As `merge`, and the sources go. At every moment each byte is in the target or in its source.

    So this uses no temporary objects: each compose adds up to 31 sources to the target itself, and deletes them.
    An error has `merged`, the names of the sources whose bytes are known to be in the target.
    """
    if len(set(sources)) < len(sources) or any(source.generation is not None for source in sources):
        raise ValueError("With delete_sources, each source must be named once, and without a generation")
    if target in sources[MAX_COMPOSE_SOURCES:]:
        raise ValueError(f"With delete_sources, the destination can only be one of the first {MAX_COMPOSE_SOURCES}")
    merged: list[str] = []
    try:
        await _compact(store, await _stat_all(store, sources, target), target, options, merged)
    except BaseException as error:
        vars(error)["merged"] = merged
        error.add_note(f"Merged into {target}: {', '.join(merged) or 'none of the sources'}")
        raise


async def _compact(
    store: Store, waiting: list[ObjectInfo], target: ObjectPath, options: WriteOptions, merged: list[str]
) -> None:
    _plan(store, waiting, target, options)  # refuses sources that cannot be joined, before any has gone
    bucket, retries = store.bucket(target), store.client.retries(target)
    width = len(waiting) if waiting[0].rapid else MAX_COMPOSE_SOURCES
    doubled: list[ObjectPath] = []
    while any(info.path != target for info in waiting) or not merged:
        own = next((at for at, info in enumerate(waiting[:MAX_COMPOSE_SOURCES]) if info.path == target), None)
        step = waiting[: max(width, (own or 0) + 1)]
        # The commit is always conditional, and so signed: once its sources have gone, it cannot simply be sent again.
        base = waiting[own] if own is not None else await bucket.stat_if_exists(target)
        generation = base.generation if base else 0
        if options.if_generation_match not in (None, generation):
            raise committing.conflict(Destination(target, if_generation=options.if_generation_match))
        if base and base.size and own is None and options.if_generation_match is None:
            # It may be what an earlier run has merged, and so the only copy.
            cause = "File exists. To add to it, name it as the first source; to replace it, pass if_generation_match"
            raise failure(FileExistsError, target, cause)
        try:
            result = await _join(store, step, target, replace(options, if_generation_match=generation))
        except UnknownOutcomeError as error:
            error.add_note(f"These may have been merged too: {', '.join(info.name for info in step)}")
            raise
        except (ConflictError, FileExistsError, FileNotFoundError, ObjectChangedError):
            await retries.wait(Transient("the sources change faster than they can be merged"))
            waiting[: len(step)] = await _stat_all(store, [info.path for info in step], target)
            width = width if step[0].rapid else max(width // 2, 2)  # fewer sources are likelier to stand still
            continue
        taken = [info for info in step if info.path != target]
        merged += [info.name for info in (taken if merged else step)]
        with shielded():
            doubled += await _remove(store, taken)
        waiting, options = [result, *waiting[len(step) :]], replace(options, if_generation_match=None)
        retries.progressed()
        width = min(2 * width, MAX_COMPOSE_SOURCES)
    if doubled:
        cause = f"These sources grew before they could be deleted, so their old bytes are in {target} as well"
        raise failure(ConflictError, doubled[0], f"{cause}: {', '.join(path.name for path in doubled)}")


async def _join(store: Store, sources: list[ObjectInfo], target: ObjectPath, options: WriteOptions) -> ObjectInfo:
    to = _plan(store, sources, target, options)
    if sources[0].rapid:  # where a generation can grow, which no precondition would see
        await gather(store.bucket(target).freeze, sources, store.options.concurrency)
        return await committing.commit(store, to, upload.concatenate(store, to, sources))
    composing = composite.compose(store, to, sources, consume=not options.keep_versions, live_only=True)
    return await committing.with_checksum(store, await committing.commit(store, to, composing))


async def _remove(store: Store, sources: list[ObjectInfo]) -> list[ObjectPath]:
    """Delete what compose has left of the merged generations. Returns those that were appended to first."""
    grown = []
    for at in range(0, len(sources), MAX_BATCH_SIZE):
        some = sources[at : at + MAX_BATCH_SIZE]
        errors = await deleting.delete_batch(store, [Deletion(info.path, info.generation) for info in some])
        for info, error in zip(some, errors, strict=True):
            store.forget(info.path)
            if isinstance(error, ConflictError):  # mostly a new object, which a writer began once the old had gone
                live = await store.bucket(info.path).stat_if_exists(info.path)
                grown += [info.path] if live and commits.only_appends_since(live, info) else []
            elif error and not isinstance(error, FileNotFoundError):
                raise error
    return grown


async def _stat_all(store: Store, sources: list[ObjectPath], target: ObjectPath) -> list[ObjectInfo]:
    if not sources:
        raise ValueError("merge needs at least one source")
    if strangers := [source for source in sources if source.bucket != target.bucket]:
        raise ValueError(f"{str(strangers[0])!r}: only objects of the destination's bucket can be merged")
    return await gather(store.bucket(target).stat, [source.as_file() for source in sources], store.options.jobs)


def _plan(store: Store, sources: list[ObjectInfo], target: ObjectPath, options: WriteOptions) -> Destination:
    encodings = {info.gzip for info in sources if info.size}
    if len(encodings) > 1 and not options.raw:
        cause = "Only some of the sources are gzip-encoded; to join their stored bytes, pass raw=True"
        raise failure(OSError, target, cause, errno.ENOTSUP)
    given = {"contentEncoding": "gzip"} if encodings == {True} and not options.raw else {}
    options = replace(options, fields={**given, **options.fields})
    encryption = _encryption(store, sources, options)
    if not (own := next((info for info in sources if info.path == target), None)):
        return replace(destinations.plan(target, options), encryption=encryption)
    # Merging an object into itself must not happen twice, nor undo another writer's change.
    if options.if_generation_match not in (None, own.generation):
        raise committing.conflict(Destination(target, if_generation=options.if_generation_match))
    to = destinations.change(own, options, store.client.keys, encryption)
    if "contentEncoding" not in options.fields:  # which depends on all the sources
        to.fields.pop("contentEncoding", None)
    return to


def _encryption(store: Store, sources: list[ObjectInfo], options: WriteOptions) -> Encryption:
    keys = store.client.keys
    own = [keys.require(source) for source in sources]
    encryption = options.kms_key_name or keys.default or own[0]
    if odd := next((source for source in sources if not can_compose(source, encryption)), None):
        cause = "The sources of a merge and its result must all have the same customer-supplied key, or none"
        raise failure(OSError, odd.path, f"{cause}; a copy can change an object's key", errno.ENOTSUP)
    return encryption
