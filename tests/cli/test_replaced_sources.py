"""An object that is replaced between the listing and its copy arrives as it is now."""

import pytest

from tests.transfer.trees import read_tree

LARGE = 17 * 2**20


@pytest.mark.parametrize(
    ("command", "size"),
    [(["sync"], 3), (["sync"], LARGE), (["cp", "-rT"], LARGE), (["cp", "-rTP"], 3), (["mv", "-T"], 3)],
    ids=str,
)
def test_a_download(stitchfs, server, here, command, size):
    server.put("bkt/d/x", bytes(size))
    server.before("download", lambda: server.put("bkt/d/x", b"live"))
    assert "1 file (4 B)" in stitchfs(*command, "gs://bkt/d", "d").err
    assert read_tree(here) == {"d/x": b"live"}
    assert stitchfs.resume_files() == []


def test_the_library_and_a_copy_between_buckets(fs, server, here):
    server.put("bkt/d/x", b"old")
    server.before("download", lambda: server.put("bkt/d/x", b"newer"))
    fs.get("bkt/d/", here, recursive=True, preserve_posix=True)
    server.before("rewrite", lambda: server.put("bkt/d/x", b"newest"))
    fs.copy("bkt/d", "bkt/e", recursive=True)
    assert (read_tree(here), server.get("bkt/e/x")) == ({"x": b"newer"}, b"newest")


def test_one_that_is_deleted_fails(stitchfs, server, here):
    server.put("bkt/d/x", b"old")
    server.before("download", lambda: server.delete("bkt/d/x"))
    assert "gs://bkt/d/x" in stitchfs("sync", "gs://bkt/d", "d", status=1).err
