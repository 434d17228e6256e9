"""The peak resident size of a fresh process."""

from collections.abc import Sequence

from benchmarks.clients import Stitchfs, StitchfsCommand
from benchmarks.content import GiB, KiB, MiB, size_text
from benchmarks.report import tables
from benchmarks.rows import Result, Row, Scale, Section, Table
from benchmarks.workloads import large, small, startup, trees


def _copies(result: Result) -> str:
    return f"{result.ours.peak_bytes / result.row.workload.size:.2f}x the object"


def _added(result: Result) -> str:
    return f"{result.ours.added_bytes / MiB:.2g} MiB added"


def _tenfold(result: Result) -> str:
    """Anything that held the listing would be several times larger."""
    return f"{result.ours.peak_bytes / result.baseline.peak_bytes:.2f}x the peak at a tenth"


def _rows(scale: Scale) -> list[Row]:
    def streams(name, verb, kind, per_folder, client=Stitchfs) -> Row:
        tenth, full = kind(scale(per_folder // 10)), kind(10 * scale(per_folder // 10))
        return Row(
            name, f"{verb}, {full.count:,} objects", full, (client,), remark=_tenfold, baseline=tenth, delayed=False
        )

    huge, whole, each, readers = scale(2 * GiB), scale(512 * MiB), scale(64 * MiB), scale(100)
    weights = scale(GiB)
    together = f"16 readers and 16 writers at once, {size_text(each)} each"
    return [
        Row("read", f"`read(1 MiB)` through {size_text(huge)}", large.ReadStream(huge)),
        Row("write", f"`write(1 MiB)` through {size_text(huge)}", large.WriteStream(huge)),
        Row("open_files", together, large.CopyThroughOpenFiles(16, each)),
        Row("cat_file", f"`cat_file`, {size_text(whole)}", large.CatFile(whole), remark=_copies),
        Row(
            "readinto",
            f"one `readinto` of {size_text(weights)}",
            large.ReadInto(weights),
            remark=_copies,
            needs=("numpy",),
        ),
        Row("readers", f"{readers} open readers of 1 KiB objects", small.HoldReaders(readers, KiB), remark=_added),
        streams("rm", "`rm`", trees.Delete, 8000),
        streams("copy", "`copy`", trees.Copy, 8000),
        streams("plan", "`stitchfs cp -r --dry-run`", trees.Plan, 40_000, StitchfsCommand),
        streams("check", "`stitchfs check` between buckets", trees.Check, 40_000, StitchfsCommand),
        streams("set", "`stitchfs set -r`", trees.Set, 40_000, StitchfsCommand),
        streams("rm_filtered", "`stitchfs rm -r` with filters", trees.DeleteSome, 40_000, StitchfsCommand),
        Row("help", "`stitchfs --help`, checked not to load the SDK", startup.HelpWithoutSdk(), (StitchfsCommand,)),
    ]


def _table(results: Sequence[Result]) -> Table:
    table = [["workload", "peak", "peak at a tenth of the size", "which is"]]
    for result in results:
        peaks = [f"{sample.peak_bytes / MiB:.0f} MiB" if sample else "" for sample in (result.ours, result.baseline)]
        table.append([result.row.title, *peaks, tables.remark(result)])
    return table


SECTION = Section("memory", _rows, _table, timed=False)
