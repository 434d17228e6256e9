"""`cat` and `tail`."""

import sys
import time
from collections import deque
from contextlib import closing
from itertools import chain
from typing import Annotated

from typer import Argument, Option

from stitchfs.cli import arguments as args
from stitchfs.cli import output
from stitchfs.cli.listing import entries
from stitchfs.cli.session import Session, usage
from stitchfs.errors import ObjectChangedError, failure
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.ops.namespace import listing
from stitchfs.ops.read.opening import open_file
from stitchfs.ops.read.reader import Reader

_LOOK_BACK = 2**16


def cat(
    session: Session,
    urls: args.Urls,
    span: Annotated[
        str | None, Option("--range", "-r", metavar="RANGE", help="Bytes: 256-5939 (inclusive), 256- or -5.")
    ] = None,
    raw: args.Raw = False,
) -> None:
    """Write objects to standard output.

    \b
    Examples:
      stitchfs cat 'gs://my-bucket/logs/*.txt'
      stitchfs cat -r 0-99 gs://my-bucket/data.bin
    """
    with usage():
        names = [session.in_bucket(url) for url in urls]
        start, end = args.byte_range(span) if span else (0, None)
    cloud = session.connect()
    for name in names:
        with session.attempting(f"gs://{name}"):
            if cloud.is_pattern(name):
                found = entries(session, name, listing.NAMES, recursive=False, inside=False)
                files = (entry.path for entry in found if isinstance(entry, ObjectInfo))
                if (first := next(files, None)) is None:
                    raise failure(IsADirectoryError, f"gs://{name}", "Only folders match this pattern")
                paths = chain([first], files)
            else:
                paths = chain([cloud.parse(name)])
            for path in paths:
                with session.attempting(str(path)), closing(open_file(cloud.store, path, raw=raw)) as reader:
                    _print(reader, max(0, reader.size + start) if start < 0 else start, end)


def tail(
    session: Session,
    url: Annotated[str, Argument(metavar="URL", hidden=True)],
    lines: Annotated[int, Option("--lines", "-n", min=0, metavar="N", help="Print the last N lines.")] = 10,
    size: Annotated[int | None, Option("--bytes", "-c", min=0, metavar="N", help="Print the last N bytes.")] = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on printing whatever is appended.")] = False,
    interval: Annotated[
        float, Option("--sleep-interval", "-s", min=0.01, max=86400, metavar="SECONDS", help="Time between looks.")
    ] = 1.0,
) -> None:
    """Print the end of an object, and with -f, what is appended to it.

    \b
    Examples:
      stitchfs tail -n 100 -f gs://my-bucket/train.log
    """
    with usage():
        name = session.in_bucket(url)
    store, path = session.store, session.connect().parse(name)
    reader = open_file(store, path, follow=follow)
    try:
        position = _start_of_last_lines(reader, lines) if size is None else max(0, reader.size - size)
        position = _print(reader, position)
        while follow:
            time.sleep(interval)
            try:
                position = _print(reader, position)
            except ObjectChangedError:
                reader.close()
                reader, position = open_file(store, path, follow=True), 0
                output.say(f"warning: {path} was replaced; following it from its start")
    finally:
        reader.close()


def _print(reader: Reader, position: int, end: int | None = None) -> int:
    """Returns where it stopped."""
    while end is None or position < end:
        block = reader.block(position, 1 if end is None else min(end - position, 2**23))
        data = memoryview(block.data)[position - block.start : None if end is None else end - block.start]
        if not data:
            break
        sys.stdout.buffer.write(data)
        position += len(data)
    sys.stdout.buffer.flush()
    return position


def _start_of_last_lines(reader: Reader, lines: int) -> int:
    if lines and reader.snapshot.gzip:
        return _search_forward(reader, lines)
    size = reader.size
    end, step = size - 1, _LOOK_BACK  # a line break at the very end starts no line
    while lines and end > 0:
        start = max(0, end - step)
        data = reader.read_at(start, end - start)
        at = len(data)
        while (at := data.rfind(b"\n", 0, at)) >= 0:
            if not (lines := lines - 1):
                return start + at + 1
        end, step = start, min(step * 4, 2**24)
    return 0 if lines else size


def _search_forward(reader: Reader, lines: int) -> int:
    """For gzip, where each step back would decode everything again."""
    blocks: deque[tuple[int, int]] = deque()  # the last ones with line breaks: where each starts, and how many it has
    position = breaks = 0
    closed = False
    while data := reader.block(position, 1).data[:]:
        if count := data.count(b"\n"):
            blocks.append((position, count))
            breaks += count
            while breaks - blocks[0][1] > lines:
                breaks -= blocks.popleft()[1]
        position, closed = position + len(data), data.endswith(b"\n")
    skip = breaks - closed - lines + 1  # a line break at the very end starts no line
    for start, count in blocks if skip > 0 else ():
        if skip <= count:
            data = reader.block(start, 1).data[:]
            return start + len(data) - len(data.split(b"\n", skip)[-1])
        skip -= count
    return 0
