"""Each fault, at each request and message in turn, of each operation on a zonal bucket."""

import itertools
from dataclasses import replace

import pytest

from stitchfs.testing import Fault
from tests.support import KiB, MiB, connect, noise

SMALL, LARGE = noise(10 * KiB), noise(MiB + 5, 1)
FAULTS = {
    "429": Fault("status", status=429),
    "503": Fault("status", status=503),
    **{kind: Fault(kind) for kind in ("reset", "drop_reply", "flip", "partial", "redirect", "stall")},
}
BEFORE = {"bkt/done": b"done", "bkt/open": b"open", "std/plain": LARGE}


def flushes(fs):
    with fs.open("bkt/open", "ab") as file:
        for record in (b"one", LARGE, b"three"):
            file.write(record)
            file.flush()


def syncs(fs):
    with fs.open("bkt/done", "wb") as file:
        for record in (b"one", b"two", b"three"):
            file.write(record)
            file.sync()


def consumes(fs):
    """From a cursor each time: through the rebuilding of a finalised object, and then through its growth."""
    read, cursor = b"", None
    for record in (b"one", b"two", b""):
        with fs.open("bkt/done", follow=True, cursor=cursor) as file:
            read += file.read()
            cursor = file.cursor
        fs.append("bkt/done", record)
    assert read == b"doneonetwo"


# What each changes. `None` is an object that goes.
OPERATIONS = {
    "upload small": (lambda fs: fs.pipe_file("bkt/done", SMALL), {"bkt/done": SMALL}),
    "create large": (lambda fs: fs.pipe_file("bkt/new", LARGE, mode="create"), {"bkt/new": LARGE}),
    "append new": (lambda fs: fs.append("bkt/new", b"++"), {"bkt/new": b"++"}),
    "append finalised": (lambda fs: fs.append("bkt/done", b"++"), {"bkt/done": b"done++"}),
    "flushes": (flushes, {"bkt/open": b"openone" + LARGE + b"three"}),
    "syncs": (syncs, {"bkt/done": b"onetwothree"}),
    "follow": (consumes, {"bkt/done": b"doneonetwo"}),
    "copy in": (lambda fs: fs.cp_file("std/plain", "bkt/done"), {"bkt/done": LARGE}),
    "move out": (lambda fs: fs.mv_file("bkt/open", "std/new"), {"bkt/open": None, "std/new": b"open"}),
    "merge": (lambda fs: fs.merge("bkt/done", ["bkt/done", "bkt/open"]), {"bkt/done": b"doneopen"}),
}
# Two operations send every kind of message, and meet every fault. The others meet those that leave doubt or damage.
CASES = [
    (name, fault)
    for name in OPERATIONS
    for fault in (FAULTS if name in ("create large", "flushes") else ("reset", "drop_reply", "flip"))
]


def contents(server):
    return {
        f"{bucket}/{key}": server.get(f"{bucket}/{key}") for bucket in ("bkt", "std") for key in server.names(bucket)
    }


@pytest.mark.parametrize(("name", "fault"), CASES)
def test_every_byte_arrives_once_and_nothing_is_left_behind(gcs_emulator, name, fault):
    server, (run, changes) = gcs_emulator, OPERATIONS[name]
    expected = {path: data for path, data in (BEFORE | changes).items() if data is not None}
    for position in itertools.count():
        server.reset()
        server.create_bucket("bkt", locationType="zone")
        server.create_bucket("std")
        for path, data in BEFORE.items():
            server.put(path, data, finalized=path != "bkt/open")
        server.inject(replace(FAULTS[fault], skip=position))
        # Without this the service itself would recognise a resent move, which is not promised.
        server.before(None, lambda: server.advance(600), skip=position + 1)

        run(connect(speed=100 if fault == "stall" else 10, timeout=3000))

        assert contents(server) == expected, f"at request {position}"
        if not any(request.fault for request in server.requests):
            break
    assert position, "the fault never fired"
