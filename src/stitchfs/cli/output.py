"""Text for people. A name is data: it never gets to control the terminal."""

from __future__ import annotations

import json
import logging
import os
import sys
from contextlib import suppress
from functools import cache
from typing import Any

_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")


def escape(text: str) -> str:
    return text if text.isprintable() else "".join(map(_escaped, text))


def _escaped(char: str) -> str:
    if "\udc80" <= char <= "\udcff":  # a byte of a name that is not UTF-8
        return f"\\x{ord(char) - 0xDC00:02x}"
    return char if char.isprintable() else ascii(char)[1:-1]


def say(line: str) -> None:
    """A message, on standard error. Work goes on even if nobody is reading."""
    with suppress(OSError):
        sys.stderr.write(escape(line) + "\n")


def emit(line: str) -> None:
    """A result, on standard output. In a pipe it stays exact, for the next program."""
    if _is_terminal():
        print(escape(line))
    else:
        sys.stdout.buffer.write(line.replace("\n", "\\n").encode(errors="surrogateescape") + b"\n")


@cache
def _is_terminal() -> bool:
    return os.isatty(1)  # the progress display may have put a stand-in in place of `sys.stdout`


def emit_json(record: dict[str, Any]) -> None:
    emit(json.dumps(record))


def cause_of(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    if isinstance(error, FileNotFoundError):  # other filesystems give only the name
        return "No such file or directory"
    return str(error) if isinstance(error, ValueError | ImportError) else f"{type(error).__name__}: {error}"


def explain(error: BaseException, subject: str | None = None) -> str:
    """The file, the other name that the error is about if there is one, and the cause."""
    cause, named = cause_of(error), str(getattr(error, "filename", None) or "")
    if isinstance(error, FileNotFoundError) and subject and subject != subject.strip():
        cause += "; the name starts or ends with a space"
    if not subject or named.startswith(f"{subject} -> "):
        return f"{named}: {cause}" if named else cause
    if named and named.rstrip("/") != subject.rstrip("/"):
        return f"{subject}: {named}: {cause}"
    return cause if cause.startswith(repr(subject)) else f"{subject}: {cause}"


def size(count: float) -> str:
    power = 0
    while count >= 1023.95 and power < len(_UNITS) - 1:
        count, power = count / 1024, power + 1
    return f"{count:.{1 if power else 0}f} {_UNITS[power]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"warning: {record.getMessage()}")
