"""The names that `-I` reads from standard input, one a line."""

import io
import os
import re
import sys
from collections.abc import Iterator
from typing import cast

from stitchfs import text
from stitchfs.runtime.futures import check_cancelled

_QUOTED = re.compile(r'"(?:[^"]|"")+"')
# A name can have each of these, so none is removed. But if the name fails, it is the likely cause.
_SUSPECT = {
    r"[\udc80-\udcff]": "is not in UTF-8",
    r"\A\s|\s\Z": "starts or ends with a space",
    r"""\A["'\u2018\u201c]""": "starts with a quote",
    r"[,;]\Z|\t": "looks like a row of several columns",
}


class NameList:
    """Blank lines, byte order marks and the quotes of a CSV file are left out."""

    def __init__(self) -> None:
        self._suspect: dict[str, str] = {}

    def __iter__(self) -> Iterator[str]:
        lines = text.decoded(cast(io.BufferedReader, sys.stdin.buffer), errors="surrogateescape")
        for number, line in enumerate(lines, 1):
            if "\0" in line:
                raise ValueError(
                    f"Line {number} of standard input has a null byte. "
                    "-I takes one name a line, in UTF-8, or in UTF-16 with its byte order mark"
                )
            name = line.removesuffix("\n").removeprefix("\ufeff")  # lists that were joined have a mark each
            if _QUOTED.fullmatch(name) and not os.path.lexists(name):
                name = name[1:-1].replace('""', '"')
            if not name.strip() or name == '""':
                continue
            if fault := next((fault for sign, fault in _SUSPECT.items() if re.search(sign, name)), None):
                self._suspect[_key(name)] = f"line {number} of standard input {fault}, and was used unchanged: {name!r}"
            yield name
            check_cancelled()  # the next line may never come

    def suspicion(self, name: str | None) -> str | None:
        """What may be wrong with the line that had this name."""
        return self._suspect.get(_key(name)) if name else None


def _key(name: str) -> str:
    return os.path.expanduser(name.rpartition("://")[2])
