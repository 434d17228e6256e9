"""The coroutines: the same results as the plain calls, with the loop left free, and stopped by cancellation."""

import asyncio
import inspect
import threading

import pytest
from fsspec.asyn import AsyncFileSystem, sync

from stitchfs import GCSFileSystem
from stitchfs.testing import Fault
from tests.support import MiB, connect, noise, ops, temporaries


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


def test_more_calls_than_threads_with_nested_work(server, fs):
    for name in "ab":
        server.put(f"bkt/{name}", name.encode())

    async def main():
        return await asyncio.gather(*(fs._sizes(["bkt/a", "bkt/b"]) for _ in range(200)))

    assert asyncio.run(main()) == [[1, 1]] * 200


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
        await asyncio.sleep(0.2)  # time for any work that had survived to show itself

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
