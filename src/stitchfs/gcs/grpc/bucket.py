"""A zonal bucket, and finding out that a bucket is one."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from datetime import datetime
from typing import TypeVar

from stitchfs import crc32c
from stitchfs.errors import ConflictError, ObjectChangedError, Refused, failure
from stitchfs.gcs.bucket import Bucket, CannotCopy, Head, OnSent, Page, Piece, Target, UploadSession
from stitchfs.gcs.client import Client
from stitchfs.gcs.grpc.ranges import RangeStream, streams
from stitchfs.gcs.grpc.uploads import SCHEME, StagedUpload
from stitchfs.gcs.grpc.writer import ObjectWriter
from stitchfs.gcs.json import JsonBucket
from stitchfs.gcs.resources import Destination, Json, ObjectInfo
from stitchfs.http.messages import Transient
from stitchfs.http.payload import Payload
from stitchfs.paths import ObjectPath
from stitchfs.runtime.tasks import gather

_Result = TypeVar("_Result")

_LARGEST_STREAMED = 256 * 1024  # past this, libcurl is the faster
_MEASURED_AT_ONCE = 16
_ZONAL_REFUSAL = re.compile(r"requires appendable objects|zonal buckets? (are|is|do|does) ", re.IGNORECASE)
_RAPID_REFUSAL = re.compile(r"rapid storage class", re.IGNORECASE)


def connect(client: Client, name: str) -> Bucket:
    return ZonalBucket(client, name) if client.state_of(name).zonal else AnyBucket(client, name)


class _RapidReads(JsonBucket):
    """Reads and stats that are right for objects that grow. For other objects they are the JSON API's, at its cost."""

    async def read(self, path: ObjectPath, start: int, end: int | None, begin: Callable[[Head], Target]) -> Piece:
        small = path.generation and end is not None and 0 < start < end <= start + _LARGEST_STREAMED
        streamed = small and self.state.rapid and not self.client.throttle(up=False)  # which paces JSON's reads
        if streamed and end and (stream := streams.get(self.client, path)):
            info = stream.info
            if info and end <= info.size and not info.gzip and (chunks := await stream.read(start, end)):
                target, piece = begin(Head(info.generation, info.size, start, end)), Piece(start, start, 0)
                for chunk in chunks:
                    target.write(piece.end, chunk)
                    piece.end, piece.crc = piece.end + len(chunk), crc32c.extend(piece.crc, chunk)
                return piece
        return await super().read(path, start, end, begin)

    async def stat(self, path: ObjectPath) -> ObjectInfo:
        return await self._measured(await super().stat(path))

    async def stat_with_date(self, path: ObjectPath) -> tuple[ObjectInfo, datetime | None]:
        info, date = await super().stat_with_date(path)
        return await self._measured(info), date

    async def list_page(self, prefix: ObjectPath, query: Json) -> Page:
        page = await super().list_page(prefix, query)
        if "timeFinalized" in query.get("fields", "") and any(item.unfinalized for item in page.items):
            return page._replace(items=await gather(self._measured, page.items, _MEASURED_AT_ONCE))
        return page

    async def move(self, source: ObjectInfo, to: Destination) -> ObjectInfo:
        moved = await super().move(source, to)
        return moved.at_size(source.size, source.crc) if moved.unfinalized and moved.size < source.size else moved

    async def take_over(self, base: ObjectInfo) -> ObjectWriter:
        writer = ObjectWriter(self.client, Destination(base.pinned))
        await writer.write(Payload(), 0)
        return writer

    async def freeze(self, seen: ObjectInfo) -> None:
        retries = self.client.retries(seen.path)
        # Looking first spares a writer that is still at work.
        while seen.unfinalized and (live := await self.stat_if_exists(seen.pinned)):
            size = live.size
            try:
                if size == seen.size and live.unfinalized:
                    with closing(await self.take_over(live)) as writer:
                        if (size := writer.size) == seen.size:
                            await writer.write(Payload(), size, finalize=True)
            except (ConflictError, FileNotFoundError) as error:  # another writer came, or a reply was lost
                await retries.wait(Transient(str(error.strerror)))
                continue
            if size != seen.size:
                raise failure(ConflictError, seen.path, "The object has been appended to since it was read")
            return

    async def _measured(self, info: ObjectInfo) -> ObjectInfo:
        """With its true size, which only a read can tell while the object is unfinalised."""
        if not info.unfinalized:
            return info
        self.state.rapid = self.state.zonal = True
        if (stream := await RangeStream.open(self.client, info.pinned)) and stream.info:
            stream.close()
            return ObjectInfo(self.name, stream.info.resource | info.resource).at_size(
                stream.info.size, stream.info.crc
            )
        try:
            # It may be gone by now, which the next use of this generation will find.
            with suppress(FileNotFoundError, ObjectChangedError, PermissionError):
                await JsonBucket(self.client, self.name).read(info.pinned, -1, None, _stop_at_head)
        except _HeadArrived as arrived:
            return info if arrived.size == info.size else info.at_size(arrived.size, None)
        return info


class ZonalBucket(_RapidReads):
    """Writes go over gRPC, and are as atomic as any bucket's. What the JSON API can do there, it does."""

    async def insert(self, to: Destination, payload: Payload, on_sent: OnSent | None = None) -> ObjectInfo:
        crc, upload = await payload.checksum(), StagedUpload(self, to)
        try:
            return await upload.finish(payload, 0, crc, on_sent)
        except GeneratorExit:
            raise
        except BaseException:
            await upload.cancel()
            raise

    async def open_session(self, to: Destination, url: str | None = None) -> UploadSession:
        return StagedUpload(self, to, url)

    async def rewrite(self, source: ObjectPath, to: Destination) -> ObjectInfo:
        raise CannotCopy


class AnyBucket(_RapidReads):
    """A bucket that is not known to be zonal. It is taken for an ordinary one until a write is refused as in one."""

    async def insert(self, to: Destination, payload: Payload, on_sent: OnSent | None = None) -> ObjectInfo:
        return await self._as_its_kind(to, lambda bucket: bucket.insert(to, payload, on_sent))

    async def open_session(self, to: Destination, url: str | None = None) -> UploadSession:
        if url and url.startswith(SCHEME):
            return StagedUpload(self, to, url)
        return await self._as_its_kind(to, lambda bucket: bucket.open_session(to, url))

    async def rewrite(self, source: ObjectPath, to: Destination) -> ObjectInfo:
        if not self.client.state_of(source.bucket).zonal:
            try:
                return await super().rewrite(source, to)
            except Refused as error:  # it does not say which end is zonal
                if not (
                    _RAPID_REFUSAL.search(str(error.strerror))
                    or await self._is_zonal(error)
                    or await AnyBucket(self.client, source.bucket)._is_zonal(error)
                ):
                    raise
            to.attempts.rule_out()
        raise CannotCopy

    async def _as_its_kind(self, to: Destination, write: Callable[[Bucket], Awaitable[_Result]]) -> _Result:
        if not self.state.zonal:
            try:
                return await write(JsonBucket(self.client, self.name))
            except Refused as error:
                if not (_ZONAL_REFUSAL.search(str(error.strerror)) or await self._is_zonal(error)):
                    raise
            self.state.rapid = self.state.zonal = True
            to.attempts.rule_out()  # such a bucket took none of those requests
        return await write(ZonalBucket(self.client, self.name))

    async def _is_zonal(self, error: Refused) -> bool:
        """For a refusal in words that we do not know."""
        if error.status != 412:
            with suppress(PermissionError, FileNotFoundError, Refused):
                return str((await self.layout()).get("locationType")).lower() == "zone"
        return False


class _HeadArrived(Exception):
    def __init__(self, size: int) -> None:
        self.size = size


def _stop_at_head(head: Head) -> Target:
    raise _HeadArrived(head.size)
