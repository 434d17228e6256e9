"""A large upload removes the temporaries that killed writers left, and none that a writer still needs."""

import subprocess
import sys
import time

import pytest

from stitchfs.testing import Fault
from tests.support import MiB, connect, eventually, noise, ops, temporaries

DAY = 86400
LARGE = noise(17 * MiB)
LEFT = f".stitchfs-tmp/{'a' * 32}"


@pytest.fixture
def wait(monkeypatch):
    """Lets days pass for the server and the client alike."""

    def wait(days):
        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + days * DAY)

    return wait


def upload_after_the_sweep(server, bucket="bkt", **options):
    """An upload does not wait for its sweep, so hold its commit back until the old temporary is gone."""
    gone = lambda: eventually(lambda: options.get("temp_prefix", "") + LEFT not in server.names(bucket))  # noqa: E731
    server.before("move" if bucket == "zonal" else "compose", gone)
    connect(**options).pipe(f"{bucket}/new", LARGE)


def test_the_parts_of_a_killed_upload_go_with_a_later_one(server):
    server.inject(Fault("stall", op="compose"))
    code = "import stitchfs; stitchfs.GCSFileSystem().pipe('bkt/killed', bytes(40 * 2**20))"
    with subprocess.Popen([sys.executable, "-c", code]) as process:
        try:
            eventually(lambda: "compose" in ops(server), 60)
        finally:
            process.kill()
    parts = set(temporaries(server))
    assert len(parts) == 5

    server.advance(30 * DAY)
    server.before("compose", lambda: eventually(lambda: not parts & set(temporaries(server))))
    with connect().open("bkt/new", "wb") as file:
        file.write(LARGE)
    assert server.names("bkt") == ["new"]


@pytest.mark.parametrize(
    ("bucket", "fields"),
    [("plain", {}), ("versioned", {"versioning": {"enabled": True}}), ("zonal", {"locationType": "zone"})],
)
def test_only_temporaries_of_three_weeks_go(server, bucket, fields):
    server.create_bucket(bucket, **fields)
    server.page_size = 1
    others = [".stitchfs-tmp/notes.txt", f"other/{LEFT}"]
    for name in [LEFT, *others]:
        server.put(f"{bucket}/{name}", b"old")
    server.advance(2 * DAY)
    server.put(f"{bucket}/{(recent := LEFT.replace('a', 'b'))}", b"recent")
    server.advance(20 * DAY)
    upload_after_the_sweep(server, bucket)
    assert server.names(bucket) == sorted([*others, recent, "new"])
    assert f"{bucket}/{LEFT}" not in str(connect().ls(f"{bucket}/.stitchfs-tmp/", versions=True))


def test_it_keeps_to_its_temp_prefix(server):
    server.put(f"bkt/{LEFT}", b"theirs")
    server.put(f"bkt/mine/{LEFT}", b"old")
    server.advance(30 * DAY)
    upload_after_the_sweep(server, temp_prefix="mine/")
    assert temporaries(server) == [LEFT]


def test_a_clock_that_is_ahead_makes_nothing_look_old(fs, server, wait):
    server.put(f"bkt/{LEFT}", b"old")
    server.advance(30 * DAY)
    server.put(f"bkt/{(recent := LEFT.replace('a', 'b'))}", b"recent")
    wait(days=365)
    server.advance(-365 * DAY)
    upload_after_the_sweep(server)
    assert (fs.sweep("bkt"), temporaries(server)) == ([], [recent])


@pytest.mark.parametrize(("bucket", "fields"), [("plain", {}), ("zonal", {"locationType": "zone"})])
def test_a_file_that_stays_open_for_a_month_keeps_its_parts(fs, server, wait, bucket, fields):
    server.create_bucket(bucket, **fields)
    with connect(speed=30, timeout=3000).open(f"{bucket}/slow", "wb") as file:
        file.write(LARGE)
        eventually(lambda: len(temporaries(server, bucket)) == (1 if fields else 2))
        held = len(temporaries(server, bucket))
        server.advance(-DAY)
        server.put(f"{bucket}/{LEFT}", b"older than the file")
        server.advance(DAY)
        wait(days=30)
        eventually(lambda: len(temporaries(server, bucket)) == held + 2)  # with its lease
        upload_after_the_sweep(server, bucket)
        assert fs.sweep(bucket) == []
        file.write(b"end")
    assert server.names(bucket) == ["new", "slow"]
    assert server.get(f"{bucket}/slow") == LARGE + b"end"


def test_the_lease_of_a_killed_upload_expires(fs, server):
    server.put(f"bkt/{LEFT}", b"part")
    server.advance(2 * DAY)
    server.put(f"bkt/{LEFT.replace('a', 'b')}", b"", metadata={"stitchfs-upload-age": str(2 * DAY)})
    assert fs.sweep("bkt") == []
    server.advance(DAY)
    assert len(fs.sweep("bkt")) == 2


def test_an_upload_does_not_wait_for_its_sweep(fs, server):
    server.inject(Fault("stall", op="list", times=None))
    server.before("compose", lambda: eventually(lambda: "list" in ops(server)))
    fs.pipe("bkt/new", LARGE)
    assert [request.fault for request in server.requests if request.op == "list"] == ["stall"]


def test_a_role_that_cannot_list_is_refused_once_and_in_silence(server, caplog):
    server.grant("token", ["storage.buckets.get", *(f"storage.objects.{verb}" for verb in ("get", "create", "delete"))])
    fs = connect(token="token")
    server.before("compose", lambda: eventually(lambda: 403 in [request.status for request in server.requests]))
    fs.pipe("bkt/one", LARGE)
    fs.pipe("bkt/two", LARGE)
    assert (server.names("bkt"), ops(server).count("list"), caplog.text) == (["one", "two"], 1, "")


def test_writes_that_make_no_parts_list_nothing(fs, server):
    fs.pipe("bkt/small", b"data")
    fs.append("bkt/small", b"more", append_mode="compose")
    fs.pipe("bkt/large", LARGE, parallel_uploads=False)
    assert "list" not in ops(server)
