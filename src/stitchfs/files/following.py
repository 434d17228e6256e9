"""A followed file as text, with a cursor at the text that has been read."""

from __future__ import annotations

import io
from contextlib import suppress
from typing import Any

from stitchfs.files.random_access import RandomAccessFile


class FollowedText(io.TextIOWrapper):
    _cursor_at_close: str | None = None

    def __init__(self, file: RandomAccessFile, **text_options: Any) -> None:
        super().__init__(file, **text_options)
        self._file = file
        self.seek(file.tell())  # a cursor's position is what `tell` gave, which can hold the decoder's state too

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
