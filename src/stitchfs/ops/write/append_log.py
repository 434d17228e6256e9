"""A backlog for writers that do not wait: `write_behind`, `LogHandler` and `tee`."""

from __future__ import annotations

import logging
from contextlib import suppress

from stitchfs.crc32c import Bytes
from stitchfs.errors import ConflictError, UnknownOutcomeError
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.http.retry import jitter
from stitchfs.ops.write.append import Appender
from stitchfs.ops.write.backlog import Backlog, is_final
from stitchfs.ops.write.drafts import Draft, Tail
from stitchfs.runtime.tasks import block_on

logger = logging.getLogger("stitchfs")

_LOOK_SECONDS = 2.0
_FIRST_FENCE_PAUSE = 0.1
_MOST_FENCES = 6  # in a row, in a zonal bucket, with nothing appended by anyone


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
        seen, fences = appender.live, 0
        while True:
            try:
                return draft.publish()
            except (ConflictError, TimeoutError, UnknownOutcomeError) as error:
                # A change shows that the service is there, and that it was others' turn.
                before, seen = seen, None if is_final(error) else _live(appender)
                if seen is None:
                    raise
                fenced = seen.unfinalized and isinstance(error, ConflictError)
                if not before or (before.generation, before.size) != (seen.generation, seen.size):
                    fences = 0
                elif not fenced or (fences := fences + 1) > _MOST_FENCES:
                    raise
                if fenced:  # to take the object straight back would fence the other before its bytes arrive
                    block_on(self._clock.sleep(jitter(0, _FIRST_FENCE_PAUSE * 2**fences)))


def _live(appender: Appender) -> ObjectInfo | None:
    with suppress(OSError):
        return block_on(appender.store.hurried(_LOOK_SECONDS).bucket(appender.path).stat(appender.path))
    return None
