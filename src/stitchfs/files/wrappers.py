"""Text and compression around a file, without hiding an exception from one that writes."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import TracebackType
from typing import Any

from fsspec.compression import compr

from stitchfs.files import callers
from stitchfs.files.base import read_lines
from stitchfs.files.publishing import PublishingFile
from stitchfs.files.random_access import RandomAccessFile
from stitchfs.files.writable import WritableFile
from stitchfs.gcs.resources import ObjectInfo


class CompressedFile(PublishingFile):
    """Python's codecs do not close the file beneath them, so on their own they would publish nothing."""

    def __init__(self, file: PublishingFile, codec: Callable[..., Any]) -> None:
        self._start = self._position = file.tell()  # not 0 after earlier text, when ours needs no byte order mark
        self._text_probe = callers.TextProbe()
        self._encoder = _Encoder(file, codec)
        super().__init__(file.fs, file._path, file.mode, file.blocksize, self._encoder, file.autocommit)
        self.name = file.name
        self._ending.publishes = file._ending.publishes
        file._ending.forget()  # this file ends it
        if not file.autocommit:  # a transaction may know only the file beneath
            file._outer = self

    def writable(self) -> bool:
        self._text_probe.note_writable()
        return True

    def write(self, data: Any, /) -> int:
        self._check_usable()
        self._encoder.codec.write(data)
        self._position += (size := memoryview(data).nbytes)
        return size

    def seekable(self) -> bool:
        return self._text_probe.is_wrapping()

    def tell(self) -> int:
        return self._position

    def flush(self) -> None:
        """Publishes nothing: half a member, left by a crash or split by another writer, would spoil the rest."""

    def sync(self) -> None:
        self._encoder.sync()

    def _unpublished(self) -> int:
        return self._position - self._start


class _Encoder:
    """The `Writer` of a compressed file: a codec, and the file that it writes to."""

    def __init__(self, file: PublishingFile, codec: Callable[..., Any]) -> None:
        self._file = file
        self._gate = _Gate(file)
        self.codec = codec(self._gate, mode="w")  # appending to a compressed file starts a new member

    @property
    def info(self) -> ObjectInfo | None:
        return self._file._outlet.info

    def sync(self) -> None:
        raise io.UnsupportedOperation("A compressed file is whole, and so is published, only when it is closed")

    def close(self) -> None:
        try:
            self.codec.close()
        except BaseException:
            self.discard()
            raise
        self._file.commit()

    def discard(self) -> None:
        self._gate.shut = True
        with suppress(Exception):
            self.codec.close()
        self._file.discard()


class _FsspecCodec:
    """An entry of fsspec's table of codecs that gives a `CompressedFile` for our files, and is unchanged for others."""

    def __init__(self, codec: Callable[..., Any]) -> None:
        self._codec = codec

    def __call__(self, file: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(file, WritableFile) and not args and kwargs.keys() == {"mode"}:
            return CompressedFile(file, self._codec)
        return self._codec(file, *args, **kwargs)


def adopt_codec(name: str) -> None:
    """`fsspec.open` applies a codec itself. A bare one leaves our file open, and misplaces byte order marks."""
    if name in compr and not isinstance(compr[name], _FsspecCodec):
        compr[name] = _FsspecCodec(compr[name])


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

    def __init__(self, file: PublishingFile, mode: str, **text_options: Any) -> None:
        self._file = file
        self.mode = mode  # type: ignore[misc]
        super().__init__(file, write_through=True, **text_options)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._file.__exit__(kind, error, traceback)

    __del__: Any = int  # it does nothing: the file beneath is collected next, and decides how to end

    # These two are in Python so that the traceback of an error holds the file, and shows that it failed.
    def write(self, text: str, /) -> int:
        return super().write(text)

    def writelines(self, lines: Iterable[str], /) -> None:  # type: ignore[override]
        super().writelines(lines)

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
