"""A read finishes with the bytes that were there when it began, whoever appends meanwhile."""

import gzip
import pickle

import pytest

from stitchfs import ObjectChangedError
from stitchfs.testing import Fault
from tests.support import KiB, MiB, connect, eventually, noise, ops, python

LOG, LARGE = noise(3 * MiB), noise(12 * MiB, 1)


def downloaded(server):
    return sum(request.bytes_out for request in server.requests if request.op == "download")


@pytest.fixture(params=["no cache", "cache_dir"])
def fs(request, server, tmp_path):
    server.md5 = False
    return connect(**{"cache_dir": tmp_path / "cache"} if request.param == "cache_dir" else {})


@pytest.mark.parametrize("appender", ["rewrite", "compose", "group", "another client"])
@pytest.mark.parametrize("name", ["bkt/log", "bkt/log.zip"])
def test_a_handle_reads_on(fs, server, appender, name):
    server.put(name, LOG)
    with fs.open(name) as file:
        generation, read = file.generation, b""
        for size in (10, 2 * MiB, -1):
            if appender == "another client":
                server.put(name, server.get(name) + b"more")
            else:
                connect().append(name, b"more", append_mode=appender)
            read += file.read(size)
        assert (read, file.size, file.generation, file.read()) == (LOG, len(LOG), generation, b"")


def test_read_at_a_pickle_and_a_decoder_read_on(fs, server):
    server.put("bkt/z", stored := gzip.compress(LOG, 0), contentEncoding="gzip")
    raw, decoded = fs.open("bkt/z", raw=True), fs.open("bkt/z")
    pickles = pickle.dumps(raw), pickle.dumps(decoded)
    server.put("bkt/z", stored + gzip.compress(b"more"), contentEncoding="gzip")
    assert (raw.read_at(2 * MiB, 2 * MiB), decoded.read()) == (stored[2 * MiB :], LOG)
    assert [pickle.loads(each).read() for each in pickles] == [stored, LOG]


def got(fs, folder):
    fs.get_file("bkt/log", folder / "out")
    return (folder / "out").read_bytes()


def ranges(fs, folder):
    starts = range(0, len(LARGE), 3 * MiB)
    return b"".join(fs.cat_ranges(["bkt/log"] * 4, list(starts), [*starts[1:], None], batch_size=2))


CALLS = {
    "cat": lambda fs, folder: fs.cat("bkt/log"),
    "get": got,
    "region": lambda fs, folder: fs.open_region("bkt/log").data.tobytes(),
    "range": lambda fs, folder: LARGE[:1] + fs.cat_file("bkt/log", 1),
    "cat_ranges": ranges,
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_call_goes_on_and_fetches_little_more_than_the_object(fs, server, tmp_path, call):
    def append():
        eventually(lambda: any(request.op == "stat" and request.status for request in server.requests))
        server.put("bkt/log", LARGE + b"more")

    server.put("bkt/log", LARGE)
    server.before("download", append, skip=1)
    assert call(fs, tmp_path) == LARGE
    assert 404 in [request.status for request in server.requests]
    assert downloaded(server) < len(LARGE) + 10 * KiB


def test_a_stream_outlasts_an_append_before_each_of_its_reads(fs, server):
    server.put("bkt/log", LARGE)
    with fs.open("bkt/log") as file:
        for at in range(0, len(LARGE), MiB):
            connect().append("bkt/log", b"more", append_mode="compose")
            assert file.read(MiB) == LARGE[at : at + MiB]
    assert downloaded(server) < len(LARGE) + 10 * KiB


@pytest.mark.parametrize(
    "replacement",
    [LOG[:-1] + b"?" + b"more", LOG[: 2 * MiB] + b"?" + LOG[2 * MiB + 1 :], LOG[:-1], None],
    ids=["last byte", "middle", "shorter", "deleted"],
)
def test_no_byte_of_a_generation_that_did_not_only_grow_is_handed_out(fs, server, replacement):
    server.put("bkt/log", LOG)
    with fs.open("bkt/log") as file:
        server.delete("bkt/log") if replacement is None else server.put("bkt/log", replacement)
        for _ in range(2):
            with pytest.raises(ObjectChangedError, match="gs://bkt/log"):
                file.read_at(MiB + 5, 1)


def test_an_overwrite_that_keeps_the_commit_list_is_no_append(fs, server):
    server.put("bkt/log", LOG)
    with fs.open("bkt/log") as file:
        connect().append("bkt/log", b"more")
        server.put("bkt/log", bytes(len(LOG) + 4), metadata=server.stat("bkt/log")["metadata"])
        with pytest.raises(ObjectChangedError):
            file.read()


def test_damage_to_the_proof_is_mended(fs, server):
    server.put("bkt/log", LOG)
    with fs.open("bkt/log") as file:
        server.put("bkt/log", LOG + b"more")
        server.inject(Fault("flip", op="download", skip=1))
        assert file.read_at(2 * MiB, 9) == LOG[2 * MiB :][:9]
    assert any(request.fault for request in server.requests)


@pytest.mark.parametrize("grew", [True, False])
def test_the_proof_reads_the_old_bytes_if_they_are_fewer_than_the_added(fs, server, grew):
    server.put("bkt/log", old := LOG[: MiB + 9])
    with fs.open("bkt/log") as file:
        server.put("bkt/log", (old if grew else b"") + bytes(20 * MiB))
        if grew:
            assert file.read_at(MiB, 99) == old[MiB:]
        else:
            with pytest.raises(ObjectChangedError):
                file.read_at(MiB, 99)
    assert downloaded(server) < 4 * len(old)


@pytest.mark.parametrize("name", ["bkt/log", "bkt/log.zip"])
def test_an_append_between_the_first_reply_and_its_stat_makes_open_start_again(server, name):
    server.put(name, LOG)
    server.before("stat", lambda: server.put(name, LOG + b"more"))
    with connect().open(name) as file:
        server.put(name, LOG + b"more and more")
        assert file.read() == LOG + b"more"


def test_a_file_that_is_opened_twice_at_its_end_outlasts_an_append(server):
    fs = connect()
    server.put("bkt/t.parquet", LOG)
    first, second = fs.open("bkt/t.parquet"), fs.open("bkt/t.parquet")
    assert ops(server) == ["download", "stat", "stat"]
    server.put("bkt/t.parquet", LOG + b"more")
    assert first.read() == second.read() == LOG


def test_the_stat_of_a_second_large_file_goes_out_with_its_first_request(server):
    fs = connect()
    for name in ("a.bin", "b.bin"):
        server.put(f"bkt/{name}", LOG)
    server.put("bkt/c.json", b"{}")
    fs.open("bkt/a.bin").close()
    server.requests.clear()
    assert (fs.open("bkt/c.json").read(), ops(server)) == (b"{}", ["download"])
    server.before("download", lambda: eventually(lambda: "stat" in ops(server)))
    fs.open("bkt/b.bin").close()
    assert ops(server).count("stat") == 1


@pytest.mark.parametrize("keeps_old", [False, True])
def test_a_move_out_never_deletes_bytes_that_it_did_not_copy(server, tmp_path, keeps_old):
    def append():
        server.put("src/log", LARGE + b"more")

    server.create_bucket("src", versioning={"enabled": keeps_old})
    server.put("src/log", LARGE)
    server.before("download", append, skip=1)
    done = python("import sys, stitchfs.cli; stitchfs.cli.main()", "mv", "gs://src/log", tmp_path / "log", check=False)
    assert (done.returncode, server.get("src/log")) == (1, LARGE + b"more")
