"""The coroutines: the same results as the plain calls, with the loop left free, and stopped by cancellation."""

import asyncio
import contextvars
import gc
import inspect
import sys
import threading

import pytest
from fsspec.asyn import AsyncFileSystem, sync
from fsspec.callbacks import Callback

from stitchfs import GCSFileSystem
from stitchfs.testing import Fault
from tests.support import MiB, connect, noise, ops, python, temporaries


@pytest.fixture
def fs(server):
    return connect(asynchronous=True)


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)


async def cancel(call, once):
    task = asyncio.create_task(call)
    await until(once)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        async with asyncio.timeout(20):
            await task


def test_no_coroutine_is_left_to_fsspecs_second_copy_of_the_logic():
    inherited = [
        name
        for name, method in vars(AsyncFileSystem).items()
        if inspect.iscoroutinefunction(method) or inspect.isasyncgenfunction(method)
        if getattr(GCSFileSystem, name) is method
    ]
    assert inherited == ["_process_limits"]


def test_contents(fs):
    async def main():
        await fs._pipe({"bkt/a": b"0123", "bkt/b": b"b"})
        await fs._pipe_file("bkt/c", b"c", metadata={"k": "v"})
        await fs._append("bkt/a", b"45")
        await fs._merge("bkt/m", ["bkt/b", "bkt/c"])
        await fs._setxattrs("bkt/m", k="w")
        assert await fs._cat("bkt/[bm]") == {"bkt/b": b"b", "bkt/m": b"bc"}
        assert [await fs._cat_file("bkt/a", *ends) for ends in [(-2,), (1, -3), (9, 12)]] == [b"45", b"12", b""]
        found, missing = await fs._cat_ranges(["bkt/a", "bkt/none"], [1, 0], [3, 1], on_error="return")
        assert (found, type(missing)) == (b"12", FileNotFoundError)
        assert (await fs._getxattr("bkt/c", "k"), await fs._getxattr("bkt/m", "k")) == ("v", "w")
        assert (await fs._open_region("bkt/a", 4)).data == b"45"
        with pytest.raises(FileExistsError):
            await fs._pipe_file("bkt/a", b"", mode="create")

    asyncio.run(main())


def test_names(server, fs):
    async def main():
        await fs._mkdir("bkt/empty")
        await fs._makedirs("bkt/d/e", exist_ok=True)
        await fs._touch("bkt/d/e/f")
        await fs._pipe_file("bkt/d/a", b"abc")
        assert await fs._ls("bkt") == ["bkt/d", "bkt/empty"]
        assert await fs._find("bkt/d", prefix="a") == await fs._glob("bkt/*/a") == ["bkt/d/a"]
        assert await fs._expand_path("bkt/d/e", recursive=True) == ["bkt/d/e", "bkt/d/e/f"]
        assert [level async for level in fs._walk("bkt/d")] == [("bkt/d", ["e"], ["a"]), ("bkt/d/e", [], ["f"])]
        assert (await fs._du("bkt"), await fs._size("bkt/d/a"), await fs._sizes(["bkt/d/a"])) == (3, 3, [3])
        assert (await fs._exists("bkt/no"), await fs._isdir("bkt/d"), await fs._isfile("bkt/d")) == (False, True, False)
        assert (await fs._info("bkt/d/a"))["size"] == 3
        await fs._rmdir("bkt/empty")
        await fs._rm_file("bkt/d/a")
        await fs._rm("bkt/d", recursive=True)
        assert await fs._sweep("bkt") == server.names("bkt") == []

    asyncio.run(main())


def test_transfers(fs, tmp_path):
    (tmp_path / "up").mkdir()
    (tmp_path / "up/a").write_bytes(b"a")

    async def main():
        await fs._put(f"{tmp_path}/up", "bkt/one", recursive=True)
        await fs._put_file(f"{tmp_path}/up/a", "bkt/one/b")
        await fs._copy("bkt/one", "bkt/two", recursive=True)
        await fs._cp_file("bkt/two/a", "bkt/two/c")
        await fs._mv_file("bkt/two/b", "bkt/two/d")
        await fs._mv("bkt/two", "bkt/three", recursive=True)
        await fs._get("bkt/three", f"{tmp_path}/down", recursive=True)
        await fs._get_file("bkt/one/a", f"{tmp_path}/down/e")

    asyncio.run(main())
    assert {file.name: file.read_bytes() for file in (tmp_path / "down").iterdir()} == dict.fromkeys("acde", b"a")


def test_open_async(server, fs):
    async def main():
        async with await fs.open_async("bkt/f", "wb") as file:
            await file.write(b"one\n")
        async with await fs.open_async("bkt/f", "ab") as file:
            await file.write(b"two\n")
            await file.flush()
            assert server.get("bkt/f") == b"one\ntwo\n"
        async with await fs.open_async("bkt/f") as file:
            assert [line async for line in file] == [b"one\n", b"two\n"]
            file.seek(4)
            assert (await file.read(2), file.tell(), file.size, await file.read_at(0, 3)) == (b"tw", 6, 8, b"one")
        with pytest.raises(ValueError, match="binary"):
            await fs.open_async("bkt/f", "r")

    asyncio.run(main())


def test_one_instance_serves_any_loop_and_plain_calls(server):
    server.put("bkt/a", b"a")
    fs = connect()

    assert asyncio.run(fs._cat("bkt/a")) == asyncio.run(fs._cat("bkt/a")) == b"a"
    assert sync(fs.loop, fs._cat, "bkt/a") == fs.cat("bkt/a") == b"a"


def test_the_loop_runs_while_requests_wait(server, fs):
    server.put("bkt/a", b"a")
    server.inject(Fault("stall", op="download", name="slow*", times=None))

    async def main():
        slow = [asyncio.create_task(fs._cat_file(f"bkt/slow{n}")) for n in range(40)]
        await until(lambda: len({request.name for request in server.requests}) == 40)
        assert await fs._cat_file("bkt/a") == b"a"
        assert not any(task.done() for task in slow)

    asyncio.run(main())


@pytest.mark.parametrize(
    ("call", "most"),
    [
        ("_info('bkt/a')", 8),
        ("_ls('bkt')", 8),
        ("_sizes(['bkt/a', 'bkt/a'])", 8),
        ("_pipe_file(f'bkt/{n}', b'', metadata={'k': 'v'})", 8),
        ("_get_file('bkt/a', f'{sys.argv[1]}/{n}')", 50),  # the disk has a few
    ],
)
def test_calls_that_wait_together_have_no_thread_each(server, tmp_path, call, most):
    server.put("bkt/a", b"a")
    code = f"""
        import asyncio, sys, threading, stitchfs

        async def main():
            fs = stitchfs.GCSFileSystem(asynchronous=True)
            await asyncio.gather(*(fs.{call} for n in range(300)))

        asyncio.run(main())
        print(threading.active_count())  # an idle thread stays for a while
    """
    assert int(python(code, tmp_path).stdout) <= most


def test_the_users_code_has_the_callers_context_and_is_off_the_loop(server, fs, tmp_path):
    server.put("bkt/a", b"a")
    variable, seen = contextvars.ContextVar("test"), set()

    def note(*_):
        seen.add((variable.get(), threading.current_thread() is threading.main_thread()))
        return b"b"

    class Noting(Callback):
        call = note

    class Stream:
        write = note

    async def main():
        variable.set("mine")
        await fs._get("bkt/a", tmp_path / "a", callback=Noting())
        await fs._put_file(tmp_path / "a", "bkt/b", callback=Noting())
        await fs._get_file("bkt/a", outfile=Stream())
        await fs._update("bkt/a", note)

    asyncio.run(main())
    assert seen == {("mine", False)}


def test_no_local_file_is_opened_or_listed_on_the_loop(server, tmp_path):
    server.put("bkt/d/a", b"a")
    code = """
        import asyncio, sys, threading, stitchfs
        fs, folder, on_the_loop = stitchfs.GCSFileSystem(), sys.argv[1], []

        def note(event, arguments):
            if arguments and isinstance(arguments[0], str) and arguments[0].startswith(folder):
                on_the_loop.append(threading.current_thread() is threading.main_thread())

        async def main():
            await fs._get("bkt/d", f"{folder}/d", recursive=True)
            await fs._get_file("bkt/d/a", f"{folder}/b")
            await fs._put(f"{folder}/d", "bkt/e", recursive=True)
            await fs._put_file(f"{folder}/b", "bkt/b")
            await fs._copy("bkt/b", "bkt/c", manifest=f"{folder}/manifest.csv")

        sys.addaudithook(note)
        asyncio.run(main())
        print(set(on_the_loop))
    """
    assert python(code, tmp_path).stdout == "{False}\n"


def test_a_subclass_has_its_plain_methods_called(server):
    server.put("bkt/a", b"a")

    class Counting(GCSFileSystem):
        def info(self, path, **kwargs):
            threads.append(threading.current_thread())
            return {**super().info(path, **kwargs), "size": 7}

        def walk(self, *args, **kwargs):
            return [(name.upper(), *rest) for name, *rest in super().walk(*args, **kwargs)]

    async def main():
        assert ((await fs._info("bkt/a"))["size"], await fs._size("bkt/a"), await fs._sizes(["bkt/a"])) == (7, 7, [7])
        assert [level async for level in fs._walk("bkt")] == [("BKT", [], ["a"])]

    fs, threads = Counting(skip_instance_cache=True), []
    asyncio.run(main())
    assert fs.size("bkt/a") == 7
    assert [thread is threading.main_thread() for thread in threads] == [False, False, False, True]


def test_a_walk_can_be_pruned(server, fs):
    for name in ("a/x", "b/x"):
        server.put(f"bkt/{name}", b"")

    async def main():
        async for name, folders, _ in fs._walk("bkt"):
            visited.append(name)
            folders[:] = folders[1:]

    visited = []
    asyncio.run(main())
    assert visited == ["bkt", "bkt/b"]


def test_a_scan_that_is_cancelled_twice(server, fs):
    server.inject(Fault("stall", op="list", times=None))

    async def main():
        scanning = asyncio.ensure_future(anext(fs._scan("bkt")))
        await until(lambda: "list" in ops(server))
        for _ in range(2):
            scanning.cancel()
            await asyncio.sleep(0)
        with pytest.raises(asyncio.CancelledError):
            await scanning

    asyncio.run(main())


def test_asyncio_is_not_left_to_close_our_generators(server, fs, monkeypatch, caplog):
    server.page_size = 2
    for name in NAMES[:20]:
        server.put(name, b"")
    monkeypatch.setattr(sys, "unraisablehook", (complaints := []).append)

    async def main():
        hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(lambda generator: (started.add(generator.__qualname__), hooks.firstiter(generator)))
        kept.extend([fs._scan("bkt"), fs.scan("bkt")])
        assert await anext(kept[0]) == next(kept[1]) == await anext(fs._scan("bkt"))
        assert await fs._ls("bkt/d", max_results=3) == NAMES[:3]
        assert sys.get_asyncgen_hooks().finalizer == hooks.finalizer

    started, kept = set(), []
    asyncio.run(main())
    kept.clear()
    gc.collect()
    assert (started, complaints, caplog.records) == ({"_scan"}, [], [])


NAMES = [f"bkt/d/{n:03}" for n in range(200)]
BULK = {
    "cat": ("download", lambda fs, _: fs._cat(NAMES)),
    "cat_ranges": ("download", lambda fs, _: fs._cat_ranges(NAMES, 0, 1)),
    "pipe": ("upload", lambda fs, _: fs._pipe(dict.fromkeys(NAMES, b"new"))),
    "get": ("download", lambda fs, local: fs._get("bkt/d", f"{local}/down", recursive=True)),
    "put": ("upload", lambda fs, local: fs._put(f"{local}/up", "bkt/e", recursive=True)),
    "copy": ("rewrite", lambda fs, _: fs._copy("bkt/d", "bkt/e", recursive=True)),
    "mv": ("move", lambda fs, _: fs._mv("bkt/d", "bkt/e", recursive=True)),
}


@pytest.mark.parametrize(("op", "call"), BULK.values(), ids=BULK)
def test_cancelling_a_bulk_call_stops_the_rest(server, tmp_path, op, call):
    (tmp_path / "up").mkdir()
    for name in NAMES:
        server.put(name, b"old")
        (tmp_path / "up" / name[-3:]).write_bytes(b"new")
    server.inject(Fault("stall", op=op, skip=5, times=None))
    fs = connect(asynchronous=True, batch_size=4)

    async def main():
        await cancel(call(fs, tmp_path), once=lambda: ops(server).count(op) >= 9)
        server.clear_faults()
        await fs._sizes(await fs._find("bkt"), batch_size=8)  # any work that had survived would go on

    asyncio.run(main())
    assert ops(server).count(op) < 20
    assert not list(tmp_path.rglob("*.stitchfs-partial"))


def test_cancelling_rm_stops_its_listing(server, fs):
    for name in NAMES:
        server.put(name, b"")
    server.page_size = 10
    server.inject(Fault("stall", op="list", skip=1, times=None))

    asyncio.run(cancel(fs._rm("bkt/d", recursive=True), once=lambda: ops(server).count("list") >= 2))
    assert len(server.names("bkt")) >= 190


def test_a_cancelled_upload_leaves_the_old_object_and_no_parts(server, fs):
    server.put("bkt/f", b"old")
    server.inject(Fault("stall", op="compose", times=None))

    call = fs._append("bkt/f", noise(MiB), append_mode="compose")
    asyncio.run(cancel(call, once=lambda: "compose" in ops(server)))
    assert server.get("bkt/f") == b"old"
    assert not temporaries(server)


def test_cancellation_inside_a_with_block_publishes_nothing(server, fs):
    written = threading.Event()

    async def write():
        async with await fs.open_async("bkt/f", "wb") as file:
            await file.write(b"half")
            written.set()
            await asyncio.Event().wait()

    asyncio.run(cancel(write(), once=written.is_set))
    assert server.names("bkt") == []


def test_cancelling_a_read_does_not_wait_for_its_request(server):
    server.put("bkt/f", data := noise(2 * MiB))
    fs = connect(asynchronous=True)

    async def main():
        async with await fs.open_async("bkt/f") as file:
            file.seek(MiB + 5)
            server.inject(Fault("stall", op="download", seconds=3, times=None))
            received = fs.metrics["bytes_received"]
            await cancel(file.read(10), once=lambda: ops(server).count("download") >= 2)
            assert fs.metrics["bytes_received"] == received
            server.clear_faults()
            assert await file.read(10) == data[MiB + 5 : MiB + 15]

    asyncio.run(main())
