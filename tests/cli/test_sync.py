import gzip
import os

import pytest

from stitchfs.testing import Fault
from tests.platforms import needs_links
from tests.support import ops
from tests.transfer.trees import contents, numbered, read_tree, seed, write_tree

# Sorted as whole names, `a.b` and `a-` come before `a/`, and `a0` after it.
TREE = {"a-": b"1", "a.b": b"2", "a/x": b"3", "a0": b"4", "é/y": b"5", "empty/": b""}


def rewrite_in_secret(path, data):
    before = path.stat()
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_second_run_sends_nothing_in_any_direction(stitchfs, server, here):
    write_tree(here / "up", TREE)
    os.utime(here / "up/a0", (1_600_000_000, 1_600_000_000))
    server.page_size = 2
    for pair in [("up", "gs://bkt/d"), ("gs://bkt/d", "gs://bkt/e"), ("gs://bkt/e", "down")]:
        stitchfs("sync", *pair)
        server.requests.clear()
        assert stitchfs("rsync", "-r", "--delete", *pair).err.startswith("5 unchanged in")
        asked = {request.op for request in server.requests if not str(request.name).endswith("_$folder$")}
        assert asked <= {"list", "list_managed_folders", "storage_layout"}
    assert read_tree(here / "down") == TREE
    assert server.stat("bkt/d/a0")["metadata"] == {
        "goog-reserved-file-mtime": "1600000000",
        "mtime": "2020-09-13T12:26:40.000000000Z",
    }
    assert (here / "down/a0").stat().st_mtime == 1_600_000_000


def test_changes_are_found_by_size_time_or_checksum(stitchfs, server, here):
    write_tree(here / "d", dict.fromkeys(["size", "time", "secret", "same"], b"old"))
    for path in (here / "d").iterdir():
        os.utime(path, (1000, 1000))
    stitchfs("sync", "d", "gs://bkt")
    rewrite_in_secret(here / "d/size", b"longer")
    rewrite_in_secret(here / "d/secret", b"new")
    (here / "d/time").write_bytes(b"new")
    assert sorted(stitchfs("sync", "-v", "d", "gs://bkt").lines) == [
        "copied d/size -> gs://bkt/size",
        "copied d/time -> gs://bkt/time",
    ]
    assert stitchfs("sync", "-v", "--checksum", "d", "gs://bkt").lines == ["copied d/secret -> gs://bkt/secret"]
    assert contents(server) == read_tree(here / "d")


def test_a_change_within_the_second_of_the_last_copy_is_found(stitchfs, server, here):
    created = server.put("bkt/x", b"old", metadata={"goog-reserved-file-mtime": "4000000000"})
    write_tree(here / "d", {"x": b"new"})
    os.utime(here / "d/x", (4_000_000_000.5, 4_000_000_000.5))
    stitchfs("sync", "d", "gs://bkt")
    assert server.get("bkt/x") == b"new", created


def test_objects_without_a_time_are_compared_by_checksum(stitchfs, server, here):
    write_tree(here / "d", {"same": b"abc", "other": b"abc"})
    seed(server, {"same": b"abc", "other": b"xyz"})
    assert stitchfs("sync", "-v", "d", "gs://bkt").lines == ["copied d/other -> gs://bkt/other"]


def test_a_gzip_object_is_not_downloaded_twice(stitchfs, server, here):
    server.put("bkt/z", gzip.compress(b"z" * 5000), contentEncoding="gzip")
    stitchfs("sync", "gs://bkt", "d")
    assert "1 unchanged" in stitchfs("sync", "gs://bkt", "d").err
    assert ops(server).count("download") == 1
    assert read_tree(here / "d") == {"z": b"z" * 5000}


@needs_links
def test_delete_spares_what_is_excluded_or_skipped(stitchfs, server, here):
    write_tree(here / "d", {"kept": b"k", "emptied/": b""})
    (here / "d/link").symlink_to(here)
    spared = {"d/x.tmp": b"", "d/cache/y": b"", "d/link/z": b"", "d2/beside": b""}
    seed(server, spared | {"d/extra": b"", "d/old/": b"", "d/old/x": b"", "d/emptied/x": b""})
    args = ["--delete", "--exclude", "*.tmp", "--exclude", "cache/", "d", "gs://bkt/d"]
    assert "would delete gs://bkt/d/extra" in stitchfs("sync", "--dry-run", *args).lines
    assert len(server.names("bkt")) == 8
    stitchfs("sync", *args)
    assert contents(server) == spared | {"d/kept": b"k", "d/emptied/": b""}


@needs_links
def test_delete_on_the_disk_follows_no_link(stitchfs, server, here):
    write_tree(here, {"d/old/deep/x": b"", "d/extra": b"", "outside/kept": b"k"})
    (here / "d/link").symlink_to("../outside")
    seed(server, {"new": b"n"})
    stitchfs("sync", "--delete", "gs://bkt", "d")
    assert read_tree(here) == {"d/new": b"n", "outside/kept": b"k"}


@pytest.mark.parametrize(
    "fault",
    [
        Fault("status", op="list", status=403, times=None),
        Fault("status", op="list", status=404, skip=2, times=None),
        Fault("status", op="download", status=403),
    ],
    ids=["listing", "later page", "copy"],
)
def test_nothing_is_deleted_after_a_failure(stitchfs, server, here, fault):
    seed(server, numbered(9, "d/"))
    write_tree(here / "d", {"!first": b"x", "zlast": b"x"})
    server.page_size = 2
    server.inject(fault)
    stitchfs("sync", "--delete", "gs://bkt/d", "d", status=1)
    assert read_tree(here / "d").keys() >= {"!first", "zlast"}


@pytest.mark.parametrize(
    "source", ["missing", "file", "gs://bkt/missing", "gs://nobucket", "gs://bkt/d/sub", "gs://bkt"]
)
def test_a_source_that_is_no_separate_folder_deletes_nothing(stitchfs, server, here, source):
    write_tree(here, {"file": b""})
    seed(server, before := {"d/x": b"x", "d/sub/y": b"y"})
    stitchfs("sync", "--delete", source, "gs://bkt/d", status=1)
    assert contents(server) == before


def test_many_small_files_keep_their_times(stitchfs, server, here):
    write_tree(here / "d", files := numbered(100))
    for index, name in enumerate(files):
        os.utime(here / "d" / name, (index + 1000, index + 1000))
    stitchfs("sync", "d", "gs://bkt")
    times = [server.stat(f"bkt/{name}")["metadata"]["goog-reserved-file-mtime"] for name in files]
    assert times == [str(1000 + index) for index in range(100)]
    assert "100 unchanged" in stitchfs("sync", "d", "gs://bkt").err


def test_rsync_needs_r_for_subfolders(stitchfs, server, here):
    write_tree(here, {"d/a": b"a", "d/new/b": b"b", "down/extra": b"", "down/sub/kept": b"k", "down/empty/": b""})
    seed(server, {"extra": b"", "sub/kept": b"k", "empty/": b""})
    delete = "--delete-unmatched-destination-objects"
    assert (
        "skipped d/new/: it is a folder, and -r was not given" in stitchfs("rsync", "-C", delete, "d", "gs://bkt").err
    )
    assert contents(server) == (after := {"a": b"a", "sub/kept": b"k", "empty/": b""})
    server.put("bkt/other/x", b"x")
    stitchfs("rsync", delete, "gs://bkt", "down")
    assert read_tree(here / "down") == after


@pytest.mark.parametrize("command", [["sync"], ["sync", "--dry-run"], ["rsync", "-r"]])
@pytest.mark.parametrize("tree", [{"d/": b""}, {"d/lost+found/": b""}, {"d/.DS_Store": b""}], ids=str)
def test_an_empty_source_deletes_nothing(stitchfs, server, here, command, tree):
    write_tree(here, tree)
    seed(server, before := {"a": b"a", "sub/b": b"b"})
    done = stitchfs(*command, "--delete", "--exclude", ".DS_Store", "d", "gs://bkt", status=1)
    assert "pass --max-delete 2" in done.err
    assert "would delete" not in done.out
    assert contents(server).items() >= before.items()


def test_an_empty_bucket_deletes_nothing_until_max_delete_allows_it(stitchfs, here):
    stitchfs("sync", "--delete", "gs://bkt", "d")  # with nothing to lose
    write_tree(here, {"d/a": b"a"})
    stitchfs("sync", "--delete", "gs://bkt", "d", status=1)
    assert read_tree(here) == {"d/a": b"a"}
    stitchfs("sync", "--delete", "--max-delete", "1", "gs://bkt", "d")
    assert read_tree(here) == {"d/": b""}


def test_past_max_delete_nothing_is_deleted(stitchfs, server, here):
    write_tree(here / "d", {"new": b"n"})
    seed(server, before := numbered(3) | {"marker/": b""})
    stitchfs("sync", "--max-delete", "2", "d", "gs://bkt", status=2)
    assert "3 files" in stitchfs("sync", "--delete", "--max-delete", "2", "d", "gs://bkt", status=1).err
    assert contents(server) == before | {"new": b"n"}
    stitchfs("sync", "--delete", "--max-delete", "3", "d", "gs://bkt")
    assert contents(server) == {"new": b"n"}
