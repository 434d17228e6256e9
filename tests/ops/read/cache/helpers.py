"""What the cache's tests share."""

import asyncio
from pathlib import Path

from tests.support import MiB, eventually, noise

DATA = noise(3 * MiB + 5)


def downloaded(server):
    return sum(request.bytes_out for request in server.requests if request.op == "download")


def files(cache):
    return [file for file in cache.glob("*/*") if file.name != "lock"]


def wait_until_complete(cache):
    eventually(lambda: not list(cache.glob("*/*.0_*.*")))


def _streamed(fs, path, folder):
    with fs.open(path) as file:
        return b"".join(iter(lambda: file.read(300_000), b""))


def _lines(fs, path, folder):
    with fs.open(path) as file:
        return b"".join(file)


def _got(fs, path, folder):
    fs.get(path, str(folder / "out"))
    return (folder / "out").read_bytes()


def _local_path(fs, path, folder):
    with fs.open_region(path) as region:
        return Path(region.local_path).read_bytes()


async def _opened_async(fs, path):
    async with await fs.open_async(path) as file:
        return await file.read()


READS = {
    "read": lambda fs, path, folder: fs.open(path).read(),
    "stream": _streamed,
    "lines": _lines,
    "cat": lambda fs, path, folder: fs.cat(path),
    "cat_ranges": lambda fs, path, folder: b"".join(fs.cat_ranges([path] * 3, [0, 10, -7], [10, -7, None])),
    "get": _got,
    "region": lambda fs, path, folder: fs.open_region(path).data.tobytes(),
    "local_path": _local_path,
    "_cat_file": lambda fs, path, folder: asyncio.run(fs._cat_file(path)),
    "open_async": lambda fs, path, folder: asyncio.run(_opened_async(fs, path)),
}
