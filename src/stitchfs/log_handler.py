"""A logging handler that appends to an object."""

from __future__ import annotations

import logging
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from stitchfs.errors import UnknownOutcomeError
from stitchfs.filesystem import GCSFileSystem
from stitchfs.http.retry import jitter
from stitchfs.options import checks
from stitchfs.paths import PathLike
from stitchfs.runtime.forking import ForkAware

_TIMEOUT = 10.0  # for one attempt, and so for how long a dead network can delay the exit


class LogHandler(logging.Handler, ForkAware):
    """Appends records to one object, which any number of processes may share.

    Logging a record never waits for the network. Records go out together, at most every `flush_interval`
    seconds, and the rest at exit. While `max_backlog` bytes are waiting, further records are dropped:
    `dropped` counts them, and the log says so. Give either `fs` or options for a `GCSFileSystem`.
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
        self._path = self._fs._file(path).name
        self._interval = checks.seconds("flush_interval", flush_interval)
        self._max_backlog = checks.integer("max_backlog", max_backlog, positive=True)
        self._append_mode = append_mode and checks.append_mode("append_mode", append_mode)
        ForkAware.__init__(self)
        logging.Handler.__init__(self, level)

    def _renew(self) -> None:
        """A forked child starts with nothing: the parent publishes what it had logged."""
        self.dropped = 0
        self._unreported = 0
        self._waiting = bytearray()
        self._due = False  # whether what is waiting calls for a publication
        self._unconfirmed = 0  # bytes that the file has taken and not yet published
        self._file: Any = None
        self._failing = False
        self._state = threading.RLock()
        self._turn = threading.RLock()
        self._worker: threading.Thread | None = None
        self._closing = threading.Event()
        self._next_turn = 0.0

    def handle(self, record: logging.LogRecord) -> bool:
        # Without the handler's lock, which `logging.shutdown` holds while it waits for the network.
        passed = self.filter(record)
        if passed:
            self.emit(passed if isinstance(passed, logging.LogRecord) else record)
        return bool(passed)

    def emit(self, record: logging.LogRecord) -> None:
        ours = record.name == "stitchfs" or (record.threadName or "").startswith("stitchfs-log")
        # A publication must not log the need for another. So the library's warnings only go along with the next.
        if ours and record.levelno < logging.WARNING:
            return
        try:
            line = f"{self.format(record)}\n".encode(errors="backslashreplace")
        except Exception:
            self.handleError(record)
            return
        with self._state:
            if len(self._waiting) + self._unconfirmed + len(line) > self._max_backlog:
                self.dropped += 1
                self._unreported += 1
            else:
                self._report_drops()
                self._waiting += line
            self._due |= not ours
            if self._due and self._worker is None:
                # Not a daemon, because multiprocessing's workers exit without `logging.shutdown`.
                worker = threading.Thread(target=self._work, name="stitchfs-log", daemon=False)
                with suppress(RuntimeError):  # Python is shutting down, and will call `close`
                    worker.start()
                    self._worker = worker

    def flush(self) -> None:
        """Publish what is waiting, and wait for it. After a failure, the records are kept for the next try."""
        if not (self._failing and _exiting()):  # the worker has just had its last try
            self._publish()

    def close(self) -> None:
        self._closing.set()
        self.flush()
        with self._turn:
            if self._file:
                self._file.discard()
            self._file, self._unconfirmed = None, 0
        super().close()

    def _work(self) -> None:
        while True:
            last = self._closing.is_set() or _exiting()
            if not last and (pause := self._next_turn - time.monotonic()) > 0:
                self._closing.wait(min(pause, 0.05))
                continue
            self._publish()
            # After a failure, wait a while whatever the interval. The jitter lets other writers in.
            self._next_turn = time.monotonic() + max(self._interval, self._failing) * jitter(1, 1.25)
            with self._state:
                if (last and self._failing) or not (self._due or self._unconfirmed):
                    self._worker = None
                    return

    def _publish(self) -> None:
        with self._turn:
            if not (self._waiting or self._unconfirmed or self._unreported):
                return
            try:
                self._file = self._file or self._fs._open(
                    self._path, "ab", flush_interval=None, append_mode=self._append_mode
                )
                with self._state:
                    self._report_drops()
                    records, self._waiting, self._due = self._waiting, bytearray(), False
                    self._unconfirmed += len(records)
                self._file.write(records)
                self._file.sync()
                self._unconfirmed, self._failing = 0, False
            except Exception as error:
                if isinstance(error, UnknownOutcomeError) and not error.__cause__:
                    self._file.discard()  # it can never be settled, and must not hold up later records
                    self._file, self._unconfirmed = None, 0
                if not self._failing and logging.raiseExceptions:
                    print(f"stitchfs.LogHandler cannot publish: {error}", file=sys.stderr)
                self._failing = True

    def _report_drops(self) -> None:
        if self._unreported:
            self._waiting += b"stitchfs.LogHandler dropped %d records: its backlog was full\n" % self._unreported
            self._unreported = 0


def _exiting() -> bool:
    return not threading.main_thread().is_alive()
