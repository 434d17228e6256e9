"""gcloud's manifest: a CSV file with a row for each file tried, from which a rerun learns what is done."""

from __future__ import annotations

import csv
import logging
import os
import re
from collections.abc import AsyncIterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from itertools import islice
from typing import TextIO

from stitchfs import text
from stitchfs.ops import local_files
from stitchfs.transfer.backends.streams import STDOUT
from stitchfs.transfer.job import Job
from stitchfs.transfer.plan.steps import (
    EXISTS,
    LISTED,
    NEWER,
    NOT_LOGGED,
    CarryOut,
    Copy,
    Logged,
    Report,
    Result,
    Status,
    Step,
)

logger = logging.getLogger("stitchfs")

_COLUMNS = ("Source", "Destination", "Start", "End", "Md5", "Source Size", "Bytes Transferred", "Result", "Description")
_DELIMITERS = ",;\t|"  # a spreadsheet saves with that of its locale
_MOST_TITLE_LINES = 10
_FINGERPRINT = re.compile(r"fingerprint ([0-9a-f]{16})")


class Manifest:
    """Gives each step the `OK` row that may let it be skipped, and adds a row as each ends.

    Rows are only ever added, in the file's own layout, and never to a file that is not a manifest.
    """

    def __init__(self, path: str, job: Job) -> None:
        self._path = os.path.abspath(os.path.expanduser(path))
        self._job = job
        self._columns: list[str] = []
        self._delimiter = ","
        self._is_utf_16 = False
        self._done: dict[str, dict[str, Logged]] = {}  # by destination, then by source
        self._sizes: dict[str, int | None] = {}  # of the sources under way
        if not os.path.isfile(self._path):
            return
        try:
            with open(self._path, "rb") as saved, text.decoded(saved, newline="") as file:
                self._is_utf_16 = file.encoding == "utf-16"
                self._read(file)
        except UnicodeDecodeError:
            raise ValueError(f"The manifest {path!r} is not in UTF-8; save it again as CSV in UTF-8") from None
        except csv.Error as error:
            raise ValueError(f"{path!r} cannot be read as a manifest: {error}") from None

    async def run(self, carry_out: CarryOut, plan: AsyncIterable[Step], report: Report) -> None:
        steps = (self._with_row(step) async for step in plan)
        with nullcontext(report) if self._job.dry_run else self._recording(report) as report:
            await carry_out(steps, report)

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
            if (verdict := row["result"].strip().lower()) == "ok":
                names = (row.get(column, "") for column in ("source", "destination"))
                source, destination = (_key(name.rstrip() if padded else name) for name in names)
                # Appends add up, but a copy takes the place of what came before it.
                earlier = self._done.get(destination, {}) if self._job.append else {}
                earlier[source] = _logged(row)
                self._done[destination] = earlier
            elif verdict not in ("", "skip", "error"):
                logger.warning(
                    "The manifest has %r instead of OK for %s, so it will be copied again", verdict, row["source"]
                )

    def _with_row(self, step: Step) -> Step:
        if not isinstance(step, Copy) or step.item.is_folder:
            return step
        if (source := _key(step.source)) == self._path:
            return step.result(Status.IGNORED, reason="it is the manifest itself")
        self._sizes[step.source] = step.item.size
        if step.destination_backend is not STDOUT.backend:  # which is a new one on each run
            step.logged = self._done.get(_key(step.destination), {}).get(source, NOT_LOGGED)
        return step

    @contextmanager
    def _recording(self, report: Report) -> Iterator[Report]:
        if self._is_utf_16:
            _save_as_utf_8(self._path)
        with open(self._path, "a", encoding="utf-8", errors="backslashreplace", newline="", buffering=1) as file:
            writer = csv.writer(file, delimiter=self._delimiter)
            if not self._columns:
                self._columns = [name.lower() for name in _COLUMNS]
                writer.writerow(_COLUMNS)
            elif _ends_midway(self._path):
                file.write("\r\n")

            def record(result: Result) -> None:
                if result.source and result.status is not Status.IGNORED and (result.error or not result.is_folder):
                    row = _row(result, self._sizes.pop(result.source, None))
                    writer.writerow(row.get(name, "") for name in self._columns)
                report(result)

            yield record


def _logged(row: dict[str, str]) -> Logged:
    if found := _FINGERPRINT.search(row.get("description", "").lower()):
        return Logged(found[1])
    with suppress(ValueError):
        start = datetime.fromisoformat(row.get("start", "").strip())
        return Logged("", float(row.get("source size", "")), start.replace(tzinfo=start.tzinfo or UTC).timestamp())
    return NOT_LOGGED


def _row(result: Result, size: int | None) -> dict[str, object]:
    """A file that was skipped for any other reason is still to be done. There is no MD5: we verify by CRC32C."""
    verdict = "skip" if result.reason in (EXISTS, NEWER, LISTED) else "error" if result.error or result.reason else "OK"
    description = result.error or result.reason or (result.fingerprint and f"fingerprint {result.fingerprint}") or ""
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
        "description": str(description).replace("\n", "\\n").replace("\r", "\\r"),
    }


def _url(name: str | None) -> str | None:
    return f"file://{name}" if name and "://" not in name else name


def _key(url: str) -> str:
    """`dir/a`, `./dir/a` and the whole path are one file."""
    name = url.removeprefix("file://")
    return name if "://" in name else os.path.abspath(name)


def _save_as_utf_8(path: str) -> None:
    """gcloud reads no other encoding, and rows are added in this one."""
    with (
        local_files.replacing(path) as descriptor,
        open(descriptor, "w", encoding="utf-8", newline="", closefd=False) as file,
        open(path, "rb") as saved,
    ):
        file.writelines(text.decoded(saved, newline=""))


def _ends_midway(path: str) -> bool:
    with open(path, "rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read() not in b"\r\n"
