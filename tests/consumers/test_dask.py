"""Dask, on worker processes that find stitchfs through its entry points alone."""

import dask.array as da
import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster
from google.oauth2.credentials import Credentials

from stitchfs.testing import Emulator


@pytest.fixture(scope="module")
def cluster():
    with Emulator() as emulator, pytest.MonkeyPatch.context() as patch:
        for name, value in emulator.environ.items():
            patch.setenv(name, value)
        local = {
            "host": "127.0.0.1",
            "dashboard_address": None,
            "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
        }
        with LocalCluster(n_workers=2, threads_per_worker=2, **local) as workers, Client(workers):
            yield emulator


@pytest.fixture
def server(cluster):
    cluster.reset()
    cluster.create_bucket("bkt")
    return cluster


def rows(table):
    return table.sort_values("id")[["id", "text"]].to_numpy().tolist()


def test_csv_in_many_files(server, frame):
    dd.from_pandas(frame, npartitions=3).to_csv("gs://bkt/out/part-*.csv", index=False)

    assert server.names("bkt") == [f"out/part-{n}.csv" for n in range(3)]
    assert rows(dd.read_csv("gs://bkt/out/*.csv", blocksize=500).compute()) == rows(frame)


@pytest.mark.parametrize("append_mode", ["rewrite", "compose"])
def test_a_single_csv_holds_every_partition(server, frame, append_mode):
    dd.from_pandas(frame, npartitions=5).to_csv(
        "gs://bkt/all.csv", single_file=True, index=False, storage_options={"append_mode": append_mode}
    )

    assert server.get("bkt/all.csv").decode() == frame.to_csv(index=False)
    assert server.names("bkt") == ["all.csv"]


def test_a_single_compressed_csv(server, frame):
    dd.from_pandas(frame, npartitions=3).to_csv(
        "gs://bkt/all.csv.gz", single_file=True, index=False, compression="gzip"
    )

    assert rows(dd.read_csv("gs://bkt/all.csv.gz", blocksize=None).compute()) == rows(frame)


def test_parquet_is_overwritten_and_appended_to(server, frame):
    options = {"partition_on": ["part"], "write_index": False, "storage_options": {"token": "anon"}}
    server.put("bkt/table/stale.parquet", b"")
    dd.from_pandas(frame[:150], npartitions=2).to_parquet("gs://bkt/table", overwrite=True, **options)
    dd.from_pandas(frame[150:], npartitions=2).to_parquet("gs://bkt/table", append=True, **options)

    assert rows(dd.read_parquet("gs://bkt/table", storage_options={"token": "anon"}).compute()) == rows(frame)


def test_a_rewritten_file_is_not_answered_from_an_old_result(server):
    server.put("bkt/t.txt", b"one\n")
    first = db.read_text("gs://bkt/t.txt", blocksize=100).persist()
    assert first.compute() == ["one\n"]

    server.put("bkt/t.txt", b"two\n")
    assert db.read_text("gs://bkt/t.txt", blocksize=100).compute() == ["two\n"]


def test_a_credentials_object_reaches_the_workers(server, frame):
    server.grant("secret", ["storage.objects.create", "storage.objects.get", "storage.objects.list"])
    options = {"token": Credentials("secret")}

    dd.from_pandas(frame, npartitions=2).to_csv("gs://bkt/*.csv", index=False, storage_options=options)
    assert rows(dd.read_csv("gs://bkt/*.csv", storage_options=options).compute()) == rows(frame)


def test_zarr(server):
    values = np.arange(400).reshape(20, 20)
    da.from_array(values, chunks=10).to_zarr("gs://bkt/a.zarr")

    assert (da.from_zarr("gs://bkt/a.zarr").compute() == values).all()


def test_an_open_netcdf_file_travels_to_the_workers(server, fs, tmp_path):
    dataset = xr.Dataset({"v": ("x", np.arange(100))})
    dataset.to_netcdf(tmp_path / "d.nc", engine="h5netcdf")
    server.put("bkt/d.nc", (tmp_path / "d.nc").read_bytes())

    with fs.open("bkt/d.nc") as file, xr.open_dataset(file, chunks={"x": 50}) as read:
        assert read["v"].sum().compute() == 4950
