"""Google's own appendable writer and range reader, against the gRPC side."""

import asyncio
import io
import random

import pytest
from fastcrc import crc32
from google.api_core import exceptions
from google.api_core.client_options import ClientOptions
from google.api_core.retry_async import AsyncRetry
from google.auth.credentials import AnonymousCredentials

from stitchfs.testing import Fault

DATA = random.Random(0).randbytes(5 * 2**20 + 3)
QUICKLY = AsyncRetry(predicate=lambda error: isinstance(error, exceptions.Aborted), initial=0.001)


class Sdk:
    def __init__(self, address):
        from google.cloud.storage.asyncio.async_grpc_client import AsyncGrpcClient

        options = ClientOptions(api_endpoint=address)
        self.client = AsyncGrpcClient(AnonymousCredentials(), client_options=options, attempt_direct_path=False)

    async def writer(self, **options):
        from google.cloud.storage.asyncio.async_appendable_object_writer import AsyncAppendableObjectWriter

        writer = AsyncAppendableObjectWriter(self.client, "rapid", "k", **options)
        await writer.open(QUICKLY)
        return writer

    async def read(self, *spans):
        from google.cloud.storage.asyncio.async_multi_range_downloader import AsyncMultiRangeDownloader

        reader, buffers = AsyncMultiRangeDownloader(self.client, "rapid", "k"), [io.BytesIO() for _ in spans]
        await reader.open(QUICKLY)
        try:
            await reader.download_ranges([(*span, buffer) for span, buffer in zip(spans, buffers, strict=True)])
        finally:
            await reader.close()
        return [buffer.getvalue() for buffer in buffers]


@pytest.fixture
def run(emu):
    emu.create_bucket("rapid", locationType="zone")

    async def main(scenario):
        sdk = Sdk(emu.environ["STORAGE_EMULATOR_HOST_GRPC"])
        try:
            await scenario(sdk)
        finally:
            await sdk.client.grpc_client.transport.close()

    return lambda scenario: asyncio.run(main(scenario))


def test_write_take_over_finalize_and_read(emu, run):
    async def scenario(sdk):
        first = await sdk.writer()
        await first.append(DATA)
        assert await first.flush() == len(DATA)
        await first.close()
        second = await sdk.writer(generation=first.generation)
        await second.append(b"end")
        resource = await second.finalize(crc32.iscsi(DATA + b"end"))
        assert (resource.size, resource.generation) == (len(DATA) + 3, first.generation)
        assert resource.finalize_time
        assert await sdk.read((0, 0), (7, 3 * 2**20), (len(DATA), 99)) == [DATA + b"end", DATA[7:][: 3 * 2**20], b"end"]

    run(scenario)
    assert emu.get("rapid/k") == DATA + b"end"
    assert [record.op for record in emu.requests if record.status == 307] == ["open_write", "open_read"]


def test_a_fenced_writer_fails(emu, run):
    async def scenario(sdk):
        first = await sdk.writer()
        second = await sdk.writer(generation=first.generation)
        with pytest.raises(exceptions.FailedPrecondition, match="exclusive writer"):
            await first.flush()
        await second.close()

    run(scenario)


def test_a_redirect_with_a_handle_is_resumed(emu, run):
    emu.inject(Fault("redirect", op="open_write", skip=1))

    async def scenario(sdk):
        writer = await sdk.writer(generation=0)
        await writer.append(b"data")
        await writer.finalize()

    run(scenario)
    assert emu.get("rapid/k") == b"data"
    opens = [(record.query["mode"], record.status) for record in emu.requests if record.op == "open_write"]
    assert opens == [("create", 307), ("create", 307), ("resume", 200)]


def test_stat_and_delete(emu, run):
    emu.put("rapid/k", b"data", metadata={"a": "b"}, contentType="text/plain")

    async def scenario(sdk):
        resource = await sdk.client.get_object("rapid", "k")
        assert (resource.size, dict(resource.metadata), resource.content_type) == (4, {"a": "b"}, "text/plain")
        with pytest.raises(exceptions.FailedPrecondition):
            await sdk.client.delete_object("rapid", "k", if_generation_match=1)
        await sdk.client.delete_object("rapid", "k")

    run(scenario)
    assert emu.names("rapid") == []
