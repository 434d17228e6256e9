"""`check` finds every difference, and never takes what it could not compare for a match."""

import gzip
import json
import os
import sys
import zipfile

import pytest

from stitchfs.testing import Fault
from tests.cli.test_dry_run import obey_permissions
from tests.cli.test_output import on_a_terminal
from tests.keys import KMS, NEW, OLD
from tests.platforms import needs_links, posix_only
from tests.support import MiB, connect, noise, ops
from tests.transfer.trees import contents, numbered, read_tree, seed, write_tree

OURS = {
    "same": b"same",
    "a/flipped": b"abcd",
    "a.b": b"",
    "a/longer": b"12",
    "gone/x": b"x",
    "zero": b"",
    "empty/": b"",
}
THEIRS = {"same": b"same", "a/flipped": b"abce", "a.b": b"", "a/longer": b"123", "more/y": b"y", "zero": b"", "a/": b""}


def statuses(process):
    return {record["destination"] or record["source"]: record["status"] for record in map(json.loads, process.lines)}


@pytest.mark.parametrize("source", ["ours", "gs://bkt/ours"])
@pytest.mark.parametrize("destination", ["theirs", "gs://bkt/theirs"])
def test_each_difference_is_named_and_nothing_is_downloaded(stitchfs, server, here, source, destination):
    trees = {f"{top}/{name}": data for top, tree in [("ours", OURS), ("theirs", THEIRS)] for name, data in tree.items()}
    before = read_tree(write_tree(here, trees))
    seed(server, trees)
    process = stitchfs("check", source, destination, status=1)
    found = ["different {}/a/flipped", "different {}/a/longer", "extra {}/more/y", "missing {}/gone/x"]
    assert sorted(process.lines) == [line.format(destination) for line in found]
    assert process.err.startswith("Matched 3 files (4 B), 2 different, 1 missing, 1 extra in ")
    assert set(ops(server)) <= {"list", "stat", "storage_layout"}
    assert (read_tree(here), contents(server)) == (before, trees)


def test_times_decide_nothing(stitchfs, here):
    write_tree(here / "d", files := numbered(30, "sub/") | {"large": noise(3 * MiB)})
    os.utime(here / "d/large", (1000, 1000))
    stitchfs("sync", "d", "gs://bkt/d")
    os.utime(here / "d/sub/0001", (5, 5))
    assert stitchfs("check", "-q", "d", "gs://bkt/d").err == ""
    assert len(stitchfs("check", "-v", "gs://bkt/d/", "d/").lines) == len(files)
    (here / "d/large").write_bytes(files["large"][::-1])
    os.utime(here / "d/large", (1000, 1000))
    assert stitchfs("check", "d", "gs://bkt/d", status=1).lines == ["different gs://bkt/d/large"]


def test_json_and_one_way(stitchfs, server, here):
    write_tree(here / "d", {"a": b"a"})
    seed(server, {"a": b"a", "b": b"b"})
    records = sorted(map(json.loads, stitchfs("check", "--json", "d", "gs://bkt", status=1).lines), key=str)
    assert records == [
        {"status": "extra", "source": None, "destination": "gs://bkt/b", "bytes": 0},
        {"status": "matched", "source": "d/a", "destination": "gs://bkt/a", "bytes": 1},
    ]
    assert stitchfs("check", "--one-way", "d", "gs://bkt").out == ""
    assert stitchfs("check", "--one-way", "gs://bkt", "d", status=1).lines == ["missing d/b"]


@pytest.mark.parametrize(
    ("source", "destination", "line"),
    [
        ("f", "gs://bkt/d/f", "matched gs://bkt/d/f"),
        ("f", "gs://bkt/d", "matched gs://bkt/d/f"),
        ("gs://bkt/d/f", ".", "matched ./f"),
        ("f", "gs://bkt/d/other", "different gs://bkt/d/other"),
        ("f", "gs://bkt/none/", "missing gs://bkt/none/f"),
        ("gs://bkt/d/f", "none", "missing none"),
    ],
)
def test_single_files(stitchfs, server, here, source, destination, line):
    write_tree(here, {"f": b"f"})
    seed(server, {"d/f": b"f", "d/other": b"o"})
    assert stitchfs("check", "-v", source, destination, status=int("matched" not in line)).lines == [line]


@pytest.mark.parametrize(
    ("source", "destination", "lines", "cause"),
    [
        ("none", "gs://bkt/d", [], "none: "),
        ("gs://bkt/none", "d", [], "gs://bkt/none: No such file"),
        ("d", "gs://bkt/none", ["missing gs://bkt/none/x"], "gs://bkt/none/: No such file"),
        ("d", "gs://bkt/d/x", ["missing gs://bkt/d/x/x"], "No such file"),
        ("empty", "gs://none", [], "No such"),
        ("gs://bkt/d", "none", ["missing none/x"], "none/: "),
        ("d", "./d/", [], "the same"),
    ],
)
def test_a_missing_end_is_a_failure(stitchfs, server, here, source, destination, lines, cause):
    write_tree(here, {"d/x": b"x", "empty/": b""})
    seed(server, {"d/x": b"x"})
    process = stitchfs("check", source, destination, status=1)
    assert (process.lines, cause in process.err) == (lines, True)


def test_an_empty_tree_matches_only_an_empty_one(stitchfs, server, here):
    write_tree(here, {"empty/": b""})
    assert stitchfs("check", "empty", "gs://bkt").err.startswith("No files")
    seed(server, {"d/": b"", "d/sub_$folder$": b"", "e/": b"bytes in a marker"})
    stitchfs("check", "empty", "gs://bkt/d")
    assert stitchfs("check", "gs://bkt", "empty", status=1).lines == ["missing empty/e/"]
    server.put("bkt/f/", b"bytes in a market")
    assert stitchfs("check", "gs://bkt/e", "gs://bkt/f", status=1).lines == ["different gs://bkt/f/"]


def test_a_gzip_encoded_object_matches_its_stored_or_its_decoded_bytes(stitchfs, server, here):
    packed = gzip.compress(text := b"text" * 100)
    write_tree(here / "d", {"stored": packed, "decoded": text, "other": text[:-1] + b"!", "damaged": text})
    for name in ("stored", "decoded", "other", "damaged"):
        server.put(f"bkt/{name}", packed[:-9] if name == "damaged" else packed, contentEncoding="gzip")
    found = statuses(stitchfs("check", "--json", "d", "gs://bkt", status=1))
    assert [found[f"gs://bkt/{name}"] for name in ("stored", "decoded", "other", "damaged")] == [
        *("matched", "matched", "different", "failed")
    ]
    assert "stored" not in {request.name for request in server.requests if request.op == "download"}
    server.requests.clear()
    assert stitchfs("check", "--raw", "gs://bkt/decoded", "d", status=1).lines == ["different d/decoded"]
    assert "download" not in ops(server)


def test_encrypted_objects_are_compared_only_with_their_key(stitchfs, server, here):
    write_tree(here / "d", {"secret": b"s", "managed": b"m"})
    connect(encryption_key=OLD).pipe("bkt/secret", b"s")
    server.put("bkt/managed", b"m", kmsKeyName=KMS)
    for flags in [], ["--decryption-keys", NEW]:
        process = stitchfs("check", "--json", *flags, "d", "gs://bkt", status=1)
        assert statuses(process) == {"gs://bkt/secret": "failed", "gs://bkt/managed": "matched"}
        assert "--decryption-keys" in process.err
    stitchfs("check", "--decryption-keys", OLD, "d", "gs://bkt")
    assert "download" not in ops(server)


def test_an_unfinalised_object_is_compared_as_it_is_now(stitchfs, server, here, fs):
    pytest.importorskip("grpc")
    server.create_bucket("zonal", locationType="zone")
    for line in b"1\n", b"2\n":
        fs.append("zonal/log", line)
    write_tree(here, {"same/log": b"1\n2\n", "other/log": b"1\n3\n", "early/log": b"1\n"})
    for grpc in stitchfs.env["STORAGE_EMULATOR_HOST_GRPC"], "":  # without it, there is no checksum to be had
        stitchfs.env["STORAGE_EMULATOR_HOST_GRPC"] = grpc
        stitchfs("check", "same", "gs://zonal")
        for folder in "other", "early":
            assert stitchfs("check", folder, "gs://zonal", status=1).lines == ["different gs://zonal/log"]


@posix_only("permission bits")
def test_what_cannot_be_read_is_a_failure_and_nothing_else(stitchfs, server, here):
    if os.geteuid() == 0 and sys.platform != "linux":
        pytest.skip("root may read everything")
    write_tree(here / "d", files := {"file": b"f", "folder/x": b"x", "open": b"o"})
    seed(server, files)
    for name in "file", "folder":
        (here / "d" / name).chmod(0)
    for ends in ("d", "gs://bkt"), ("gs://bkt", "d"):
        process = stitchfs("check", *ends, status=1, preexec_fn=obey_permissions)
        assert (process.out, process.err.count("Permission denied")) == ("", 2)
        assert "Matched 1 file (1 B), 2 failed" in process.err
    (here / "d/folder").chmod(0o755)


def test_a_listing_that_fails_half_way_is_no_match(stitchfs, server, here):
    write_tree(here / "d", files := numbered(9))
    seed(server, files)
    server.page_size = 3
    server.inject(Fault("status", op="list", status=403, skip=1, times=None))
    assert stitchfs("check", "d", "gs://bkt", status=1).out == ""
    assert any(request.fault for request in server.requests)


@needs_links
def test_links_are_compared_by_what_they_lead_to(stitchfs, server, here):
    write_tree(here, {"d/f": b"f", "elsewhere/x": b"x"})
    for name, target in {"file": "f", "folder": "../elsewhere", "broken": "none"}.items():
        (here / "d" / name).symlink_to(target)
    os.mkfifo(here / "d/pipe")
    seed(server, {"f": b"f", "file": b"f", "broken": b""})
    found = statuses(stitchfs("check", "--json", "d", "gs://bkt", status=1))
    failed = dict.fromkeys(["d/folder", "d/broken", "d/pipe"], "failed")
    assert found == {"gs://bkt/f": "matched", "gs://bkt/file": "matched"} | failed
    assert statuses(stitchfs("check", "--json", "gs://bkt", "d", status=1))["gs://bkt/broken"] == "failed"
    assert stitchfs("check", "-ev", "--exclude", "pipe", "d", "gs://bkt").lines == ["matched gs://bkt/f"]


def test_another_filesystem_is_read(stitchfs, server, here):
    with zipfile.ZipFile(here / "a.zip", "w") as archive:
        archive.writestr("d/a", b"a")
        archive.writestr("d/b", b"b")
    seed(server, {"a": b"a", "b": b"c"})
    assert stitchfs("check", "zip://d::a.zip", "gs://bkt", status=1).lines == ["different gs://bkt/b"]


@posix_only("pseudo-terminals")
def test_a_name_cannot_control_the_terminal_beside_the_display(stitchfs, server, here):
    write_tree(here, {"d/": b""})
    server.put("bkt/\x1b]0;title\x07[red]x", b"")
    process, drawn = on_a_terminal(stitchfs, "check", "d", "gs://bkt", streams=["stdout", "stderr"])
    screen = drawn()
    assert process.wait(20) == 1
    assert "extra gs://bkt/\\x1b]0;title\\x07[red]x\r\n" in screen


def test_a_folder_that_shares_its_name_with_an_object_is_not_passed_over(stitchfs, server):
    seed(server, {"a": b"", "a/f": b"1", "b": b"", "b/f": b"2"})
    assert "gs://bkt/a/: " in stitchfs("check", "gs://bkt/a", "gs://bkt/b", status=1).err
    assert stitchfs("check", "gs://bkt/a/", "gs://bkt/b", status=1).lines == ["different gs://bkt/b/f"]


def test_a_disk_that_is_not_mounted_does_not_verify_its_backup(stitchfs, server, here):
    (here / "d").mkdir()
    seed(server, {"f": b"1", "deleted": b""})
    assert "d: It has no files" in stitchfs("check", "--one-way", "d", "gs://bkt", status=1).err
    write_tree(here / "d", {"f": b"1"})
    stitchfs("check", "--one-way", "--max-size", "0", "d", "gs://bkt")
