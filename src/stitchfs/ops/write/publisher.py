"""Turns one file's writes and flushes into publications, in order, in the foreground or the background."""

from __future__ import annotations

import logging
import threading
from collections import deque
from contextlib import ExitStack, suppress

from stitchfs.crc32c import Bytes
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.http.payload import Payload
from stitchfs.http.retry import jitter
from stitchfs.ops.store import Store
from stitchfs.ops.write import committing, destinations
from stitchfs.ops.write.append import Appender, Publication
from stitchfs.ops.write.spool import Spool
from stitchfs.ops.write.streaming import Stream
from stitchfs.options import WriteOptions
from stitchfs.paths import ObjectPath
from stitchfs.runtime.tasks import block_on

logger = logging.getLogger("stitchfs")

_WORTH_A_SPOOL = 8 * 2**20  # each may hold a descriptor


class _Tail:
    """Bytes for the end of the object. Once it has been tried, it takes no more."""

    def __init__(self, appender: Appender) -> None:
        self._spools = [Spool()]
        self.write = self._spools[0].write
        self.started = False
        self._appender = appender
        self._publication: Publication | None = None

    @property
    def size(self) -> int:
        return sum(spool.size for spool in self._spools)

    def absorb(self, later: _Tail) -> None:
        (spool,) = later._spools
        if spool.size > _WORTH_A_SPOOL:
            self._spools.append(spool)
            return
        self._spools[-1].write(b"".join(spool.payload().chunks()))
        spool.close()

    def publish(self) -> ObjectInfo:
        if self._publication is None:
            data = Payload(piece for spool in self._spools for piece in spool.payload().pieces)
            self._publication = Publication(self._appender, data)
        return self._publication.publish()

    def close(self) -> None:
        if self._publication:
            self._publication.close()
        for spool in self._spools:
            spool.close()


class Publisher:
    """Writes go to a draft. A flush seals the draft, and sealed drafts are published oldest first."""

    def __init__(self, store: Store, path: ObjectPath, options: WriteOptions, *, appending: bool) -> None:
        self.info: ObjectInfo | None = None  # the last generation known to hold our bytes
        self._store = store
        self._appender = Appender(store, path, options)
        self._sealed: deque[Stream | _Tail] = deque()
        self._state = threading.RLock()
        self._woken = threading.Condition(self._state)
        self._publishing = threading.RLock()  # held while publishing
        self._background: threading.Thread | None = None
        self._not_before = 0.0
        self._hurry = False
        self._failure: Exception | None = None
        self._draft: Stream | _Tail
        if appending:
            self.info = self._appender.look()
            self._appender.check()
            self._draft = _Tail(self._appender)
        else:
            to = destinations.plan(path, options)
            if options.if_generation_match == 0:
                with suppress(PermissionError):  # a role that can only create finds out at the commit
                    if block_on(store.bucket(path).stat_if_exists(path)):
                        raise committing.conflict(to)
            self._draft = Stream(store, to, parallel=options.parallel_uploads)

    def write(self, data: Bytes) -> None:
        if self._failure:
            self._raise_pending()
        with self._state:
            self._draft.write(data)

    def flush(self, interval: float) -> None:
        self._raise_pending()
        self._seal(create=False)
        if not interval:
            self._drain()
            return
        with self._state:
            if self._sealed and self._background is None:
                # Not a daemon: what was flushed is published even if the program ends first.
                thread = threading.Thread(target=self._publish_at, args=[interval], name="stitchfs-flush", daemon=False)
                try:
                    thread.start()
                    self._background = thread
                    return
                except RuntimeError:  # Python starts no threads while it shuts down
                    pass
        if self._background is None:
            self._drain()

    def sync(self) -> None:
        self._raise_pending()
        self._seal(create=True)
        self._drain()

    def close(self) -> None:
        """Publish everything. A failure in the background is tried once more rather than just reported."""
        try:
            self._join_background()
            self._failure = None
            self.sync()
        finally:
            self._release()

    def discard(self) -> None:
        """Drop the draft, and what failed to publish. What a flush handed to the background still goes."""
        try:
            self._join_background()
            if self._failure:
                logger.error("Flushed bytes were not published: %s", self._failure)
        finally:
            self._release()

    def _raise_pending(self) -> None:
        error, self._failure = self._failure, None
        if error:
            raise error

    def _seal(self, *, create: bool) -> None:
        """With `create`, even nothing is published if the object does not exist yet."""
        with self._state:
            draft = self._draft
            if not (draft.size or (create and self.info is None and not self._sealed)):
                return
            last = self._sealed[-1] if self._sealed else None
            if isinstance(last, _Tail) and not last.started and isinstance(draft, _Tail):
                last.absorb(draft)
            else:
                self._sealed.append(draft)
            self._draft = _Tail(self._appender)

    def _drain(self) -> None:
        with self._publishing:
            while self._sealed:
                self._publish_oldest()

    def _publish_oldest(self) -> None:
        with self._state:
            draft = self._sealed[0]
            if isinstance(draft, _Tail):
                draft.started = True
        info = self.info = draft.publish()
        if isinstance(draft, Stream):
            self._appender.live, self._appender.own, self._appender.required = info, info, None
        self._sealed.popleft().close()

    def _publish_at(self, interval: float) -> None:
        clock = self._store.client.clock
        while True:
            with self._state:
                if not self._sealed or self._failure:
                    self._background = None
                    return
                if clock.now() < self._not_before and not self._hurry and threading.main_thread().is_alive():
                    self._woken.wait(min(0.05, interval))
                    continue
            try:
                with self._publishing:
                    if self._sealed:
                        self._publish_oldest()
            except Exception as error:
                self._failure = error
                if not threading.main_thread().is_alive():  # there will be no next call to raise it
                    logger.error("Flushed bytes were not published: %s", error)
            # Writers that kept exactly to the service's one write a second would shut others out.
            self._not_before = clock.now() + interval * jitter(1, 1.25)

    def _join_background(self) -> None:
        with self._state:
            self._hurry, thread = True, self._background
            self._woken.notify_all()
        if thread:
            thread.join()

    def _release(self) -> None:
        with self._publishing, ExitStack() as stack:
            stack.callback(self._appender.close)
            stack.callback(self._draft.close)
            while self._sealed:
                stack.callback(self._sealed.pop().close)
