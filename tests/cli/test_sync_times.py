"""Sync tells versions apart by their full modification times, and by checksums where those are missing."""

import os

import pytest

from tests.platforms import WINDOWS
from tests.support import ops
from tests.transfer.trees import write_tree

SECOND = 1_600_000_000 * 10**9
GCLOUD = {"goog-reserved-file-mtime": "1600000000"}


def write_at(path, data, nanoseconds):
    write_tree(path.parent, {path.name: data})
    os.utime(path, ns=(SECOND, SECOND + nanoseconds))


def test_a_change_in_the_same_second_travels_up_and_down(stitchfs, server, here):
    first, tick = (123_456_700, 100) if WINDOWS else (123_456_789, 10)
    for data, nanoseconds in [(b"step 1", first), (b"step 2", first + tick)]:
        write_at(here / "up/status", data, nanoseconds)
        stitchfs("sync", "up", "gs://bkt")
        stitchfs("sync", "gs://bkt", "down")
        assert server.stat("bkt/status")["metadata"] == GCLOUD | {"mtime": f"2020-09-13T12:26:40.{nanoseconds}Z"}
        assert (here / "down/status").read_bytes() == data
        assert (here / "down/status").stat().st_mtime_ns == SECOND + nanoseconds


def test_the_tree_that_is_synced_last_wins(stitchfs, server, here):
    write_at(here / "early/x", b"early", 1000)
    write_at(here / "later/x", b"later", 2000)
    for tree in ("later", "early"):
        stitchfs("sync", tree, "gs://bkt")
        assert server.get("bkt/x") == tree.encode()


@pytest.mark.parametrize("precise", [{}, {"mtime": "2019-01-01T00:00:00.5Z"}, {"mtime": "yesterday"}])
@pytest.mark.parametrize("pair", [("d", "gs://bkt"), ("gs://bkt", "d")])
def test_with_whole_seconds_only_what_differs_is_sent(stitchfs, server, here, pair, precise):
    for name, data in {"same": b"abc", "other": b"xyz"}.items():
        write_at(here / "d" / name, b"abc", 500_000_000 if pair[0] == "d" else 0)
        server.put(f"bkt/{name}", data, metadata=GCLOUD | precise)
    assert stitchfs("sync", "-v", *pair).lines == [f"copied {pair[0]}/other -> {pair[1]}/other"]
    assert server.get("bkt/other") == (here / "d/other").read_bytes()


def test_a_time_that_rclone_wrote_in_its_own_zone_is_understood(stitchfs, server, here):
    server.put("bkt/x", b"x", metadata=GCLOUD | {"mtime": "2020-09-13T21:26:40.25+09:00"})
    stitchfs("sync", "gs://bkt", "d")
    assert (here / "d/x").stat().st_mtime_ns == SECOND + 250_000_000


def test_an_append_is_downloaded_once(stitchfs, server, here):
    write_at(here / "up/log", b"a", 5)
    stitchfs("sync", "up", "gs://bkt")
    stitchfs("cp", "--append", "-", "gs://bkt/log", stdin=b"b")
    stitchfs("sync", "gs://bkt", "down")
    server.requests.clear()
    assert "1 unchanged" in stitchfs("sync", "gs://bkt", "down").err
    assert "download" not in ops(server)
    assert (here / "down/log").read_bytes() == b"ab"
