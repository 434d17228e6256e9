"""The libraries, at the latency and bandwidth of the service."""

from benchmarks.clients import Gcsfs, GcsfsTuned, Libcurl, Obstore, Sdk, Stitchfs, ZarrAlone
from benchmarks.content import GiB, KiB, MiB, size_text
from benchmarks.report.tables import race
from benchmarks.rows import Row, Scale, Section
from benchmarks.sites.model import LATENCY
from benchmarks.workloads import formats, large, small, trees


def _row(name, title, workload, *others, **options) -> Row:
    return Row(name, title, workload, (Stitchfs, Libcurl, Gcsfs, *others), **options)


def _zarr_rows(suffix: str, chunks: int, size: int, concurrency: int) -> list[Row]:
    shape = chunks, size, concurrency
    array = f"{chunks:,} chunks of {size_text(size)}, {concurrency} at once"
    reads = {Libcurl: small.CatFromCoroutines(*shape), ZarrAlone: formats.ZarrReadAlone(*shape, LATENCY)}
    writes = {Libcurl: small.PipeAtOnce(*shape), ZarrAlone: formats.ZarrWriteAlone(*shape, LATENCY)}

    def row(verb, workload, limits, *others) -> Row:
        title = f"zarr, {verb} {array}"
        return _row(f"zarr_{verb}{suffix}", title, workload, ZarrAlone, *others, instead=limits, needs=("zarr",))

    return [row("read", formats.ZarrRead(*shape), reads, Obstore), row("write", formats.ZarrWrite(*shape), writes)]


def _rows(scale: Scale) -> list[Row]:
    size, base, many, few, weights = scale(256 * MiB), scale(64 * MiB), scale(2000), scale(20), scale(GiB)
    big, tree, table = size_text(size), trees.Find(scale(2000)), formats.ParquetColumns(scale(2**20))
    columns = f"{len(formats.WANTED_COLUMNS)} of {formats.COLUMNS} parquet columns, {size_text(table.size)}"
    checkpoint = f"load a checkpoint of {size_text(weights)} by one `readinto`"
    return [
        _row("cat_file", f"`cat_file`, {big}", large.CatFile(size), GcsfsTuned, Obstore),
        _row("get_file", f"`get_file`, {big}", large.GetFile(size), GcsfsTuned, Sdk, Obstore),
        _row("read", f"`read(1 MiB)` through {big}", large.ReadStream(size), GcsfsTuned, Obstore),
        _row("readinto", checkpoint, large.ReadInto(weights), GcsfsTuned, Obstore, needs=("numpy",)),
        _row("put_file", f"`put_file`, {big}", large.PutFile(size), Sdk),
        _row("write", f"`write(1 MiB)` through {big}", large.WriteStream(size), GcsfsTuned),
        _row("cat", f"`cat`, {many:,} objects of 4 KiB", small.Cat(many), Sdk, Obstore),
        _row("pipe", f"`pipe`, {many:,} objects of 4 KiB", small.Pipe(many), Sdk),
        _row("open_read", f"open and read {few} small files in turn", small.ReadInTurn(few), Obstore),
        _row("open_write", f"open and write {few} small files in turn", small.WriteInTurn(few)),
        _row("find", f"`find`, {tree.count:,} objects in {trees.FOLDERS} folders", tree, Obstore),
        Row("parquet", f"pyarrow, {columns}", table, (Stitchfs, Gcsfs), counts_bytes=True, needs=("pyarrow", "numpy")),
        _row("append", f"append 1 KiB to {size_text(base)}", large.Append(base)),
        *_zarr_rows("", scale(1000), 64 * KiB, 64),
        *_zarr_rows("_small", scale(4000), 4 * KiB, 256),
    ]


SECTION = Section("throughput", _rows, race, suits_a_bucket=True)
