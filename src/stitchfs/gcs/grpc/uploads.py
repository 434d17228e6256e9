"""Uploads that nobody sees until they are whole, although creating a name destroys its old object at once."""

from __future__ import annotations

import errno
import logging
from dataclasses import replace

from stitchfs import paths
from stitchfs.errors import ChecksumError, ConflictError, ObjectChangedError, failure
from stitchfs.gcs.bucket import Bucket, Deletion, OnSent, SessionLost
from stitchfs.gcs.grpc.writer import ObjectWriter
from stitchfs.gcs.keyring import customer_key
from stitchfs.gcs.resources import Destination, ObjectInfo
from stitchfs.http.payload import Payload
from stitchfs.options.spelling import spelled
from stitchfs.paths import ObjectPath
from stitchfs.runtime.futures import shielded

logger = logging.getLogger("stitchfs")

SCHEME = "gs://"
_CLEAN_UP_TIMEOUT = 5.0


class StagedUpload:
    """An `UploadSession` that writes a temporary object, compares its CRC32C, and moves it into place.

    The move is the commit, and carries the preconditions. The session's URL is the temporary object's.
    """

    makes_temporary = True

    def __init__(self, bucket: Bucket, to: Destination, url: str | None = None) -> None:
        self._bucket = bucket
        self._to = to
        key = url.removeprefix(f"{SCHEME}{bucket.name}/") if url else ""
        self._is_resumed = paths.is_temporary(key)
        self._temporary = (
            ObjectPath(bucket.name, key, stands_for=to.path)
            if self._is_resumed
            else paths.new_temporary(bucket.client.temp_prefix, to.path)
        )
        encryption = to.encryption or bucket.client.keys.default
        if customer_key(encryption):
            cause = "A zonal bucket cannot hold an object with a customer-supplied key"
            raise failure(OSError, to.path, cause, errno.ENOTSUP)
        self._writer = ObjectWriter(bucket.client, replace(to, path=self._temporary, encryption=encryption))
        self._staged: ObjectInfo | None = None
        self.url = SCHEME + self._temporary.name

    async def send(self, payload: Payload, start: int, on_sent: OnSent | None = None) -> None:
        try:
            await self._write(payload, start, on_sent, None)
        except ConflictError:
            raise self._lost() from None

    async def finish(self, payload: Payload, start: int, crc: int, on_sent: OnSent | None = None) -> ObjectInfo:
        to, size = self._to, start + payload.size
        staged = self._staged = self._staged or await self._stage(payload, start, crc, on_sent)
        to.attempts.content = size, crc
        try:
            return await self._bucket.move(staged.at_size(size, crc), to)
        except FileNotFoundError:  # as it is after a move whose reply was lost
            raise failure(ObjectChangedError, to.path, "Its temporary object is gone") from None

    async def cancel(self) -> None:
        self._writer.close()
        if not (self._writer.has_connected or self._is_resumed):
            return
        brief = type(self._bucket)(self._bucket.client.with_timeout(_CLEAN_UP_TIMEOUT), self._bucket.name)
        try:
            with shielded():
                (error,) = await brief.delete([Deletion(self._temporary, private_name=True)])
        except OSError as unsent:
            error = unsent
        if error and not isinstance(error, FileNotFoundError):
            logger.warning(
                "A temporary object for %r may remain; `stitchfs sweep` removes it. %s", str(self._to.path), error
            )

    async def _stage(self, payload: Payload, start: int, crc: int, on_sent: OnSent | None) -> ObjectInfo:
        size = start + payload.size
        try:
            await self._write(payload, start, on_sent, None if self._to.appendable else crc)
            writer = self._writer
            resource = {"name": self._temporary.key, "generation": writer.generation}
            staged = ObjectInfo(self._bucket.name, resource).at_size(writer.size, writer.crc)
        except ConflictError:  # nobody else knows the name, so we finalised it, and the reply was lost
            found = await self._bucket.stat_if_exists(self._temporary)
            if not found or found.unfinalized:
                raise self._lost() from None
            staged = found
        self._writer.close()
        if staged.differs_from(size, crc):
            raise failure(ChecksumError, self._to.path, "The upload did not match its checksum")
        return staged

    async def _write(self, payload: Payload, start: int, on_sent: OnSent | None, final_crc: int | None) -> None:
        try:
            if self._is_resumed and not self._writer.generation:
                self._writer.generation = (await self._bucket.stat(self._temporary)).generation
            await self._writer.write(payload, start, None, on_sent, finalize=final_crc is not None, crc=final_crc)
        except FileNotFoundError:
            if self._is_resumed or self._writer.generation:
                raise self._lost() from None
            raise
        except PermissionError as error:
            advice = f"it was for the temporary object {self._temporary.key!r}, which {spelled('temp_prefix')} can move"
            raise failure(PermissionError, self._to.path, f"{error.strerror}; {advice}") from None

    def _lost(self) -> SessionLost:
        return failure(SessionLost, self._to.path, "The upload's temporary object is gone", errno.ECONNRESET)
