import asyncio
import contextvars
import gzip
import io
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import fsspec
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet
import pytest

from stitchfs import ConflictError
from tests.platforms import posix_only
from tests.support import MiB, connect, noise, python, temporaries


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


# Whose transaction it is


def on_another_thread(call, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call, *args).result()


def test_another_threads_file_stays_when_the_transaction_fails(server, fs):
    with pytest.raises(KeyError), fs.transaction:
        fs.pipe("bkt/ours", b"")
        on_another_thread(fs.write_text, "bkt/theirs", "kept")
        assert server.names("bkt") == ["theirs"]
        raise KeyError

    assert contents(server) == {"theirs": b"kept"}


def test_another_threads_transaction_ends_by_itself(server, fs):
    def theirs():
        with fs.transaction:
            fs.pipe("bkt/theirs", b"")

    with fs.transaction:
        fs.pipe("bkt/before", b"")
        on_another_thread(theirs)
        fs.pipe("bkt/after", b"")
        assert server.names("bkt") == ["theirs"]

    assert server.names("bkt") == ["after", "before", "theirs"]


def test_a_thread_joins_with_the_callers_context_or_its_open_file(server, fs):
    with fs.transaction:
        on_another_thread(contextvars.copy_context().run, fs.pipe, "bkt/a", b"a")
        file = fs.open("bkt/b", "wb")
        on_another_thread(lambda: (file.write(b"b"), file.close()))
        assert server.names("bkt") == []

    assert contents(server) == {"a": b"a", "b": b"b"}


def test_pyarrow_takes_part_only_where_it_opens_files_on_the_callers_thread(server, fs):
    table = pa.table({"n": [1]})
    with pytest.raises(KeyError), fs.transaction:
        pa.parquet.write_table(table, "bkt/table.parquet", filesystem=fs)
        pa.dataset.write_dataset(table, "bkt/dataset", format="parquet", filesystem=fs)
        raise KeyError

    assert fs.find("bkt") == ["bkt/dataset/part-0.parquet"]


def test_coroutines_see_their_own_tasks_transaction(server, fs):
    async def write(name):
        with fs.transaction:
            await asyncio.gather(fs._pipe_file(f"bkt/{name}-1", b""), fs._pipe({f"bkt/{name}-2": b""}))
            async with await fs.open_async(f"bkt/{name}-3", "wb"):
                await fs._mv(f"bkt/{name}-1", f"bkt/{name}-4")
            await together.wait()
            assert server.names("bkt") == []
            await together.wait()
            if name == "failing":
                raise KeyError

    async def main():
        return await asyncio.gather(write("good"), write("failing"), return_exceptions=True)

    together = asyncio.Barrier(2)
    assert list(map(type, asyncio.run(main()))) == [type(None), KeyError]
    assert server.names("bkt") == ["good-2", "good-3", "good-4"]


@pytest.mark.parametrize("commit", [True, False])
def test_a_task_that_outlives_a_failed_transaction_publishes_nothing(server, fs, commit):
    server.put("bkt/a", b"a")

    async def main():
        fs.start_transaction()
        late = asyncio.gather(fs._pipe_file("bkt/late", b""), fs._cat("bkt/a"), return_exceptions=True)
        fs.transaction.complete(commit)
        return await late

    written, read = asyncio.run(main())
    assert (read, type(written)) == (b"a", type(None) if commit else io.UnsupportedOperation)
    assert ("late" in server.names("bkt")) == commit


@posix_only("fork")
def test_a_forked_child_writes_for_itself(server):
    python("""
        import fsspec, os, sys
        fs = fsspec.filesystem("gs")
        with fs.transaction:
            fs.touch("bkt/parent", truncate=False)
            if os.fork() == 0:
                fs.pipe("bkt/child", b"")
                sys.exit(0)
            os.wait()
            assert fs.ls("bkt") == ["bkt/child"]
    """)
    assert server.names("bkt") == ["child", "parent"]


@pytest.mark.parametrize(
    ("failing", "expected"), [(None, ["a", "b", "c"]), ("inner", ["a", "c"]), ("outer", [])], ids=str
)
def test_transactions_nest(server, fs, failing, expected):
    with suppress(KeyError), fs.transaction:
        fs.pipe("bkt/a", b"")
        with suppress(KeyError), fs.transaction:
            fs.pipe("bkt/b", b"")
            if failing == "inner":
                raise KeyError
        fs.pipe("bkt/c", b"")
        assert server.names("bkt") == []
        if failing == "outer":
            raise KeyError

    assert server.names("bkt") == expected


def test_fsspecs_other_ways_to_begin_and_end(server, fs):
    fs.start_transaction()
    fs.pipe("bkt/a", b"")
    assert (len(fs.transaction.files), server.names("bkt")) == (1, [])
    with pytest.raises(OSError, match="No transaction to commit"):
        on_another_thread(fs.end_transaction)
    fs.end_transaction()
    with fs.start_transaction():
        fs.pipe("bkt/b", b"")
    with fs.transaction as transaction:
        fs.pipe("bkt/dropped", b"")
        transaction.complete(commit=False)
    fs.pipe("bkt/c", b"")

    assert server.names("bkt") == ["a", "b", "c"]


@pytest.mark.parametrize(("status", "expected"), [(1, [])])
def test_an_exit_commits_only_with_success(server, fs, status, expected):
    with pytest.raises(SystemExit), fs.transaction:
        fs.pipe("bkt/a", b"")
        raise SystemExit(status)

    assert server.names("bkt") == expected


# Whatever changes a bucket

DEFERRED = {
    "rm": (lambda fs: fs.rm("bkt/d", recursive=True), {}),
    "rm of a pattern": (lambda fs: fs.rm(iter(["bkt/*/a"])), {}),
    "rm_file": (lambda fs: fs.rm_file("bkt/d/a"), {}),
    "mv": (lambda fs: fs.mv("bkt/d", "bkt/e", recursive=True), {"e/a": b"a"}),
    "mv_file": (lambda fs: fs.mv_file("bkt/d/a", "bkt/e"), {"e": b"a"}),
    "copy": (lambda fs: fs.copy("bkt/d/a", "bkt/e"), {"d/a": b"a", "e": b"a"}),
    "cp_file": (lambda fs: fs.cp_file("bkt/d/a", "bkt/e"), {"d/a": b"a", "e": b"a"}),
    "merge": (lambda fs: fs.merge("bkt/e", ["bkt/d/a"] * 2), {"d/a": b"a", "e": b"aa"}),
    "put": (lambda fs: fs.put("local", "bkt/d/a"), {"d/a": b"local"}),
    "put_file": (lambda fs: fs.put_file("local", "bkt/d/a"), {"d/a": b"local"}),
    "touch": (lambda fs: fs.touch("bkt/e", truncate=False), {"d/a": b"a", "e": b""}),
    "marker": (lambda fs: fs.pipe("bkt/e/", b""), {"d/a": b"a", "e/": b""}),
    "mkdir": (lambda fs: fs.mkdir("bkt/e"), {"d/a": b"a", "e/": b""}),
    "makedirs and rmdir": (lambda fs: (fs.makedirs("bkt/e"), fs.rmdir("bkt/e")), {"d/a": b"a"}),
}


@pytest.fixture
def local(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "local").write_bytes(b"local")
    return tmp_path / "local"


@pytest.mark.parametrize(("call", "expected"), DEFERRED.values(), ids=DEFERRED)
def test_every_change_waits_for_the_end(server, fs, local, call, expected):
    server.put("bkt/d/a", b"a")
    with pytest.raises(KeyError), fs.transaction:
        call(fs)
        raise KeyError
    with fs.transaction:
        call(fs)
        assert {request.method for request in server.requests} <= {"GET"}

    assert contents(server) == expected


@pytest.mark.parametrize(
    "call",
    [
        lambda fs: fs.setxattrs("bkt/a", colour="red"),
        lambda fs: fs.restore("bkt/a"),
        lambda fs: fs.sweep("bkt"),
        lambda fs: fs.mkdir("new-bucket"),
        lambda fs: fs.rmdir("bkt"),
        lambda fs: fs.make_bucket_requester_pays("bkt"),
    ],
)
def test_what_cannot_wait_is_refused(server, fs, call):
    with fs.transaction, pytest.raises(io.UnsupportedOperation, match="before or after"):
        call(fs)
    assert not server.requests


def test_changes_are_made_in_order(server, fs, local):
    for name in ("tmp", "old", "d/stale"):
        server.put(f"bkt/{name}", b"stale")
    with fs.transaction:
        fs.pipe("bkt/tmp", b"new")
        fs.mv("bkt/tmp", "bkt/final")
        fs.rm(["bkt/old", "bkt/d"], recursive=True)
        fs.append("bkt/old", b"again")
        fs.pipe("bkt/d/fresh", b"fresh")
        fs.get("bkt/tmp", local)
        assert local.read_bytes() == b"stale"

    assert contents(server) == {"final": b"new", "old": b"again", "d/fresh": b"fresh"}


@pytest.mark.parametrize("name", ["rm", "rm of a pattern", "rm_file", "mv", "mv_file", "copy", "put", "put_file"])
def test_a_deferred_call_never_takes_what_was_written_after_it(server, fs, local, name):
    server.put("bkt/d/a", b"a")
    with pytest.raises(ConflictError, match="Changed after the transaction deferred"), fs.transaction:
        fs.pipe("bkt/first", b"")
        DEFERRED[name][0](fs)
        on_another_thread(fs.pipe, "bkt/d/a", b"a worker's")
        local.write_bytes(b"reused for something else")

    assert contents(server) == {"d/a": b"a worker's"}
