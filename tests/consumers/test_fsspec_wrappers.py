"""fsspec's own layers over a filesystem: caches, archives, mappers and the rest."""

import gzip
import io
import pickle
import zipfile

import fsspec
import fsspec.generic
import pytest

import stitchfs
from tests.support import KiB, MiB, noise, ops


def read(url, **options):
    with fsspec.open(url, **options) as file:
        return file.read()


@pytest.mark.parametrize("scheme", ["gs", "gcs", "stitchfs"])
def test_the_entry_points_claim_the_scheme(scheme):
    assert fsspec.get_filesystem_class(scheme) is stitchfs.GCSFileSystem


@pytest.mark.parametrize("cache", ["simplecache", "filecache", "blockcache"])
def test_a_cache_downloads_once(server, tmp_path, cache):
    server.put("bkt/d/f", data := noise(2 * MiB))
    options = {cache: {"cache_storage": str(tmp_path)}, "gs": {"token": "anon", "block_size": MiB}}

    assert read(f"{cache}::gs://bkt/d/f", **options) == data
    server.requests.clear()
    assert read(f"{cache}::gs://bkt/d/f", **options) == data
    assert "download" not in ops(server)
    with pytest.raises(FileNotFoundError):
        read(f"{cache}::gs://bkt/none", **options)


@pytest.mark.parametrize("cache", ["simplecache", "filecache", "blockcache"])
def test_writes_go_through_a_cache(server, tmp_path, cache):
    for mode, text in (("w", "one\n"), ("a", "two\n")):
        with fsspec.open(f"{cache}::gs://bkt/d/f", mode, **{cache: {"cache_storage": str(tmp_path)}}) as file:
            file.write(text)

    assert server.get("bkt/d/f") == b"one\ntwo\n"


def test_simplecache_passes_on_options_and_transactions(server, fs, tmp_path):
    cached = fsspec.filesystem("simplecache", fs=fs, cache_storage=str(tmp_path))
    with cached.open("bkt/a[1]", "wb", content_type="text/x-a", metadata={"k": "v"}) as file:
        file.write(b"a")
    with cached.transaction:
        cached.pipe("bkt/b", b"b")
        assert server.names("bkt") == ["a[1]"]
    with fsspec.open_files("simplecache::gs://bkt/c*", "wb", num=2) as files:
        for file in files:
            file.write(b"c")

    assert server.stat("bkt/a[1]")["contentType"] == "text/x-a"
    assert cached.cat("bkt/*") == {"bkt/a[1]": b"a", "bkt/b": b"b", "bkt/c0": b"c", "bkt/c1": b"c"}
    assert cached.cat_ranges(["bkt/b"], [0], [1]) == [b"b"]


def test_filecache_notices_new_contents_but_not_new_metadata(server, fs, tmp_path):
    cached = fsspec.filesystem("filecache", fs=fs, cache_storage=str(tmp_path), check_files=True)
    server.put("bkt/f", b"one")
    assert cached.cat("bkt/f") == b"one"

    fs.setxattrs("bkt/f", colour="red")
    assert cached.cat("bkt/f") == b"one"
    assert ops(server).count("download") == 1
    server.put("bkt/f", b"two")
    assert cached.cat("bkt/f") == b"two"


def test_blockcache_keeps_only_the_blocks_that_were_read(server, fs, tmp_path):
    server.put("bkt/f", data := noise(8 * MiB))
    cached = fsspec.filesystem("blockcache", fs=fs, cache_storage=str(tmp_path))

    for fetched in (64 * KiB, 0):
        with cached.open("bkt/f", block_size=64 * KiB) as file:
            server.requests.clear()
            file.seek(5 * MiB)
            assert file.read(100) + file.readline() == data[5 * MiB : data.index(b"\n", 5 * MiB + 100) + 1]
            assert sum(request.bytes_out for request in server.requests) == fetched
        assert file.closed


@pytest.mark.parametrize("cache", ["simplecache", "filecache", "blockcache"])
def test_a_cache_holds_a_gzip_encoded_object_decoded(server, tmp_path, cache):
    server.put("bkt/f", gzip.compress(b"text" * 1000), contentEncoding="gzip")

    assert read(f"{cache}::gs://bkt/f", **{cache: {"cache_storage": str(tmp_path)}}) == b"text" * 1000


@pytest.mark.parametrize("middle", ["", "simplecache::"])
def test_a_member_of_a_zip(server, tmp_path, middle):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("d/a.txt", "a")
    server.put("bkt/z.zip", buffer.getvalue())

    options = {"simplecache": {"cache_storage": str(tmp_path)}} if middle else {}
    assert read(f"zip://d/a.txt::{middle}gs://bkt/z.zip", **options) == b"a"
    assert ops(server).count("download") == 1


def test_a_zip_is_written_and_added_to(server):
    for mode, name in (("w", "a"), ("a", "b")):
        archive = fsspec.filesystem("zip", fo="gs://bkt/z.zip", mode=mode)
        archive.pipe_file(name, name.encode())
        del archive

    with zipfile.ZipFile(io.BytesIO(server.get("bkt/z.zip"))) as written:
        assert {name: written.read(name) for name in written.namelist()} == {"a": b"a", "b": b"b"}


def test_a_zip_in_a_file_of_ones_own_is_published_with_that_file(server, fs):
    with fs.open("bkt/z.zip", "wb") as file:
        archive = fsspec.filesystem("zip", fo=file, mode="w")
        archive.pipe_file("a", b"a")
        archive.close()

    assert zipfile.ZipFile(io.BytesIO(server.get("bkt/z.zip"))).read("a") == b"a"


def test_a_mapper(server):
    mapper = fsspec.get_mapper("gs://bkt/m", create=True, check=True)
    assert len(mapper) == 0
    mapper["a"] = b"1"
    mapper.setitems({"d/b": b"2", "d/c[0]": b"3"})

    assert dict(pickle.loads(pickle.dumps(mapper))) == {"a": b"1", "d/b": b"2", "d/c[0]": b"3"}
    assert mapper.getitems(["a", "none"], on_error="omit") == {"a": b"1"}
    assert ("a" in mapper, "d" in mapper, mapper.get("d")) == (True, False, None)
    del mapper["a"]
    with pytest.raises(KeyError):
        del mapper["a"]
    mapper.delitems(["d/c[0]"])
    assert list(mapper) == ["d/b"]
    mapper.clear()
    assert list(mapper) == []


def test_open_files_with_compression(server):
    with fsspec.open_files("gs://bkt/p-*.gz", "wt", num=2, compression="infer") as files:
        for number, file in enumerate(files):
            file.write(f"{number}\n")

    with fsspec.open_files("gs://bkt/p-*.gz", "rt", compression="infer") as files:
        assert [list(file) for file in files] == [["0\n"], ["1\n"]]


def test_a_directory_as_a_filesystem(server, fs):
    inner = fsspec.filesystem("dir", path="bkt/root", fs=fs)
    inner.pipe("d/a", b"a")
    inner.write_text("b", "b")

    assert inner.find("") == ["b", "d/a"]
    assert inner.ls("", detail=False) == ["b", "d"]
    assert inner.cat(["b", "d/a"]) == {"b": b"b", "d/a": b"a"}
    assert inner.du("") == 2


def test_references(server):
    server.put("bkt/blob", b"0123456789")
    references = {"a": ["gs://bkt/blob", 2, 3], "b": ["gs://bkt/blob", 7, 2], "c": ["gs://bkt/blob"]}

    fs = fsspec.filesystem("reference", fo=references, remote_protocol="gs")
    assert fs.cat(["a", "b", "c"]) == {"a": b"234", "b": b"78", "c": b"0123456789"}
    assert fs.cat_file("a") == b"234"


def test_generic_rsync_in_both_directions(server, tmp_path):
    (tmp_path / "up/d").mkdir(parents=True)
    (tmp_path / "up/d/a").write_bytes(b"a")

    fsspec.generic.rsync(f"file://{tmp_path}/up", "gs://bkt/tree")
    fsspec.generic.rsync("gs://bkt/tree", f"file://{tmp_path}/down")
    assert (tmp_path / "down/d/a").read_bytes() == server.get("bkt/tree/d/a") == b"a"
