"""The service's own append, which an unfinalised object in a zonal bucket has. It keeps the generation."""

from __future__ import annotations

import errno
from contextlib import suppress
from datetime import UTC, datetime

from stitchfs import crc32c, metrics
from stitchfs.errors import ConflictError, Refused, UnknownOutcomeError, failure
from stitchfs.gcs.bucket import MESSAGE_SIZE, AppendStream
from stitchfs.gcs.resources import Attempts, Json, ObjectInfo
from stitchfs.http.payload import Payload
from stitchfs.ops.read.download import download
from stitchfs.ops.read.targets import MemoryTarget
from stitchfs.ops.store import Store
from stitchfs.ops.write import append_policy, committing, outcome
from stitchfs.ops.write.outcome import Outcome
from stitchfs.options.keys import Encryption


class NativeAppender:
    """One writer's hold on an object, taken at its first append and kept until it closes or is fenced."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._stream: AppendStream | None = None

    async def begin(self, base: ObjectInfo, data: Payload, fields: Json, encryption: Encryption) -> NativeAppend:
        """Nothing has been sent if this fails, so the caller may try again on whatever has the name by then."""
        if encryption != base.kms_key_name:
            cause = "An append in a zonal bucket cannot change the key that the object is stored under"
            raise failure(OSError, base.path, cause, errno.ENOTSUP)
        if not (self._stream and self._stream.generation == base.generation):
            self.close()
            base = await self._with_fields(base, fields)
            self._stream = await self._store.bucket(base.path).take_over(base)
        return NativeAppend(self._store, self, self._stream, base, data)

    def close(self) -> None:
        stream, self._stream = self._stream, None
        if stream:
            stream.close()

    async def _with_fields(self, base: ObjectInfo, given: Json) -> ObjectInfo:
        """An append carries no fields, so what a new generation would have been given is patched in first."""
        wanted = append_policy.carried_over(base, given, datetime.now(UTC))
        if wanted.pop("storageClass", base.storage_class) != base.storage_class:
            raise ValueError(f"{str(base.path)!r}: an append cannot change the class from {base.storage_class}")
        if changes := {name: value for name, value in wanted.items() if value and value != base.resource.get(name)}:
            # A role that may not refresh other tools' times may still append.
            with suppress(*() if given else (PermissionError,)):
                return await self._store.bucket(base.path).patch(base.pinned, changes)
        return base


class NativeAppend:
    """One run of bytes, at a fixed place in the object. Publishing it again goes on from what has arrived."""

    def __init__(
        self, store: Store, owner: NativeAppender, stream: AppendStream, base: ObjectInfo, data: Payload
    ) -> None:
        self.lost = False  # we were fenced before any of it arrived, so it may go elsewhere
        self._store = store
        self._owner = owner
        self._stream = stream
        self._base = base if base.size == stream.size else base.at_size(stream.size, stream.crc)
        self._data = data
        self._attempts = Attempts()
        self._ended = False
        self._unknown: OSError | None = None

    async def publish(self) -> ObjectInfo:
        if self._unknown:
            raise self._unknown
        base, data, stream = self._base, self._data, self._stream
        try:
            await stream.write(data, base.size, self._attempts)
        except (ConflictError, FileNotFoundError, Refused) as error:
            raise await self._fenced(error) from None
        except OSError as error:
            if not self._attempts.maybe_committed:
                raise
            raise committing.unknown(base.path, "the service has not said how much it kept", error) from error
        # The service skips what it has without comparing, so after a break, a size does not prove the bytes ours.
        crc = stream.crc
        if (crc is None or self._attempts.maybe_committed) and base.crc is not None:
            crc = crc32c.combine(base.crc, await data.checksum(), data.size)
        if stream.size != base.size + data.size or stream.crc not in (None, crc):
            self._unknown = committing.unknown(base.path, "another writer's bytes lie where ours were to go", None)
            self.close()
            raise self._unknown
        self._ended = True
        return base.at_size(stream.size, crc)

    def give_up(self) -> bool:
        """After a failure, for good. Returns whether any of it may have arrived, as `publish` says from then on."""
        if self._attempts.maybe_committed and not self.lost:
            self._unknown = self._unknown or committing.unknown(self._base.path, "its stream has been closed", None)
        return self._unknown is not None

    def close(self) -> None:
        """Bytes that were given up may still be on their way. The next append takes over anew, which fences them."""
        if not self._ended:
            self._ended = True
            self._owner.close()

    async def _fenced(self, error: OSError) -> OSError:
        path, start = self._base.pinned, self._base.size
        self.close()
        metrics.count(self._store.client.metrics, "conflicts")
        ours, found = b"".join(self._data.slice(0, MESSAGE_SIZE).chunks()), None
        # Only a fence says that no more of ours can arrive.
        if isinstance(error, ConflictError) and self._attempts.started is not None:
            with suppress(OSError):
                store, target = self._store.without_caches(), MemoryTarget()
                await download(store, path, target, start, start + len(ours), raw=True)
                found = target.take()
        refused = not self._attempts.maybe_committed
        if outcome.decide_append(ours, found, refused=refused) is Outcome.LOST_RACE:
            self.lost = True
            cause = f"Nothing was appended, as this is no longer the object's one writer ({error.strerror})"
            return error if isinstance(error, Refused) else failure(ConflictError, path, cause)
        cause = f"Some of the bytes may have been appended before the writer lost the object ({error.strerror})"
        self._unknown = failure(UnknownOutcomeError, path, cause)
        return self._unknown
