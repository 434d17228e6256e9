"""Regions, and `local_path` with a cache and without."""

import gc
import gzip
import mmap
import os
import pickle
from pathlib import Path

import pytest

from tests.ops.read.cache.helpers import DATA, downloaded, files
from tests.platforms import WINDOWS, posix_only
from tests.support import MiB, connect, noise, python


@pytest.fixture(params=["cache", "no cache"])
def either(request, fs):
    return fs if request.param == "cache" else connect()


@pytest.mark.parametrize("bounds", [(0, None), (MiB - 3, MiB + 3), (-5, None), (7, 7)])
def test_local_path_names_a_read_only_file_of_exactly_the_bytes(either, bounds):
    with either.open_region("bkt/f", *bounds) as region:
        file = Path(region.local_path)
        assert file.read_bytes() == region.data == DATA[slice(*bounds)]
        assert WINDOWS or not file.stat().st_mode & 0o222
        assert pickle.loads(pickle.dumps(region.local_path)) == str(file)
    with pytest.raises(ValueError, match="closed"):
        _ = region.local_path


def test_the_path_of_a_decoded_region_holds_decoded_bytes(either, server):
    server.put("bkt/z", gzip.compress(b"text"), contentEncoding="gzip")
    assert Path(path := either.open_region("bkt/z").local_path).read_bytes() == b"text", path


def test_a_copy_goes_when_its_region_is_closed_or_collected(fs):
    with fs.open_region("bkt/f", 1) as region:
        closed = str(region.local_path)
    path = fs.open_region("bkt/f", 1).local_path
    gc.collect()
    assert Path(path).read_bytes() == DATA[1:]
    path = str(path)
    assert not any(map(os.path.exists, (closed, path)))


@posix_only("fork")
def test_a_forked_child_leaves_the_copy_to_its_parent(fs):
    code = """
        import os, sys, stitchfs
        region = stitchfs.GCSFileSystem().open_region("bkt/f")
        path = region.local_path
        if not os.fork():
            region.close()
            sys.exit()
        os.wait()
        print(os.path.getsize(path), path)
    """
    size, path = python(code).stdout.split()
    assert (int(size), os.path.exists(path)) == (len(DATA), False)


def test_a_whole_region_is_the_caches_one_file(fs, server, cache):
    fs.cat_file("bkt/f", 0, 10)
    with fs.open_region("bkt/f") as region, connect(cache_dir=cache).open_region("bkt/f") as other:
        assert isinstance(region.data.obj, mmap.mmap)
        assert [region.local_path] == [other.local_path] == [str(file) for file in files(cache)]
    assert downloaded(server) == len(DATA)


def test_a_range_is_cached_once_however_it_is_spelt(fs, server):
    ranges = [(len(DATA) - 3,), (-3,), (len(DATA) - 3, 2**40)]
    assert [bytes(fs.open_region("bkt/f", *ends).data) for ends in ranges] == [DATA[-3:]] * 3
    assert (fs.metrics["region_cache_misses"], fs.metrics["region_cache_hits"], downloaded(server)) == (1, 2, 5)


def test_a_new_generation_spares_the_file_of_an_open_region(fs, server, cache):
    with fs.open_region("bkt/f") as old:
        path = old.local_path
        server.put("bkt/f", b"stale")
        server.before("download", lambda: server.put("bkt/f", b"new"))
        with fs.open_region("bkt/f") as new:
            assert (new.data, old.data, Path(path).read_bytes()) == (b"new", DATA, DATA)

    server.put("bkt/f", b"newer")
    fs.cat("bkt/f")
    assert [file.read_bytes() for file in files(cache)] == [b"newer"]


@posix_only("way to delete a mapped file")
def test_a_region_whose_file_was_deleted_makes_a_copy(fs, cache):
    with fs.open_region("bkt/f") as region:
        os.unlink(region.local_path)
        assert Path(region.local_path).read_bytes() == DATA


@posix_only("limit on descriptors")
def test_many_regions_and_handles_need_no_descriptor_each(fs, server, cache):
    for number in range(80):
        server.put(f"bkt/{number}", noise(MiB + 1) if number < 70 else b"small")
    code = """
        import os, resource, sys, stitchfs
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        fs = stitchfs.GCSFileSystem(cache_dir=sys.argv[1], stat_cache_max_age=600)
        held = [fs.open_region("bkt/f", at, at + 8) for at in range(0, 3_000_000, 10_000)]
        assert len({id(region.data.obj) for region in held}) == 1
        held += [fs.open_region(f"bkt/{number}") for number in range(80)]
        handles = [fs.open(f"bkt/{number}") for number in range(80)]
        assert [file.read() for file in handles] == [region.data for region in held[300:]]
        spare = [open(os.devnull) for _ in range(20)]
        print(b"".join(region.data for region in held[:300]).hex())
    """
    done = python(code, cache)
    assert (bytes.fromhex(done.stdout), done.stderr) == (
        b"".join(DATA[at:][:8] for at in range(0, 3_000_000, 10_000)),
        "",
    )
