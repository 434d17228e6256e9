"""The read path over TLS with no delay, where a client's own CPU is the limit."""

from collections.abc import Sequence

from benchmarks.clients import Gcsfs, GcsfsTuned, LibcurlWithNoDelay, Obstore, Sdk, Stitchfs
from benchmarks.content import MiB, size_text
from benchmarks.report import tables
from benchmarks.rows import Result, Row, Scale, Section, Table
from benchmarks.workloads import large, small


def _rows(scale: Scale) -> list[Row]:
    size, many = scale(256 * MiB), scale(3000)
    clients = (Stitchfs, LibcurlWithNoDelay, Gcsfs, Obstore)
    big, reads, readers = size_text(size), f"{many:,} reads of 4 KiB", (*clients, GcsfsTuned)
    return [
        Row("coroutines", f"`_cat_file`, {reads} from 128 coroutines", small.CatFromCoroutines(many), clients),
        Row("threads", f"`cat_file`, {reads} from 64 threads", small.CatFromThreads(many), clients),
        Row("cat_file", f"`cat_file`, {big}", large.CatFile(size), readers, counts_cpu=True),
        Row("get_file", f"`get_file`, {big}", large.GetFile(size), (*readers, Sdk), counts_cpu=True),
        Row("read", f"`read(1 MiB)` through {big}", large.ReadStream(size), readers, counts_cpu=True),
        Row("cat", f"`cat`, {many:,} objects of 4 KiB", small.Cat(many), (*clients, Sdk)),
    ]


def _table(results: Sequence[Result]) -> Table:
    clients = tables.entrants(results)
    table = [["workload", "measure", *(client.title for client in clients), "server CPU"]]
    for result in results:
        work = result.row.workload
        if not result.row.counts_cpu:
            measures = [
                ("requests a second", "seconds", lambda seconds, n=work.count: f"{n / seconds:,.0f}"),
                ("CPU per request", "cpu_seconds", lambda seconds, n=work.count: f"{seconds / n * 1e6:,.0f} µs"),
            ]
        else:
            measures = [
                ("MB/s", "seconds", lambda seconds, n=work.size: f"{n / 1e6 / seconds:,.0f}"),
                ("CPU per GB", "cpu_seconds", lambda seconds, n=work.size: f"{seconds / (n / 1e9):.2f} s"),
            ]
        title, share = result.row.title, tables.server_share(result)
        for label, field, show in measures:
            table.append([title, label, *tables.compared(result, clients, field, show), share])
            title = share = ""
    return table


SECTION = Section("tls", _rows, _table, over_tls=True)
