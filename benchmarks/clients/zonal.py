"""The contestants on a zonal bucket. Each opens its gRPC channel before the clock starts."""

from __future__ import annotations

import asyncio
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from benchmarks.clients.base import Client, key_of
from benchmarks.clients.filesystems import Stitchfs


class ZonalStitchfs(Stitchfs):
    def __init__(self, root: str) -> None:
        super().__init__(root)
        self.flush_each(f"{root}/warm-up-{os.getpid()}", [b"ready"])

    def flush_each(self, path: str, records: list[bytes]) -> None:
        with self.fs.open(path, "ab") as file:
            for record in records:
                file.write(record)
                file.flush()

    def read_each(self, path: str, offsets: list[int], size: int) -> Iterator[bytes]:
        with self.fs.open(path) as file:
            yield from (file.read_at(offset, size) for offset in offsets)


class ZonalSdk(Client):
    """`AsyncAppendableObjectWriter` and `AsyncMultiRangeDownloader`, on which gcsfs is built."""

    name, title, package = "sdk-grpc", "the SDK's gRPC classes", "google-cloud-storage"

    def __init__(self, root: str) -> None:
        self._bucket = root.partition("/")[0]
        self._run = asyncio.new_event_loop().run_until_complete
        self._client = self._run(self._connect())
        self.flush_each(f"{root}/warm-up-{os.getpid()}", [b"ready"])
        self.cat_file(f"{root}/warm-up-{os.getpid()}")

    async def _connect(self) -> Any:
        from google.api_core.client_options import ClientOptions
        from google.auth.credentials import AnonymousCredentials
        from google.cloud.storage.asyncio.async_grpc_client import AsyncGrpcClient

        options = ClientOptions(api_endpoint=os.environ["STORAGE_EMULATOR_HOST_GRPC"])
        return AsyncGrpcClient(AnonymousCredentials(), client_options=options, attempt_direct_path=False)

    def flush_each(self, path: str, records: list[bytes]) -> None:
        async def write() -> None:
            writer = await self._open_writer(path)
            for record in records:
                await writer.append(record)
                if writer.bytes_appended_since_last_flush:
                    await writer.flush()
            await writer.close()

        self._run(write())

    @contextmanager
    def writer(self, path: str) -> Iterator[Any]:
        writer = self._run(self._open_writer(path))
        yield SimpleNamespace(write=lambda data: self._run(writer.append(data)))
        self._run(writer.close(finalize_on_close=True))

    def cat_file(self, path: str) -> bytes:
        return self.read_each(path, [0], 0)[0]

    def read_each(self, path: str, offsets: list[int], size: int) -> list[bytes]:
        from google.cloud.storage.asyncio.async_multi_range_downloader import AsyncMultiRangeDownloader

        async def read() -> None:
            reader = AsyncMultiRangeDownloader(self._client, self._bucket, key_of(path))
            await reader.open()
            for offset, buffer in zip(offsets, buffers, strict=True):
                await reader.download_ranges([(offset, size, buffer)])
            await reader.close()

        buffers = [io.BytesIO() for _ in offsets]
        self._run(read())
        return [buffer.getvalue() for buffer in buffers]

    async def _open_writer(self, path: str) -> Any:
        from google.cloud.storage.asyncio.async_appendable_object_writer import AsyncAppendableObjectWriter

        writer = AsyncAppendableObjectWriter(self._client, self._bucket, key_of(path))
        await writer.open()
        return writer
