"""A backlog for writers that do not wait: `write_behind`, `LogHandler` and `tee`."""

from __future__ import annotations

import logging
from contextlib import suppress

from stitchfs.crc32c import Bytes
from stitchfs.errors import ConflictError, UnknownOutcomeError
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.ops.write.append import Appender
from stitchfs.ops.write.backlog import Backlog, is_final
from stitchfs.ops.write.drafts import Draft, Tail
from stitchfs.runtime.tasks import block_on

logger = logging.getLogger("stitchfs")

_LOOK_SECONDS = 2.0


class AppendLog(Backlog):
    """It waits its turn for as long as other writers commit, and gives up a draft whose outcome can never be known."""

    def write(self, appender: Appender, data: Bytes, records: int = 0) -> None:
        tail = Tail(appender, records)
        tail.write(data)
        self.add(tail)

    @property
    def records(self) -> int:
        with self._state:
            return sum(draft.records for draft in self._drafts if isinstance(draft, Tail))

    def _publish_oldest(self) -> None:
        draft = self._drafts[0]
        try:
            super()._publish_oldest()
        except UnknownOutcomeError as error:
            if is_final(error):  # sent again it might be there twice, and kept it would hold up the rest
                self._pop().close()
                lost = f"{draft.records:,} records" if isinstance(draft, Tail) and draft.records else "a publication"
                logger.error("Gave up %s of %s bytes, which may not be stored: %s", lost, f"{draft.size:,}", error)
            raise
        finally:
            draft.appender.close()  # nobody closes a log, so its temporary objects go now

    def _publish(self, draft: Draft) -> ObjectInfo:
        appender = draft.appender
        if isinstance(draft, Tail) and not draft.tried and appender.live is None:
            appender.look()
        seen = appender.live
        while True:
            try:
                return draft.publish()
            except (ConflictError, TimeoutError, UnknownOutcomeError) as error:
                # A new generation shows that the service is there, and that it was others' turn.
                before, seen = seen, None if is_final(error) else _live(appender)
                if seen is None or (before and before.generation == seen.generation):
                    raise


def _live(appender: Appender) -> ObjectInfo | None:
    with suppress(OSError):
        return block_on(appender.store.hurried(_LOOK_SECONDS).bucket(appender.path).stat(appender.path))
    return None
