import gc
import gzip
import io
import json
import zipfile

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stitchfs import ChecksumError, ConflictError, UnknownOutcomeError
from stitchfs.runtime import budget
from stitchfs.testing import Fault
from tests.support import KiB, MiB, connect, eventually, noise, ops, temporaries

BIG = noise(34 * MiB)


def write(fs, path, data, mode="wb", **options):
    with fs.open(path, mode, **options) as file:
        for start in range(0, len(data), MiB):
            file.write(data[start : start + MiB])


def pipe(fs, path, data, **options):
    fs.pipe_file(path, data, **options)


routes = pytest.mark.parametrize("send", [write, pipe])


@routes
def test_a_small_write_is_one_request(fs, server, send):
    send(fs, "bkt/f", b"data")
    assert (ops(server), server.get("bkt/f")) == (["upload"], b"data")
    assert "metadata" not in server.stat("bkt/f")


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("p.html", "text/html"),
        ("P.HTML", "text/html"),
        ("t.csv.gz", "application/gzip"),
        ("a.html?x", None),
        ("a", None),
    ],
)
def test_the_type_follows_the_name_on_every_route(fs, server, tmp_path, name, kind):
    (tmp_path / "local").write_bytes(b"x")
    write(fs, f"bkt/open/{name}", b"x")
    fs.pipe_file(f"bkt/pipe/{name}", b"x")
    fs.put_file(tmp_path / "local", f"bkt/put/{name}")
    fs.pipe_file(f"bkt/parts/{name}", BIG)
    for mode in ("rewrite", "rewrite", "compose"):
        fs.append(f"bkt/append/{name}", b"x", append_mode=mode)
    fs.cp_file(f"bkt/append/{name}", "bkt/copy")
    kinds = {server.stat(f"bkt/{key}")["contentType"] for key in server.names("bkt")}
    assert kinds == {kind or "application/octet-stream"}


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize(
    ("mode", "data", "options"),
    [
        ("wb", b"bad", {}),
        ("w", "bad", {}),
        ("a", "bad", {}),
        ("r+b", b"bad", {}),
        ("w", "bad", {"compression": "gzip"}),
        ("wb", BIG, {}),
        ("wb", BIG, {"parallel_uploads": False}),
    ],
    ids=["binary", "text", "append", "update", "compressed", "parts", "session"],
)
@pytest.mark.parametrize("through", ["fs.open", "fsspec.open"])
def test_an_exception_publishes_nothing(fs, server, error, mode, data, options, through):
    server.put("bkt/ckpt", b"good")
    opener = fs.open if through == "fs.open" else fsspec.open
    with pytest.raises(error, match="mine"), opener("gs://bkt/ckpt", mode, **options) as file:
        file.write(data)
        raise error("mine")
    assert (server.names("bkt"), server.get("bkt/ckpt")) == (["ckpt"], b"good")


def test_pandas_failing_half_way_publishes_nothing(server):
    class Unprintable:
        def __str__(self):
            raise RuntimeError("mine")

    server.put("bkt/t.csv", b"good")
    with pytest.raises(RuntimeError, match="mine"):
        pd.DataFrame({"a": ["x"] * 10 + [Unprintable()]}).to_csv("gs://bkt/t.csv", chunksize=2)
    assert server.get("bkt/t.csv") == b"good"


def test_writing_while_handling_another_exception_publishes(server):
    try:
        raise RuntimeError("earlier")
    except RuntimeError as error:
        with fsspec.open("gs://bkt/report", "w") as file:
            file.write(str(error))
    assert server.get("bkt/report") == b"earlier"


@pytest.mark.parametrize(
    "abandon",
    [
        lambda fs: fs.open("bkt/ckpt", "wb").write(BIG),
        lambda fs: fs.open("bkt/ckpt", "a").write("bad"),
        lambda fs: fs.open("bkt/ckpt", "w", compression="gzip").write("bad"),
        lambda fs: fsspec.open("gs://bkt/ckpt", "a", unclosed="discard").open().write("bad"),
        lambda fs: io.TextIOWrapper(fs.open("bkt/ckpt", "wb")).write("bad"),
    ],
    ids=["parts", "text", "compressed", "fsspec.open", "wrapped"],
)
def test_with_unclosed_discard_collection_publishes_nothing_and_warns(server, abandon):
    fs = connect(unclosed="discard")
    server.put("bkt/ckpt", b"good")
    with pytest.warns(RuntimeWarning, match="gs://bkt/ckpt.* bytes were dropped"):  # noqa: PT031
        abandon(fs)
        gc.collect()
    eventually(lambda: server.names("bkt") == ["ckpt"])
    assert server.get("bkt/ckpt") == b"good"


def test_a_collected_wrapper_leaves_the_file_to_its_owner(fs, server):
    with fs.open("bkt/f", "wb") as file:
        json.dump([1], io.TextIOWrapper(file))
        file.write(b"\n")
    assert server.get("bkt/f") == b"[1]\n"


def test_discard_drops_only_what_came_after_the_last_sync(fs, server):
    file = fs.open("bkt/f", "w")
    file.write("kept")
    file.sync()
    file.write("dropped")
    file.discard()
    assert (file.closed, server.get("bkt/f")) == (True, b"kept")


def test_flush_publishes_nothing_in_mode_w(fs, server):
    with fs.open("bkt/a.zip", "wb") as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("inner", "text")
        file.flush()
        assert server.requests == []
    assert zipfile.ZipFile(fs.open("bkt/a.zip")).read("inner") == b"text"


def test_nothing_new_means_no_request(fs, server):
    with fs.open("bkt/f", "wb", flush_interval=0) as file:
        file.flush()
        file.write(b"x")
        file.flush()
        file.flush()
        file.sync()
    assert ops(server) == ["upload"]


@pytest.mark.parametrize("mode", ["wb", "xb", "ab"])
def test_closing_without_a_write_makes_an_empty_file(fs, server, mode):
    fs.open("bkt/f", mode).close()
    assert server.get("bkt/f") == b""


def test_background_flushes_are_merged(fs, server):
    with fs.open("bkt/log", "ab", flush_interval=3600) as file:
        file.write(b"first\n")
        file.flush()
        eventually(lambda: server.names("bkt") == ["log"])
        for _ in range(100):
            file.write(b"more\n")
            file.flush()
        assert server.get("bkt/log") == b"first\n"
    assert server.get("bkt/log") == b"first\n" + b"more\n" * 100
    assert ops(server).count("upload") == 2


def test_an_exception_keeps_what_was_flushed_to_the_background(fs, server):
    with pytest.raises(RuntimeError), fs.open("bkt/log", "wb", flush_interval=3600) as file:
        for piece in (b"a", b"b"):
            file.write(piece)
            file.flush()
        file.write(b"c")
        raise RuntimeError
    assert server.get("bkt/log") == b"ab"


def test_a_background_failure_is_raised_by_the_next_call_and_loses_nothing(fs, server):
    server.inject(Fault("status", op="upload", status=403))
    with fs.open("bkt/log", "ab", flush_interval=0.01) as file:
        file.write(b"a")
        file.flush()
        with pytest.raises(PermissionError):
            eventually(lambda: file.write(b""))
        file.write(b"b")
    assert server.get("bkt/log") == b"ab"


@pytest.mark.parametrize(
    ("mode", "size", "options", "op"),
    [
        ("wb", 10, {}, "upload"),
        ("wb", 20 * MiB, {}, "compose"),
        ("wb", 20 * MiB, {"parallel_uploads": False}, "upload_chunk"),
        ("ab", 10, {}, "upload"),
        ("ab", 20 * MiB, {"append_mode": "compose"}, "upload"),
        ("ab", 10, {"append_mode": "compose"}, "compose"),
    ],
)
@pytest.mark.parametrize("fault", [{"status": 403}, {"status": 503}, {"kind": "reset"}], ids=["403", "503", "reset"])
def test_a_failed_sync_keeps_its_bytes(server, mode, size, options, op, fault):
    server.put("bkt/f", b"")
    with connect(speed=10, timeout=10).open("bkt/f", mode, **options) as file:
        file.write(BIG[:size])
        server.inject(Fault(**{"kind": "status", **fault}, op=op, times=None))
        with pytest.raises(OSError, match="gs://bkt/f"):
            file.sync()
        assert server.get("bkt/f") == b""
        server.clear_faults()
        file.write(b"end")
    assert (server.names("bkt"), server.get("bkt/f") == BIG[:size] + b"end") == (["f"], True)


def test_a_file_whose_write_failed_is_never_published(fs, server):
    server.inject(Fault("status", op="upload_chunk", status=403))
    file = fs.open("bkt/f", "wb", parallel_uploads=False)
    with pytest.raises(PermissionError):
        file.write(BIG)
    with pytest.raises(OSError, match="earlier write failed"):
        file.close()
    assert server.names("bkt") == []


@pytest.mark.parametrize("size", [1, 20 * MiB])
@pytest.mark.parametrize("parallel", [True, False])
def test_x_fails_at_open_and_again_at_commit(fs, server, size, parallel):
    file = fs.open("bkt/f", "xb", parallel_uploads=parallel)
    file.write(BIG[:size])
    server.put("bkt/f", b"theirs")
    with pytest.raises(FileExistsError, match="gs://bkt/f"):
        file.close()
    with pytest.raises(FileExistsError):
        fs.open("bkt/f", "xb")
    assert (server.names("bkt"), server.get("bkt/f")) == (["f"], b"theirs")


@pytest.mark.parametrize(("signs", "error"), [(True, FileExistsError), (False, UnknownOutcomeError)])
def test_a_rival_with_the_same_bytes_is_not_taken_for_our_own_create(fs, server, signs, error):
    server.inject(Fault("reset", op="upload"))
    theirs = {"stitchfs-commits": "0:w0123456789a"} if signs else {}  # without it, they may have replaced ours
    server.before("upload", lambda: server.put("bkt/lock", b"locked", metadata=theirs))
    with pytest.raises(error):
        fs.pipe_file("bkt/lock", b"locked", mode="create")


def test_a_second_sync_never_lands_on_a_strangers_object(fs, server):
    file = fs.open("bkt/f", "wb")
    file.write(b"first half")
    file.sync()
    fs.append("bkt/f", b"+")
    file.write(b"middle")
    file.sync()
    assert server.get("bkt/f") == b"first half+middle"
    server.put("bkt/f", b"a stranger's, and rather longer")
    file.write(b"second half")
    with pytest.raises(ConflictError):
        file.close()
    assert server.get("bkt/f") == b"a stranger's, and rather longer"


@routes
@pytest.mark.parametrize(("size", "parallel"), [(10, True), (20 * MiB, True), (20 * MiB, False)])
def test_a_damaged_upload_never_commits(server, send, size, parallel):
    server.put("bkt/f", b"old")
    server.inject(Fault("flip", times=None, after=5))
    with pytest.raises(ChecksumError, match="gs://bkt/f"):
        send(connect(speed=5), "bkt/f", BIG[:size], parallel_uploads=parallel)
    assert (server.names("bkt"), server.get("bkt/f")) == (["f"], b"old")


@routes
@pytest.mark.parametrize(
    ("bucket", "composed"),
    [
        ({}, True),
        ({"versioning": {"enabled": True}}, True),
        ({"storageClass": "NEARLINE"}, False),
        ({"retentionPolicy": {"retentionPeriod": "60"}}, False),
        ({"defaultEventBasedHold": True}, False),
    ],
)
def test_parts_are_used_only_where_they_are_free_to_delete(fs, server, send, bucket, composed):
    server.create_bucket("other", **bucket)
    send(fs, "other/f", BIG, metadata={"k": "v"})
    assert ("compose" in ops(server), "start_upload" in ops(server)) == (composed, not composed)
    assert (server.get("other/f") == BIG, server.stat("other/f")["metadata"]) == (True, {"k": "v"})
    assert len(fs.find("other/.stitchfs-tmp", versions=True)) == 0


def test_a_spent_budget_means_small_parts_and_many_of_them(fs, server, monkeypatch):
    monkeypatch.setattr(budget, "TOTAL", 2 * MiB)
    write(fs, "bkt/f", BIG)
    assert ops(server).count("upload") > 32
    assert (server.get("bkt/f") == BIG, temporaries(server)) == (True, [])
    assert fs.open("bkt/f").read(len(BIG) - 1) == BIG[:-1]


@routes
def test_a_session_goes_on_from_the_offset_that_the_service_reports(fs, server, send):
    server.inject(Fault("partial", after=300 * KiB))
    send(fs, "bkt/f", BIG, parallel_uploads=False)
    assert server.requests[2].headers["Content-Range"].startswith(f"bytes {256 * KiB}-")
    assert server.get("bkt/f") == BIG


def test_a_buffer_may_be_reused_once_write_returns(fs, server):
    buffer = np.zeros((512, 1024), "u2")
    with fs.open("bkt/f", "wb") as file:
        for value in range(20):
            buffer[:] = value
            assert file.write(buffer) == MiB
    assert server.get("bkt/f") == np.repeat(np.arange(20, dtype="u2"), 512 * 1024).tobytes()


def test_compressed_files_are_published_and_can_be_appended_to(fs, server):
    for mode, text in (("w", "one"), ("a", "two")):
        with fs.open("bkt/t.gz", mode, compression="infer") as file:
            file.write(text)
    assert gzip.decompress(server.get("bkt/t.gz")) == b"onetwo"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_appended_text_has_no_second_byte_order_mark(fs, server, encoding):
    for text in ("a\n", "b\n"):
        with fsspec.open("gs://bkt/t.csv", "a", encoding=encoding) as file:
            file.write(text)
    assert server.get("bkt/t.csv") == "a\nb\n".encode(encoding)


def overwrite_in_place(fs, data):
    with fs.open("bkt/k", "w+b") as file:
        file.write(data)


def copy_a_busy_log(fs, data):
    for _ in range(41):
        fs.append("bkt/log", data)
    fs.copy("bkt/log", "bkt/k")


@pytest.mark.parametrize("data", [b"z", b"zzzzzz"])
@pytest.mark.parametrize(
    "replace",
    [
        lambda fs, data: fs.pipe("bkt/k", data, if_generation_match=fs.info("bkt/k")["generation"]),
        overwrite_in_place,
        copy_a_busy_log,
    ],
)
def test_a_commit_list_does_not_pass_a_replacement_off_as_an_append(fs, server, replace, data):
    file = fs.open("bkt/k", "wb")
    file.write(b"AAAA")
    file.sync()
    replace(fs, data)
    theirs = server.get("bkt/k")
    file.write(b"BBBB")
    with pytest.raises(ConflictError):
        file.close()
    assert server.get("bkt/k") == theirs


@pytest.mark.parametrize("mode", ["rewrite", "compose"])
def test_a_second_sync_follows_others_appends_however_short_the_commit_list(fs, server, mode):
    with fs.open("bkt/k", "wb", metadata={"m": "x" * 8100}, append_mode=mode) as file:
        file.write(b"A")
        file.sync()
        for _ in range(5):
            fs.append("bkt/k", b"-")
        server.before("download", lambda: connect().append("bkt/k", b"+"))
        file.write(b"B")
    assert server.get("bkt/k") == b"A-----+B"


@pytest.mark.parametrize("size", [MiB + 1, 9 * MiB])
def test_large_flushes_merge_too(fs, server, size):
    records = [noise(size, seed) for seed in range(3)]
    with fs.open("bkt/k", "ab", flush_interval=60, append_mode="compose") as file:
        file.write(b"first")
        file.flush()
        eventually(lambda: file.generation)
        for record in [*records, b"last"]:
            file.write(record)
            file.flush()
    assert server.get("bkt/k") == b"first" + b"".join(records) + b"last"
    assert fs.metrics["appends_by_compose"] == 1


def test_an_exception_in_a_parquet_writer_publishes_nothing(fs, server):
    server.put("bkt/k", b"good")
    table = pa.table({"a": [1]})
    with pytest.raises(KeyError), pq.ParquetWriter("bkt/k", table.schema, filesystem=fs) as writer:
        writer.write_table(table)
        raise KeyError
    assert server.get("bkt/k") == b"good"


def test_a_compressed_file_says_why_it_cannot_sync(fs, server):
    with fs.open("bkt/k", "wt", compression="gzip") as file:
        file.write("text")
        with pytest.raises(io.UnsupportedOperation, match="closed"):
            file.sync()
    assert gzip.decompress(server.get("bkt/k")) == b"text"


@pytest.mark.parametrize(
    "option", [{"acl": ["x"]}, {"kms_key_name": 5}, {"storage_class": "cold"}, {"custom_time": "junk"}]
)
def test_a_bad_field_is_refused_before_any_request(fs, server, option):
    with pytest.raises((TypeError, ValueError), match=next(iter(option))):
        fs.pipe("bkt/k", b"", **option)
    assert ops(server) == []


def test_others_appends_between_two_syncs_are_not_downloaded(fs, server):
    with fs.open("bkt/k", "wb", append_mode="compose") as file:
        file.write(b"A")
        file.sync()
        fs.append("bkt/k", b"-", append_mode="compose")
        file.write(b"B")
    assert "download" not in ops(server)
    assert server.get("bkt/k") == b"A-B"


def test_a_file_that_was_synced_empty_notices_its_replacement(fs, server):
    file = fs.open("bkt/k", "wb")
    file.sync()
    server.put("bkt/k", b"foreign")
    fs.append("bkt/k", b"+")
    file.write(b"mine")
    with pytest.raises(ConflictError):
        file.close()
    assert server.get("bkt/k") == b"foreign+"
