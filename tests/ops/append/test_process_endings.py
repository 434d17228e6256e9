"""What is left for later is published however the process ends, and no sooner than it must be."""

import signal
import subprocess
import sys
import textwrap

import pytest

from stitchfs.testing import Fault
from tests.platforms import posix_only
from tests.support import MiB, eventually, ops, python

signals = posix_only("SIGTERM to handle")

# Each defines `put`, which leaves one line for later.
WRITERS = {
    "LogHandler": """
        import logging
        (logger := logging.Logger("test")).addHandler(stitchfs.LogHandler("bkt/log", flush_interval=600, **OPTIONS))
        put = logger.warning
    """,
    "write_behind": """
        fs = stitchfs.GCSFileSystem(write_behind=600, **OPTIONS)
        def put(line):
            with fs.open("bkt/log", "a") as file:
                print(line, file=file)
    """,
    "flush_interval": """
        file = stitchfs.GCSFileSystem(**OPTIONS).open("bkt/log", "a", flush_interval=600)
        def put(line):
            file.write(line + "\\n")
            file.flush()
    """,
}
every_writer = pytest.mark.parametrize("writer", WRITERS)


def program(writer, code, **options):
    imports = "import ctypes, multiprocessing, os, signal, sys, threading, time, warnings, stitchfs\n"
    quiet = "warnings.filterwarnings('ignore', '.*fork.*')\n"
    return (
        f"{imports}{quiet}OPTIONS = {options}\nSET_UP = {textwrap.dedent(WRITERS[writer])!r}\n{textwrap.dedent(code)}"
    )


def started(code):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-c", code], text=True, **pipes)


def stored(server):
    return server.get("bkt/log").decode().split() if "log" in server.names("bkt") else []


def numbers(count):
    return [str(number) for number in range(count)]


@every_writer
def test_a_worker_keeps_its_interval_after_the_main_thread_has_returned(server, writer):
    code = """
        def work():
            threading.main_thread().join()
            for number in range(1, 200):
                put(str(number))
                time.sleep(0.001)

        exec(SET_UP)
        put("0")
        threading.Thread(target=work).start()
    """
    assert python(program(writer, code)).stderr == ""
    assert (stored(server), ops(server).count("upload") <= 2) == (numbers(200), True)


def test_an_outage_after_the_main_thread_has_returned_loses_nothing(server):
    server.inject(Fault("status", op="upload", status=403))
    code = """
        def work():
            threading.main_thread().join()
            with fs.open("bkt/log", "a") as file:
                file.write("0")
            sys.stdin.readline()

        fs = stitchfs.GCSFileSystem(write_behind=0.01)
        fs.open("bkt/log", "a").discard()
        threading.Thread(target=work).start()
    """
    with started(program("write_behind", code)) as process:
        eventually(lambda: stored(server) == ["0"])
        assert process.communicate("\n", timeout=30) == ("", "")
    assert [request.status for request in server.requests if request.op == "upload"] == [403, 200]


@signals
@every_writer
@pytest.mark.parametrize(
    "main",
    [
        "work(); os.kill(os.getpid(), signal.SIGTERM); print('it went on')",
        "(thread := threading.Thread(target=work)).start(); thread.join(); os.kill(os.getpid(), 15); time.sleep(60)",
        "work(); threading.Timer(0.2, os.kill, [os.getpid(), 15]).start(); wait_in_c()",
    ],
    ids=["main thread", "another thread", "main thread in C code"],
)
def test_sigterm_publishes_the_rest_and_then_ends_the_process(server, writer, main):
    code = f"""
        def work():
            exec(SET_UP, globals())
            for number in range(20):
                put(str(number))

        def wait_in_c():
            sleep = ctypes.CDLL(None).sleep
            list(map(sleep, [20] * 3))

        {main}
    """
    done = python(program(writer, code), check=False)
    assert (done.returncode, done.stdout, done.stderr) == (-signal.SIGTERM, "", "")
    assert stored(server) == numbers(20)


@signals
def test_sigterm_ends_a_process_whose_threads_began_together_and_keep_logging(server):
    code = """
        def work():
            start.wait()
            handler = stitchfs.LogHandler("bkt/log", fs=fs)
            while True:
                handler.handle(logging.makeLogRecord({"msg": "line"}))
                logged.set()

        import logging
        sys.setswitchinterval(1e-6)
        fs, start, logged = stitchfs.GCSFileSystem(), threading.Barrier(8), threading.Event()
        for _ in range(8):
            threading.Thread(target=work, daemon=True).start()
        logged.wait()
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(60)
    """
    assert python(program("LogHandler", code), check=False).returncode == -signal.SIGTERM
    assert stored(server)


@signals
def test_sigterm_does_not_wait_long_for_a_dead_network(server):
    server.inject(Fault("stall", times=None))
    code = """
        from stitchfs.ops.append import last_try
        last_try._SIGTERM_SECONDS = 1
        exec(SET_UP); put("0"); os.kill(os.getpid(), signal.SIGTERM)
    """
    done = python(program("LogHandler", code, timeout=600), check=False)
    assert (done.returncode, server.requests[0].fault) == (-signal.SIGTERM, "stall")
    assert "may be lost" in done.stderr


@signals
@pytest.mark.parametrize("order", ["handle(); exec(SET_UP); put('0')", "exec(SET_UP); put('0'); handle()"])
def test_the_programs_own_handler_decides_even_if_it_calls_the_one_before(server, order):
    code = f"""
        def handle():
            before = signal.getsignal(signal.SIGTERM)
            signal.signal(signal.SIGTERM, lambda *args: (callable(before) and before(*args), print("handled")))

        {order}
        os.kill(os.getpid(), signal.SIGTERM)
        put("1")
    """
    assert (python(program("LogHandler", code)).stdout, stored(server)) == ("handled\n", ["0", "1"])


@signals
@pytest.mark.parametrize("writer", ["LogHandler", "write_behind"])
def test_the_workers_of_a_pool_keep_every_record(server, writer):
    code = """
        def task(number):
            put(str(number))

        exec(SET_UP)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(task, range(20), 1)
    """
    assert python(program(writer, code)).stderr == ""
    assert sorted(stored(server), key=int) == numbers(20)


@signals
def test_ending_a_new_child_does_not_end_its_parent(server):
    code = """
        exec(SET_UP)
        put("0")
        for _ in range(30):
            if not (child := os.fork()):
                time.sleep(60)
            os.kill(child, signal.SIGTERM)
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGTERM
    """
    assert (python(program("LogHandler", code)).stderr, stored(server)) == ("", ["0"])


@signals
@every_writer
def test_a_handler_that_raises_at_any_moment_loses_nothing_and_hangs_nothing(server, writer):
    code = """
        class Stop(BaseException):
            pass

        def stop(*_):
            raise Stop

        import itertools, random
        exec(SET_UP)
        signal.signal(signal.SIGALRM, stop)
        count, certain = itertools.count(), []
        for _ in range(150):
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 3e-3))
                for _ in range(100_000):
                    put(line := str(next(count)))
                    certain.append(line)
                sys.exit("the signal was swallowed")
            except Stop:
                pass
        print(*certain)
    """
    certain = python(program(writer, code)).stdout.split()
    lines, wanted = stored(server), set(certain)
    assert ([line for line in lines if line in wanted], len(set(lines))) == (certain, len(lines))


def test_a_burst_to_a_healthy_bucket_drops_nothing(server):
    code = """
        exec(SET_UP)
        for number in range(60_000):
            put("%0999d", number)
        print(logger.handlers[0].dropped)
    """
    assert python(program("LogHandler", code)).stdout == "0\n"
    assert 57 * MiB < len(server.get("bkt/log")) == 60_000_000
    assert list(map(int, stored(server))) == list(range(60_000))
