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


def same_at_a_glance(origin: Backend, item: Item, end: Backend, rival: Item, *, checksum: bool) -> bool | None:
    """By what the listings say. `None` if only the contents can tell."""
    if not _decoded(origin, item, end) and item.size not in (None, rival.size):
        return False
    if item.info and rival.info and item.info.crc is not None:
        return item.info.crc == rival.info.crc
    if checksum:
        return None
    ours, theirs = _declared_mtime(item), _declared_mtime(rival)
    if ours is None and item.info and rival.stat:  # a download carries the object's creation time
        return abs(item.info.created.timestamp() - rival.stat.st_mtime) < 0.0005 or None
    if ours is None or theirs is None:
        return None
    # Whole seconds would hide a change that came just after the last copy.
    return ours == theirs and (_changed_at(item) <= _written_at(rival) or None)


def same_contents(origin: Backend, item: Item, end: Backend, rival: Item) -> bool:
    ours = origin.crc(item) if _decoded(origin, item, end) else _stored_crc(origin, item)
    return ours == _stored_crc(end, rival)


def _stored_crc(end: Backend, item: Item) -> int:
    return end.crc(item) if item.info is None or item.info.crc is None else item.info.crc


def _decoded(origin: Backend, item: Item, end: Backend) -> bool:
    return isinstance(origin, Cloud) and origin.decodes(item) and not isinstance(end, Cloud)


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
