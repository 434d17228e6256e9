"""`tee`."""

import os
import sys
from typing import Annotated

from typer import Argument, Option

from stitchfs.cli import arguments as args
from stitchfs.cli import output, process
from stitchfs.cli.process import OutputFailed
from stitchfs.cli.session import Session, check_flags, usage
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.ops.append.appender import LogAppender
from stitchfs.ops.append.queue import queue_of
from stitchfs.ops.store import Store
from stitchfs.ops.write import committing, destinations
from stitchfs.ops.write.upload import Upload
from stitchfs.options import WriteOptions, checks
from stitchfs.paths import ObjectPath
from stitchfs.runtime.tasks import block_on
from stitchfs.runtime.threads import defer, hand_over, in_edge_thread

_READ_SIZE = 2**20
_LONGEST_LINE = 8 * 2**20  # a longer one is published in pieces


def tee(
    session: Session,
    url: Annotated[str, Argument(metavar="URL", hidden=True)],
    append: Annotated[bool, Option("--append", "-a", help="Add to the object, which other jobs may share.")] = False,
    flush_interval: Annotated[float, Option(metavar="SECONDS", help="The least time between publications.")] = 1.0,
    append_mode: Annotated[str | None, Option(metavar="MODE", help="As for cp --append.")] = None,
    content_type: args.ContentType = None,
) -> None:
    """Pass standard input through, and publish its lines as they come.

    \b
    Examples:
      python -u train.py 2>&1 | stitchfs tee -a gs://my-bucket/train.log
    """
    with usage():
        store, path = session.store, destinations.writable(block_on(session.connect().parse(session.in_bucket(url))))
        fields = check_flags({"append_mode": append_mode, "content_type": content_type})
        options = WriteOptions.parse(store.options, fields)
        interval = checks.seconds("--flush-interval", flush_interval)
    lines = _Lines(store, path, options, interval, replaces=not append)
    process.allow_slow_clean_up()
    try:
        try:
            # A signal interrupts only the main thread, so it cannot come between reading bytes and keeping them.
            block_on(in_edge_thread(_pass_through, lines))
        except OSError:
            block_on(hand_over(lines.finish))
            raise
        block_on(hand_over(lines.finish))
    except process.Interrupted:
        block_on(hand_over(lines.finish))
        raise
    finally:
        lines.report(session)


def _pass_through(lines: "_Lines") -> None:
    """Unbuffered: a thread that is blocked in a buffered stream would hold its lock at exit."""
    while data := os.read(sys.stdin.fileno(), _READ_SIZE):
        block_on(hand_over(lines.take, data))
        if lines.finished:
            return
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[os.write(sys.stdout.fileno(), rest) :]
        except OSError as error:
            raise OutputFailed(error.errno, error.strerror, "standard output") from None


class _Lines(LogAppender):
    """Cuts a stream at line ends, so that no other writer's bytes land inside a line. It never stops the pipe.

    All but `report` runs on the background thread.
    """

    def __init__(self, store: Store, path: ObjectPath, options: WriteOptions, interval: float, *, replaces: bool):
        super().__init__(store, path, options, replaces=replaces)
        self.finished = False
        self._interval = interval
        self._start = Upload(store, destinations.plan(path, options), False) if replaces else None
        self._held = bytearray()  # the start of a line
        self._dropped = 0
        self._unknown = 0  # publications that were given up, and have been reported
        self._unpublished: int | None = None  # once the input has ended
        self._error: Exception | None = None

    async def take(self, data: bytes) -> None:
        if self.finished:
            return
        end = data.rfind(b"\n") + 1
        if not end and len(self._held) + len(data) > _LONGEST_LINE:
            end = len(data)
        if end:
            self._keep(self._held + data[:end])
            self._held.clear()
        self._held += data[end:]

    async def finish(self) -> None:
        """Take no more, and wait for the rest to be published. It can be called again."""
        if not self.finished:
            self.finished = True
            self._keep(self._held)  # even nothing, which creates the object
        if tickets := queue_of(self).tickets(self):
            self._unpublished = sum(ticket.data.size for ticket in tickets)
            await queue_of(self).finish(self)
        if not self._error:
            self._unpublished = None

    def report(self, session: Session) -> None:
        session.failures += self._unknown
        if self._dropped:
            session.fail(OSError(None, f"{output.counted(self._dropped, 'byte')} could not be kept in TMPDIR"))
        if self._unpublished is not None:
            if self._error:
                session.fail(self._error, str(self.path))
            fate = "could not be published" if self._error else "may be lost"
            output.say(f"error: the last {output.counted(self._unpublished, 'byte')} {fate}")

    def committed(self, info: ObjectInfo, counter: str | None) -> None:
        super().committed(info, counter)
        self._error = None

    def failed(self, error: Exception, *, unawaited: bool) -> None:
        if not (self._error or self.finished or committing.is_unknowable(error)):
            defer(output.say, f"warning: {output.explain(error, str(self.path))}; keeping the lines to try again")
        self._error = error

    def lost(self, records: int, size: int, error: Exception) -> None:
        if committing.is_unknowable(error) and not self.finished:
            super().lost(records, size, error)
            self._unknown, self._error = self._unknown + 1, None

    def _keep(self, data: bytearray) -> None:
        if start := self._start:
            self._start = None
            queue_of(self).put(self, start)
        try:
            queue_of(self).extend(self, bytes(data), self._interval)
        except OSError:  # the disk is full
            self._dropped += len(data)
