"""Many small reads while a few requests are refused or late."""

from collections.abc import Sequence

from benchmarks.clients import Gcsfs, Libcurl, Obstore, Stitchfs
from benchmarks.report import tables
from benchmarks.rows import Result, Row, Scale, Section, Table
from benchmarks.workloads import small

_CLIENTS = (Stitchfs, Libcurl, Gcsfs, Obstore)
_REFUSED = tuple({"kind": "status", "status": status, "probability": 0.005} for status in (429, 503))
_LATE = ({"kind": "stall", "seconds": 1, "probability": 0.01},)


def _rows(scale: Scale) -> list[Row]:
    cat = small.Cat(scale(2000))
    return [
        Row("healthy", f"`cat`, {cat.count:,} objects of 4 KiB", cat, _CLIENTS),
        Row("refused", "with 1% of requests answered 429 or 503", cat, _CLIENTS, faults=_REFUSED),
        Row("late", "with 1% of replies a second late", cat, _CLIENTS, faults=_LATE),
    ]


def _table(results: Sequence[Result]) -> Table:
    heading, *lines = tables.race(results)
    for line, result in zip(lines, results, strict=True):
        line.append(f"{result.ours.requests:,.0f} / {result.ours.faults:,.0f}" if result.ours else "")
    return [[*heading, "stitchfs's requests / faults"], *lines]


SECTION = Section("faults", _rows, _table)
