"""The fsspec filesystems. Both claim `gs`, so their classes are named outright."""

from __future__ import annotations

import asyncio
from pathlib import Path
from typing import Any, BinaryIO, ClassVar

from benchmarks import environment
from benchmarks.clients.base import WARM_UP, Client, from_coroutines, from_threads, key_of
from benchmarks.content import MiB


class _Filesystem(Client):
    reading: ClassVar[dict[str, Any]] = {}
    streaming: ClassVar[dict[str, Any]] = {}
    writing: ClassVar[dict[str, Any]] = {}

    def __init__(self, root: str) -> None:
        self._root = root
        self._options = {"skip_instance_cache": True}
        if url := environment.endpoint():
            self._options |= {"endpoint_url": url, "token": "anon"}
        self.fs = self._connect()
        self.fs.cat_file(f"{root}/{WARM_UP}")

    def _connect(self, **options: Any) -> Any:
        raise NotImplementedError

    def cat_file(self, path: str) -> bytes:
        return self.fs.cat_file(path, **self.reading)

    def get_file(self, path: str, local: Path) -> None:
        self.fs.get_file(path, str(local), **self.reading)

    def put_file(self, local: Path, path: str) -> None:
        self.fs.put_file(str(local), path)

    def reader(self, path: str) -> BinaryIO:
        return self.fs.open(path, "rb", **self.streaming)

    def writer(self, path: str) -> BinaryIO:
        return self.fs.open(path, "wb", **self.writing)

    def cat_small(self, path: str) -> bytes:
        return self.fs.cat_file(path)

    def cat(self, paths: list[str]) -> dict[str, bytes]:
        return self.fs.cat(paths)

    def cat_from_threads(self, paths: list[str], count: int) -> dict[str, bytes]:
        return from_threads(self.fs.cat_file, paths, count)

    def cat_from_coroutines(self, paths: list[str], count: int) -> dict[str, bytes]:
        # On the filesystem's own loop, where the first read has left a connection.
        return asyncio.run_coroutine_threadsafe(from_coroutines(self.fs._cat_file, paths, count), self.fs.loop).result()

    def read_into(self, path: str, target: memoryview) -> None:
        with self.reader(path) as file:
            file.readinto(target)

    def pipe(self, files: dict[str, bytes]) -> None:
        self.fs.pipe(files)

    def pipe_file(self, path: str, data: bytes) -> None:
        self.fs.pipe_file(path, data)

    def find(self, path: str) -> list[str]:
        return self.fs.find(path)

    def zarr_store(self, path: str, read_only: bool) -> Any:
        from zarr.storage import FsspecStore

        return FsspecStore(self._connect(asynchronous=True), read_only=read_only, path=path)


class Stitchfs(_Filesystem):
    name = title = package = "stitchfs"

    def _connect(self, **options: Any) -> Any:
        from stitchfs import GCSFileSystem

        return GCSFileSystem(temp_prefix=f"{key_of(self._root)}/", **self._options, **options)

    def append(self, path: str, data: bytes) -> None:
        self.fs.append(path, data, append_mode="compose")


class Gcsfs(_Filesystem):
    name = title = package = "gcsfs"

    def _connect(self, **options: Any) -> Any:
        from gcsfs import GCSFileSystem

        return GCSFileSystem(**self._options, **options)

    def append(self, path: str, data: bytes) -> None:
        self.fs.pipe_file(path, self.fs.cat_file(path) + data)


class GcsfsTuned(Gcsfs):
    name, title = "gcsfs-tuned", "tuned gcsfs"
    reading: ClassVar = {"concurrency": 16}
    # Its default cache, the adaptive one, gains nothing from more concurrency when reads are of a MiB.
    streaming: ClassVar = {"concurrency": 16, "cache_type": "readahead", "block_size": 64 * MiB}
    writing: ClassVar = {"block_size": 64 * MiB}
