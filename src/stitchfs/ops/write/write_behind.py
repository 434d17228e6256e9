"""`write_behind`: files in mode `a` hand their bytes to the process, which publishes them later."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from stitchfs.http.retry import Clock
from stitchfs.ops.pending import logs
from stitchfs.ops.store import Store
from stitchfs.ops.write.append import Appender
from stitchfs.ops.write.append_log import AppendLog
from stitchfs.ops.write.drafts import Tail
from stitchfs.ops.write.publisher import Publisher
from stitchfs.options import WriteOptions
from stitchfs.paths import ObjectPath
from stitchfs.runtime.threads import on_threads

MAX_BYTES = 64 * 2**20
MAX_OBJECTS = 256  # each has a thread


class SharedLog(AppendLog):
    """What all the files of this process have appended to one object."""

    def __init__(self, clock: Clock) -> None:
        super().__init__(clock)
        self.appender: Appender | None = None  # one that has looked at the object, and that the next file can use

    def sync(self) -> None:
        """Return only if all that was handed over is stored."""
        try:
            self.drain()
        except Exception:
            self.failure = None
            raise
        self.raise_failure()


class WriteBehind(Publisher):
    """Closing seals the draft, and leaves it to the object's log. It raises only if the bytes were not taken."""

    def __init__(self, store: Store, path: ObjectPath, options: WriteOptions) -> None:
        log = logs.get_or_make(store.options.endpoint_url, path, partial(SharedLog, store.client.clock))
        log.raise_failure()
        tail = Tail(Appender(store.without_pending(), path, options))
        if (known := log.appender) and Tail(known).suits(tail):
            tail.appender = known
        else:
            log.drain()
            log.info = tail.appender.look()
            tail.appender.check()
            log.appender = tail.appender
        super().__init__(log, tail)
        self._store = store

    def close(self) -> None:
        try:
            self._seal(create=True)
        finally:
            self.discard()
        if not self._backlog.schedule(self._store.options.write_behind):
            self._backlog.drain()

    def discard(self) -> None:
        self._draft.close()

    def _seal(self, *, create: bool) -> None:
        if full := self._draft.size and _is_full(self._store, self._draft.size):
            self._backlog.drain()  # if this fails, no more is taken
        super()._seal(create=create)
        self._store.forget(self._draft.appender.path)
        self._backlog.schedule(self._store.options.write_behind)
        if full and _is_full(self._store, 0):
            with suppress(OSError):  # the bytes are taken, and the background will try again
                self._backlog.drain()


def drain(store: Store) -> None:
    """Every object is tried, and then the first failure is raised."""

    def failure_of(log: SharedLog) -> Exception | None:
        try:
            log.sync()
        except Exception as error:
            return error
        return None

    pending = [log for log in logs.under(store.options.endpoint_url) if log.failure or not log.is_empty]
    if error := next(filter(None, on_threads(failure_of, pending, store.options.jobs)), None):
        raise error


def _is_full(store: Store, more: int) -> bool:
    sizes = [log.size for log in logs.under(store.options.endpoint_url) if log.size]
    return sum(sizes) + more > MAX_BYTES or len(sizes) + bool(more) > MAX_OBJECTS
