import gzip

import fsspec
import pytest

from stitchfs import ConflictError
from tests.support import MiB, connect, noise, temporaries


def contents(server):
    return {name: server.get(f"bkt/{name}") for name in server.names("bkt") if name not in temporaries(server)}


def write_in_every_way(fs):
    with fs.open("bkt/opened", "w") as file:
        file.write("text")
    with fs.open("bkt/log", "ab") as file:
        file.write(b"2")
        file.flush()
        file.sync()
    with fs.open("bkt/updated", "r+b") as file:
        file.write(b"N")
        file.sync()
    fs.append("bkt/log", b"3")
    fs.pipe({"bkt/piped": b"p"}, content_type="a/b")
    fs.append("bkt/piped", b"q")
    fs.pipe_file("bkt/created", b"c", mode="create")
    fs.touch("bkt/touched")


@pytest.fixture
def before(server):
    server.put("bkt/log", b"1")
    server.put("bkt/updated", b"old")
    return contents(server)


@pytest.mark.parametrize("append_mode", ["rewrite", "compose"])
def test_nothing_shows_until_the_end(server, before, append_mode):
    fs = connect(append_mode=append_mode)
    with fs.transaction:
        write_in_every_way(fs)
        assert contents(server) == before

    expected = {"opened": b"text", "log": b"123", "updated": b"Nld", "piped": b"pq", "created": b"c", "touched": b""}
    assert contents(server) == expected
    assert server.stat("bkt/piped")["contentType"] == "a/b"
    assert not temporaries(server)


def test_an_exception_drops_everything(server, fs, before):
    with pytest.raises(KeyError), fs.transaction:
        write_in_every_way(fs)
        fs.pipe("bkt/large", noise(40 * MiB))
        raise KeyError

    assert contents(server) == before
    assert not temporaries(server)
    fs.pipe("bkt/after", b"a")
    assert server.get("bkt/after") == b"a"


def test_an_append_lands_after_what_others_appended_meanwhile(server, fs, before):
    with fs.transaction:
        fs.append("bkt/log", b"ours")
        connect().append("bkt/log", b"theirs")

    assert server.get("bkt/log") == b"1theirsours"


def test_a_buffer_may_be_reused_before_the_end(server, fs):
    buffer = bytearray(b"one")
    with fs.transaction:
        fs.pipe("bkt/a", buffer)
        buffer[:] = b"two"

    assert server.get("bkt/a") == b"one"


def test_a_failed_commit_keeps_the_earlier_files_and_drops_the_later(server, fs, before):
    with pytest.raises(ConflictError), fs.transaction:
        fs.pipe("bkt/first", b"")
        with fs.open("bkt/updated", "r+b") as file:
            file.write(b"N")
        fs.pipe("bkt/last", b"")
        server.put("bkt/updated", b"theirs")

    assert contents(server) == {"first": b"", "log": b"1", "updated": b"theirs"}


def test_a_file_that_failed_is_not_committed_with_the_others(server, fs):
    with fs.transaction:
        with pytest.raises(KeyError), fs.open("bkt/half", "wb") as file:
            file.write(b"ha")
            raise KeyError
        fs.pipe("bkt/whole", b"")

    assert server.names("bkt") == ["whole"]


def test_a_compressed_file_left_open_is_finished(server, fs):
    with fs.transaction:
        file = fs.open("bkt/a.gz", "wt", compression="gzip")
        file.write("text")

    assert gzip.decompress(server.get("bkt/a.gz")) == b"text"


def test_files_opened_by_url_take_part(server):
    with fsspec.filesystem("gs").transaction:
        with fsspec.open("gs://bkt/a", "w") as file:
            file.write("a")
        assert server.names("bkt") == []

    assert server.get("bkt/a") == b"a"


def test_commit_and_discard_by_hand(server, fs):
    files = [fs.open(f"bkt/{name}", "wb", autocommit=False) for name in "ab"]
    for file in files:
        file.write(b"data")
        file.close()
    assert server.names("bkt") == []

    files[0].commit()
    files[1].discard()
    assert contents(server) == {"a": b"data"}
