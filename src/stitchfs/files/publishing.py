"""How a file that writes comes to its end: success publishes what it wrote, and failure keeps the old object."""

from __future__ import annotations

import os
import sys
import weakref
from collections.abc import Iterable
from operator import attrgetter
from types import TracebackType
from typing import Any, NoReturn, Protocol

from fsspec import AbstractFileSystem

from stitchfs.errors import failure
from stitchfs.files.base import ObjectFile
from stitchfs.files.info import Info, as_info
from stitchfs.files.unclosed import Ending
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.paths import ObjectPath
from stitchfs.runtime.tasks import block_on


class Writer(Protocol):
    @property
    def info(self) -> ObjectInfo | None: ...

    def sync(self) -> None: ...

    def close(self) -> None:
        """Publish the rest, and let go of everything even if that fails."""

    def discard(self) -> None: ...


class AsyncWriter(Protocol):
    @property
    def info(self) -> ObjectInfo | None: ...

    async def sync(self) -> None: ...

    async def close(self) -> None: ...

    async def discard(self) -> None: ...


class Blocking:
    """One of the operations' writers, for plain code."""

    def __init__(self, writer: AsyncWriter) -> None:
        self._writer = writer

    @property
    def info(self) -> ObjectInfo | None:
        return self._writer.info

    def sync(self) -> None:
        block_on(self._writer.sync())

    def close(self) -> None:
        block_on(self._writer.close())

    def discard(self) -> None:
        block_on(self._writer.discard())


class FileChange:
    """A file as its transaction holds it. That is weakly at first, so that an exception can release it unclosed."""

    def __init__(self, file: PublishingFile) -> None:
        self.kept: PublishingFile | None = None  # once it is closed, or is released by code that succeeded
        self._file = weakref.ref(file)
        file._change = self

    def commit(self) -> None:
        if file := self.kept or self._file():
            file.commit()

    def discard(self) -> None:
        if file := self.kept or self._file():
            file.discard()


class PublishingFile(ObjectFile):
    _ended = True  # published or dropped. A file in a transaction is closed before it ends.
    _outer: PublishingFile | None = None  # a compressed file that still has to write to this one, and ends it
    _change: FileChange | None = None  # in a transaction

    def __init__(self, fs: Any, path: ObjectPath, mode: str, block_size: int, outlet: Writer, autocommit: bool) -> None:
        super().__init__(fs, path, mode, block_size)
        self.autocommit = autocommit
        self._path = path
        self._outlet = outlet
        self._ending = Ending(self, (fs._store.options.endpoint_url, self.path), outlet)
        self._wrapper_collected = False
        self._ended = False

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._wrapper_collected = False
        if kind is not None and not issubclass(kind, SystemExit | GeneratorExit):
            self.discard()
            return
        try:
            self.close()  # which can tell whether those two are failures
        except BaseException:
            self.discard()
            raise

    # Python swallows a signal that lands in a finaliser. So this one is looked up on each file, and once the file has
    # ended it is a function of C's that does nothing.
    __del__: Any = property(attrgetter("_finalise"))

    def _finalise(self) -> None:
        if self._ended or not (ending := self._ending).is_pending:
            return
        if self._may_be_half_dumped() and ending.watch.is_released_by_c_dump():
            ending.dropped = True
        if self._change and self._change.kept is None and not ending.is_failing():
            self._change.kept = self
        else:
            self._last = ending.after_collection(self._unpublished())

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"{self!r} cannot be pickled: only one process can finish a write")

    @property
    def generation(self) -> str | None:
        """The last one that this file published or started from."""
        return str(info.generation) if (info := self._outlet.info) else None

    def info(self) -> Info:
        if info := self._outlet.info:
            return as_info(info)
        return {"name": self.path, "size": 0 if self.closed else self.tell(), "type": "file"}

    def writable(self) -> bool:
        return True

    def writelines(self, lines: Iterable[Any], /) -> None:
        # In Python, so that the traceback of an error holds the file, and shows that it failed.
        super().writelines(lines)

    def sync(self) -> None:
        """Publish everything written so far, and wait. After a failure it can be called again."""
        self._check_usable()
        if self.autocommit:
            self._outlet.sync()

    def close(self) -> None:
        if self._wrapper_collected:
            self._wrapper_collected = False
        elif not (self.closed or self._outer):
            if self._ending.is_failing():
                self.discard()
            elif self.autocommit:
                self.commit()
            elif self._change:
                self._change.kept = self
            self.closed = True

    def commit(self) -> None:
        """Close and publish. With `autocommit=False`, as in a transaction, nothing else publishes."""
        if outer := self._take_outer():
            outer.commit()
        try:
            if self._is_ours():
                self._ending.publish()
        except Exception:
            self.discard()
            raise
        self._end()  # not after an interrupt, so that the call can be made again

    def discard(self) -> None:
        """Close, and drop what has not been flushed for publication."""
        if outer := self._take_outer():
            outer.discard()
        self._ending.dropped = True
        if self._is_ours():
            self._outlet.discard()
        self._end()

    def _unpublished(self) -> int:
        """How many bytes `discard` would drop."""
        raise NotImplementedError

    def _may_be_half_dumped(self) -> bool:
        """Whether what was written could not be all that a `dump` function writes."""
        return not self._unpublished()

    def _take_outer(self) -> PublishingFile | None:
        outer, self._outer = self._outer, None
        return outer

    def _is_ours(self) -> bool:
        return not self._ended and self._ending.pid == os.getpid()  # a forked child leaves the write to its parent

    def _end(self) -> None:
        self._ending.forget()
        self.closed = self._ended = True
        self._change = None
        vars(self)["_finalise"] = int

    def _may_flush(self) -> bool:
        self._check_open()
        ending = self._ending
        if ending.pid != os.getpid() or ending.dropped or self._wrapper_collected:
            return False
        return self.autocommit and not ending.watch.fails_flush()

    def _finish_archive(self) -> bool:
        """Closing fsspec's zip filesystem only flushes the file that it opened. Returns whether this is that flush."""
        watch = self._ending.watch
        if not (isinstance(watch.owner, AbstractFileSystem) and watch.is_closing_owner()):
            return False
        if self._ending.is_failing():
            self.discard()
        else:
            self.sync()
        return True

    def _check_usable(self) -> None:
        self._check_open()
        if self._ending.pid != os.getpid():
            raise failure(OSError, self.full_name, "The file was opened for writing by the parent process")
        if sys.exception() is not None:
            self._ending.watch.note_write()

    def _dealloc_warn(self, wrapper: object) -> None:
        """`io`'s wrappers call this when they are collected, before they flush and close us unasked."""
        self._wrapper_collected = True
