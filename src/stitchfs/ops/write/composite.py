"""Parts uploaded side by side as temporary objects, and joined by compose."""

from __future__ import annotations

from collections.abc import Awaitable, Sequence
from dataclasses import replace

from stitchfs.errors import ObjectChangedError, UnknownOutcomeError, failure
from stitchfs.gcs.bucket import MAX_COMPOSE_SOURCES, OnSent
from stitchfs.gcs.resources import Destination, ObjectInfo, joined
from stitchfs.http.congestion import StreamLimit
from stitchfs.http.payload import Payload
from stitchfs.ops.store import Store
from stitchfs.ops.write import committing
from stitchfs.ops.write.temporaries import Temporaries
from stitchfs.options.spelling import spelled
from stitchfs.paths import ObjectPath
from stitchfs.runtime.tasks import gather


async def compose(
    store: Store, to: Destination, sources: Sequence[ObjectInfo], *, consume: bool, live_only: bool = False
) -> ObjectInfo:
    content = to.attempts.content = joined(sources)
    result = await store.bucket(to.path).compose(to, sources, delete_sources=consume, live_only=live_only)
    to.attempts.record_unclear()  # should the check be cut short, the caller will not hear that it was committed
    return await committing.verify(store, result, content, to.path, "its parts")


class Parts:
    """Temporaries with the storage class, key and ACL of the object that they will join."""

    def __init__(self, store: Store, result: Destination, *, consume: bool = True) -> None:
        """`consume` has compose delete its sources, so it is only for sources that are ours."""
        self._consume = consume
        self.temporaries = Temporaries(store, result.path)
        self._store = store
        self._bucket = store.bucket(result.path)
        self._streams = StreamLimit()
        self._result = result

    async def upload(self, payload: Payload, path: ObjectPath, on_sent: OnSent | None) -> ObjectInfo:
        to = self._destination(path)
        try:
            return await self._create(to, self._bucket.insert(to, payload, on_sent))
        except PermissionError as error:
            advice = f"it was for the temporary object {to.path.key!r}, which {spelled('temp_prefix')} can move"
            raise failure(PermissionError, to.path, f"{error.strerror}; {advice}") from None

    async def fold(self, parts: list[ObjectInfo], at_most: int) -> None:
        """Join neighbours until few enough are left. After a failure, the list still holds every byte."""

        async def join(group: list[ObjectInfo]) -> None:
            group[:] = [await self._join(group)] if len(group) > 1 else group

        while len(parts) > at_most:
            groups = [parts[at : at + MAX_COMPOSE_SOURCES] for at in range(0, len(parts), MAX_COMPOSE_SOURCES)]
            try:
                await gather(join, groups, self._store.options.concurrency)
            finally:
                parts[:] = [part for group in groups for part in group]

    async def commit(self, to: Destination, parts: list[ObjectInfo]) -> ObjectInfo:
        await self.fold(parts, MAX_COMPOSE_SOURCES)
        return await self._compose(to, parts)

    async def _join(self, group: list[ObjectInfo]) -> ObjectInfo:
        to = self._destination(self.temporaries.new())
        return await self._create(to, self._compose(to, group))

    async def _compose(self, to: Destination, parts: list[ObjectInfo]) -> ObjectInfo:
        try:
            return await compose(self._store, to, parts, consume=self._consume)
        except FileNotFoundError:
            cause = "An object to be composed is gone: replaced, or swept while still in use"
            raise failure(ObjectChangedError, to.path, cause) from None

    async def _create(self, to: Destination, sending: Awaitable[ObjectInfo]) -> ObjectInfo:
        try:
            info = await sending
        except OSError as error:
            try:
                ours = await committing.recover(self._store, to, error)
            except UnknownOutcomeError as unknown:  # of a part only: the user's object is untouched
                raise failure(OSError, to.path, f"A temporary object is unusable. {unknown.strerror}") from None
            if not ours:
                raise
            info = ours
        return self.temporaries.created(await committing.with_checksum(self._store, info))

    def _destination(self, path: ObjectPath) -> Destination:
        return replace(self._result.for_temporary(path), streams=self._streams)
