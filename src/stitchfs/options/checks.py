"""Checks of single option values, with messages that say what would be right."""

import difflib
import math
import operator
from collections.abc import Collection, Iterable
from datetime import timedelta
from enum import StrEnum
from typing import Any


class AppendMode(StrEnum):
    REWRITE = "rewrite"
    COMPOSE = "compose"
    AUTO = "auto"


def append_mode(name: str, value: object) -> AppendMode:
    return AppendMode(choice(name, value, [mode.value for mode in AppendMode]))


def choice(name: str, value: object, valid: Collection[str]) -> str:
    """The member of `valid` that `value` spells, in any letter case."""
    for candidate in valid:
        if isinstance(value, str) and value.strip().lower() == candidate.lower():
            return candidate
    raise ValueError(f"{name} must be one of {', '.join(valid)}; got {shown(value)}")


def shown(value: object) -> str:
    """For messages. A key that was passed in the wrong place must not be spelt out."""
    return (
        repr(value) if isinstance(value, int | float | str | None) and len(str(value)) <= 64 else type(value).__name__
    )


def number(name: str, value: object, *, positive: bool = False) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise TypeError(f"{name} must be a number; got {shown(value)}")
    try:
        parsed = float(value)
    except ValueError:
        raise ValueError(f"{name} must be a number; got {shown(value)}") from None
    if not math.isfinite(parsed) or parsed < 0 or (positive and parsed == 0):
        raise ValueError(f"{name} must be {'more than zero' if positive else 'zero or more'}; got {value!r}")
    return parsed


def seconds(name: str, value: object, *, positive: bool = False) -> float:
    return number(name, value.total_seconds() if isinstance(value, timedelta) else value, positive=positive)


def integer(name: str, value: object, *, positive: bool = False) -> int:
    parsed = number(name, value, positive=positive)
    if not parsed.is_integer():
        raise ValueError(f"{name} must be a whole number; got {value!r}")
    # Generations can exceed what a float holds exactly.
    return int(value) if isinstance(value, int | str) and str(value).strip().isdigit() else int(parsed)


def batch_size(name: str, value: object) -> int:
    """In fsspec, -1 lifts the limit. Here the thread pools then set it."""
    return 2**16 if str(value).strip() == "-1" else integer(name, value, positive=True)


def bounds(start: Any, end: Any) -> tuple[int, int | None]:
    """The ends of a slice, from whatever kind of integer they came as."""
    return 0 if start is None else operator.index(start), None if end is None else operator.index(end)


def flag(name: str, value: object) -> bool:
    """A boolean, also as the text in which `FSSPEC_GS_*` variables arrive."""
    return choice(name, str(value), ("true", "false", "1", "0")) in ("true", "1")


def reject_unknown(given: Iterable[str], known: Collection[str], where: str) -> None:
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name.lower(), known, n=1)
            hint = f"; did you mean {close[0]!r}?" if close else ""
            raise TypeError(f"{where} has no option {name!r}{hint}")
