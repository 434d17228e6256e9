"""Standard streams that behave alike however the command was started."""

import io
import os
import sys
from typing import Any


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


def prepare() -> None:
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
