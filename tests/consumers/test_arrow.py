"""pyarrow, and polars through file objects. Given a bare `gs://` URL, both use clients of their own."""

import fsspec.parquet
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from pyarrow.fs import FileSelector, FileType, FSSpecHandler, PyFileSystem

from tests.support import MiB


@pytest.fixture
def table(frame):
    return pa.Table.from_pandas(frame, preserve_index=False)


@pytest.fixture
def arrow(fs):
    return PyFileSystem(FSSpecHandler(fs))


@pytest.mark.parametrize("root", ["bkt/data/set", "bkt", "folders/set"])
def test_a_partitioned_dataset_is_written_replaced_and_filtered(server, fs, table, root):
    server.create_bucket("folders", hierarchicalNamespace={"enabled": True})
    options = {"format": "parquet", "partitioning": ["part"], "partitioning_flavor": "hive", "filesystem": fs}
    ds.write_dataset(table, root, **options)
    ds.write_dataset(
        table.slice(0, 1), root, basename_template="new{i}", existing_data_behavior="delete_matching", **options
    )

    dataset = ds.dataset(root, filesystem=fs, partitioning="hive")
    assert dataset.count_rows() == 201
    assert dataset.to_table(filter=ds.field("part") == 2)["id"].to_pylist() == list(range(2, 300, 3))


def test_an_fsspec_url(server, table):
    pq.write_table(table, "fsspec+gs://bkt/t.parquet")

    assert pq.read_table("fsspec+gs://bkt/t.parquet").equals(table)


def test_one_column_costs_a_fraction_of_the_file(server, fs):
    wide = pa.table({f"c{n}": np.random.default_rng(n).random(MiB // 8) for n in range(16)})
    pq.write_table(wide, "bkt/wide.parquet", filesystem=fs, use_dictionary=False)
    server.requests.clear()

    assert pq.read_table("bkt/wide.parquet", columns=["c7"], filesystem=fs)["c7"].equals(wide["c7"])
    assert sum(request.bytes_out for request in server.requests) < 3 * MiB


def test_fsspecs_parquet_opener(fs, table):
    pq.write_table(table, "bkt/t.parquet", filesystem=fs)

    with fsspec.parquet.open_parquet_file("gs://bkt/t.parquet", columns=["id"], engine="pyarrow") as file:
        assert pq.read_table(file, columns=["id"]).equals(table.select(["id"]))


def test_an_append_stream_appends(server, arrow):
    for line in (b"one\n", b"two\n"):
        with arrow.open_append_stream("bkt/log") as stream:
            stream.write(line)

    assert server.get("bkt/log") == b"one\ntwo\n"


def test_file_info(server, fs, arrow):
    server.put("bkt/d/e/f", b"abc")

    file, directory, missing = arrow.get_file_info(["bkt/d/e/f", "bkt/d", "bkt/none"])
    assert (file.type, file.size, file.mtime) == (FileType.File, 3, fs.modified("bkt/d/e/f"))
    assert (directory.type, missing.type) == (FileType.Directory, FileType.NotFound)
    assert [info.path for info in arrow.get_file_info(FileSelector("bkt/d"))] == ["bkt/d/e"]
    assert [info.path for info in arrow.get_file_info(FileSelector("bkt/d", recursive=True))] == [
        "bkt/d/e",
        "bkt/d/e/f",
    ]


def test_copy_move_and_delete(server, fs, arrow):
    server.put("bkt/d/a", b"a")

    arrow.copy_file("bkt/d/a", "bkt/d/b")
    arrow.move("bkt/d", "bkt/e")
    assert fs.find("bkt") == ["bkt/e/a", "bkt/e/b"]
    arrow.delete_file("bkt/e/a")
    arrow.delete_dir("bkt/e")
    assert server.names("bkt") == []


def test_arrow_reads_a_region_without_a_copy(fs, table):
    with fs.open("bkt/t.arrow", "wb") as file, pa.ipc.new_file(file, table.schema) as writer:
        writer.write(table)

    with fs.open_region("bkt/t.arrow") as region:
        buffer = pa.py_buffer(region.data)
        read = pa.ipc.open_file(buffer).read_all()
    assert read.equals(table)
    assert 0 <= read["id"].chunk(0).buffers()[1].address - buffer.address < buffer.size


@pytest.mark.parametrize("kind", ["parquet", "csv", "ipc", "ndjson"])
def test_polars(fs, table, kind):
    frame = pl.from_arrow(table)
    with fs.open(f"bkt/t.{kind}", "wb") as file:
        getattr(frame, f"write_{kind}")(file)

    with fs.open(f"bkt/t.{kind}") as file:
        assert getattr(pl, f"read_{kind}")(file).equals(frame)


def test_polars_appends(fs, table):
    frame = pl.from_arrow(table)
    for start in (0, 150):
        with fs.open("bkt/t.csv", "ab") as file:
            frame.slice(start, 150).write_csv(file, include_header=not start)

    assert pl.read_csv(fs.cat("bkt/t.csv")).equals(frame)
