"""How a file that writes comes to its end: it publishes only if it is closed on purpose."""

from __future__ import annotations

import os
from types import TracebackType
from typing import Any, NoReturn, Protocol

from stitchfs.errors import failure
from stitchfs.files import callers, unclosed
from stitchfs.files.base import ObjectFile
from stitchfs.files.info import Info, as_info
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.paths import ObjectPath


class Writer(Protocol):
    @property
    def info(self) -> ObjectInfo | None: ...

    def sync(self) -> None: ...

    def close(self) -> None:
        """Publish the rest, and let go of everything even if that fails."""

    def discard(self) -> None: ...


class PublishingFile(ObjectFile):
    _publishes_unclosed = False
    _ended = True  # published or dropped. A file in a transaction is closed before it ends.

    # Held by the class, since a module's globals may be gone when a file is collected at exit.
    _publish_collected, _drop_collected = staticmethod(unclosed.publish), staticmethod(unclosed.drop)

    def __init__(self, fs: Any, path: ObjectPath, mode: str, block_size: int, outlet: Writer, autocommit: bool) -> None:
        super().__init__(fs, path, mode, block_size)
        self.autocommit = autocommit
        self._outlet = outlet
        self._pid = os.getpid()
        self._wrapper_collected = False
        self._ended = False

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if kind is None:
            self.close()
        else:
            self.discard()

    def __del__(self) -> None:
        if self._ended or self._pid != os.getpid():
            return
        self.closed = self._ended = True
        if self._publishes_unclosed:
            self._publish_collected(self._outlet.close, repr(self))
        else:
            self._drop_collected(self._outlet.discard, repr(self), self._unpublished())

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

    def sync(self) -> None:
        """Publish everything written so far, and wait. After a failure it can be called again."""
        self._check_usable()
        if self.autocommit:
            self._outlet.sync()

    def close(self) -> None:
        if self._wrapper_collected:
            self._wrapper_collected = False
        elif not self.closed:
            self.closed = True
            if callers.closing_after_exception():
                self.discard()
            elif self.autocommit:
                self.commit()

    def commit(self) -> None:
        """Close and publish. With `autocommit=False`, as in a transaction, nothing else publishes."""
        if self._end():
            self._outlet.close()

    def discard(self) -> None:
        """Close, and drop what has not been flushed for publication."""
        if self._end():
            self._outlet.discard()

    def _publish_if_unclosed(self) -> None:
        self._publishes_unclosed = True
        unclosed.close_at_exit(self)

    def _unpublished(self) -> int:
        """How many bytes `discard` would drop."""
        raise NotImplementedError

    def _end(self) -> bool:
        ending = not self._ended and self._pid == os.getpid()  # a forked child leaves the write to its parent
        self.closed = self._ended = True
        return ending

    def _may_flush(self) -> bool:
        self._check_open()
        ours = self._pid == os.getpid()
        return ours and self.autocommit and not self._wrapper_collected and not callers.closing_after_exception()

    def _check_usable(self) -> None:
        self._check_open()
        if self._pid != os.getpid():
            raise failure(OSError, self.full_name, "The file was opened for writing by the parent process")

    def _dealloc_warn(self, wrapper: object) -> None:
        """`io`'s wrappers call this when they are collected, before they flush and close us unasked."""
        self._wrapper_collected = True
