"""Runs of bytes that each become visible at once: the start of an object, or more for its end."""

from __future__ import annotations

from stitchfs.crc32c import Bytes
from stitchfs.gcs.resources import Destination, ObjectInfo
from stitchfs.http.payload import Payload
from stitchfs.ops.write.append import Appender, Publication
from stitchfs.ops.write.spool import Spool
from stitchfs.ops.write.streaming import Stream

_WORTH_A_SPOOL = 8 * 2**20  # each may hold a descriptor


class Start(Stream):
    """Bytes that replace the object. What `appender` adds later must follow them."""

    def __init__(self, appender: Appender, to: Destination) -> None:
        super().__init__(appender.store, to, parallel=appender.options.parallel_uploads)
        self.appender = appender
        self.sealed = False  # whether a backlog has its bytes

    def publish(self) -> ObjectInfo:
        info = super().publish()
        self.appender.live, self.appender.own, self.appender.required = info, info, None
        return info


class Tail:
    """Bytes for the end of the object. However often `publish` is called, they are committed once."""

    def __init__(self, appender: Appender, records: int = 0) -> None:
        self.appender = appender
        self.records = records  # for a writer that counts them
        self.sealed = False
        self._spools = [Spool()]
        self._publication: Publication | None = None

    @property
    def size(self) -> int:
        return sum(spool.size for spool in self._spools)

    @property
    def tried(self) -> bool:
        return self._publication is not None

    def write(self, data: Bytes) -> None:
        self._spools[-1].write(data)

    def suits(self, later: Tail) -> bool:
        """Whether one commit can serve both."""
        ours, theirs = self.appender, later.appender
        same_keys = ours.store.client.keys == theirs.store.client.keys
        return same_keys and (ours.options, ours.store.options) == (theirs.options, theirs.store.options)

    def absorb(self, later: Tail) -> None:
        (spool,) = later._spools
        before, large = self.size, spool.size > _WORTH_A_SPOOL
        try:
            if large:
                self._spools.append(spool)
            else:
                self.write(b"".join(spool.payload().chunks()))
        finally:
            later.sealed = self.size > before
        if not large:
            spool.close()
        self.records += later.records

    def publish(self) -> ObjectInfo:
        if self._publication is None:
            data = Payload(piece for spool in self._spools for piece in spool.payload().pieces)
            self._publication = Publication(self.appender, data)
        return self._publication.publish()

    def close(self) -> None:
        if self._publication:
            self._publication.close()
        for spool in self._spools:
            spool.close()


Draft = Start | Tail
