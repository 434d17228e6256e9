"""`cache_dir`, beside fsspec's caches on gcsfs."""

from collections.abc import Sequence

from benchmarks.clients import BlockCache, CachedStitchfs, FileCache, LocalFile, Uncached
from benchmarks.content import MiB, size_text
from benchmarks.report import tables
from benchmarks.rows import Result, Row, Scale, Section, Table
from benchmarks.workloads import cached

_ALL = (CachedStitchfs, FileCache, BlockCache)


def _rows(scale: Scale) -> list[Row]:
    size, count, shard = scale(256 * MiB), scale(32), 4 * MiB
    big = size_text(size)

    def epoch(name: str, call: str, title: str, clients=_ALL, **options) -> Row:
        return Row(name, title, cached.SecondEpoch(count, shard, call, **options), clients, counts_bytes=True)

    together = cached.ManyProcesses(size, 8)
    return [
        epoch("epoch_open", "open", f"second epoch by `open`, {count} objects of {size_text(shard)}"),
        epoch("epoch_stat", "open", "the same with the stat cache", (CachedStitchfs,), stat_cache=True),
        epoch("epoch_cat", "cat", "second epoch by `cat`"),
        epoch("epoch_get", "get_file", "second epoch by `get_file`"),
        epoch("epoch_region", "open_region", "second epoch by `open_region`", (CachedStitchfs,)),
        Row("processes", f"8 processes read one object of {big}", together, _ALL, counts_bytes=True),
        Row("first", f"first `read(1 MiB)` through {big}", cached.FirstRead(size), (*_ALL, Uncached)),
        Row("warm", "the same when cached, less the `open`", cached.WarmRead(size), (*_ALL, LocalFile)),
    ]


def _table(results: Sequence[Result]) -> Table:
    clients = tables.entrants(results)
    table = [["workload", *(client.title for client in clients)]]
    for result in results:
        table.append([result.row.title, *tables.compared(result, clients, "seconds", tables.seconds)])
        if result.row.counts_bytes:
            samples = [result.medians.get(client.name) for client in clients]
            cells = [f"{each.requests:.0f}, {each.bytes_moved / MiB:.1f} MiB" if each else "" for each in samples]
            table.append(["its requests, and their bytes", *cells])
    return table


def _growth_rows(scale: Scale) -> list[Row]:
    ranges, objects, size = scale(300), scale(10_000), scale(64 * MiB)

    def row(name: str, title: str, count: int, workload) -> Row:
        title = f"{count:,} and {10 * count:,} {title}"
        return Row(name, title, workload(10 * count), (CachedStitchfs,), baseline=workload(count), delayed=False)

    return [
        row("regions", "regions of one object, all held", ranges, lambda count: cached.Regions(count, size)),
        row("objects", "cached objects of 4 KiB, with eviction", objects, cached.ManyObjects),
    ]


def _growth_table(results: Sequence[Result]) -> Table:
    table = [["workload", "time", "growth", "peak memory"]]
    for result in results:
        if not (result.baseline and result.ours):
            table.append([result.row.title, "**failed**", "", ""])
            continue
        both = result.baseline, result.ours
        times = " and ".join(tables.seconds(each.seconds) for each in both)
        peaks = " and ".join(f"{each.peak_bytes / MiB:.0f} MiB" for each in both)
        table.append([result.row.title, times, f"{both[1].seconds / both[0].seconds:.3g}x", peaks])
    return table


SECTIONS = (
    Section("cache", _rows, _table),
    Section("cache_growth", _growth_rows, _growth_table, timed=False, with_no_delay=True),
)
