"""Transfers between an object and a local file."""

from __future__ import annotations

import os
import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Protocol

from stitchfs.crc32c import Bytes
from stitchfs.errors import ObjectChangedError, failure
from stitchfs.ops import upload
from stitchfs.ops.download import download
from stitchfs.ops.journal import Journal
from stitchfs.ops.opening import open_reader
from stitchfs.ops.snapshot import Snapshot
from stitchfs.ops.store import Store
from stitchfs.ops.targets import FileTarget
from stitchfs.options import WriteOptions
from stitchfs.paths import ObjectPath
from stitchfs.service.media import Piece
from stitchfs.service.payload import FileSpan, Payload
from stitchfs.service.resources import ObjectInfo

PARTIAL_SUFFIX = ".stitchfs-partial"


class Progress(Protocol):
    """The part of fsspec's `Callback` that one transfer uses. Calls come from any thread, one at a time."""

    def set_size(self, size: int | None) -> None: ...

    def relative_update(self, inc: int) -> None: ...


def get_file(
    store: Store, path: ObjectPath, local: str, *, raw: bool = False, progress: Progress | None = None
) -> None:
    """Download under a temporary name, and rename once verified. The folder must exist."""
    if os.path.exists(local) and not os.path.isfile(local):  # a device or pipe must not be replaced
        with open(local, "wb") as stream:
            get_to_stream(store, path, stream.write, raw=raw, progress=progress)
        return
    partial = os.path.join(os.path.dirname(local), f".{os.urandom(8).hex()}{PARTIAL_SUFFIX}")
    with _replacing(local, partial, keep=False) as descriptor:
        download(store, path, _Reporting(descriptor, progress), raw=raw)


def get_to_stream(
    store: Store,
    path: ObjectPath,
    write: Callable[[bytes], object],
    *,
    raw: bool = False,
    progress: Progress | None = None,
) -> None:
    """In order, so damage can be reported but not mended. The last block comes only once the whole is verified."""
    with closing(open_reader(store, path, raw=raw)) as reader:
        if progress:
            progress.set_size(None if reader.snapshot.gzip and not raw else reader.size)
        position = 0
        while data := (block := reader.block(position, 1)).data[position - block.start :]:
            write(data)
            position += len(data)
            if progress:
                progress.relative_update(len(data))


def resume_get_file(
    store: Store,
    info: ObjectInfo,
    local: str,
    partial: str,
    journal: Journal,
    progress: Progress | None = None,
) -> None:
    """Download the stored bytes into `partial`, which is kept for a rerun unless the download ends."""
    with _replacing(local, partial, keep=True) as descriptor:
        # The CRCs come from the disk, not the journal: after a power cut, the two may disagree.
        on_disk = os.fstat(descriptor).st_size
        spans = _merged((record["start"], min(record["end"], on_disk, info.size)) for record in journal.records)
        have = [Piece(*span, Payload([FileSpan(descriptor, local, *span)]).crc) for span in spans]
        target = _Reporting(descriptor, progress)
        target.announce(info.size, sum(end - start for start, end in spans))

        def write(offset: int, data: Bytes) -> None:
            target.write(offset, data)
            journal.record(start=offset, end=offset + len(data))

        Snapshot.of(store, info).fill(write, have)
        os.ftruncate(descriptor, info.size)


def put_file(
    store: Store,
    local: str,
    path: ObjectPath,
    options: WriteOptions,
    *,
    progress: Progress | None = None,
    journal: Journal | None = None,
) -> ObjectInfo:
    """Upload a regular file. If it changes before the commit, nothing is published."""
    report = progress.relative_update if progress else None
    with open(local, "rb", buffering=0) as file:
        before = os.fstat(file.fileno())
        # Pipes and the files of /proc have no size to go by.
        if not (stat.S_ISREG(before.st_mode) and before.st_size):
            return upload.from_stream(store, path, options, file.read, report)

        def check_unchanged() -> None:
            now = os.fstat(file.fileno())
            if (now.st_size, now.st_mtime_ns) != (before.st_size, before.st_mtime_ns):
                raise failure(ObjectChangedError, local, "The file changed while it was being uploaded")

        if progress:
            progress.set_size(before.st_size)
        payload = Payload([FileSpan(file.fileno(), local, 0, before.st_size)])
        return upload.from_payload(store, path, options, payload, report, journal, check_unchanged)


class _Reporting(FileTarget):
    def __init__(self, descriptor: int, progress: Progress | None) -> None:
        super().__init__(descriptor)
        self._progress = progress
        self._lock = threading.Lock()
        self._size: int | None = None
        self._done = 0

    def announce(self, size: int | None, done: int = 0) -> None:
        self._size = size
        if self._progress:
            self._progress.set_size(size)
            self._report(done - self._done)

    def reserve(self, size: int | None) -> None:
        super().reserve(size)
        self.announce(size)

    def write(self, offset: int, data: Bytes) -> None:
        super().write(offset, data)
        self._report(len(data))

    def _report(self, size: int) -> None:
        if self._progress:
            with self._lock:
                # Bytes that are fetched again after damage were counted the first time.
                size = size if self._size is None else min(size, self._size - self._done)
                self._done += size
                if size:
                    self._progress.relative_update(size)


@contextmanager
def _replacing(local: str, partial: str, *, keep: bool) -> Iterator[int]:
    try:
        descriptor = os.open(partial, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        try:
            with suppress(FileNotFoundError):  # a private file stays private
                os.fchmod(descriptor, stat.S_IMODE(os.stat(local).st_mode) & 0o777 | 0o600 * keep)
            yield descriptor
        finally:
            os.close(descriptor)
        os.replace(partial, local)
    except BaseException as error:
        if not keep:
            with suppress(OSError):
                os.unlink(partial)
        if isinstance(error, OSError) and error.errno and error.filename in (None, partial):
            raise type(error)(error.errno, error.strerror, local) from None
        raise


def _merged(spans: Iterator[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, end in sorted(span for span in spans if span[0] < span[1]):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged
