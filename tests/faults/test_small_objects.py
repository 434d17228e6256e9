"""Many small objects at once, in a bulk call and from coroutines."""

import asyncio
import gzip
from concurrent.futures import ThreadPoolExecutor

import pytest

from stitchfs import ChecksumError, GCSFileSystem, UnknownOutcomeError
from stitchfs.testing import Fault
from tests.support import MiB, connect, noise, ops, python

FILES = {f"bkt/d/{number:03}": noise(number * 50, number) for number in range(100)}
FAULTS = {
    **{str(status): {"kind": "status", "status": status} for status in (408, 429, 500, 503)},
    **{kind: {"kind": kind} for kind in ("reset", "drop_reply", "cut", "flip", "stall")},
}


def in_turn(method):
    """One coroutine after another."""

    async def each(fs, items):
        return [await getattr(fs, method)(*item) for item in items]

    return lambda fs, items: asyncio.run(each(fs, items))


def cat_on_loop(fs, names):
    return dict(zip(names, in_turn("_cat_file")(fs, [[name] for name in names]), strict=True))


def pipe_on_loop(fs, files, mode="overwrite"):
    in_turn("_pipe_file")(fs, [[*item, mode] for item in files.items()])


reads = pytest.mark.parametrize("cat", [GCSFileSystem.cat, cat_on_loop])
writes = pytest.mark.parametrize("pipe", [GCSFileSystem.pipe, pipe_on_loop])


def fill(server):
    for name, data in FILES.items():
        server.put(name, data)


def stored(server):
    return {f"bkt/{key}": server.get(f"bkt/{key}") for key in server.names("bkt")}


@reads
def test_each_is_read_by_one_request(fs, server, cat):
    fill(server)
    assert cat(fs, list(FILES)) == FILES
    assert sorted(ops(server)) == ["download"] * len(FILES) + ["stat"]  # that the empty one is still empty
    assert fs.metrics["bytes_received"] >= sum(map(len, FILES.values()))


@writes
def test_each_is_written_by_one_request(fs, server, pipe):
    pipe(fs, FILES)
    assert stored(server) == FILES
    assert ops(server) == ["upload"] * fs.metrics["requests"] == ["upload"] * len(FILES)


@reads
@pytest.mark.parametrize("fault", FAULTS)
def test_reads_outlast_faults(server, cat, fault):
    fill(server)
    server.inject(Fault(**FAULTS[fault], skip=40, times=3))
    assert cat(connect(speed=20, timeout=1200), list(FILES)) == FILES
    assert any(request.fault for request in server.requests)


@writes
@pytest.mark.parametrize("mode", ["overwrite", "create"])
@pytest.mark.parametrize("fault", FAULTS)
def test_writes_outlast_faults(server, pipe, fault, mode):
    server.inject(Fault(**FAULTS[fault], skip=40, times=3))
    server.before(None, lambda: server.advance(600), skip=43)  # so that the service recognises no resend
    pipe(connect(speed=100, timeout=6000), FILES, mode=mode)
    assert stored(server) == FILES


@reads
def test_large_and_gzip_objects_among_them_are_read_as_usual(fs, server, cat):
    fill(server)
    others = {"bkt/d/050-large": noise(9 * MiB), "bkt/d/060-gzip": b"text", "bkt/d/070-transcoded": b"more"}
    server.put("bkt/d/050-large", others["bkt/d/050-large"])
    server.put("bkt/d/060-gzip", gzip.compress(b"text"), contentEncoding="gzip")
    server.put("bkt/d/070-transcoded", gzip.compress(b"more"), contentEncoding="gzip", contentType="application/gzip")
    assert cat(fs, sorted(FILES | others)) == FILES | others


@reads
def test_small_gzip_objects_take_one_request_each(server, cat):
    for name in FILES:
        server.put(name, gzip.compress(b"text"), contentEncoding="gzip")
    assert set(cat(connect(batch_size=4), list(FILES)).values()) == {b"text"}
    assert len(server.requests) == len(FILES)


@reads
def test_damage_that_persists_is_an_error(fs, server, cat):
    fill(server)
    server.inject(Fault("flip", name="d/050", times=None))
    with pytest.raises(ChecksumError, match="d/050"):
        cat(fs, list(FILES))


@reads
def test_a_missing_object_is_asked_for_once_and_a_denied_one_is_not_missing(fs, server, cat):
    fill(server)
    with pytest.raises(FileNotFoundError, match="gs://bkt/d/absent"):
        cat(fs, [*FILES, "bkt/d/absent"])
    assert [request.name for request in server.requests].count("d/absent") == 1
    server.inject(Fault("status", status=403, name="d/050", times=None))
    with pytest.raises(PermissionError, match="d/050"):
        cat(fs, list(FILES))


def test_on_error_keeps_the_order_and_the_rest(fs, server):
    fill(server)
    names = sorted([*FILES, "bkt/d/050-absent"])
    assert fs.cat(names, on_error="omit") == FILES
    results = fs.cat(names, on_error="return")
    assert list(results) == names
    assert isinstance(results["bkt/d/050-absent"], FileNotFoundError)


@writes
def test_create_replaces_nothing(fs, server, pipe):
    server.put("bkt/d/050", b"theirs")
    with pytest.raises(FileExistsError, match="d/050"):
        pipe(fs, FILES, mode="create")
    assert server.get("bkt/d/050") == b"theirs"


@writes
def test_a_lost_reply_is_remembered_by_the_resend(server, pipe):
    server.grant("token", ["storage.objects.create"])
    server.inject(Fault("drop_reply", name="d/099"))
    server.before(None, lambda: server.advance(600), skip=len(FILES))
    with pytest.raises(UnknownOutcomeError, match="d/099"):
        pipe(connect(token="token"), FILES)


@writes
def test_writes_invalidate_the_stat_cache(server, pipe):
    fs = connect(stat_cache_max_age=600)
    server.put("bkt/d/050", b"old")
    assert fs.size("bkt/d/050") == 3
    pipe(fs, FILES)
    assert fs.size("bkt/d/050") == len(FILES["bkt/d/050"])


def test_batch_size_bounds_the_connections(fs, server):
    fill(server)
    server.latency = 0.005
    fs.cat(list(FILES), batch_size=3)
    assert len({request.client_port for request in server.requests}) <= 3


def test_several_threads_read_at_once(fs, server):
    fill(server)
    assert list(ThreadPoolExecutor(4).map(fs.cat, [list(FILES)] * 4)) == [FILES] * 4


def test_a_forked_child_has_connections_of_its_own(server):
    fill(server)
    script = """
        import os, sys, stitchfs
        fs, names = stitchfs.GCSFileSystem(), sys.argv[1:]
        files = fs.cat(names)
        if not (child := os.fork()):
            os._exit(fs.cat(names) != files)
        assert os.waitpid(child, 0)[1] == 0 and fs.cat(names) == files
    """
    python(script, *FILES)
    ports, each = [request.client_port for request in server.requests if request.op == "download"], len(FILES)
    assert set(ports[each : 2 * each]).isdisjoint(ports[:each])


def test_the_loop_runs_on_while_a_call_waits_and_cancelling_ends_it(fs, server):
    async def main():
        await fs._pipe_file("bkt/a", b"a")
        server.inject(Fault("stall"))
        task = asyncio.create_task(fs._pipe_file("bkt/b", b"b"))
        while len(server.requests) < 2:
            await asyncio.sleep(0.01)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        await fs._pipe_file("bkt/c", b"c")

    asyncio.run(main())
    assert server.names("bkt") == ["a", "c"]


def test_a_subclass_sees_every_call(server):
    seen = []

    class Watching(GCSFileSystem):
        def cat_file(self, path, *args, **kwargs):
            seen.append(path)
            return super().cat_file(path, *args, **kwargs)

    fill(server)
    assert cat_on_loop(Watching(skip_instance_cache=True), list(FILES)) == FILES
    assert seen == list(FILES)


def test_a_refusal_stops_the_rest(fs, server):
    server.put("bkt/d/000", b"theirs")
    with pytest.raises(FileExistsError):
        fs.pipe(FILES, mode="create", batch_size=4)
    assert len(server.names("bkt")) < len(FILES) / 2


@writes
def test_a_slow_write_is_awaited_as_long_as_any_other(server, pipe):
    server.inject(Fault("stall", skip=40, seconds=0.7))
    pipe(connect(timeout=5), FILES)
    assert len(server.requests) == len(FILES)


@writes
def test_an_attempt_that_used_up_the_timeout_is_not_sent_again(server, pipe):
    server.inject(Fault("stall", name="d/050", times=None))
    with pytest.raises(TimeoutError, match="d/050"):
        pipe(connect(timeout=2), FILES)
    assert [request.name for request in server.requests].count("d/050") == 1


def test_many_coroutines_do_not_use_up_the_descriptors(server):
    fill(server)
    server.latency = 0.01
    script = """
        import asyncio, os, resource, sys, stitchfs
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        fs = stitchfs.GCSFileSystem()
        async def main():
            for _ in range(8):
                await asyncio.gather(*map(fs._cat_file, sys.argv[1:] * 2))
        asyncio.run(main())
        print(len(os.listdir("/dev/fd")))
    """
    assert int(python(script, *FILES).stdout) < 160
