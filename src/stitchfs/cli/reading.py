"""`cat`, and the reading that `tail` shares with it."""

import itertools
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Annotated

from typer import Option

from stitchfs.cli import arguments as args
from stitchfs.cli.listing import entries
from stitchfs.cli.session import Session, usage
from stitchfs.errors import failure
from stitchfs.files.random_access import open_file
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.ops.namespace import listing
from stitchfs.ops.read.reader import Reader
from stitchfs.paths import ObjectPath
from stitchfs.runtime.iterators import iterate
from stitchfs.runtime.tasks import block_on

_LOOK_BACK = 2**16


def cat(
    session: Session,
    urls: args.Urls,
    span: Annotated[
        str | None,
        Option("--range", "-r", metavar="RANGE", help="Print only these bytes: 0-99, 100-, or -5 for the last five."),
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
    store = session.store
    for name in names:
        with session.attempting(f"gs://{name}"):
            for path in files_named(session, name):
                with session.attempting(str(path)), closing(open_file(store, path, raw=raw)) as reader:
                    sys.stdout.buffer.writelines(
                        blocks(reader, max(0, block_on(reader.size()) + start) if start < 0 else start, end)
                    )
                    sys.stdout.buffer.flush()


def files_named(session: Session, name: str) -> Iterable[ObjectPath]:
    if not block_on((cloud := session.connect()).is_pattern(name)):
        return [block_on(cloud.parse(name))]
    found = iterate(block_on(entries(session, name, listing.NAMES, recursive=False, inside=False)))
    files = (entry.path for entry in found if isinstance(entry, ObjectInfo))
    if (first := next(files, None)) is None:
        raise failure(IsADirectoryError, f"gs://{name}", "Only folders match this pattern")
    return itertools.chain([first], files)


def blocks(reader: Reader, position: int, end: int | None = None) -> Iterator[memoryview]:
    while end is None or position < end:
        block = block_on(reader.block(position, 1 if end is None else min(end - position, 2**23)))
        data = memoryview(block.data)[position - block.start : None if end is None else end - block.start]
        if not data:
            return
        yield data
        position += len(data)


def start_of_last_lines(reader: Reader, lines: int) -> int:
    if lines and reader.snapshot.gzip:
        return _search_forward(reader, lines)
    size = block_on(reader.size())
    end, step = size - 1, _LOOK_BACK  # a line break at the very end starts no line
    while lines and end > 0:
        start = max(0, end - step)
        data = block_on(reader.read_at(start, end - start))
        at = len(data)
        while (at := data.rfind(b"\n", 0, at)) >= 0:
            if not (lines := lines - 1):
                return start + at + 1
        end, step = start, min(step * 4, 2**24)
    return 0 if lines else size


def _search_forward(reader: Reader, lines: int) -> int:
    """For gzip, where each step back would decode everything again."""
    kept: deque[tuple[int, int]] = deque()  # the last ones with line breaks: where each starts, and how many it has
    position = breaks = 0
    closed = False
    while data := block_on(reader.block(position, 1)).data[:]:
        if count := data.count(b"\n"):
            kept.append((position, count))
            breaks += count
            while breaks - kept[0][1] > lines:
                breaks -= kept.popleft()[1]
        position, closed = position + len(data), data.endswith(b"\n")
    skip = breaks - closed - lines + 1  # a line break at the very end starts no line
    for start, count in kept if skip > 0 else ():
        if skip <= count:
            data = block_on(reader.block(start, 1)).data[:]
            return start + len(data) - len(data.split(b"\n", skip)[-1])
        skip -= count
    return 0
