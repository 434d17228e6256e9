"""An exception at any line that a caller's thread runs leaves the engine, its counts and the caller's memory sound."""

from functools import partial

import pytest

from stitchfs.gcs.bucket import Head
from stitchfs.gcs.json.api import Call
from stitchfs.http.payload import Payload
from stitchfs.http.process import engine_thread
from stitchfs.paths import ObjectPath
from stitchfs.runtime.tasks import block_on
from stitchfs.testing import Fault
from tests.interrupts import Sweep
from tests.support import MiB, connect, eventually, noise, python

PATH = ObjectPath("bkt", "a")


class Memory:
    def __init__(self, head: Head):
        self.data = bytearray(head.size)

    def write(self, offset, data):
        self.data[offset : offset + len(data)] = data

    def view(self, start, end):
        return memoryview(self.data)[start:end]


def nothing_is_left(fs):
    window, engine = fs._store.client.state_of("bkt").window, engine_thread().engine
    eventually(lambda: not window.in_flight and window not in engine._queued)


@pytest.mark.parametrize(("size", "limit"), [(10, None), (2 * MiB, None), (MiB, "500M")])
def test_an_interrupted_read_gives_its_memory_back(server, size, limit):
    server.put("bkt/a", data := noise(size))
    fs, targets = connect(max_bandwidth=limit), []
    assert fs.cat_file("bkt/a") == data

    def begin(head):
        targets.append(Memory(head))
        return targets[-1]

    for _ in (sweep := Sweep()):
        sweep.interrupt(lambda: block_on(fs._store.bucket(PATH).read(PATH, 0, size, begin)))
        nothing_is_left(fs)
        if targets:  # the engine has let go of it, and writes no more
            targets[-1].data[:] = bytes(size)
        assert fs.cat_file("bkt/a", 0, 10) == data[:10]
        assert not targets or targets.pop().data == bytes(size)


@pytest.mark.parametrize("size", [10, 3 * MiB])
def test_an_interrupted_write_leaves_the_counts_right(server, size):
    fs, data = connect(speed=100), noise(size)
    fs.pipe_file("bkt/a", b"")
    query = {"uploadType": "media", "name": "a"}
    call = partial(Call, "upload", "POST", "/upload/storage/v1/b/bkt/o", PATH, query)
    for _ in (sweep := Sweep()):
        server.clear_faults()
        server.inject(Fault("status", status=429, message="Your request rate is too high", op="upload"))
        sweep.interrupt(lambda: block_on(fs._store.bucket(PATH).send(call(Payload([data])))))
        nothing_is_left(fs)
        assert server.get("bkt/a") in (b"", data)
    assert server.get("bkt/a") == data
    server.clear_faults()
    before = fs.metrics["requests"]
    fs.cat_file("bkt/a", 0, 1)
    assert fs.metrics["requests"] == before + 1


def test_an_interrupted_first_request_leaves_an_engine_that_runs(server):
    code = """
        import threading
        from stitchfs.http import client, process
        from stitchfs.runtime.tasks import block_on
        from tests.interrupts import Sweep

        for _ in (sweep := Sweep()):
            process._threads.clear()
            sweep.interrupt(lambda: block_on(client.sleep(0)))
            block_on(client.sleep(0))
    """
    assert python(code).stderr == ""
