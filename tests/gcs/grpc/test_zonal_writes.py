"""Writing to a zonal bucket: finding out that it is one, replacing atomically, and appending natively."""

import asyncio
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import stitchfs
from stitchfs import ConflictError, UnknownOutcomeError
from stitchfs.gcs.grpc.writer import ObjectWriter
from stitchfs.gcs.resources import Attempts, Destination
from stitchfs.http.payload import Payload
from stitchfs.paths import ObjectPath
from stitchfs.runtime.tasks import block_on
from stitchfs.runtime.threads import in_background
from stitchfs.testing import Fault
from tests.support import MiB, connect, eventually, noise, ops, temporaries


def is_finalized(server, path):
    return "timeFinalized" in server.stat(path)


def test_an_ordinary_bucket_pays_nothing_to_be_told_apart(fs, server):
    fs.pipe_file("std/f", b"1")
    fs.cp_file("std/f", "std/g")
    assert ops(server) == ["upload", "rewrite"]


def test_one_refusal_tells_the_kind_to_a_role_that_cannot_ask(server):
    server.grant("ya29.t", ["storage.objects.create", "storage.objects.get", "storage.objects.delete"])
    fs = connect(token="ya29.t")
    fs.pipe_file("bkt/f", b"1")
    assert ops(server)[0] == "upload"
    server.requests.clear()
    fs.pipe_file("bkt/f", b"2")
    assert ops(server) == ["open_write", "finish_write", "move"]
    assert server.get("bkt/f") == b"2"


def test_a_refusal_in_other_words_is_settled_by_the_layout(fs, server):
    server.inject(Fault("status", op="upload", status=400, message="Not here."))
    fs.pipe_file("bkt/f", b"1")
    assert "storage_layout" in ops(server)
    assert server.get("bkt/f") == b"1"


def test_an_overwrite_is_unseen_until_it_is_whole(fs, server):
    server.put("bkt/f", b"old")
    with pytest.raises(KeyError), fs.open("bkt/f", "wb") as file:
        file.write(noise(33 * MiB))
        assert temporaries(server)
        assert fs.cat_file("bkt/f") == b"old"
        raise KeyError
    assert (server.names("bkt"), server.get("bkt/f")) == (["f"], b"old")


def test_an_upload_that_is_always_damaged_leaves_the_old_object(server):
    server.put("bkt/f", b"old")
    server.inject(Fault("flip", op="finish_write", times=None))
    with pytest.raises(stitchfs.ChecksumError, match="gs://bkt/f"):
        connect(speed=20).pipe_file("bkt/f", b"new")
    assert (server.names("bkt"), server.get("bkt/f")) == (["f"], b"old")


def test_an_upload_has_its_fields_and_is_finalised(fs, server):
    fs.pipe_file("bkt/f.csv", b"1", metadata={"k": "v"}, fixed_key_metadata={"cache_control": "no-store"})
    stored = server.stat("bkt/f.csv")
    assert (stored["contentType"], stored["metadata"], stored["cacheControl"]) == ("text/csv", {"k": "v"}, "no-store")
    assert is_finalized(server, "bkt/f.csv")


def test_a_customer_supplied_key_is_refused_rather_than_dropped(server):
    with pytest.raises(OSError, match="customer-supplied key"):
        connect(encryption_key="A" * 43 + "=").pipe_file("bkt/f", b"secret")
    server.put("bkt/log", b"0", finalized=False)
    with pytest.raises(OSError, match="cannot apply another key"):
        connect(encryption_key="A" * 43 + "=").append("bkt/log", b"secret")
    assert (server.names("bkt"), server.get("bkt/log")) == (["log"], b"0")


def test_a_bucket_that_is_made_again_can_be_of_the_other_kind(fs, server):
    fs.pipe_file("bkt/f", b"1")
    fs.rm("bkt/f")
    fs.rmdir("bkt")
    fs.mkdir("bkt")
    fs.pipe_file("bkt/f", b"2")
    assert server.get("bkt/f") == b"2"


@pytest.mark.parametrize("mode", ["rewrite", "compose", "auto", "group"])
def test_each_flush_is_one_message_and_keeps_the_generation(fs, server, mode):
    generation = server.put("bkt/log", b"0", finalized=False)["generation"]
    with fs.open("bkt/log", "ab", append_mode=mode) as file:
        file.write(b"1")
        file.flush()
        server.requests.clear()
        for record in (b"2", b"3"):
            file.write(record)
            file.flush()
            assert server.get("bkt/log").endswith(record)
        assert [op for op in ops(server) if op != "close_write"] == ["write", "write"]
    assert (server.get("bkt/log"), server.stat("bkt/log")["generation"]) == (b"0123", generation)
    assert fs.metrics["appends_by_native"] == 3


def test_a_finalised_object_is_rebuilt_once(fs, server):
    server.put("bkt/log", b"0", metadata={"k": "v"})
    fs.append("bkt/log", b"1")
    generation = server.stat("bkt/log")["generation"]
    fs.append("bkt/log", b"2")
    assert (server.get("bkt/log"), server.stat("bkt/log")["generation"]) == (b"012", generation)
    assert fs.info("bkt/log")["metadata"] == {"k": "v"}


def test_a_native_append_sets_given_fields_and_refreshes_times(fs, server):
    server.put("bkt/log", b"0", finalized=False, metadata={"goog-reserved-file-mtime": "5", "k": "v"})
    fs.append("bkt/log", b"1", content_type="text/x-log")
    stored = server.stat("bkt/log")
    assert (stored["contentType"], stored["metadata"]["k"]) == ("text/x-log", "v")
    assert int(stored["metadata"]["goog-reserved-file-mtime"]) > 5


@pytest.fixture
def log(server):
    """A handle that has become the writer of `bkt/log`, which holds b"01"."""
    server.put("bkt/log", b"0", finalized=False)
    file = connect(speed=20, timeout=40).open("bkt/log", "ab")
    file.write(b"1")
    file.flush()
    yield file
    file.discard()


def test_a_fenced_writer_is_told_and_can_take_the_object_back(fs, server, log):
    fs.append("bkt/log", b"record B")
    log.write(b"record A")
    with pytest.raises(ConflictError, match=r"Nothing was appended.*gs://bkt/log"):
        log.flush()
    assert server.get("bkt/log") == b"01record B"
    log.flush()
    assert server.get("bkt/log") == b"01record Brecord A"


@pytest.mark.parametrize(
    ("fault", "arrived", "error"),
    [
        ("drop_reply", b"AAAA", UnknownOutcomeError),
        ("partial", b"AA", UnknownOutcomeError),
        ("reset", b"", ConflictError),
    ],
)
def test_a_writer_that_is_fenced_after_a_break_never_guesses(server, log, fault, arrived, error):
    server.inject(Fault(fault, op="write"))
    server.before("open_write", lambda: connect(timeout=50).append("bkt/log", b"BBBB"))
    log.write(b"AAAA")
    with pytest.raises(error):
        log.flush()
    if error is UnknownOutcomeError:
        with pytest.raises(error):
            log.flush()
    assert server.get("bkt/log") == b"01" + arrived + b"BBBB"


@pytest.mark.parametrize("change", ["replaced", "deleted"])
def test_a_writer_whose_object_has_gone_is_told(server, log, change):
    server.put("bkt/log", b"new") if change == "replaced" else server.delete("bkt/log")
    log.write(b"2")
    with pytest.raises(ConflictError):
        log.flush()
    log.flush()
    assert server.get("bkt/log") == (b"new2" if change == "replaced" else b"2")


def test_a_flush_that_timed_out_goes_on_from_what_arrived(server, log):
    server.inject(Fault("partial", op="write"))
    server.inject(Fault("status", op="open_write", times=None))
    log.write(b"abcd")
    with pytest.raises(UnknownOutcomeError):
        log.flush()
    assert server.get("bkt/log") == b"01ab"
    server.clear_faults()
    log.write(b"ef")
    log.flush()
    assert server.get("bkt/log") == b"01abcdef"


def test_a_broken_stream_resumes_rather_than_takes_over(server, log):
    server.inject(Fault("reset", op="write"))
    server.requests.clear()
    log.write(b"2")
    log.flush()
    assert [request.query["mode"] for request in server.requests if request.op == "open_write"] == ["resume"]


def test_bytes_that_a_resumed_writer_never_sent_are_not_taken_for_its_own(server):
    """Should the service let a superseded handle resume, it would skip our first bytes without a word."""
    generation = int(server.put("bkt/log", b"0", finalized=False)["generation"])
    to, client = Destination(ObjectPath("bkt", "log", generation)), connect()._store.client
    ours, theirs = ObjectWriter(client, to), ObjectWriter(client, to)
    block_on(ours.write(Payload(), 0))
    ours.close()
    theirs._handle = ours._handle
    block_on(theirs.write(Payload([b"B"]), 1))
    with pytest.raises(ConflictError):
        block_on(ours.write(Payload([b"AAAA"]), 1, Attempts()))
    assert server.get("bkt/log") == b"0B"


@pytest.mark.parametrize(("source", "target"), [("bkt/log", "std/log"), ("bkt/l*", "std/")])
def test_bytes_appended_during_a_move_are_not_deleted_with_the_source(fs, server, log, source, target):
    server.before("upload", lambda: (log.write(b"2"), log.flush()))
    with pytest.raises(ConflictError, match="appended to since"):
        fs.mv(source, target)
    log.write(b"3")
    log.flush()
    assert server.get("bkt/log") == b"0123"


def test_an_update_in_place_does_not_undo_an_append(fs, server, log):
    file = fs.open("bkt/log", "r+b")
    file.write(b"x")
    log.write(b"2")
    log.flush()
    with pytest.raises(ConflictError):
        file.close()
    assert server.get("bkt/log") == b"012"
    with fs.open("bkt/log", "r+b") as file:
        file.write(b"x")
    assert server.get("bkt/log") == b"x12"


@pytest.mark.parametrize(("source", "target"), [("bkt/a", "bkt/b"), ("bkt/a", "std/b"), ("std/a", "bkt/b")])
def test_a_large_copy_keeps_bytes_and_fields(fs, server, source, target):
    server.put(source, data := noise(17 * MiB), contentType="text/x-a", metadata={"k": "v"})
    fs.cp_file(source, target)
    assert server.get(target) == data
    assert (server.stat(target)["contentType"], server.stat(target)["metadata"]) == ("text/x-a", {"k": "v"})
    assert temporaries(server) == []


def test_vouching_for_parallel_uploads_does_no_harm(server):
    server.grant("ya29.t", "roles/storage.objectUser")
    connect(token="ya29.t", parallel_uploads="always").pipe_file("bkt/f", data := noise(17 * MiB))
    assert (server.names("bkt"), server.get("bkt/f")) == (["f"], data)


def test_a_transaction_publishes_at_its_end_or_not_at_all(fs, server):
    server.put("bkt/log", b"0", finalized=False)

    def write(fail):
        with fs.transaction:
            for path, mode in (("bkt/log", "ab"), ("bkt/new", "wb")):
                with fs.open(path, mode) as file:
                    file.write(b"1")
            assert (server.names("bkt"), server.get("bkt/log")) == (["log"], b"0")
            if fail:
                raise KeyError

    with pytest.raises(KeyError):
        write(fail=True)
    write(fail=False)
    assert (server.get("bkt/log"), server.get("bkt/new")) == (b"01", b"1")


def test_threads_that_append_together_do_not_fence_each_other(fs, server):
    records = [b"%02d\n" % number for number in range(40)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda record: fs.append("bkt/log", record), records))
    assert sorted(server.get("bkt/log").splitlines(keepends=True)) == records


def test_a_refused_move_names_the_users_path(fs, server):
    server.inject(Fault("status", op="move", status=403))
    with pytest.raises(PermissionError, match="'gs://bkt/f'"):
        fs.pipe_file("bkt/f", b"1")
    assert server.names("bkt") == []


def test_the_coroutines(fs, server):
    async def main():
        await asyncio.gather(*(fs._pipe_file(f"bkt/{number}", b"%d" % number) for number in range(20)))
        return await asyncio.gather(*(fs._cat_file(f"bkt/{number}") for number in range(20)))

    assert asyncio.run(main()) == [b"%d" % number for number in range(20)]


def test_the_log_handler(server):
    handler, logger = stitchfs.LogHandler("gs://bkt/app.log"), logging.Logger("zonal")
    logger.addHandler(handler)
    for number in range(3):
        logger.warning("line %d", number)
        handler.flush()
    handler.close()
    assert server.get("bkt/app.log") == b"line 0\nline 1\nline 2\n"


def test_a_shared_commit_closes_its_stream_though_its_first_caller_has_gone(fs, server):
    async def cancel_the_first():
        tasks = [asyncio.ensure_future(fs._append("bkt/log", letter)) for letter in (b"a", b"b")]
        await asyncio.sleep(0)
        released.set()
        await asyncio.to_thread(looking.wait, 20)
        tasks[0].cancel()
        await asyncio.wait(tasks[:1])
        cancelled.set()
        await tasks[1]

    async def hold_up():  # so that both are in one batch
        released.wait(20)

    released, looking, cancelled = threading.Event(), threading.Event(), threading.Event()
    server.put("bkt/log", b"0", finalized=False)
    fs.info("bkt/log")
    server.before("stat", lambda: (looking.set(), cancelled.wait(20)))
    in_background(hold_up)
    asyncio.run(cancel_the_first())
    assert server.get("bkt/log") == b"0ab"
    eventually(lambda: "close_write" in ops(server), 5)
