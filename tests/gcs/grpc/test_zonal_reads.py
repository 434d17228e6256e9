"""Reading objects whose generation grows, and whose size in a stat or a listing is stale."""

import pytest

from stitchfs import ChecksumError, ObjectChangedError
from stitchfs.testing import Fault
from tests.support import KiB, MiB, connect, eventually, noise, ops

DATA = noise(3 * MiB)


@pytest.fixture
def grow(server):
    """Appends to `bkt/log`, which a stat goes on showing as empty."""
    server.put("bkt/log", b"", finalized=False)
    with connect().open("bkt/log", "ab") as file:

        def grow(data):
            file.write(data)
            file.flush()

        yield grow


@pytest.fixture(params=["grpc", "json"])
def reader(request, grow, monkeypatch):
    """Of an object that holds `DATA`, with gRPC or without."""
    grow(DATA)
    if request.param == "json":
        monkeypatch.delenv("STORAGE_EMULATOR_HOST_GRPC")
    return connect()


def test_every_read_has_the_true_length(reader, tmp_path):
    assert reader.ls("bkt", detail=True)[0]["size"] == 0, "the listing was not stale"
    assert reader.size("bkt/log") == len(DATA)
    assert reader.cat_file("bkt/log") == DATA
    assert reader.cat_file("bkt/log", -5) == DATA[-5:]
    with reader.open("bkt/log") as file:
        assert b"".join(iter(lambda: file.read(700 * KiB), b"")) == DATA
    reader.get("bkt/", f"{tmp_path}/", recursive=True)
    assert (tmp_path / "log").read_bytes() == DATA
    reader.cp("bkt/l*", "std/")
    assert reader.cat_file("std/log") == DATA


def test_a_handle_keeps_the_length_that_it_opened_with(reader, grow):
    with reader.open("bkt/log") as file:
        grow(b"more")
        assert file.read() == DATA


def test_a_follower_sees_each_flush(reader, grow):
    with reader.open("bkt/log", follow=True) as file:
        assert file.read() == DATA
        for record in (b"one", b"two"):
            assert file.read() == b""
            grow(record)
            assert file.read() == record


def test_a_follower_goes_on_through_a_rebuild_but_not_a_replacement(fs, server):
    server.put("bkt/f", b"0")
    with fs.open("bkt/f", follow=True) as file:
        assert file.read() == b"0"
        for record in (b"1", b"2"):
            fs.append("bkt/f", record)
            assert file.read() == record
        server.put("bkt/f", b"other", finalized=False)
        with pytest.raises(ObjectChangedError):
            file.read()


def test_a_cursor_goes_on_within_a_generation_but_not_in_a_replacement(server, reader, grow):
    with reader.open("bkt/log", follow=True) as file:
        file.seek(-3, 2)
    cursor = file.cursor
    for record, expected in ((b"one", DATA[-3:] + b"one"), (b"two", b"two")):
        grow(record)
        server.requests.clear()
        with reader.open("bkt/log", follow=True, cursor=cursor) as file:
            assert file.read() == expected
            cursor = file.cursor
        assert sum(request.bytes_out for request in server.requests) < 10 * KiB
    server.put("bkt/log", bytes(4 * MiB), finalized=False)
    with pytest.raises(ObjectChangedError):
        reader.open("bkt/log", follow=True, cursor=cursor)


def test_a_handle_reads_on_when_an_append_rebuilds_a_finalised_object(fs, server):
    server.put("bkt/f", DATA)
    with fs.open("bkt/f") as file:
        for record in (b"one", b"two"):
            connect().append("bkt/f", record)
        assert file.read() == DATA


def test_a_follower_can_start_on_an_empty_object(fs, grow):
    with fs.open("bkt/log", follow=True) as file:
        grow(b"first")
        assert file.read() == b"first"


def test_damage_to_an_unfinalised_object_is_mended(fs, server, grow):
    grow(DATA)
    server.inject(Fault("flip", op="download"))
    assert fs.cat_file("bkt/log") == DATA
    assert any(request.fault for request in server.requests)


def test_damage_to_a_finalised_object_is_never_accepted(fs, server):
    server.put("bkt/f", DATA)
    server.inject(Fault("flip", op="download", times=None))
    with pytest.raises(ChecksumError):
        fs.cat_file("bkt/f")


def test_nothing_that_is_kept_by_generation_goes_stale(grow, tmp_path):
    cached, mapped = connect(read_cache_max_size_mb=8), connect(cache_dir=str(tmp_path))
    seen, keys = b"", set()
    for record in (b"one", b"two"):
        grow(record)
        seen += record
        keys.add(cached.ukey("bkt/log"))
        assert cached.cat_file("bkt/log") == seen
        with mapped.open_region("bkt/log") as region:
            assert region.data.tobytes() == seen
    assert len(keys) == 2


def test_a_footer_is_not_reused_once_the_object_has_grown(fs, server):
    server.put("bkt/t.parquet", DATA, finalized=False)
    fs.open("bkt/t.parquet").close()
    connect().append("bkt/t.parquet", b"PAR1")
    with fs.open("bkt/t.parquet") as file:
        assert file.read_at(len(DATA) - 4, 8) == DATA[-4:] + b"PAR1"


@pytest.fixture
def streaming(fs, server):
    """A handle whose small reads have moved to a stream."""
    server.put("bkt/f", DATA)
    with fs.open("bkt/f") as file:
        eventually(lambda: file.read_at(2 * MiB, 10) and "read" in ops(server))
        server.requests.clear()
        yield file


def test_many_ranges_share_one_stream(fs, server, streaming):
    starts = range(MiB + 1, 3 * MiB - 64 * KiB, 100_000)
    assert [streaming.read_at(at, 64 * KiB) for at in starts] == [DATA[at : at + 64 * KiB] for at in starts]
    assert ops(server) == ["read"] * len(starts)

    server.requests.clear()
    starts = range(1, 3 * MiB - 10, 5000)
    found = fs.cat_ranges(["bkt/f"] * len(starts), list(starts), [at + 10 for at in starts], max_gap=0, batch_size=8)
    assert found == [DATA[at : at + 10] for at in starts]
    assert ops(server).count("read") >= len(starts) - 8


@pytest.mark.parametrize("kind", ["flip", "cut", "reset", "redirect", "status"])
def test_a_range_that_fails_on_its_stream_is_fetched_again(server, streaming, kind):
    server.inject(Fault(kind, op="read"))
    assert streaming.read_at(2 * MiB, KiB) == DATA[2 * MiB :][:KiB]
    assert server.requests[0].fault == kind


def test_a_stream_does_not_outlive_its_generation(server, streaming):
    server.put("bkt/f", bytes(3 * MiB))
    with pytest.raises(ObjectChangedError):
        streaming.read_at(2 * MiB, KiB)
