"""Checks of single option values, with messages that say what would be right."""

import difflib
import math
import numbers
import operator
from collections.abc import Collection, Iterable
from datetime import timedelta
from decimal import Decimal
from enum import StrEnum
from typing import Any

_YES, _NO = ("true", "1", "yes", "on"), ("false", "0", "no", "off")


class AppendMode(StrEnum):
    REWRITE = "rewrite"
    COMPOSE = "compose"
    AUTO = "auto"
    GROUP = "group"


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


def plain(value: Any) -> Any:
    """Python's own value for a scalar of numpy, pyarrow or a tensor library."""
    if hasattr(value, "as_py"):
        return value.as_py()
    if getattr(value, "ndim", None) != 0:
        return value
    # At nanoseconds, numpy gives a duration as a bare integer.
    return (value.astype("m8[us]") if getattr(value.dtype, "kind", "") == "m" else value).item()


def is_none(value: object) -> bool:
    """`None`, also as a variable or a settings file spells it."""
    return value is None or (isinstance(value, str) and value.strip().lower() in ("", "none", "null"))


def is_blank(value: object) -> bool:
    return isinstance(value, str) and not value.strip()


def unquoted(text: str) -> str:
    """An INI file, and a file of variables as Docker reads it, keep the quotes that people put around a value."""
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text


def number(name: str, value: object, *, positive: bool = False) -> float:
    value = plain(value)
    if isinstance(value, bool) or not isinstance(value, int | float | str | numbers.Real | Decimal):
        raise TypeError(f"{name} must be a number; got {shown(value)}")
    try:
        parsed = float(value)
    except ValueError:
        raise ValueError(f"{name} must be a number; got {shown(value)}") from None
    if not math.isfinite(parsed) or parsed < 0 or (positive and parsed == 0):
        raise ValueError(f"{name} must be {'more than zero' if positive else 'zero or more'}; got {value!r}")
    return parsed


def seconds(name: str, value: object, *, positive: bool = False) -> float:
    value = plain(value)
    return number(name, value.total_seconds() if isinstance(value, timedelta) else value, positive=positive)


def integer(name: str, value: object, *, positive: bool = False) -> int:
    parsed = number(name, value, positive=positive)
    if not parsed.is_integer():
        raise ValueError(f"{name} must be a whole number; got {value!r}")
    # Generations can exceed what a float holds exactly.
    exact = plain(value)
    return int(Decimal(exact) if isinstance(exact, str) else exact)


def batch_size(name: str, value: object) -> int:
    """In fsspec, -1 lifts the limit. Here the limit on connections then sets it."""
    return 2**16 if str(value).strip() == "-1" else integer(name, value, positive=True)


def bounds(start: Any, end: Any) -> tuple[int, int | None]:
    """The ends of a slice, from whatever kind of integer they came as."""
    return 0 if start is None else offset(start), None if end is None else offset(end)


def offset(value: Any) -> int:
    """An integer of either sign. A whole float counts, since that is what a table's column with gaps holds."""
    if type(value) is int:
        return value
    value = plain(value)
    whole = isinstance(value, numbers.Real | Decimal) and math.isfinite(value) and value == math.floor(value)
    return math.floor(value) if whole else operator.index(value)


def depth(value: object) -> int | None:
    if is_blank(value):
        raise ValueError("maxdepth is empty; for no limit, leave it out")
    if is_none(value):
        return None
    if (levels := offset(int(value) if isinstance(value, str) else value)) < 1:
        raise ValueError("maxdepth must be at least 1")
    return levels


def flag(name: str, value: object) -> bool:
    """A boolean, also as the text in which `FSSPEC_GS_*` variables arrive."""
    return choice(name, str(value), _YES + _NO) in _YES


def is_flag(value: object) -> bool:
    return str(value).strip().lower() in _YES + _NO


def truth(name: str, value: object) -> bool:
    """As `bool`, except that text means what it says."""
    return not is_none(value) and flag(name, value) if isinstance(value, str) else bool(value)


def reject_unknown(given: Iterable[str], known: Collection[str], where: str) -> None:
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name.lower(), known, n=1)
            hint = f"; did you mean {close[0]!r}?" if close else ""
            raise TypeError(f"{where} has no option {name!r}{hint}")
