"""Whether a write whose reply never came was committed. Every write route asks here. No I/O."""

from datetime import datetime
from enum import Enum, auto
from typing import NamedTuple

from stitchfs.gcs.resources import Content, ObjectInfo
from stitchfs.ops.write import commits


class Outcome(Enum):
    COMMITTED = auto()
    LOST_RACE = auto()  # another commit replaced our base, so ours never will
    NOT_YET = auto()  # our base is still live, so a resend that requires it is safe
    UNKNOWN = auto()


class Write(NamedTuple):
    """What a request would have done to one name, and the traces that it would have left."""

    base: int | None = None  # the generation that it required: 0 for no object, `None` for any
    commit_id: str | None = None  # its entry in the commit list
    content: Content | None = None  # the bytes that it would have left there
    deletes: bool = False
    key_sha256: str | None = None  # of the customer-supplied key that they would have had
    sent_after: datetime | None = None  # by the service's clock
    refused: bool = False  # a resend found that its precondition did not hold


def decide(write: Write, live: ObjectInfo | None) -> Outcome:
    """`live` is what the name has held since the request. Without proof the answer is UNKNOWN, never a guess."""
    if live is None:
        if write.deletes:
            return Outcome.COMMITTED
        # After a refusal, an object has come and gone. It may have been ours.
        return Outcome.NOT_YET if write.base == 0 and not write.refused else Outcome.UNKNOWN
    if live.generation == write.base:
        return Outcome.NOT_YET
    if write.deletes and write.base is not None:
        return Outcome.COMMITTED
    # An object that is older than the request would not have survived its commit.
    survived = write.sent_after is not None and live.updated < write.sent_after
    if write.deletes:
        return Outcome.NOT_YET if survived else Outcome.UNKNOWN
    if write.commit_id is None:
        same = write.content and live.holds(*write.content) and write.key_sha256 in (None, live.key_sha256)
        return Outcome.COMMITTED if same else Outcome.UNKNOWN
    history = commits.entries(live.metadata)
    ours = f"{write.base}:{write.commit_id}"
    replaces = write.commit_id.startswith("w")
    if replaces and history[-1:] == [ours] and write.content and live.differs_from(*write.content):
        return Outcome.UNKNOWN  # damaged, or changed by a tool that carries the list along unread
    if ours in history:
        return Outcome.COMMITTED
    beaten = survived or any(entry.startswith(f"{write.base}:") for entry in history)
    return Outcome.LOST_RACE if beaten else Outcome.UNKNOWN


def decide_append(ours: bytes, found: bytes | None, *, refused: bool) -> Outcome:
    """For a native append whose writer was fenced, which leaves no trace but its bytes.

    `ours` is its first message, and `found` what lies in that place, if it can be read. A message that the service
    `refused` arrived whole or not at all. Of one on a stream that broke, any start may have arrived.
    """
    if found is None:
        return Outcome.LOST_RACE if refused else Outcome.UNKNOWN
    absent = found != ours if refused else found[:1] != ours[:1]
    return Outcome.LOST_RACE if absent else Outcome.UNKNOWN
