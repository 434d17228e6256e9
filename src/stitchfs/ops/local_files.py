"""Transfers between an object and a local file."""

from __future__ import annotations

import errno
import io
import os
import re
import shutil
import socket
import stat
from collections.abc import AsyncIterable, Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from stitchfs.crc32c import Bytes
from stitchfs.errors import ObjectChangedError, failure
from stitchfs.gcs.bucket import Piece
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.http.payload import FileSpan, Payload
from stitchfs.ops.progress import Journal, Progress, Report
from stitchfs.ops.read.download import download
from stitchfs.ops.read.opening import open_reader
from stitchfs.ops.read.snapshot import Snapshot
from stitchfs.ops.read.targets import FileTarget
from stitchfs.ops.store import Store
from stitchfs.ops.write import destinations, upload
from stitchfs.options import WriteOptions
from stitchfs.paths import ObjectPath
from stitchfs.runtime import system
from stitchfs.runtime.attributes import NO_ATTRIBUTES, Attributes, for_another_group
from stitchfs.runtime.forking import unique_hex
from stitchfs.runtime.futures import shield
from stitchfs.runtime.iterators import Items
from stitchfs.runtime.threads import in_thread

_PARTIAL = re.compile(r"\.[0-9a-f]{16}(\xe9|e\u0301)?\.stitchfs-partial")  # the accent is for `local_names.probe`
_RECORD_EVERY = 2 * 2**20


def partial_beside(local: str, tag: str = "") -> str:
    """A new temporary name in the same folder. It starts with `tag`, which is a few hex digits."""
    return os.path.join(os.path.dirname(local), f".{(tag + unique_hex())[:16]}.stitchfs-partial")


def is_partial(name: str) -> bool:
    return _PARTIAL.fullmatch(name) is not None


def is_special(local: str) -> bool:
    """Whether this is a device or pipe, which is written to and never replaced, or else a folder."""
    with suppress(OSError):
        return not stat.S_ISREG(os.stat(local).st_mode)
    return False


class RenameOptions(NamedTuple):
    """How a finished file takes its name."""

    exclusive: bool = False  # only if nothing has the name
    durable: bool = False  # on the disk before we go on, as it is about to be the only copy
    attributes: Attributes = NO_ATTRIBUTES
    tag: str = ""  # see `partial_beside`


_PLAIN_RENAME = RenameOptions()


@contextmanager
def replacing(local: str, rename: RenameOptions = _PLAIN_RENAME, kept: str | None = None) -> Iterator[int]:
    """A descriptor whose file is renamed to `local` on success. On failure it goes, unless it is the file `kept`."""
    taken = os.path.lexists(local)
    final = os.path.realpath(local) if taken and os.path.islink(local) else local
    partial = kept or partial_beside(final, rename.tag)
    mode_comes = rename.attributes.mode is not None  # at the end; until then, the bytes are private
    try:
        old = os.stat(final) if taken and not mode_comes and os.path.exists(final) else None
        mode = 0o600 if mode_comes or old else rename.attributes.new_mode
        descriptor = system.open_file(partial, os.O_RDWR | os.O_CREAT, mode)
        try:
            with suppress(OSError):  # tells `sync --delete` that the file is in use; not every disk has locks
                system.try_lock(descriptor)
            if old:
                _inherit_permissions(descriptor, old, 0o600 if kept else 0)
            yield descriptor
            rename.attributes.apply(descriptor)
            if rename.durable:
                os.fsync(descriptor)
        finally:
            os.close(descriptor)
        if rename.exclusive:
            _rename_unless_taken(partial, final)
        elif taken and not mode_comes and _is_placeholder(final):
            _fill(partial, final, rename)
        else:
            system.replace(partial, final)
        if rename.durable:
            system.sync_folder(os.path.dirname(final) or ".")
    except BaseException as error:
        if not kept:
            with suppress(OSError):
                os.unlink(partial)
        if isinstance(error, OSError) and error.errno and error.filename in (None, partial):
            raise type(error)(error.errno, error.strerror, local) from None
        raise


async def get_file(
    store: Store,
    path: ObjectPath,
    local: str,
    *,
    raw: bool = False,
    progress: Progress | None = None,
    rename: RenameOptions = _PLAIN_RENAME,
    limit: int | None = None,
) -> None:
    """Download under a temporary name, and rename once verified. The folder must exist."""
    if is_special(local):
        await write_file(local, read_chunks(store, path, raw=raw, progress=progress), rename)
        return
    with replacing(local, rename) as descriptor:
        await download(store, path, _Reporting(descriptor, progress), raw=raw, limit=limit)


async def write_file(local: str, chunks: AsyncIterable[bytes], rename: RenameOptions) -> None:
    """As `get_file`, for bytes that come in order."""
    if is_special(local):  # a pipe may wait for its reader for ever, so a cancelled caller does not wait for it
        with await shield(in_thread(lambda: open(local, "wb", buffering=0))) as stream:
            async for data in chunks:
                await shield(in_thread(write_all, stream, data))
        return
    with replacing(local, rename) as descriptor:
        size = 0
        async for data in chunks:
            system.write_at(descriptor, data, size)
            size += len(data)


def write_all(stream: Any, data: bytes) -> None:
    """An unbuffered pipe or socket may take only the start of what it is given."""
    taken, rest = stream.write(data), memoryview(data)
    while isinstance(stream, io.RawIOBase) and taken and (rest := rest[taken:]):
        taken = stream.write(rest)
    if taken is None and isinstance(stream, io.FileIO | socket.SocketIO):
        raise BlockingIOError(errno.EAGAIN, "The stream is full, and is set not to block")


async def read_chunks(store: Store, path: ObjectPath, *, raw: bool, progress: Progress | None) -> Items[bytes]:
    """In order, so damage can be reported but not mended. The last block comes only once the whole is verified."""
    with closing(await open_reader(store, path, raw=raw)) as reader:
        if progress:
            progress.set_size(None if reader.snapshot.gzip and not raw else reader.snapshot.size)
        position = 0
        while data := (block := await reader.block(position, 1)).data[position - block.start :]:
            yield data
            position += len(data)
            if progress:
                progress.relative_update(len(data))


async def resume_get_file(
    snapshot: Snapshot,
    local: str,
    partial: str,
    journal: Journal,
    *,
    progress: Progress | None = None,
    rename: RenameOptions = _PLAIN_RENAME,
) -> None:
    """Download the stored bytes into `partial`, which is kept for a rerun unless the download ends."""
    with replacing(local, rename, kept=partial) as descriptor:
        # The CRCs come from the disk, not the journal: after a power cut, the two may disagree.
        on_disk = os.fstat(descriptor).st_size
        spans = _merged((record["start"], min(record["end"], on_disk, snapshot.size)) for record in journal.records)
        have = [Piece(*span, Payload([FileSpan(descriptor, local, *span)]).crc) for span in spans]
        with closing(_Journalled(descriptor, progress, journal)) as target:
            target.announce(snapshot.size, sum(end - start for start, end in spans))
            await snapshot.fill(target, have)
        os.ftruncate(descriptor, snapshot.size)


async def put_file(
    store: Store,
    local: str,
    path: ObjectPath,
    options: WriteOptions,
    *,
    progress: Progress | None = None,
    journal: Journal | None = None,
) -> ObjectInfo:
    """Upload a regular file. If it changes before the commit, nothing is published."""
    report, options = progress.relative_update if progress else None, typed_like(local, path, options)
    with open(local, "rb", buffering=0) as file:
        before = os.fstat(file.fileno())
        # Pipes and the files of /proc have no size to go by.
        if not stat.S_ISREG(before.st_mode) or (not before.st_size and system.read_at(file.fileno(), 1, 0)):
            return await upload.from_stream(store, path, options, partial(_pump, file.read, report))

        def check_unchanged() -> None:
            now = os.fstat(file.fileno())
            if (now.st_size, now.st_mtime_ns) != (before.st_size, before.st_mtime_ns):
                raise failure(ObjectChangedError, local, "The file changed while it was being uploaded")

        if progress:
            progress.set_size(before.st_size)
        payload = Payload([FileSpan(file.fileno(), local, 0, before.st_size)])
        return await upload.from_payload(store, path, options, payload, report, journal, check_unchanged)


async def _pump(read: Callable[[int], bytes], report: Report | None, out: upload.Upload) -> None:
    while data := await in_thread(read, 2**20):
        await out.write(data)
        if report:
            report(len(data))


def typed_like(local: str, path: ObjectPath, options: WriteOptions) -> WriteOptions:
    """Where the object's name suggests no content type, the local file's name may."""
    if "." in path.key.rpartition("/")[2] or "contentType" in options.fields:
        return options
    guess = destinations.content_type(os.path.basename(local), options.fields.get("contentEncoding"))
    return replace(options, fields={**options.fields, "contentType": guess})


class _Reporting(FileTarget):
    """A file that tells a listener of each byte once."""

    def __init__(self, descriptor: int, progress: Progress | None) -> None:
        super().__init__(descriptor)
        self._progress = progress
        self._size: int | None = None
        self._done = 0

    def announce(self, size: int | None, done: int = 0) -> None:
        self._size = size
        if self._progress:
            self._progress.set_size(size)
            self._report(done - self._done)

    def reserve(self, start: int, end: int | None) -> None:
        super().reserve(start, end)
        self.announce(end)

    def write(self, offset: int, data: Bytes) -> None:
        super().write(offset, data)
        self._report(len(data))

    def _report(self, size: int) -> None:
        if self._progress:
            # Bytes that are fetched again after damage were counted the first time.
            size = size if self._size is None else min(size, self._size - self._done)
            self._done += size
            if size:
                self._progress.relative_update(size)


class _Journalled(_Reporting):
    """A file that also records which of its bytes are written."""

    def __init__(self, descriptor: int, progress: Progress | None, journal: Journal) -> None:
        super().__init__(descriptor, progress)
        self._journal = journal
        self._unrecorded: dict[int, int] = {}  # each stream's latest bytes: where they start, by where they end

    def write(self, offset: int, data: Bytes) -> None:
        super().write(offset, data)
        start, end = self._unrecorded.pop(offset, offset), offset + len(data)
        if end - start < _RECORD_EVERY:
            self._unrecorded[end] = start
        else:
            self._journal.record(start=start, end=end)

    def close(self) -> None:
        for end, start in self._unrecorded.items():
            self._journal.record(start=start, end=end)


def _inherit_permissions(descriptor: int, old: os.stat_result, extra: int) -> None:
    """A file that is replaced is open to nobody new."""
    if not system.HAS_PERMISSIONS:
        return
    with suppress(OSError):  # not every disk has owners
        system.set_owner(descriptor, *system.allowed_owner(old.st_uid, old.st_gid))
    mode = stat.S_IMODE(old.st_mode) & 0o777 | extra
    system.set_mode(descriptor, mode if os.fstat(descriptor).st_gid == old.st_gid else for_another_group(mode))


def _is_placeholder(final: str) -> bool:
    """An empty file may be held open by its maker, who would not see one that was renamed over it."""
    with suppress(OSError):
        found = os.stat(final)
        return found.st_size == 0 and found.st_nlink == 1 and os.access(final, os.W_OK)
    return False


def _fill(partial: str, final: str, rename: RenameOptions) -> None:
    """Only verified bytes go in, and a failure leaves the file empty again."""
    try:
        shutil.copyfile(partial, final)
        if rename.durable:
            with open(final, "r+b") as file:
                os.fsync(file.fileno())
    except BaseException:
        with suppress(OSError):
            os.truncate(final, 0)
        raise
    with suppress(PermissionError), open(final, "ab") as filled:  # only its owner may
        rename.attributes.apply(filled.fileno())
    os.unlink(partial)


def _rename_unless_taken(partial: str, final: str) -> None:
    try:
        os.link(partial, final)
    except FileExistsError:
        raise
    except OSError:  # without hard links, an empty file has to hold the name for a moment
        os.close(system.open_file(final, os.O_WRONLY | os.O_CREAT | os.O_EXCL))
        system.replace(partial, final)
    else:
        os.unlink(partial)


def _merged(spans: Iterator[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, end in sorted(span for span in spans if span[0] < span[1]):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged
