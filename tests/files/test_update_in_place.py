import gzip
import io
import zipfile

import fsspec
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stitchfs import ConflictError
from stitchfs.testing import Fault
from tests.support import connect, ops

offsets = st.integers(0, 40)
steps = st.one_of(
    st.tuples(st.just("write"), st.sampled_from([b"", b"x", b"ab\ncd", b"\n" * 9])),
    st.tuples(st.sampled_from(["read", "readline"]), st.integers(-1, 20)),
    st.tuples(st.sampled_from(["seek", "truncate"]), offsets),
    st.tuples(st.just("seek"), offsets, st.sampled_from([io.SEEK_CUR, io.SEEK_END])),
    st.tuples(st.sampled_from(["tell", "truncate", "readlines", "flush"])),
)


@pytest.mark.parametrize("mode", ["r+b", "w+b", "a+b"])
@settings(max_examples=60, deadline=None, database=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(steps=st.lists(steps, max_size=12))
def test_it_behaves_as_a_local_file(server, fs, tmp_path, mode, steps):
    (path := tmp_path / "f").write_bytes(b"one\ntwo\nthree")
    server.put("bkt/f", path.read_bytes())

    with path.open(mode, buffering=0) as local, fs.open("bkt/f", mode) as remote:
        for name, *args in steps:
            assert getattr(remote, name)(*args) == getattr(local, name)(*args)
    assert server.get("bkt/f") == path.read_bytes()


def test_text(server, fs):
    server.put("bkt/f", "é\ntwo\n".encode())

    with fs.open("bkt/f", "r+", encoding="utf-8") as file:
        assert file.readline() == "é\n"
        file.seek(file.tell())
        file.write("2")
        file.truncate()
    assert server.get("bkt/f") == "é\n2".encode()


def test_hdf5_is_written_and_amended(server, fs):
    h5py = pytest.importorskip("h5py")
    with fs.open("bkt/f.h5", "w+b") as remote, h5py.File(remote, "w") as file:
        file.create_dataset("v", data=np.arange(10), maxshape=(None,))
        file.flush()
        assert server.names("bkt") == []
    with fs.open("bkt/f.h5", "r+b") as remote, h5py.File(remote, "r+") as file:
        file["v"].resize((12,))
        file["v"][9:] = -1
        file.attrs["note"] = "amended"

    with h5py.File(io.BytesIO(server.get("bkt/f.h5"))) as file:
        assert (list(file["v"][8:]), file.attrs["note"]) == ([8, -1, -1, -1], "amended")


def test_netcdf_is_written_and_amended(server):
    xr = pytest.importorskip("xarray")
    dataset = xr.Dataset({"a": ("x", np.arange(5)), "b": ("x", np.ones(5))})
    with fsspec.open("gs://bkt/d.nc", "w+b") as file:
        dataset[["a"]].to_netcdf(file, engine="h5netcdf")
    with fsspec.open("gs://bkt/d.nc", "r+b") as file:
        dataset[["b"]].to_netcdf(file, engine="h5netcdf", mode="a")

    xr.testing.assert_identical(xr.load_dataset(io.BytesIO(server.get("bkt/d.nc"))), dataset)


def test_a_zip_is_written_and_amended(server, fs):
    for file_mode, zip_mode, name in (("w+b", "w", "a"), ("r+b", "a", "b")):
        with fs.open("bkt/z.zip", file_mode) as file, zipfile.ZipFile(file, zip_mode) as archive:
            archive.writestr(name, name)

    with zipfile.ZipFile(io.BytesIO(server.get("bkt/z.zip"))) as archive:
        assert [archive.read(name) for name in archive.namelist()] == [b"a", b"b"]


@pytest.mark.parametrize("mode", ["r+b", "w+b", "a+b"])
def test_another_writers_version_is_not_overwritten(server, fs, mode):
    server.put("bkt/f", b"old")

    with pytest.raises(ConflictError, match="gs://bkt/f"), fs.open("bkt/f", mode) as file:
        file.write(b"ours")
        server.put("bkt/f", b"theirs")
    assert server.get("bkt/f") == b"theirs"


@pytest.mark.parametrize(("mode", "error"), [("w+b", ConflictError), ("a+b", ConflictError), ("x+b", FileExistsError)])
def test_nor_is_an_object_created_meanwhile(server, fs, mode, error):
    with pytest.raises(error), fs.open("bkt/f", mode):
        server.put("bkt/f", b"theirs")
    assert server.get("bkt/f") == b"theirs"


@pytest.mark.parametrize("change", [lambda fs: fs.rm("bkt/f"), lambda fs: fs.setxattrs("bkt/f", k="v")])
def test_after_a_conflict_in_sync_the_work_can_be_saved_elsewhere(server, fs, change):
    server.put("bkt/f", b"old")
    file = fs.open("bkt/f", "r+b")
    file.write(b"N")
    change(fs)

    with pytest.raises(ConflictError):
        file.sync()
    file.seek(0)
    assert file.read() == b"Nld"
    file.discard()


def test_each_sync_builds_on_the_last_even_if_its_reply_is_lost(server):
    server.put("bkt/f", b"old", contentType="a/b", cacheControl="no-cache", metadata={"k": "v"})
    fs = connect(speed=50)

    with fs.open("bkt/f", "r+b", metadata={"more": "1"}) as file:
        for data, whole in ((b"N", b"Nld"), (b"E", b"NEd")):
            server.inject(Fault("drop_reply", op="upload"))
            file.write(data)
            file.sync()
            assert server.get("bkt/f") == whole
    info = fs.info("bkt/f")
    assert (info["contentType"], info["cacheControl"], info["metadata"]) == ("a/b", "no-cache", {"k": "v", "more": "1"})


def test_an_untouched_or_failed_file_uploads_nothing(server, fs):
    server.put("bkt/f", b"old")

    with fs.open("bkt/f", "r+b") as file:
        file.read()
    with pytest.raises(KeyError), fsspec.open("gs://bkt/f", "r+b") as file:
        file.write(b"N")
        raise KeyError
    assert "upload" not in ops(server)


def test_what_cannot_be_opened(server, fs):
    server.put("bkt/encoded", gzip.compress(b"a"), contentEncoding="gzip")

    with pytest.raises(FileNotFoundError):
        fs.open("bkt/none", "r+b")
    with pytest.raises(FileExistsError):
        fs.open("bkt/encoded", "x+b")
    with pytest.raises(OSError, match="raw=True"):
        fs.open("bkt/encoded", "r+b")
    with pytest.raises(ValueError, match="compressed"):
        fs.open("bkt/a.gz", "w+b", compression="infer")
