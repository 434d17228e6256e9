"""What many handles cost, in memory and in bytes fetched."""

import random
import sys

import pytest

from tests.support import KiB, MiB, connect, noise, python

BUDGET = 192 * MiB  # for all the open files of a process
OVERHEAD = 40 * MiB  # the handles themselves, threads, and what the allocator keeps

MEASURED = """
import os
from stitchfs import GCSFileSystem

def resident():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

fs, files = GCSFileSystem(), []
fs.ls("bkt")
before = resident()
"""

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def growth(code):
    """The MiB that the code prints, in a process of its own. Resident memory also counts what is mapped."""
    return int(python(f"{MEASURED}\nif True:{code}").stdout) / MiB


@on_linux
@pytest.mark.parametrize(("closed", "count", "limit"), [(True, 150, OVERHEAD), (False, 300, BUDGET + OVERHEAD)])
@pytest.mark.parametrize("size", [100, 900 * KiB])
def test_closed_readers_hold_nothing_and_open_ones_share_the_budget(server, closed, count, limit, size):
    server.put("bkt/a", bytes(range(256)) * 8 * KiB)
    grown = growth(
        f"""
        expected = (bytes(range(256)) * 8 * 1024)[: {size} + 100]
        for _ in range({count}):
            files.append(file := fs.open("bkt/a"))
            assert file.read({size}) == expected[:-100]
            if {closed}:
                file.close()
        print(resident() - before)
        assert {closed} or all(file.read(100) == expected[-100:] for file in files[::10])
        """
    )
    assert grown < limit / MiB


@on_linux
def test_open_writers_share_the_budget(server):
    grown = growth(
        """
        for number in range(500):
            files.append(fs.open(f"bkt/{number}", "wb"))
            files[-1].write(b"%04d" % number * 160 * 1024)
        print(resident() - before)
        for number, file in enumerate(files):
            file.discard() if number % 50 else file.close()
        """
    )
    assert set(server.names("bkt")) == {str(number) for number in range(0, 500, 50)}
    assert all(server.get(f"bkt/{number}") == b"%04d" % number * 160 * KiB for number in range(0, 500, 50))
    assert grown < (BUDGET + OVERHEAD) / MiB


@pytest.mark.parametrize("objects", [1, 50])
def test_opening_to_read_one_record_comes_to_fetch_little_more(server, link, objects):
    data, fs, rng = noise(4 * MiB), connect(), random.Random(0)
    for number in range(objects):
        server.put(f"bkt/shard-{number}", data)
    fetched = []
    for number in range(50):
        offset = rng.randrange(len(data) - 4 * KiB)
        with fs.open(f"bkt/shard-{number % objects}") as file:
            file.seek(offset)
            assert file.read(4 * KiB) == data[offset : offset + 4 * KiB]
        fetched.append(link.received)
    assert (fetched[-1] - fetched[24]) / 25 < 16 * KiB
    assert fetched[-1] < 6 * MiB
