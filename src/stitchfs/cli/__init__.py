"""The `stitchfs` command: arguments and reporting."""

import gc
import os
import resource
import signal
import sys
import threading
from contextlib import suppress

_DESCRIPTORS = 8192
_SECONDS_TO_CLEAN_UP = 1.0


def main() -> None:
    # Before the thread pools are made, as they size themselves by this limit.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _DESCRIPTORS:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (_DESCRIPTORS if hard < 0 else min(hard, _DESCRIPTORS), hard))
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt)
    try:
        gc.disable()  # importing makes many objects and no garbage
        from stitchfs.cli.app import app

        gc.freeze()
        gc.enable()
        app(prog_name="stitchfs")
    except KeyboardInterrupt:
        sys.exit(130)


def _interrupt(number: int, frame: object) -> None:
    """Unwind, which cleans up. Nothing half-written has a final name, so whatever hangs can be abandoned."""
    signal.signal(number, lambda *_: None)
    deadline = threading.Timer(_SECONDS_TO_CLEAN_UP, _abandon, [128 + number])
    deadline.daemon = True
    deadline.start()
    raise KeyboardInterrupt if number == signal.SIGINT else Terminated


def _abandon(status: int) -> None:
    if os.isatty(2):
        os.write(2, b"\x1b[?25h\n")  # the progress display hides the cursor
    os._exit(status)


class Terminated(KeyboardInterrupt):
    """SIGTERM, which leaves the same state for a rerun as Ctrl-C."""
