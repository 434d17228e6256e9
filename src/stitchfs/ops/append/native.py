"""The service's own append, which an unfinalised object in a zonal bucket has. It keeps the generation."""

from __future__ import annotations

from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from stitchfs import crc32c, metrics
from stitchfs.errors import ConflictError, Refused, UnknownOutcomeError, failure
from stitchfs.gcs.bucket import MESSAGE_SIZE, AppendStream
from stitchfs.gcs.resources import Attempts, ObjectInfo
from stitchfs.http.payload import Payload
from stitchfs.ops.append.appender import Appender
from stitchfs.ops.append.strategies import Strategy
from stitchfs.ops.read.download import download
from stitchfs.ops.read.targets import MemoryTarget
from stitchfs.ops.write import committing, destinations, outcome
from stitchfs.ops.write.outcome import Outcome


class _Write(NamedTuple):
    """Bytes for a fixed place in the object, which is the end of `base`."""

    stream: AppendStream
    base: ObjectInfo
    data: Payload
    attempts: Attempts


class Native(Strategy):
    """Settling goes on from however much has arrived."""

    counter = "appends_by_native"

    def __init__(self, appender: Appender) -> None:
        self._appender = appender
        self._store = appender.store
        self._write: _Write | None = None
        self._unknown: OSError | None = None
        self._done = False

    @property
    def in_doubt(self) -> bool:
        return bool(self._unknown or (self._write and self._write.attempts.maybe_committed))

    async def attempt(self, base: ObjectInfo | None, data: Payload, *, fresh: bool) -> ObjectInfo:
        assert base is not None
        appender, self._write = self._appender, None
        if not (appender.stream and appender.stream.generation == base.generation):
            appender.close_stream()
            base = await self._with_fields(base)
            appender.stream = await self._store.bucket(base.path).take_over(base)
        stream = appender.stream
        base = base if base.size == stream.size else base.at_size(stream.size, stream.crc)
        self._write = _Write(stream, base, data, Attempts())
        return await self.settle()

    def is_final(self, base: ObjectInfo | None, conflict: OSError) -> bool:
        """A writer that was fenced is told so. One that only failed to take over tries again."""
        return self._write is not None

    async def settle(self) -> ObjectInfo:
        if self._unknown:
            raise self._unknown
        assert self._write is not None
        stream, base, data, attempts = self._write
        try:
            await stream.write(data, base.size, attempts)
        except (ConflictError, FileNotFoundError, Refused) as error:
            raise await self._fenced(self._write, error) from None
        except OSError as error:
            if not attempts.maybe_committed:
                raise
            raise committing.unknown(base.path, "the service has not said how much it kept", error) from error

        # The service skips what it has without comparing, so after a break, a size does not prove the bytes ours.
        crc = stream.crc
        if (crc is None or attempts.maybe_committed) and base.crc is not None:
            crc = crc32c.combine(base.crc, data.crc, data.size)
        if stream.size != base.size + data.size or stream.crc not in (None, crc):
            self._unknown = committing.unknown(base.path, "another writer's bytes lie where ours were to go", None)
            self._appender.close_stream()
            raise self._unknown
        self._done = True
        return base.at_size(stream.size, crc)

    async def close(self) -> None:
        """Bytes in doubt may still be on their way. The next append then takes over anew, which fences them."""
        if self._write and self._write.stream is not self._appender.stream:
            self._write.stream.close()
        elif self.in_doubt and not self._done:
            self._appender.close_stream()

    async def _with_fields(self, base: ObjectInfo) -> ObjectInfo:
        """An append carries no fields, so what a new generation would have been given is patched in first."""
        given = {} if self._appender.replaces else dict(self._appender.options.fields)
        wanted = destinations.carried_over(base, given, datetime.now(UTC))
        if wanted.pop("storageClass", base.storage_class) != base.storage_class:
            raise ValueError(f"{str(base.path)!r}: an append cannot change the class from {base.storage_class}")
        if changes := {name: value for name, value in wanted.items() if value and value != base.resource.get(name)}:
            # A role that may not refresh other tools' times may still append.
            with suppress(*() if given else (PermissionError,)):
                return await self._store.bucket(base.path).patch(base.pinned, changes)
        return base

    async def _fenced(self, write: _Write, error: OSError) -> OSError:
        path, start = write.base.pinned, write.base.size
        self._appender.close_stream()
        metrics.count(self._store.client.metrics, "conflicts")
        ours, found = b"".join(write.data.slice(0, MESSAGE_SIZE).chunks()), None
        # Only a fence says that no more of ours can arrive.
        if isinstance(error, ConflictError) and write.attempts.started is not None:
            with suppress(OSError):
                store, target = self._store.without_caches(), MemoryTarget()
                await download(store, path, target, start, start + len(ours), raw=True)
                found = target.take()
        if outcome.decide_append(ours, found, refused=not write.attempts.maybe_committed) is Outcome.LOST_RACE:
            write.attempts.rule_out()
            cause = f"Nothing was appended, as this is no longer the object's one writer ({error.strerror})"
            return error if isinstance(error, Refused) else failure(ConflictError, path, cause)
        cause = f"Some of the bytes may have been appended before the writer lost the object ({error.strerror})"
        self._unknown = failure(UnknownOutcomeError, path, cause)
        return self._unknown
