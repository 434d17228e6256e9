"""Probes of appendable objects, which only a zonal bucket has."""

from __future__ import annotations

import errno
from contextlib import suppress
from dataclasses import replace
from typing import Any

from stitchfs import crc32c
from stitchfs.errors import ChecksumError, ConflictError, Refused, failure
from stitchfs.gcs.bucket import Deletion
from stitchfs.gcs.grpc.ranges import RangeStream
from stitchfs.gcs.grpc.writer import ObjectWriter
from stitchfs.gcs.keyring import customer_key
from stitchfs.gcs.resources import Destination, ObjectInfo
from stitchfs.http.payload import Payload
from stitchfs.ops.probe.trial import NotTried, Probe, Trial, describe, expect, refused


class ZonalTrial(Trial):
    """It writes over gRPC, straight to the final name."""

    async def put(self, data: bytes, name: str = "a", **settings: Any) -> ObjectInfo:
        to = self.to(name, **settings)
        await self.append(await self.open(to), data, finalize=True, crc=crc32c.extend(0, data))
        return await self.bucket.stat(to.path)

    async def start(self, data: bytes, name: str = "a") -> tuple[ObjectWriter, ObjectInfo]:
        """A new unfinalised object, and its writer, whose stream stays open."""
        to = self.to(name)
        await self.append(writer := await self.open(to), data)
        return writer, await self.bucket.stat(to.path)

    async def take_over(self, info: ObjectInfo) -> ObjectWriter:
        return await self.open(Destination(info.pinned))

    async def append(self, writer: ObjectWriter, data: bytes, **ending: Any) -> None:
        await writer.write(Payload([data]), writer.size, self.attempts, **ending)

    async def open(self, to: Destination) -> ObjectWriter:
        if customer_key(encryption := self.store.client.keys.default):
            raise failure(OSError, to.path, "A zonal bucket takes no customer-supplied key", errno.ENOTSUP)
        writer = ObjectWriter(self.store.client, replace(to, encryption=encryption))
        self.opened.callback(writer.close)
        await writer.write(Payload(), 0)
        return writer


async def json_refused(trial: ZonalTrial) -> str:
    source, to = await trial.put(b"source", "source"), trial.to()
    await refused("a JSON upload", trial.bucket.insert(to, Payload([b"json"])), Refused)
    await refused("a resumable upload", trial.bucket.open_session(to), Refused)
    await refused("a rewrite", trial.bucket.rewrite(source.pinned, to), Refused)
    error = await refused("a compose", trial.bucket.compose(to, [source], delete_sources=False), Refused)
    return f"compose got {describe(error)}"


async def create_replaces(trial: ZonalTrial) -> None:
    old = await trial.put(b"old")
    _, new = await trial.start(b"")
    expect(new.generation != old.generation, "the old object outlived the opening of a new one")


async def flush_appends(trial: ZonalTrial) -> None:
    writer, first = await trial.start(b"one")
    await trial.append(writer, b"two")
    live = await trial.bucket.stat(first.path)
    expect(live.generation == writer.generation == first.generation, "a flush changed the generation")
    expect(live.unfinalized, "a stat does not show that the object is unfinalised")
    expect(writer.crc in (None, crc32c.extend(0, b"onetwo")), "the flush's CRC32C is not that of the whole object")


async def true_size(trial: ZonalTrial) -> str | None:
    writer, info = await trial.start(b"one")
    await trial.append(writer, b"two")
    stream = await RangeStream.open(trial.store.client, info.pinned)
    if not (stream and stream.info):
        raise NotTried("no read stream could be opened")
    stream.close()
    expect(stream.info.size == 6, "a read stream missed flushed bytes")
    reply = await trial.download(info.pinned, "Range: bytes=-1")
    expect((reply.body, reply.headers.get("content-range")) == (b"o", "bytes 5-5/6"), "a download missed flushed bytes")
    size = (await trial.bucket.stat(info.path)).size
    return None if size == 6 else f"a stat showed {size} of 6 bytes, which stitchfs allows for"


async def takeover_fences(trial: ZonalTrial) -> None:
    first, info = await trial.start(b"one")
    second = await trial.take_over(info)
    expect(second.size == 3, f"the takeover was told of {second.size} bytes, not 3")
    await refused("an append on the earlier stream", trial.append(first, b"ONE"), ConflictError)
    await refused("a resume with the earlier handle", trial.append(first, b"ONE"), ConflictError)
    await trial.append(second, b"two")
    expect(await trial.get(info.path) == b"onetwo", "the object has other bytes than were acknowledged")


async def resume(trial: ZonalTrial) -> str | None:
    writer, info = await trial.start(b"one")
    writer.close()
    await trial.append(writer, b"two")
    expect(await trial.get(info.path) == b"onetwo", "the object has other bytes than were acknowledged")
    return "a flush brings no CRC32C, which stitchfs allows for" if writer.crc is None else None


async def finalize(trial: ZonalTrial) -> None:
    writer, info = await trial.start(b"one")
    await trial.append(writer, b"two", finalize=True, crc=(crc := crc32c.extend(0, b"onetwo")))
    live = await trial.bucket.stat(info.path)
    expect(not live.unfinalized, "a stat does not show that the object is finalised")
    expect(live.generation == info.generation, "finalising changed the generation")
    expect(not live.differs_from(6, crc), "a stat shows another size or CRC32C")
    await refused("a takeover of a finalised object", trial.take_over(live), ConflictError)


async def final_checksum(trial: ZonalTrial) -> str | None:
    writer, crc = await trial.open(trial.to()), crc32c.extend(0, b"data")
    with suppress(ChecksumError):
        await writer.write(Payload([b"data"]), 0, finalize=True, crc=crc ^ 1)
        expect(writer.crc == crc, "a wrong CRC32C was accepted, and the reply does not give the right one")
        return "a wrong CRC32C was accepted, but the reply gives the right one, which stitchfs compares"
    return None


async def move_appendable(trial: ZonalTrial) -> None:
    writer, source = await trial.start(b"one", "source")
    writer.close()
    moved = await trial.bucket.move(source, trial.to(if_generation=0))
    await trial.append(await trial.take_over(moved), b"two")
    expect(await trial.get(moved.path) == b"onetwo", "the object has other bytes than were acknowledged")


async def lost_object(trial: ZonalTrial) -> None:
    for fate in ("deleted", "replaced", "moved"):
        writer, info = await trial.start(b"one", fate)
        if fate == "replaced":
            await trial.bucket.move(await trial.put(b"new"), trial.to(fate))
        elif fate == "moved":
            await trial.bucket.move(info, trial.to("elsewhere"))
        elif error := (await trial.bucket.delete([Deletion(info.pinned, attempts=trial.attempts)]))[0]:
            raise error
        append = trial.append(writer, b"two")
        await refused(f"an append to an object that was {fate}", append, ConflictError, FileNotFoundError, Refused)


PROBES = [
    Probe("json-refused", "JSON uploads, rewrite and compose are refused", json_refused),
    Probe("create-replaces", "Opening a name to create it destroys its old object", create_replaces),
    Probe("flush-appends", "A flush keeps the generation, and leaves the object unfinalised", flush_appends),
    Probe("true-size", "A read stream and a download see every flushed byte at once", true_size),
    Probe("takeover-fences", "A takeover fences the earlier writer's stream and its handle", takeover_fences),
    Probe("resume", "A writer can go on with its handle, from the size that it is told", resume),
    Probe("finalize", "Finalising keeps the generation, shows in a stat, and ends appends", finalize),
    Probe("final-checksum", "A wrong CRC32C at the end is refused, or the right one is given", final_checksum),
    Probe("move-appendable", "An unfinalised object can be moved, and then appended to", move_appendable),
    Probe("lost-object", "An append to an object that was deleted, replaced or moved is refused", lost_object),
]
