"""The samples behind the published tables, kept so that a run of some rows or clients can update a whole table."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.rows import Result, Row
from benchmarks.trial import Sample

FOLDER = Path(__file__).parents[1] / "results"


@dataclass(frozen=True)
class Run:
    started: str
    repeats: int
    machine: str
    versions: dict[str, str]  # by the name of the client


@dataclass(frozen=True)
class Entry:
    """One client's medians in one row."""

    sample: Sample
    started: str
    repeats: int
    machine: str
    version: str


Record = dict[str, dict[str, Entry]]  # by the name of the row, then of the client


def of(results: Iterable[Result], run: Run) -> Record:
    def entry(result: Result, name: str) -> Entry:
        version = run.versions[result.row.clients[0].name if name == Result.BASELINE else name]
        return Entry(result.medians[name], run.started, run.repeats, run.machine, version)

    return {result.row.name: {name: entry(result, name) for name in result.medians} for result in results}


def update(file: Path, rows: Sequence[Row], new: Record) -> Record:
    """Replaces what was measured again, drops what the section no longer has, and returns it all."""
    old, merged = _load(file), {}
    for row in rows:
        entries = old.get(row.name, {}) | new.get(row.name, {})
        names = [*(client.name for client in row.clients), Result.BASELINE]
        if kept := {name: entries[name] for name in names if name in entries}:
            merged[row.name] = kept
    lines = [
        json.dumps({"row": row, "client": client, **asdict(entry)}) + "\n"
        for row, entries in merged.items()
        for client, entry in entries.items()
    ]
    file.parent.mkdir(exist_ok=True)
    file.write_text("".join(lines))
    return merged


def results(record: Record, rows: Sequence[Row]) -> list[Result]:
    recorded = [row for row in rows if row.name in record]
    return [Result(row, {name: entry.sample for name, entry in record[row.name].items()}, []) for row in recorded]


def _load(file: Path) -> Record:
    record: Record = {}
    for fields in map(json.loads, file.read_text().splitlines() if file.exists() else ()):
        row, client, sample = fields.pop("row"), fields.pop("client"), Sample(**fields.pop("sample"))
        record.setdefault(row, {})[client] = Entry(sample, **fields)
    return record
