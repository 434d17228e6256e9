"""`LogHandler` publishes each record once and in order, and never makes its caller wait."""

import logging
import textwrap
import threading

import pytest

import stitchfs
from stitchfs.testing import Fault
from tests.support import connect, eventually, ops, python


@pytest.fixture
def attach(server):
    """Makes a handler for `bkt/log` on the root logger, which also hears the library's own records."""
    root, handlers = logging.getLogger(), []
    level = root.level

    def attach(**options):
        handlers.append(stitchfs.LogHandler("gs://bkt/log", **options))
        root.addHandler(handlers[-1])
        root.setLevel(logging.DEBUG)
        return handlers[-1]

    yield attach
    root.setLevel(level)
    server.clear_faults()
    for handler in handlers:
        root.removeHandler(handler)
        handler.close()


def lines(server):
    return server.get("bkt/log").decode().splitlines() if "log" in server.names("bkt") else []


def numbered(count):
    return [f"record {number}" for number in range(count)]


def log(records):
    for record in records:
        logging.info(record)


@pytest.fixture
def held(server):
    """Holds the first request until it is set."""
    release = threading.Event()
    server.before(None, lambda: release.wait(60))
    yield release
    release.set()


def test_records_are_published_without_a_flush(server, attach):
    server.put("bkt/log", b"earlier\n")
    attach(flush_interval=0.05)
    for count in (1, 2):
        logging.info(numbered(count)[-1])
        eventually(lambda count=count: lines(server) == ["earlier", *numbered(count)])


def test_records_within_one_interval_go_out_together(server, attach):
    handler = attach(flush_interval=600)
    log(numbered(500))
    handler.flush()
    assert lines(server) == numbered(500)
    assert ops(server).count("upload") <= 2


def test_logging_never_waits_for_the_network(server, attach, held):
    handler = attach()
    logging.info("first")
    eventually(lambda: server.requests)
    flusher = threading.Thread(target=handler.flush)
    flusher.start()

    log(numbered(100))
    assert not any(request.status for request in server.requests)
    held.set()
    flusher.join()
    handler.flush()
    assert lines(server) == ["first", *numbered(100)]


def test_a_full_backlog_drops_records_and_the_log_says_how_many(server, attach, held):
    handler = attach(max_backlog=len("record 0\n") * 5)
    log(numbered(30))
    assert handler.dropped == 25
    held.set()
    handler.flush()
    logging.info("later")
    handler.flush()
    assert lines(server) == [*numbered(5), "stitchfs.LogHandler dropped 25 records: its backlog was full", "later"]


@pytest.mark.parametrize("op", ["stat", "upload"])
def test_records_outlast_an_outage_that_is_reported_once(server, attach, capsys, op):
    server.inject(Fault("status", op=op, status=403, times=None))
    handler = attach()
    for record in numbered(3):
        logging.info(record)
        handler.flush()
    assert capsys.readouterr().err.count("cannot publish") == 1

    server.clear_faults()
    eventually(lambda: lines(server) == numbered(3))


def test_a_close_that_failed_does_not_stop_later_records(server, attach):
    server.inject(Fault("status", op="upload", status=403, times=None))
    handler = attach()
    logging.info("lost")
    handler.close()
    server.clear_faults()
    logging.info("later")
    handler.flush()
    assert (lines(server), handler.dropped) == (["later"], 1)


@pytest.mark.parametrize("append_mode", ["rewrite", "compose"])
def test_a_lost_reply_repeats_no_record(server, attach, append_mode):
    server.inject(Fault("drop_reply", name="log", probability=0.3, times=None))
    handler = attach(fs=connect(speed=20, timeout=600), append_mode=append_mode)
    for record in numbered(10):
        logging.info(record)
        handler.flush()
    assert lines(server) == numbered(10)


def test_the_requests_that_publish_are_not_themselves_logged(server, attach):
    handler = attach(flush_interval=0)
    logging.info("only")
    eventually(lambda: lines(server))
    handler.flush()
    assert lines(server) == ["only"]


def test_a_bad_path_or_option_fails_when_the_handler_is_made(server):
    with pytest.raises(IsADirectoryError):
        stitchfs.LogHandler("gs://bkt/d/")
    with pytest.raises(ValueError, match="max_backlog"):
        stitchfs.LogHandler("gs://bkt/log", max_backlog=0)
    with pytest.raises(TypeError, match="either fs or its options"):
        stitchfs.LogHandler("gs://bkt/log", fs=connect(), timeout=1)
    assert not server.requests


def logged(code, options="flush_interval=600"):
    """Runs a program whose root logger has the handler, and gives what it wrote to stderr."""
    prelude = f"""
        import atexit, logging, multiprocessing, os, sys, warnings, stitchfs
        warnings.simplefilter("default")
        warnings.filterwarnings("ignore", ".*fork.*", DeprecationWarning)
        handler = stitchfs.LogHandler("gs://bkt/log", {options})
        logging.basicConfig(level=logging.DEBUG, format="%(message)s", handlers=[handler])
    """
    return python(textwrap.dedent(prelude) + textwrap.dedent(code)).stderr


def test_the_rest_is_published_at_exit_exit_hooks_included(server):
    complaints = logged("""
        atexit.register(logging.info, "last")
        for number in range(100):
            logging.info("record %d", number)
    """)
    assert (lines(server), complaints) == ([*numbered(100), "last"], "")


def test_a_dead_network_does_not_hold_up_the_exit_for_ever(server):
    server.inject(Fault("stall", times=None))
    assert logged('logging.info("lost")', "timeout=0.2").count("cannot publish") == 1


def test_a_warning_that_each_publication_causes_does_not_cause_another(server):
    server.put("bkt/log", b"")
    server.inject(Fault("status", op="delete", status=403, times=None))
    code = """
        import time
        from stitchfs.ops.append import queue
        logging.info("only")
        handler.flush()
        while queue._queues:
            time.sleep(0.01)
    """
    logged(code, "flush_interval=0, append_mode='compose'")
    assert lines(server)[0] == "only"
    assert "Temporary objects" in lines(server)[1]
    assert ops(server).count("compose") <= 4  # the record, then a warning each for `flush`, the exit and `close`


@pytest.mark.parametrize(
    "fork",
    [
        "os.waitpid(os.fork() or sys.exit(work()), 0)",
        "child = multiprocessing.get_context('fork').Process(target=work); child.start(); child.join()",
    ],
    ids=["fork", "multiprocessing"],
)
def test_after_a_fork_each_process_publishes_its_own_records_once(server, fork):
    complaints = logged(f"""
        def work():
            for number in range(3):
                logging.info("child %d", number)

        logging.info("published")
        handler.flush()
        logging.info("waiting")
        {fork}
        logging.info("after")
    """)
    assert [line for line in lines(server) if "child" not in line] == ["published", "waiting", "after"]
    assert ([line for line in lines(server) if "child" in line], complaints) == (["child 0", "child 1", "child 2"], "")
