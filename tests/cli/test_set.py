"""`set` changes what it is told to, in place, and leaves other writers' changes alone."""

import json

import pytest

from stitchfs.testing import Fault
from tests.keys import OLD
from tests.platforms import posix_only
from tests.support import connect, ops
from tests.transfer.trees import numbered, seed

FIELDS = {
    "contentType": "text/x-own",
    "cacheControl": "no-store",
    "contentEncoding": "identity",
    "contentDisposition": "inline",
    "contentLanguage": "fr",
}
FLAGS = ["content-type", "cache-control", "content-encoding", "content-disposition", "content-language"]


def metadata(server, name):
    return server.stat(f"bkt/{name}").get("metadata", {})


def test_fields_are_set_and_cleared_in_the_same_generation(stitchfs, server):
    before = server.put("bkt/f", b"data", metadata={"kept": "1", "gone": "2"})
    words = [f"--{flag}={value}" for flag, value in zip(FLAGS, FIELDS.values(), strict=True)]
    words += ["--custom-time", "2030-01-02T03:00+01:00", "--metadata", "new=a=b,c", "--remove-metadata", "gone"]
    assert stitchfs("set", "-v", *words, "gs://bkt/f").lines == ["updated gs://bkt/f"]
    after = server.stat("bkt/f")
    assert {name: after[name] for name in FIELDS} == FIELDS
    assert (after["metadata"], after["customTime"][:19]) == ({"kept": "1", "new": "a=b,c"}, "2030-01-02T02:00:00")
    assert stitchfs("set", *words, "gs://bkt/f").err.startswith("1 unchanged")
    stitchfs("set", *(f"--clear-{flag}" for flag in FLAGS), "gs://bkt/f")
    after = server.stat("bkt/f")
    assert not after.keys() & FIELDS.keys()
    assert (after["generation"], after["metageneration"]) == (before["generation"], "3")


def test_a_tree_goes_in_batches_and_its_markers_are_left(stitchfs, server):
    odd = 'd/a b+%2F?#"é\t--x'
    seed(server, numbered(249, "d/sub/") | {odd: b"", "d/": b"", "d2": b""})
    text = 'line\r\n--boundary\r\nDELETE /storage/v1/b/bkt/o/d2 HTTP/1.1\r\n\r\n"é'
    assert stitchfs("set", "-r", "--metadata", f"k={text}", "gs://bkt/d").err.startswith("Updated 250 files in")
    assert ops(server).count("batch") == 3
    assert [name for name in server.names("bkt") if metadata(server, name) != {"k": text}] == ["d/", "d2"]


def test_names_patterns_and_lists(stitchfs, server):
    seed(server, dict.fromkeys(["a.txt", "b.log", "c.log", "d/e.txt", "f"], b""))
    connect(encryption_key=OLD).pipe("bkt/secret.txt", b"")
    urls = ["gs://bkt/*.txt", "gs://bkt/none", "gs://bkt/d", "gs://bkt/*.none", "gs://bkt/a.txt"]
    error = stitchfs("set", "--metadata", "k=v", *urls, status=1).err
    assert all(f"{url}: " in error for url in urls[1:4])
    assert "3 failed" in error
    stitchfs("set", "-I", "--metadata", "k=v", stdin=b"gs://bkt/b.log\r\n\r\ngs://bkt/f\r\n")
    assert [name for name in server.names("bkt") if not metadata(server, name)] == ["c.log", "d/e.txt"]


def test_one_old_generation(stitchfs, server, fs):
    server.create_bucket("kept", versioning={"enabled": True})
    old, _ = (server.put("kept/f", data)["generation"] for data in (b"old", b"new"))
    stitchfs("set", "--metadata", "k=v", f"gs://kept/f#{old}")
    versions = connect(version_aware=True).ls("kept", detail=True, versions=True)
    assert [version.get("metadata") or None for version in versions] == [{"k": "v"}, None]


def test_a_dry_run_changes_nothing(stitchfs, server):
    server.put("bkt/f", b"")
    process = stitchfs("set", "-r", "--dry-run", "--json", "--metadata", "k=v", "gs://bkt")
    wanted = {"status": "updated", "source": None, "destination": "gs://bkt/f", "bytes": 0, "dry_run": True}
    assert (json.loads(process.out), metadata(server, "f")) == (wanted, {})


def test_our_own_keys_survive(stitchfs, server, fs):
    fs.append("bkt/log", b"a", metadata={"old": "1"})
    commits = metadata(server, "log")["stitchfs-commits"]
    stitchfs("set", "--clear-metadata", "--metadata", "new=2", "gs://bkt/log")
    assert metadata(server, "log") == {"stitchfs-commits": commits, "new": "2"}


@pytest.mark.parametrize(
    ("other_writer", "status", "wanted"),
    [
        (lambda fs: fs.setxattrs("bkt/a", other="theirs"), 0, {"k": "ours", "other": "theirs"}),
        (lambda fs: fs.append("bkt/a", b"+"), 0, {"k": "ours"}),
        (lambda fs: fs.setxattrs("bkt/a", k="ours"), 0, {"k": "ours"}),
        (lambda fs: fs.setxattrs("bkt/a", k="theirs"), 1, {"k": "theirs"}),
        (lambda fs: fs.pipe("bkt/a", b"new"), 1, {}),
    ],
    ids=["another key", "append", "the same value", "the same key", "replacement"],
)
def test_a_change_after_the_listing_is_kept(stitchfs, server, fs, other_writer, status, wanted):
    seed(server, {"a": b"a", "b": b"b"})
    server.before("batch", lambda: other_writer(fs))
    stitchfs("set", "-r", "--metadata", "k=ours", "gs://bkt", status=status)
    assert {key: text for key, text in metadata(server, "a").items() if key != "stitchfs-commits"} == wanted
    assert metadata(server, "b") == {"k": "ours"}


def test_a_batch_that_is_resent_undoes_nothing(stitchfs, server, fs):
    seed(server, {"a": b"a", "b": b"b"})
    server.inject(Fault("drop_reply", op="batch"))
    server.before("batch", lambda: fs.setxattrs("bkt/a", k=None), skip=1)
    process = stitchfs("set", "-rv", "--metadata", "k=ours", "gs://bkt", status=1)
    assert any(request.fault for request in server.requests)
    assert (process.lines, metadata(server, "a")) == (["updated gs://bkt/b"], {})
    assert server.stat("bkt/b")["metageneration"] == "2"


def test_calls_that_fail_inside_a_batch(stitchfs, server):
    seed(server, numbered(5))
    server.inject(Fault("status", op="patch", name="0001", status=503))
    server.inject(Fault("status", op="patch", name="0002", status=403, times=None))
    assert "Updated 4 files, 1 failed" in stitchfs("set", "-r", "--metadata", "k=v", "gs://bkt", status=1).err
    assert [name for name in server.names("bkt") if not metadata(server, name)] == ["0002"]


@pytest.mark.parametrize(("op", "line"), [("patch", "set --metadata k=v"), ("delete", "rm")])
def test_a_call_that_never_succeeds_fails_alone(stitchfs, server, op, line):
    seed(server, numbered(5))
    server.inject(Fault("status", op=op, name="0002", status=503, times=None))
    process = stitchfs(*line.split(), "-r", "--json", "--timeout", "1", "gs://bkt", status=1)
    assert [json.loads(each)["status"] == "failed" for each in process.lines].count(False) == 4
    assert "gs://bkt/0002: No progress" in process.err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "something to change"),
        (["--content-type", ""], "--clear-content-type"),
        (["--content-type", "a\r\nb: c"], "--content-type cannot hold a line break"),
        (["--cache-control", "x", "--clear-cache-control"], "together"),
        (["--custom-time", "noon"], "--custom-time must be a time"),
        (["--metadata", "k=v", "--remove-metadata", "k"], "same key"),
        pytest.param(["--metadata", "k=\udcff"], "--metadata takes text in UTF-8", marks=posix_only("raw arguments")),
        (["--metadata", "stitchfs-commits=1"], "reserved"),
        (["--remove-metadata", "stitchfs-queue"], "reserved"),
        (["--storage-class", "nearline"], "cp --storage-class"),
    ],
)
def test_bad_usage(stitchfs, server, words, cause):
    assert cause in stitchfs("set", *words, "gs://bkt/f", status=2).err
    assert server.requests == []
