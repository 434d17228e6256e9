"""Interrupting a large transfer, and running it again."""

import hashlib
import json
import os
import signal
import stat

import pytest

from stitchfs.testing import Fault
from tests.platforms import KILLED, WINDOWS, posix_only
from tests.support import MiB, eventually, noise, ops, temporaries
from tests.transfer.trees import contents, numbered, read_tree, seed, write_tree

DATA = noise(40 * MiB)
DOWN, UP = ("cp", "gs://bkt/big", "."), ("cp", "big", "gs://bkt/")
STOPS = [(signal.SIGINT, 130), KILLED]


def recorded(stitchfs):
    lines = [line for path in stitchfs.resume_files() for line in path.read_text().splitlines() if line.endswith("}")]
    return [json.loads(line) for line in lines]


def stop(process, server, number=signal.SIGINT, status=130):
    process.send_signal(number)
    assert process.wait(20) == status
    errors = process.stderr.read()
    assert b"Traceback" not in errors
    server.clear_faults()
    server.requests.clear()
    return errors


def half_a_download(stitchfs, server):
    server.put("bkt/big", DATA)
    server.inject(Fault("stall", op="download", skip=9, times=None))
    process = stitchfs.start(*DOWN)
    eventually(lambda: len(recorded(stitchfs)) > 8)
    return process


def half_an_upload(stitchfs, server, here):
    write_tree(here, {"big": DATA})
    server.inject(Fault("stall", op="upload", skip=3, times=None))
    process = stitchfs.start(*UP)
    eventually(lambda: len(temporaries(server)) == 3)
    return process


def half_a_session(stitchfs, server, here):
    write_tree(here, {"big": DATA})
    server.inject(Fault("stall", op="upload_chunk", skip=2, times=None))
    process = stitchfs.start(*UP, "--storage-class", "nearline")
    eventually(lambda: ops(server).count("upload_chunk") == 3)
    return process


def test_the_slices_of_a_download_do_not_wait_for_its_checksum(stitchfs, server, here):
    server.put("bkt/big", DATA)
    server.inject(Fault("stall", op="stat", times=None))
    process = stitchfs.start(*DOWN)
    eventually(lambda: ops(server).count("download") > 2)
    assert not (here / "big").exists()
    stop(process, server)


def test_a_download_that_can_be_resumed_is_verified(stitchfs, server, here):
    server.put("bkt/big", DATA)
    server.inject(Fault("flip", op="download", times=None))
    assert "CRC32C" in stitchfs(*DOWN, status=1).err
    assert (read_tree(here), stitchfs.resume_files()) == ({}, [])


@pytest.mark.parametrize(("number", "status"), STOPS)
def test_a_download_goes_on(stitchfs, server, here, number, status):
    errors = stop(half_a_download(stitchfs, server), server, number, status)
    assert (b"Run the same command again" in errors) == (number == signal.SIGINT)
    assert not (here / "big").exists()
    stitchfs(*DOWN)
    fetched = [request for request in server.requests if request.op == "download"][1:]  # the first learns the size
    assert sum(request.bytes_out for request in fetched) <= 24 * MiB
    assert (read_tree(here) == {"big": DATA}, stitchfs.resume_files()) == (True, [])


@pytest.mark.parametrize(("number", "status"), STOPS)
def test_an_upload_in_parts_goes_on(stitchfs, server, here, number, status):
    stop(half_an_upload(stitchfs, server, here), server, number, status)
    assert "big" not in server.names("bkt")
    stitchfs(*UP)
    assert ops(server).count("upload") == 2
    assert (contents(server) == {"big": DATA}, stitchfs.resume_files()) == (True, [])


def test_an_upload_that_is_resumed_for_weeks_keeps_its_parts_from_sweeps(stitchfs, server, here):
    stop(half_an_upload(stitchfs, server, here), server)
    (began,) = [record for record in recorded(stitchfs) if "began" in record]
    file, weeks = stitchfs.resume_files()[0], 2 * 7 * 86400
    file.write_text(file.read_text().replace(json.dumps(began), json.dumps({"began": began["began"] - weeks})))
    server.advance(weeks)
    server.inject(Fault("stall", op="compose"))
    process = stitchfs.start(*UP)
    eventually(lambda: len(temporaries(server)) == 6)  # five parts and a lease
    stop(process, server)
    assert stitchfs("sweep", "gs://bkt").lines == []
    stitchfs(*UP)
    assert server.get("bkt/big") == DATA


@posix_only("file modes")
def test_an_upload_in_a_session_goes_on_and_its_address_is_private(stitchfs, server, here):
    stop(half_a_session(stitchfs, server, here), server)
    assert [stat.S_IMODE(path.stat().st_mode) for path in stitchfs.resume_files()] == [0o600]
    header, record = recorded(stitchfs)
    assert stitchfs.resume_files()[0].match("stitchfs/resume/*.v1.jsonl")
    assert header.pop("source").keys() == {"size", "mtime_ns", "inode", "options"}
    assert header == {"version": 1, "transfer": [server.url, str(here / "big"), "gs://bkt/big"], "partial": None}
    assert record.keys() == {"session"}
    stitchfs(*UP, "--storage-class", "nearline")
    assert sum(request.bytes_in for request in server.requests) < 25 * MiB
    assert (contents(server) == {"big": DATA}, stitchfs.resume_files()) == (True, [])


@pytest.mark.parametrize("size", [30 * MiB, 5])
def test_what_was_downloaded_of_a_changed_object_is_removed(stitchfs, server, here, size):
    stop(half_a_download(stitchfs, server), server)
    server.put("bkt/big", new := noise(size, seed=1))
    stitchfs(*DOWN)
    assert (read_tree(here) == {"big": new}, stitchfs.resume_files()) == (True, [])


@pytest.mark.parametrize(("half", "size"), [(half_an_upload, 30 * MiB), (half_an_upload, 5), (half_a_session, 5)])
def test_what_was_uploaded_of_a_changed_file_is_removed(stitchfs, server, here, half, size):
    stop(half(stitchfs, server, here), server)
    write_tree(here, {"big": (new := noise(size, seed=1))})
    stitchfs(*UP)
    assert (contents(server) == {"big": new}, stitchfs.resume_files()) == (True, [])
    assert ("cancel_upload" in ops(server)) == (half is half_a_session)


def test_a_download_goes_on_from_a_resume_file_as_documented(stitchfs, server, here):
    generation = int(server.put("bkt/big", DATA)["generation"])
    transfer, partial = [server.url, "gs://bkt/big", str(here / "big")], here / f".{'0' * 16}.stitchfs-partial"
    header = {"version": 1, "transfer": transfer, "source": {"generation": generation}, "partial": str(partial)}
    name = hashlib.sha256(json.dumps(transfer).encode()).hexdigest()[:32]
    lines = f'{json.dumps(header)}\n{{"start": 0, "end": {len(DATA) - 1}}}'
    write_tree(stitchfs.state, {f"stitchfs/resume/{name}.v1.jsonl": lines.encode()})
    partial.write_bytes(DATA[:-1])
    stitchfs(*DOWN)
    assert [request.bytes_out for request in server.requests if request.op == "download"][1:] == [1]
    assert (read_tree(here) == {"big": DATA}, stitchfs.resume_files()) == (True, [])


def test_what_was_left_a_week_ago_is_removed_by_any_copy(stitchfs, server, here):
    stop(half_a_download(stitchfs, server), server)
    os.utime(*stitchfs.resume_files(), (0, 0))
    stitchfs("cp", "-", "gs://bkt/other")
    assert (read_tree(here), stitchfs.resume_files()) == ({}, [])


def test_a_copy_needs_no_place_for_resume_files(stitchfs, server, here):
    server.put("bkt/big", DATA)
    stitchfs.state.write_text("a file")
    assert "will start again" in stitchfs(*DOWN).err
    assert read_tree(here) == {"big": DATA}


def test_a_damaged_partial_file_is_not_trusted(stitchfs, server, here):
    stop(half_a_download(stitchfs, server), server)
    (partial,), (journal,) = here.iterdir(), stitchfs.resume_files()
    partial.write_bytes(bytes(partial.stat().st_size))
    journal.write_text(journal.read_text() + '\n{"start": 0, "e')
    stitchfs(*DOWN)
    assert read_tree(here) == {"big": DATA}


@posix_only("SIGSTOP")
def test_two_runs_of_one_copy_leave_each_other_alone(stitchfs, server, here):
    first = half_a_download(stitchfs, server)
    first.send_signal(signal.SIGSTOP)
    server.clear_faults()
    stitchfs(*DOWN)
    assert (here / "big").read_bytes() == DATA
    first.send_signal(signal.SIGCONT)
    assert first.wait(60) == 0
    assert (read_tree(here) == {"big": DATA}, stitchfs.resume_files()) == (True, [])


def test_interrupting_many_small_files_leaves_only_whole_ones(stitchfs, server, here):
    seed(server, files := numbered(300))
    server.inject(Fault("stall", op="download", skip=20, times=None))
    process = stitchfs.start("cp", "-r", "-T", "gs://bkt", ".")
    eventually(lambda: len({request.name for request in server.requests if request.op == "download"}) == 20 + 256)
    stop(process, server)
    assert len(read_tree(here)) == 20
    assert read_tree(here).items() <= files.items()


def test_an_interrupted_move_of_small_files_removes_only_what_arrived(stitchfs, server, here):
    write_tree(here / "d", files := numbered(300))
    server.inject(Fault("stall", op="upload", skip=20, times=None))
    process = stitchfs.start("mv", "-T", "d", "gs://bkt")
    eventually(lambda: len(server.requests) > 20 and len(list((here / "d").iterdir())) == 280)
    stop(process, server)
    assert read_tree(here / "d") | contents(server) == files
    assert len(read_tree(here / "d")) == 280  # requests that it left in the server's queue may still land


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), *([] if WINDOWS else [(signal.SIGTERM, 143), (signal.SIGHUP, 129)])]
)
def test_an_interrupted_stream_publishes_nothing(stitchfs, server, number, status):
    process = stitchfs.start("cp", "-", "gs://bkt/x")
    process.stdin.write(DATA)
    process.stdin.flush()
    if WINDOWS:  # where a read is not interrupted, but Ctrl-C ends the pipe's writer too
        process.send_signal(number)
        process.wait_for_signal()
        process.stdin.close()
    stop(process, server, number, status)
    assert server.names("bkt") == []


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: f'{text.strip()}\n{{"start": "0", "end": 9}}\n{{"start": 0}}\n[]\n'.encode("utf-8-sig") + b"\xff",
    ],
    ids=["UTF-16", "damaged lines"],
)
def test_a_resume_file_that_an_editor_saved_is_read(stitchfs, server, here, save):
    stop(half_a_download(stitchfs, server), server)
    [path] = stitchfs.resume_files()
    path.write_bytes(save(path.read_text()))
    stitchfs(*DOWN)
    fetched = [request for request in server.requests if request.op == "download"][1:]
    assert sum(request.bytes_out for request in fetched) <= 24 * MiB
    assert (read_tree(here) == {"big": DATA}, stitchfs.resume_files()) == (True, [])


def test_the_advice_after_an_interruption_does_not_nest_a_folder(stitchfs, server, here):
    server.put("bkt/d/big", DATA)
    server.inject(Fault("stall", op="download", skip=9, times=None))
    process = stitchfs.start("cp", "-r", "gs://bkt/d", "new")
    eventually(lambda: len(recorded(stitchfs)) > 1)
    assert b"again, with -T," in stop(process, server)
    stitchfs("cp", "-rT", "gs://bkt/d", "new")
    assert read_tree(here) == {"new/big": DATA}
