"""The attributes that a copy carries, and gcloud's metadata keys that hold them in a bucket."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping
from functools import lru_cache

from stitchfs.ops.write.destinations import MTIME_KEY
from stitchfs.runtime import system
from stitchfs.runtime.attributes import NO_ATTRIBUTES, Attributes
from stitchfs.transfer import mtimes
from stitchfs.transfer.backends.items import Item
from stitchfs.transfer.job import Job
from stitchfs.transfer.mtimes import SECOND

logger = logging.getLogger("stitchfs")

_ATIME_KEY = "goog-reserved-file-atime"
_MODE_KEY, _UID_KEY, _GID_KEY = (f"goog-reserved-posix-{name}" for name in ("mode", "uid", "gid"))

_TIMES = range(1 - mtimes.MAX_SECONDS, mtimes.MAX_SECONDS)
_IDS = range(2**32 - 1)  # the last means "no change"
_FORMS = {
    MTIME_KEY: (10, _TIMES),
    _ATIME_KEY: (10, _TIMES),
    _MODE_KEY: (8, range(0o200000)),
    _UID_KEY: (10, _IDS),
    _GID_KEY: (10, _IDS),
}


def to_keep(job: Job, item: Item, *, on_disk: bool) -> Attributes:
    """Call it before the file is read. `on_disk` is where the copy goes."""
    between_disks = on_disk and item.stat is not None and item.size is not None
    if not (job.preserve_posix or (job.move and between_disks)):
        plain = Attributes(mtimes.to_keep(item)) if job.keep_mtime else NO_ATTRIBUTES
        # As with the system's `cp`, the copy of a private file is private.
        return plain._replace(new_mode=item.stat.st_mode & 0o777) if between_disks and item.stat else plain
    if item.size is None:  # a stream or pipe
        return NO_ATTRIBUTES
    wanted, malformed = _of(item)
    for key, text in malformed.items():
        logger.warning("gs://%s has a malformed %s, %r, which is not restored", item.name, key, text)
    if job.preserve_posix:
        wanted = wanted._replace(mtime_ns=mtimes.to_keep(item, or_created=job.keep_mtime))
    if _MODE_KEY in malformed:  # it may have been private
        wanted = wanted._replace(new_mode=0o600)
    allowed = wanted.allowed() if on_disk else wanted
    if allowed != wanted and system.HAS_PERMISSIONS:
        _warn_once_of_owner(wanted.uid, wanted.gid)
    return allowed


@lru_cache
def _warn_once_of_owner(uid: int | None, gid: int | None) -> None:
    logger.warning("Only root can give files the user %s and the group %s, so they stay yours", uid, gid)


def permissions_differ(item: Item, existing: Item) -> bool:
    """Whether copying the file again would change its mode or owner."""
    wanted = _of(item)[0].allowed() if existing.stat else _of(item)[0]
    pairs = zip(wanted.permissions, _of(existing)[0].permissions, strict=True)
    return any(ours not in (None, theirs) for ours, theirs in pairs)


def as_metadata(attributes: Attributes) -> dict[str, str]:
    mtime_ns, atime_ns, mode, uid, gid, _ = attributes
    metadata = {} if mtime_ns is None else mtimes.as_metadata(mtime_ns)
    if atime_ns is not None:
        metadata[_ATIME_KEY] = str(atime_ns // SECOND)
    if mode is not None:
        metadata |= {_MODE_KEY: f"{mode:03o}", _UID_KEY: str(uid), _GID_KEY: str(gid)}
    return metadata


def _of(item: Item) -> tuple[Attributes, Mapping[str, str]]:
    """With the stored values that are malformed. An object's modification time is left to `mtimes`."""
    if item.stat:
        return Attributes.of(item.stat), {}
    stored = {key: text for key, text in (item.info.metadata if item.info else {}).items() if key in _FORMS}
    numbers = {key: number for key, text in stored.items() if (number := _number(text, *_FORMS[key])) is not None}
    atime, mode, uid, gid = map(numbers.get, (_ATIME_KEY, _MODE_KEY, _UID_KEY, _GID_KEY))
    malformed = {key: text for key, text in stored.items() if key not in numbers}
    return Attributes(None, atime and atime * SECOND, mode and mode & 0o777, uid, gid), malformed


def _number(text: str, base: int, valid: range) -> int | None:
    is_number = re.fullmatch(rf"\s*-?[0-{base - 1}]{{1,20}}\s*", text)
    return number if is_number and (number := int(text, base)) in valid else None
