"""The libraries, at the latency and bandwidth of the service."""

from benchmarks.clients import Gcsfs, GcsfsTuned, Obstore, Sdk, Stitchfs
from benchmarks.content import MiB, size_text
from benchmarks.report.tables import race
from benchmarks.rows import Floor, Row, Scale, Section
from benchmarks.workloads import formats, large, small, trees


def _rows(scale: Scale) -> list[Row]:
    def row(name, title, workload, floor, *others, level_with=(), **options) -> Row:
        floors = (Floor(floor, (Gcsfs,)), *(Floor(1, (peer,)) for peer in level_with))
        return Row(name, title, workload, (Stitchfs, Gcsfs, *others), floors, **options)

    size, base, many, few, chunks = scale(256 * MiB), scale(64 * MiB), scale(2000), scale(20), scale(1000)
    big, tree, table = size_text(size), trees.Find(scale(2000)), formats.ParquetColumns(scale(2**20))
    columns = f"{len(formats.WANTED_COLUMNS)} of {formats.COLUMNS} parquet columns, {size_text(table.size)}"
    array = f"{chunks:,} chunks of {size_text(formats.ZARR_CHUNK)}"
    return [
        row("cat_file", f"`cat_file`, {big}", large.CatFile(size), 4, GcsfsTuned, Obstore, level_with=[GcsfsTuned]),
        row("get_file", f"`get_file`, {big}", large.GetFile(size), 2, GcsfsTuned, Sdk, Obstore),
        row("read", f"`read(1 MiB)` through {big}", large.ReadStream(size), 4, GcsfsTuned, Obstore),
        row("put_file", f"`put_file`, {big}", large.PutFile(size), 3, Sdk),
        row("write", f"`write(1 MiB)` through {big}", large.WriteStream(size), 3, GcsfsTuned),
        row("cat", f"`cat`, {many:,} objects of 4 KiB", small.Cat(many), 2, Sdk, Obstore),
        row("pipe", f"`pipe`, {many:,} objects of 4 KiB", small.Pipe(many), 2, Sdk),
        row("open_read", f"open and read {few} small files in turn", small.ReadInTurn(few), 1.9, Obstore),
        row("open_write", f"open and write {few} small files in turn", small.WriteInTurn(few), 1.9),
        row("find", f"`find`, {tree.count:,} objects in {trees.FOLDERS} folders", tree, 4, Obstore),
        row("parquet", f"pyarrow, {columns}", table, 1, counts_bytes=True, needs=("pyarrow", "numpy")),
        row("append", f"append 1 KiB to {size_text(base)}", large.Append(base), 8),
        row("zarr_read", f"zarr, read {array}", formats.ZarrRead(chunks), 1, Obstore, needs=("zarr",)),
        row("zarr_write", f"zarr, write {array}", formats.ZarrWrite(chunks), 1, needs=("zarr",)),
    ]


SECTION = Section("throughput", _rows, race, suits_a_bucket=True)
