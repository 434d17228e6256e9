"""Buckets with a hierarchical namespace, whose folders exist apart from objects."""

import errno

import pytest

from stitchfs.testing import Fault
from tests.support import connect, ops


@pytest.fixture
def fs(server):
    fs = connect(speed=50)
    fs.mkdir("tree", enable_hierarchical_namespace=True)
    return fs


def test_mkdir_makes_folders_and_no_objects(server, fs):
    fs.mkdir("tree/a/b")

    assert server.names("tree") == []
    assert (fs.isdir("tree/a/b"), fs.info("tree/a/b")["type"], fs.exists("tree/a/c")) == (True, "directory", False)
    assert (fs.ls("tree"), fs.ls("tree/a"), fs.ls("tree/a/b")) == (["tree/a"], ["tree/a/b"], [])
    with pytest.raises(FileExistsError):
        fs.mkdir("tree/a")
    with pytest.raises(IsADirectoryError):
        fs.open("tree/a/b")


def test_every_listing_shows_empty_folders(server, fs):
    fs.mkdir("tree/a/empty")
    fs.mkdir("tree/z")
    server.put("tree/a/f", b"")
    server.page_size = 1

    everything = ["tree", "tree/a", "tree/a/empty", "tree/a/f", "tree/z"]
    assert fs.find("tree", withdirs=True) == fs.glob("tree/**") == everything
    assert fs.find("tree", withdirs=True, maxdepth=1) == ["tree", "tree/a", "tree/z"]
    assert fs.find("tree/z", withdirs=True) == fs.find("tree/z", withdirs=True, maxdepth=1) == ["tree/z"]
    assert fs.find("tree") == ["tree/a/f"]
    assert fs.glob("tree/*/*") == ["tree/a/empty", "tree/a/f"]
    assert fs.glob("tree/a*/empty") == fs.glob("tree/a/e*") == ["tree/a/empty"]
    assert [name for name, _, _ in fs.walk("tree")] == ["tree", "tree/a", "tree/a/empty", "tree/z"]


def test_a_folder_outlives_its_files_until_rmdir(fs):
    fs.pipe("tree/a/f", b"")
    with pytest.raises(OSError) as caught:
        fs.rmdir("tree/a")
    assert caught.value.errno == errno.ENOTEMPTY
    with pytest.raises(NotADirectoryError):
        fs.rmdir("tree/a/f")

    fs.rm("tree/a/f")
    assert fs.isdir("tree/a")
    fs.rmdir("tree/a")
    assert fs.ls("tree") == []
    with pytest.raises(FileNotFoundError):
        fs.rmdir("tree/a")


@pytest.mark.parametrize("doomed", ["tree/a", "tree/a*", "tree/**/a"])
def test_a_recursive_rm_takes_the_folders_too(fs, doomed):
    fs.mkdir("tree/a/empty/deeper")
    fs.pipe({"tree/a/b/f": b"", "tree/keep": b""})

    fs.rm(doomed, recursive=True)
    assert fs.ls("tree") == ["tree/keep"]


def test_rm_by_a_deep_pattern_takes_empty_folders(fs):
    fs.mkdir("tree/a/tmp/deeper")
    fs.pipe("tree/b/tmp/f", b"")

    fs.rm("tree/*/tmp", recursive=True)
    assert fs.find("tree", withdirs=True) == ["tree", "tree/a", "tree/b"]


@pytest.mark.parametrize("fault", [None, "drop_reply", "status"])
def test_a_folder_is_renamed_in_one_step(server, fs, fault):
    fs.mkdir("tree/a/empty")
    fs.pipe({"tree/a/f": b"f", "tree/a/b/g": b"g"})
    if fault:
        server.inject(Fault(fault, op="rename_folder"))

    fs.mv("tree/a", "tree/new/place", recursive=True)
    assert not {"move", "rewrite", "delete", "batch"} & set(ops(server))
    assert fs.ls("tree") == ["tree/new"]
    assert fs.ls("tree/new/place") == ["tree/new/place/b", "tree/new/place/empty", "tree/new/place/f"]


def test_a_rename_invalidates_the_caches(fs):
    cached = connect(speed=50, stat_cache_max_age=60_000)
    cached.pipe("tree/a/f", b"f")
    assert cached.exists("tree/a/f")

    cached.mv("tree/a", "tree/b", recursive=True)
    assert (cached.exists("tree/a/f"), cached.cat("tree/b/f")) == (False, b"f")


def test_without_the_right_to_rename_the_files_move_one_by_one(server, fs):
    fs.pipe("tree/a/f", b"f")
    objects = [f"storage.objects.{verb}" for verb in ("create", "delete", "get", "list", "move")]
    server.grant(None, objects + [f"storage.folders.{verb}" for verb in ("create", "delete", "get", "list")])

    fs.mv("tree/a", "tree/b", recursive=True)
    assert fs.find("tree", withdirs=True) == ["tree", "tree/b", "tree/b/f"]


@pytest.mark.parametrize(("op", "call"), [("create_folder", "mkdir"), ("delete_folder", "rmdir")])
def test_a_lost_reply_is_not_taken_for_a_failure(server, fs, op, call):
    if call == "rmdir":
        fs.mkdir("tree/a")
    server.inject(Fault("drop_reply", op=op))

    getattr(fs, call)("tree/a")
    assert fs.exists("tree/a") == (call == "mkdir")


def test_the_folder_of_temporaries_is_hidden_and_does_not_keep_the_bucket(fs):
    fs.pipe("tree/log", b"1")
    fs.append("tree/log", b"2", append_mode="compose")

    assert fs.find("tree", withdirs=True) == fs.glob("tree/**") == ["tree", *fs.ls("tree")] == ["tree", "tree/log"]
    fs.rm("tree/log")
    fs.rmdir("tree")
    assert not fs.exists("tree")
