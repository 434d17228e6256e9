"""Text, compression and archives over our files give what they give over local ones."""

import bz2
import gzip
import io
import tarfile
import zipfile
from contextlib import ExitStack

import fsspec
import pandas as pd
import pytest

from tests.platforms import needs_release
from tests.support import MiB, connect, ops

CODECS = [name for name in fsspec.available_compressions() if name]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "utf-7", "shift_jis", "iso2022_jp"]
URL = "gs://bkt/f"


@pytest.fixture(params=["fs.open", "fsspec.open"])
def opener(request, fs):
    return fs.open if request.param == "fs.open" else fsspec.open


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_text_has_the_bytes_of_a_local_file(server, opener, tmp_path, encoding):
    for number, modes in enumerate([("w", "a"), ("x", "a+"), ("a", "a"), ("w+", "r+"), ("a+", "w"), ("x+", "a")]):
        for mode in modes:
            local = open(tmp_path / str(number), mode, encoding=encoding)  # noqa: SIM115
            for file in (local, opener(f"{URL}{number}", mode, encoding=encoding)):
                with file as text:
                    text.write("日本\n")
                    text.write(f"{mode}\n")
            assert server.get(f"bkt/f{number}") == (tmp_path / str(number)).read_bytes(), modes


def test_pandas_writes_a_byte_order_mark(server):
    pd.DataFrame({"a": [1]}).to_csv(URL, encoding="utf-16", index=False, lineterminator="\n")
    assert server.get("bkt/f") == "a\n1\n".encode("utf-16")


def test_a_file_that_streams_does_not_claim_to_seek(fs):
    with fs.open(URL, "wb") as binary, fs.open(URL + "2", "w") as text:
        assert binary.writable()
        assert not binary.seekable()
        assert not text.seekable()


@pytest.mark.parametrize("codec", CODECS)
def test_every_codec_round_trips_or_is_refused(server, opener, codec):
    def write(mode, text):
        with opener(URL, mode, compression=codec, encoding="utf-8") as file:
            file.write(text)

    def read():
        with opener(URL, "rt", compression=codec, encoding="utf-8") as file:
            return file.read()

    write("xt", "old\n")
    write("wt", "é\n")
    if codec == "zip":
        with pytest.raises(ValueError, match="would hide the first"):
            write("at", "more\n")
    else:
        write("at", "more\n")
    expected = "é\n" if codec == "zip" else "é\nmore\n"
    assert read() == expected

    server.put("bkt/f", gzip.compress(server.get("bkt/f")), contentEncoding="gzip")
    assert read() == expected


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_compressed_text_has_one_byte_order_mark(opener, codec, encoding):
    modes = "w" if codec == "zip" else "wa"
    for mode in modes:
        with opener(URL, mode + "t", compression=codec, encoding=encoding) as file:
            file.write(mode)
    with opener(URL, "rb", compression=codec) as file:
        assert file.read() == modes.encode(encoding)
    with opener(URL, "rt", compression=codec, encoding=encoding) as file:
        assert file.read() == modes


def test_fsspecs_codecs_are_unchanged_for_other_files(server, tmp_path):
    for url in (URL, tmp_path / "f"):
        with fsspec.open(url, "wb", compression="bz2") as file:
            assert isinstance(file, bz2.BZ2File) == (url != URL)


@pytest.mark.parametrize("buffer", [lambda file: file, io.BufferedWriter])
def test_any_text_wrapper_writes_one_byte_order_mark(fs, server, buffer):
    for mode in "wa":
        with io.TextIOWrapper(buffer(fs.open(URL, mode + "b")), encoding="utf-16") as file:
            file.write(mode)
    assert server.get("bkt/f") == "wa".encode("utf-16")


def test_compressed_files_wait_for_their_transaction(server, opener, fs):
    with (fs if opener == fs.open else fsspec.filesystem("gs")).transaction:
        with opener(URL, "wt", compression="gzip") as file:
            file.write("new")
        unclosed = opener(URL + "2", "wb", compression="gzip").__enter__()
        unclosed.write(b"new")
        del unclosed
        assert server.names("bkt") == []
    assert [gzip.decompress(server.get(name)) for name in ("bkt/f", "bkt/f2")] == [b"new"] * 2


def test_a_codec_must_agree_with_the_content_encoding(fs):
    with pytest.raises(ValueError, match="compressed with bz2"):
        fs.open(URL, "wb", compression="bz2", content_encoding="gzip")
    with fs.open(URL, "wb", compression="gzip", content_encoding="gzip") as file:
        file.write(b"data")
    assert fs.cat(URL) == fs.open(URL, compression="gzip").read() == b"data"


def test_a_compressed_append_is_published_whole(server):
    with fsspec.open(URL, "at", compression="gzip") as file:
        print("a", file=file, flush=True)
        assert server.names("bkt") == []
    assert gzip.decompress(server.get("bkt/f")) == b"a\n"


@pytest.mark.parametrize("rows", [b"", b"a\n1\n"])
def test_a_gz_file_with_a_content_encoding_is_decoded_once(server, opener, rows):
    server.put("bkt/t.csv.gz", gzip.compress(rows), contentEncoding="gzip")
    with opener("gs://bkt/t.csv.gz", compression="infer") as file:
        assert file.read() == rows


def test_pandas_decodes_such_a_file_once(server):
    server.put("bkt/t.csv.gz", gzip.compress(b"a\n1\n"), contentEncoding="gzip")
    assert pd.read_csv("gs://bkt/t.csv.gz").a.tolist() == [1]


@pytest.mark.parametrize("mode", ["rb", "r"])
@pytest.mark.parametrize("read", [lambda file: file.readline(), next, lambda file: file.readlines()])
def test_an_endless_line_stops_at_max_decoded_size(server, mode, read):
    server.put("bkt/f", gzip.compress(bytes(4 * MiB)), contentEncoding="gzip")
    with connect(max_decoded_size=MiB).open(URL, mode) as file, pytest.raises(OSError, match="max_decoded_size"):
        read(file)


@pytest.mark.parametrize("mode", ["rb", "r"])
def test_lines_can_be_iterated_past_max_decoded_size_but_not_gathered(server, mode):
    server.put("bkt/f", gzip.compress(b"line\n" * 1000), contentEncoding="gzip")
    with connect(max_decoded_size=100).open(URL, mode) as file:
        assert sum(len(line) for line in file) == 5000
        file.seek(0)
        with pytest.raises(OSError, match="max_decoded_size"):
            file.readlines()


@pytest.mark.parametrize("mode", ["wb", "wt", "ab"])
def test_a_later_callback_of_an_exit_stack_fails(server, opener, mode):
    server.put("bkt/f", b"good")
    with pytest.raises(ZeroDivisionError), ExitStack() as stack:
        stack.enter_context(opener(URL, mode)).write(b"bad" if "b" in mode else "bad")
        stack.callback(lambda: 1 / 0)
    assert server.get("bkt/f") == b"good"


def members(server):
    return zipfile.ZipFile(io.BytesIO(server.get("bkt/f"))).namelist()


# Older ones cannot start a zip in mode `a`, on any filesystem.
@pytest.mark.parametrize("first", ["w", pytest.param("a", marks=needs_release("fsspec", 2026))])
def test_closing_a_zip_filesystem_stores_it(server, first):
    for mode, expected in ((first, ["1"]), ("a", ["1", "2"])):
        archive = fsspec.filesystem("zip", fo=URL, mode=mode)
        archive.pipe_file(expected[-1], b"data")
        archive.close()
        assert members(server) == expected
        before = ops(server)
        del archive
        assert ops(server) == before


def test_a_member_is_written_through_a_chain(server):
    for mode, name in (("w", "1"), ("a", "2")):
        with fsspec.open(f"zip://{name}::{URL}", "wb", zip={"mode": mode}) as file:
            file.write(b"data")
    assert members(server) == ["1", "2"]


@pytest.mark.parametrize(("mode", "inner"), [("wb", "w"), ("xb", "x"), ("w+b", "w")])
def test_zipfile_stores_a_sound_archive(server, opener, mode, inner):
    with opener(URL, mode) as file, zipfile.ZipFile(file, inner) as archive:
        archive.writestr("1", "data")
    with zipfile.ZipFile(io.BytesIO(server.get("bkt/f"))) as stored:
        assert stored.read("1") == b"data"


@pytest.mark.parametrize("inner", ["w", "x", "w:gz", "w|", "w|gz", "w:xz"])
def test_tarfile(server, opener, inner):
    with opener(URL, "wb") as file, tarfile.open(fileobj=file, mode=inner) as archive:
        archive.addfile(tarfile.TarInfo("1"))
    with opener(URL, "rb") as file, tarfile.open(fileobj=file) as archive:
        assert archive.getnames() == ["1"]


def test_a_tar_is_added_to(server, opener):
    for mode, name in (("w", "1"), ("r+", "2")):
        with opener(URL, mode + "b") as file, tarfile.open(fileobj=file, mode="w" if mode == "w" else "a") as archive:
            archive.addfile(tarfile.TarInfo(name))
    assert fsspec.filesystem("tar", fo=URL).find("") == ["1", "2"]


@pytest.mark.parametrize("mode", ["r", "rt", "rb", "w", "wb", "a", "ab", "r+"])
def test_name_and_mode(server, fs, mode):
    server.put("bkt/f", b"")
    with fs.open(URL, mode) as file:
        assert (file.name, file.mode) == (URL, mode)


@pytest.mark.parametrize("codec", CODECS)
def test_name_and_mode_of_compressed_text(fs, codec):
    for mode in "wr":
        with fs.open(URL, mode, compression=codec) as file:
            assert (file.name, file.mode) == (URL, mode)
