"""Code that succeeds keeps what it wrote, and code that fails keeps the old object, whatever closes the file."""

import asyncio
import bz2
import gc
import gzip
import io
import json
import logging
import pickle
import signal
import sys
import tarfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing, contextmanager, suppress

import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.platforms import needs_release
from tests.support import MiB, eventually, noise

URL = "gs://bkt/f"
TABLE = pa.table({"a": [1]})

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")


@pytest.fixture(autouse=True)
def stored(server):
    server.put("bkt/f", b"OLD")
    return lambda: server.get("bkt/f")


def fail(*_):
    raise KeyError("mine")


@contextmanager
def closed_in_finally(file):
    try:
        yield file
    finally:
        file.close()


@contextmanager
def first_of(files):
    with files as opened:
        yield opened[0]


def in_stack(enter):
    class Stack(ExitStack):
        def __enter__(self):
            return enter(self)

    return Stack()


class OddlyNamed:
    def __init__(self, file):
        self.file = file

    def __enter__(self):
        return self.file

    def leave(self, *_):
        self.file.flush()
        self.shut()

    def shut(self):
        self.file.close()

    __exit__ = leave


# Each gives a context manager whose value takes text.
PLAIN = {
    "text": lambda fs: fs.open(URL, "w"),
    "update": lambda fs: fs.open(URL, "w+"),
    "fsspec.open": lambda fs: fsspec.open(URL, "w"),
    "opened": lambda fs: fsspec.open(URL, "w").open(),
    "open_files": lambda fs: first_of(fsspec.open_files([URL], "w")),
    "TextIOWrapper": lambda fs: io.TextIOWrapper(fs.open(URL, "wb")),
    "buffered": lambda fs: io.TextIOWrapper(io.BufferedWriter(fs.open(URL, "wb"))),
    "flushing": lambda fs: io.TextIOWrapper(fs.open(URL, "wb", flush_interval=0)),
    "closing": lambda fs: closing(fs.open(URL, "w")),
    "closing a wrapper": lambda fs: closing(io.TextIOWrapper(fs.open(URL, "wb", flush_interval=0))),
    "contextmanager": lambda fs: closed_in_finally(fs.open(URL, "w")),
    "ExitStack": lambda fs: in_stack(lambda stack: stack.enter_context(io.TextIOWrapper(fs.open(URL, "wb")))),
    "callback": lambda fs: in_stack(lambda stack: (file := fs.open(URL, "w"), stack.callback(file.close))[0]),
    "renamed": lambda fs: OddlyNamed(fs.open(URL, "w")),
    "simplecache": lambda fs: fsspec.open(f"simplecache::{URL}", "w"),
    "simplecache opened": lambda fs: fsspec.open(f"simplecache::{URL}", "w").open(),
    "filecache": lambda fs: fsspec.open(f"filecache::{URL}", "w"),
}
GZIP = {
    "compression": lambda fs: fs.open(URL, "w", compression="gzip"),
    "fsspec's compression": lambda fs: fsspec.open(URL, "wt", compression="gzip"),
    "fsspec's compression opened": lambda fs: fsspec.open(URL, "wt", compression="gzip").open(),
    "gzip.open": lambda fs: gzip.open(fs.open(URL, "wb"), "wt"),  # noqa: SIM115
}
every_wrapper = pytest.mark.parametrize("wrapper", [*PLAIN, *GZIP])


@every_wrapper
@pytest.mark.parametrize("ending", [None, SystemExit(), SystemExit(0)], ids=repr)
def test_a_with_that_succeeds_publishes(fs, stored, wrapper, ending):
    with suppress(SystemExit), (PLAIN | GZIP)[wrapper](fs) as file:
        file.write("new")
        if ending:
            sys.exit(ending.code)
    assert (gzip.decompress(stored()) if wrapper in GZIP else stored()) == b"new"


@every_wrapper
@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt, SystemExit])
@pytest.mark.filterwarnings("ignore:.*bytes were dropped")
def test_a_with_that_fails_keeps_the_old_object(fs, stored, wrapper, error):
    with pytest.raises(error), (PLAIN | GZIP)[wrapper](fs) as file:
        file.write("half")
        raise error(1)
    del file
    assert stored() == b"OLD"


@every_wrapper
def test_a_report_of_a_failure_is_published(fs, stored, wrapper):
    class Reporter:
        def __enter__(self):
            pass

        def __exit__(self, *_):
            with (PLAIN | GZIP)[wrapper](fs) as file:
                file.write("new")

    with pytest.raises(KeyError), Reporter():
        fail()
    assert (gzip.decompress(stored()) if wrapper in GZIP else stored()) == b"new"


@pytest.mark.parametrize("url", [URL, f"simplecache::{URL}"])
def test_a_report_that_is_closed_by_hand_is_published(stored, url):
    class Reporter(suppress):
        def __exit__(self, *_):
            file = fsspec.open(url, "w").open()
            file.write("new")
            file.close()

    with pytest.raises(KeyError), Reporter():
        fail()
    assert stored() == b"new"


def test_a_file_that_is_closed_in_except_or_finally_is_published(fs, server):
    first, second = fs.open("bkt/1", "w"), fs.open("bkt/2", "w")
    with pytest.raises(KeyError):
        try:
            second.write("2")
            fail()
        except KeyError:
            first.write("1")
            first.close()
            raise
        finally:
            second.close()
    assert (server.get("bkt/1"), server.get("bkt/2")) == (b"1", b"2")


def test_an_older_exception_that_leaves_the_with_is_a_failure(stored):
    with pytest.raises(KeyError):
        try:
            fail()
        except KeyError:
            with fsspec.open(URL, "w") as file:
                file.write("half")
                raise
    assert stored() == b"OLD"


def test_an_exception_that_is_handled_inside_the_with_is_no_failure(fs, server):
    @contextmanager
    def forgiving():
        with fsspec.open("gs://bkt/1", "w") as file, suppress(KeyError):
            yield file

    with forgiving() as file:
        file.write("1")
        fail()
    with ExitStack() as stack:
        stack.enter_context(io.TextIOWrapper(fs.open("bkt/2", "wb"))).write("2")
        stack.enter_context(suppress(KeyError))
        fail()
    assert (server.get("bkt/1"), server.get("bkt/2")) == (b"1", b"2")


def test_a_later_callback_fails_a_wrapper_in_an_exit_stack(fs, stored):
    with pytest.raises(KeyError), ExitStack() as stack:
        stack.enter_context(io.TextIOWrapper(fs.open(URL, "wb"))).write("half")
        stack.callback(fail)
    assert stored() == b"OLD"


@pytest.mark.parametrize("through", ["print", "logging"])
def test_a_line_that_is_logged_while_a_with_unwinds_is_stored(stored, through):
    @contextmanager
    def logged(log):
        try:
            yield
        finally:
            if through == "print":
                print("!", file=log, end="", flush=True)
            else:
                handler = logging.StreamHandler(log)
                handler.terminator = ""
                handler.emit(logging.makeLogRecord({"msg": "!"}))

    with fsspec.open(URL, "a") as log:
        with pytest.raises(KeyError), logged(log):
            fail()
        assert stored() == b"OLD!"


def test_a_failed_append_through_a_wrapper_adds_nothing(fs, stored):
    with pytest.raises(KeyError), io.TextIOWrapper(fs.open(URL, "ab")) as file:
        file.write("half")
        fail()
    assert stored() == b"OLD"


@pytest.mark.parametrize("cache", ["simplecache", "filecache"])
@pytest.mark.parametrize("many", [False, True])
def test_a_cache_does_not_serve_what_failed(stored, tmp_path, cache, many):
    url, options = f"{cache}::{URL}", {cache: {"cache_storage": str(tmp_path)}}
    with pytest.raises(KeyError), (fsspec.open_files if many else fsspec.open)(url, "wb", **options) as opened:
        (opened[0] if many else opened).write(b"half")
        fail()
    with fsspec.open(url, **options) as file:
        assert (file.read(), stored()) == (b"OLD", b"OLD")


def test_an_upload_of_a_local_file_by_a_failed_with_is_made(fs, stored, tmp_path):
    class Uploader:
        def close(self):
            fs.put(tmp_path / "log", URL)

    (tmp_path / "log").write_text("new")
    with pytest.raises(KeyError), closing(Uploader()):
        fail()
    assert stored() == b"new"


@pytest.mark.parametrize(("status", "expected"), [(0, b"new"), (1, b"OLD")])
def test_a_transaction_follows_the_exit_status(fs, stored, status, expected):
    with pytest.raises(SystemExit), fs.transaction:
        fs.pipe(URL, b"new")
        sys.exit(status)
    assert stored() == expected


def forgetful(number, frame):
    del number, frame
    sys.exit(0)


def used_once(number, frame):
    signal.signal(number, signal.SIG_DFL)
    sys.exit(0)


@pytest.mark.parametrize("handler", [lambda *_: sys.exit(0), forgetful, used_once])
@pytest.mark.parametrize("wrapper", ["text", "fsspec.open", "TextIOWrapper"])
def test_an_exit_from_a_signal_handler_is_a_failure(fs, stored, handler, wrapper):
    before = signal.signal(signal.SIGTERM, handler)
    try:
        with pytest.raises(SystemExit), PLAIN[wrapper](fs) as file:
            file.write("half")
            signal.raise_signal(signal.SIGTERM)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert stored() == b"OLD"


@pytest.mark.parametrize("wrapper", ["text", "fsspec.open", "TextIOWrapper", "contextmanager"])
class TestGenerators:
    @pytest.fixture
    def rows(self, fs, wrapper):
        def rows():
            with PLAIN[wrapper](fs) as file:
                while True:
                    yield file.write("new")

        return rows

    def test_one_that_is_closed_publishes(self, rows, stored):
        next(generator := rows())
        generator.close()
        assert stored() == b"new"

    def test_one_that_is_left_early_publishes(self, rows, stored):
        for _ in rows():
            break
        assert stored() == b"new"

    def test_one_whose_consumer_fails_does_not(self, rows, stored):
        with suppress(KeyError):
            for _ in rows():
                fail()
        with suppress(KeyError), closing(rows()) as generator:
            fail(next(generator))
        assert stored() == b"OLD"


class TestArchives:
    def test_a_zip_filesystem_that_fails_is_not_stored(self, stored):
        with suppress(KeyError), closing(fsspec.filesystem("zip", fo=URL, mode="w")) as archive:
            archive.pipe_file("1", b"half")
            fail()
        del archive
        assert stored() == b"OLD"

    def test_nor_is_one_whose_member_fails(self, stored):
        member = fsspec.open(f"zip://1::{URL}", "wb", zip={"mode": "w"})
        with suppress(KeyError), member as file:
            file.write(b"half")
            fail()
        del member, file
        gc.collect()
        assert stored() == b"OLD"

    @needs_release("fsspec", 2026)
    def test_a_failed_addition_keeps_the_archive(self, server, stored):
        with closing(fsspec.filesystem("zip", fo=URL, mode="w")) as archive:
            archive.pipe_file("1", b"data")
        with suppress(KeyError), closing(fsspec.filesystem("zip", fo=URL, mode="a")) as archive:
            archive.pipe_file("2", b"half")
            fail()
        del archive
        assert zipfile.ZipFile(io.BytesIO(stored())).namelist() == ["1"]

    @pytest.mark.parametrize(
        "around",
        [
            lambda file: zipfile.ZipFile(file, "w"),
            lambda file: bz2.open(file, "w"),  # noqa: SIM115
            lambda file: tarfile.open(fileobj=file, mode="w:gz"),  # noqa: SIM115
            lambda file: pq.ParquetWriter(file, TABLE.schema),
        ],
        ids=["zip", "bz2", "tar", "parquet"],
    )
    def test_a_failed_with_inside_a_finally_that_closes(self, fs, stored, around):
        file = fs.open(URL, "wb")
        with suppress(KeyError):
            try:
                with around(file):
                    fail()
            finally:
                file.close()
        assert stored() == b"OLD"


@pytest.mark.filterwarnings("ignore:.*bytes were dropped")
class TestUnclosed:
    @pytest.mark.parametrize("wrapper", ["text", "update", "opened", "TextIOWrapper"])
    def test_it_is_published_as_soon_as_it_is_released(self, fs, stored, wrapper):
        json.dump([1], PLAIN[wrapper](fs))
        assert stored() == b"[1]"

    @pytest.mark.parametrize(
        "wrapper", ["text", "update", "TextIOWrapper", "compression", "fsspec's compression opened"]
    )
    def test_in_a_cycle_it_is_whole_even_if_collected_during_a_failure(self, fs, stored, wrapper):
        class Collecting(suppress):
            def __exit__(self, *_):
                gc.collect()
                return True

        cycle = [(PLAIN | GZIP)[wrapper](fs)]
        cycle[0].write("new")
        cycle.append(cycle)
        with Collecting():
            del cycle
            fail()
        assert (gzip.decompress(stored()) if wrapper in GZIP else stored()) == b"new"

    @pytest.mark.parametrize("wrapper", ["text", "update", "opened", "TextIOWrapper", "compression", "gzip.open"])
    def test_an_exception_that_releases_it_keeps_the_old_object(self, fs, stored, wrapper):
        def opened():
            return (PLAIN | GZIP)[wrapper](fs)

        try:  # noqa: SIM105
            json.dump([1, object()], opened())
        except TypeError:
            pass
        try:
            json.dump([1, object()], opened())
        except TypeError as error:
            str(error)
        with suppress(TypeError):
            json.dump([1, object()], opened())
        with suppress(KeyError):
            opened().write(fail())
        assert stored() == b"OLD"

    def test_so_does_a_write_that_fails(self, fs, stored):
        with suppress(TypeError):
            fs.open(URL, "w").write(b"bytes")
        with suppress(KeyError):
            fs.open(URL, "w").writelines(map(fail, "1"))
        with suppress(KeyError):
            fs.open(URL, "wb").writelines(map(fail, "1"))
        assert stored() == b"OLD"

    @pytest.mark.parametrize("size", [1, MiB], ids=["nothing written", "half written"])
    def test_so_does_a_pickle_that_fails_in_c(self, fs, stored, size):
        with suppress(TypeError):
            pickle.dump([bytes(size), threading.Lock()], fs.open(URL, "wb"), protocol=4)
        assert stored() == b"OLD"

    def test_what_only_resembles_that_is_published(self, fs, stored):
        for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
            pickle.dump(protocol, fs.open(URL, "wb"), protocol)
            assert pickle.loads(stored()) == protocol
        pickle.dump("zipped", gzip.open(fs.open(URL, "wb"), "wb"))  # noqa: SIM115
        gc.collect()
        assert pickle.loads(gzip.decompress(stored())) == "zipped"
        fs.open(URL, "wb").write(line := pickle.dumps(1) + b"\n")
        assert stored() == line
        fs.open(URL, "wb")
        assert stored() == b""

    def test_an_exit_that_is_caught_counts_by_its_status(self, fs, stored):
        def save(status):
            file = fs.open(URL, "w")
            file.write(f"exit {status}")
            sys.exit(status)

        for status in (0, 1):
            with suppress(SystemExit):
                save(status)
            assert stored() == b"exit 0"

    @pytest.mark.parametrize("wrapper", ["text", "update", "TextIOWrapper"])
    def test_in_a_transaction_only_an_exception_that_releases_it_drops_it(self, fs, stored, wrapper):
        def save_and_fail():
            with fs.open("bkt/closed", "w") as file:
                file.write("whole")
            fail()

        with fs.transaction:
            json.dump([1], PLAIN[wrapper](fs))
            with suppress(TypeError):
                json.dump([2, object()], PLAIN[wrapper](fs))
            with suppress(KeyError):
                save_and_fail()
            assert stored() == b"OLD"
        assert (stored(), fs.cat("bkt/closed")) == (b"[1]", b"whole")

    def test_dropped_bytes_are_reported_and_leave_no_parts(self, fs, server):
        def save(file):
            fail(file.write(noise(MiB) * 34))

        with pytest.warns(RuntimeWarning, match="gs://bkt/f.*exception.*bytes were dropped"), suppress(KeyError):
            save(fs.open(URL, "wb"))
        eventually(lambda: server.names("bkt") == ["f"])

    @pytest.mark.parametrize(("mode", "size"), [("xb", 1), ("ab", 1), ("w+b", 1), ("wb", 34 * MiB)])
    def test_errors_that_we_handle_do_not_keep_it_alive(self, fs, server, mode, size):
        def save():
            file = fs.open("bkt/new", mode)
            file.write(bytes(size))

        gc.disable()
        try:
            save()
        finally:
            gc.enable()
        assert len(server.get("bkt/new")) == size

    def test_earlier_failures_do_not_count(self, fs, stored):
        kept = []
        for value in (object(), 1):
            try:
                json.dump(value, fs.open(URL, "w"))
            except TypeError as error:
                kept.append(error)
                json.dump(2, fs.open("bkt/report", "w"))
        assert (stored(), fs.cat("bkt/report")) == (b"1", b"2")
        kept.clear()
        gc.collect()
        assert stored() == b"1"  # the failed attempt does not undo its retry

    @pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
    def test_in_a_thread(self, fs, stored, monkeypatch):
        monkeypatch.setattr(threading, "excepthook", threading.__excepthook__)
        for value, expected in (([1, object()], b"OLD"), ([1], b"[1]")):
            (thread := threading.Thread(target=lambda: json.dump(value, fs.open(URL, "w")))).start()  # noqa: B023
            thread.join()
            assert stored() == expected

    def test_in_an_executor(self, fs, stored):
        with suppress(TypeError), ThreadPoolExecutor() as pool:
            pool.submit(lambda: json.dump([1, object()], fs.open(URL, "w"))).result()
        assert stored() == b"OLD"

    def test_a_parquet_writer_that_fails_as_it_is_made(self, fs, stored):
        with suppress(pa.ArrowException):
            pq.ParquetWriter("bkt/f", TABLE.schema, filesystem=fs, compression="none such")
        with suppress(pa.ArrowException):
            pd.DataFrame({"a": [1]}).to_parquet(URL, storage_options={}, compression="none such")
        gc.collect()
        assert stored() == b"OLD"

    def test_a_parquet_writer_is_finished_by_success_alone(self, fs, stored):
        def save(then):
            writer = pq.ParquetWriter("bkt/f", TABLE.schema, filesystem=fs)
            then(writer.write_table(TABLE))

        with suppress(KeyError):
            save(fail)
        assert stored() == b"OLD"
        save(str)
        assert pq.read_table(io.BytesIO(stored())) == TABLE


class TestCoroutines:
    @pytest.fixture(params=["async with", "asynccontextmanager", "AsyncExitStack", "plain file"])
    def save(self, request, fs):
        @asynccontextmanager
        async def opened():
            if request.param == "async with":
                async with await fs.open_async(URL, "wb") as file:
                    yield file.write
            elif request.param == "AsyncExitStack":
                async with AsyncExitStack() as stack:
                    stack.push_async_callback((file := await fs.open_async(URL, "wb")).close)
                    yield file.write
            elif request.param == "asynccontextmanager":
                file = await fs.open_async(URL, "wb")
                try:
                    yield file.write
                finally:
                    await file.close()
            else:
                with closing(fs.open(URL, "wb")) as file:
                    yield lambda data: asyncio.sleep(0, file.write(data))

        async def save(then):
            async with opened() as write:
                await write(b"new")
                await then()

        return save

    def test_success_publishes(self, save, stored):
        asyncio.run(save(lambda: asyncio.sleep(0)))
        assert stored() == b"new"

    def test_failure_does_not(self, save, stored):
        with pytest.raises(KeyError):
            asyncio.run(save(fail))
        assert stored() == b"OLD"

    def test_nor_does_cancellation(self, save, stored):
        def cancel():
            asyncio.current_task().cancel()
            return asyncio.sleep(60)

        with pytest.raises(asyncio.CancelledError):
            asyncio.run(save(cancel))
        gc.collect()
        assert stored() == b"OLD"

    def test_a_report_of_a_failure_is_published(self, save, stored):
        async def main():
            async with AsyncExitStack() as stack:
                stack.push_async_callback(save, lambda: asyncio.sleep(0))
                fail()

        with pytest.raises(KeyError):
            asyncio.run(main())
        assert stored() == b"new"

    def test_a_cancelled_open_publishes_nothing(self, fs, stored, monkeypatch):
        async def main():
            def open_and_cancel(*args):
                file = opener(*args)
                loop.call_soon_threadsafe(task.cancel)
                return file

            opener, loop = fs.open, asyncio.get_running_loop()
            monkeypatch.setattr(fs, "open", open_and_cancel)
            task = asyncio.create_task(fs.open_async(URL, "wb"))
            assert type(*await asyncio.gather(task, return_exceptions=True)) is asyncio.CancelledError

        asyncio.run(main())
        gc.collect()
        assert stored() == b"OLD"

    @pytest.mark.filterwarnings("ignore:.*bytes were dropped")
    def test_a_cancelled_task_with_an_unclosed_file(self, fs, stored):
        async def save():
            file = fs.open(URL, "w")
            file.write("half")
            asyncio.current_task().cancel()
            await asyncio.sleep(60)

        async def main():
            with suppress(asyncio.CancelledError):
                await asyncio.create_task(save())

        asyncio.run(main())
        gc.collect()
        assert stored() == b"OLD"
