"""Text and compression around a file, without hiding an exception from one that writes."""

from __future__ import annotations

import io
from collections.abc import Callable
from contextlib import suppress
from types import TracebackType
from typing import Any

from stitchfs.files import callers
from stitchfs.files.base import read_lines
from stitchfs.files.publishing import PublishingFile
from stitchfs.files.random_access import RandomAccessFile


class CompressedFile(io.BufferedIOBase):
    """Python's codecs do not close the file beneath them, so on their own they would publish nothing."""

    def __init__(self, file: PublishingFile, codec: Callable[..., Any]) -> None:
        self.name, self.mode = file.name, file.mode
        self._file = file
        self._position = file.tell()  # not 0 if there is text before ours, which then needs no byte order mark
        self._gate = _Gate(file)
        self._codec = codec(self._gate, mode="w")  # appending to a compressed file starts a new member

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if kind is None:
            self.close()
        else:
            self.discard()

    def __del__(self) -> None:
        # The file beneath is collected next, and publishes or drops what it holds.
        if self._file._publishes_unclosed and not self.closed:
            self._codec.close()
        self._gate.shut = True

    @property
    def closed(self) -> bool:
        return self._file.closed

    def writable(self) -> bool:
        return True

    def write(self, data: Any, /) -> int:
        self._codec.write(data)
        self._position += (size := memoryview(data).nbytes)
        return size

    def seekable(self) -> bool:
        return callers.wrapping_in_text()

    def tell(self) -> int:
        return self._position

    def flush(self) -> None:
        """Publishes nothing: half a member, left by a crash or split by another writer, would spoil the rest."""

    def sync(self) -> None:
        raise io.UnsupportedOperation("A compressed file is whole, and so is published, only when it is closed")

    def close(self) -> None:
        if not self.closed:
            with self._file:
                self._codec.close()

    def commit(self) -> None:
        self.close()
        self._file.commit()

    def discard(self) -> None:
        self._gate.shut = True
        with suppress(Exception):
            self._codec.close()
        self._file.discard()


class _Gate(io.RawIOBase):
    """The file as a codec sees it: it can be written to, but not flushed or closed."""

    def __init__(self, file: PublishingFile) -> None:
        self.shut = False
        self._file = file

    def writable(self) -> bool:
        return True

    def write(self, data: Any, /) -> int:
        return memoryview(data).nbytes if self.shut else self._file.write(data)

    def tell(self) -> int:
        return self._file.tell()

    def close(self) -> None:
        pass


class TextFile(io.TextIOWrapper):
    """It holds back no text, so the file beneath decides what is published and what is dropped."""

    def __init__(self, file: PublishingFile | CompressedFile, mode: str, **text_options: Any) -> None:
        self._file = file
        self.mode = mode  # type: ignore[misc]
        super().__init__(file, write_through=True, **text_options)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._file.__exit__(kind, error, traceback)

    def __del__(self) -> None:
        """Being collected is not being closed."""

    def sync(self) -> None:
        self._file.sync()

    def commit(self) -> None:
        self._file.commit()

    def discard(self) -> None:
        self._file.discard()

    def seekable(self) -> bool:
        return self._file.seekable()

    def tell(self) -> int:
        # The wrapper's own would flush, and so publish.
        return super().tell() if self.readable() else self._file.tell()

    def close(self) -> None:
        self._file.close()


class DecodedText(io.TextIOWrapper):
    """The text of a gzip-encoded object. No call gathers more than `limit` characters, however long a line is."""

    def __init__(self, file: RandomAccessFile, limit: int, **text_options: Any) -> None:
        super().__init__(file, **text_options)
        self._check_held = file._check_held
        self._limit = limit

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        line = super().readline(size if 0 <= size <= self._limit else self._limit + 1)
        self._check_held(len(line))
        return line

    def readlines(self, hint: int = -1, /) -> list[str]:  # type: ignore[override]
        return read_lines(iter(self.readline, ""), hint, self._check_held)


class NamedText(io.TextIOWrapper):
    """Text over a codec, since most codecs have no `name` to pass on."""

    name = ""
