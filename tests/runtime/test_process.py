"""Forks, pickles, exits, interrupts, timeouts and back-pressure."""

import multiprocessing
import pickle
import signal
import socket
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from operator import methodcaller

import pytest

from stitchfs.testing import Fault
from tests.network import Authority, Reply, forward, secure_server, serve
from tests.support import KiB, MiB, connect, eventually, noise, ops, python, temporaries

LARGE = noise(17 * MiB)

# Each script has a filesystem, and shows any warning but Python's own about forking with threads.
PRELUDE = """
import gc, os, random, signal, sys, time, warnings
warnings.simplefilter("default")
warnings.filterwarnings("ignore", ".*fork.*", DeprecationWarning)
signal.signal(signal.SIGINT, signal.default_int_handler)
import stitchfs
fs = stitchfs.GCSFileSystem()
LARGE = random.Random(0).randbytes(17 * 2**20)

def forked(work):
    if not (pid := os.fork()):
        work()
        sys.exit()  # with every finaliser and exit hook
    return lambda: os.waitpid(pid, 0)[1]
"""


def run(code, *args):
    """The output of a script that must end well and in silence."""
    done = python(PRELUDE + textwrap.dedent(code), *args)
    assert done.stderr == ""
    return done.stdout


@contextmanager
def started(code, *args):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code), *map(str, args)]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(params=["http", "https"])
def either_server(request, server, tmp_path, monkeypatch):
    if request.param == "http":
        yield server
        return
    authority = Authority(tmp_path)
    with secure_server(authority.context()) as secure:
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", authority.bundle)
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", secure.url)
        yield secure


# Forks


def test_a_child_neither_uses_nor_closes_the_connection_of_its_parent(either_server):
    for name in ("parent", "child"):
        either_server.put(f"bkt/{name}", name.encode())
    retries = run("""
        def child():
            assert fs.cat_file("bkt/child") == b"child"
            gc.collect()

        assert fs.cat_file("bkt/parent") == b"parent"
        assert forked(child)() == 0
        assert fs.cat_file("bkt/parent") == b"parent"
        print(fs.metrics["retries"])
    """)
    ports = {"parent": set(), "child": set()}
    for request in either_server.requests:
        ports[request.name].add(request.client_port)
    assert (len(ports["parent"]), ports["parent"] & ports["child"], int(retries)) == (1, set(), 0)


@pytest.mark.parametrize("route", ["parts", "session"])
def test_parent_and_children_read_the_right_bytes_while_the_parent_uploads(either_server, route):
    either_server.put("bkt/large", LARGE)
    run(
        """
        writer = fs.open("bkt/f", "wb", parallel_uploads=sys.argv[1] == "parts")
        writer.write(LARGE)
        reader = fs.open("bkt/large")
        assert reader.read(2**20) + reader.read(2**20) == LARGE[: 2**21]  # read-ahead is now in flight

        def read():
            assert reader.read() == LARGE[2**21 :]
            assert fs.cat_file("bkt/large") == LARGE

        children = [forked(read), forked(read)]
        read()
        assert [wait() for wait in children] == [0, 0]
        assert not fs.exists("bkt/f")
        writer.write(b"end")
        writer.close()
        """,
        route,
    )
    assert either_server.get("bkt/f") == LARGE + b"end"
    assert "cancel_upload" not in ops(either_server)
    assert not temporaries(either_server)


@pytest.mark.parametrize(("mode", "parallel"), [("wb", True), ("wb", False), ("ab", True), ("w+b", True), ("w", True)])
def test_a_child_neither_commits_nor_cancels_the_upload_of_its_parent(server, mode, parallel):
    run(
        """
        warnings.filterwarnings("ignore", "unclosed file")  # a child's copy of the spool
        mode = sys.argv[1]
        data = b"x" * len(LARGE) if "b" in mode else "x" * len(LARGE)
        files = [fs.open("bkt/f", mode, parallel_uploads=sys.argv[2] == "True")]
        files[0].write(data)

        def write():
            try:
                files[0].write(data)
            except OSError as error:
                assert "parent process" in str(error)
            else:
                sys.exit("the write was taken")

        def collect():
            files.clear()
            gc.collect()

        endings = [lambda name=name: getattr(files[0], name)() for name in ("flush", "close", "discard")]
        for ending in [*endings, write, collect, lambda: None]:
            assert forked(ending)() == 0
            assert not fs.exists("bkt/f")
        files[0].close()
        """,
        mode,
        parallel,
    )
    assert server.get("bkt/f") == b"x" * len(LARGE)
    assert "cancel_upload" not in ops(server)


def test_a_fork_in_the_middle_of_other_threads_requests_is_safe(either_server):
    for number in range(4):
        either_server.put(f"bkt/{number}", b"%d" % number * 1000)
    run("""
        import threading

        def read(number):
            signal.alarm(60)  # a child that inherited a held lock must not outlive the test
            assert fs.cat_file(f"bkt/{number}") == b"%d" % number * 1000

        def keep_reading(number):
            while forking:
                read(number)

        forking = True
        for number in (1, 2, 3):
            threading.Thread(target=keep_reading, args=[number]).start()
        try:
            assert [forked(lambda: read(0))() for _ in range(8)] == [0] * 8
        finally:
            forking = False
        assert fs.metrics["retries"] == 0
    """)


@pytest.mark.parametrize("either_server", ["https"], indirect=True)
@pytest.mark.parametrize("module", ["certifi", "google.auth", "html"])
def test_a_fork_while_another_thread_loads_a_dependency_is_safe(either_server, module):
    code = """
        import threading
        from contextlib import suppress
        from importlib.machinery import PathFinder

        class Slow:
            def find_spec(self, name, *where):
                if name == sys.argv[1]:
                    spec = PathFinder.find_spec(name, *where)
                    load = spec.loader.exec_module
                    spec.loader.exec_module = lambda new: (loading.set(), time.sleep(0.5), load(new), loaded.set())
                    return spec

        def read():
            signal.alarm(20)
            token = {"type": "unknown"} if sys.argv[1] == "google.auth" else "anon"
            with suppress(FileNotFoundError, PermissionError):
                stitchfs.GCSFileSystem(token=token).cat_file("bkt/none")
            assert loaded.is_set()

        loading, loaded = threading.Event(), threading.Event()
        sys.meta_path.insert(0, Slow())
        threading.Thread(target=read).start()
        print(loading.wait(10), forked(read)())
    """
    assert run(code, module) == "True 0\n"


# Pickles


def test_filesystems_and_readers_work_in_another_process(server, monkeypatch):
    server.put("bkt/a", b"abcdef")
    server.grant("s3cret", "*")
    monkeypatch.delenv("STORAGE_EMULATOR_HOST")
    fs = connect(endpoint_url=server.url, token="s3cret", append_mode="compose")
    reader = fs.open("bkt/a")
    reader.read(2)

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(methodcaller("read"), reader).result() == b"cdef"
        pool.submit(fs.append, "bkt/a", b"g").result()
    assert (server.get("bkt/a"), ops(server).count("compose"), reader.tell()) == (b"abcdefg", 1, 2)


def test_a_writer_refuses_to_be_pickled(fs):
    with fs.open("bkt/f", "wb") as file, pytest.raises(TypeError, match="only one process"):
        pickle.dumps(file)


def test_errors_cross_processes_whole(fs, server):
    server.inject(Fault("status", status=409))
    for _ in range(2):
        with pytest.raises(OSError, match="gs://bkt/none") as caught:
            fs.cat_file("bkt/none")
        twin = pickle.loads(pickle.dumps(caught.value))
        assert (type(twin), str(twin)) == (type(caught.value), str(caught.value))


# Exit

LEFT_UNFINISHED = {
    "nothing": "fs.cat_file('bkt/large', 0, 1)",
    "read-ahead": "file = fs.open('bkt/large'); file.read(2**19); file.read(2**19)",
    "daemon thread": """
        import threading
        threading.Thread(target=fs.cat_file, args=['bkt/large'], daemon=True).start()
        while not fs.metrics["requests"]:
            time.sleep(0.01)
    """,
    "coroutine": """
        import asyncio
        async def main():
            asyncio.ensure_future(fs._cat_file('bkt/large'))
            while not fs.metrics["requests"]:
                await asyncio.sleep(0.01)
        asyncio.run(main())
    """,
}


@pytest.mark.parametrize("code", LEFT_UNFINISHED.values(), ids=LEFT_UNFINISHED)
def test_exit_is_silent_and_waits_for_no_download(server, code):
    server.put("bkt/large", LARGE)
    server.inject(Fault("stall", op="download", skip=1, times=None))  # so a wait would last for ever
    with started("fs = stitchfs.GCSFileSystem(timeout=600)\n" + textwrap.dedent(code)) as process:
        assert process.communicate(timeout=30) == ("", "")
        assert process.returncode == 0


@pytest.mark.parametrize("parallel", [True, False])
def test_exit_finishes_a_large_upload_that_was_left_open(server, parallel):
    server.put("bkt/f", b"good")
    with started(f"file = fs.open('bkt/f', 'wb', parallel_uploads={parallel}); file.write(LARGE)") as process:
        _, complaint = process.communicate(timeout=30)
    assert (process.returncode, complaint, server.names("bkt"), server.get("bkt/f") == LARGE) == (0, "", ["f"], True)


def test_an_exit_hook_can_still_transfer(server):
    run("""
        import atexit
        atexit.register(lambda: fs.pipe_file("bkt/g", fs.cat_file("bkt/f")))
        fs.pipe_file("bkt/f", LARGE)
    """)
    assert server.get("bkt/g") == LARGE


# Ctrl-C

INTERRUPTED = {
    "cat": ("download", "fs.cat_file('bkt/large')"),
    "get": ("download", "fs.get_file('bkt/large', sys.argv[1] + '/out')"),
    "get a tree": ("download", "fs.get(['bkt/large', 'bkt/f'], sys.argv[1] + '/')"),
    "small upload": ("upload", "fs.pipe_file('bkt/f', b'new')"),
    "parts": ("compose", "fs.pipe_file('bkt/f', LARGE)"),
    "session": ("upload_chunk", "fs.pipe_file('bkt/f', LARGE, parallel_uploads=False)"),
    "stream": ("upload", "with fs.open('bkt/f', 'wb') as file: file.write(LARGE)"),
    "append": ("compose", "fs.append('bkt/f', b'new', append_mode='compose')"),
    "list": ("list", "fs.find('bkt')"),
}


@pytest.mark.parametrize(("op", "code"), INTERRUPTED.values(), ids=INTERRUPTED)
def test_ctrl_c_stops_a_transfer_and_leaves_nothing_behind(server, tmp_path, op, code):
    server.put("bkt/large", LARGE)
    server.put("bkt/f", b"good")
    server.inject(Fault("stall", op=op, times=None))
    script = f"""
        try:
            {code}
        except KeyboardInterrupt:
            print(fs.size("bkt/f"))
    """
    with started(script, tmp_path) as process:
        eventually(lambda: any(request.fault for request in server.requests), 60)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=20) == ("4\n", "")
    assert (server.names("bkt"), server.get("bkt/f"), list(tmp_path.iterdir())) == (["f", "large"], b"good", [])


WAITS = {
    "checksum": ("stat", "fs.cat_file('bkt/large')"),
    "files": ("download", "fs.get(['bkt/large'], sys.argv[1] + '/')"),
    "checksums of files": ("stat", "fs.get('bkt/large', sys.argv[1] + '/out')"),
    "list": ("list", "fs.find('bkt')"),
}


@pytest.mark.parametrize(("op", "code"), WAITS.values(), ids=WAITS)
def test_ctrl_c_is_heard_when_the_kernel_gives_it_to_another_thread(server, tmp_path, op, code):
    server.put("bkt/large", LARGE)
    server.inject(Fault("stall", op=op, times=None))
    script = f"""
        import threading
        def interrupt():
            sys.stdin.readline()
            while sys._current_frames()[threading.main_thread().ident].f_code.co_name != "run_next":  # its wait
                time.sleep(0.01)
            signal.pthread_kill(threading.get_ident(), signal.SIGINT)
        threading.Thread(target=interrupt).start()
        try:
            {code}
        except KeyboardInterrupt:
            os._exit(130)
    """
    with started(script, tmp_path) as process:
        eventually(lambda: any(request.fault for request in server.requests), 60)
        assert process.communicate("\n", timeout=20) == ("", "")
        assert process.returncode == 130


def test_a_filesystem_outlives_ctrl_c_at_any_moment(server):
    server.put("bkt/a", b"a")
    server.put("bkt/b", b"b")
    script = """
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        calls = [lambda: fs.cat_file("bkt/a"), lambda: fs.sizes(["bkt/a", "bkt/b"], batch_size=1)]
        many = {f"bkt/many/{number}": b"%d" % number for number in range(40)}
        fs.pipe(many)
        calls.append(lambda: fs.cat(list(many)))
        answers = [call() for call in calls]
        def repeat(which):
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 2e-2 if which == 2 else 1e-3))
            for _ in range(200):  # Python itself drops an interrupt that lands in a finaliser
                assert calls[which]() == answers[which]
        for turn in range(1000):
            try:
                repeat(turn % 2 if turn % 10 else 2)
            except KeyboardInterrupt:
                pass
        print(fs.cat(["bkt/a", "bkt/b"]))
    """
    assert python(PRELUDE + textwrap.dedent(script)).stdout == "{'bkt/a': b'a', 'bkt/b': b'b'}\n"


# Timeouts

CALLS = {
    "cat": lambda fs: fs.cat_file("bkt/f"),
    "info": lambda fs: fs.info("bkt/f"),
    "ls": lambda fs: fs.ls("bkt/f"),
    "pipe": lambda fs: fs.pipe_file("bkt/f", b"new"),
    "large pipe": lambda fs: fs.pipe_file("bkt/f", LARGE),
    "append": lambda fs: fs.append("bkt/f", b"new"),
    "copy": lambda fs: fs.cp_file("bkt/f", "bkt/g"),
    "rm": lambda fs: fs.rm(["bkt/f", "bkt/g"]),
}


@pytest.mark.parametrize("fault", ["stall", "status", "reset"])
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_timeout_bounds_the_time_without_progress_retries_included(server, call, fault):
    server.inject(Fault(fault, times=None))
    fs, began = connect(timeout=0.3), time.monotonic()
    with pytest.raises(TimeoutError, match=r"No progress in 0.3 s.*gs://bkt"):
        call(fs)
    assert 0.25 < time.monotonic() - began < 8  # less than any one stall, which it would otherwise wait out


def test_a_read_that_stalls_in_its_body_goes_on_from_there(server):
    server.put("bkt/f", data := noise(MiB))
    server.inject(Fault("stall", op="download", after=600 * KiB))
    assert connect(speed=20, timeout=600).cat_file("bkt/f") == data
    assert server.requests[-1].headers["Range"].startswith(f"bytes={600 * KiB}-")


def test_a_slow_download_that_moves_is_never_cut_off(server):
    server.put("bkt/f", data := noise(25 * KiB))
    server.bandwidth = 10 * KiB
    fs = connect(timeout=1)
    assert (fs.cat_file("bkt/f"), fs.metrics["retries"]) == (data, 0)


def test_a_slow_upload_that_moves_is_never_cut_off():
    """The kernel takes the whole body at once, so only its send queue shows the progress."""

    def sip():
        with listener.accept()[0] as connection:
            tail = b""
            while not tail.endswith(b"--\r\n"):
                tail = tail[-4:] + connection.recv(8 * KiB)
                time.sleep(0.05)
            body = b'{"name": "f", "generation": "1"}'
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8 * KiB)
        threading.Thread(target=sip, daemon=True).start()
        fs = connect(endpoint_url=f"http://127.0.0.1:{listener.getsockname()[1]}", token="anon", timeout=1)
        fs.pipe_file("bkt/f", bytes(300 * KiB))
    assert (fs.metrics["requests"], fs.metrics["retries"]) == (1, 0)


# Back-pressure


def test_concurrency_backs_off_on_429_and_recovers(server):
    def gateway(request):
        with lock:
            inside.append(request)
            crowds.append(len(inside))
            refused = len(inside) > capacity
        time.sleep(0.02)
        reply = Reply(429) if refused else forward(request, server.url)
        with lock:
            inside.remove(request)
        return reply

    def crowding(requests):
        """The most that were in flight together, once the client has had time to adapt."""
        crowds.clear()
        with ThreadPoolExecutor(32) as pool:
            assert set(pool.map(fs.cat_file, ["bkt/a"] * requests)) == {b"a"}
        return max(crowds[len(crowds) // 2 :])

    lock, inside, crowds = threading.Lock(), [], []
    server.put("bkt/a", b"a")
    with serve(gateway) as url:
        fs, capacity = connect(endpoint_url=url), 4
        throttled = crowding(120)
        capacity = 32
        assert throttled <= 10
        eventually(lambda: crowding(120) > throttled)
