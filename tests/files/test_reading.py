import errno
import gzip
import io
import mmap
import os
import pickle
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from stitchfs import ChecksumError, ObjectChangedError
from stitchfs.testing import Fault
from tests.platforms import posix_only
from tests.support import KiB, MiB, connect, noise, ops

BIG = noise(20 * MiB)
TEXT = b"".join(b"line %d\n" % number for number in range(700))[:5000]


def received(server):
    return sum(request.bytes_out for request in server.requests)


def streamed(fs, path, **options):
    with fs.open(path, **options) as file:
        return b"".join(iter(lambda: file.read(MiB), b""))


def downloaded(fs, path, folder):
    fs.get_file(path, folder / "out")
    return (folder / "out").read_bytes()


WHOLE_READS = {
    "cat": lambda fs, path, folder: fs.cat_file(path),
    "get": downloaded,
    "read": lambda fs, path, folder: fs.open(path).read(),
    "read_at": lambda fs, path, folder: fs.open(path).read_at(0, 2**40),
    "region": lambda fs, path, folder: fs.open_region(path).data.tobytes(),
    "stream": lambda fs, path, folder: streamed(fs, path),
}
whole_reads = pytest.mark.parametrize("read", WHOLE_READS.values(), ids=WHOLE_READS)


@whole_reads
@pytest.mark.parametrize("data", [b"", TEXT], ids=["empty", "small"])
@pytest.mark.parametrize("name", ["bkt/f", "bkt/f.parquet"])
def test_a_small_file_is_one_request(fs, server, tmp_path, read, data, name):
    server.put(name, data)
    assert read(fs, name, tmp_path) == data
    refused = server.requests[0].status == 416  # which may come from the edge cache, so it is checked
    assert ops(server) == (["download", "stat"] if refused and not data else ["download"])


def test_an_empty_object_gives_no_bytes_of_the_416(fs, server):
    server.put("bkt/empty", b"")
    assert fs.open("bkt/empty").read(100) == fs.cat_file("bkt/empty", 0, 100) == fs.cat_file("bkt/empty", -5) == b""
    assert len(fs.open_region("bkt/empty")) == 0


def test_open_raises_for_what_is_not_a_file(fs, server):
    server.put("bkt/d/x", b"")
    with pytest.raises(FileNotFoundError, match="gs://bkt/none"):
        fs.open("bkt/none")
    with pytest.raises(IsADirectoryError, match="gs://bkt/d"):
        fs.open("bkt/d")


def test_a_replaced_object_is_an_error_and_never_new_bytes(fs, server):
    server.put("bkt/p", BIG)
    with fs.open("bkt/p") as file:
        assert file.read(10) == BIG[:10]
        server.put("bkt/p", bytes(len(BIG)))
        assert file.read(10) == BIG[10:20]
        for read in (lambda: file.read(), lambda: file.read_at(5 * MiB, 1)):
            with pytest.raises(ObjectChangedError, match="gs://bkt/p"):
                read()
        assert file.tell() == 20


def test_a_versioned_bucket_keeps_giving_the_old_bytes(fs, server):
    server.create_bucket("kept", versioning={"enabled": True})
    server.put("kept/p", BIG)
    with fs.open("kept/p") as file:
        server.put("kept/p", b"new")
        assert file.read() == BIG


@pytest.mark.parametrize("read", [WHOLE_READS["cat"], downloaded, WHOLE_READS["region"]])
def test_a_download_that_is_overtaken_starts_again(fs, server, tmp_path, read):
    server.put("bkt/p", BIG)
    server.before("download", lambda: server.put("bkt/p", b"shorter"), skip=1)
    assert read(fs, "bkt/p", tmp_path) == b"shorter"


@whole_reads
@pytest.mark.parametrize("size", [100 * KiB, 20 * MiB])
def test_damage_that_persists_is_an_error(fs, server, tmp_path, read, size):
    server.put("bkt/p", BIG[:size])
    (tmp_path / "out").write_bytes(b"old")
    server.inject(Fault("flip", op="download", times=None))
    with pytest.raises(ChecksumError, match="gs://bkt/p"):
        read(fs, "bkt/p", tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"out": b"old"}


def test_a_damaged_stream_never_reaches_a_clean_end(fs, server):
    server.put("bkt/p", BIG)
    server.inject(Fault("flip", op="download", skip=2))
    with fs.open("bkt/p") as file:
        with pytest.raises(ChecksumError):
            while file.read(MiB):
                pass
        with pytest.raises(ChecksumError):
            file.read()


def test_a_cut_download_goes_on_from_the_byte_it_reached(fs, server):
    server.put("bkt/p", BIG[: 100 * KiB])
    server.inject(Fault("cut", op="download", after=30 * KiB))
    assert fs.cat_file("bkt/p") == BIG[: 100 * KiB]
    assert server.requests[1].headers["Range"] == f"bytes={30 * KiB}-{100 * KiB - 1}"


def test_a_stalled_body_is_retried(server):
    server.put("bkt/p", BIG[: 600 * KiB])
    server.inject(Fault("stall", op="download", after=400 * KiB))
    assert connect(speed=20, timeout=600).cat_file("bkt/p") == BIG[: 600 * KiB]
    assert server.requests[-1].headers["Range"].startswith(f"bytes={400 * KiB}-")


def test_a_straggler_gets_a_second_request(fs, server):
    server.put("bkt/p", TEXT)
    server.inject(Fault("stall", op="download"))
    assert fs.cat_file("bkt/p") == TEXT
    assert (fs.metrics["hedges"], fs.metrics["retries"]) == (1, 0)


def test_read_at_from_many_threads_leaves_the_position(fs, server):
    server.put("bkt/p", BIG)
    offsets = range(0, len(BIG) + MiB, 333_333)
    with fs.open("bkt/p") as file, ThreadPoolExecutor(8) as pool:
        file.seek(7)
        assert list(pool.map(lambda at: file.read_at(at, 5000), offsets)) == [BIG[at : at + 5000] for at in offsets]
        assert file.read_at(len(BIG) - 3, 10) == BIG[-3:]
        assert file.tell() == 7
        with pytest.raises(ValueError, match="negative"):
            file.read_at(-1, 1)


def test_random_reads_fetch_little(fs, server):
    server.put("bkt/p", BIG)
    with fs.open("bkt/p") as file:
        server.requests.clear()
        for at in (17, 3, 11, 5, 19):
            file.seek(at * MiB)
            assert file.read(100) + file.read(100) == BIG[at * MiB :][:200]
    assert received(server) == (4 + 4 * 64) * KiB


def test_sequential_reads_fetch_each_byte_once_in_few_requests(fs, server):
    server.put("bkt/p", BIG)
    with fs.open("bkt/p") as file:
        assert b"".join(iter(lambda: file.read(10_000), b"")) == BIG
    downloads = [request.bytes_out for request in server.requests if request.op == "download"]
    assert sum(downloads) == len(BIG)
    assert len(downloads) < 30


def test_near_ranges_share_a_request(fs, server):
    server.put("bkt/p", BIG)
    starts = [0, 5000, 100, 10 * MiB]
    found = fs.cat_ranges(["bkt/p"] * 4 + ["bkt/none"], [*starts, 0], [start + 200 for start in starts] + [1])
    assert found[:4] == [BIG[start : start + 200] for start in starts]
    assert isinstance(found[4], FileNotFoundError)
    assert ops(server).count("download") == 3


def test_lines_and_buffers(fs, server):
    text = TEXT * 600
    server.put("bkt/t", text)
    assert list(fs.open("bkt/t")) == text.splitlines(keepends=True)
    assert fs.open("bkt/t", "r").read() == text.decode()
    array = np.empty((1000, 500), "u4")
    assert fs.open("bkt/t").readinto(array) == array.nbytes
    assert array.tobytes() == text[: array.nbytes]


def test_a_file_too_short_for_a_zip_is_a_bad_zip(fs, server):
    server.put("bkt/a.zip", b"no")
    with pytest.raises(zipfile.BadZipFile):
        zipfile.ZipFile(fs.open("bkt/a.zip"))


def test_a_pickled_reader_keeps_its_generation_and_position(fs, server):
    server.put("bkt/p", BIG)
    file = fs.open("bkt/p")
    file.seek(3 * MiB)
    pickled = pickle.dumps(file)
    assert pickle.loads(pickled).read(10) == BIG[3 * MiB :][:10]
    server.put("bkt/p", bytes(len(BIG)))
    with pytest.raises(ObjectChangedError):
        pickle.loads(pickled).read(10)


@pytest.mark.parametrize("fields", [{}, {"contentEncoding": "gzip"}], ids=["plain", "gzip"])
def test_a_closed_reader_pickles_and_reads(fs, server, fields):
    server.put("bkt/p", gzip.compress(TEXT) if fields else TEXT, **fields)
    with fs.open("gs://bkt/p") as file:
        file.read(7)
    with pickle.loads(pickle.dumps(file)) as copy:
        assert (copy.name, copy.read(), copy.read_at(0, 7)) == ("gs://bkt/p", TEXT[7:], TEXT[:7])


@pytest.mark.parametrize(("size", "backing"), [(MiB, bytes), (20 * MiB, mmap.mmap)])
def test_numpy_wraps_a_region_without_a_copy(fs, server, size, backing):
    server.put("bkt/p", BIG[:size])
    with fs.open_region("bkt/p", 8) as region:
        array = np.frombuffer(region.data, "u1")
        assert isinstance(region.data.obj, backing)
        assert (len(region), array.flags.owndata, array.flags.writeable) == (size - 8, False, False)
    assert array.tobytes() == BIG[8:size]
    with pytest.raises(ValueError, match="closed"):
        _ = region.data


@posix_only("named pipes in a folder")
def test_a_download_does_not_replace_a_pipe(fs, server, tmp_path):
    server.put("bkt/p", TEXT)
    os.mkfifo(tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        arrived = pool.submit((tmp_path / "pipe").read_bytes)
        fs.get_file("bkt/p", tmp_path / "pipe")
    assert arrived.result() == TEXT


class TestGzip:
    @pytest.fixture(params=["text/plain", "application/gzip"])
    def kind(self, request):
        """With the second, the service decodes whatever the request says."""
        return request.param

    @whole_reads
    @pytest.mark.parametrize("data", [b"", TEXT, BIG[: 9 * MiB] + TEXT], ids=["empty", "small", "large"])
    def test_every_read_is_decoded(self, fs, server, tmp_path, read, kind, data):
        server.put("bkt/z", gzip.compress(data, 1), contentEncoding="gzip", contentType=kind)
        assert read(fs, "bkt/z", tmp_path) == data

    @pytest.mark.parametrize("bounds", [(1, 3), (4990, None), (-7, None), (10, -10), (6000, 7000), (5, 5)])
    def test_ranges_address_decoded_bytes(self, fs, server, kind, bounds):
        server.put("bkt/z", gzip.compress(TEXT), contentEncoding="gzip", contentType=kind)
        assert fs.cat_file("bkt/z", *bounds) == fs.open_region("bkt/z", *bounds).data == TEXT[slice(*bounds)]

    def test_a_handle_seeks_in_decoded_bytes(self, fs, server, kind):
        server.put("bkt/z", gzip.compress(TEXT) * 2, contentEncoding="gzip", contentType=kind)
        with fs.open("bkt/z") as file:
            assert file.seek(-4, io.SEEK_END) == 2 * len(TEXT) - 4
            assert (file.read(), file.read_at(2, 3)) == (TEXT[-4:], TEXT[2:5])

    def test_members_may_be_empty_or_padded_but_not_cut(self, fs, server):
        stored = gzip.compress(b"") + gzip.compress(TEXT) + bytes(5000) + gzip.compress(b"end") + bytes(3)
        server.put("bkt/z", stored, contentEncoding="gzip")
        assert fs.cat_file("bkt/z") == TEXT + b"end"
        server.put("bkt/z", stored[:-4], contentEncoding="gzip")
        with pytest.raises(ChecksumError, match="not the gzip"):
            fs.cat_file("bkt/z")

    def test_raw_gives_the_stored_bytes(self, fs, server):
        server.put("bkt/z", stored := gzip.compress(TEXT), contentEncoding="gzip")
        assert fs.cat_file("bkt/z", raw=True) == streamed(fs, "bkt/z", raw=True) == stored
        assert fs.info("bkt/z")["size"] == len(stored)

    def test_raw_never_passes_decoded_bytes_off_as_stored(self, fs, server):
        server.put("bkt/z", gzip.compress(TEXT), contentEncoding="gzip", contentType="application/gzip")
        with pytest.raises(OSError, match="no-transform"):
            fs.cat_file("bkt/z", raw=True)

    def test_a_wrong_label_names_the_way_out(self, fs, server):
        server.put("bkt/z", TEXT, contentEncoding="gzip")
        with pytest.raises(OSError, match=r"raw=True.*gs://bkt/z"):
            fs.cat_file("bkt/z")

    def test_decoded_bytes_held_in_memory_are_limited(self, server, tmp_path):
        server.put("bkt/z", gzip.compress(bytes(5 * MiB)), contentEncoding="gzip")
        fs = connect(max_decoded_size=2 * MiB)
        for read in (fs.cat_file, lambda path: fs.open(path).read()):
            with pytest.raises(OSError, match="max_decoded_size") as refusal:
                read("bkt/z")
            assert refusal.value.errno == errno.EFBIG
        assert downloaded(fs, "bkt/z", tmp_path) == streamed(fs, "bkt/z") == bytes(5 * MiB)


class TestFollow:
    @pytest.mark.parametrize("start", [b"", b"first\n", BIG], ids=["empty", "small", "large"])
    @pytest.mark.parametrize("mode", ["rewrite", "compose"])
    def test_it_moves_on_as_the_object_grows(self, fs, server, start, mode):
        server.put("bkt/log", start)
        with fs.open("bkt/log", follow=True) as file:
            assert (file.read(), file.read()) == (start, b"")
            for line in (b"a\n", b"b\n"):
                fs.append("bkt/log", line, append_mode=mode)
                assert (file.readline(), file.readline()) == (line, b"")

    def test_it_survives_an_append_in_the_middle_of_a_pass(self, fs, server):
        server.put("bkt/log", BIG)
        with fs.open("bkt/log", follow=True) as file:
            head = file.read(10)
            server.put("bkt/log", BIG + b"more")
            assert file.read_at(5 * MiB, 4) == BIG[5 * MiB :][:4]
            server.inject(Fault("flip", op="download"))
            server.put("bkt/log", BIG + b"more and more")
            assert head + file.read() == BIG + b"more and more"

    def test_in_text_mode(self, fs, server):
        server.put("bkt/log", b"a\n")
        with fs.open("bkt/log", "r", follow=True) as file:
            assert list(file) == ["a\n"]
            fs.append("bkt/log", b"b\n")
            assert list(file) == ["b\n"]

    @pytest.mark.parametrize("replacement", [b"FIRST and more", b"FIRST", b"fir", None])
    def test_anything_but_growth_is_an_error(self, fs, server, replacement):
        server.put("bkt/log", b"first")
        with fs.open("bkt/log", follow=True) as file:
            assert file.read() == b"first"
            server.delete("bkt/log") if replacement is None else server.put("bkt/log", replacement)
            with pytest.raises(ObjectChangedError):
                file.read()


@pytest.mark.parametrize("status", [408, 429, 500, 502, 503, 504])
def test_a_passing_error_is_retried(fs, server, status):
    server.put("bkt/k", b"data")
    server.inject(Fault("status", status=status))
    assert fs.cat("bkt/k") == b"data"
    assert [request.status for request in server.requests] == [status, 206]


def test_many_idle_handles_leave_reading_as_it_was(fs, server):
    server.put("bkt/k", BIG)
    files = [fs.open("bkt/k") for _ in range(120)]
    for file in files:
        file.seek(8 * MiB)
        assert file.read(2 * MiB) == BIG[8 * MiB : 10 * MiB]
    server.requests.clear()
    with fs.open("bkt/k") as file:
        assert b"".join(iter(lambda: file.read(MiB), b"")) == BIG
    assert len(server.requests) < 40
    for file in files:
        file.close()


@pytest.mark.parametrize(
    "replacement", [None, b"", b"small", noise(200 * KiB, 2)], ids=["same", "empty", "small", "large"]
)
def test_opening_a_parquet_file_again_reuses_only_the_footer_of_the_same_generation(fs, server, replacement):
    server.put("bkt/t.parquet", data := noise(200 * KiB))
    fs.open("bkt/t.parquet").close()
    if replacement is not None:
        server.put("bkt/t.parquet", data := replacement)
    server.requests.clear()
    with fs.open("bkt/t.parquet") as file:
        assert file.read_at(max(len(data) - 64 * KiB, 0), 64 * KiB) == data[-64 * KiB :]
        assert replacement is not None or ops(server) == ["stat"]
        assert file.read() == data
