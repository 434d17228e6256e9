"""An exception at any line of a read leaves the file and the filesystem working."""

import gzip
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.interrupts import Sweep
from tests.support import KiB, MiB, connect, noise

DATA = noise(MiB + 300 * KiB)
_tried = {}


@pytest.fixture
def sweep():
    """The lines that these tests have in common, such as the engine's, are tried by the first that meets them."""
    sweep = Sweep()
    sweep.tried = _tried
    return sweep


@pytest.fixture(params=["no cache", "caches"])
def fs(request, server, tmp_path):
    server.md5 = False
    server.put("bkt/f", DATA)
    caches = {"cache_dir": tmp_path, "read_cache_max_size_mb": 1, "stat_cache_max_age": 600}
    return connect(**caches if request.param == "caches" else {})


@pytest.fixture
def elsewhere():
    """Makes a call on another thread, which a lock that was left held would stop."""
    with ThreadPoolExecutor(1) as pool:
        yield lambda *call: pool.submit(*call).result(60)


def empty_the_caches(fs, folder):
    fs.invalidate_cache()
    for each in folder.glob("*/"):
        shutil.rmtree(each, ignore_errors=True)


def in_pieces(file):
    file.seek(MiB - 10)
    file.peek()
    file.readline()
    file.readinto(bytearray(100))
    file.read_at(MiB + 5, 5)
    file.seek(0)
    while file.read(400 * KiB):
        pass


def check_rest(file, elsewhere, data=DATA):
    position = file.tell()
    assert elsewhere(file.read) == data[position:]


def test_a_follower_that_is_catching_up(server, sweep, elsewhere):
    fs = connect()
    for _ in sweep:
        server.put("bkt/log", b"one\n")
        with fs.open("bkt/log", follow=True) as file:
            file.read()
            server.put("bkt/log", b"one\ntwo\n")
            sweep.interrupt(file.read)
            check_rest(file, elsewhere, b"one\ntwo\n")


CALLS = {
    "cat_file": lambda fs: fs.cat_file("bkt/f", -9),
    "open": lambda fs: fs.open("bkt/f").close(),
    "cat_ranges": lambda fs: fs.cat_ranges(["bkt/f"] * 2, [MiB, -5], [MiB + 5, None]),
    "open_region": lambda fs: fs.open_region("bkt/f", MiB).close(),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_call(fs, call, tmp_path, sweep, elsewhere):
    for _ in sweep:
        empty_the_caches(fs, tmp_path)
        sweep.interrupt(partial(call, fs))
        assert elsewhere(fs.cat_file, "bkt/f", -9) == DATA[-9:]


@pytest.mark.parametrize("read", [in_pieces, lambda file: file.read()], ids=["in pieces", "whole"])
def test_an_open_file(fs, read, tmp_path, sweep, elsewhere):
    for _ in sweep:
        empty_the_caches(fs, tmp_path)
        with fs.open("bkt/f") as file:
            sweep.interrupt(partial(read, file))
            check_rest(file, elsewhere)


def test_a_file_that_is_complete_on_the_disk(server, tmp_path, sweep, elsewhere):
    server.put("bkt/f", DATA)
    fs = connect(cache_dir=tmp_path, stat_cache_max_age=600)
    fs.open_region("bkt/f").close()
    for _ in sweep:
        with fs.open("bkt/f") as file:
            sweep.interrupt(partial(in_pieces, file))
            check_rest(file, elsewhere)


def test_a_gzip_encoded_file(server, sweep, elsewhere):
    server.put("bkt/z", gzip.compress(data := DATA[:KiB] * 1500), contentEncoding="gzip")
    fs = connect()
    for _ in sweep:
        with fs.open("bkt/z") as file:
            sweep.interrupt(partial(file.read, MiB + 1))
            check_rest(file, elsewhere, data)
