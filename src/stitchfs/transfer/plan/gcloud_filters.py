"""Catching a `sync` whose filters were written for gcloud.

There, `--exclude` and `-x` both take a list of regular expressions, separated by commas. Here each takes one pattern,
and `--exclude` a glob. The flags keep our meaning, but a file whose fate depends on the reading fails.
"""

from __future__ import annotations

import errno
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from stitchfs.errors import failure
from stitchfs.transfer.backends.base import Location
from stitchfs.transfer.backends.items import as_folder
from stitchfs.transfer.filters import Filter
from stitchfs.transfer.plan.steps import Copy, Delete, Step, failed

_Readings = list[tuple[Filter, str]]  # what gcloud would spare, and what to tell the user


def refusing_ambiguous(
    steps: Iterable[Step], destination: Location, globs: Sequence[str], regexes: Sequence[str], *, as_rsync: bool
) -> Iterator[Step]:
    """`as_rsync`: the command was called by gcloud's name, so even a single glob may be a regular expression."""
    lists = [*_as_lists("--exclude", globs), *_as_lists("-x", regexes)]
    single = list(_as_regexes(globs)) if as_rsync else []
    root = len(as_folder(destination.name))
    for step in steps:
        if isinstance(step, Copy) and (cause := _cause(lists, step.name[root:])):
            yield step.failed(failure(OSError, step.source, cause, errno.EINVAL))
        elif isinstance(step, Delete) and (cause := _cause(lists + single, step.item.name[root:])):
            shown = step.backend.show(step.item.name)
            yield failed(failure(OSError, shown, cause, errno.EINVAL), shown)
        else:
            yield step


def _cause(readings: _Readings, name: str) -> str | None:
    return next((cause for spared, cause in readings if spared.excludes(name)), None)


def _as_lists(flag: str, values: Sequence[str]) -> Iterator[tuple[Filter, str]]:
    for value in values:
        cause = (
            f"gcloud would spare it, reading {flag} {value!r} as a list. "
            "Give the flag once for each pattern, and write [,] for a comma in a name"
        )
        for pattern in _split(value):
            with suppress(ValueError):
                yield Filter(regexes=[pattern]), cause
            if flag == "--exclude":
                with suppress(ValueError):
                    yield Filter(exclude=[pattern]), cause


def _as_regexes(globs: Sequence[str]) -> Iterator[tuple[Filter, str]]:
    for glob in globs:
        cause = (
            f"gcloud would spare it, reading --exclude {glob!r} as a regular expression. "
            "Write -x for that, or sync in place of rsync for a glob"
        )
        with suppress(ValueError):
            yield Filter(regexes=[glob]), cause


def _split(value: str) -> list[str]:
    """The patterns of a list, and none if it is no list. `^:^` in front makes `:` the separator."""
    separator, found, rest = value[1:].partition("^")
    if value.startswith("^") and separator and found:
        return [pattern for pattern in rest.split(separator) if pattern]
    return [pattern for pattern in value.split(",") if pattern] if "," in value else []
