"""TensorFlow's block and stat caches."""

import gzip
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import KiB, MiB, connect, noise, ops

BLOCKS = {"read_cache_block_size_mb": 0.25, "read_cache_max_size_mb": 1}
BLOCK = 256 * KiB


def downloaded(server):
    return sum(request.bytes_out for request in server.requests if request.op == "download")


def test_nothing_is_cached_by_default(server, fs):
    for data in (b"one", b"three"):
        server.put("bkt/a", data)
        assert (fs.cat("bkt/a"), fs.size("bkt/a"), fs.ls("bkt", detail=True)[0]["size"]) == (data, len(data), len(data))


def test_handles_and_calls_share_blocks(server):
    server.put("bkt/a", data := noise(3 * BLOCK + 5))
    fs = connect(**BLOCKS)

    assert fs.cat_file("bkt/a", BLOCK - 1, BLOCK + 1) == data[BLOCK - 1 : BLOCK + 1]
    assert downloaded(server) == 2 * BLOCK
    with fs.open("bkt/a") as file:
        assert file.read_at(5, 5) + file.read() == data[5:10] + data
    assert fs.cat("bkt/a") == data
    assert fs.cat_ranges(["bkt/a"] * 2, [0, -3], [2, None]) == [data[:2], data[-3:]]
    assert downloaded(server) == len(data)
    assert fs.metrics["block_cache_misses"] == 4


def test_concurrent_readers_of_a_block_share_one_fetch(server):
    server.put("bkt/a", data := noise(BLOCK))
    server.latency = 0.05
    fs = connect(**BLOCKS)

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(lambda at: fs.cat_file("bkt/a", at, at + 1)[0], range(16))) == list(data[:16])
    assert (fs.metrics["block_cache_misses"], fs.metrics["block_cache_hits"]) == (1, 15)


def test_the_least_recently_used_block_goes_first(server):
    server.put("bkt/a", noise(5 * BLOCK))
    fs = connect(**BLOCKS)

    def fetches(block):
        server.requests.clear()
        fs.cat_file("bkt/a", block * BLOCK, block * BLOCK + 1)
        return "download" in ops(server)

    assert [fetches(block) for block in (0, 1, 2, 3, 0, 4, 0, 1)] == [True] * 4 + [False, True, False, True]


def test_an_object_larger_than_the_cache_reads_whole(server):
    server.put("bkt/a", data := noise(5 * MiB + 1))
    server.put("bkt/encoded", gzip.compress(b"text"), contentEncoding="gzip")
    server.put("bkt/empty", b"")
    fs = connect(read_cache_max_size_mb=1)

    assert fs.cat("bkt/*") == {"bkt/a": data, "bkt/encoded": b"text", "bkt/empty": b""}
    with fs.open("bkt/a") as file:
        assert b"".join(iter(lambda: file.read(100_000), b"")) == data


def test_blocks_of_another_generation_are_never_served(server):
    fs = connect(**BLOCKS)
    for data in (b"one", b"two"):
        server.put("bkt/a", data)
        assert fs.cat("bkt/a") == data


def test_a_stale_stat_does_not_mix_generations(server):
    server.put("bkt/a", noise(2 * BLOCK))
    fs = connect(stat_cache_max_age=600, **BLOCKS)
    fs.cat_file("bkt/a", 0, 1)

    server.put("bkt/a", new := noise(2 * BLOCK, seed=1))
    assert fs.cat("bkt/a") == new


def test_tensorflows_variables_and_expiry(server, monkeypatch):
    settings = {"READ_CACHE_BLOCK_SIZE_MB": 1, "READ_CACHE_MAX_SIZE_MB": 4, "READ_CACHE_MAX_STALENESS": 50}
    for name, value in {**settings, "STAT_CACHE_MAX_AGE": 50}.items():
        monkeypatch.setenv(f"GCS_{name}", str(value))
    server.put("bkt/a", noise(2 * MiB))
    fs = connect()

    fs.head("bkt/a")
    fs.head("bkt/a")
    assert (ops(server), downloaded(server)) == (["stat", "download"], MiB)

    brief = connect(speed=100)
    brief.head("bkt/a")
    time.sleep(0.6)
    server.requests.clear()
    brief.head("bkt/a")
    assert (ops(server).count("stat"), downloaded(server)) == (1, MiB)


def test_the_stat_cache_is_bounded_and_holds_no_absence(server, monkeypatch):
    monkeypatch.setenv("GCS_STAT_CACHE_MAX_ENTRIES", "2")
    fs = connect(stat_cache_max_age=600)
    assert not fs.exists("bkt/a")
    for name in "abc":
        server.put(f"bkt/{name}", b"")
    server.requests.clear()

    assert all(fs.exists(f"bkt/{name}") for name in "abbcca")
    assert [request.name for request in server.requests] == list("abca")
    assert fs.metrics["stat_cache_hits"] == 2


def write(fs, mode):
    with fs.open("bkt/d/a", mode) as file:
        file.write(b"new")


CHANGES = {
    "pipe": lambda fs: fs.pipe("bkt/d/a", b"new"),
    "write": lambda fs: write(fs, "wb"),
    "update": lambda fs: write(fs, "r+b"),
    "rewrite": lambda fs: write(fs, "ab"),
    "compose": lambda fs: fs.append("bkt/d/a", b"new", append_mode="compose"),
    "put": lambda fs: fs.put(__file__, "bkt/d/a"),
    "copy": lambda fs: fs.copy("bkt/b", "bkt/d/a"),
    "move onto": lambda fs: fs.mv("bkt/b", "bkt/d/a"),
    "move away": lambda fs: fs.mv("bkt/d", "bkt/e", recursive=True),
    "merge": lambda fs: fs.merge("bkt/d/a", ["bkt/b", "bkt/b"]),
    "setxattrs": lambda fs: fs.setxattrs("bkt/d/a", k="v"),
    "touch": lambda fs: fs.touch("bkt/d/a", truncate=False),
    "rm": lambda fs: fs.rm("bkt/d/a"),
    "rm tree": lambda fs: fs.rm("bkt/d", recursive=True),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_our_own_writes_invalidate(server, fs, change):
    def view(fs):
        return fs.exists("bkt/d/a") and (fs.info("bkt/d/a"), fs.cat("bkt/d/a"))

    server.put("bkt/d/a", b"old")
    server.put("bkt/b", b"other")
    cached = connect(stat_cache_max_age=600, **BLOCKS)
    before = view(cached)

    change(cached)
    assert view(cached) == view(fs) != before


@pytest.mark.parametrize("path", ["gs://bkt/d/a", "bkt/d", "bkt", None])
def test_invalidate_cache_shows_other_writers_changes(server, path):
    server.put("bkt/d/a", b"old")
    fs = connect(stat_cache_max_age=600)
    fs.size("bkt/d/a")
    server.put("bkt/d/a", b"newer")

    assert fs.size("bkt/d/a") == 3
    fs.invalidate_cache(path)
    assert fs.size("bkt/d/a") == 5


def test_a_stale_stat_loses_no_append(server):
    server.put("bkt/a", b"1")
    fs = connect(stat_cache_max_age=600, **BLOCKS)
    fs.cat("bkt/a")
    server.put("bkt/a", b"12")

    fs.append("bkt/a", b"3")
    assert server.get("bkt/a") == b"123"
