"""Modification times, in nanoseconds, and the two metadata keys that hold them in a bucket.

A time is only ever compared with a copy of itself, never with another machine's clock.
"""

from __future__ import annotations

import re
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from stitchfs.gcs.resources import ObjectInfo
from stitchfs.ops.write.destinations import MTIME_KEY
from stitchfs.transfer.backends.items import Item

PRECISE_KEY = "mtime"  # rclone's, in RFC 3339. gcloud's MTIME_KEY holds whole seconds.
SECOND = 10**9
MAX_SECONDS = 2**33

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FRACTION = re.compile(r"\.(\d+)")
# How long a disk goes on giving out one time: with fractions of a second, and without.
_FINE_TICK, _COARSE_TICK = SECOND // 50, 2 * SECOND


def to_keep(item: Item, *, or_created: bool = True) -> int | None:
    """The time that a copy should carry. Call it before the file is read."""
    if item.stat:
        mtime = item.stat.st_mtime_ns
        # Within one tick, the file can change again and keep its time. A nanosecond off, the next sync looks inside.
        recent = abs(time.time_ns() - mtime) < (_FINE_TICK if mtime % SECOND else _COARSE_TICK)
        return mtime ^ 1 if recent else mtime
    return modified(item) if or_created or whole_seconds(item) is not None else None


def modified(item: Item) -> int | None:
    """The time that a file has, or that was stored with an object. Any other object counts from its creation."""
    if (seconds := whole_seconds(item)) is None:
        return created(item.info) if item.info else None
    return precise(item) or seconds * SECOND


def as_metadata(mtime_ns: int) -> dict[str, str]:
    seconds, fraction = divmod(mtime_ns, SECOND)
    if abs(seconds) >= MAX_SECONDS:
        return {MTIME_KEY: str(seconds)}
    moment = _EPOCH + timedelta(seconds=seconds)
    return {MTIME_KEY: str(seconds), PRECISE_KEY: f"{moment:%Y-%m-%dT%H:%M:%S}.{fraction:09}Z"}


def whole_seconds(item: Item) -> int | None:
    if item.stat:
        return item.stat.st_mtime_ns // SECOND
    with suppress(KeyError, ValueError):
        if item.info and abs(seconds := int(item.info.metadata[MTIME_KEY])) < MAX_SECONDS:
            return seconds
    return None


def precise(item: Item) -> int | None:
    """An object's counts only if gcloud's key agrees: gcloud updates just its own, and `mtime` may be the user's."""
    if item.stat:
        return item.stat.st_mtime_ns
    text = item.info.metadata.get(PRECISE_KEY, "") if item.info else ""
    try:
        seconds = (datetime.fromisoformat(text) - _EPOCH) // timedelta(seconds=1)
    except (ValueError, TypeError):  # the second is for a time without a zone
        return None
    digits = found[1] if (found := _FRACTION.search(text)) else ""
    return seconds * SECOND + int(digits[:9].ljust(9, "0")) if seconds == whole_seconds(item) else None


def created(info: ObjectInfo) -> int:
    return _nanoseconds(info.created - _EPOCH)


def time_open(info: ObjectInfo) -> int:
    """How long a zonal object could be appended to before it was finalised. For any other object, 0."""
    if not info.rapid or info.unfinalized:
        return 0
    return _nanoseconds(datetime.fromisoformat(info.resource["timeFinalized"]) - info.created)


def _nanoseconds(span: timedelta) -> int:
    return span // timedelta(microseconds=1) * 1000
