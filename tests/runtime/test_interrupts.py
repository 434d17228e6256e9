"""Ctrl-C where it does most harm. Python raises it as a function is entered, so a profile hook can stand in."""

import gc
import sys
import threading
from contextlib import contextmanager

import pytest

from stitchfs.http import client
from stitchfs.http.process import engine_thread
from stitchfs.runtime.futures import Future, shielded
from stitchfs.runtime.tasks import Scheduler, block_on
from tests.support import eventually


@contextmanager
def interrupt_at(function):
    def hook(frame, event, _):
        if event == "call" and frame.f_code.co_qualname == function:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sys.setprofile(hook)
        try:
            yield
        finally:
            sys.setprofile(None)


@pytest.mark.parametrize(("mode", "expected"), [("ab", b"oldAB"), ("wb", b"AB")])
@pytest.mark.parametrize("function", ["Backlog.add", "Backlog.drain"])
def test_an_interrupted_sync_keeps_its_bytes(fs, server, mode, expected, function):
    server.put("bkt/f", b"old")
    with fs.open("bkt/f", mode) as file:
        file.write(b"A")
        with interrupt_at(function):
            file.sync()
        file.write(b"B")
    assert server.get("bkt/f") == expected


@pytest.mark.parametrize("function", ["Tail.absorb", "Spool.write", "Spool.close"])
def test_a_flush_that_is_interrupted_as_it_joins_another_is_published_once(fs, server, function):
    with fs.open("bkt/f", "ab", flush_interval=600) as file:
        file.write(b"A")
        file.flush()
        file.sync()  # the background now waits out its interval
        file.write(b"B")
        file.flush()
        file.write(b"C")
        with interrupt_at(function):
            file.flush()
        file.write(b"D")
    assert server.get("bkt/f") == b"ABCD"


def test_an_interrupted_back_off_does_not_leave_the_engine_asleep(fs, server):
    fs.pipe("bkt/f", b"x")
    eventually(lambda: engine_thread().engine._asleep)
    threading.Event().wait(0.2)  # past its last tick
    with interrupt_at("ConnectionPool.wake"):
        block_on(client.sleep(0))
    woken = threading.Event()
    engine_thread().call(engine_thread().engine.sleep, 0).add_done_callback(lambda _: woken.set())
    assert woken.wait(15)


def test_clean_up_that_a_second_interrupt_abandoned_is_collected_in_silence(monkeypatch):
    async def clean_up():
        with shielded():
            await Future()

    monkeypatch.setattr(sys, "unraisablehook", (complaints := []).append)
    assert not Scheduler().start(clean_up()).done
    gc.collect()
    assert complaints == []
