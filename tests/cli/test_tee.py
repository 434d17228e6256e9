"""`tee` passes its input through, and stores each line once, whatever ends it."""

import signal
import subprocess
import sys

import pytest

from stitchfs.testing import Fault
from tests.support import MiB, eventually, noise, temporaries

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


def stored(server):
    return server.get("bkt/log") if "log" in server.names("bkt") else None


def feed(process, data):
    """Returns once it has come through."""
    process.stdin.write(data)
    process.stdin.flush()
    assert process.stdout.read(len(data)) == data


@pytest.mark.parametrize(
    ("flags", "kept"), [([], b""), (["-a"], b"old\n"), (["-a", "--append-mode=compose"], b"old\n")]
)
@pytest.mark.parametrize("data", [b"", b"one\r\ntwo\n\xff no end", b"x" * 9 * MiB + noise(MiB)], ids=len)
def test_the_object_and_the_output_are_the_input(stitchfs, server, flags, kept, data):
    server.put("bkt/log", b"old\n")
    done = stitchfs("tee", *flags, "gs://bkt/log", stdin=data)
    assert (done.out.encode(errors="surrogateescape"), done.err) == (data, "")
    assert (stored(server), temporaries(server)) == (kept + data, [])


def test_no_input_makes_an_empty_object(stitchfs, server):
    stitchfs("tee", "-a", "gs://bkt/log")
    assert stored(server) == b""


def test_jobs_that_share_a_log_publish_only_whole_lines(stitchfs, server):
    first, second = (stitchfs.start("tee", "-a", "--flush-interval", 0.01, "gs://bkt/log") for _ in range(2))
    feed(first, b"a1\na2 starts")
    eventually(lambda: stored(server) == b"a1\n")
    feed(second, b"b1\n")
    eventually(lambda: stored(server) == b"a1\nb1\n")
    feed(first, b" and ends\n")
    eventually(lambda: stored(server) == b"a1\nb1\na2 starts and ends\n")


@posix
@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGHUP"])
def test_a_signal_publishes_what_was_read_however_long_that_takes(stitchfs, server, name):
    process = stitchfs.start("tee", "-a", "--flush-interval", 600, "gs://bkt/log")
    feed(process, b"one\n")
    eventually(lambda: stored(server))
    feed(process, b"two\nthr")
    server.latency = 0.8  # past the time that other commands get to clean up
    process.send_signal(number := getattr(signal, name))
    assert (process.wait(60), process.stderr.read()) == (128 + number, b"")
    assert stored(server) == b"one\ntwo\nthr"


@posix
def test_a_signal_during_the_last_publication_neither_loses_nor_repeats_it(stitchfs, server):
    process = stitchfs.start("tee", "-a", "gs://bkt/log")
    server.before("upload", lambda: process.send_signal(signal.SIGTERM))
    server.latency = 0.2
    process.communicate(b"only", timeout=60)
    assert (process.returncode, stored(server)) == (143, b"only")


@posix
def test_another_ctrl_c_gives_up_and_says_what_is_lost(stitchfs, server):
    server.inject(Fault("stall", times=None))
    process = stitchfs.start("tee", "-a", "gs://bkt/log")
    feed(process, b"one\n")
    for _ in range(100):
        process.send_signal(signal.SIGINT)
        try:
            process.wait(0.3)
            break
        except subprocess.TimeoutExpired:
            continue
    assert process.returncode == 130
    assert b"the last 4 bytes may be lost" in process.stderr.read()


@pytest.mark.parametrize("flags", [[], ["-a"]])
def test_an_outage_does_not_stop_the_pipe(stitchfs, server, flags):
    server.inject(Fault("status", status=503, times=None))
    process = stitchfs.start("tee", *flags, "--timeout", 0.5, "gs://bkt/log")
    feed(process, b"one\n")
    assert b"keeping the lines" in process.stderr.readline()
    feed(process, b"two\n")
    server.clear_faults()
    eventually(lambda: stored(server) == b"one\ntwo\n")
    assert (process.communicate(timeout=60), process.returncode) == ((b"", b""), 0)


def test_what_cannot_be_published_in_the_end_is_an_error(stitchfs, server):
    server.inject(Fault("status", op="upload", status=403, times=None))
    done = stitchfs("tee", "-a", "gs://bkt/log", stdin=b"one\n", status=1)
    assert done.out == "one\n"
    assert "the last 4 bytes could not be published" in done.err


@posix
def test_a_closed_output_publishes_what_was_read(stitchfs, server):
    process = stitchfs.start("tee", "gs://bkt/log")
    process.stdout.close()
    process.stdin.write(b"one\n")
    process.stdin.flush()
    assert (process.wait(60), stored(server)) == (141, b"one\n")


@pytest.mark.parametrize(
    "arguments", [["log"], ["gs://bkt/log", "--flush-interval=-1"], ["gs://bkt/log", "--append-mode=x"]]
)
def test_bad_arguments_fail_before_any_request(stitchfs, server, arguments):
    stitchfs("tee", *arguments, status=2)
    assert not server.requests
