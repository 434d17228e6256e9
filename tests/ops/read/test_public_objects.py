"""Google's edge cache serves a public object for an hour after it has been replaced."""

import urllib.request

import pytest

from stitchfs import ObjectChangedError
from tests.support import connect, ops


@pytest.fixture
def stale(server):
    """`bkt/k` holds "newer", while the cache holds "old"."""

    def plain_download():
        with urllib.request.urlopen(f"{server.url}/download/storage/v1/b/bkt/o/k?alt=media") as response:
            return response.read()

    connect().pipe_file("bkt/k", b"old", acl="publicRead")
    assert plain_download() == b"old"
    connect().pipe_file("bkt/k", b"newer", acl="publicRead")
    yield
    assert plain_download() == b"old"


def opened(fs, _):
    with fs.open("bkt/k") as file:
        return file.read()


def downloaded(fs, folder):
    fs.get("bkt/k", str(folder / "k"))
    return (folder / "k").read_bytes()


READS = {
    "cat_file": lambda fs, _: fs.cat_file("bkt/k"),
    "cat": lambda fs, _: fs.cat(["bkt/k"])["bkt/k"],
    "past the old end": lambda fs, _: b"newe" + fs.cat_file("bkt/k", 4),
    "tail": lambda fs, _: b"ne" + fs.tail("bkt/k", 3),
    "cat_ranges": lambda fs, _: b"".join(fs.cat_ranges(["bkt/k"] * 2, [0, 2], [2, 5])),
    "region": lambda fs, _: bytes(fs.open_region("bkt/k").data),
    "open": opened,
    "get": downloaded,
}


@pytest.mark.parametrize("way", READS)
def test_a_read_after_a_write_is_fresh(fs, stale, tmp_path, way):
    assert READS[way](fs, tmp_path) == b"newer"
    assert READS[way](fs, tmp_path) == b"newer"  # now that the bucket is known to be cached


@pytest.mark.parametrize("way", READS)
def test_so_is_a_read_of_an_object_that_was_cached_while_it_was_empty(fs, tmp_path, way):
    fs.touch("bkt/k", acl="publicRead")
    assert fs.cat_file("bkt/k") == b""
    fs.append("bkt/k", b"newer")
    assert READS[way](fs, tmp_path) == b"newer"


def test_a_deleted_object_is_missing(fs, stale):
    fs.rm("bkt/k")
    with pytest.raises(FileNotFoundError):
        fs.cat_file("bkt/k")


@pytest.mark.parametrize("mode", ["rewrite", "compose"])
def test_an_append_extends_the_live_bytes(fs, server, stale, mode):
    fs.append("bkt/k", b"!", append_mode=mode)
    assert server.get("bkt/k") == b"newer!"


def test_a_follower_sees_growth_and_nothing_else(fs, stale):
    with fs.open("bkt/k", follow=True) as file:
        assert file.read() == b"newer"
        connect().append("bkt/k", b"!")
        assert file.read() == b"!"
        connect().pipe_file("bkt/k", b"something else")
        with pytest.raises(ObjectChangedError):
            file.read()


def test_a_private_object_costs_no_stat(fs, server):
    server.put("bkt/private", b"data")
    assert (fs.cat_file("bkt/private"), ops(server)) == (b"data", ["download"])
