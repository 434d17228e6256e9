"""Appends of one process that wait together share a commit."""

import asyncio
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from stitchfs import LogHandler, UnknownOutcomeError
from stitchfs.ops.append import queue
from stitchfs.runtime.tasks import block_on
from stitchfs.runtime.threads import in_background
from stitchfs.testing import Fault
from tests.support import connect, eventually, ops, python, temporaries

modes = pytest.mark.parametrize("mode", ["rewrite", "compose", "auto", "group"])
COMMIT = {"rewrite": "upload", "auto": "upload", "compose": "compose", "group": "compose"}


def waiting():
    lines = [line for (_, name), line in list(queue._queues.items()) if name == "bkt/f"]
    return sum(bool(ticket.waiters and not ticket.batch) for line in lines for ticket in list(line._tickets))


def commits(server):
    return server.stat("bkt/f")["metadata"]["stitchfs-commits"].count(":")


class Line:
    """A first append of `1` is held at its commit, so that others line up behind it in a known order."""

    def __init__(self, server, fs, mode, pool):
        self.pool, self.released, held = pool, threading.Event(), threading.Event()
        server.put("bkt/f", b"0")
        server.before(COMMIT[mode], lambda: (held.set(), self.released.wait(60)))
        self.calls = [pool.submit(fs.append, "bkt/f", b"1", append_mode=mode)]
        assert held.wait(60)

    def add(self, call, *args, **options):
        before = waiting()
        self.calls.append(self.pool.submit(call, *args, **options))
        eventually(lambda: waiting() > before)

    def go(self):
        self.released.set()
        wait(self.calls, 60)
        return [type(call.exception(0)) if call.exception(0) else None for call in self.calls]


@pytest.fixture
def pool(monkeypatch, server):
    monkeypatch.setattr(queue, "_LONGEST_WAIT", 6000)
    with ThreadPoolExecutor(70) as pool:
        yield pool
    eventually(lambda: not queue.is_busy((server.url, "bkt/f")))


def written(fs, data, mode):
    file = fs.open("bkt/f", "ab", append_mode=mode)
    file.write(data)
    return file


@modes
def test_waiting_appends_go_in_one_commit_in_arrival_order_across_filesystems(fs, server, pool, mode):
    line, others = Line(server, fs, mode, pool), [connect(stat_cache_max_age=60 + number) for number in range(8)]
    for other, letter in zip(others, b"hgfedcba", strict=True):
        assert other.size("bkt/f") == 1
        line.add(other.append, "bkt/f", bytes([letter]), append_mode=mode)
    assert line.go() == [None] * 9
    assert (server.get("bkt/f"), commits(server), temporaries(server)) == (b"01hgfedcba", 2, [])
    assert [other.size("bkt/f") for other in others] == [10] * 8


def test_coroutines_share_a_commit(fs, server, pool):
    async def many():
        await asyncio.gather(*(fs._append("bkt/f", b"x") for _ in range(30)))

    line = Line(server, fs, "rewrite", pool)
    line.add(asyncio.run, many())
    eventually(lambda: waiting() == 30)
    assert line.go() == [None, None]
    assert (server.get("bkt/f"), commits(server)) == (b"01" + b"x" * 30, 2)


def test_coroutines_that_fill_the_thread_pool_are_still_served(server):
    server.put("bkt/f", b"")
    server.latency = 0.02
    code = """
        import asyncio, stitchfs
        from stitchfs.runtime import threads
        threads.most_threads, fs = lambda: 4, stitchfs.GCSFileSystem(append_mode="compose")

        async def many():
            await asyncio.gather(*(fs._append("bkt/f", b"x") for _ in range(20)))

        asyncio.run(many())
    """
    python(code)
    assert (server.get("bkt/f"), commits(server) < 20) == (b"x" * 20, True)


@pytest.mark.parametrize(
    ("settings", "options"),
    [({"token": "ya29.another"}, {}), ({"timeout": 50}, {}), ({}, {"metadata": {"k": "v"}}), ({}, {"acl": "private"})],
)
def test_other_credentials_or_options_do_not_wait_in_the_line(fs, server, pool, settings, options):
    line = Line(server, fs, "rewrite", pool)
    connect(**settings).append("bkt/f", b"a", **options)
    assert line.go() == [None]
    assert server.get("bkt/f") == b"0a1"


def test_a_commit_that_is_stuck_is_overtaken(server):
    server.put("bkt/f", b"0")
    server.before("upload", lambda: connect(speed=30).append("bkt/f", b"a"))
    connect().append("bkt/f", b"1")
    assert server.get("bkt/f") == b"0a1"


@pytest.mark.parametrize("mode", ["rewrite", "compose"])
def test_after_a_refused_batch_each_caller_sends_only_its_own_bytes(fs, server, pool, mode):
    line = Line(server, fs, mode, pool)
    a, b = written(fs, b"a", mode), written(fs, b"b", mode)
    line.add(a.sync)
    line.add(b.sync)
    server.before("stat", lambda: server.inject(Fault("status", op=COMMIT[mode], status=403)))
    assert line.go() == [None, PermissionError, PermissionError]
    a.discard()
    b.close()
    assert (server.get("bkt/f"), temporaries(server)) == (b"01b", [])


@modes
@pytest.mark.parametrize("landed", [True, False])
def test_a_batch_in_doubt_lands_once_when_each_caller_syncs_again(server, pool, mode, landed):
    def outage():
        if landed:
            server.inject(Fault("drop_reply", op=COMMIT[mode], name="f"))
        server.inject(Fault("reset", op=COMMIT[mode], name="f", times=None))
        server.inject(Fault("reset", op="stat", times=None))

    fs = connect(speed=5, timeout=10)
    line = Line(server, fs, mode, pool)
    files = [written(fs, letter, mode) for letter in (b"a", b"b")]
    for file in files:
        line.add(file.sync)
    server.before("stat", outage)
    assert line.go() == [None, UnknownOutcomeError, UnknownOutcomeError]
    server.clear_faults()
    assert server.get("bkt/f") == (b"01ab" if landed else b"01")
    for file in files:
        file.close()
    assert (server.get("bkt/f"), temporaries(server)) == (b"01ab", [])


def test_a_batch_that_lands_late_is_not_sent_again_by_a_caller(server, pool):
    fs, late = connect(speed=10, timeout=10), threading.Event()
    line = Line(server, fs, "compose", pool)
    files = [written(fs, letter, "compose") for letter in (b"a", b"b")]
    for file in files:
        line.add(file.sync)

    server.before("stat", lambda: server.before("compose", lambda: late.wait(60)))
    server.before("stat", lambda: server.inject(Fault("reset", op="compose", times=None, skip=1)))
    assert line.go() == [None, TimeoutError, TimeoutError]
    server.clear_faults()
    server.inject(Fault("status", op="delete", status=403, times=None))  # so that the late request finds its tail
    server.before("compose", lambda: (late.set(), eventually(lambda: server.get("bkt/f") == b"01ab")))
    for file in files:
        file.close()
    assert server.get("bkt/f") == b"01ab"


@pytest.mark.parametrize("taken", [False, True])
def test_a_cancelled_caller_leaves_the_others_alone_and_can_sync_again(fs, server, pool, taken):
    sent, proceed = threading.Event(), threading.Event()

    async def cancelled():
        file = await fs.open_async("bkt/f", "ab")
        await file.write(b"a")
        syncing = asyncio.ensure_future(file.sync())
        await asyncio.to_thread(sent.wait, 60)
        syncing.cancel()
        await asyncio.wait([syncing])
        proceed.set()
        await asyncio.to_thread(eventually, lambda: b"b" in server.get("bkt/f"))
        await file.close()

    line = Line(server, fs, "rewrite", pool)
    line.add(asyncio.run, cancelled())
    line.add(fs.append, "bkt/f", b"b")
    if taken:
        server.before("upload", lambda: (sent.set(), proceed.wait(60)))
    else:
        sent.set()
        assert proceed.wait(60)
    assert line.go() == [None] * 3
    assert server.get("bkt/f") == (b"01ab" if taken else b"01ba")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and signals")
def test_ctrl_c_in_the_first_caller_leaves_the_line_to_go_on(server, pool, request):
    server.put("bkt/f", b"0")
    server.inject(Fault("stall", op="upload"))
    pool.submit(lambda: (eventually(lambda: "upload" in ops(server)), server.put("bkt/stalled", b"")))
    code = f"""
        import os, threading, stitchfs
        from stitchfs.ops.append import queue
        from tests.support import eventually
        queue._LONGEST_WAIT, fs = 6000, stitchfs.GCSFileSystem()

        def others():
            eventually(lambda: fs.exists("bkt/stalled"))
            threads = [threading.Thread(target=fs.append, args=("bkt/f", b"x")) for _ in range(5)]
            [thread.start() for thread in threads]
            eventually(lambda: sum(len(each._tickets) for each in list(queue._queues.values())) == 6)
            if not (child := os.fork()):  # neither waits for the parent's line nor commits its bytes
                fs.append("bkt/f", b"c")
                os._exit(0)
            os.waitpid(child, 0)
            os.kill(os.getpid(), {signal.SIGINT:d})
            [thread.join() for thread in threads]

        (helper := threading.Thread(target=others)).start()
        file = fs.open("bkt/f", "ab")
        file.write(b"1")
        try:
            file.sync()
        except KeyboardInterrupt:
            helper.join()
            file.close()
    """
    python(code, cwd=request.config.rootpath)
    assert (server.get("bkt/f"), "stall" in [each.fault for each in server.requests]) == (b"0cxxxxx1", True)


@modes
def test_64_threads_under_the_write_limit_need_few_commits(fs, server, pool, mode):
    server.write_interval = 0.5
    server.put("bkt/f", b"")
    list(pool.map(lambda number: fs.append("bkt/f", b"%d\n" % number, append_mode=mode), range(64)))
    assert sorted(map(int, server.get("bkt/f").split())) == list(range(64))
    assert commits(server) <= 8
    assert ops(server).count(COMMIT[mode]) < 64


def test_thousands_of_waiting_coroutines_are_cancelled_in_linear_time(fs, server, pool):
    """Work is counted in calls on the background thread."""

    async def count_calls(counting):
        sys.setprofile((lambda *_: calls.append(None)) if counting else None)

    async def cancel(count):
        server.inject(Fault("stall", op="upload"))
        before = ops(server).count("upload")
        tasks = [asyncio.ensure_future(fs._append("bkt/f", b"x")) for _ in range(count)]
        await asyncio.to_thread(eventually, lambda: ops(server).count("upload") > before and tickets() == count)
        block_on(in_background(count_calls, True))
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        block_on(in_background(count_calls, False))

    def tickets():
        return sum(len(each._tickets) for each in list(queue._queues.values()))

    calls = []
    asyncio.run(cancel(1000))
    assert len(calls) < 1000 * 500


def test_no_queue_outlives_its_writers(fs, server):
    fs.open("bkt/discarded", "wb").discard()
    fs.open("bkt/unclosed", "wb").write(b"1")
    LogHandler("bkt/unused", fs=fs).close()
    eventually(
        lambda: not any(queue.is_busy((server.url, f"bkt/{name}")) for name in ("discarded", "unclosed", "unused"))
    )
