"""Where gRPC cannot be used, how a process that used it ends, and the commands."""

import os
import subprocess
import sys

import pytest

from stitchfs.testing import Fault
from tests.support import MiB, connect, noise, python


def test_another_endpoint_needs_its_own_address(server, monkeypatch):
    monkeypatch.delenv("STORAGE_EMULATOR_HOST_GRPC")
    with pytest.raises(OSError, match=r"set STORAGE_EMULATOR_HOST_GRPC.*gs://bkt/f"):
        connect().pipe_file("bkt/f", b"1")


def test_without_grpc_a_move_keeps_a_source_that_can_still_grow(server, monkeypatch):
    server.put("bkt/log", b"abc", finalized=False)
    server.put("bkt/done", b"abc")
    monkeypatch.delenv("STORAGE_EMULATOR_HOST_GRPC")
    connect().mv("bkt/done", "std/done")
    with pytest.raises(OSError, match=r"only over gRPC.*gs://bkt/log"):
        connect().mv("bkt/log", "std/log")
    assert server.names("bkt") == ["log"]


def test_under_gevent_reads_work_and_a_write_fails_at_once(server):
    pytest.importorskip("gevent")
    server.put("bkt/log", b"abc", finalized=False)
    code = """
        from gevent import monkey
        monkey.patch_all()
        import stitchfs
        fs = stitchfs.GCSFileSystem()
        print(fs.cat_file("bkt/log"), fs.open("bkt/log").read_at(1, 2))
        for write in (fs.pipe_file, fs.append):
            try:
                write("bkt/log", b"1")
            except OSError as error:
                print("gevent" in str(error))
    """
    assert python(code).stdout.split() == ["b'abc'", "b'bc'", "True", "True"]


def test_without_the_extra_reads_work_and_a_write_says_what_to_install(server):
    server.put("bkt/log", b"", finalized=False)
    connect().append("bkt/log", b"abc")
    code = """
        import sys
        sys.modules["grpc"] = None
        import stitchfs
        fs = stitchfs.GCSFileSystem()
        print(fs.size("bkt/log"), fs.cat_file("bkt/log"))
        for write in (fs.pipe_file, fs.append):
            try:
                write("bkt/log", b"1")
            except OSError as error:
                print(error)
    """
    read, *refusals = python(code).stdout.splitlines()
    assert read == "3 b'abc'"
    assert ["pip install 'stitchfs[zonal]'" in line for line in refusals] == [True, True]


def test_an_ordinary_bucket_never_loads_grpc(server):
    code = """
        import sys, stitchfs
        stitchfs.GCSFileSystem().append("std/f", b"1")
        assert "grpc" not in sys.modules
    """
    python(code)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_reads_but_is_told_to_spawn_and_the_parent_goes_on(server):
    server.put("bkt/f", noise(3 * MiB))
    code = """
        import os, sys, warnings, stitchfs
        warnings.simplefilter("ignore", DeprecationWarning)
        fs = stitchfs.GCSFileSystem()
        log, reader = fs.open("bkt/log", "ab"), fs.open("bkt/f")
        for record in (b"1", b"2"):
            log.write(record)
            log.flush()
        ranges = [reader.read_at(2**21 + at, 10) for at in range(50)]
        if not (pid := os.fork()):
            assert [reader.read_at(2**21 + at, 10) for at in range(50)] == ranges
            assert (fs.size("bkt/log"), fs.cat_file("bkt/log")) == (2, b"12")
            try:
                fs.pipe_file("bkt/child", b"1")
            except OSError as error:
                print(error)
            sys.exit()
        assert os.waitpid(pid, 0)[1] == 0
        log.write(b"3")
        log.close()
    """
    done = python(code, env=os.environ | {"GRPC_VERBOSITY": "ERROR"})  # or gRPC remarks on the fork
    assert ("'spawn'" in done.stdout, done.stderr) == (True, "")
    assert (server.names("bkt"), server.get("bkt/log")) == (["f", "log"], b"123")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_before_grpc_is_loaded_can_write(server):
    code = """
        import os, sys, stitchfs
        if not (pid := os.fork()):
            stitchfs.GCSFileSystem().pipe_file("bkt/child", b"1")
            sys.exit()
        assert os.waitpid(pid, 0)[1] == 0
    """
    python(code)
    assert server.get("bkt/child") == b"1"


def test_the_thread_that_gets_ctrl_c_never_takes_a_lock_of_grpcs(server):
    server.inject(Fault("reset", "write"))
    code = """
        import sys, stitchfs

        def watch(frame, event, _):
            if event == "call" and frame.f_globals.get("__name__") == "grpc._channel":
                entered.add(frame.f_code.co_name)

        entered = set()
        sys.setprofile(watch)
        with stitchfs.GCSFileSystem().open("bkt/log", "ab") as log:
            for record in (b"1", b"2"):
                log.write(record)
                log.flush()
        print(entered - {"__del__"})  # of a call that has ended
    """
    assert python(code).stdout == "set()\n"
    assert (server.get("bkt/log"), "reset" in [request.fault for request in server.requests]) == (b"12", True)


def test_exit_is_silent_and_publishes_what_is_due(server):
    code = """
        import logging, stitchfs
        fs = stitchfs.GCSFileSystem()
        held = fs.open("bkt/held", "ab")
        for record in (b"1", b"2"):
            held.write(record)
            held.flush()
        unclosed = fs.open("bkt/unclosed", "wb", unclosed="publish")
        unclosed.write(b"u")
        logging.getLogger().addHandler(stitchfs.LogHandler("gs://bkt/app.log"))
        logging.warning("last words")
    """
    assert python(code).stderr == ""
    assert [server.get(f"bkt/{key}") for key in ("held", "unclosed", "app.log")] == [b"12", b"u", b"last words\n"]


def command(*words, **options):
    done = subprocess.run([sys.executable, "-m", "stitchfs", *map(str, words)], capture_output=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_commands_between_the_disk_and_both_kinds_of_bucket(server, tmp_path):
    (up := tmp_path / "up" / "d").mkdir(parents=True)
    (up / "a").write_bytes(b"A")
    command("sync", up.parent, "gs://bkt/t")
    with connect().open("bkt/t/log", "ab") as log:
        for record in (b"1\n", b"2\n"):
            log.write(record)
            log.flush()
            command("sync", "gs://bkt/t", tmp_path / "down")
        assert (tmp_path / "down" / "log").read_bytes() == b"1\n2\n"
        assert command("tail", "-n", "1", "gs://bkt/t/log") == b"2\n"
    command("mv", "-r", "gs://bkt/t", "gs://std/t")
    assert server.names("bkt") == []
    command("cp", "-r", "gs://std/t", "gs://bkt/u")
    assert {key: server.get(f"bkt/{key}") for key in server.names("bkt")} == {"u/d/a": b"A", "u/log": b"1\n2\n"}
