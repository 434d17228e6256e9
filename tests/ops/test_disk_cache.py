"""`cache_dir` with a size limit."""

import gzip
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import KiB, MiB, connect, noise, ops, python

SIZE = 256 * KiB


@pytest.fixture
def data(server):
    objects = {name: noise(SIZE, seed) for seed, name in enumerate("abcdef")}
    for name, content in objects.items():
        server.put(f"bkt/{name}", content)
    return objects


def holding(cache, regions):
    return connect(cache_dir=cache, cache_dir_max_size_mb=regions * SIZE / MiB)


def use(fs, names):
    for name in names:
        fs.open_region(f"bkt/{name}").close()
        time.sleep(0.02)  # files' times are only as fine as the kernel's tick


def files(cache):
    return [file for file in cache.glob("*/*") if file.name != "lock"]


def kept(cache, data):
    names = {content: name for name, content in data.items()}
    return "".join(sorted(names[file.read_bytes()] for file in files(cache)))


def test_the_least_recently_used_region_goes(tmp_path, data):
    use(holding(tmp_path, 3), "abcad")
    assert kept(tmp_path, data) == "acd"

    use(holding(tmp_path, 3), "ce")
    assert kept(tmp_path, data) == "cde"
    assert len([path for path in tmp_path.iterdir() if path.is_dir()]) == 3


def test_a_mapped_region_stays_until_its_last_user_lets_go(tmp_path, data):
    fs = holding(tmp_path, 2)
    with fs.open_region("bkt/a") as region:
        view = region.data[:]
    use(fs, "bcd")
    assert (kept(tmp_path, data), view) == ("ad", data["a"])

    view.release()
    use(fs, "e")
    assert kept(tmp_path, data) == "de"


def test_a_region_that_has_no_room_is_read_all_the_same_and_evicts_nothing(server, tmp_path, data):
    server.put("bkt/double", double := noise(2 * SIZE))
    server.put("bkt/huge", huge := noise(3 * SIZE))
    fs = holding(tmp_path, 2)
    use(fs, "a")

    with fs.open_region("bkt/b"):
        assert (fs.open_region("bkt/double").data, fs.open_region("bkt/huge").data) == (double, huge)
    assert kept(tmp_path, data) == "ab"


@pytest.mark.parametrize(("regions", "downloads"), [(1, 1), (0.5, 2)])
def test_a_decoded_region_counts_at_its_decoded_size(server, tmp_path, regions, downloads):
    server.put("bkt/z", gzip.compress(bytes(SIZE)), contentEncoding="gzip")
    fs = holding(tmp_path, regions)

    assert fs.open_region("bkt/z").data == fs.open_region("bkt/z").data == bytes(SIZE)
    assert (ops(server).count("download"), len(files(tmp_path))) == (downloads, 2 - downloads)


def test_a_download_under_way_has_its_room(server, tmp_path, data):
    fs = holding(tmp_path, 2)
    use(fs, "a")
    server.before("download", lambda: use(holding(tmp_path, 2), "cd"))

    assert fs.open_region("bkt/b").data == data["b"]
    assert kept(tmp_path, data) == "bd"


def test_a_limit_trims_an_older_cache_and_spares_files_that_are_not_its_own(tmp_path, data):
    use(connect(cache_dir=tmp_path), "abcd")
    (files(tmp_path)[0].parent / "partial").write_bytes(bytes(SIZE))  # of a process that was killed
    strangers = [tmp_path / "notes" / "1.0_5", tmp_path / ("0" * 32) / "1.txt"]
    for stranger in strangers:
        stranger.parent.mkdir()
        stranger.write_bytes(data["f"])
        os.utime(stranger, (0, 0))

    use(holding(tmp_path, 2), "e")
    assert kept(tmp_path, data) == "deff"
    assert [os.listdir(stranger.parent) for stranger in strangers] == [["1.0_5"], ["1.txt"]]


def test_processes_that_evict_each_other_read_the_right_bytes(tmp_path, data):
    code = """
        import random, sys, stitchfs
        fs = stitchfs.GCSFileSystem(cache_dir=sys.argv[1], cache_dir_max_size_mb=0.75)
        for seed in random.Random(sys.argv[2]).choices(range(6), k=60):
            with fs.open_region("bkt/" + "abcdef"[seed]) as region:
                assert region.data == random.Random(seed).randbytes(2**18)
    """

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda seed: python(code, tmp_path, seed), range(3)))
    assert 0 < len(kept(tmp_path, data)) <= 3
