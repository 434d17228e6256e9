"""A logging handler that appends to an object."""

from __future__ import annotations

import logging
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from stitchfs.filesystem import GCSFileSystem
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.ops.append import last_try
from stitchfs.ops.append.appender import LogAppender
from stitchfs.ops.append.queue import queue_of
from stitchfs.ops.store import Store
from stitchfs.ops.write import committing
from stitchfs.options import WriteOptions, checks
from stitchfs.paths import ObjectPath, PathLike
from stitchfs.runtime.exiting import is_in_exit_hooks
from stitchfs.runtime.forking import ForkAware
from stitchfs.runtime.tasks import Work, block_on
from stitchfs.runtime.threads import defer, hand_over, in_background, no_waiting_on_our_threads

_TIMEOUT = 10.0  # for one attempt, and so for how long a dead network can delay the exit
_MOST_IN_INBOX = 4 * 2**20


class LogHandler(logging.Handler, ForkAware):
    """Appends records to one object, which any number of processes may share.

    Logging a record never waits for the network. Records go out together, at most every `flush_interval` seconds, and
    the rest at exit or on SIGTERM. Those that wait spill to the temporary folder. Past `max_backlog` bytes, further
    records are dropped, and the log says so. `dropped` counts every record that is not stored. Give either `fs` or
    options for a `GCSFileSystem`.
    """

    def __init__(
        self,
        path: PathLike,
        level: int | str = logging.NOTSET,
        *,
        flush_interval: float = 1.0,
        max_backlog: int = 2**30,
        append_mode: str | None = None,
        fs: GCSFileSystem | None = None,
        **storage_options: Any,
    ) -> None:
        if fs is not None and storage_options:
            raise TypeError(f"LogHandler takes either fs or its options; got {', '.join(storage_options)} too")
        fs = fs or GCSFileSystem(**{"timeout": _TIMEOUT, **storage_options})
        self._settings = (
            fs._store,
            fs._file(path),
            fs._write_options({"append_mode": append_mode or None}),
            checks.seconds("flush_interval", flush_interval),
            checks.integer("max_backlog", max_backlog, positive=True),
        )
        last_try.prepare()
        ForkAware.__init__(self)
        logging.Handler.__init__(self, level)

    def _renew(self) -> None:
        """A forked child starts with nothing: the parent publishes what it had logged."""
        self._log = _Log(*self._settings)

    @property
    def dropped(self) -> int:
        block_on(hand_over(self._log.forward))
        return self._log.dropped

    def handle(self, record: logging.LogRecord) -> bool:
        # Without the handler's lock, which `logging.shutdown` holds while it waits for the network.
        passed = self.filter(record)
        if passed:
            self.emit(passed if isinstance(passed, logging.LogRecord) else record)
        return bool(passed)

    def emit(self, record: logging.LogRecord) -> None:
        # A publication must not log the need for another. So the library's warnings only go along with the next.
        ours, log = record.name == "stitchfs", self._log
        if ours and record.levelno < logging.WARNING:
            return
        try:
            line = f"{self.format(record)}\n".encode(errors="backslashreplace")
        except Exception:
            self.handleError(record)
            return
        last_try.prepare()
        log.unforwarded += len(line)
        log.inbox.append(line)
        if ours:
            return
        if last_try.has_begun():
            with no_waiting_on_our_threads():  # Google's libraries log while we sign in
                block_on(hand_over(log.finish))
        elif log.unforwarded > _MOST_IN_INBOX:
            block_on(hand_over(log.forward))
        elif log.asked_at != (forwards := log.forwards):  # else one that has yet to begin will take this record too
            in_background(log.forward)
            log.asked_at = forwards

    def flush(self) -> None:
        """Publish what is waiting, and wait for it. After a failure, the records are kept for the next try."""
        self._publish(self._log.finish if is_in_exit_hooks() else self._log.flush)

    def close(self) -> None:
        self._publish(self._log.finish)
        super().close()

    def _publish(self, step: Callable[[], Work[None]]) -> None:
        # `dictConfig` and `basicConfig` close handlers while they hold this lock, which signing in needs.
        if vars(logging)["_lock"]._is_owned():
            in_background(self._log.flush)
        else:
            block_on(hand_over(step))


class _Log(LogAppender):
    """The handler's records. Its callers only append to `inbox`, and the methods run on the background thread."""

    def __init__(self, store: Store, path: ObjectPath, options: WriteOptions, interval: float, limit: int) -> None:
        super().__init__(store, path, options)
        self.inbox: deque[bytes] = deque()
        self.unforwarded = 0  # about how many bytes are in it
        self.forwards = 0  # how many have begun
        self.asked_at = -1  # that number, when a caller last asked for another
        self.dropped = 0
        self._interval = interval
        self._limit = limit
        self._unreported = 0  # dropped, and the log does not say so yet
        self._said_lost = 0
        self._failing = self._abandoned = False

    async def forward(self) -> None:
        """Move the inbox's records to the object's queue."""
        self.forwards, self.unforwarded = self.forwards + 1, 0
        # Once a last try has failed, each further record would delay the exit as long again.
        room = 0 if self._abandoned else self._limit
        room -= sum(ticket.data.size for ticket in queue_of(self).tickets(self))
        lines: list[bytes] = []
        for _ in range(len(self.inbox)):
            if len(line := self.inbox.popleft()) > room:
                self._keep(lines)
                self._drop(1)
            else:
                room -= len(line)
                lines.append(line)
        self._keep(lines)

    async def flush(self) -> None:
        await self.forward()
        self._report_drops()
        with suppress(Exception):  # `failed` has reported it
            await (queue := queue_of(self)).flush(self)
            await queue.wait_for_clean_ups()

    async def finish(self) -> None:
        await self.forward()
        if self._abandoned:
            self._say_lost()
        else:
            self._report_drops()
            await queue_of(self).finish(self)

    def committed(self, info: ObjectInfo, counter: str | None) -> None:
        super().committed(info, counter)
        self._failing = False
        self._report_drops()

    def failed(self, error: Exception, *, unawaited: bool) -> None:
        if not self._failing and logging.raiseExceptions:
            defer(_say, f"cannot publish: {error}")
        self._failing = True

    def lost(self, records: int, size: int, error: Exception) -> None:
        self.dropped += records
        is_ending = last_try.has_begun() or not threading.main_thread().is_alive()
        self._abandoned = is_ending and not committing.is_unknowable(error)
        self._say_lost()

    def _keep(self, lines: list[bytes]) -> None:
        if lines:
            self._report_drops()
            try:
                queue_of(self).extend(self, b"".join(lines), self._interval, len(lines))
            except OSError:  # the temporary folder is full
                self._drop(len(lines))
            lines.clear()

    def _drop(self, count: int) -> None:
        self.dropped += count
        self._unreported += count

    def _report_drops(self) -> None:
        if self._unreported:
            notice = b"stitchfs.LogHandler dropped %d records: its backlog was full\n" % self._unreported
            with suppress(OSError):
                queue_of(self).extend(self, notice, self._interval)
                self._unreported = 0

    def _say_lost(self) -> None:
        if count := self.dropped - self._said_lost:
            defer(_say, f"could not publish {count} records to {self.path}")
        self._said_lost, self._unreported = self.dropped, 0


def _say(message: str) -> None:
    with suppress(OSError, ValueError):  # standard error is closed
        print(f"stitchfs.LogHandler {message}", file=sys.stderr)
