"""Parts uploaded side by side as temporary objects, and joined by compose."""

from __future__ import annotations

from collections.abc import Sequence

from stitchfs import crc32c
from stitchfs.errors import ChecksumError, ConflictError, UnknownOutcomeError, failure
from stitchfs.gcs.json import objects, uploads
from stitchfs.gcs.json.objects import MAX_COMPOSE_SOURCES
from stitchfs.gcs.resources import Destination, ObjectInfo
from stitchfs.http.payload import Payload
from stitchfs.ops.journal import Journal
from stitchfs.ops.progress import Meter
from stitchfs.ops.store import Store
from stitchfs.ops.write.temporaries import Temporaries, is_reserved
from stitchfs.paths import ObjectPath
from stitchfs.runtime.tasks import RANGES

PART_SIZE = 8 * 2**20
_LARGEST_PART = 64 * 2**20


def part_size(total: int) -> int:
    """Few enough parts for one compose, as long as a failed one is cheap to send again."""
    return max(PART_SIZE, min(-(-total // MAX_COMPOSE_SOURCES), _LARGEST_PART))


def joined_crc(sources: Sequence[ObjectInfo]) -> int | None:
    crc = 0
    for source in sources:
        if source.crc is None:
            return None
        crc = crc32c.combine(crc, source.crc, source.size)
    return crc


def verify(result: ObjectInfo, sources: Sequence[ObjectInfo], path: ObjectPath) -> ObjectInfo:
    """The service checked each part, but ignores a checksum that is sent with a compose."""
    if not result.holds(sum(source.size for source in sources), joined_crc(sources)):
        raise failure(ChecksumError, path, "The composed object does not match the CRC32C of its parts")
    return result


class Parts:
    """Temporaries with the storage class and key of the object that they will join."""

    def __init__(
        self,
        store: Store,
        for_path: ObjectPath,
        storage_class: str | None,
        kms_key_name: str | None,
        *,
        consume: bool = True,
    ) -> None:
        """`consume` has compose delete its sources, so it is only for sources that are ours."""
        self._consume = consume
        self.temporaries = Temporaries(store, for_path)
        self._store = store
        self._fields = {"storageClass": storage_class} if storage_class else {}
        self._kms_key_name = kms_key_name

    def upload(
        self, payload: Payload, path: ObjectPath | None = None, on_sent: uploads.OnSent | None = None
    ) -> ObjectInfo:
        to = self._destination(path or self.temporaries.new())
        try:
            return self.temporaries.landed(uploads.insert(self._store.api, to, payload, on_sent))
        except ConflictError:  # nobody else knows the name: an earlier attempt of ours made it
            return self._existing(to.path, payload.size, payload.crc)
        except PermissionError as error:
            advice = f"it was for the temporary object {to.path.key!r}, which temp_prefix= can move"
            raise failure(PermissionError, to.path, f"{error.strerror}; {advice}") from None

    def upload_all(self, payload: Payload, meter: Meter, journal: Journal | None = None) -> list[ObjectInfo]:
        step = part_size(payload.size)
        earlier = {
            record["start"]: record["part"]
            for record in (journal.records if journal else ())
            if record.get("size") == step and is_reserved(record.get("part", ""))
        }

        def send(start: int) -> ObjectInfo:
            part, on_sent = payload.slice(start, start + step), meter.stream(start)
            if start in earlier:
                path = self.temporaries.adopt(earlier[start])
                found = objects.stat_if_exists(self._store.api, path)
                if found and found.holds(part.size, part.crc):
                    if on_sent:
                        on_sent(part.size)
                    return self.temporaries.landed(found)
                if not found:
                    return self.upload(part, path, on_sent)
            path = self.temporaries.new()
            if journal:
                journal.record(start=start, size=step, part=path.key)
            return self.upload(part, path, on_sent)

        return RANGES.gather(send, range(0, payload.size, step), self._store.options.concurrency)

    def fold(self, parts: list[ObjectInfo], at_most: int) -> None:
        """Join neighbours until few enough are left. After a failure, the list still holds every byte."""

        def join(group: list[ObjectInfo]) -> None:
            group[:] = [self._join(group)] if len(group) > 1 else group

        while len(parts) > at_most:
            groups = [parts[at : at + MAX_COMPOSE_SOURCES] for at in range(0, len(parts), MAX_COMPOSE_SOURCES)]
            try:
                RANGES.gather(join, groups, self._store.options.concurrency)
            finally:
                parts[:] = [part for group in groups for part in group]

    def commit(self, to: Destination, parts: list[ObjectInfo]) -> ObjectInfo:
        self.fold(parts, MAX_COMPOSE_SOURCES)
        try:
            return verify(objects.compose(self._store.api, to, parts, delete_sources=self._consume), parts, to.path)
        except FileNotFoundError:
            if not to.doubt.raised:
                raise vanished(to.path) from None
        # A compose whose reply was lost has consumed the parts.
        live = objects.stat_if_exists(self._store.api, to.path)
        if to.if_generation is not None and live and live.generation != to.if_generation:
            raise failure(ConflictError, to.path, "The object has changed")  # the commit list says by whom
        if live and live.holds(sum(part.size for part in parts), joined_crc(parts)):
            return live
        raise failure(UnknownOutcomeError, to.path, "The commit's reply was lost, and the object has changed since")

    def _join(self, group: list[ObjectInfo]) -> ObjectInfo:
        to = self._destination(self.temporaries.new())
        try:
            joined = self.temporaries.landed(objects.compose(self._store.api, to, group, delete_sources=self._consume))
        except (ConflictError, FileNotFoundError):
            return self._existing(to.path, sum(part.size for part in group), joined_crc(group))
        return verify(joined, group, to.path)

    def _existing(self, path: ObjectPath, size: int, crc: int | None) -> ObjectInfo:
        found = objects.stat_if_exists(self._store.api, path)
        if found is None or not found.holds(size, crc):
            raise vanished(path)
        return self.temporaries.landed(found)

    def _destination(self, path: ObjectPath) -> Destination:
        return Destination(path, self._fields, self._kms_key_name, if_generation=0)


def vanished(path: ObjectPath) -> OSError:
    return failure(OSError, path, "An object to be composed is gone: replaced, or swept while still in use")
