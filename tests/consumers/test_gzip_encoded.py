"""The stored size of a gzip-encoded object is not the length of what a read gives."""

import gzip
import io

import dask.bag
import dask.bytes
import dask.dataframe as dd
import duckdb
import fsspec.parquet
import pandas as pd
import pyarrow.dataset
import pytest

ROWS = 20_000
FRAME = pd.DataFrame({"a": [7] * ROWS})
CSV = FRAME.to_csv(index=False).encode()
URL = "gs://bkt/t.csv"


@pytest.fixture(autouse=True)
def objects(server):
    server.put("bkt/t.csv", gzip.compress(CSV), contentEncoding="gzip")
    server.put("bkt/t.parquet", gzip.compress(FRAME.to_parquet(compression=None)), contentEncoding="gzip")


@pytest.mark.parametrize(
    "read",
    [
        lambda: dd.read_csv(URL),
        lambda: dd.read_csv(URL, blocksize=200),
        lambda: dd.read_csv(f"simplecache::{URL}"),
        lambda: dask.bytes.read_bytes(URL),
        lambda: dask.bag.read_text(URL, blocksize=200),
    ],
)
def test_dask_may_not_split_by_the_stored_size(read):
    with pytest.raises(ValueError, match=r"Content-Encoding: gzip.*blocksize=None"):
        read()


def test_dask_reads_it_whole():
    assert len(dd.read_csv(URL, blocksize=None)) == ROWS
    assert dask.bag.read_text(URL).count().compute(scheduler="sync") == ROWS + 1


def test_fsspec(fs):
    assert (fs.size(URL), fs.info(URL)["size"]) == (len(CSV), len(gzip.compress(CSV)))
    assert fs.read_block(URL, 0, None, b"\n") == CSV
    with fsspec.parquet.open_parquet_file("bkt/t.parquet", fs=fs) as file:
        assert len(pd.read_parquet(io.BytesIO(file.read()))) == ROWS


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_pyarrow(fs, kind):
    assert pyarrow.dataset.dataset(f"bkt/t.{kind}", filesystem=fs, format=kind).to_table().num_rows == ROWS


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_duckdb(fs, kind):
    with duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False}) as db:
        db.register_filesystem(fs)
        assert db.sql(f"SELECT sum(a) FROM 'gs://bkt/t.{kind}'").fetchall() == [(7 * ROWS,)]
        assert db.sql(f"SELECT content FROM read_blob('{URL}')").fetchall() == [(CSV,)]
