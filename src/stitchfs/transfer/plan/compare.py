"""Whether a file at the destination is already the source's. What cannot be shown to be the same differs."""

from __future__ import annotations

import hashlib
import json
from dataclasses import replace

from stitchfs.errors import ObjectChangedError
from stitchfs.gcs.resources import Content
from stitchfs.ops.progress import Progress
from stitchfs.options.keys import CustomerKey
from stitchfs.transfer import mtimes
from stitchfs.transfer.backends.base import Backend
from stitchfs.transfer.backends.cloud import Cloud
from stitchfs.transfer.backends.items import Item
from stitchfs.transfer.job import Job
from stitchfs.transfer.plan.steps import Copy, Logged

_HALF_A_MILLISECOND = 500_000  # the service gives times in milliseconds


def same_by_listing(
    source: Backend, item: Item, destination: Backend, existing: Item, *, checksum: bool
) -> bool | None:
    """`None` if only the checksums can tell."""
    if not _decoded(source, item, destination) and item.size not in (None, existing.size):
        return False
    if item.info and existing.info:
        return None if None in (item.info.crc, existing.info.crc) else item.info.crc == existing.info.crc
    if checksum:
        return None
    ours, theirs = mtimes.whole_seconds(item), mtimes.whole_seconds(existing)
    if ours is None and item.info and existing.stat:  # a download carries the object's creation time
        return abs(mtimes.created(item.info) - existing.stat.st_mtime_ns) < _HALF_A_MILLISECOND or None
    if ours is None or theirs is None:
        return None
    # One second can hold two versions of a file, and some tools and disks keep no finer time.
    return ours == theirs and (mtimes.precise(item) == mtimes.precise(existing) or None)


def is_newer(existing: Item, item: Item) -> bool:
    """In whole seconds, as gcloud has it. A file with no known time is neither newer nor older."""
    theirs, ours = mtimes.modified(existing), mtimes.modified(item)
    return theirs is not None and ours is not None and theirs // mtimes.SECOND > ours // mtimes.SECOND


async def fingerprint(job: Job, step: Copy) -> str | None:
    """Tells one copy between two names from another. Manifests store it, so what goes into it must not change."""
    item, source, destination = step.item, step.source_backend, step.destination_backend
    if (version := await source.version(item)) is None:
        return None
    facts = [item.size, version]
    if not job.append:  # whose bytes must not be added again because an option has changed
        key = job.write.kms_key_name or (isinstance(destination, Cloud) and destination.store.client.keys.default)
        facts += [dict(job.write.fields), job.write.acl, key.sha256 if isinstance(key, CustomerKey) else key or None]
        facts += [job.compresses(item.name), job.preserve_posix, _decoded(source, item, destination)]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


def is_logged(step: Copy, logged: Logged) -> bool:
    """Whether the manifest records this very copy."""
    item = step.item
    if logged.fingerprint or step.fingerprint is None:
        return logged.fingerprint == step.fingerprint
    if logged.started is None or logged.size != item.size or item.generation:
        return False
    if item.stat:
        return max(item.stat.st_mtime, item.stat.st_ctime) < logged.started
    return item.info is not None and item.info.created.timestamp() < logged.started


async def same_contents(source: Backend, item: Item, destination: Backend, existing: Item) -> bool:
    try:
        theirs = await _stored(destination, existing)
    except (ObjectChangedError, FileNotFoundError):  # replaced or removed since it was listed
        return False
    if theirs is None:
        return False
    return theirs == await (source.checksum(item) if _decoded(source, item, destination) else _stored(source, item))


async def difference(step: Copy, existing: Item, progress: Progress) -> str | None:
    """How a file differs from its copy. They match if their stored bytes do, or their bytes once gzip is decoded."""
    source, item, destination = step.source_backend, step.item, step.destination_backend
    sizes = (item.info or item).size, (existing.info or existing).size
    why = f"the sizes are {sizes[0]} and {sizes[1]} bytes"
    if sizes[0] == sizes[1] or None in sizes:
        # The service's checksum comes first, so that a missing key is noticed before a large file is read.
        if isinstance(source, Cloud):
            ours, theirs = await _stored_or_read(source, item), await _stored_or_read(destination, existing, progress)
        else:
            theirs, ours = await _stored_or_read(destination, existing), await source.checksum(item, progress)
        if ours == theirs:
            return None
        why = "the checksums differ"
    if any(isinstance(end, Cloud) and end.decodes(file) for end, file in [(source, item), (destination, existing)]):
        same = await _decoded_content(source, item) == await _decoded_content(destination, existing)
        return None if same else "the decoded contents differ"
    return why


async def _stored(backend: Backend, item: Item, progress: Progress | None = None) -> Content | None:
    """`None` for an object that the service gives no checksum for."""
    if not isinstance(backend, Cloud):
        return await backend.checksum(item, progress)
    if info := (await backend.with_checksum(item)).info:
        backend.store.client.keys.require(info)  # without its key it would seem to differ, and be overwritten
    return (info.size, info.crc) if info and info.crc is not None else None


async def _stored_or_read(backend: Backend, item: Item, progress: Progress | None = None) -> Content:
    if found := await _stored(backend, item, progress):
        return found
    assert isinstance(backend, Cloud)
    return await replace(backend, raw=True).checksum(item)


async def _decoded_content(backend: Backend, item: Item) -> Content:
    decodes = isinstance(backend, Cloud) and backend.decodes(item)
    return await (backend.checksum(item) if decodes else _stored_or_read(backend, item))


def _decoded(source: Backend, item: Item, destination: Backend) -> bool:
    return isinstance(source, Cloud) and source.decodes(item) and not isinstance(destination, Cloud)
