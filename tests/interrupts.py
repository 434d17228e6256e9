"""Raising an exception at each line that a caller's thread runs, as a signal's handler can."""

import gc
import itertools
import os
import sys
import warnings

import stitchfs

_SOURCE = os.path.dirname(stitchfs.__file__)
_REPEATS = 2  # a line in a loop, or in a function that is called again, is tried this often


class Interrupt(KeyboardInterrupt):
    pass


class Sweep:
    """Interrupts one line of ours on each turn, until a turn meets no line that has not been tried.

        for turn in (sweep := Sweep()):
            sweep.interrupt(file.sync)
            ...  # check that all still works

    A line is known by its place and by the functions that led to it, so the sweep does not depend on timing.
    """

    def __init__(self):
        self.tried = {}
        self.fired = True

    def __iter__(self):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "coroutine .* was never awaited")  # it was interrupted as it was made
            turns = itertools.count()
            while self.fired:
                self.fired = False
                yield next(turns)
            gc.collect()
        assert self.tried, "no line of ours was run"

    def interrupt(self, call):
        """Whether `call` was interrupted. The exception must reach its caller, and no finaliser may swallow it."""
        visits, place = {}, None

        def on_line(frame, event, _):
            nonlocal place
            if event == "line" and place is None:
                here = frame.f_code.co_filename, frame.f_lineno, _route(frame.f_back)
                visits[here] = visits.get(here, 0) + 1
                if self.tried.get(here, 0) < visits[here] <= _REPEATS:
                    self.tried[here], place, self.fired = visits[here], here, True
                    raise Interrupt
            return on_line

        previous = sys.gettrace()
        gc.disable()  # Python 3.11 crashes if a trace function raises in a collection that tracing itself set off
        try:
            sys.settrace(lambda frame, *_: on_line if frame.f_code.co_filename.startswith(_SOURCE) else None)
            # Raising as an `except` ends would leave `sys.exception()` set for good, but a generator has its own.
            next(call() for _ in [0])
        except Interrupt:
            return True
        finally:
            sys.settrace(previous)
            gc.enable()
        assert place is None, f"the interrupt at {place[0]}:{place[1]} was swallowed"
        return False


def _route(frame):
    """The nearest two callers."""
    return frame and (frame.f_code.co_qualname, frame.f_back and frame.f_back.f_code.co_qualname)
