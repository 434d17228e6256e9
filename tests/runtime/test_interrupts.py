"""What a second Ctrl-C leaves behind."""

import gc
import sys

from stitchfs.runtime.futures import Cancelled, Future, shielded
from stitchfs.runtime.tasks import Scheduler
from stitchfs.transfer.backends.base import read_file


def test_clean_up_that_a_second_interrupt_abandoned_is_collected_in_silence(monkeypatch):
    async def clean_up():
        with shielded():
            await Future()

    monkeypatch.setattr(sys, "unraisablehook", (complaints := []).append)
    assert not Scheduler().start(clean_up()).done
    gc.collect()
    assert complaints == []


def test_a_pipe_is_not_read_again_after_an_interrupt_that_came_as_a_write_ended():
    async def copy():
        async for _ in read_file(lambda size: reads.append(size) or b"data", None):
            await written

    reads, written, scheduler = [], Future(), Scheduler()
    task = scheduler.start(copy())
    written.finish()
    scheduler.stop()
    assert (len(reads), type(task.error)) == (1, Cancelled)
