"""`write_behind` makes closing free, and loses, repeats and reorders nothing."""

import asyncio
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest

from stitchfs import UnknownOutcomeError
from stitchfs.gcs import barriers
from stitchfs.ops.append import queue, write_behind
from stitchfs.runtime.tasks import block_on
from stitchfs.runtime.threads import hand_over
from stitchfs.testing import Fault
from tests.platforms import posix_only
from tests.support import connect, eventually, ops, python, temporaries


async def forget_everything():
    for line in list(queue._queues.values()):
        await line.withdraw(line.tickets())
    write_behind._appenders.clear()
    barriers.barriers.clear()


@pytest.fixture(autouse=True)
def _as_a_new_process(server):
    yield
    server.clear_faults()
    block_on(hand_over(forget_everything))


def add(fs, data, name="bkt/d/log", **options):
    with fs.open(name, "ab", **options) as file:
        file.write(data)


@pytest.fixture
def behind(server):
    """`bkt/d/log` holds `a`, and `b` is pending for an hour."""
    fs = connect(write_behind=3600)
    add(fs, b"a")
    fs.drain()
    add(fs, b"b")
    assert server.get("bkt/d/log") == b"a"
    return fs


def test_reopening_costs_no_request(server, behind):
    before = len(server.requests)
    for number in range(200):
        with behind.open("bkt/d/log", "a") as file:
            assert file.tell() == 2 + number
            print("c", end="", file=file, flush=True)
    assert len(server.requests) == before
    behind.drain()
    assert server.get("bkt/d/log") == b"ab" + b"c" * 200
    assert ops(server).count("upload") == 2


def test_it_is_published_unasked_through_fsspec_open_too(server):
    for line in ("a\n", "b\n"):
        with fsspec.open("gs://bkt/log", "a", encoding="utf-16", write_behind=0.05) as file:
            file.write(line)
    eventually(lambda: server.names("bkt") and server.get("bkt/log").decode("utf-16") == "a\nb\n")


@pytest.mark.parametrize("other", [False, True], ids=["same filesystem", "another"])
@pytest.mark.parametrize(
    "sees_both",
    [
        lambda fs: fs.cat("bkt/d/log") == b"ab",
        lambda fs: asyncio.run(fs._cat_file("bkt/d/log")) == b"ab",
        lambda fs: fs.open("bkt/d/log").read() == b"ab",
        lambda fs: fs.info("bkt/d/log")["size"] == 2,
        lambda fs: fs.ls("bkt/d", detail=True)[0]["size"] == 2,
        lambda fs: fs.du("bkt") == 2,
        lambda fs: fs.glob("bkt/d/l*", detail=True)["bkt/d/log"]["size"] == 2,
        lambda fs: fs.cp_file("bkt/d/log", "bkt/copy") or fs.cat("bkt/copy") == b"ab",
        lambda fs: fs.merge("bkt/copy", ["bkt/d/log"]) or fs.cat("bkt/copy") == b"ab",
        lambda fs: fs.mv("bkt/d", "bkt/e", recursive=True) or fs.cat("bkt/*/log") == {"bkt/e/log": b"ab"},
        lambda fs: fs.append("bkt/d/log", b"c") or fs.cat("bkt/d/log") == b"abc",
        lambda fs: fs.pipe("bkt/d/log", b"new") or fs.drain() or fs.cat("bkt/d/log") == b"new",
        lambda fs: fs.rm(["bkt/d/log"]) or fs.drain() or not fs.exists("bkt/d/log"),
    ],
)
def test_the_process_sees_its_own_appends(behind, sees_both, other):
    assert sees_both(connect() if other else behind)


def test_calls_on_other_objects_publish_nothing(server, behind):
    for name in ("bkt/d/lo", "bkt/d/log2", "bkt/e/log"):
        behind.pipe(name, b"x")
        behind.cat(name)
    behind.ls("bkt/e")
    assert server.get("bkt/d/log") == b"a"


def test_a_cached_stat_does_not_hide_an_append(server):
    fs = connect(write_behind=3600, stat_cache_max_age=3600)
    for size in (1, 2, 3):
        add(fs, b"x")
        assert fs.size("bkt/d/log") == size


def test_a_file_opened_after_a_removal_starts_at_nought(behind):
    behind.rm("bkt/d/log")
    with behind.open("bkt/d/log", "ab") as file:
        assert file.tell() == 0
    assert behind.cat("bkt/d/log") == b""


def test_an_exception_drops_only_its_own_file(behind):
    with pytest.raises(KeyError), behind.open("bkt/d/log", "ab") as file:
        file.write(b"half")
        raise KeyError
    assert behind.cat("bkt/d/log") == b"ab"


def test_sync_and_a_condition_still_wait(server, behind):
    with behind.open("bkt/d/log", "ab") as file:
        file.write(b"c")
        file.sync()
        assert server.get("bkt/d/log") == b"abc"
    add(behind, b"d", if_generation_match=file.generation)
    assert server.get("bkt/d/log") == b"abcd"


def test_each_file_keeps_its_own_options(server, behind):
    add(behind, b"c", metadata={"step": "3"}, append_mode="compose")
    assert (behind.cat("bkt/d/log"), behind.getxattr("bkt/d/log", "step")) == (b"abc", "3")
    assert ("compose" in ops(server), temporaries(server)) == (True, [])


def test_a_failure_is_raised_by_the_next_call_and_loses_nothing(server):
    server.inject(Fault("status", op="upload", status=403, times=None))
    fs = connect(write_behind=3600)
    add(fs, b"a")
    with pytest.raises(PermissionError):
        eventually(lambda: add(fs, b""))
    for call in (fs.drain, lambda: fs.cat("bkt/d/log")):
        with pytest.raises(PermissionError):
            call()
    assert fs.ls("bkt") == []
    server.clear_faults()
    fs.drain()
    assert server.get("bkt/d/log") == b"a"


def test_an_unknown_outcome_is_raised_once_and_holds_up_nothing(server, behind, caplog):
    add(behind, b"?", append_mode="compose")
    server.inject(Fault("drop_reply", op="compose"))
    server.before("compose", lambda: server.put("bkt/d/log", b"new"), skip=1)
    with pytest.raises(UnknownOutcomeError):
        behind.drain()
    add(behind, b"c")
    assert behind.cat("bkt/d/log") == b"newc"
    assert "may not be stored" in caplog.text


@pytest.mark.parametrize("limit", [("MAX_BYTES", 10), ("MAX_OBJECTS", 1)])
def test_past_the_budget_the_writer_waits(server, behind, monkeypatch, limit):
    monkeypatch.setattr(write_behind, *limit)
    add(behind, b"x" * 11, "bkt/other")
    assert server.get("bkt/other") == b"x" * 11


def test_past_the_budget_an_outage_takes_no_more(server, behind, monkeypatch):
    monkeypatch.setattr(write_behind, "MAX_BYTES", 10)
    server.inject(Fault("status", op="upload", status=403, times=None))
    with pytest.raises(PermissionError):
        add(behind, b"x" * 10)
    server.clear_faults()
    assert behind.cat("bkt/d/log") == b"ab"


@pytest.mark.parametrize("mode", ["rewrite", "compose", "group"])
def test_threads_readers_and_lost_replies_lose_and_repeat_nothing(server, mode):
    server.inject(Fault("drop_reply", name="d/log", probability=0.2, times=None))
    fs, start = connect(write_behind=0.01, append_mode=mode, speed=20, timeout=600), threading.Barrier(4)

    def write(name):
        start.wait()
        for number in range(30):
            line = f"{name} {number}\n".encode()
            fs.append("bkt/d/log", line) if number % 7 == 3 else add(fs, line)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, "abcd"))
    lines = fs.cat("bkt/d/log").decode().splitlines()
    assert [[int(line[2:]) for line in lines if line[0] == name] for name in "abcd"] == [list(range(30))] * 4


def run(code, status=0):
    prelude = """
        import atexit, multiprocessing, warnings
        warnings.filterwarnings("ignore", ".*fork.*", DeprecationWarning)

        def add(text):
            for letter in text:
                with fs.open("bkt/log", "a") as file:
                    file.write(letter)

        atexit.register(lambda: add(earliest_hook))
        import stitchfs
        fs, earliest_hook = stitchfs.GCSFileSystem(write_behind=3600), ""
    """
    done = python(textwrap.dedent(prelude) + textwrap.dedent(code), check=False)
    assert done.returncode == status, done.stderr
    return done.stderr


def test_the_rest_is_published_at_exit_exit_hooks_included(server):
    assert run("add('abc'); atexit.register(add, 'de'); earliest_hook = 'fg'") == ""
    assert server.get("bkt/log") == b"abcdefg"


@posix_only("fork")
def test_a_worker_publishes_its_own_appends_and_not_its_parents(server):
    complaints = run("""
        add("a"); fs.drain(); add("b")
        child = multiprocessing.get_context("fork").Process(target=add, args=["xyz"])
        child.start(); child.join()
    """)
    assert (server.get("bkt/log"), complaints) == (b"axyzb", "")


def test_a_failure_is_printed_at_exit(server):
    server.inject(Fault("status", op="upload", status=403, times=None))
    complaints = run("add('a')", status=120)
    assert "not published" in complaints
    assert "gs://bkt/log" in complaints
