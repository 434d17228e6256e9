"""`scan`: `find`, one file at a time."""

import asyncio
import time

import pytest

from stitchfs.ops.namespace import listing
from stitchfs.testing import Fault
from tests.support import connect, eventually, ops, python

NAMES = ["d", "d/a", "d/a.txt", "d/a/b", "d/b [1]#2", "d/é"]


@pytest.fixture
def tree(server):
    server.page_size = 2
    for name in [*NAMES, "d/empty/", f"d/.stitchfs-tmp/{'0' * 32}", "d.txt", "d2/a"]:
        server.put(f"bkt/{name}", b"data")
    return [f"bkt/{name}" for name in NAMES]


def many(server, count):
    names = [f"bkt/d/{number % 7}/{number:06}" for number in range(count)]
    for name in names:
        server.put(name, b"")
    return sorted(names)


def test_a_scan_gives_what_find_does_in_order(fs, tree):
    assert list(fs.scan("gs://bkt/d")) == list(fs.find("bkt/d", detail=True).values())
    assert list(fs.scan("bkt/d", detail=False)) == tree
    assert list(fs.scan("bkt/missing")) == []


def test_a_scan_goes_on_after_any_name(fs, tree):
    for index, name in enumerate(tree):
        assert list(fs.scan("bkt/d", start_after=f"gs://{name}", detail=False)) == tree[index + 1 :]
    assert list(fs.scan("bkt/d/", start_after="bkt/d/aa", detail=False)) == tree[4:]


def test_a_long_scan_does_not_list_what_lies_before_its_start(server, fs):
    server.page_size = 100
    names = many(server, 3000)

    assert list(fs.scan("bkt", start_after=names[999], detail=False)) == names[1000:]
    pages = [request.query for request in server.requests if "delimiter" not in request.query]
    assert min(query["startOffset"] for query in pages) == names[999].removeprefix("bkt/")
    assert any("endOffset" in query for query in pages)


def test_pages_that_are_too_far_ahead_are_dropped_and_listed_again(server, fs, monkeypatch):
    server.page_size = 100
    names = [f"bkt/{number:04}{'/x' * (number % 3 == 0)}" for number in range(3000)]
    for name in names:
        server.put(name, b"")
    monkeypatch.setattr(listing, "_MOST_HELD", 2)  # reaching the real bound takes thousands of pages

    assert list(fs.scan("bkt", detail=False)) == names
    assert any(len(request.query.get("endOffset", "")) >= 4 for request in server.requests)
    assert fs.ls("bkt") == [name.removesuffix("/x") for name in names]


def test_files_come_before_the_listing_ends_and_a_failure_is_raised(server, fs, tree):
    server.inject(Fault("status", "list", skip=1, times=None, status=403))
    scan = fs.scan("bkt/d/", detail=False)

    assert next(scan) == "bkt/d/a"
    with pytest.raises(PermissionError):
        list(scan)


def test_closing_a_scan_stops_its_requests(server, fs, tree):
    server.inject(Fault("stall", "list", skip=1, times=None))
    scan = fs.scan("bkt/d/", detail=False)
    assert next(scan) == "bkt/d/a"
    eventually(lambda: any(request.fault for request in server.requests))
    ended = fs.metrics["requests"]

    scan.close()
    assert fs.metrics["requests"] == ended + 1 == len(server.requests)


def test_a_slow_consumer_does_not_use_up_the_timeout(server, tree):
    scan = connect(timeout=20, speed=50).scan("bkt/d/", detail=False)
    first = next(scan)
    server.inject(Fault("reset", "list"))
    time.sleep(0.5)

    assert [first, *scan] == tree[1:]
    assert any(request.fault for request in server.requests)


def test_memory_does_not_grow_with_the_listing(server):
    server.page_size = 100
    names = many(server, 16_000)
    code = """
        import sys, tracemalloc, stitchfs
        fs = stitchfs.GCSFileSystem()
        fs.exists("bkt/")
        for start in sys.argv[1:]:
            tracemalloc.start()
            print(sum(1 for _ in fs.scan("bkt", start_after=start, detail=False)), tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    """

    few, small, all_, large = map(int, python(code, names[-4001], "bkt/").stdout.split())
    assert (few, all_) == (4000, 16_000)
    assert large < 2 * small


@pytest.mark.parametrize(("path", "start"), [("", None), ("bkt/d", "a"), ("bkt/d", "d/a"), ("bkt/d", "bkt/d2/a")])
def test_a_start_outside_the_path_is_refused_at_once(server, fs, path, start):
    with pytest.raises(ValueError, match=r"bucket|whole path"):
        fs.scan(path, start_after=start)
    assert ops(server) == []


def test_the_async_scan(fs, tree):
    async def names():
        return [info["name"] async for info in fs._scan("bkt/d", start_after=tree[0])]

    assert asyncio.run(names()) == tree[1:]
