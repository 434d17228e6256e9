"""Files that are still open when a process ends."""

import gzip
import io
import multiprocessing
import subprocess
import sys
import tarfile
import textwrap
import zipfile

import pyarrow.parquet as pq
import pytest

from tests.support import python

WRITERS = """
    import atexit, gzip, io, json, sys, tarfile, threading
    atexit.register(lambda: late.write("]"))  # this runs after any hook that is registered later
    import fsspec, stitchfs
    fs = stitchfs.GCSFileSystem(**{options})
    late = fs.open("bkt/late", "w")
    late.write("[1")
    kept = [
        fs.open("bkt/text", "w"),
        fs.open("bkt/appended", "a"),
        fs.open("bkt/updated", "w+"),
        fs.open("bkt/text.gz", "w", compression="infer"),
        fsspec.open("gs://bkt/wrapped", "a", **{options}).open(),
        fsspec.open("gs://bkt/wrapped.gz", "wt", compression="infer", **{options}).open(),
        gzip.open(fs.open("bkt/own.gz", "wb"), "wt"),
    ]
    for file in kept:
        json.dump([1], file)
    archive = fsspec.filesystem("zip", fo="gs://bkt/zip", mode="w", target_options={options})
    archive.pipe_file("1", b"[1]")
    def rows():
        with fs.open("bkt/generator", "w") as file:
            yield file.write("[1]")
    next(suspended := rows())
    def main():
        local = fs.open("bkt/local", "w")
        local.write("[1]")
        {ending}
    main()
"""


def contents(server):
    return {name: server.get(f"bkt/{name}") for name in server.names("bkt")}


@pytest.mark.parametrize("ending", ["return", "sys.exit(0)"])
def test_a_program_that_succeeds_keeps_what_it_wrote(server, ending):
    assert python(WRITERS.format(options={}, ending=ending)).stderr == ""

    stored = contents(server)
    assert zipfile.ZipFile(io.BytesIO(stored.pop("zip"))).read("1") == b"[1]"
    assert [gzip.decompress(data) if name.endswith(".gz") else data for name, data in stored.items()] == [b"[1]"] * 10


@pytest.mark.parametrize(
    ("options", "ending"),
    [({}, "1 / 0"), ({}, "raise KeyboardInterrupt"), ({}, "sys.exit(1)"), ({"unclosed": "discard"}, "return")],
)
def test_a_program_that_fails_or_asks_to_discard_publishes_nothing_and_says_so(server, options, ending):
    done = python(WRITERS.format(options=options, ending=ending), check=False)

    assert server.names("bkt") == []
    assert "Exception ignored" not in done.stderr
    for name in ("local", "text", "updated"):
        assert any(f"gs://bkt/{name}'" in line and "3 bytes were dropped" in line for line in done.stderr.splitlines())


EXITS = """
    import argparse, asyncio, signal, sys, stitchfs
    def caught():
        try:
            sys.exit(1)
        except SystemExit:
            pass
    async def in_task():
        sys.exit(1)
    (file := stitchfs.GCSFileSystem().open("bkt/f", "w")).write("new")
"""


@pytest.mark.parametrize(
    ("ending", "status", "expected"),
    [
        ("exit('No such luck')", 1, b"OLD"),
        ("argparse.ArgumentParser().error('')", 2, b"OLD"),
        ("asyncio.run(in_task())", 1, b"OLD"),
        ("signal.signal(signal.SIGTERM, lambda *_: sys.exit(0)); signal.raise_signal(signal.SIGTERM)", 0, b"OLD"),
        ("caught(); raise SystemExit", 0, b"new"),
        ("import atexit; atexit.register(lambda: sys.exit(1))", 0, b"new"),
    ],
)
def test_the_exit_that_ends_the_program_decides(server, ending, status, expected):
    server.put("bkt/f", b"OLD")
    done = python(textwrap.dedent(EXITS) + ending, check=False)
    assert (done.returncode, server.get("bkt/f")) == (status, expected)


def test_a_handled_exception_that_is_kept_does_not_cost_a_file_that_went_on(server):
    code = """
        import json, stitchfs
        fs, errors = stitchfs.GCSFileSystem(), []
        def save_all(file):
            for value in (object(), 1):
                try:
                    json.dump(value, file)
                except TypeError as error:
                    errors.append(error)
        save_all(fs.open("bkt/local", "w"))
        try:
            json.dump(object(), file := fs.open("bkt/global", "w"))
        except TypeError as error:
            errors.append(error)
        json.dump(1, file)
    """
    assert python(code).stderr == ""
    assert contents(server) == {"local": b"1", "global": b"1"}


def test_writers_that_are_left_open_are_finished(server):
    code = """
        import tarfile, stitchfs, pyarrow, pyarrow.parquet
        fs, table = stitchfs.GCSFileSystem(), pyarrow.table({"a": [1]})
        by_name = pyarrow.parquet.ParquetWriter("bkt/by_name", table.schema, filesystem=fs)
        by_file = pyarrow.parquet.ParquetWriter(fs.open("bkt/by_file", "wb"), table.schema)
        by_name.write_table(table)
        by_file.write_table(table)
        archive = tarfile.open(fileobj=fs.open("bkt/tar", "wb"), mode="w:gz")
        archive.addfile(tarfile.TarInfo("1"))
    """
    assert python(code).stderr == ""
    stored = {name: io.BytesIO(data) for name, data in contents(server).items()}
    assert [pq.read_table(stored[name]).to_pydict() for name in ("by_name", "by_file")] == [{"a": [1]}] * 2
    with tarfile.open(fileobj=stored["tar"]) as archive:
        assert archive.getnames() == ["1"]


def test_work_that_did_not_finish_is_not_published_by_a_program_that_succeeds(server):
    code = """
        import asyncio, concurrent.futures, json, threading, fsspec, stitchfs
        fs, written = stitchfs.GCSFileSystem(), threading.Semaphore(0)

        def daemon():
            with fsspec.open("gs://bkt/daemon", "w") as file:
                file.write("half")
                written.release()
                threading.Event().wait()

        async def pending():
            async with await fs.open_async("bkt/pending", "wb") as file:
                await file.write(b"half")
                loop.stop()
                await asyncio.sleep(60)

        class Log:
            def __init__(self):
                self.file = fs.open("bkt/log", "w")
                threading.Thread(target=self.run, daemon=True).start()

            def run(self):
                self.file.write("whole")
                written.release()
                threading.Event().wait()

        threading.Thread(target=daemon, daemon=True).start()
        log = Log()
        written.acquire(), written.acquire()
        future = concurrent.futures.ThreadPoolExecutor().submit(lambda: json.dump([object()], fs.open("bkt/task", "w")))
        task = (loop := asyncio.new_event_loop()).create_task(pending())
        loop.run_forever()
    """
    python(code)
    assert contents(server) == {"log": b"whole"}


def test_an_exit_hook_can_report_a_failure(server):
    code = """
        import atexit, stitchfs
        fs, kept = stitchfs.GCSFileSystem(), []
        atexit.register(lambda: fs.open("bkt/collected", "w").write("1"))
        atexit.register(lambda: kept.append(fs.open("bkt/kept", "w")) or kept[0].write("2"))
        1 / 0
    """
    python(code, check=False)
    assert contents(server) == {"collected": b"1", "kept": b"2"}


@pytest.mark.parametrize("keep", ["", "file := "], ids=["collected", "at exit"])
def test_a_failure_to_publish_is_logged_and_fails_the_program(server, tmp_path, keep):
    code = f"""
        import sys, stitchfs
        (local := open(sys.argv[1], "w")).write("flushed by Python's own clean-up")
        ({keep}stitchfs.GCSFileSystem().open("missing/f", "w")).write("1")
    """
    done = python(code, tmp_path / "local", check=False)
    assert (done.returncode, (tmp_path / "local").read_text()) == (120, "flushed by Python's own clean-up")
    assert "Exception ignored" not in done.stderr
    assert "gs://missing/f' mode='wb'> was not closed, and could not be published" in done.stderr


@pytest.mark.parametrize("shell", [["-i"], ["-m", "code"]], ids=" ".join)
def test_an_interactive_session_outlives_its_errors(server, shell):
    lines = """
        import json, stitchfs
        fs = stitchfs.GCSFileSystem()
        kept = fs.open("bkt/kept", "w")
        json.dump([1, object()], fs.open("bkt/failed", "w"))
        json.dump([1], fs.open("bkt/collected", "w"))
        typo
        import gc; gc.collect()
        json.dump([1], kept)
        json.dump([1, object()], fs.open("bkt/failed last", "w"))
    """
    subprocess.run([sys.executable, *shell], input=textwrap.dedent(lines), text=True, capture_output=True, check=True)
    assert contents(server) == {"collected": b"[1]", "kept": b"[1]"}


WORKERS = """
    import concurrent.futures, json, multiprocessing, sys, threading, stitchfs

    def work(ending):
        global kept
        fs = stitchfs.GCSFileSystem()
        kept, local = fs.open(f"bkt/{ending} kept", "w"), fs.open(f"bkt/{ending} local", "w")
        local.write("1")
        threading.Thread(target=lambda: threading.main_thread().join() or kept.write("1")).start()
        eval(ending)

    def task(name, good):
        json.dump(1 if good else [object()], stitchfs.GCSFileSystem().open(f"bkt/{name} {good}", "w"))

    if __name__ == "__main__":
        context = multiprocessing.get_context(sys.argv[1])
        workers = [context.Process(target=work, args=[each]) for each in ("0", "sys.exit(0)", "sys.exit(1)", "1 % 0")]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        with context.Pool(1) as pool:
            for good in (False, True):
                pool.apply_async(task, ["pool", good]).wait()
        with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
            for good in (False, True):
                pool.submit(task, "executor", good)
"""


@pytest.mark.parametrize("method", [each for each in multiprocessing.get_all_start_methods() if each != "forkserver"])
def test_a_worker_publishes_only_if_it_succeeds(server, tmp_path, method):
    (script := tmp_path / "workers.py").write_text(textwrap.dedent(WORKERS))
    subprocess.run([sys.executable, script, method], capture_output=True, check=True)
    good = ["0 kept", "0 local", "executor True", "pool True", "sys.exit(0) kept", "sys.exit(0) local"]
    assert contents(server) == dict.fromkeys(good, b"1")
