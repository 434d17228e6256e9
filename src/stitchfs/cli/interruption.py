"""Ctrl-C and its kin: unwind, which cleans up, and be gone in about a second whatever hangs."""

import _thread
import os
import signal
import time

_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")]
_SECONDS_TO_CLEAN_UP = 1.25  # a request that has left in full is given a second to be answered

_taking_time = False


class Interrupted(KeyboardInterrupt):
    def __init__(self, status: int) -> None:
        self.status = status


def listen() -> None:
    for number in _SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _interrupt)


def take_time() -> None:
    """For a command that would lose or leave something: its clean-up lasts until it is done, or until Ctrl-C."""
    global _taking_time
    _taking_time = True


def _interrupt(number: int, frame: object) -> None:
    global _taking_time
    urgent, _taking_time = not _taking_time, False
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
