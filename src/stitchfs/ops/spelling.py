"""Disks that take two spellings for one name: most on Windows and macOS, and some on Linux."""

import os
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from stitchfs.runtime import system
from stitchfs.runtime.forking import unique_hex

Fold = Callable[[str], str]  # gives one result for all the spellings of a name

_decompose: Fold = partial(unicodedata.normalize, "NFD")
_ACCENTED = "\N{LATIN SMALL LETTER E WITH ACUTE}"


def fold_both(name: str) -> str:
    return _decompose(_decompose(name).casefold())


def probe(folder: str) -> Fold | None:
    """What the disk does with names in this folder, which need not exist yet. It makes a file for a moment."""
    folder = os.path.abspath(folder)
    while not os.path.isdir(folder) and folder != (parent := os.path.dirname(folder)):
        folder = parent
    name = f".{unique_hex()[:16]}{_ACCENTED}.stitchfs-partial"
    path = os.path.join(folder, name)
    try:
        descriptor = system.open_file(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
    except (OSError, ValueError):
        return fold_both  # at worst, this refuses a name that would have done
    try:
        ignores_case = os.path.lexists(os.path.join(folder, name.replace("partial", "PARTIAL")))
        normalises = os.path.lexists(os.path.join(folder, _decompose(name)))
    finally:
        system.remove_and_close(path, descriptor)
    if ignores_case:
        return fold_both if normalises else str.casefold
    return _decompose if normalises else None


def as_stored(path: str) -> str:
    """An absolute path, with its folders spelt as their parents list them. On macOS, `realpath` does not do that."""
    parent, name = os.path.split(path)
    if not name:
        return path
    parent = as_stored(parent)
    others = {name.swapcase(), _decompose(name), unicodedata.normalize("NFC", name)} - {name}
    if os.path.isdir(path) and any(os.path.lexists(os.path.join(parent, other)) for other in others):
        with suppress(OSError):
            if name not in (entries := os.listdir(parent)):
                name = next((entry for entry in entries if fold_both(entry) == fold_both(name)), name)
    return os.path.join(parent, name)
