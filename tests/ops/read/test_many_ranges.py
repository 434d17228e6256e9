import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from stitchfs import ChecksumError, ObjectChangedError
from stitchfs.testing import Fault
from tests.support import MiB, eventually, noise, ops


@pytest.mark.parametrize("late", [0, 1, 7])
def test_cat_ranges_gives_one_generation(fs, server, late):
    server.put("bkt/k", b"o" * 8 * MiB)
    server.inject(Fault("stall", op="download", skip=late, seconds=0.3))
    starts = range(0, 8 * MiB, MiB)
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(fs.cat_ranges, ["bkt/k"] * 8, starts, [start + 1 for start in starts])
        eventually(lambda: any(request.fault for request in server.requests))
        time.sleep(0.05)
        server.put("bkt/k", b"n" * 8 * MiB)
    assert len({each for each in reading.result() if not isinstance(each, ObjectChangedError)}) == 1


def test_a_large_readinto_fills_the_buffer_from_parallel_ranges(fs, server):
    server.put("bkt/k", data := noise(48 * MiB))
    buffer = bytearray(len(data) + 5)
    with fs.open("bkt/k") as file:
        assert file.read(3) == data[:3]
        assert (file.readinto(buffer), file.tell(), file.read()) == (len(data) - 3, len(data), b"")
    assert buffer == data[3:] + bytes(8)
    assert ops(server).count("download") > 8
    assert fs.metrics.counters["bytes_received"] < 1.25 * len(data)


def test_a_large_readinto_is_checked(fs, server):
    server.put("bkt/k", noise(48 * MiB))
    server.inject(Fault("flip", op="download", skip=3, times=None))
    with fs.open("bkt/k") as file, pytest.raises(ChecksumError):
        file.readinto(bytearray(48 * MiB))
    assert any(request.fault for request in server.requests)
