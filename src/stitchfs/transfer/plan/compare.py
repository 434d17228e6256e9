"""Whether a file at the destination is already the source's."""

from __future__ import annotations

from contextlib import suppress

from stitchfs.ops.write.append_policy import MTIME_KEY
from stitchfs.transfer.backends.base import Backend
from stitchfs.transfer.backends.cloud import Cloud
from stitchfs.transfer.backends.items import Item
from stitchfs.transfer.job import Job


def mtime_to_keep(job: Job, item: Item) -> float | None:
    """The time that a copy should carry."""
    if not job.keep_mtime:
        return None
    if item.stat:
        return item.stat.st_mtime
    if not item.info:
        return None
    declared = _declared_mtime(item)
    return item.info.created.timestamp() if declared is None else declared


def same_by_listing(
    source: Backend, item: Item, destination: Backend, existing: Item, *, checksum: bool
) -> bool | None:
    """By what the listings say. `None` if only the contents can tell."""
    if not _decoded(source, item, destination) and item.size not in (None, existing.size):
        return False
    if item.info and existing.info and item.info.crc is not None:
        return item.info.crc == existing.info.crc
    if checksum:
        return None
    ours, theirs = _declared_mtime(item), _declared_mtime(existing)
    if ours is None and item.info and existing.stat:  # a download carries the object's creation time
        return abs(item.info.created.timestamp() - existing.stat.st_mtime) < 0.0005 or None
    if ours is None or theirs is None:
        return None
    # Whole seconds would hide a change that came just after the last copy.
    return ours == theirs and (_changed_at(item) <= _written_at(existing) or None)


def same_contents(source: Backend, item: Item, destination: Backend, existing: Item) -> bool:
    ours = source.crc(item) if _decoded(source, item, destination) else _stored_crc(source, item)
    return ours == _stored_crc(destination, existing)


def _stored_crc(backend: Backend, item: Item) -> int:
    return backend.crc(item) if item.info is None or item.info.crc is None else item.info.crc


def _decoded(source: Backend, item: Item, destination: Backend) -> bool:
    return isinstance(source, Cloud) and source.decodes(item) and not isinstance(destination, Cloud)


def _declared_mtime(item: Item) -> int | None:
    if item.stat:
        return int(item.stat.st_mtime)
    with suppress(KeyError, ValueError):
        seconds = int(item.info.metadata[MTIME_KEY]) if item.info else None
        return seconds if seconds is not None and abs(seconds) < 2**33 else None
    return None


def _changed_at(item: Item) -> float:
    return item.stat.st_mtime if item.stat else _written_at(item)


def _written_at(item: Item) -> float:
    if item.info:
        return item.info.created.timestamp()
    return item.stat.st_ctime if item.stat else 0
