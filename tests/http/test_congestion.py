"""What a 429 slows, and for how long. Slowness is measured as fewer requests in flight."""

import time

import pytest

from stitchfs.testing import Fault
from tests.support import MiB, connect, eventually, ops, python
from tests.transfer.trees import numbered, seed

WIDTH = 64
OBJECTS = numbered(WIDTH)
ONE_NAME = "The object bkt/log exceeded the rate limit for object mutation operations (create, update, and delete)."
THE_BUCKET = {
    "ramp-up": "Your request rate has exceeded your bucket's IO capacity, or ramped up too fast.",
    "key range": "Your request distribution is too uneven across the key-ranges in your bucket.",
    "egress": "This workload is drawing too much egress bandwidth, and triggered the Egress Bandwidth Cap.",
}


@pytest.fixture
def fs(server, link):
    server.create_bucket("other")
    seed(server, OBJECTS)
    seed(server, OBJECTS, "other")
    return connect(batch_size=WIDTH)


@pytest.fixture
def in_flight(server, link, fs, background):
    """Reads `WIDTH` objects, and tells how many were asked for before any reply came."""

    def measure(bucket, seconds=1.0):
        def asked():
            return len({request.name for request in server.requests if request.op == "download"})

        server.requests.clear()
        with link.holding_replies():
            reading = background(fs.cat, [f"{bucket}/{key}" for key in OBJECTS])
            eventually(asked)
            count, deadline = 0, time.monotonic() + seconds
            while count < WIDTH and time.monotonic() < deadline:
                time.sleep(0.01)
                if asked() > count:
                    count, deadline = asked(), time.monotonic() + seconds
        assert list(reading.result().values()) == list(OBJECTS.values())
        return count

    eventually(lambda: measure("bkt") == measure("other") == WIDTH)
    return measure


def push_back(server, fs, message, inside_a_batch):
    """Have one call on `bkt` get 429 four times in a row."""
    server.requests.clear()
    if inside_a_batch:
        seed(server, doomed := numbered(3, "doomed/"))
        server.inject(Fault("status", status=429, message=message, op="delete", name="doomed/000[01]", times=8))
        fs.rm([f"bkt/{key}" for key in doomed])
        assert ops(server).count("batch") >= 5
        assert server.names("bkt") == list(OBJECTS)
    else:
        server.inject(Fault("status", status=429, message=message, times=4))
        assert fs.cat_file("bkt/0000") == b"0"
        assert [request.status for request in server.requests].count(429) == 4


def test_two_appends_within_a_second_do_not_slow_later_reads(server, fs, in_flight):
    server.write_interval = 1
    fs.append("bkt/log", b"1")
    fs.append("bkt/log", b"2")
    assert 429 in [request.status for request in server.requests]
    assert server.get("bkt/log") == b"12"
    assert in_flight("bkt") == WIDTH


def test_a_name_that_is_being_refused_slows_no_other(server, fs, in_flight, background):
    server.inject(Fault("status", status=429, message=ONE_NAME, name="log", times=None))
    server.requests.clear()
    writing = background(fs.pipe_file, "bkt/log", b"1")
    try:
        eventually(lambda: [request.status for request in server.requests].count(429) >= 2)
        assert in_flight("bkt") == WIDTH
        assert not writing.done()
    finally:
        server.clear_faults()
    writing.result()
    assert server.get("bkt/log") == b"1"


def test_a_429_about_one_name_inside_a_batch_slows_no_other(server, fs, in_flight):
    push_back(server, fs, ONE_NAME, inside_a_batch=True)
    assert in_flight("bkt") == WIDTH


@pytest.mark.parametrize(
    ("cause", "inside_a_batch"), [*((cause, False) for cause in THE_BUCKET), ("ramp-up", True), ("key range", True)]
)
def test_other_429s_slow_the_bucket_until_it_recovers(server, fs, in_flight, cause, inside_a_batch):
    push_back(server, fs, THE_BUCKET[cause], inside_a_batch)
    assert in_flight("bkt", seconds=0.2) <= WIDTH / 2
    eventually(lambda: in_flight("bkt", seconds=0.3) == WIDTH, seconds=10)


@pytest.mark.parametrize("cause", THE_BUCKET)
def test_a_429_slows_no_other_bucket(server, fs, in_flight, cause):
    push_back(server, fs, THE_BUCKET[cause], inside_a_batch=False)
    assert in_flight("other") == WIDTH


@pytest.mark.parametrize("message", [ONE_NAME, THE_BUCKET["ramp-up"]], ids=["one name", "the bucket"])
def test_a_progress_callback_can_make_requests_after_a_429(server, link, tmp_path, message):
    seed(server, numbered(300, "d/"))
    server.put("bkt/big", bytes(40 * MiB))
    server.inject(Fault("status", status=429, message=message, op="upload"))
    python(
        """
        import faulthandler, sys, time
        from fsspec.callbacks import Callback
        from stitchfs import GCSFileSystem

        class Tidy(Callback):
            names = [f"bkt/d/{number:04}" for number in range(300)]

            def call(self, *args, **kwargs):
                if self.value > 9 * 2**20 and (names := self.names):  # by now the slices are under way
                    self.names = None
                    time.sleep(0.2)
                    fs.rm(names)

        fs = GCSFileSystem()
        fs.pipe_file("bkt/log", b"")
        faulthandler.dump_traceback_later(15, exit=True)
        fs.get_file("bkt/big", sys.argv[1], callback=Tidy())
        """,
        tmp_path / "big",
    )
    assert 429 in [request.status for request in server.requests]
    assert (server.names("bkt"), (tmp_path / "big").stat().st_size) == (["big", "log"], 40 * MiB)
