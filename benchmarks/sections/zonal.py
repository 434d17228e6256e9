"""A zonal bucket, beside the SDK's appendable writer and range reader."""

from benchmarks.clients import ZonalSdk, ZonalStitchfs
from benchmarks.content import MiB, size_text
from benchmarks.report import tables
from benchmarks.rows import Row, Scale, Section
from benchmarks.workloads import large, zonal

_CLIENTS = (ZonalStitchfs, ZonalSdk)


def _rows(scale: Scale) -> list[Row]:
    size, count = scale(256 * MiB), scale(2000)
    return [
        Row("flushes", f"{count:,} records on one handle, each flushed", zonal.Flushes(count), _CLIENTS),
        Row("write", f"write {size_text(size)}, a MiB at a time", large.WriteStream(size), _CLIENTS),
        Row("read", f"read {size_text(size)} into memory", large.CatFile(size), _CLIENTS),
        Row("random", f"{count:,} random reads of 64 KiB, in turn", zonal.RandomReads(size, count), _CLIENTS),
    ]


SECTION = Section("zonal", _rows, tables.race, in_a_zone=True)
