"""A logging handler that appends to an object."""

from __future__ import annotations

import logging
import sys
import threading
from contextlib import suppress
from typing import Any

from stitchfs.filesystem import GCSFileSystem
from stitchfs.ops.write.append import Appender
from stitchfs.ops.write.append_log import AppendLog
from stitchfs.ops.write.backlog import THREAD_NAME, exiting
from stitchfs.options import checks
from stitchfs.paths import PathLike
from stitchfs.runtime.forking import ForkAware

_TIMEOUT = 10.0  # for one attempt, and so for how long a dead network can delay the exit


class LogHandler(logging.Handler, ForkAware):
    """Appends records to one object, which any number of processes may share.

    Logging a record never waits for the network. Records go out together, at most every `flush_interval`
    seconds, and the rest at exit, however long other writers make them queue. While `max_backlog` bytes are
    waiting, further records are dropped: `dropped` counts them, and the log says so. Standard error says how many
    could not be published in the end. Give either `fs` or options for a `GCSFileSystem`.
    """

    def __init__(
        self,
        path: PathLike,
        level: int | str = logging.NOTSET,
        *,
        flush_interval: float = 1.0,
        max_backlog: int = 16 * 2**20,
        append_mode: str | None = None,
        fs: GCSFileSystem | None = None,
        **storage_options: Any,
    ) -> None:
        if fs is not None and storage_options:
            raise TypeError(f"LogHandler takes either fs or its options; got {', '.join(storage_options)} too")
        self._fs = fs or GCSFileSystem(**{"timeout": _TIMEOUT, **storage_options})
        self._path = self._fs._file(path)
        self._interval = checks.seconds("flush_interval", flush_interval)
        self._max_backlog = checks.integer("max_backlog", max_backlog, positive=True)
        self._options = self._fs._write_options({"append_mode": append_mode or None})
        ForkAware.__init__(self)
        logging.Handler.__init__(self, level)

    def _renew(self) -> None:
        """A forked child starts with nothing: the parent publishes what it had logged."""
        self.dropped = 0
        self._unreported = 0  # dropped, and not yet owned up to in the log
        self._said_lost = 0
        self._failing = False
        self._state = threading.RLock()
        self._appender = Appender(self._fs._store, self._path, self._options)
        self._log = AppendLog(self._fs._store.client.clock, self._on_attempt, self._say_lost)

    def handle(self, record: logging.LogRecord) -> bool:
        # Without the handler's lock, which `logging.shutdown` holds while it waits for the network.
        passed = self.filter(record)
        if passed:
            self.emit(passed if isinstance(passed, logging.LogRecord) else record)
        return bool(passed)

    def emit(self, record: logging.LogRecord) -> None:
        ours = record.name == "stitchfs" or record.threadName == THREAD_NAME
        # A publication must not log the need for another. So the library's warnings only go along with the next.
        if ours and record.levelno < logging.WARNING:
            return
        try:
            line = f"{self.format(record)}\n".encode(errors="backslashreplace")
            with self._state:
                fits = self._log.size + len(line) <= self._max_backlog
                self.dropped += not fits
                self._unreported += not fits
                if fits or self._log.is_empty:
                    self._report_drops()
                if fits:
                    self._log.write(self._appender, line, records=1)
            if not ours:
                self._log.schedule(self._interval)  # if Python is shutting down, it will call `close`
        except Exception:
            self.handleError(record)

    def flush(self) -> None:
        """Publish what is waiting, and wait for it. After a failure, the records are kept for the next try."""
        if not (self._said_lost and self._failing and exiting()):  # the background has just had its last try
            with suppress(Exception):  # `_on_attempt` has reported it
                self._log.drain()
                if self.dropped:  # the notice of it had to wait for room
                    self._log.drain()

    def close(self) -> None:
        self.flush()
        if self._failing:
            self._say_lost()
            self.dropped += self._log.records
            self._log.clear()
            self._said_lost = self._unreported = 0
        super().close()

    def _on_attempt(self, error: Exception | None) -> None:
        if error is None:
            self._said_lost = 0
            if self._report_drops():
                self._log.schedule(self._interval)
        elif not self._failing and logging.raiseExceptions:
            _say(f"cannot publish: {error}")
        self._failing = error is not None

    def _report_drops(self) -> bool:
        with self._state:
            if count := self._unreported:
                notice = b"stitchfs.LogHandler dropped %d records: its backlog was full\n" % count
                self._log.write(self._appender, notice, records=count)
                self._unreported = 0
            return bool(count)

    def _say_lost(self, error: Exception | None = None) -> None:
        if (count := self._log.records + self._unreported) > self._said_lost:
            self._said_lost = count
            _say(f"could not publish {count} records to {self._path}")


def _say(message: str) -> None:
    with suppress(OSError, ValueError):  # standard error is closed
        print(f"stitchfs.LogHandler {message}", file=sys.stderr)
