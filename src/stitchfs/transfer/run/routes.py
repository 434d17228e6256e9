"""The fast ways between the disk and a bucket: in parallel, and resumable where that is worth it."""

from __future__ import annotations

import hashlib
import json
import os
from contextlib import suppress
from functools import partial

from stitchfs.errors import failure
from stitchfs.gcs.json import objects
from stitchfs.gcs.json.uploads import Session
from stitchfs.gcs.resources import Destination
from stitchfs.ops import local_files
from stitchfs.ops.journal import Journal
from stitchfs.ops.progress import Progress
from stitchfs.ops.read.download import TooLarge
from stitchfs.ops.read.snapshot import Snapshot
from stitchfs.ops.small_objects import SmallWrite
from stitchfs.ops.store import Store
from stitchfs.ops.write import temporaries
from stitchfs.ops.write.append_policy import MTIME_KEY
from stitchfs.options import WriteOptions
from stitchfs.paths import ObjectPath
from stitchfs.transfer.backends.cloud import Cloud, path_of, with_mtime
from stitchfs.transfer.backends.items import Item
from stitchfs.transfer.backends.local import LOCAL, rename_options
from stitchfs.transfer.job import Job
from stitchfs.transfer.mtimes import SECOND
from stitchfs.transfer.plan.steps import Copy
from stitchfs.transfer.resume import WORTH_RESUMING, Record


def source_of(job: Job, item: Item) -> ObjectPath:
    """A copy takes whichever generation is live. What is deleted or dated afterwards must be the one listed."""
    return item.info.pinned if item.info and (job.move or job.keep_mtime) else path_of(item)


def download(job: Job, cloud: Cloud, step: Copy, mtime_ns: int | None, progress: Progress) -> None:
    store, journals, how = cloud.store, job.journals, rename_options(job, mtime_ns)
    item, local, path = step.item, step.name, source_of(job, step.item)

    def without_journal(limit: int | None = None) -> None:
        if step.content is None:
            return local_files.get_file(store, path, local, raw=cloud.raw, progress=progress, landing=how, limit=limit)
        progress.set_size(len(step.content))
        with LOCAL.receive(local, job, mtime_ns) as write:
            write(step.content)
        return progress.relative_update(len(step.content))

    if journals is None:
        return without_journal()

    def transfer() -> list[str]:
        return [store.api.url, str(path), os.path.abspath(local)]

    if item.info and item.info.size > WORTH_RESUMING:
        snapshot = Snapshot.of(store, item.info)
    else:
        try:
            without_journal(limit=WORTH_RESUMING)
            return journals.discard(transfer()) if journals.any_left else None
        except TooLarge as large:
            snapshot = large.snapshot
    if (snapshot.gzip and not cloud.raw) or local_files.is_special(local):
        without_journal()
        return journals.discard(transfer())
    source, beside = {"generation": snapshot.path.generation}, local_files.partial_beside(os.path.realpath(local))
    with journals.open(transfer(), source, partial=beside) as journal:
        if journal is None:
            return without_journal()
        return local_files.resume_get_file(snapshot, local, journal.partial, journal, progress=progress, landing=how)


def upload(job: Job, cloud: Cloud, step: Copy, mtime_ns: int | None, progress: Progress) -> int:
    """Returns the size."""
    store, journals, options = cloud.store, job.journals, with_mtime(job.write, mtime_ns)
    item, path = step.item, path_of(step.name)

    def put(journal: Journal | None = None) -> int:
        if step.upload and _finish_first_attempt(step.upload, item):
            progress.set_size(step.upload.size)
            progress.relative_update(step.upload.size)
            return step.upload.size
        return local_files.put_file(store, item.name, path, options, progress=progress, journal=journal).size

    undo, large = partial(_abandon, store, path), (item.size or 0) > WORTH_RESUMING
    if large and job.exclusive:  # the precondition decides; this only spares sending it all to be refused
        with suppress(PermissionError):
            if objects.stat_if_exists(store.api, path):
                raise failure(FileExistsError, path, "File exists")
    if journals is None or not (large or journals.any_left):
        return put()
    transfer = [store.api.url, os.path.abspath(item.name), str(path)]
    if not large:
        journals.discard(transfer, undo)
        return put()
    now = os.stat(item.name)
    # A session keeps the fields that it was opened with, so other options make it another upload.
    digest = _digest(job.write, mtime_ns)
    source = {"size": now.st_size, "mtime_ns": now.st_mtime_ns, "inode": now.st_ino, "options": digest}
    with journals.open(transfer, source, undo=undo) as journal:
        return put(journal)


def _finish_first_attempt(upload: SmallWrite, item: Item) -> bool:
    """Finish what a first attempt began. False if the file has changed since, and can safely be sent afresh."""
    if upload.settled:
        return True
    try:
        LOCAL.check_unchanged(item)
    except OSError:
        if upload.may_have_landed:
            raise
        return False
    upload.send()
    return True


def _digest(options: WriteOptions, mtime_ns: int | None) -> str:
    """Part of the resume files' format, which has the time in whole seconds here."""
    fields = dict(options.fields)
    if mtime_ns is not None:
        fields["metadata"] = {MTIME_KEY: str(mtime_ns // SECOND), **fields.get("metadata", {})}
    facts = [fields, options.kms_key_name, options.acl, options.if_generation_match]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()


def _abandon(store: Store, path: ObjectPath, records: list[Record]) -> None:
    parts = temporaries.Temporaries(store, path)
    for record in records:
        if "session" in record:
            Session(store.api, Destination(path), record["session"]).cancel()
        elif temporaries.is_reserved(record.get("part", "")):
            parts.adopt(record["part"])
    if removal := parts.remove():
        removal.result()
