"""How the time grows with the size."""

from collections.abc import Sequence

from benchmarks.clients import Libcurl, Stitchfs
from benchmarks.content import GiB, MiB, size_text
from benchmarks.report import tables
from benchmarks.rows import Result, Row, Scale, Section, Table
from benchmarks.workloads import large, small, trees

_CLIENTS = (Stitchfs, Libcurl)


def _growth(result: Result) -> str:
    return f"{result.ours.seconds / result.baseline.seconds:.3g}x"


def _rows(scale: Scale) -> list[Row]:
    def tenfold(name, title, kind, size, show) -> Row:
        title = f"{title}, {show(size)} and {show(10 * size)}"
        return Row(name, title, kind(10 * size), _CLIENTS, remark=_growth, baseline=kind(size))

    size, many, least, most = scale(64 * MiB), scale(500), scale(MiB), scale(GiB)
    appends = f"compose append of 1 KiB, to {size_text(least)} and {size_text(most)}"
    return [
        tenfold("cat_file", "`cat_file`", large.CatFile, size, size_text),
        tenfold("get_file", "`get_file`", large.GetFile, size, size_text),
        tenfold("read", "`read(1 MiB)`", large.ReadStream, size, size_text),
        tenfold("put_file", "`put_file`", large.PutFile, size, size_text),
        tenfold("write", "`write(1 MiB)`", large.WriteStream, size, size_text),
        tenfold("cat", "`cat` of 4 KiB objects", small.Cat, many, "{:,}".format),
        tenfold("pipe", "`pipe` of 4 KiB objects", small.Pipe, many, "{:,}".format),
        tenfold("find", "`find`", trees.Find, scale(400), lambda each: f"{each * trees.FOLDERS:,}"),
        Row("append", appends, large.Append(most), _CLIENTS, remark=_growth, baseline=large.Append(least)),
    ]


def _table(results: Sequence[Result]) -> Table:
    table = [["workload", "smaller", "larger", "growth", "bare libcurl, larger", "server CPU"]]
    for result in results:
        times = [tables.seconds(sample.seconds) if sample else "" for sample in (result.baseline, result.ours)]
        limit = tables.compared(result, [Libcurl], "seconds", tables.seconds)
        table.append([result.row.title, *times, tables.remark(result), *limit, tables.server_share(result)])
    return table


SECTION = Section("growth", _rows, _table, suits_a_bucket=True)
