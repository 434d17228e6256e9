from datetime import UTC, datetime

import pytest

from stitchfs import crc32c
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.ops.write.outcome import Outcome, Write, decide

COMMITTED, LOST_RACE, NOT_YET, UNKNOWN = Outcome
OURS = (3, 7)
EARLIER, LATER = datetime(2026, 1, 1, tzinfo=UTC), datetime(2026, 1, 3, tzinfo=UTC)


def live(generation, commits="", size=3, crc=7):
    resource = {"generation": generation, "size": size, "crc32c": crc and crc32c.encode(crc)}
    return ObjectInfo("bkt", {**resource, "updated": "2026-01-02T00:00:00Z", "metadata": {"stitchfs-commits": commits}})


CASES = {
    "append: ours is the last entry": (Write(1, "a"), live(2, "1:a"), COMMITTED),
    "append: others built on ours": (Write(1, "a"), live(3, "1:a,2:b"), COMMITTED),
    "append: another tool built on ours": (Write(1, "a", OURS), live(3, "1:a", size=9), COMMITTED),
    "append: entries of another shape": (Write(1, "a"), live(2, "later,1:a"), COMMITTED),
    "append: another has our base": (Write(1, "a"), live(2, "1:b"), LOST_RACE),
    "append: a longer base is not ours": (Write(1, "a"), live(12, "11:b"), UNKNOWN),
    "append: the base is live": (Write(1, "a"), live(1, "0:b"), NOT_YET),
    "append: pushed off the list": (Write(1, "a"), live(9, "7:b,8:c"), UNKNOWN),
    "append: deleted since": (Write(1, "a"), None, UNKNOWN),
    "replace: ours": (Write(1, "wa", OURS), live(2, "1:wa"), COMMITTED),
    "replace: ours, with no checksum shown": (Write(1, "wa", OURS), live(2, "1:wa", crc=None), COMMITTED),
    "replace: our entry on other bytes": (Write(1, "wa", OURS), live(2, "1:wa", crc=8), UNKNOWN),
    "replace: overwritten since": (Write(1, "wa", OURS), live(3), UNKNOWN),
    "replace: replaced in turn": (Write(1, "wa", OURS), live(3, "2:wb"), UNKNOWN),
    "create: a rival with the same bytes": (Write(0, "wa", OURS), live(2, "0:wb"), LOST_RACE),
    "create: an older object": (Write(0, "wa", OURS, sent_after=LATER), live(2), LOST_RACE),
    "create: perhaps a newer object": (Write(0, "wa", OURS, sent_after=EARLIER), live(2), UNKNOWN),
    "create: nothing there": (Write(0, "wa", OURS), None, NOT_YET),
    "create: refused, yet nothing there": (Write(0, "wa", OURS, refused=True), None, UNKNOWN),
    "part or marker: our bytes": (Write(0, None, OURS), live(2), COMMITTED),
    "overwrite or move: our bytes": (Write(None, None, OURS), live(2), COMMITTED),
    "overwrite or move: other bytes": (Write(None, None, OURS), live(2, crc=8), UNKNOWN),
    "overwrite or move: no checksum there": (Write(None, None, OURS), live(2, crc=None), UNKNOWN),
    "overwrite or move: no checksum of ours": (Write(None, None, (3, None)), live(2), UNKNOWN),
    "overwrite or move: nothing there": (Write(None, None, OURS), None, UNKNOWN),
    "delete: gone": (Write(deletes=True), None, COMMITTED),
    "delete: older than the request": (Write(deletes=True, sent_after=LATER), live(1), NOT_YET),
    "delete: perhaps newer": (Write(deletes=True, sent_after=EARLIER), live(1), UNKNOWN),
    "delete: no time to go by": (Write(deletes=True), live(1), UNKNOWN),
    "delete a generation: still live": (Write(1, deletes=True), live(1), NOT_YET),
    "delete a generation: another has the name": (Write(1, deletes=True), live(2), COMMITTED),
}


@pytest.mark.parametrize(("write", "found", "expected"), CASES.values(), ids=CASES)
def test_whether_a_write_was_committed(write, found, expected):
    assert decide(write, found) is expected
