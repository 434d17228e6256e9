"""Turns one file's writes and flushes into publications, in order, in the foreground or the background."""

from __future__ import annotations

import threading
from contextlib import ExitStack, suppress
from dataclasses import replace

from stitchfs.crc32c import Bytes
from stitchfs.gcs.resources import Json, ObjectInfo
from stitchfs.ops.store import Store
from stitchfs.ops.write import committing, destinations
from stitchfs.ops.write.append import Appender
from stitchfs.ops.write.backlog import Backlog
from stitchfs.ops.write.drafts import Draft, Start, Tail
from stitchfs.options import WriteOptions
from stitchfs.paths import ObjectPath
from stitchfs.runtime.tasks import block_on


class Publisher:
    """Writes go to a draft. A flush seals the draft, which then waits in the backlog until it is published."""

    def __init__(self, backlog: Backlog, draft: Draft) -> None:
        self.start = backlog.end  # where in the object the file's first byte is expected
        self._backlog = backlog
        self._draft = draft
        self._lock = threading.RLock()

    @classmethod
    def open(cls, store: Store, path: ObjectPath, options: WriteOptions, *, appending: bool) -> Publisher:
        appender, backlog = Appender(store, path, options), Backlog(store.client.clock)
        if appending:
            backlog.info = appender.look()
            appender.check()
            return cls(backlog, Tail(appender))
        to = destinations.plan(path, options)
        if options.if_generation_match == 0:
            with suppress(PermissionError):  # a role that can only create finds out at the commit
                if block_on(store.bucket(path).stat_if_exists(path)):
                    raise committing.conflict(to)
        return cls(backlog, Start(appender, to))

    @property
    def info(self) -> ObjectInfo | None:
        return self._backlog.info

    def write(self, data: Bytes) -> None:
        if self._backlog.failure:
            self._backlog.raise_failure()
        with self._lock:
            self._draft.write(data)

    def set_fields(self, fields: Json) -> bool:
        """Put these over the new object's fields. Returns False if it is too late, or the object is not new."""
        with self._lock:
            appender = self._draft.appender
            options = replace(appender.options, fields={**appender.options.fields, **fields})
            if not (isinstance(self._draft, Start) and self._draft.redirect(destinations.plan(appender.path, options))):
                return False
            appender.options = options
            return True

    def flush(self, interval: float) -> None:
        self._backlog.raise_failure()
        self._seal(create=False)
        if not (interval and self._backlog.schedule(interval)):
            self._backlog.drain()

    def sync(self) -> None:
        self._backlog.raise_failure()
        self._seal(create=True)
        self._backlog.drain()

    def close(self) -> None:
        """Publish everything. A failure in the background is tried once more rather than just reported."""
        try:
            self._seal(create=True)
            self._backlog.finish()
        finally:
            self._release()

    def discard(self) -> None:
        """Drop the draft, and what failed to publish. What a flush handed to the background still goes."""
        try:
            self._backlog.wait()
        finally:
            self._release()

    def _seal(self, *, create: bool) -> None:
        """With `create`, even nothing is published if the object does not exist yet."""
        with self._lock:
            if self._draft.size or (create and self._backlog.is_empty and self.info is None):
                draft, self._draft = self._draft, Tail(self._draft.appender)
                try:
                    self._backlog.add(draft)
                except BaseException:  # no room on the disk, or Ctrl-C
                    if not draft.sealed:
                        self._draft = draft
                    raise

    def _release(self) -> None:
        with ExitStack() as stack:
            stack.callback(self._draft.appender.close)
            stack.callback(self._draft.close)
            self._backlog.clear()
