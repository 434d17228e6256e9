"""The fast ways between the disk and a bucket: in parallel, and resumable where that is worth it."""

from __future__ import annotations

import hashlib
import json
import os
import zlib
from contextlib import suppress
from dataclasses import replace

from stitchfs.errors import failure
from stitchfs.gcs.resources import Destination
from stitchfs.ops import local_files
from stitchfs.ops.progress import Journal, Progress
from stitchfs.ops.read.download import TooLarge
from stitchfs.ops.read.growth import PrefixSnapshot
from stitchfs.ops.read.snapshot import Snapshot
from stitchfs.ops.store import Store
from stitchfs.ops.write import destinations, temporaries
from stitchfs.options import WriteOptions
from stitchfs.options.keys import CustomerKey, Encryption
from stitchfs.paths import ObjectPath
from stitchfs.runtime.attributes import Attributes
from stitchfs.runtime.iterators import Items
from stitchfs.transfer import preserving
from stitchfs.transfer.backends.cloud import Cloud, path_of, with_attributes
from stitchfs.transfer.backends.items import Item
from stitchfs.transfer.backends.local import rename_options
from stitchfs.transfer.job import Job
from stitchfs.transfer.mtimes import PRECISE_KEY
from stitchfs.transfer.plan.steps import Copy
from stitchfs.transfer.resume import WORTH_RESUMING, Record


def source_of(job: Job, item: Item) -> ObjectPath:
    """A copy takes whichever generation is live. A move, or a copy that keeps times, must take the one listed."""
    return item.info.pinned if item.info and (job.move or job.keeps_attributes) else path_of(item)


async def download(job: Job, cloud: Cloud, step: Copy, attributes: Attributes, progress: Progress) -> None:
    store = cloud.store.without_caches() if job.move else cloud.store
    journals, how = job.journals, rename_options(job, attributes)
    item, local, path = step.item, step.name, source_of(job, step.item)

    async def without_journal(limit: int | None = None) -> None:
        await local_files.get_file(store, path, local, raw=cloud.raw, progress=progress, rename=how, limit=limit)

    if journals is None:
        return await without_journal()
    await store.client.prepare()
    transfer = [store.client.url, str(path), os.path.abspath(local)]
    if item.info and item.info.size > WORTH_RESUMING and not store.caches_blocks:
        snapshot: Snapshot = PrefixSnapshot.of(store, item.info)
    else:
        try:
            await without_journal(limit=WORTH_RESUMING)
            return await journals.discard(transfer) if journals.any_left else None
        except TooLarge as large:
            snapshot = large.snapshot
    if (snapshot.gzip and not cloud.raw) or local_files.is_special(local):
        await without_journal()
        return await journals.discard(transfer)
    source, beside = {"generation": snapshot.path.generation}, local_files.partial_beside(os.path.realpath(local))
    async with journals.open(transfer, source, partial=beside) as journal:
        if journal is None:
            return await without_journal()
        return await local_files.resume_get_file(
            snapshot, local, journal.partial, journal, progress=progress, rename=how
        )


async def upload(job: Job, cloud: Cloud, step: Copy, attributes: Attributes, progress: Progress) -> int:
    """Returns the size."""
    store, journals, options = cloud.store, job.journals, with_attributes(job.write, attributes)
    item, path = step.item, path_of(step.name)

    async def put(journal: Journal | None = None) -> int:
        return (await local_files.put_file(store, item.name, path, options, progress=progress, journal=journal)).size

    async def undo(records: list[Record]) -> None:
        await _abandon(store, path, records)

    large = (item.size or 0) > WORTH_RESUMING
    if large and job.exclusive:  # only to save sending it; the precondition still decides
        with suppress(PermissionError):
            if await store.bucket(path).stat_if_exists(path):
                raise failure(FileExistsError, path, "File exists")
    if journals is None or not (large or journals.any_left):
        return await put()
    await store.client.prepare()
    transfer = [store.client.url, os.path.abspath(item.name), str(path)]
    if not large:
        await journals.discard(transfer, undo)
        return await put()
    now = os.stat(item.name)
    # A session keeps the fields that it was opened with, so other options make it another upload.
    digest = _digest(job.write, attributes, store.client.keys.default)
    source = {"size": now.st_size, "mtime_ns": now.st_mtime_ns, "inode": now.st_ino, "options": digest}
    async with journals.open(transfer, source, undo=undo) as journal:
        return await put(journal)


async def upload_compressed(job: Job, step: Copy, attributes: Attributes, progress: Progress) -> None:
    """As gcloud's `-z`: in gzip, under the file's own name and type. The size is not known until the end."""

    async def compressed() -> Items[bytes]:
        compressor = zlib.compressobj(wbits=16 + zlib.MAX_WBITS)  # the gzip format
        async for data in step.source_backend.read(step.item, progress):
            yield compressor.compress(data)
        yield compressor.flush()

    # The type is guessed before the encoding is set, so that `a.tar.gz` keeps its own.
    path = path_of(step.name)
    fields = destinations.new_fields(path, local_files.typed_like(step.item.name, path, job.write))
    if "no-transform" not in (control := fields.get("cacheControl", "")).lower():
        control = f"{control}, no-transform" if control else "no-transform"
    write = replace(job.write, fields={**fields, "contentEncoding": "gzip", "cacheControl": control})
    progress.set_size(step.item.size)
    await step.destination_backend.write(step.name, compressed(), replace(job, write=write), attributes)


def _digest(options: WriteOptions, attributes: Attributes, default_key: Encryption) -> str:
    """Part of the resume files' format, which has the time in whole seconds here."""
    fields = dict(options.fields)
    if own := preserving.as_metadata(attributes._replace(atime_ns=None)):  # which the first run's reading changed
        own.pop(PRECISE_KEY, None)
        fields["metadata"] = {**own, **fields.get("metadata", {})}
    key = options.kms_key_name or default_key
    facts = [fields, key.sha256 if isinstance(key, CustomerKey) else key, options.acl, options.if_generation_match]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()


async def _abandon(store: Store, path: ObjectPath, records: list[Record]) -> None:
    parts = temporaries.Temporaries(store, path)
    for record in records:
        if "session" in record:
            await (await store.bucket(path).open_session(Destination(path), record["session"])).cancel()
        elif temporaries.is_reserved(record.get("part", "")):
            parts.adopt(record["part"])
    await parts.remove()
