"""The command's process: its signals, and standard streams that behave alike however it was started.

Ctrl-C and similar signals raise an exception, so that the command cleans up. If that hangs, it exits after a second.
"""

import _thread
import io
import os
import signal
import sys
import time
from typing import Any

_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")]
_SECONDS_TO_CLEAN_UP = 1.25  # a request that has left in full is given a second to be answered

_slow_clean_up = False


class Interrupted(KeyboardInterrupt):
    def __init__(self, status: int) -> None:
        self.status = status


def handle_signals() -> None:
    for number in _SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _interrupt)


def allow_slow_clean_up() -> None:
    """For a command that would lose or leave something: its clean-up has no time limit, until a second Ctrl-C."""
    global _slow_clean_up
    _slow_clean_up = True


def _interrupt(number: int, frame: object) -> None:
    global _slow_clean_up
    urgent, _slow_clean_up = not _slow_clean_up, False
    for each in _SIGNALS:
        if urgent or each != signal.SIGINT:
            signal.signal(each, signal.SIG_IGN)
    if urgent:  # not by `threading`: starting its threads takes a lock that the interrupted code may hold
        _thread.start_new_thread(_abandon, (128 + number,))
    raise Interrupted(128 + number)


def _abandon(status: int) -> None:
    """This is safe, since nothing half-written has a final name."""
    time.sleep(_SECONDS_TO_CLEAN_UP)
    try:
        if os.isatty(2):
            os.write(2, b"\x1b[?25h\n")  # the progress display hides the cursor
    finally:
        os._exit(status)


class OutputFailed(OSError):
    """Standard output is a closed pipe or a full disk, so the command cannot go on."""


class _Output(io.FileIO):
    failed = False

    def write(self, data: Any, /) -> int:
        if self.failed:  # it has been reported, and the exit flushes again
            return len(data)
        try:
            return super().write(data)
        except OSError as error:
            self.failed = True
            raise OutputFailed(error.errno, error.strerror, "standard output") from None


def prepare_streams() -> None:
    # A file or socket would take the number of a closed stream. Opened the wrong way, it fails only if it is used.
    for name, access, mode in (("stdin", os.O_WRONLY, "r"), ("stdout", os.O_RDONLY, "w"), ("stderr", os.O_WRONLY, "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, access), mode, closefd=False))
    if not isinstance(getattr(sys.stdout.buffer, "raw", sys.stdout.buffer), io.FileIO):
        return  # a Windows console, which takes characters and not bytes
    # Under PYTHONUNBUFFERED, Python's own would let a short write drop bytes in silence.
    raw = _Output(sys.stdout.fileno(), "w", closefd=False)
    sys.stdout = io.TextIOWrapper(
        io.BufferedWriter(raw), sys.stdout.encoding, "backslashreplace", line_buffering=raw.isatty()
    )
