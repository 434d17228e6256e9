"""Guessing, from one page of a listing, where the names that follow can be split. No I/O."""

import os
from collections.abc import Sequence

_MOST_POINTS = 24


def split_points(names: Sequence[str], prefix: str, end: str | None) -> list[str]:
    """Ascending keys after the page's last name and before `end`. A bad guess costs only an empty page.

    The names are read as an odometer. The wheel that turned during the page, and the digits above it,
    are each advanced through the characters seen on such wheels: after `f00000`..`f00999`, the points
    are `f01`..`f09` and then `f1`..`f9`.
    """
    last = names[-1]
    turning = len(os.path.commonprefix([names[0], last]))  # noqa: RUF071 - by character is meant
    digits = set("0123456789")
    seen = {char for name in names[::8] for char in name[turning : turning + 2] if char.isalnum()}
    points: list[str] = []
    for position in range(min(turning, len(last) - 1), len(prefix) - 1, -1):
        wheel = last[position]
        if wheel.isalnum() and (position >= turning - 1 or wheel in digits):
            alphabet = seen | digits if wheel in digits else seen
            ahead = [last[:position] + char for char in sorted(alphabet) if char > wheel]
            points += [point for point in ahead if end is None or point < end]
        if len(points) >= _MOST_POINTS // 2:
            break
    return thinned(points)


def thinned(points: Sequence[str]) -> list[str]:
    return list(points[:: -(-len(points) // _MOST_POINTS) or 1])
