"""Sending a commit, and finding out what became of it when the replies do not say."""

from __future__ import annotations

import logging
from collections.abc import Awaitable
from contextlib import suppress
from datetime import datetime, timedelta

from stitchfs import metrics
from stitchfs.errors import ChecksumError, ConflictError, ObjectChangedError, UnknownOutcomeError, failure
from stitchfs.gcs.bucket import NameIsBusy
from stitchfs.gcs.resources import Content, Destination, ObjectInfo
from stitchfs.ops.store import Store
from stitchfs.ops.write import commits, outcome
from stitchfs.ops.write.outcome import Outcome, Write
from stitchfs.paths import ObjectPath

logger = logging.getLogger("stitchfs")

_LAST_LOOK_SECONDS = 2.0
_CLOCK_MARGIN = 1.0  # the service's `Date` and its objects' times come from different servers


async def commit(store: Store, to: Destination, sending: Awaitable[ObjectInfo]) -> ObjectInfo:
    """The generation that `sending` made. A conflict is raised only if ours was certainly not committed."""
    try:
        return await sending
    except OSError as error:
        if ours := await recover(store, to, error):
            return commits.as_committed(ours, to)
        if not isinstance(error, ConflictError):
            raise
        metrics.count(store.client.metrics, "conflicts")
        raise conflict(to) from None
    finally:
        store.forget(to.path)


async def recover(store: Store, to: Destination, error: OSError | None = None) -> ObjectInfo | None:
    """The live object if an unanswered request for `to` was committed, and `None` if there is none that was."""
    unreachable = isinstance(error, TimeoutError | ConnectionError)
    if not to.attempts.maybe_committed or isinstance(error, ChecksumError | UnknownOutcomeError):
        return None
    if unreachable and (to.if_generation is None or to.temporary):  # the caller can simply do it again
        return None
    # Our own temporary object, whose errors name `to`, may have gone because it was committed.
    source_changed = isinstance(error, ObjectChangedError) and error.filename != str(to.path)
    if (source_changed or isinstance(error, FileNotFoundError)) and to.if_generation is None:  # or the bucket is gone
        return None
    store = store.hurried(_LAST_LOOK_SECONDS) if unreachable else store
    try:
        live, sent_after = await look(store, to.path, to.attempts.started)
    except OSError as unread:
        raise unknown(to.path, "the object cannot be read", error if unreachable else unread) from unread
    return live if is_committed(to, live, error, sent_after) else None


async def look(store: Store, path: ObjectPath, started: float | None) -> tuple[ObjectInfo | None, datetime | None]:
    """The live object, and a time before `started` by the service's clock. Ours measures only the interval."""
    try:
        live, now = await store.bucket(path).stat_with_date(path)
    except FileNotFoundError:
        return None, None
    if now is None or started is None or "updated" not in live.resource:
        return live, None
    return live, now - timedelta(seconds=store.client.clock.now() - started + _CLOCK_MARGIN)


def is_committed(
    to: Destination, live: ObjectInfo | None, error: OSError | None = None, sent_after: datetime | None = None
) -> bool:
    refused = isinstance(error, ConflictError) and not isinstance(error, NameIsBusy)
    content, key = to.attempts.content, to.attempts.key_sha256
    write = Write(to.if_generation, commits.id_of(to), content, key_sha256=key, sent_after=sent_after, refused=refused)
    decided = outcome.decide(write, live)
    if decided is Outcome.UNKNOWN and to.attempts.maybe_committed:
        raise unknown(to.path, "the object does not show whether it was", error) from error
    if decided is Outcome.LOST_RACE:
        to.attempts.rule_out()
    return decided is Outcome.COMMITTED


async def with_checksum(store: Store, info: ObjectInfo) -> ObjectInfo:
    """Under an encryption key, listings and some replies have no CRC32C, but a stat has."""
    if info.crc is None:
        with suppress(OSError):  # the write before it may be committed, and must not seem to have failed
            return await store.bucket(info.path).stat(info.pinned)
    return info


async def verify(store: Store, result: ObjectInfo, content: Content, path: ObjectPath, origin: str) -> ObjectInfo:
    """Check a compose or a copy, for which the service takes no checksum. One that cannot be checked warns."""
    result = await with_checksum(store, result)
    if result.differs_from(*content):
        raise failure(ChecksumError, path, f"The new object does not match the CRC32C of {origin}")
    if not result.holds(*content):
        logger.warning("%r is written, but not verified: there is no CRC32C to compare with %s", str(path), origin)
    return result


def unknown(path: ObjectPath, why: str, last: OSError | None) -> OSError:
    cause = f"A request got no clear reply and may have taken effect, but {why}"
    return failure(UnknownOutcomeError, path, f"{cause}. Last error: {last.strerror}" if last else cause)


def is_unknowable(error: Exception | None) -> bool:
    """Whether no later look can tell if the write was committed."""
    return isinstance(error, UnknownOutcomeError) and not error.__cause__


def conflict(to: Destination) -> OSError:
    if to.if_generation == 0:
        return failure(FileExistsError, to.path, "File exists")
    return failure(ConflictError, to.path, f"The object has changed since generation {to.if_generation}")
