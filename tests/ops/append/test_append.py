import gzip
import logging
import signal
import subprocess
import sys
import textwrap
import time
from datetime import datetime, timedelta

import pytest
import requests

from stitchfs import ConflictError, GCSFileSystem, UnknownOutcomeError
from stitchfs.testing import Fault
from tests.support import MiB, connect, eventually, noise, ops, python, temporaries

modes = pytest.mark.parametrize("mode", ["rewrite", "compose"])
COMMIT = {"rewrite": "upload", "compose": "compose"}


def traffic(server):
    return sum(request.bytes_in + request.bytes_out for request in server.requests)


def test_one_byte_by_compose_moves_under_20_kb(fs, server):
    server.put("bkt/f", old := noise(8 * MiB))
    fs.append("bkt/f", b"!", append_mode="compose")
    assert traffic(server) < 20_000
    assert (server.get("bkt/f") == old + b"!", server.names("bkt")) == (True, ["f"])


def test_forty_syncs_by_compose_send_only_their_own_bytes(fs, server):
    server.put("bkt/f", old := noise(4 * MiB), contentType="text/plain", metadata={"k": "v"})
    with fs.open("bkt/f", "ab", append_mode="compose") as file:
        for _ in range(40):
            file.write(b"0123456789")
            file.sync()
    assert max(request.bytes_in for request in server.requests) < 2000
    assert (ops(server).count("stat"), ops(server).count("download")) == (1, 0)
    assert (server.get("bkt/f") == old + b"0123456789" * 40, server.names("bkt")) == (True, ["f"])
    assert (fs.info("bkt/f")["contentType"], fs.info("bkt/f")["metadata"]) == ("text/plain", {"k": "v"})


@pytest.mark.parametrize(("old", "new"), [(1, 1), (20 * MiB, 1), (1, 20 * MiB), (None, 20 * MiB)])
def test_rewrite_never_makes_a_temporary(fs, server, old, new):
    if old:
        server.put("bkt/f", noise(old))
    with fs.open("bkt/f", "ab") as file:
        file.write(noise(new, 1))
    assert {request.name for request in server.requests} == {"f"}
    assert server.get("bkt/f") == noise(old or 0) + noise(new, 1)


def test_the_mode_comes_from_open_then_the_filesystem_then_the_environment(server, monkeypatch):
    def composes(fs, **options):
        server.put("bkt/f", b"0")
        server.requests.clear()
        with fs.open("bkt/f", "ab", **options) as file:
            file.write(b"1")
        assert server.get("bkt/f") == b"01"
        return "compose" in ops(server)

    assert not composes(GCSFileSystem())
    monkeypatch.setenv("GCS_APPEND_MODE", " Compose\r")
    assert composes(GCSFileSystem())
    assert not composes(GCSFileSystem(append_mode="REWRITE"))
    assert composes(GCSFileSystem(append_mode="rewrite"), append_mode="compose")


def test_an_unknown_mode_lists_the_valid_ones(fs, server, monkeypatch):
    with pytest.raises(ValueError, match="rewrite, compose, auto, group; got 'concat'"):
        fs.open("bkt/f", "ab", append_mode="concat")
    monkeypatch.setenv("GCS_APPEND_MODE", "concat")
    with pytest.raises(ValueError, match="GCS_APPEND_MODE must be one of rewrite, compose, auto"):
        GCSFileSystem()
    assert server.requests == []


@pytest.mark.parametrize(
    ("size", "fields", "bucket", "strategy"),
    [
        (100, {}, {}, "rewrite"),
        (3 * MiB, {}, {}, "compose"),
        (3 * MiB, {"storageClass": "COLDLINE"}, {}, "rewrite"),
        (3 * MiB, {}, {"retentionPolicy": {"retentionPeriod": "60"}}, "rewrite"),
        (3 * MiB, {}, {"defaultEventBasedHold": True}, "rewrite"),
    ],
)
def test_auto_chooses(fs, server, size, fields, bucket, strategy):
    server.create_bucket("other", **bucket)
    server.put("other/f", bytes(size), **fields)
    requests.patch(f"{server.url}/storage/v1/b/other/o/f", json={"eventBasedHold": False}).raise_for_status()
    server.advance(120)
    fs.append("other/f", b"!", append_mode="auto")
    assert fs.metrics[f"appends_by_{strategy}"] == 1
    assert (server.get("other/f") == bytes(size) + b"!", server.names("other")) == (True, ["f"])


def test_rewriting_a_large_object_hints_once(fs, server, caplog):
    server.put("bkt/f", bytes(32 * MiB))
    with fs.open("bkt/f", "ab") as file:
        for _ in range(2):
            file.write(b"!")
            file.sync()
    assert ["auto" in message for message in caplog.messages] == [True]


@modes
def test_the_mode_governs_a_second_sync_in_mode_w(fs, server, mode):
    server.put("bkt/f", b"old")
    with fs.open("bkt/f", "wb", append_mode=mode) as file:
        for piece in (b"a", b"b"):
            file.write(piece)
            file.sync()
    assert (server.get("bkt/f"), fs.metrics[f"appends_by_{mode}"]) == (b"ab", 1)


@modes
def test_every_field_carries_over_and_times_are_refreshed(fs, server, mode):
    key = "projects/p/locations/us/keyRings/r/cryptoKeys/k"
    fields = {
        "contentType": "text/x-log",
        "cacheControl": "no-store",
        "contentLanguage": "fr",
        "contentDisposition": "inline",
        "customTime": "2020-01-01T00:00:00.000Z",
        "storageClass": "NEARLINE",
    }
    times = {"goog-reserved-file-mtime": "1", "mtime": "2001-01-01T00:00:00Z", "gcsfuse_mtime": "2001-01-01T00:00:00Z"}
    server.put("bkt/f", b"0", **fields, kmsKeyName=key, metadata={"k": "v", **times})
    began = int(time.time())
    fs.append("bkt/f", b"1", append_mode=mode)

    stored = server.stat("bkt/f")
    assert {name: stored[name] for name in fields} == fields
    assert (stored["kmsKeyName"].startswith(key), stored["metadata"]["k"]) == (True, "v")
    assert int(stored["metadata"]["goog-reserved-file-mtime"]) >= began
    assert all(datetime.fromisoformat(stored["metadata"][name]).timestamp() >= began for name in list(times)[1:])


@modes
def test_a_metadata_change_in_mid_append_is_kept(fs, server, mode):
    server.put("bkt/f", b"0")
    server.before(COMMIT[mode], lambda: connect().setxattrs("bkt/f", added="meanwhile"))
    fs.append("bkt/f", b"1", append_mode=mode)
    assert (server.get("bkt/f"), fs.getxattr("bkt/f", "added")) == (b"01", "meanwhile")


@modes
@pytest.mark.parametrize(
    ("rival", "result"),
    [
        (lambda server: connect().append("bkt/f", b"A"), b"0AA"),
        (lambda server: server.put("bkt/f", b"new", storageClass="COLDLINE"), b"newA"),
        (lambda server: server.delete("bkt/f"), b"A"),
    ],
    ids=["appends the same", "replaces", "deletes"],
)
def test_a_conflict_rebases(fs, server, mode, rival, result):
    server.put("bkt/f", b"0")
    server.before(COMMIT[mode], lambda: rival(server))
    fs.append("bkt/f", b"A", append_mode=mode)
    assert (server.get("bkt/f"), server.names("bkt")) == (result, ["f"])


@pytest.mark.parametrize(
    ("fault", "rival_appends", "result"),
    [("drop_reply", 0, b"0A"), ("drop_reply", 3, b"0AAAA"), ("reset", 3, b"0AAAA")],
)
def test_a_lost_reply_is_settled_by_the_commit_list(fs, server, fault, rival_appends, result):
    server.put("bkt/f", b"0")
    server.inject(Fault(fault, op="compose"))
    server.before("compose", lambda: [connect().append("bkt/f", b"A") for _ in range(rival_appends)], skip=1)
    fs.append("bkt/f", b"A", append_mode="compose")
    assert (server.get("bkt/f"), server.names("bkt")) == (result, ["f"])


def test_a_lost_reply_to_a_rewrite_lands_once_when_the_service_does_not_recognise_the_resend(fs, server):
    server.put("bkt/f", b"0")
    server.inject(Fault("drop_reply", op="upload"))
    server.before("upload", lambda: server.advance(600), skip=1)
    fs.append("bkt/f", b"A")
    assert [request.status for request in server.requests if request.op == "upload"] == [200, 412]
    assert server.get("bkt/f") == b"0A"


@pytest.mark.parametrize(
    "rival",
    [lambda server: server.put("bkt/f", b"new"), lambda server: [connect().append("bkt/f", b"r") for _ in range(41)]],
    ids=["overwritten", "pushed off the list"],
)
def test_an_outcome_that_cannot_be_known_is_not_guessed(fs, server, rival):
    server.put("bkt/f", b"0")
    server.inject(Fault("drop_reply", op="compose"))
    server.before("compose", lambda: rival(server), skip=1)
    file = fs.open("bkt/f", "ab", append_mode="compose")
    file.write(b"A")
    for finish in (file.sync, file.close):
        with pytest.raises(UnknownOutcomeError, match="gs://bkt/f"):
            finish()
    assert (server.get("bkt/f").count(b"A") <= 1, server.names("bkt")) == (True, ["f"])


@modes
def test_a_sync_that_failed_after_landing_does_not_land_again(server, mode):
    server.put("bkt/f", b"0")
    with connect(speed=10, timeout=5).open("bkt/f", "ab", append_mode=mode) as file:
        file.write(b"A")
        server.inject(Fault("drop_reply", op=COMMIT[mode]))
        server.inject(Fault("reset", op=COMMIT[mode], times=None))
        server.inject(Fault("reset", op="stat", times=None))
        with pytest.raises(UnknownOutcomeError):
            file.sync()
        server.clear_faults()
        file.write(b"B")
    assert server.get("bkt/f") == b"0AB"


@modes
def test_a_commit_that_lands_late_lands_once(server, mode):
    server.put("bkt/f", b"0")
    server.inject(Fault("stall", op=COMMIT[mode], seconds=1))
    connect(speed=60, timeout=6000).append("bkt/f", b"A", append_mode=mode)
    eventually(lambda: all(request.status for request in server.requests if request.fault))
    assert (server.get("bkt/f"), server.names("bkt")) == (b"0A", ["f"])


@modes
def test_twenty_flushes_under_the_write_limit(server, mode):
    server.write_interval = 0.05
    with connect(speed=3).open("bkt/log", "a", append_mode=mode) as file:
        for number in range(20):
            print(number, file=file, flush=True)
    assert server.get("bkt/log").split() == [b"%d" % number for number in range(20)]
    assert 429 in [request.status for request in server.requests]


def test_a_rewrite_survives_a_429_and_then_a_lost_session(fs, server):
    server.put("bkt/f", old := noise(17 * MiB))
    server.inject(Fault("status", op="upload_chunk", status=429, skip=2))
    server.inject(Fault("expire", skip=2))
    fs.append("bkt/f", b"!")
    assert {429, 410} <= {request.status for request in server.requests}
    assert server.get("bkt/f") == old + b"!"


def test_a_flushed_line_outlives_kill_9(server):
    code = """
        import os, fsspec
        file = fsspec.filesystem("gs").open("gs://bkt/log", "a")
        print("flushed", file=file, flush=True)
        print("not flushed", file=file)
        os.kill(os.getpid(), 9)
    """
    assert python(code, check=False).returncode == -signal.SIGKILL
    assert server.get("bkt/log") == b"flushed\n"


@pytest.mark.parametrize("prefix", ["", "team/scratch"])
def test_sweep_removes_what_a_killed_writer_left_and_spares_what_is_fresh(server, prefix):
    def strand():
        code = """
            import sys, stitchfs
            stitchfs.GCSFileSystem(temp_prefix=sys.argv[1]).append("bkt/f", b"lost", append_mode="compose")
        """
        before = set(temporaries(server))
        with subprocess.Popen([sys.executable, "-c", textwrap.dedent(code), prefix]) as writer:
            try:
                eventually(lambda: set(temporaries(server)) - before)
            finally:
                writer.kill()
        (stranded,) = set(temporaries(server)) - before
        return stranded

    server.put("bkt/f", b"0")
    server.inject(Fault("stall", op="compose", times=None))
    server.advance(-7200)
    old = strand()
    server.put(users := f"bkt/{old.rpartition('/')[0]}/notes.txt", b"a user's own")
    server.advance(7200)
    fresh = strand()
    fs = connect(temp_prefix=prefix)

    assert old.startswith(prefix)
    assert fs.sweep("gs://bkt", older_than=timedelta(hours=1)) == [f"bkt/{old}"]
    assert set(server.names("bkt")) == {"f", fresh, users.removeprefix("bkt/")}
    server.delete(users)
    assert fs.ls("bkt") == fs.find("bkt") == fs.glob("bkt/**/*") == ["bkt/f"]


def test_a_failed_clean_up_warns_and_the_append_stands(server, caplog):
    server.put("bkt/f", b"0")
    server.inject(Fault("status", op="delete", status=403))
    connect(keep_versions=True).append("bkt/f", b"1", append_mode="compose")
    assert server.get("bkt/f") == b"01"
    assert [(record.levelno, "sweep" in record.message) for record in caplog.records] == [(logging.WARNING, True)]


@pytest.mark.parametrize(("keep", "versions"), [(False, 1), (True, 2)])
def test_compose_destroys_the_old_generation_unless_told_to_keep_it(fs, server, keep, versions):
    server.create_bucket("kept", versioning={"enabled": True})
    server.put("kept/f", b"0")
    fs.append("kept/f", b"1", append_mode="compose", keep_versions=keep)
    assert len(fs.ls("kept/f", versions=True)) == versions
    assert fs.find("kept/.stitchfs-tmp", versions=True) == []


@modes
def test_gzip_is_refused_unless_raw(fs, server, mode):
    server.put("bkt/z", gzip.compress(b"one"), contentEncoding="gzip")
    with pytest.raises(OSError, match=r"gzip-encoded.*raw=True"):
        fs.open("bkt/z", "ab", append_mode=mode)
    fs.append("bkt/z", gzip.compress(b"two"), append_mode=mode, raw=True)
    assert fs.cat_file("bkt/z") == b"onetwo"


def test_a_rewrite_that_loses_every_race_appends_nothing_and_names_the_remedy(server):
    def win():
        server.put("bkt/log", server.get("bkt/log") + b"r")
        server.before("upload", win)

    server.put("bkt/log", b"")
    server.before("upload", win)
    with pytest.raises(ConflictError, match=r"Other writers won every attempt.*'group'"):
        connect(speed=100, timeout=60).append("bkt/log", b"ours")
    assert server.get("bkt/log").startswith(b"rr")
    assert b"ours" not in server.get("bkt/log")


def test_a_required_generation_is_not_rebased(fs, server):
    generation = server.put("bkt/f", b"0")["generation"]
    server.before("upload", lambda: server.put("bkt/f", b"new"))
    with pytest.raises(ConflictError):
        fs.append("bkt/f", b"1", if_generation_match=generation)
    assert server.get("bkt/f") == b"new"


@modes
def test_a_missing_bucket_is_an_error_at_once(fs, mode):
    with pytest.raises(FileNotFoundError, match="gs://none/f"):
        fs.append("none/f", b"1", append_mode=mode)


class TestStoredFormat:
    """Objects that this release wrote must mean the same to every later one."""

    def test_the_commit_list(self, fs, server):
        before = server.put("bkt/f", b"0", metadata={"stitchfs-commits": "0:0123456789ab,from a later release"})
        fs.append("bkt/f", b"1")
        *kept, added = server.stat("bkt/f")["metadata"]["stitchfs-commits"].split(",")
        assert kept == ["0:0123456789ab", "from a later release"]
        base, commit = added.split(":")
        assert (base, len(bytes.fromhex(commit))) == (before["generation"], 6)

    def test_the_list_is_bounded_and_gives_way_to_the_users_metadata(self, fs, server):
        server.put("bkt/f", b"")
        server.put("bkt/full", b"", metadata={"k": "v" * 8100})
        for _ in range(45):
            fs.append("bkt/f", b"x")
            fs.append("bkt/full", b"x")
        entries = [server.stat(name)["metadata"]["stitchfs-commits"].count(":") for name in ("bkt/f", "bkt/full")]
        assert entries == [40, 2]

    def test_the_names_of_temporaries(self, fs, server):
        server.put("bkt/.stitchfs-tmp/00112233445566778899aabbccddeeff", b"")
        assert fs.ls("bkt") == []
        assert fs.sweep("bkt", older_than=0) == ["bkt/.stitchfs-tmp/00112233445566778899aabbccddeeff"]


def test_an_append_cannot_relabel_plain_bytes_as_gzip(fs, server):
    server.put("bkt/k", b"plain")
    with pytest.raises(OSError, match="encoding"):
        fs.append("bkt/k", gzip.compress(b"more"), content_encoding="gzip")
    assert fs.cat("bkt/k") == b"plain"


def test_merged_gzip_objects_read_decoded_and_a_mixture_is_refused(fs, server):
    for name in "ab":
        server.put(f"bkt/{name}", gzip.compress(name.encode()), contentEncoding="gzip")
    server.put("bkt/c", b"c")
    fs.merge("bkt/k", ["bkt/a", "bkt/b"])
    with pytest.raises(OSError, match="raw=True"):
        fs.merge("bkt/k", ["bkt/a", "bkt/c"])
    assert fs.cat("bkt/k") == b"ab"


def test_one_shot_rewrites_share_one_hint(fs, server, caplog):
    server.put("bkt/k", bytes(32 * MiB))
    fs.append("bkt/k", b"1")
    fs.append("bkt/k", b"2")
    assert caplog.text.count("append_mode='auto'") == 1
