"""What a waiting writer concludes, when it leads, and what it merges. No I/O.

Times only keep writers out of each other's way. Exactly-once rests on the commit's precondition and on the record.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto

from stitchfs.gcs.resources import ObjectInfo
from stitchfs.ops.append.group.record import ID_DIGITS, Queue, Record, tail_id
from stitchfs.ops.write import commits
from stitchfs.ops.write.temporaries import is_reserved
from stitchfs.options import WriteOptions
from stitchfs.options.writing import MAX_METADATA_BYTES, RESERVED_KEYS, metadata_size

WRITE_INTERVAL = 1.0
LARGEST_TAIL = 16 * 2**20  # more is worth a commit of its own, and goes faster in parts

_LARGEST_RECORD = 5400  # about 400 tails
_FOR_THE_COMMIT_LIST = 1400
_FOR_A_TIME = 12
_ABANDONED_AFTER = 15
_LAST_RANK = 1024


class Fate(Enum):
    PENDING = auto()
    MERGED = auto()
    VOID = auto()  # its queue ended before anything was merged, so the bytes can be sent again
    UNKNOWN = auto()


@dataclass(frozen=True, slots=True)
class Batch:
    """One leader's commit."""

    tails: list[ObjectInfo]
    record: Record
    abandoned: list[ObjectInfo]  # merged tails that keep others out of the record, and whose writers seem dead


def can_queue(base: ObjectInfo, options: WriteOptions, temp_prefix: str, size: int) -> bool:
    """Another writer's commit cannot set our fields, or find a queue under another prefix."""
    record = Record.of(base, temp_prefix)
    if record is None or not record.queue.is_under(temp_prefix) or not has_room(base, record):
        return False
    fields = dict(options.fields)
    return (
        size <= LARGEST_TAIL
        and options.acl is None
        and fields.pop("metadata", {}).items() <= base.metadata.items()
        and all(base.resource.get(name) == value for name, value in fields.items())
    )


def has_room(live: ObjectInfo, record: Record) -> bool:
    """Whether the user's metadata leaves any for a record."""
    return _room(live, Record(record.queue)) > 0


def fate(tail: str, queue: Queue, record: Record | None, live: ObjectInfo) -> Fate:
    """Only the record proves a merge. That a tail is gone proves nothing, since anyone can delete it."""
    if record and record.queue == queue:
        return Fate.MERGED if tail in record.merged else Fate.PENDING
    # One commit replaced the origin. Unless that one began our record, nothing ever will.
    began_another = record and (record.queue.origin, record.queue.name) == (queue.origin, queue.name)
    successor = commits.successor(live, queue.origin)
    return Fate.VOID if began_another or (successor and not commits.is_group(successor)) else Fate.UNKNOWN


def pending(live: ObjectInfo, record: Record, listed: Sequence[ObjectInfo]) -> list[ObjectInfo]:
    """Oldest first. The listing must be later than `live`. Compose takes no tail of another class or key."""
    tails = [tail for tail in listed if is_reserved(tail.key) and is_alike(tail, live)]
    return sorted((tail for tail in tails if tail_id(tail) not in record.merged), key=_arrival)


def estimated_rank(own: ObjectInfo, live: ObjectInfo, record: Record, sample: Sequence[ObjectInfo]) -> int:
    """How many pending tails are older than `own`, judged by the first few of the queue's names."""
    if not (waiting := pending(live, record, sample)):
        return 0
    share = (max(int(tail_id(tail), 16) for tail in waiting) + 1) / 16**ID_DIGITS
    return min(round(sum(_arrival(tail) < _arrival(own) for tail in waiting) / share), _LAST_RANK)


def _arrival(tail: ObjectInfo) -> tuple[datetime, int]:
    return tail.created, tail.generation


def is_alike(one: ObjectInfo, other: ObjectInfo) -> bool:
    return (one.storage_class, one.key_sha256) == (other.storage_class, other.key_sha256)


def batch(live: ObjectInfo, record: Record, listed: Sequence[ObjectInfo], now: float) -> Batch:
    """As many pending tails as the record has room for. It forgets only those that no longer exist."""
    by_id, waiting = {tail_id(tail): tail for tail in listed}, pending(live, record, listed)
    kept = {tail: time for tail, time in record.merged.items() if tail in by_id}
    tails = waiting[: max(_room(live, Record(record.queue, kept)), 0)]
    old = [by_id[tail] for tail, time in kept.items() if time < now - _ABANDONED_AFTER]
    merged = kept | dict.fromkeys(map(tail_id, tails), int(now))
    return Batch(tails, Record(record.queue, merged), old if len(tails) < len(waiting) else [])


def takeover_delay(rank: int, timeout: float) -> float:
    """How long a writer with `rank` others ahead of it lets the record stand still before it leads.

    Those ahead may all be dead, so it must lead well before its `timeout`.
    """
    return min(2 + math.log2(rank) / 2, timeout / 3) if rank else 0


def pause(rank: int, looks: int) -> float:
    """Between looks. Those in front wake first, so that the rest mostly look once, and find themselves merged."""
    return 0.4 + (0.15 if looks else 0.3) * min(math.log2(rank), 6.5) if rank else 0.15


def _room(live: ObjectInfo, record: Record) -> int:
    users = metadata_size({key: value for key, value in live.metadata.items() if key not in RESERVED_KEYS})
    most = min(_LARGEST_RECORD, MAX_METADATA_BYTES - _FOR_THE_COMMIT_LIST - users)
    return (most - len(str(record)) - _FOR_A_TIME) // (ID_DIGITS + 1)
