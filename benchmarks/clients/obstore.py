"""obstore, for reads only: its writes ask the metadata server for a token even when told not to sign.

It has no call that slices an object or fetches many, so those are built here as its users would build them.
"""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from benchmarks import environment
from benchmarks.clients.base import WARM_UP, Client, from_coroutines, from_threads, key_of
from benchmarks.content import MiB

_SLICE = 16 * MiB


class Obstore(Client):
    name = title = package = "obstore"

    def __init__(self, root: str) -> None:
        from obstore import open_reader
        from obstore.store import GCSStore

        self._open_reader = open_reader
        self._run = asyncio.new_event_loop().run_until_complete
        self._bucket = root.partition("/")[0]
        self._options: dict[str, Any] = {}
        if url := environment.endpoint():
            connection: dict[str, Any] = {"allow_http": True}
            if url.startswith("https:") and (roots := os.environ.get("SSL_CERT_FILE")):
                connection["root_certificate"] = Path(roots).read_bytes()
            self._options = {"base_url": url, "skip_signature": True, "client_options": connection}
        self._store = GCSStore(self._bucket, **self._options)
        self.cat([f"{root}/{WARM_UP}"])

    def cat_file(self, path: str) -> bytes:
        return b"".join(self._slices(path, lambda _, data: data))

    def get_file(self, path: str, local: Path) -> None:
        with local.open("wb") as file:
            self._slices(path, lambda start, data: os.pwrite(file.fileno(), data, start))

    def reader(self, path: str) -> Any:
        return closing(self._open_reader(self._store, key_of(path), buffer_size=4 * _SLICE))

    def read_into(self, path: str, target: memoryview) -> None:
        def copy(start: int, data: Any) -> None:
            target[start : start + len(data)] = data

        self._slices(path, copy)

    def cat_small(self, path: str) -> bytes:
        return self._store.get(key_of(path)).bytes()

    def cat(self, paths: list[str]) -> dict[str, bytes]:
        return self.cat_from_coroutines(paths, 128)

    def cat_from_coroutines(self, paths: list[str], count: int) -> dict[str, bytes]:
        async def fetch(path: str) -> bytes:
            return await (await self._store.get_async(key_of(path))).bytes_async()

        return self._run(from_coroutines(fetch, paths, count))

    def cat_from_threads(self, paths: list[str], count: int) -> dict[str, bytes]:
        return from_threads(self.cat_small, paths, count)

    def find(self, path: str) -> list[str]:
        return [f"{self._bucket}/{entry['path']}" for entry in self._store.list(key_of(path)).collect()]

    def zarr_store(self, path: str, read_only: bool) -> Any:
        from obstore.store import GCSStore
        from zarr.storage import ObjectStore

        return ObjectStore(GCSStore(self._bucket, prefix=key_of(path), **self._options), read_only=read_only)

    def _slices(self, path: str, take: Callable[[int, Any], Any]) -> list[Any]:
        key = key_of(path)
        size = self._store.head(key)["size"]

        async def fetch(start: int) -> Any:
            return take(start, await self._store.get_range_async(key, start=start, end=min(start + _SLICE, size)))

        return list(self._run(from_coroutines(fetch, range(0, size, _SLICE), 16)).values())
