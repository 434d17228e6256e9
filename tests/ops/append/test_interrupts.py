"""An exception at any line that the caller's thread runs leaves the file and the filesystem working."""

import logging
from functools import partial
from itertools import product

import pytest

from stitchfs import LogHandler
from tests.interrupts import Sweep
from tests.support import MiB, connect, noise, temporaries

# Python cannot warn of a coroutine that was never awaited if it collects that as it makes a named tuple.
pytestmark = pytest.mark.filterwarnings("ignore:Exception ignored in. <coroutine")

WAYS = {
    "rewrite": ("ab", {}),
    "compose": ("ab", {"append_mode": "compose"}),
    "group": ("ab", {"append_mode": "group"}),
    "native": ("ab", {}),
    "flush_interval": ("ab", {"flush_interval": 3600}),
    "write_behind": ("ab", {"write_behind": 3600}),
    "replacing": ("wb", {"flush_interval": 0}),
    "replacing text": ("w", {"flush_interval": 0}),
}


@pytest.fixture
def opener(request, server):
    """Opens a new object that holds `0` once the file has been synced, and gives its path, file and way of encoding."""
    mode, options = WAYS[request.param]
    fs, bucket = connect(**options), "bkt"
    if request.param == "native":
        pytest.importorskip("grpc")
        server.create_bucket(bucket := "zone", locationType="zone")

    def open_(turn):
        path, encoded = f"{bucket}/{turn}", str.encode if "b" in mode else str
        if "a" in mode:
            server.put(path, b"0", **{"finalized": False} if bucket == "zone" else {})
        file = fs.open(path, mode)
        if "w" in mode:
            file.write(encoded("0"))
        return path, file, encoded

    open_.fs = fs
    yield open_
    assert temporaries(server, bucket) == []


# The caller's thread runs the same lines for every strategy, so one method is enough for the other strategies.
@pytest.mark.parametrize(
    ("opener", "method"),
    [
        *product(["rewrite", "flush_interval", "write_behind", "replacing text"], ["flush", "close"]),
        *product(["compose", "group", "native", "write_behind", "replacing"], ["sync"]),
    ],
    indirect=["opener"],
)
def test_a_call_that_publishes_can_be_made_again(opener, method):
    for turn in (sweep := Sweep()):
        path, file, encoded = opener(turn)
        file.write(encoded("a"))
        sweep.interrupt(getattr(file, method))
        if method != "close":
            file.write(encoded("b"))
            getattr(file, method)()
        file.close()
        assert opener.fs.cat_file(path) == (b"0a" if method == "close" else b"0ab")
    assert len(sweep.tried) > 50


@pytest.mark.parametrize("opener", ["rewrite", "replacing", "replacing text"], indirect=True)
@pytest.mark.parametrize("record", ["a", "a" * 300_000], ids=["small", "handed over"])
def test_a_write_is_whole_or_absent(opener, record):
    stored = set()
    for turn in (sweep := Sweep()):
        path, file, encoded = opener(turn)
        sweep.interrupt(partial(file.write, encoded(record)))
        file.write(encoded("b"))
        file.close()
        stored.add(opener.fs.cat_file(path))
    assert stored == {b"0b", b"0%bb" % record.encode()}


def test_a_large_buffer_is_never_published_in_part(fs, server):
    data = bytearray(noise(9 * MiB))
    for turn in (sweep := Sweep()):
        file = fs.open(path := "bkt/f", "wb")
        sweep.interrupt(lambda file=file: file.write(data))
        try:
            file.close()
        except OSError as error:
            assert "earlier write failed" in str(error), turn  # noqa: PT017
        else:
            assert server.get(path) in (b"", data)


def test_an_interrupted_append_lands_at_most_once_and_holds_nobody_up(fs, server):
    for turn in (sweep := Sweep()):
        sweep.interrupt(lambda turn=turn: fs.append("bkt/log", b"%d?" % turn))
        fs.append("bkt/log", b"%d," % turn)
    stored = server.get("bkt/log")
    records = stored.replace(b"?", b"?,").split(b",")[:-1]
    assert [record for record in records if b"?" not in record] == [b"%d" % number for number in range(turn + 1)]
    assert len(set(records)) == len(records)


@pytest.mark.parametrize("bucket", [{}, {"locationType": "zone"}], ids=["ordinary", "zonal"])
def test_a_logged_record_is_stored_once(server, bucket):
    if bucket:
        pytest.importorskip("grpc")
    server.create_bucket("logs", **bucket)
    handler = LogHandler("logs/log", fs=connect(), flush_interval=3600)
    logger, certain = logging.Logger("test"), []
    logger.addHandler(handler)
    for turn in (sweep := Sweep()):
        if not sweep.interrupt(lambda turn=turn: logger.warning("%d?", turn)):
            certain.append(f"{turn}?")
            sweep.interrupt(handler.flush)
        logger.warning("%d", turn)
        certain.append(str(turn))
        handler.flush()
    handler.close()

    lines = server.get("logs/log").decode().split()
    assert ([line for line in lines if line in certain], len(set(lines))) == (certain, len(lines))
    assert (handler.dropped, len(sweep.tried) > 50) == (0, True)
