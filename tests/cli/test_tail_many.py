"""`tail` of several objects, `-F`, and counts from the start."""

import gzip

import pytest

from stitchfs.testing import Fault
from tests.support import eventually, ops


def expect(stream, text):
    assert stream.read(len(text)).decode() == text


def test_several_objects_have_headings_and_a_missing_one_stops_no_other(stitchfs, server):
    server.put("bkt/a", b"1\n2\n")
    server.put("bkt/b", b"3\n4\n")
    both = "==> gs://bkt/a <==\n2\n\n==> gs://bkt/b <==\n4\n"
    assert stitchfs("tail", "-n1", "gs://bkt/*").out == both
    assert stitchfs("tail", "-n1", "gs://bkt/a", "gs://bkt/none", "gs://bkt/b", status=1).out == both
    assert stitchfs("tail", "-qn1", "gs://bkt/*").out == "2\n4\n"


def test_plain_follow_does_not_wait_for_an_object(stitchfs):
    assert "gs://bkt/none" in stitchfs("tail", "-f", "gs://bkt/none", status=1).err


def test_an_object_is_awaited_and_followed_through_replacement_deletion_and_an_outage(stitchfs, server, fs):
    process = stitchfs.start("tail", "-F", "-n1", "-s", 0.02, "--timeout", 1, "gs://bkt/log")
    assert b"waiting" in process.stderr.readline()
    server.put("bkt/log", b"1\n2\n")
    expect(process.stdout, "1\n2\n")
    server.put("bkt/log", b"new\n")
    expect(process.stdout, "new\n")
    assert b"replaced" in process.stderr.readline()
    server.delete("bkt/log")
    assert b"waiting" in process.stderr.readline()
    server.put("bkt/log", b"again\n")
    expect(process.stdout, "again\n")
    server.inject(Fault("status", status=503, times=None))
    assert b"waiting" in process.stderr.readline()
    server.clear_faults()
    fs.append("bkt/log", b"more\n")
    expect(process.stdout, "more\n")


def test_a_pattern_takes_in_new_objects_and_only_lists_idle_ones(stitchfs, server, fs):
    server.put("bkt/a.log", b"1\n2\n")
    process = stitchfs.start("tail", "-F", "-n1", "-s", 0.02, "gs://bkt/*.log")
    expect(process.stdout, "==> gs://bkt/a.log <==\n2\n")
    server.put("bkt/b.log", b"3\n4\n")
    expect(process.stdout, "\n==> gs://bkt/b.log <==\n3\n4\n")
    fs.append("bkt/a.log", b"5\n")
    expect(process.stdout, "\n==> gs://bkt/a.log <==\n5\n")
    eventually(lambda: set(ops(server)[-8:]) == {"list"})


@pytest.mark.parametrize(
    ("flag", "count", "printed"),
    [
        ("-n", "+2", "23456"),
        ("-n", "+0", "123456"),
        ("-n", "+9", ""),
        ("-n", "-2", "56"),
        ("-c", "+9", "56"),
        ("-c", "+99", ""),
    ],
)
def test_a_plus_counts_from_the_start(stitchfs, server, flag, count, printed):
    server.put("bkt/plain", data := b"1\n2\n3\n4\n5\n6\n")
    server.put("bkt/packed", gzip.compress(data), contentEncoding="gzip")
    assert stitchfs("tail", "-q", flag, count, "gs://bkt/plain", "gs://bkt/packed").lines == list(printed * 2)


@pytest.mark.parametrize("words", [["-n", "+3"], ["-c", "+5"]])
def test_a_start_that_has_yet_to_be_written_is_awaited(stitchfs, server, fs, words):
    server.put("bkt/log", b"1\n")
    process = stitchfs.start("tail", "-f", *words, "-s", 0.02, "gs://bkt/log")
    eventually(lambda: len(server.requests) > 2)
    fs.append("bkt/log", b"2\n3\n")
    expect(process.stdout, "3\n")
