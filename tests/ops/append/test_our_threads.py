"""Finalisers and logging handlers run on our own threads, or hold locks that those need. Nothing hangs or is lost."""

import gc
import json
import signal
import threading
import weakref
from contextlib import suppress

import pytest

from stitchfs.runtime.tasks import block_on
from stitchfs.runtime.threads import in_background, in_thread
from stitchfs.testing import Fault
from tests.gcs.test_auth import account
from tests.network import json_reply, serve
from tests.platforms import posix_only
from tests.support import MiB, eventually, ops, python


async def collect():
    gc.collect()


@pytest.fixture
def _no_collections():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("_no_collections")
class TestCollection:
    @pytest.mark.parametrize("mode", ["w", "a", "w+"])
    @pytest.mark.parametrize("start", [lambda: in_background(collect), lambda: in_thread(gc.collect)])
    def test_an_unclosed_file_that_is_collected_on_our_thread_is_published(self, fs, server, mode, start):
        cycle = [fs.open("bkt/f", mode)]
        cycle[0].write("kept")
        cycle.append(cycle)
        del cycle
        block_on(start())
        eventually(lambda: server.names("bkt"))
        assert server.get("bkt/f") == b"kept"

    def test_a_finaliser_on_the_background_thread_writes_in_order_and_may_use_its_buffer_again(self, fs, server):
        class Owner:
            def __del__(self):
                for letter in b"abc":
                    buffer[:] = bytes([letter]) * len(buffer)
                    file.write(buffer)
                file.close()

        file, buffer, owner = fs.open("bkt/f", "ab"), bytearray(9 * MiB), Owner()
        owner.cycle = owner
        del owner
        block_on(in_background(collect))
        eventually(lambda: server.names("bkt"))
        assert server.get("bkt/f")[::MiB] == b"a" * 9 + b"b" * 9 + b"c" * 9

    @pytest.mark.parametrize(
        "fail",
        [
            lambda fs: fs.cat("bkt/missing"),
            lambda fs: fs.merge("bkt/all", ["bkt/missing", "bkt/too"]),
            lambda fs: fs.append("missing/f", b"1"),
            lambda fs: fs.open("missing/f", "wb").close(),
        ],
    )
    def test_an_error_that_was_handled_does_not_keep_the_callers_variables(self, fs, fail):
        def handling():
            variable = threading.Event()
            with suppress(FileNotFoundError):
                fail(fs)
            return weakref.ref(variable)

        variable = handling()
        eventually(lambda: variable() is None, 5)


def test_a_traceback_that_is_kept_does_not_drop_the_file_of_a_function_that_handled_it(server):
    code = """
        import stitchfs

        def main():
            global kept
            try:
                stitchfs.GCSFileSystem().cat("bkt/f")
            except FileNotFoundError as error:
                kept = error
            file = stitchfs.GCSFileSystem().open("bkt/f", "w")
            file.write("new")

        main()
    """
    assert (python(code).stderr, server.get("bkt/f")) == ("", b"new")


def test_a_flush_with_an_interval_does_not_wait_for_the_background_thread(fs, server):
    async def hold_up():
        assert flushed.wait(20)

    flushed, file = threading.Event(), fs.open("bkt/f", "ab", flush_interval=1e12)
    held = in_background(hold_up)
    for data in (b"a", b"b"):
        file.write(data)
        file.flush()
    flushed.set()
    block_on(held)
    file.write(b"dropped")
    file.discard()
    assert server.get("bkt/f") == b"ab"


def test_an_interval_of_centuries_troubles_nobody(server):
    code = """
        import stitchfs
        with stitchfs.GCSFileSystem().open("bkt/f", "ab", flush_interval=1e12) as file:
            file.sync()
            file.write(b"a")
            file.flush()
            stitchfs.GCSFileSystem().cat("bkt/f")
    """
    assert (python(code).stderr, server.get("bkt/f")) == ("", b"a")


def test_our_records_in_a_stitchfs_file_go_with_its_next_publication(server):
    server.put("bkt/log", b"")
    server.inject(Fault("status", op="delete", status=403, times=None))
    code = """
        import logging, time, stitchfs
        from stitchfs.ops.append import queue
        file = stitchfs.GCSFileSystem(append_mode="compose").open("bkt/log", "a")
        logging.basicConfig(level="DEBUG", format="%(message)s", stream=file)
        logging.warning("only")
        while queue._queues:
            time.sleep(0.01)
        file.flush()
    """
    python(code)
    assert b"Temporary objects" in server.get("bkt/log")
    assert ops(server).count("compose") <= 4


def test_our_threads_do_not_need_the_lock_of_the_logging_module(server):
    code = """
        import logging, stitchfs
        file = stitchfs.GCSFileSystem().open("bkt/log", "a")
        file.write("kept")

        class Handler(logging.StreamHandler):
            close = file.close

        logging.basicConfig(handlers=[Handler(file)], level="INFO")
        logging.basicConfig(force=True)
    """
    python(code)
    assert server.get("bkt/log") == b"kept"


@pytest.mark.parametrize(
    "ending",
    [
        "logging.config.dictConfig({'version': 1})",
        pytest.param("os.kill(os.getpid(), 15)", marks=posix_only("SIGTERM to handle")),
    ],
)
def test_a_handler_that_is_still_signing_in_loses_nothing(server, ending):
    code = f"""
        import json, logging.config, os, sys, stitchfs
        handler = stitchfs.LogHandler("bkt/log", token=json.loads(sys.argv[1]))
        logging.basicConfig(level="DEBUG", format="%(message)s", handlers=[handler])
        import google.auth.transport.requests
        logging.info("kept")
        {ending}
    """
    with serve(lambda _: json_reply({"access_token": "token", "expires_in": 3600})) as url:
        assert python(code, json.dumps(account(url)), check=False).stderr == ""
    assert b"kept" in server.get("bkt/log").split()


@posix_only("SIGTERM to handle")
def test_sigterm_ends_the_process_even_if_the_background_thread_is_stuck(server):
    code = """
        import os, threading, stitchfs
        from stitchfs.ops.append import last_try
        from stitchfs.runtime.threads import in_background

        async def stuck():
            threading.Event().wait()

        last_try._SIGTERM_SECONDS = 0.1
        stitchfs.LogHandler("bkt/log")
        in_background(stuck)
        os.kill(os.getpid(), 15)
    """
    assert python(code, check=False).returncode == -signal.SIGTERM
