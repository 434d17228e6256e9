"""`sync --delete` removes the partial files that nothing owns."""

import os

import pytest

from stitchfs.ops import local_files
from stitchfs.runtime.tasks import block_on
from stitchfs.transfer.resume import Journals
from tests.transfer.trees import read_tree, write_tree

PARTIAL = ".0123456789abcdef.stitchfs-partial"


@pytest.fixture(autouse=True)
def source(server):
    server.put("bkt/x", b"x")


def test_stale_ones_go_with_their_folders(stitchfs, here):
    spared = {f"cache/{PARTIAL}": b"c", "x": b"x"}
    write_tree(here / "d", before := {PARTIAL: b"p", f"old/{PARTIAL}": b"p"} | spared)
    stitchfs("sync", "gs://bkt", "d")
    stitchfs("sync", "--delete", "--dry-run", "gs://bkt", "d")
    assert read_tree(here / "d") == before
    stitchfs("sync", "--delete", "--exclude", "cache/", "gs://bkt", "d")
    assert read_tree(here / "d") == spared


def test_a_running_download_keeps_its_file(stitchfs, here):
    (here / "d").mkdir()
    with local_files.replacing(str(here / "d/other")) as descriptor:
        os.write(descriptor, b"o")
        stitchfs("sync", "--delete", "gs://bkt", "d")
    assert read_tree(here / "d") == {"other": b"o", "x": b"x"}


@pytest.mark.parametrize(("url", "stays"), [("gs://elsewhere/big", True), ("gs://bkt/big", False)])
def test_a_resumable_one_stays_unless_this_sync_has_made_it_needless(stitchfs, server, here, url, stays):
    write_tree(here / "d", {PARTIAL: b"p"})
    journals, transfer = Journals(str(stitchfs.state / "stitchfs/resume")), [server.url, url, str(here / "d/big")]

    async def interrupted_download():
        async with journals.open(transfer, {"generation": 1}, partial=str(here / "d" / PARTIAL)):
            raise TimeoutError

    with pytest.raises(TimeoutError):
        block_on(interrupted_download())
    stitchfs("sync", "--delete", "gs://bkt", "d")
    assert (here / "d" / PARTIAL).exists() == stays
    assert len(stitchfs.resume_files()) == stays
