"""zarr, xarray, h5py and numpy."""

import fsspec
import h5py
import numpy as np
import pytest
import xarray as xr
import zarr
from upath import UPath
from zarr.storage import FsspecStore

import stitchfs
from tests.support import MiB, connect

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

VALUES = np.arange(400.0).reshape(20, 20)
STORES = {
    "url": lambda: "gs://bkt/a.zarr",
    "mapper": lambda: connect().get_mapper("bkt/a.zarr"),
    "GCSMap": lambda: stitchfs.GCSMap("bkt/a.zarr", gcs=connect(project=None, token=None), create=True),
    "store": lambda: FsspecStore(connect(asynchronous=True), path="bkt/a.zarr"),
    "upath": lambda: FsspecStore.from_upath(UPath("gs://bkt/a.zarr", asynchronous=True)),
}


@pytest.fixture
def dataset():
    return xr.Dataset({"v": (("x", "y"), VALUES)}, coords={"x": range(20)})


@pytest.mark.parametrize("store", STORES.values(), ids=STORES)
def test_zarr(server, store):
    group = zarr.open_group(store(), mode="w")
    group.create_array("v", shape=(20, 20), chunks=(10, 10), dtype="f8", fill_value=-1)[:10] = VALUES[:10]
    group.create_group("gone").attrs["a"] = 1
    del group["gone"]

    read = zarr.open_group(store(), mode="r")
    assert list(read) == ["v"]
    assert (read["v"][:10] == VALUES[:10]).all()
    assert (read["v"][10:] == -1).all()
    assert read["v"].nchunks_initialized == 2
    assert read["v"].nbytes_stored() == sum(len(server.get(f"bkt/{n}")) for n in server.names("bkt") if "/v/" in n)


def test_zarr_reads_a_shard_by_its_suffix_and_ranges(server):
    array = zarr.create_array("gs://bkt/a.zarr", shape=(20, 20), chunks=(5, 5), shards=(20, 20), dtype="f8")
    array[:] = VALUES
    server.requests.clear()

    assert (array[5:10, 5:10] == VALUES[5:10, 5:10]).all()
    assert sum(request.bytes_out for request in server.requests) < len(server.get("bkt/a.zarr/c/0/0")) / 2


def test_zarr_overwrites_only_its_own_prefix(server):
    server.put("bkt/a.zarr/stale", b"")
    server.put("bkt/a.zarr2/other", b"")

    zarr.open_group("gs://bkt/a.zarr", mode="w")
    assert server.names("bkt") == ["a.zarr/zarr.json", "a.zarr2/other"]


def test_zarr_does_not_take_a_denial_for_an_empty_chunk(server):
    zarr.create_array("gs://bkt/a.zarr", data=VALUES)
    array = zarr.open_array("gs://bkt/a.zarr", mode="r")
    server.grant(None, [])

    with pytest.raises(PermissionError):
        array[:]


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("kind", ["url", "mapper", "store"])
def test_xarray_writes_and_extends_zarr(server, dataset, kind, zarr_format):
    dataset.isel(x=slice(10)).to_zarr(STORES[kind](), zarr_format=zarr_format)
    dataset.isel(x=slice(10, None)).to_zarr(STORES[kind](), append_dim="x")

    xr.testing.assert_identical(xr.open_zarr(STORES[kind]()).load(), dataset)


def test_zarr_through_a_cache(server, tmp_path):
    zarr.create_array("gs://bkt/a.zarr", data=VALUES, chunks=(10, 10))
    options = {"simplecache": {"cache_storage": str(tmp_path)}, "gs": {"asynchronous": True}}

    assert (zarr.open_array("simplecache::gs://bkt/a.zarr", mode="r", storage_options=options)[:] == VALUES).all()


def test_xarray_reads_netcdf_lazily_from_a_file(server, dataset):
    server.put("bkt/d.nc", bytes(dataset.to_netcdf(engine="h5netcdf")))

    with fsspec.open("gs://bkt/d.nc") as file, xr.open_dataset(file, chunks={"x": 5}) as read:
        xr.testing.assert_identical(read.load(), dataset)
    with xr.open_dataset("gs://bkt/d.nc", engine="h5netcdf") as read:
        xr.testing.assert_identical(read.load(), dataset)


def test_h5py_reads_a_slice_without_the_rest(server, fs, tmp_path):
    values = np.arange(2 * MiB, dtype="f8")
    with h5py.File(tmp_path / "big.h5", "w") as file:
        file["v"] = values
    server.put("bkt/big.h5", (tmp_path / "big.h5").read_bytes())

    with fs.open("bkt/big.h5") as remote, h5py.File(remote) as file:
        assert (file["v"][MiB : MiB + 100] == values[MiB : MiB + 100]).all()
    assert sum(request.bytes_out for request in server.requests) < 3 * MiB


def test_numpy_saves_and_loads(fs):
    with fs.open("bkt/v.npy", "wb") as file:
        np.save(file, VALUES)
    with fs.open("bkt/v.npz", "wb") as file:
        np.savez_compressed(file, v=VALUES)

    with fs.open("bkt/v.npy") as single, fs.open("bkt/v.npz") as archive:
        assert (np.load(single) == VALUES).all()
        assert (np.load(archive)["v"] == VALUES).all()


@pytest.mark.parametrize("count", [0, 1000, 3 * MiB], ids=["empty", "heap", "mapped"])
def test_numpy_wraps_a_region_and_outlives_it(server, fs, count):
    values = np.arange(count, dtype="u4")
    server.put("bkt/v.bin", b"head" + values.tobytes())

    with fs.open_region("bkt/v.bin", 4) as region:
        array = np.frombuffer(region.data, "u4")
        assert len(region) == values.nbytes
    assert not array.flags.owndata
    assert not array.flags.writeable
    assert (array == values).all()
    with pytest.raises(ValueError, match="closed"):
        _ = region.data
