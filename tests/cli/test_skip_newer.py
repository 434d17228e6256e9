"""`sync -u` and `skip_newer=`."""

import json
import os

import pytest

from tests.transfer.trees import contents, read_tree, write_tree

THEN = 1_600_000_000
AGES = {"older": -1, "equal": 0, "newer": 1}


@pytest.fixture
def both(server, here):
    """The objects are named for their times against the files'. One that has no time was made just now."""
    write_tree(here, dict.fromkeys([*AGES, "undated", "only-file"], b"file"))
    for name in os.listdir(here):
        os.utime(here / name, (THEN, THEN + 0.5))
    for name, age in AGES.items():
        server.put(f"bkt/{name}", b"object", metadata={"goog-reserved-file-mtime": str(THEN + age)})
    server.put("bkt/undated", b"object")


def spared(found, data):
    return {name for name in found if found[name] == data}


@pytest.mark.usefixtures("both")
class TestOnlyAStrictlyNewerDestinationIsSpared:
    def test_sync_up(self, stitchfs, server):
        lines = map(json.loads, stitchfs("sync", "-u", "-d", "--json", ".", "gs://bkt").lines)
        assert spared(contents(server), b"object") == {"newer", "undated"}
        assert {line["reason"] for line in lines if line["status"] == "skipped"} == {"the destination is newer"}
        assert "get" not in {request.op for request in server.requests}

    def test_sync_down(self, stitchfs, here):
        stitchfs("sync", "-u", "gs://bkt", ".")
        assert spared(read_tree(here), b"file") == {"older", "only-file"}

    def test_put(self, fs, server, here):
        fs.put(f"{here}/", "bkt", recursive=True, skip_newer=True)
        assert spared(contents(server), b"object") == {"newer", "undated"}
        assert server.get("bkt/only-file") == b"file"

    def test_get(self, fs, here):
        fs.get([f"bkt/{name}" for name in AGES], f"{here}/", skip_newer=True)
        assert spared(read_tree(here), b"object") == {"equal", "newer"}

    def test_mv_keeps_what_it_skips(self, fs, server):
        fs.mv("bkt/older", "bkt/newer", skip_newer=True)
        fs.mv("bkt/undated", "bkt/equal", skip_newer=True)
        assert server.names("bkt") == ["equal", "newer", "older"]
