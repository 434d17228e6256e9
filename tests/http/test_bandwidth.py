"""A limit sets the least time that a transfer takes, which no slow machine can break."""

import time

import pytest

from stitchfs import GCSFileSystem
from stitchfs.http.throttle import Throttle
from stitchfs.options import Options, bandwidth
from tests.support import MiB, connect, noise, ops, python

KiB = 1024


def seconds(call, *args, **options):
    start = time.monotonic()
    call(*args, **options)
    return time.monotonic() - start


@pytest.mark.parametrize(
    ("given", "up", "down"),
    [
        ("4M", 4 * MiB, 4 * MiB),
        (" 512k ", 512 * KiB, 512 * KiB),
        ("1.5GiB/s", 1.5 * 2**30, 1.5 * 2**30),
        ("10Mi:off", 10 * MiB, 0),
        ("0:2048B", 0, 2048),
        ("OFF", 0, 0),
        (5000, 5000, 5000),
        ((None, "1M"), 0, MiB),
    ],
)
def test_rates_are_written_as_for_rclone(given, up, down):
    assert Options.parse({"max_bandwidth": given}).max_bandwidth == (up, down)


def test_a_bare_number_is_kibibytes_only_in_the_command():
    assert bandwidth.rates("--bwlimit", "100", bare_unit="k") == (100 * KiB, 100 * KiB)
    with pytest.raises(ValueError, match="512K"):
        GCSFileSystem(max_bandwidth="100000")


@pytest.mark.parametrize("given", ["4MB", "4Mbps", "-1M", "fast", "1M:", "08:00,512k 19:00,off", 4, -1, float("nan")])
def test_a_rate_that_is_not_clear_is_refused(given):
    with pytest.raises(ValueError, match="max_bandwidth"):
        GCSFileSystem(max_bandwidth=given)


def test_bookings_add_up_to_the_rate():
    throttle = Throttle(KiB)
    waits = [throttle.book(100 * KiB) for _ in range(10)]
    assert waits == pytest.approx(range(100, 1001, 100), rel=0.05)


@pytest.mark.parametrize(("count", "size"), [(1, 36 * MiB), (1, 3 * MiB), (40, 30 * KiB)])
def test_all_streams_share_one_limit_each_way(server, count, size):
    files = {f"bkt/{index}": noise(size, index) for index in range(count)}
    fs = connect(max_bandwidth=count * size)
    assert seconds(fs.pipe, files) > 0.9
    start = time.monotonic()
    assert fs.cat(list(files)) == files
    assert time.monotonic() - start > 0.9
    assert fs.metrics.counters["retries"] == 0


def test_a_reader_and_a_writer_are_limited_too(server):
    data, fs = noise(12 * MiB), connect(max_bandwidth="12M")
    start = time.monotonic()
    with fs.open("bkt/a", "wb") as file:
        file.write(data)
    with fs.open("bkt/a") as file:
        assert b"".join(iter(lambda: file.read(MiB), b"")) == data
    assert time.monotonic() - start > 1.8


def test_each_direction_has_its_own_limit(server):
    fs = connect(max_bandwidth="1K:off")  # at which this download would take hours
    server.put("bkt/big", data := noise(8 * MiB))
    assert fs.cat_file("bkt/big") == data


def test_bytes_leave_evenly(link, background):
    start = time.monotonic()
    upload = background(connect(max_bandwidth="16M").pipe_file, "bkt/big", noise(32 * MiB))
    while not upload.done():
        assert link.sent <= 16 * MiB * (time.monotonic() - start + 0.1)
        time.sleep(0.02)
    upload.result()


def test_waiting_for_the_limit_is_no_stall(server):
    files = {f"bkt/{index}": noise(24 * KiB, index) for index in range(8)}
    fs = connect(max_bandwidth="64K", timeout=0.7)  # each stream waits a second between its chunks
    fs.pipe(files)
    assert fs.cat(list(files)) == files
    assert fs.metrics.counters["retries"] == 0


def test_the_command_takes_a_limit(server, tmp_path):
    (tmp_path / "a").write_bytes(data := noise(300 * KiB))
    run = "import sys; from stitchfs.cli import main; main()"
    assert seconds(python, run, "cp", "--bwlimit", "200:off", tmp_path / "a", "gs://bkt/a") > 1.4
    assert server.get("bkt/a") == data
    refused = python(run, "cp", "--bwlimit", "4MB", tmp_path / "a", "gs://bkt/b", check=False)
    assert (refused.returncode, "--bwlimit" in refused.stderr) == (2, True)


def test_a_zonal_bucket_is_limited_too(server):
    server.create_bucket("zone", locationType="zone")
    fs, data = connect(max_bandwidth="1M"), noise(MiB)
    assert seconds(fs.append, "zone/a", data) > 0.9
    assert seconds(fs.cat_file, "zone/a") > 0.9
    assert (server.get("zone/a"), "write" in ops(server)) == (data, True)
