"""The file that `open` returns for the modes with a `+`."""

from __future__ import annotations

import io
import os
from typing import Any

from stitchfs.files.base import seek_target
from stitchfs.files.publishing import Blocking, PublishingFile
from stitchfs.http.payload import FileSpan, byte_view
from stitchfs.ops.write.updates import Staging
from stitchfs.paths import ObjectPath
from stitchfs.runtime import system
from stitchfs.runtime.system import in_temporary_folder


class UpdatableFile(PublishingFile):
    """A local copy that can be read, written, sought and truncated.

    `sync` and `close` upload all of it, or raise `ConflictError` if the object has changed meanwhile.
    """

    def __init__(
        self, fs: Any, path: ObjectPath, mode: str, block_size: int, staging: Staging, *, autocommit: bool
    ) -> None:
        super().__init__(fs, path, mode, block_size, Blocking(staging), autocommit)
        self._staging = staging
        # Positional I/O only: a forked child shares the descriptor's own offset.
        self._descriptor = staging.file.fileno()
        self._appending = mode.startswith("a")
        self._position = self.size if self._appending else 0

    @property
    def size(self) -> int:
        self._check_open()
        return os.fstat(self._descriptor).st_size

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        self._check_open()
        return self._position

    def seek(self, loc: int, whence: int = io.SEEK_SET) -> int:
        self._position = seek_target(loc, whence, self.tell(), lambda: self.size)
        return self._position

    def read(self, length: int | None = -1) -> bytes:
        end = self.size if length is None or length < 0 else min(self._position + length, self.size)
        data = b"".join(FileSpan(self._descriptor, self.full_name, self._position, end).chunks())
        self._position += len(data)
        return data

    def read1(self, size: int | None = -1, /) -> bytes:
        return self.read(size)

    def peek(self, size: int = 0, /) -> bytes:
        return system.read_at(self._descriptor, max(size, io.DEFAULT_BUFFER_SIZE), self.tell())

    def write(self, data: Any, /) -> int:
        self._check_usable()
        if flat := byte_view(data):
            start = self.size if self._appending else self._position
            self._staging.changed = True
            self._staging.target.write(start, flat)
            self._position = start + len(flat)
        return len(flat)

    def truncate(self, size: int | None = None, /) -> int:
        self._check_usable()
        size = self._position if size is None else size
        if size != self.size:
            with in_temporary_folder():
                os.ftruncate(self._descriptor, size)
            self._staging.changed = True
        return size

    def flush(self, force: bool = False) -> None:
        """Publishes only with `force`: the formats that update in place flush while they are inconsistent."""
        self._check_open()
        if force:
            self.sync()
        else:
            self._finish_archive()

    def _unpublished(self) -> int:
        return os.fstat(self._descriptor).st_size if self._staging.changed else 0
