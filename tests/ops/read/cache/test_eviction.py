"""`cache_dir` with a size limit."""

import os
import time

import pytest

from tests.ops.read.cache.helpers import downloaded, files
from tests.support import KiB, MiB, connect, noise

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


def kept(cache, data):
    names = {content: name for name, content in data.items()}
    return "".join(sorted(names.get(file.read_bytes(), "?") for file in files(cache)))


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


def test_any_read_counts_as_a_use(tmp_path, data):
    fs = holding(tmp_path, 3)
    use(fs, "abc")
    fs.cat_file("bkt/a", 0, 1)
    fs.open("bkt/b").close()
    use(fs, "d")
    assert kept(tmp_path, data) == "abd"


def test_a_partial_file_counts_only_its_blocks_and_goes_with_its_index(server, tmp_path, data):
    server.put("bkt/huge", huge := noise(8 * MiB))
    fs = holding(tmp_path, 6)
    use(fs, "a")
    assert fs.cat_file("bkt/huge", 5 * MiB, 5 * MiB + 8) == huge[5 * MiB :][:8]
    use(fs, "ba")
    assert len(files(tmp_path)) == 4
    use(fs, "c")
    assert kept(tmp_path, data) == "abc"


def test_of_an_object_larger_than_the_limit_a_part_stays(server, tmp_path):
    server.put("bkt/huge", huge := noise(5 * MiB))
    fs = connect(cache_dir=tmp_path, cache_dir_max_size_mb=2)
    for _ in range(2):
        assert b"".join(fs.cat_file("bkt/huge", at, at + MiB) for at in range(0, len(huge), MiB)) == huge
    assert downloaded(server) == 8 * MiB


def test_a_full_cache_of_small_objects_frees_a_tenth_at_a_time(server, tmp_path):
    fs, counts = connect(cache_dir=tmp_path, cache_dir_max_size_mb=40 * 4 / 1024), []
    for number in range(50):
        server.put(f"bkt/{number}", b"small")
        assert fs.cat(f"bkt/{number}") == b"small"
        counts.append(len(files(tmp_path)))
    assert counts[39:] == [40, 36, 37, 38, 39, 40, 36, 37, 38, 39, 40]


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
