"""Transfers in a process that runs Python meanwhile, so that each wait for the interpreter lock takes 5 ms."""

from collections.abc import Sequence

from benchmarks.clients import DownloadAlone, Gcsfs, Obstore, ParseAlone, Stitchfs
from benchmarks.content import MiB, size_text
from benchmarks.report import tables
from benchmarks.rows import Result, Row, Scale, Section, Table
from benchmarks.workloads import formats, large, small


def _row(name, title, workload, *peers) -> Row:
    return Row(name, title, workload, (Stitchfs, *peers), delayed=False, beside_a_busy_thread=True)


def _reads(scale: Scale) -> list[Row]:
    size, count = scale(256 * MiB), scale(50)
    big = size_text(size)
    return [  # gcsfs would take minutes over the large ones
        _row("cat_file", f"`cat_file`, {big}", large.CatFile(size), Obstore),
        _row("get_file", f"`get_file`, {big}", large.GetFile(size), Obstore),
        _row("read", f"`read(1 MiB)` through {big}", large.ReadStream(size), Obstore),
        _row("small", f"`cat_file`, {count} of 4 KiB in turn", small.CatInTurn(count), Gcsfs, Obstore),
    ]


def _writes(scale: Scale) -> list[Row]:
    size, count = scale(256 * MiB), scale(50)
    return [
        _row("put_file", f"`put_file`, {size_text(size)}", large.PutFile(size), Gcsfs),
        _row("write", f"`write(1 MiB)` through {size_text(size)}", large.WriteStream(size), Gcsfs),
        _row("small", f"`pipe_file`, {count} of 4 KiB in turn", small.PipeInTurn(count), Gcsfs),
    ]


def _parsing(scale: Scale) -> list[Row]:
    count = scale(2**18)
    lines = formats.ParseLines(count)
    instead = {
        ParseAlone: formats.ParseLinesAlone(count),
        DownloadAlone: large.ReadStream(lines.footprint),
        Gcsfs: formats.ParseBufferedLines(count),
    }
    title = f"`json.loads` of each line of an open file, {size_text(lines.footprint)}"
    return [Row("json_lines", title, lines, (Stitchfs, ParseAlone, DownloadAlone, Gcsfs), instead)]


def _table(results: Sequence[Result]) -> Table:
    clients = tables.entrants(results)
    table = [["workload", "measure", *(client.title for client in clients)]]
    for result in results:
        samples = [result.medians.get(client.name) for client in clients]
        table.append([result.row.title, "time", *tables.compared(result, clients, "seconds", tables.seconds)])
        table.append(["", "the busy thread's speed", *(f"{each.busy_speed:.0%}" if each else "" for each in samples)])
    return table


SECTIONS = (
    Section("busy_reads", _reads, _table, over_tls=True),
    Section("busy_writes", _writes, _table, with_no_delay=True),
    Section("parsing", _parsing, tables.race),
)
