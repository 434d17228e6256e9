"""Text and compression around a file that writes, without hiding an exception from it."""

from __future__ import annotations

import io
from collections.abc import Callable
from contextlib import suppress
from types import TracebackType
from typing import Any

from stitchfs.files.publishing import PublishingFile


class CompressedFile(io.BufferedIOBase):
    """Python's codecs do not close the file beneath them, so on their own they would publish nothing."""

    def __init__(self, file: PublishingFile, codec: Callable[..., Any]) -> None:
        self._file = file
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
        self._gate.shut = True  # the file beneath is collected next, and drops what it holds

    @property
    def closed(self) -> bool:
        return self._file.closed

    def writable(self) -> bool:
        return True

    def write(self, data: Any, /) -> int:
        return int(self._codec.write(data))

    def tell(self) -> int:
        return int(self._codec.tell())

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

    def __init__(self, file: PublishingFile | CompressedFile, **text_options: Any) -> None:
        self._file = file
        super().__init__(file, write_through=True, **text_options)  # type: ignore[arg-type]

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._file.__exit__(kind, error, traceback)

    def __del__(self) -> None:
        """Being collected is not being closed."""

    def __getattr__(self, name: str) -> Any:
        if name in ("sync", "commit", "discard", "mode"):
            return getattr(self._file, name)
        raise AttributeError(name)

    def tell(self) -> int:
        # The wrapper's own would flush, and so publish.
        return super().tell() if self.readable() else self._file.tell()

    def close(self) -> None:
        self._file.close()
