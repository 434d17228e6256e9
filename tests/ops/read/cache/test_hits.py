"""`cache_dir` serves every read, and is never stale."""

import gzip
import os
import pickle
import stat
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.ops.read.cache.helpers import DATA, READS, downloaded, files, wait_until_complete
from tests.platforms import posix_only
from tests.support import KiB, MiB, connect, eventually, noise, ops

every_read = pytest.mark.parametrize("read", READS.values(), ids=READS)


@every_read
@pytest.mark.parametrize("size", [0, 100 * KiB, len(DATA)])
def test_a_second_epoch_fetches_nothing(fs, server, cache, tmp_path, read, size):
    server.put("bkt/f", data := DATA[:size])
    assert read(fs, "bkt/f", tmp_path) == data
    assert downloaded(server) == size

    other = connect(cache_dir=cache, stat_cache_max_age=600)
    for expected in (["stat"], []):
        server.requests.clear()
        assert read(other, "bkt/f", tmp_path) == data
        assert [op for op in ops(server) if op != "list"][-1:] == expected
        assert "download" not in ops(server)


def test_a_warm_call_makes_one_request(fs, server, tmp_path):
    fs.cat("bkt/f")
    for name in READS.keys() - {"get"}:
        server.requests.clear()
        assert READS[name](fs, "bkt/f", tmp_path) == DATA
        assert ops(server) == ["stat"], name


@pytest.mark.parametrize("offset", [2 * MiB + 9, 3 * MiB - 8])
def test_a_few_bytes_fetch_one_block_and_a_whole_read_the_rest(fs, server, cache, offset):
    with fs.open("bkt/f") as file:
        file.seek(offset)
        assert file.read(8) == DATA[offset:][:8]
    assert fs.cat_file("bkt/f", 2 * MiB, 2 * MiB + 8) == DATA[2 * MiB :][:8]
    assert (downloaded(server), fs.metrics["block_cache_misses"], fs.metrics["block_cache_hits"]) == (MiB, 1, 1)

    assert fs.cat("bkt/f") == DATA
    assert (downloaded(server), fs.metrics["block_cache_misses"], fs.metrics["block_cache_hits"]) == (len(DATA), 4, 2)
    wait_until_complete(cache)
    assert [file.read_bytes() for file in files(cache)] == [DATA]

    with fs.open("bkt/f") as file:
        assert b"".join(iter(lambda: file.read(100 * KiB), b"")) == DATA
    assert fs.metrics["block_cache_hits"] == 2 + 4


@every_read
def test_a_gzip_encoded_object_is_kept_as_it_is_stored(fs, server, tmp_path, read):
    server.put("bkt/z", stored := gzip.compress(DATA, 0), contentEncoding="gzip")
    assert read(fs, "bkt/z", tmp_path) == read(fs, "bkt/z", tmp_path) == DATA
    assert fs.cat_file("bkt/z", raw=True) == stored
    assert downloaded(server) == len(stored)


@every_read
def test_an_object_that_the_service_always_decodes_is_read_past_the_cache(fs, server, tmp_path, read):
    server.put(
        "bkt/z", gzip.compress(b"some decoded text here"), contentEncoding="gzip", contentType="application/gzip"
    )
    assert read(fs, "bkt/z", tmp_path) == b"some decoded text here"


@every_read
@pytest.mark.parametrize("new", [DATA[::-1], DATA + b"more"], ids=["replaced", "appended"])
def test_an_object_that_changes_while_half_cached_is_read_as_it_is_now(fs, server, cache, tmp_path, read, new):
    fs.cat_file("bkt/f", 0, 2 * MiB)
    server.put("bkt/f", new)
    assert read(fs, "bkt/f", tmp_path) == new
    wait_until_complete(cache)
    assert [file.stat().st_size for file in files(cache)] == [len(new)]


def test_a_stale_stat_gives_one_generation(server, fs, cache):
    fs = connect(cache_dir=cache, stat_cache_max_age=600)
    fs.cat_file("bkt/f", 0, 2 * MiB)
    server.put("bkt/f", DATA[::-1])
    assert fs.cat("bkt/f") == DATA[::-1]


def test_nothing_is_served_once_the_object_or_the_access_has_gone(fs, server):
    fs.cat("bkt/f")
    server.delete("bkt/f")
    with pytest.raises(FileNotFoundError):
        fs.open("bkt/f")
    server.grant(None, [])
    with pytest.raises(PermissionError):
        fs.open_region("bkt/f")


def test_an_unpickled_reader_uses_the_cache(fs, server):
    fs.cat("bkt/f")
    with pickle.loads(pickle.dumps(fs.open("bkt/f"))) as file:
        assert file.read() == DATA
    assert downloaded(server) == len(DATA)


def test_memory_is_a_tier_above_the_disk(fs, server, cache):
    both = connect(cache_dir=cache, read_cache_max_size_mb=8)
    assert both.cat_file("bkt/f", 5, 9) == DATA[5:9]
    for file in files(cache):
        file.unlink()
    assert both.cat_file("bkt/f", 0, MiB + 1) == DATA[: MiB + 1]
    assert fs.cat_file("bkt/f", MiB, MiB + 1) == DATA[MiB : MiB + 1]
    assert downloaded(server) == 2 * MiB


def test_a_writer_does_not_use_the_cache(fs, server, cache):
    fs.append("bkt/f", b"+", append_mode="rewrite")
    with fs.open("bkt/f", "r+b") as file:
        file.write(b"-")
    assert (server.get("bkt/f"), files(cache)) == (b"-" + DATA[1:] + b"+", [])


def test_threads_on_different_ranges_do_not_wait_for_each_other(fs, server):
    server.put("bkt/big", data := noise(16 * MiB))
    for number in range(4):  # these are not answered until all are under way
        server.before("download", partial(eventually, lambda: ops(server).count("download") >= 16), skip=number)

    def region(number):
        return fs.open_region("bkt/big", number * MiB, number * MiB + 8).data.tobytes()

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(region, range(16))) == [data[number * MiB :][:8] for number in range(16)]


@posix_only("modes")
def test_a_new_folder_is_private_and_the_users_own_stays_as_it_is(fs, cache, tmp_path):
    (shared := tmp_path / "shared").mkdir()
    shared.chmod(0o775)
    for folder in (cache, shared):
        connect(cache_dir=folder).cat("bkt/f")
    assert [stat.S_IMODE(os.stat(folder).st_mode) for folder in (cache, shared)] == [0o700, 0o775]


def test_the_folder_can_be_named_in_bytes(fs, cache):
    assert connect(cache_dir=bytes(cache)).open_region("bkt/f").local_path.startswith(str(cache))
