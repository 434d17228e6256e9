"""gcloud's manifest: a CSV file with a row for each file tried, from which a rerun learns what is done."""

from __future__ import annotations

import csv
import logging
import os
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from datetime import UTC, datetime
from itertools import islice
from typing import TextIO

from stitchfs.transfer.backends.local import LOCAL
from stitchfs.transfer.backends.streams import STDIN
from stitchfs.transfer.plan.steps import EXISTS, LISTED, NEWER, Copy, Result, Status, Step

logger = logging.getLogger("stitchfs")

_COLUMNS = ("Source", "Destination", "Start", "End", "Md5", "Source Size", "Bytes Transferred", "Result", "Description")
_DELIMITERS = ",;\t|"  # a spreadsheet saves with that of its locale
_MOST_TITLE_LINES = 10


class Manifest:
    """Skips the sources that the file lists as `OK` or `skip`, and adds a row as each of the others ends.

    Rows are only ever added, in the file's own layout, and never to a file that is not a manifest.
    """

    def __init__(self, path: str) -> None:
        self._path = os.path.abspath(os.path.expanduser(path))
        self._columns: list[str] = []
        self._delimiter = ","
        self._done: set[str] = set()
        self._sizes: dict[str, int | None] = {}  # of the sources under way
        if not os.path.isfile(self._path):
            return
        try:
            with open(self._path, encoding="utf-8-sig", newline="") as file:
                self._read(file)
        except UnicodeDecodeError:
            raise ValueError(f"The manifest {path!r} is not in UTF-8; save it again as CSV in UTF-8") from None
        except csv.Error as error:
            raise ValueError(f"{path!r} cannot be read as a manifest: {error}") from None

    def run(
        self, carry_out: Callable[[Iterable[Step]], Generator[Result, None, None]], plan: Iterable[Step], dry_run: bool
    ) -> Generator[Result, None, None]:
        with closing(carry_out(map(self._unless_done, plan))) as results:
            yield from results if dry_run else self._recorded(results)

    def _read(self, file: TextIO) -> None:
        titled = False
        for line in islice(file, _MOST_TITLE_LINES):
            titled |= bool(line.strip())
            for delimiter in _DELIMITERS:
                header = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                if {"source", "result"} <= set(columns := [name.strip().lower() for name in header]):
                    self._columns, self._delimiter = columns, delimiter
                    self._read_rows(file, padded=any(name.endswith(" ") for name in header))
                    return
        if titled or file.read(1):
            raise csv.Error("it has no header with the columns Source and Result")

    def _read_rows(self, file: TextIO, *, padded: bool) -> None:
        for row in csv.DictReader(file, self._columns, restval="", delimiter=self._delimiter, skipinitialspace=True):
            if (verdict := row["result"].strip().lower()) in ("ok", "skip"):
                self._done.add(_key(row["source"].rstrip() if padded else row["source"]))
            elif verdict not in ("", "error"):
                logger.warning("The manifest has %r for %s, not OK or skip, so it is not done", verdict, row["source"])

    def _unless_done(self, step: Step) -> Step:
        if not isinstance(step, Copy) or step.item.is_folder:
            return step
        key, is_local = _key(step.source), step.source_backend == LOCAL
        if key == self._path:
            return step.result(Status.IGNORED, reason="the manifest itself")
        self._sizes[step.source] = step.item.size
        # The name of a stream or pipe says nothing of its bytes, nor an object's of an old generation.
        varies = step.source_backend is STDIN.backend or (is_local and step.item.size is None) or step.item.generation
        return step.result(Status.SKIPPED, reason=LISTED) if key in self._done and not varies else step

    def _recorded(self, results: Iterable[Result]) -> Iterator[Result]:
        with open(self._path, "a", encoding="utf-8", errors="backslashreplace", newline="", buffering=1) as file:
            writer = csv.writer(file, delimiter=self._delimiter)
            if not self._columns:
                self._columns = [name.lower() for name in _COLUMNS]
                writer.writerow(_COLUMNS)
            elif _ends_midway(self._path):
                file.write("\r\n")
            for result in results:
                if result.source and result.status is not Status.IGNORED and (result.error or not result.is_folder):
                    row = _row(result, self._sizes.pop(result.source, None))
                    writer.writerow(row.get(name, "") for name in self._columns)
                yield result


def _row(result: Result, size: int | None) -> dict[str, object]:
    """A file that was skipped for any other reason is still to be done. There is no MD5: we verify by CRC32C."""
    verdict = "skip" if result.reason in (EXISTS, NEWER, LISTED) else "error" if result.error or result.reason else "OK"
    end = datetime.now(UTC)
    start = datetime.fromtimestamp(result.started, UTC) if result.started else end
    return {
        "source": _url(result.source),
        "destination": _url(result.destination),
        "start": f"{start:%Y-%m-%dT%H:%M:%S.%fZ}",
        "end": f"{end:%Y-%m-%dT%H:%M:%S.%fZ}",
        "source size": result.size if size is None and verdict == "OK" else size,
        "bytes transferred": result.size,
        "result": verdict,
        "description": str(result.error or result.reason or "").replace("\n", "\\n").replace("\r", "\\r"),
    }


def _url(name: str | None) -> str | None:
    return f"file://{name}" if name and "://" not in name else name


def _key(source: str) -> str:
    """`dir/a`, `./dir/a` and the whole path are one file."""
    name = source.removeprefix("file://")
    return name if "://" in name else os.path.abspath(name)


def _ends_midway(path: str) -> bool:
    with open(path, "rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read() not in b"\r\n"
