"""`tee`."""

import os
import sys
import threading
from typing import Annotated

from typer import Argument, Option

from stitchfs.cli import arguments as args
from stitchfs.cli import interruption, output
from stitchfs.cli.session import Session, usage
from stitchfs.cli.standard_streams import OutputFailed
from stitchfs.ops.write import destinations
from stitchfs.ops.write.append import Appender
from stitchfs.ops.write.append_log import AppendLog
from stitchfs.ops.write.backlog import is_final
from stitchfs.ops.write.drafts import Start
from stitchfs.options import WriteOptions, checks
from stitchfs.runtime.tasks import block_on
from stitchfs.runtime.threads import in_thread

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
        store, path = session.store, destinations.writable(session.connect().parse(session.in_bucket(url)))
        options = WriteOptions.parse(store.options, {"append_mode": append_mode, "content_type": content_type})
        interval = checks.seconds("--flush-interval", flush_interval)
    lines = _Lines(session, Appender(store, path, options), interval, replace=not append)
    interruption.take_time()
    try:
        try:
            # A signal interrupts only the main thread, so it cannot come between reading bytes and keeping them.
            block_on(in_thread(_pass_through, lines))
        except OSError:
            lines.finish()
            raise
        lines.finish()
    except interruption.Interrupted:
        lines.finish()
        raise
    finally:
        lines.report()


def _pass_through(lines: "_Lines") -> None:
    """Unbuffered: a thread that is blocked in a buffered stream would hold its lock at exit."""
    while (data := os.read(sys.stdin.fileno(), _READ_SIZE)) and lines.take(data):
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[os.write(sys.stdout.fileno(), rest) :]
        except OSError as error:
            raise OutputFailed(error.errno, error.strerror, "standard output") from None


class _Lines:
    """Cuts a stream at line ends, so that no other writer's bytes land inside a line. It never stops the pipe."""

    def __init__(self, session: Session, appender: Appender, interval: float, *, replace: bool) -> None:
        self._session = session
        self._appender = appender
        self._interval = interval
        self._log = AppendLog(appender.store.client.clock, self._on_attempt, on_abandon=lambda error: None)
        self._lock = threading.Lock()
        self._held = bytearray()  # the start of a line
        self._dropped = 0
        self._finished = False
        self._error: Exception | None = None
        if replace:
            self._log.add(Start(appender, destinations.plan(appender.path, appender.options)))

    def take(self, data: bytes) -> bool:
        """False once the command is ending."""
        with self._lock:
            if self._finished:
                return False
            end = data.rfind(b"\n") + 1
            if not end and len(self._held) + len(data) > _LONGEST_LINE:
                end = len(data)
            if end:
                self._keep(self._held + data[:end])
                self._held.clear()
            self._held += data[end:]
            return True

    def finish(self) -> None:
        """Take no more, and wait for the rest to be published. It can be called again."""
        block_on(in_thread(self._end_input))
        self._log.wait()

    def report(self) -> None:
        if self._dropped:
            self._session.fail(OSError(None, f"{output.counted(self._dropped, 'byte')} could not be kept in TMPDIR"))
        if not self._log.is_empty:
            if self._error:
                self._session.fail(self._error, str(self._appender.path))
            fate = "could not be published" if self._error else "may be lost"
            output.say(f"error: the last {output.counted(self._log.size, 'byte')} {fate}")

    def _end_input(self) -> None:
        with self._lock:
            if not self._finished:
                self._keep(self._held)  # even nothing, which creates the object
                self._finished = True

    def _keep(self, data: bytearray) -> None:
        try:
            self._log.write(self._appender, data)
        except OSError:  # the disk is full
            self._dropped += len(data)
        self._log.schedule(self._interval)

    def _on_attempt(self, error: Exception | None) -> None:
        if is_final(error):  # the log has said what it gave up
            self._session.failures += 1
        elif error and not self._error:
            output.say(f"warning: {output.explain(error, str(self._appender.path))}; keeping the lines to try again")
        self._error = error
