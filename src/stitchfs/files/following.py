"""A followed file as text, with a cursor at the text that has been read."""

from __future__ import annotations

import io
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from stitchfs.files.random_access import RandomAccessFile

_Text = TypeVar("_Text", str, list[str])

# What Python's codecs say when the bytes end in the middle of a character.
_HALF_A_CHARACTER = ("unexpected end of data", "truncated data", "incomplete multibyte sequence")


class FollowedText(io.TextIOWrapper):
    """A read that fails consumes nothing. A last line that ends in half a character is given once the rest is there."""

    _cursor_at_close: str | None = None

    def __init__(self, file: RandomAccessFile, **text_options: Any) -> None:
        super().__init__(file, **text_options)
        self._file = file
        self.seek(file.tell())  # a cursor's position is what `tell` gave, which can hold the decoder's state too

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        return self._all_or_nothing(super().readline, size) or ""

    def readlines(self, hint: int = -1, /) -> list[str]:  # type: ignore[override]
        return self._all_or_nothing(super().readlines, hint) or []

    def read(self, size: int | None = -1, /) -> str:
        if (text := self._all_or_nothing(super().read, size)) is not None:
            return text
        return "".join(self.readlines()) if size is None or size < 0 else self.readline(size)

    def __next__(self) -> str:  # type: ignore[override]
        """The inherited one turns `tell` off."""
        if not (line := self.readline()):
            raise StopIteration
        return line

    @property
    def cursor(self) -> str:
        """A short text from which `fs.open(path, "r", follow=True, cursor=text)` goes on, in any process."""
        return self._cursor_at_close or self._file._cursor_at(self.tell())

    def close(self) -> None:
        with suppress(ValueError):  # it is closed already
            self._cursor_at_close = self.cursor
        super().close()

    def _all_or_nothing(self, read: Callable[[Any], _Text], size: int | None) -> _Text | None:
        """`None` if it ends in half a character. By itself, `TextIOWrapper` drops what a failed read had decoded."""
        start = self.tell()
        try:
            return read(size)
        except BaseException as error:
            self.seek(start)
            if isinstance(error, UnicodeDecodeError) and error.reason in _HALF_A_CHARACTER:
                return None
            raise
