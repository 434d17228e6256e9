"""Sizes and bandwidth limits, as rclone writes them."""

import re
from typing import NamedTuple

from stitchfs.options import checks

_SIZE = re.compile(r"(\d+\.?\d*|\.\d+) *(?:([kmgtpe])(?:ib?)?|(b))?", re.ASCII)
_LOWEST = 1024


class Rates(NamedTuple):
    """In bytes a second. 0 is no limit."""

    up: float = 0
    down: float = 0


UNLIMITED = Rates()


def rates(name: str, value: object, bare_unit: str | None = None) -> Rates:
    """One rate for both ways, `UP:DOWN`, or a pair. `bare_unit` is for text that has none."""
    parts = value.split(":") if isinstance(value, str) else value if isinstance(value, tuple | list) else [value]
    if len(parts) not in (1, 2):
        raise ValueError(f"{name} takes one rate or UP:DOWN, and no timetable; got {checks.shown(value)}")
    found = [_rate(name, part, bare_unit) for part in parts]
    if any(0 < rate < _LOWEST for rate in found):
        raise ValueError(f"{name} must be at least 1K (1,024 bytes a second); got {checks.shown(value)}")
    return Rates(found[0], found[-1])


def _rate(name: str, value: object, bare_unit: str | None) -> float:
    if not isinstance(value, str):
        return 0 if value is None else checks.number(name, value)
    if (text := value.strip().lower()) in ("off", "0"):
        return 0
    if (rate := byte_count(text.removesuffix("/s"), bare_unit)) is None:
        raise ValueError(f"{name} must be like 512K, 4M, 1.5G or off, in bytes a second; got {checks.shown(value)}")
    return rate


def byte_count(text: str, bare_unit: str | None) -> float | None:
    """`None` if it is no size. As in rclone, `4MB` is none: it may mean 4,000,000 bytes, or bits."""
    if (match := _SIZE.fullmatch(text.strip().lower())) and (unit := match[2] or match[3] or bare_unit):
        return float(match[1]) * 2.0 ** (10 * "bkmgtpe".index(unit))
    return None
