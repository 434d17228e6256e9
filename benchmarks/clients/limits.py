"""Not peers, but what is left of a row without any client's own work."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from benchmarks import environment
from benchmarks.clients.base import WARM_UP, Client
from benchmarks.clients.filesystems import Stitchfs


class Libcurl(Client):
    """One thread, whatever the row: the callers' threads or coroutines only set how many requests are in flight."""

    name, title, package = "libcurl", "bare libcurl", "pycurl"
    is_limit = True
    streams, at_once = 16, 256

    def __init__(self, root: str) -> None:
        from benchmarks.libcurl import storage

        self._allocate, self._slice = storage.allocate, storage.SLICE
        self._storage = storage.Storage(environment.endpoint(), root.partition("/")[0], self.streams, self.at_once)
        self.find, self.get_file = self._storage.find, self._storage.get_file
        self.cat([f"{root}/{WARM_UP}"])

    def cat(self, paths: list[str], at_once: int = 0) -> dict[str, bytes]:
        found: dict[str, bytes] = {}
        self._storage.download(paths, found.__setitem__, at_once)
        return found

    cat_from_coroutines = cat_from_threads = cat

    def pipe(self, files: dict[str, bytes], at_once: int = 0) -> None:
        self._storage.upload(files.items(), at_once)

    def cat_file(self, path: str) -> memoryview:
        target = self._allocate(self._storage.size(path))
        self._storage.read_into(path, target)
        return target

    def read_into(self, path: str, target: memoryview) -> None:
        self._storage.size(path)
        self._storage.read_into(path, target)

    def put_file(self, local: Path, path: str) -> None:
        self._storage.put_file(local, path)

    def append(self, path: str, data: bytes) -> None:
        tail = self._storage.send_part(path, 0, [data])
        self._storage.size(path)  # a safe append must learn the generation
        self._storage.compose([path, tail], path)

    @contextmanager
    def reader(self, path: str) -> Iterator[Any]:
        """Reads are of everything, or of a MiB."""
        blocks = self._storage.blocks(path)
        yield SimpleNamespace(read=lambda size=None: next(blocks, b"") if size else self.cat([path])[path])

    @contextmanager
    def writer(self, path: str) -> Iterator[Any]:
        parts: list[str] = []
        held: list[bytes] = []

        def send() -> None:
            parts.append(self._storage.send_part(path, len(parts), held.copy()))
            held.clear()

        def write(data: bytes) -> None:
            if sum(map(len, held)) >= self._slice:
                send()
            held.append(data)

        yield SimpleNamespace(write=write)
        if parts:
            send()
            self._storage.compose(parts, path)
        else:
            self.pipe({path: b"".join(held)})


class LibcurlWithNoDelay(Libcurl):
    """Where nothing waits, more connections only cost handshakes."""

    streams, at_once = 4, 32


class ParseAlone(Client):
    name, title, package = "parse-alone", "the parse alone", "stitchfs"
    is_limit = True


class DownloadAlone(Stitchfs):
    name, title = "download-alone", "the download alone"
    is_limit = True


class ZarrAlone(Client):
    name, title, package = "zarr-alone", "zarr alone", "zarr"
    is_limit = True

    def waiting_store(self, buffers: dict[str, Any], latency: float) -> Any:
        from zarr.storage import MemoryStore

        class WaitingStore(MemoryStore):
            async def get(self, *arguments: Any, **options: Any) -> Any:
                await asyncio.sleep(latency)
                return await super().get(*arguments, **options)

            async def set(self, *arguments: Any, **options: Any) -> None:
                await asyncio.sleep(latency)
                await super().set(*arguments, **options)

        return WaitingStore(buffers)
