"""The file that `open` returns for the modes `wb`, `xb` and `ab`."""

from __future__ import annotations

import io
from collections.abc import Mapping
from typing import Any

from stitchfs.files import callers
from stitchfs.files.base import seek_target
from stitchfs.files.info import Info
from stitchfs.files.marker import MarkerWriter
from stitchfs.files.publishing import Blocking, PublishingFile
from stitchfs.http.payload import byte_view
from stitchfs.ops.append.writer import Writer
from stitchfs.options.writing import custom_metadata, fixed_fields
from stitchfs.paths import ObjectPath
from stitchfs.runtime.tasks import block_on

_PICKLE_START, _PICKLE_STOP = b"\x80."


class WritableFile(PublishingFile):
    """Readers see a publication whole or not at all.

    `sync` and `close` publish, and `flush` follows `flush_interval`. An exception that leaves the
    `with` block, and `discard`, drop what was not flushed for publication.
    """

    def __init__(
        self,
        fs: Any,
        path: ObjectPath,
        mode: str,
        block_size: int,
        writer: Writer | MarkerWriter,
        *,
        autocommit: bool,
        flush_interval: float | None,
    ) -> None:
        super().__init__(fs, path, mode, block_size, Blocking(writer), autocommit)
        self.flush_interval = flush_interval
        self._writer = writer
        self._assigned: Info = {}
        self._text_probe = callers.TextProbe()
        self._position = self._flushed = writer.start
        self._first_and_last: tuple[int, ...] = ()  # of the bytes that were written

    @property
    def metadata(self) -> dict[str, str]:
        return dict((self.info() | self._assigned).get("metadata", {}))

    @metadata.setter
    def metadata(self, value: Mapping[str, str] | None) -> None:
        self._assign(
            {"metadata": {key: text for key, text in custom_metadata(value or {}).items() if text is not None}}
        )

    @property
    def content_type(self) -> str | None:
        return (self.info() | self._assigned).get("contentType")

    @content_type.setter
    def content_type(self, value: str) -> None:
        self._assign(fixed_fields({"content_type": value or "application/octet-stream"}))

    def write(self, data: Any, /) -> int:
        self._check_usable()
        flat = data if type(data) is bytes else byte_view(data)
        if not self._writer.offer(flat):
            block_on(self._writer.write(flat))
        self._position += len(flat)
        if flat:
            self._first_and_last = (self._first_and_last or flat)[0], flat[-1]
        return len(flat)

    def flush(self, force: bool = False) -> None:
        """With `flush_interval` None, do nothing; with 0, publish and wait; else publish in the background.

        `force`, as fsspec's files call it, means `sync`.
        """
        self._check_open()
        if force:
            self.sync()
        elif not self._finish_archive() and self.flush_interval is not None and self._may_flush():
            block_on(self._writer.flush(self.flush_interval))
            self._flushed = self._position

    def sync(self) -> None:
        super().sync()
        if self.autocommit:
            self._flushed = self._position

    def tell(self) -> int:
        """The size at opening, plus what this file has written. Other writers' appends do not count."""
        self._check_open()
        return self._position

    def writable(self) -> bool:
        self._text_probe.note_writable()
        return True

    def seekable(self) -> bool:
        return self.mode == "ab" or self._text_probe.is_wrapping()

    def seek(self, loc: int, whence: int = io.SEEK_SET) -> int:
        if self.seekable() and seek_target(loc, whence, self.tell(), self.tell) == self._position:
            return self._position
        raise io.UnsupportedOperation(f"{self!r} writes only at its end; the modes 'w+b' and 'r+b' can seek")

    def _assign(self, fields: Info) -> None:
        self._check_usable()
        if isinstance(self._writer, MarkerWriter) or not self._writer.set_fields(fields):
            cause = "only a new file's fields can be assigned, before its upload begins: pass them to open()"
            raise io.UnsupportedOperation(f"{self!r}: {cause}")
        self._assigned |= fields

    def _unpublished(self) -> int:
        return self._position - self._flushed

    def _may_be_half_dumped(self) -> bool:
        ends = self._first_and_last
        return not ends or (ends[0] == _PICKLE_START and ends[1] != _PICKLE_STOP)
