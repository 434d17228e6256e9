"""Whatever happens to the cache's files or to the processes that fill it costs a fetch, and never a wrong byte."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from stitchfs import ChecksumError
from stitchfs.testing import Fault
from tests.ops.read.cache.helpers import DATA, READS, downloaded, files, wait_until_complete
from tests.platforms import limiting_file_size, posix_only
from tests.support import KiB, MiB, connect, eventually, noise, ops, python

main_reads = pytest.mark.parametrize("read", [READS[name] for name in ("stream", "cat", "local_path")])


def damage(file, how):
    file.chmod(0o600)
    size = file.stat().st_size
    if how == "deleted":
        file.unlink()
    else:
        os.truncate(file, size // 3)
        if how == "holed":  # as after a power cut
            os.truncate(file, size)


@main_reads
@pytest.mark.parametrize("how", ["deleted", "cut", "holed"])
@pytest.mark.parametrize("suffix", [".part", ".index"])
def test_a_partial_file_that_is_damaged(fs, server, cache, tmp_path, read, how, suffix):
    fs.cat_file("bkt/f", 0, 3 * MiB)
    damage(next(cache.glob(f"*/*{suffix}")), how)
    assert fs.cat_file("bkt/f", 2 * MiB, 2 * MiB + 9) == DATA[2 * MiB :][:9]
    assert read(fs, "bkt/f", tmp_path) == DATA
    assert downloaded(server) > len(DATA)


@main_reads
@pytest.mark.parametrize(("size", "how"), [(len(DATA), "deleted"), (len(DATA), "cut"), (KiB, "cut"), (KiB, "holed")])
def test_a_complete_file_that_is_damaged(fs, server, cache, tmp_path, read, size, how):
    server.put("bkt/f", data := DATA[:size])
    fs.open_region("bkt/f").close()
    damage(*files(cache), how)
    assert read(fs, "bkt/f", tmp_path) == read(fs, "bkt/f", tmp_path) == data
    assert downloaded(server) == 2 * size


@pytest.mark.parametrize("read", ["read", "cat", "get"])
def test_one_read_of_the_whole_object_checks_the_complete_file_again(fs, server, cache, tmp_path, read):
    fs.open_region("bkt/f").close()
    damage(*files(cache), "holed")
    assert READS[read](fs, "bkt/f", tmp_path) == DATA
    assert downloaded(server) == 2 * len(DATA)


@posix_only("way to change a file that is open")
@pytest.mark.parametrize("how", ["deleted", "cut"])
def test_a_file_that_is_damaged_under_an_open_handle(fs, cache, how):
    fs.open_region("bkt/f").close()
    with fs.open("bkt/f") as file:
        start = file.read(100 * KiB)
        damage(*files(cache), how)
        assert start + b"".join(iter(lambda: file.read(100 * KiB), b"")) == DATA


@posix_only("way to change a file that is open")
@pytest.mark.parametrize("left", [0, MiB])
def test_a_file_that_is_cut_just_after_its_check_never_passes_for_complete(fs, cache, monkeypatch, left):
    def cut_and_read(descriptor):
        monkeypatch.undo()
        os.ftruncate(descriptor, left)
        read_meanwhile.append(fs.cat_file("bkt/f", -5))

    read_meanwhile = []
    monkeypatch.setattr(os, "fsync", cut_and_read)
    region = fs.open_region("bkt/f")
    assert read_meanwhile == [DATA[-5:]]
    assert region.data.tobytes() == fs.open("bkt/f").read() == DATA


@posix_only("way to delete a file that is open")
def test_the_whole_folder_is_deleted_during_a_read(fs, server, cache):
    limited = connect(cache_dir=cache, cache_dir_max_size_mb=10)
    limited.cat_file("bkt/f", 0, 1)
    server.before("download", lambda: shutil.rmtree(cache, ignore_errors=True))
    assert limited.cat("bkt/f") == limited.cat("bkt/f") == DATA
    server.requests.clear()
    assert (limited.cat("bkt/f"), ops(server)) == (DATA, ["stat"])


def test_a_block_that_was_damaged_on_its_way_does_not_outlive_the_check_of_the_whole(fs, server, cache):
    server.inject(Fault("flip", op="download"))
    assert fs.cat_file("bkt/f", 0, MiB) != DATA[:MiB]  # a range has no checksum
    assert fs.cat("bkt/f") == DATA
    assert fs.cat_file("bkt/f", 0, MiB) == DATA[:MiB]


def test_damaged_blocks_never_become_the_complete_file(fs, server, cache):
    server.inject(Fault("flip", op="download"))
    fs.cat_file("bkt/f", 0, MiB)
    fs.cat_file("bkt/f", MiB)
    eventually(lambda: not files(cache))
    server.inject(Fault("flip", op="download", times=None))
    with pytest.raises(ChecksumError):
        fs.open_region("bkt/f")


@posix_only("fork")
@pytest.mark.parametrize("size", [KiB, MiB + 5])
def test_a_kill_before_each_system_call_of_a_fill(fs, server, tmp_path, size):
    server.put("bkt/f", noise(size))
    code = """
        import glob, itertools, os, random, signal, sys, threading, stitchfs
        data, home = random.Random(0).randbytes(int(sys.argv[2])), os.path.join("ops", "read", "cache")

        def connect(point):
            return stitchfs.GCSFileSystem(cache_dir=f"{sys.argv[1]}/{point}", cache_dir_max_size_mb=8)

        for point in itertools.count():
            if not (child := os.fork()):
                calls = itertools.count()

                def watch(frame, event, function):
                    if event == "c_call" and getattr(function, "__module__", "") in ("posix", "fcntl"):
                        ours = home in frame.f_code.co_filename or home in frame.f_back.f_code.co_filename
                        if ours and function not in (os.fspath, os.fstat) and next(calls) == point:
                            os.kill(os.getpid(), signal.SIGKILL)

                threading.setprofile(watch)
                connect(point).open_region("bkt/f")
                os._exit(0)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            # Root could write to a read-only file, but no other user could go on with it.
            assert all(os.stat(name).st_mode & 0o200 for name in glob.glob(f"{sys.argv[1]}/{point}/*/*.part")), point
            fs = connect(point)
            assert fs.cat_file("bkt/f", -9) == data[-9:], point
            with fs.open_region("bkt/f") as region, open(region.local_path, "rb") as file:
                assert region.data == file.read() == data, point
                assert file.name.startswith(sys.argv[1]), point
            if status != -signal.SIGKILL:
                break
        print(status, point)
    """
    status, kills = map(int, python(code, tmp_path, size).stdout.split())
    assert (status, kills > 20) == (0, True)


READ_TWICE = """
    import random, shutil, sys, stitchfs
    data = random.Random(0).randbytes(3 * 2**20 + 5)
    fs = stitchfs.GCSFileSystem(cache_dir=sys.argv[1] + "/cache", cache_dir_max_size_mb=sys.argv[2])
    for _ in range(2):
        assert fs.cat("bkt/f") == fs.open("bkt/f").read() == fs.open_region("bkt/f").data == data
        assert b"".join(fs.cat_file("bkt/f", at, at + 2**20) for at in range(0, len(data), 2**20)) == data
    print(shutil.disk_usage(sys.argv[1]).free)
"""


def test_a_disk_that_refuses_every_file(fs, tmp_path):
    done = python(READ_TWICE, tmp_path, 0, preexec_fn=limiting_file_size(KiB))
    assert done.stderr.count("cannot keep them") == 1


@pytest.mark.parametrize(("limit", "cause"), [(100, "No space left"), (0, "a tenth")])
def test_a_disk_that_fills(fs, tmp_path, limit, cause):
    mount = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=2100k none "$0" && exec "$@"', tmp_path]
    if not shutil.which("unshare") or subprocess.run([*mount, "true"], capture_output=True).returncode:
        pytest.skip("this system does not let us mount a small disk")
    command = [*mount, sys.executable, "-c", "if True:" + READ_TWICE, tmp_path, str(limit)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, cause in done.stderr) == (0, True), done.stderr
    assert limit or int(done.stdout) >= 210 * KiB


def test_a_cache_that_cannot_be_made(server, fs, tmp_path, caplog):
    (tmp_path / "file").touch()
    fs = connect(cache_dir=tmp_path / "file" / "cache")
    assert fs.cat("bkt/f") == fs.open_region("bkt/f").data == DATA
    eventually(lambda: len(caplog.records) == 1)


def in_processes(count, code, *args):
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(lambda seed: python(code, *args, seed), range(count)))


def test_processes_fetch_each_block_once(fs, server, cache):
    server.put("bkt/f", data := noise(12 * MiB))
    server.before("stat", lambda: eventually(lambda: ops(server).count("stat") == 4, 100))
    server.bandwidth = 20 * MiB
    code = """
        import random, sys, stitchfs
        fs, data = stitchfs.GCSFileSystem(cache_dir=sys.argv[1]), random.Random(0).randbytes(12 * 2**20)
        if sys.argv[2] in "01":
            assert (fs.cat("bkt/f") if sys.argv[2] == "0" else fs.open_region("bkt/f").data.tobytes()) == data
        else:
            with fs.open("bkt/f") as file:
                assert b"".join(iter(lambda: file.read(2**20), b"")) == data
    """
    in_processes(4, code, cache)
    assert downloaded(server) == len(data)


def test_eight_processes_under_a_limit_smaller_than_what_they_read(fs, server, cache):
    for seed in range(6):
        server.put(f"bkt/{seed}", noise(seed * 700 * KiB + 1, seed))
    code = """
        import random, sys, stitchfs
        fs = stitchfs.GCSFileSystem(cache_dir=sys.argv[1], cache_dir_max_size_mb=4)
        data = [random.Random(seed).randbytes(seed * 700 * 1024 + 1) for seed in range(6)]
        for turn, seed in enumerate(random.Random(sys.argv[2]).choices(range(6), k=12)):
            if turn % 3:
                with fs.open(f"bkt/{seed}") as file:
                    assert file.read(turn % 3 * 9 - 10) + file.read() == data[seed]
            else:
                with fs.open_region(f"bkt/{seed}") as region, open(region.local_path, "rb") as file:
                    assert region.data.tobytes() == file.read() == data[seed]
    """
    in_processes(8, code, cache)
    on_disk = [min(each.st_size, getattr(each, "st_blocks", 0) * 512) for each in map(os.stat, files(cache))]
    assert sum(on_disk) <= 4 * MiB + 64 * KiB


@contextmanager
def stalled_process(server, cache):
    """Another process has claimed the first block, and its request gets no answer."""
    code = "import sys, stitchfs; stitchfs.GCSFileSystem(cache_dir=sys.argv[1]).cat_file('bkt/f', 0, 1)"
    server.inject(Fault("stall", op="download", times=None))
    with subprocess.Popen([sys.executable, "-c", code, cache]) as process:
        try:
            eventually(lambda: any(request.fault for request in server.requests), 100)
            process.send_signal(signal.SIGSTOP)
            os.waitpid(process.pid, os.WUNTRACED)
            server.clear_faults()
            yield process
        finally:
            process.kill()


@posix_only("SIGSTOP")
def test_a_wait_behind_a_stopped_process_is_for_its_block_only_and_ends(fs, server, cache):
    patient = connect(cache_dir=cache, timeout=3000)

    async def cancelled_wait():
        waiting = asyncio.ensure_future(patient._cat_file("bkt/f", 0, 9))
        assert await patient._cat_file("bkt/f", MiB) == DATA[MiB:]
        assert not waiting.done()
        waiting.cancel()
        with pytest.raises(asyncio.CancelledError):
            await waiting

    with stalled_process(server, cache):
        asyncio.run(cancelled_wait())
        assert connect(cache_dir=cache, timeout=1).cat("bkt/f") == DATA
    wait_until_complete(cache)


@posix_only("SIGSTOP")
def test_a_wait_ends_when_the_other_process_dies(fs, server, cache):
    with stalled_process(server, cache) as process, ThreadPoolExecutor() as pool:
        reading = pool.submit(connect(cache_dir=cache, timeout=3000).cat, "bkt/f")
        eventually(lambda: list(cache.glob("*/*.index")))
        assert not reading.done()
        process.kill()
        assert reading.result(100) == DATA


def test_a_waiter_takes_over_a_fetch_that_is_cancelled(fs, server):
    server.inject(Fault("stall", op="download", times=None))

    async def main():
        first = asyncio.ensure_future(fs._cat_file("bkt/f", 0, 5))
        await asyncio.to_thread(eventually, lambda: "download" in ops(server))
        second = asyncio.ensure_future(fs._cat_file("bkt/f", 5, 9))
        await asyncio.to_thread(eventually, lambda: ops(server).count("stat") >= 2)
        server.clear_faults()
        first.cancel()
        return await second

    assert asyncio.run(main()) == DATA[5:9]
