"""Ctrl-C where it does most harm. Python raises it as a function is entered, so a profile hook can stand in."""

import gc
import sys
from contextlib import contextmanager

import pytest

from stitchfs.runtime.futures import Future, shielded
from stitchfs.runtime.tasks import Scheduler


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


def test_clean_up_that_a_second_interrupt_abandoned_is_collected_in_silence(monkeypatch):
    async def clean_up():
        with shielded():
            await Future()

    monkeypatch.setattr(sys, "unraisablehook", (complaints := []).append)
    assert not Scheduler().start(clean_up()).done
    gc.collect()
    assert complaints == []
