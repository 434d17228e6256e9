"""`tail`."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Annotated

from typer import Option

from stitchfs.cli import arguments as args
from stitchfs.cli import output
from stitchfs.cli.cursor_file import CursorFile
from stitchfs.cli.process import OutputFailed
from stitchfs.cli.reading import blocks, files_named, start_of_last_lines
from stitchfs.cli.session import Session, usage
from stitchfs.errors import ObjectChangedError
from stitchfs.files.random_access import open_file
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.ops.namespace import globbing, listing
from stitchfs.ops.read.reader import Reader
from stitchfs.paths import ObjectPath
from stitchfs.runtime.iterators import take
from stitchfs.runtime.tasks import block_on
from stitchfs.transfer.plan.gcloud_rules import no_matches

_Start = tuple[int, int]  # a position, and how many lines to skip from there


def tail(
    session: Session,
    urls: args.Urls,
    lines: Annotated[
        str | None,
        Option("--lines", "-n", metavar="N", help="Print the last N lines (10), or with +N, start at line N."),
    ] = None,
    size: Annotated[str | None, Option("--bytes", "-c", metavar="N", help="Count bytes instead of lines.")] = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Keep printing whatever is appended.")] = False,
    retry: Annotated[bool, Option("-F", help="Like -f, but also wait for objects to appear.")] = False,
    interval: Annotated[
        float,
        Option("--sleep-interval", "-s", min=0.01, max=86400, metavar="SECONDS", help="Check for more this often."),
    ] = 1.0,
    cursor_file: Annotated[
        str | None, Option(metavar="FILE", help="Print the lines added since the last run, and keep the place in FILE.")
    ] = None,
) -> None:
    """Print the end of objects, and follow what is appended.

    \b
    Examples:
      stitchfs tail -n 100 -f gs://my-bucket/train.log
      stitchfs tail -F 'gs://my-bucket/logs/*.log'
      stitchfs tail --cursor-file seen.txt gs://my-bucket/events.log
    """
    with usage():
        names = [session.in_bucket(url) for url in urls]
        count, from_start = args.tail_count(next(each for each in (size, lines, "10") if each is not None))
        if cursor_file is not None and (lines or size or len(names) > 1 or not cursor_file):
            raise ValueError("--cursor-file needs a file name and one URL, and cannot be used with -n or -c")
    if cursor_file:
        _tail_from_cursor(session, names[0], cursor_file, interval if follow or retry else None, retry=retry)
        return

    def start(reader: Reader) -> _Start:
        if from_start:
            return (0, max(0, count - 1)) if size is None else (max(0, count - 1), 0)
        return start_of_last_lines(reader, count) if size is None else max(0, block_on(reader.size()) - count), 0

    tails = _Tails(session, start, follow=follow or retry, retry=retry, headed=len(names) > 1)
    with closing(tails):
        for name in names:
            tails.add(name)
        while tails.following:
            time.sleep(interval)
            tails.look()


def _tail_from_cursor(session: Session, name: str, file: str, interval: float | None, *, retry: bool) -> None:
    with session.attempting(f"gs://{name}"):
        cloud = session.connect()
        if block_on(cloud.is_pattern(name)) or (path := block_on(cloud.parse(name))).generation is not None:
            raise ValueError("--cursor-file follows one live object, not a pattern or a generation")
        CursorFile(file, path).print_new_lines(session.store, interval, retry=retry)


@dataclass
class _Place:
    """How far one object has been printed."""

    reader: Reader | None = None
    position: int | None = None  # `None`: where the options say
    lines_to_skip: int = 0
    listed: int | None = None  # the generation in the listing that was last acted on


class _Tails:
    """Prints objects by turns. One that appears later, or is replaced, is printed from its start."""

    def __init__(
        self, session: Session, start: Callable[[Reader], _Start], *, follow: bool, retry: bool, headed: bool
    ) -> None:
        self._session = session
        self._start = start
        self._follow, self._retry, self._headed = follow, retry, headed
        self._places: dict[ObjectPath, _Place] = {}
        self._polled: list[ObjectPath] = []
        self._patterns: dict[str, set[ObjectPath]] = {}  # with what each last matched
        self._warned: set[str] = set()
        self._last_printed: ObjectPath | None = None

    @property
    def following(self) -> bool:
        return self._follow and bool(self._patterns or any(path in self._places for path in self._polled))

    def add(self, name: str) -> None:
        with self._session.attempting(f"gs://{name}"):
            cloud = self._session.connect()
            if not (is_pattern := block_on(cloud.is_pattern(name))) or not self._retry:
                self._headed |= is_pattern
                for path in files_named(self._session, name):
                    self._polled.append(path)
                    self._print(path, self._places.setdefault(path, _Place()))
                return
            self._headed = True
            self._patterns[name] = set()
            self._look_through(name, position=None)

    def look(self) -> None:
        for path in self._polled:
            if place := self._places.get(path):
                self._print(path, place)
        for pattern in self._patterns:
            self._look_through(pattern, position=0)

    def close(self) -> None:
        for place in self._places.values():
            _close(place)

    def _look_through(self, pattern: str, position: int | None) -> None:
        """One listing says which objects have changed, so idle ones cost nothing."""
        with self._attempting(f"gs://{pattern}"):
            found = globbing.expand_pattern(self._session.store, pattern, recursive=False, fields=listing.EVERYTHING)
            live = {each.path: each for each in block_on(take(found, None)) if isinstance(each, ObjectInfo)}
            for path in self._patterns[pattern] - live.keys() - set(self._polled):
                _close(self._places.pop(path, _Place()))
            self._patterns[pattern] = set(live)
            if not live:
                raise no_matches(f"gs://{pattern}")
            for path, info in live.items():
                place = self._places.setdefault(path, _Place(position=position))
                # An unfinalised object grows within its generation, and its listed size lags.
                if place.listed != info.generation and self._print(path, place) and not info.unfinalized:
                    place.listed = info.generation

    def _print(self, path: ObjectPath, place: _Place) -> bool:
        """Whether it got to the end."""
        with self._attempting(str(path)):
            try:
                self._print_rest(path, place)
            except FileNotFoundError:
                place.position = place.lines_to_skip = 0
                raise
            if not self._follow:
                _close(self._places.pop(path))
            return True
        if not self._retry:
            _close(self._places.pop(path))
        return False

    def _print_rest(self, path: ObjectPath, place: _Place) -> None:
        reader = place.reader = place.reader or open_file(self._session.store, path, follow=self._follow)
        while True:
            try:
                if place.position is None:
                    place.position, place.lines_to_skip = self._start(reader)
                    self._announce(path)
                for data in blocks(reader, place.position):
                    self._warned.discard(str(path))
                    self._announce(path)
                    sys.stdout.buffer.write(_past_skipped_lines(place, data))
                    sys.stdout.buffer.flush()
                    place.position += len(data)
                return
            except ObjectChangedError:
                if not self._follow:
                    raise
            _close(place)
            place.position = place.lines_to_skip = 0
            reader = place.reader = open_file(self._session.store, path, follow=True)
            output.say(f"warning: {path} was replaced; following it from its start")

    def _announce(self, path: ObjectPath) -> None:
        if self._headed and path != self._last_printed and not self._session.quiet:
            gap = "\n" if self._last_printed else ""
            sys.stdout.buffer.write(f"{gap}==> {output.escape(str(path))} <==\n".encode())
            sys.stdout.buffer.flush()
        self._last_printed = path

    @contextmanager
    def _attempting(self, subject: str) -> Iterator[None]:
        """With -F a failure is only a reason to wait, and is mentioned once."""
        try:
            yield
        except OutputFailed:
            raise
        except OSError as error:
            if not self._retry:
                self._session.fail(error, subject)
            elif subject not in self._warned:
                self._warned.add(subject)
                output.say(f"warning: {output.explain(error, subject)}; waiting for it")
        else:
            self._warned.discard(subject)


def _past_skipped_lines(place: _Place, data: memoryview) -> bytes | memoryview:
    if not place.lines_to_skip:
        return data
    *skipped, rest = bytes(data).split(b"\n", place.lines_to_skip)
    place.lines_to_skip -= len(skipped)
    return b"" if place.lines_to_skip else rest


def _close(place: _Place) -> None:
    reader, place.reader = place.reader, None
    if reader:
        reader.close()
