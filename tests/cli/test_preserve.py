"""`-P` and `preserve_posix=`."""

import json
import os
import stat
import sys

import pytest

from tests.transfer.trees import write_tree

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="files there have no mode or owner")

ATIME, MTIME = (f"goog-reserved-file-{name}" for name in ("atime", "mtime"))
MODE, UID, GID = (f"goog-reserved-posix-{name}" for name in ("mode", "uid", "gid"))
THEN = 1_600_000_000
TIMES = ((THEN + 7) * 10**9, THEN * 10**9 + 123_456_000)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def times(path):
    return path.stat().st_atime_ns, path.stat().st_mtime_ns


@pytest.fixture
def script(here):
    path = write_tree(here, {"d/run": b"#!/bin/sh"}) / "d/run"
    path.chmod(0o4750)
    os.utime(path, ns=TIMES)
    return path


@pytest.mark.parametrize("command", [["cp", "-r"], ["cp", "-r", "-Z"], ["mv"], ["sync"]], ids=" ".join)
def test_there_and_back_in_gclouds_keys(stitchfs, server, here, script, command):
    owner = {UID: str(script.stat().st_uid), GID: str(script.stat().st_gid)}
    stitchfs(*command, "-P", "d", "gs://bkt/d")
    metadata = server.stat("bkt/d/run")["metadata"]
    del metadata["mtime"]
    assert metadata == {ATIME: str(THEN + 7), MTIME: str(THEN), MODE: "750", **owner}
    assert stitchfs(command[0], "-qrP", "gs://bkt/d", "back").err == ""
    assert (mode(here / "back/run"), times(here / "back/run")) == (0o750, TIMES)


@pytest.mark.parametrize("before", [None, b"", b"old"])
def test_in_python(fs, here, script, before):
    write_tree(here, {} if before is None else {"back": before})
    fs.put(script, "bkt/a", preserve_posix=True)
    fs.copy("bkt/a", "bkt/b", preserve_posix=True)
    fs.mv("bkt/b", "bkt/c", preserve_posix=True)
    fs.get("bkt/c", here / "back", preserve_posix=True)
    assert (mode(here / "back"), times(here / "back")) == (0o750, TIMES)


def test_from_disk_to_disk(stitchfs, here, script):
    stitchfs("cp", "-P", script, "copy")
    assert (mode(here / "copy"), times(here / "copy")) == (0o750, TIMES)


@pytest.mark.parametrize(("stored", "restored"), [("6755", 0o755), ("101640", 0o640), (" 44 ", 0o044), ("000", 0)])
def test_setuid_is_never_restored(fs, server, here, stored, restored):
    server.put("bkt/a", b"a", metadata={MODE: stored})
    fs.get("bkt/a", here / "a", preserve_posix=True)
    assert mode(here / "a") == restored
    assert (here / "a").stat().st_mtime > THEN


@pytest.mark.parametrize(
    ("key", "text"),
    [(MODE, "rwx"), (MODE, "789"), (MODE, "-644"), (UID, "-1"), (GID, str(2**32)), (MTIME, "1e9"), (ATIME, "9" * 5000)],
    ids=lambda value: value[-5:],
)
def test_a_malformed_value_is_named_and_the_rest_restored(stitchfs, server, here, key, text):
    server.put("bkt/a", b"a", metadata={MODE: "700", MTIME: str(THEN), key: text})
    assert f"gs://bkt/a has a malformed {key}" in stitchfs("cp", "-P", "gs://bkt/a", ".", umask=0o022).err
    assert mode(here / "a") == (0o600 if key == MODE else 0o700)
    assert ((here / "a").stat().st_mtime == THEN) == (key != MTIME)


def test_the_owner_is_restored_by_root(fs, server, here):
    if os.geteuid():
        pytest.skip("needs root")
    server.put("bkt/a", b"a", metadata={UID: "1234", GID: "5678"})
    fs.get("bkt/a", here / "a", preserve_posix=True)
    assert ((here / "a").stat().st_uid, (here / "a").stat().st_gid) == (1234, 5678)


def test_anyone_else_is_warned_once(fs, server, here, monkeypatch, caplog):
    monkeypatch.setattr(os, "geteuid", lambda: 4321)
    for name in "ab":
        server.put(f"bkt/{name}", b"a", metadata={UID: "1234", GID: "5678", MODE: "640"})
    fs.get("bkt/*", f"{here}/", preserve_posix=True)
    assert ((here / "a").stat().st_uid, mode(here / "a")) == (os.getuid(), 0o600)  # not for our own group
    assert caplog.text.count("Only root") == 1


def test_a_download_is_private_until_it_has_its_mode(fs, server, here):
    server.put("bkt/a", b"a", metadata={MODE: "640"})
    seen = []
    server.before("download", lambda: seen.extend(map(mode, here.iterdir())))
    fs.get("bkt/a", here / "a", preserve_posix=True)
    assert seen == [0o600]


def test_sync_notices_a_change_of_mode_alone(stitchfs, here, script):
    def statuses():
        hops = [("d", "gs://bkt"), ("gs://bkt", "back")]
        return [json.loads(stitchfs("sync", "-P", "--json", *ends).out)["status"] for ends in hops]

    assert statuses() + statuses() == ["copied", "copied", "unchanged", "unchanged"]
    script.chmod(0o600)
    assert statuses() == ["copied", "copied"]
    assert mode(here / "back/run") == 0o600


@pytest.mark.parametrize("arguments", [["-"], ["memory://a"], ["--append", "gs://bkt/a"]])
def test_where_it_cannot_hold_it_is_refused(stitchfs, script, arguments):
    assert "-P" in stitchfs("cp", "-P", script, *arguments, status=2).err


@pytest.mark.parametrize("command", [["cp", "-r"], ["sync"], ["mv"]], ids=lambda words: words[0])
def test_a_local_copy_is_as_private_as_its_source(stitchfs, here, command):
    write_tree(here, {"d/key": b"k", "d/run": b"r", "d/shut/open/x": b"x", "d/empty/": b""})
    modes = {"key": 0o600, "run": 0o755, "shut/open/x": 0o644, "shut/open": 0o755, "shut": 0o700, "empty": 0o710}
    for name, bits in (modes := modes | {"": 0o750}).items():
        (here / "d" / name).chmod(bits)
    stitchfs(*command, "d", "made/e", umask=0o022)
    assert {name: mode(here / "made/e" / name) for name in modes} == modes
    assert mode(here / "made") == 0o755


def test_cp_obeys_the_umask_and_the_file_that_it_replaces_and_mv_neither(stitchfs, here):
    write_tree(here, {"a": b"a", "old": b"old"})
    (here / "a").chmod(0o666)
    (here / "old").chmod(0o640)
    os.utime(here / "a", (THEN, THEN))
    for words in [("cp", "a", "new"), ("cp", "a", "old"), ("mv", "a", "moved")]:
        stitchfs(*words, umask=0o022)
    assert [mode(here / name) for name in ("new", "old", "moved")] == [0o644, 0o640, 0o666]
    assert (here / "moved").stat().st_mtime == THEN


@pytest.mark.parametrize(("user", "expected"), [(0, (5678, 0o640)), (4321, (0, 0o600))])
def test_a_replaced_file_is_open_to_no_new_group(fs, server, here, monkeypatch, user, expected):
    if os.geteuid():
        pytest.skip("needs root")
    server.put("bkt/a", b"new")
    os.chown(write_tree(here, {"a": b"old"}) / "a", 1234, 5678)
    (here / "a").chmod(0o640)
    monkeypatch.setattr(os, "geteuid", lambda: user)
    fs.get_file("bkt/a", here / "a")
    assert ((here / "a").stat().st_gid, mode(here / "a")) == expected
