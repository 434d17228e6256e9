"""A `cache_dir` that 218f71f made, under a size limit."""

import gzip
import shutil

from tests.release import scenes
from tests.support import MiB, connect, ops


def test_its_regions_are_used_and_then_give_way(server, tmp_path):
    scenes.put(server, "bkt/small", b"0123456789")
    scenes.put(server, "bkt/encoded", gzip.compress(b"decoded"), contentEncoding="gzip")
    for key in ("small", "encoded"):
        shutil.copytree(scenes.FIXTURES / "cache_dir" / key, tmp_path / scenes.cache_name(server, f"bkt/{key}"))
    fs = connect(cache_dir=tmp_path, cache_dir_max_size_mb=1)
    assert (fs.open_region("bkt/small").data, fs.open_region("bkt/encoded").data) == (b"0123456789", b"decoded")
    assert "download" not in ops(server)

    server.put("bkt/large", bytes(MiB))
    fs.open_region("bkt/large").close()
    assert [file.stat().st_size for file in tmp_path.glob("*/*.*")] == [MiB]
