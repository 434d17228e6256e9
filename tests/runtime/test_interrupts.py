"""What a second Ctrl-C leaves behind."""

import gc
import sys

from stitchfs.runtime.futures import Future, shielded
from stitchfs.runtime.tasks import Scheduler


def test_clean_up_that_a_second_interrupt_abandoned_is_collected_in_silence(monkeypatch):
    async def clean_up():
        with shielded():
            await Future()

    monkeypatch.setattr(sys, "unraisablehook", (complaints := []).append)
    assert not Scheduler().start(clean_up()).done
    gc.collect()
    assert complaints == []
