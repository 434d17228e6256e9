"""The progress display of a terminal. Importing this imports Rich."""

from __future__ import annotations

import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from stitchfs.cli import output
from stitchfs.transfer.plan.steps import Copy, Result
from stitchfs.transfer.run.runner import Watcher

_REFRESHES = 8  # a second
_RATE_OVER = 5  # seconds
_BAR = 30
_MARGIN = 3  # for the `^C` that the terminal echoes: if that wrapped, the line could not be erased


class Display(Watcher):
    wants_totals = True

    def __init__(self) -> None:
        self._console = Console(stderr=True, soft_wrap=True)
        self._lock = threading.Lock()
        self._files = self._size = 0  # planned
        self._complete = False
        self._files_done = self._size_done = 0
        self._late_size = 0  # of files whose size only their transfer showed
        self._samples: deque[tuple[float, int, int]] = deque(maxlen=_REFRESHES * _RATE_OVER)

    @contextmanager
    def shown(self) -> Iterator[None]:
        """Meanwhile, messages appear above it."""
        live = Live(
            console=self._console,
            get_renderable=self._render,
            refresh_per_second=_REFRESHES,
            transient=True,
            redirect_stdout=sys.stdout.isatty(),  # for the differences that `check` finds
        )
        with live:
            yield

    def planned(self, files: int, size: int, complete: bool) -> None:
        self._files, self._size, self._complete = files, size, complete

    @contextmanager
    def watch(self, step: Copy) -> Iterator[_File]:
        file = _File(self, step.item.size)
        yield file
        file.relative_update(max(0, (file.size or 0) - file.done))  # what failed is no longer waited for
        self.advance(files=not step.item.is_folder)

    def done_elsewhere(self, step: Copy, result: Result) -> None:
        size = result.size if step.item.size is None else step.item.size
        self.advance(files=not step.item.is_folder, size=size, late=size - (step.item.size or 0))

    def advance(self, *, files: int = 0, size: int = 0, late: int = 0) -> None:
        with self._lock:
            self._files_done += files
            self._size_done += size
            self._late_size += late

    def _render(self) -> Table:
        now, files, size, total = time.monotonic(), self._files_done, self._size_done, self._size + self._late_size
        self._samples.append((now, size, files))
        then, size_then, files_then = self._samples[0]
        seconds = max(now - then, 0.001)
        known = self._complete and size <= total and total > 0
        # Small files go at so many a second and large ones at so many bytes, so the slower estimate is the truer.
        paces = [(total - size, size - size_then), (self._files - files, files - files_then)]
        left = max((rest / done * seconds for rest, done in paces if done > 0), default=None)
        more = "" if self._complete else "+"
        figures = [
            f"{output.size(size)} of {output.size(total)}{more}" if total >= size else output.size(size),
            f"{files:,} of {output.counted(self._files, 'file') if self._complete else f'{self._files:,}+ files'}",
            f"{output.size((size - size_then) / seconds)}/s",
            *([f"{timedelta(seconds=round(left))} left"] if known and left is not None else []),
        ]
        width = self._console.width - _MARGIN
        while len(figures) > 1 and len("  ".join(figures)) > width:
            del figures[min(2, len(figures) - 1)]
        text = "  ".join(figures)
        bar = min(_BAR, width - len(text) - 2)
        row = Table.grid(padding=(0, 2))
        row.add_row(*([ProgressBar(total if known else None, size, width=bar)] if bar > 3 else []), text)
        return row


class _File:
    def __init__(self, display: Display, size: int | None) -> None:
        self._display = display
        self.size = size
        self.done = 0

    def set_size(self, size: int | None) -> None:
        self._display.advance(late=(size or 0) - (self.size or 0))
        self.size = size

    def relative_update(self, inc: int) -> None:
        self.done += inc
        self._display.advance(size=inc)
