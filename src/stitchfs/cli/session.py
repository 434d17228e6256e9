"""One run of the command: its connection, what its arguments name, and its failures."""

from __future__ import annotations

import os
import re
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from typing import Any

import typer

from stitchfs import paths
from stitchfs.cli import arguments as args
from stitchfs.cli import output
from stitchfs.cli.process import OutputFailed
from stitchfs.ops.store import Store
from stitchfs.options import Options, bandwidth, spelling, table, unknown
from stitchfs.runtime import system
from stitchfs.settings import with_configured
from stitchfs.transfer.backends import foreign
from stitchfs.transfer.backends.base import Location
from stitchfs.transfer.backends.cloud import Cloud
from stitchfs.transfer.backends.local import LOCAL, check_local

_URL = re.compile(r"(?:[a-z][a-z0-9+.-]+::)*[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_PROGRESS_INTERVAL = 60  # seconds


class Session:
    def __init__(self, settings: dict[str, Any], flags: Collection[str]) -> None:
        """`settings` are the shared options that were given, and `flags` the names of all that the command takes."""
        spelling.use(partial(_as_flag, flags))
        self.quiet = bool(settings.get("quiet"))
        self.failures = 0
        self._settings = settings
        self._cloud: Cloud | None = None
        self._progress: threading.Thread | None = None
        self._ended = threading.Event()

    def connect(self, *, raw: bool = False) -> Cloud:
        """No request is made. The first call's `raw` stands."""
        if self._cloud is None:
            with usage():
                options = with_configured(self._flags())
                for warning in unknown.review(options, table.CONSTRUCTOR):
                    output.say(f"warning: {warning}")
                self._cloud = Cloud(Store(Options.parse(options)), raw, parses_generations=True)
        return self._cloud

    def _flags(self) -> dict[str, Any]:
        """The flags that are options of the filesystem, under the options' names."""
        flags = {
            name: self._settings[flag]
            for name in table.taken_by(table.CONSTRUCTOR)
            if (flag := table.OPTIONS[name].flag or name) in self._settings
        }
        if "max_bandwidth" in flags:
            flags["max_bandwidth"] = bandwidth.rates("--bwlimit", flags["max_bandwidth"], bare_unit="k")
        return check_flags(flags)

    @property
    def store(self) -> Store:
        return self.connect().store

    def locate(self, text: str, *, absolute: bool = False, is_source: bool = False) -> Location:
        """A `gs://` URL, a URL of any other fsspec filesystem, or a local path."""
        if paths.has_scheme(text):
            return Location(self.connect(), self.in_bucket(text, or_root=True))
        if not text:
            raise ValueError(f"{text!r} is not a path or a URL. Write an object as gs://BUCKET/NAME")
        name = text.removeprefix("file://").removeprefix("local://")
        if _URL.match(name):
            return foreign.locate(name)
        check_local(name, is_source=is_source)
        name = system.with_slashes(name)
        # The shell leaves `~` in quotes, and in a list of names.
        if name.startswith("~/") or (name.startswith("~") and not os.path.lexists(name.partition("/")[0])):
            name = system.with_slashes(os.path.expanduser(name))
        name = name.rstrip("/") + "/" if name.endswith("/") else name
        return Location(LOCAL, system.with_slashes(os.path.join(os.getcwd(), name)) if absolute else name)

    def in_bucket(self, text: str, *, or_root: bool = False) -> str:
        """`bucket/key`, for the commands that know only Cloud Storage."""
        if not paths.has_scheme(text):
            raise ValueError(f"{text!r} is not a Cloud Storage URL. This command needs one that starts with gs://")
        name = paths.strip_scheme(text)
        # In `gs://$BUCKET/$FOLDER` with no $BUCKET, the folder must not be taken for one.
        if not (name or or_root) or (name and text.endswith(f"/{name}") and not text.endswith(f"://{name}")):
            raise ValueError(f"{text!r} names no bucket")
        return name

    def urls_or_stdin(self, urls: list[str] | None, from_stdin: bool) -> list[str]:
        """The names that were given as arguments, which are none with `-I`."""
        refuse(from_stdin == bool(urls), "give either URLs, or -I to read them from standard input")
        return [self.in_bucket(url) for url in urls or ()]

    def fail(self, error: BaseException, subject: str | None = None) -> None:
        self.failures += 1
        output.say(f"error: {output.explain(error, subject)}")

    @contextmanager
    def attempting(self, subject: str) -> Iterator[None]:
        """One argument's failure does not stop the others."""
        try:
            yield
        except OutputFailed:
            raise
        except (OSError, ValueError) as error:
            self.fail(error, subject)

    def show_progress(self, describe: Callable[[], str]) -> None:
        """With no terminal, print what has been done at intervals, from another thread, until `end_progress`."""
        interval, started = self._settings.get("progress_interval", _PROGRESS_INTERVAL), time.monotonic()

        def keep_printing() -> None:
            while not self._ended.wait(interval):
                output.say(f"Progress after {timedelta(seconds=round(time.monotonic() - started))}: {describe()}")

        if not (self.quiet or sys.stderr.isatty()):
            self._progress = threading.Thread(target=keep_printing, name="stitchfs-progress", daemon=True)
            self._progress.start()

    def end_progress(self) -> None:
        self._ended.set()
        if self._progress and self._progress.is_alive():
            self._progress.join()

    def close(self) -> None:
        self.end_progress()
        if not (self._settings.get("stats") and self._cloud):
            return
        metrics = self.store.client.metrics
        for name, count in metrics.counters.items():
            if count or name in ("requests", "retries"):
                output.say(f"{name}: {count}")
        for operation, times in sorted(metrics.latency.items()):
            output.say(f"{operation}: {times['count']}, mean {times['seconds'] / times['count'] * 1000:.1f} ms")


def check_flags(options: dict[str, Any]) -> dict[str, Any]:
    """Check the library's options here first, so that a message names the flag."""
    for name, value in options.items():
        table.checked(name, value, spelling.spelled(name))
    return options


def _as_flag(flags: Collection[str], name: str, value: object) -> str:
    """An option of the filesystem that has no flag can be set in fsspec's variable."""
    option = table.OPTIONS.get(name)
    flag = (option and option.flag) or name
    if option and table.CONSTRUCTOR in option.places and flag not in flags:
        return f"FSSPEC_GS_{name.upper()}" + ("" if value is None else f"={value}")
    return args.flag(flag) + ("" if value is None or value is True else f" {value}")


def refuse(condition: object, why: str) -> None:
    if condition:
        raise ValueError(why)


class _UsageError(typer.BadParameter):
    def format_message(self) -> str:
        return self.message  # without "Invalid value", which does not fit most of ours


@contextmanager
def usage() -> Iterator[None]:
    """What goes wrong in this block is the fault of the arguments: exit status 2."""
    try:
        yield
    except (ValueError, TypeError) as error:
        raise _UsageError(output.escape(str(error))) from None
