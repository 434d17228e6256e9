"""A `cache_dir` that a release made, under a size limit."""

import gzip
import shutil

import pytest

from tests.release import scenes
from tests.support import MiB, connect, ops


@pytest.mark.parametrize("release", scenes.RELEASES, ids=lambda folder: folder.name)
def test_its_regions_are_used_and_then_give_way(server, tmp_path, release):
    scenes.put(server, "bkt/small", b"0123456789")
    scenes.put(server, "bkt/encoded", gzip.compress(b"decoded"), contentEncoding="gzip")
    for key in ("small", "encoded"):
        shutil.copytree(release / "cache_dir" / key, tmp_path / scenes.cache_name(server, f"bkt/{key}"))
    fs = connect(cache_dir=tmp_path, cache_dir_max_size_mb=1)
    assert (fs.open_region("bkt/small").data, fs.open_region("bkt/encoded").data) == (b"0123456789", b"decoded")
    assert (fs.cat("bkt/small"), fs.open("bkt/small").read(3)) == (b"0123456789", b"012")
    next(tmp_path.glob("*/*.0_10")).unlink()
    assert (fs.open_region("bkt/small", 2, 5).data, fs.open_region("bkt/encoded", 2, 5).data) == (b"234", b"cod")
    assert "download" not in ops(server)

    server.put("bkt/large", bytes(MiB))
    fs.open_region("bkt/large").close()
    assert [file.stat().st_size for file in tmp_path.glob("*/*.*")] == [MiB]
