"""What the engine's thread shares with its callers: finalisers, exit hooks and memory."""

import time

import pytest
from fsspec.callbacks import Callback

from tests.support import MiB, noise, python


def test_a_finaliser_on_the_engines_thread_can_make_requests(server):
    server.put("bkt/a", b"data")
    code = """
        import gc, threading, stitchfs

        fs, seen = stitchfs.GCSFileSystem(), []

        def finalise(phase, _):
            if phase == "stop" and threading.current_thread().name == "stitchfs-engine" and not seen:
                seen.append(None)
                seen.append(fs.cat_file("bkt/a"))

        gc.callbacks.append(finalise)
        gc.set_threshold(1)
        while len(seen) < 2:
            assert fs.cat_file("bkt/a") == b"data"
        print(seen[1].decode())
    """
    done = python(code)
    assert (done.stdout.strip(), done.stderr) == ("data", "")


def test_the_last_exit_hook_can_write_and_a_later_finaliser_is_told_why_not(server):
    code = """
        import atexit
        atexit.register(lambda: fs.pipe_file("bkt/hook", b"1"))
        import stitchfs

        class Last:
            def __del__(self):
                self.fs.pipe_file("bkt/finaliser", b"2")

        last = Last()
        last.fs = fs = stitchfs.GCSFileSystem()
        fs.pipe_file("bkt/first", b"0")
    """
    assert "Python is shutting down" in python(code).stderr
    assert server.names("bkt") == ["first", "hook"]


def test_a_fast_link_does_not_fill_memory_while_the_disk_is_slow(fs, server, tmp_path):
    server.put("bkt/big", data := noise(24 * MiB))
    sizes = []

    class SlowDisk(Callback):
        def relative_update(self, inc=1):
            sizes.append(inc)
            time.sleep(0.005)

    fs.get_file("bkt/big", tmp_path / "big", callback=SlowDisk())
    assert ((tmp_path / "big").read_bytes(), sum(sizes)) == (data, len(data))
    assert max(sizes) < 5 * MiB


def test_under_gevent_other_greenlets_run_while_a_request_waits(server):
    pytest.importorskip("gevent")
    server.put("bkt/big", noise(3 * MiB))
    server.latency = 0.2
    code = """
        from gevent import monkey, sleep, spawn
        monkey.patch_all()
        import stitchfs

        fs, turns = stitchfs.GCSFileSystem(), 0
        copying = spawn(lambda: fs.pipe_file("bkt/copy", fs.cat_file("bkt/big")))
        while not copying.ready():
            turns += 1
            sleep(0.001)
        copying.get()
        print(turns)
    """
    done = python(code)
    assert (server.get("bkt/copy"), done.stderr) == (server.get("bkt/big"), "")
    assert int(done.stdout) > 30  # a loop that waited inside libcurl would allow one for each of its ticks
