"""Resume files, by which a large transfer that was interrupted goes on from the bytes already moved.

This is a stored format (docs/internals/formats.md). A file holds JSON lines: a header, then the journal's records.
"""

from __future__ import annotations

import glob
import hashlib
import io
import json
import logging
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from stitchfs import text
from stitchfs.ops.local_files import is_partial
from stitchfs.runtime import system
from stitchfs.runtime.futures import Cancelled, shielded

logger = logging.getLogger("stitchfs")

VERSION = 1
WORTH_RESUMING = 16 * 2**20
_LIFETIME = 7 * 86400  # that of an upload session
_SUFFIX = f".v{VERSION}.jsonl"

Record = dict[str, Any]
# The types in each kind of line. Any other line is taken for damage.
_LINES: list[dict[str, Any]] = [
    {"version": int, "transfer": list, "source": dict, "partial": str | None},
    {"start": int, "end": int},
    {"start": int, "size": int, "part": str},
    {"session": str},
    {"began": float},
]
Undo = Callable[[list[Record]], Awaitable[None]]


def default_folder() -> str:
    return os.path.join(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "stitchfs", "resume")


class ResumeFile:
    """A `Journal`. Whoever holds it holds its lock, which the system frees if the process is killed."""

    def __init__(self, path: str, descriptor: int) -> None:
        self._path = path
        self._descriptor = descriptor
        with open(descriptor, "rb", closefd=False) as file:
            lines = _records(file)
        self.header: Record = lines[0] if lines else {}
        self.records = lines[1:]

    @classmethod
    def lock(cls, path: str) -> ResumeFile | None:
        """`None` if another run has it."""
        descriptor = system.open_file(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        with suppress(BlockingIOError, FileNotFoundError):
            system.try_lock(descriptor)
            if os.path.samestat(os.fstat(descriptor), os.stat(path)):  # or its last holder has just removed it
                return cls(path, descriptor)
        os.close(descriptor)
        return None

    @property
    def has_partial(self) -> bool:
        return is_partial(os.path.basename(self.header.get("partial") or ""))

    @property
    def partial(self) -> str:
        return str(self.header["partial"])

    def record(self, **facts: Any) -> None:
        # The line break comes first, so that a line cut short by a kill spoils no other.
        with suppress(OSError):  # a full disk here costs only the chance to resume
            os.write(self._descriptor, b"\n" + json.dumps(facts).encode())

    def restart(self, header: Record) -> None:
        os.ftruncate(self._descriptor, 0)
        self.header, self.records = header, []
        self.record(**header)

    def remove_partial(self) -> None:
        if self.has_partial:
            with suppress(OSError):
                os.unlink(self.partial)

    async def undo(self, undo: Undo | None) -> None:
        """Remove what the records stand for."""
        self.remove_partial()
        if undo and self.records and not self.has_partial:
            with suppress(OSError), shielded():
                await undo(self.records)

    def close(self, *, keep: bool) -> None:
        if keep:
            os.close(self._descriptor)
        else:
            system.remove_and_close(self._path, self._descriptor)


class Journals:
    """The resume files of one user. A transfer is named by its source and destination, in full."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self.any_kept = False  # by this run, for the next
        self._left: set[str] = set()  # by earlier runs
        with suppress(OSError):
            for entry in [entry for entry in os.scandir(folder) if entry.name.endswith(_SUFFIX)]:
                if entry.stat().st_mtime > time.time() - _LIFETIME:
                    self._left.add(entry.path)
                else:
                    _discard(entry.path)

    @property
    def any_left(self) -> bool:
        return bool(self._left)

    @asynccontextmanager
    async def open(
        self, transfer: list[str], source: Record, *, partial: str | None = None, undo: Undo | None = None
    ) -> AsyncIterator[ResumeFile | None]:
        """`source` tells one state of the source from another. Gives `None` if the transfer must do without."""
        if (file := self._lock(transfer)) is None:
            yield None
            return
        keep = False
        try:
            if file.header.get("source") != source or file.has_partial != bool(partial):
                await file.undo(undo)
                file.restart({"version": VERSION, "transfer": transfer, "source": source, "partial": partial})
            yield file
        except (KeyboardInterrupt, Cancelled, TimeoutError, GeneratorExit):
            keep = self.any_kept = True
            raise
        except BaseException:
            await file.undo(undo)
            raise
        finally:
            file.close(keep=keep)

    async def discard(self, transfer: list[str], undo: Undo | None = None) -> None:
        """Remove what an earlier run left of a transfer that no longer needs it."""
        if (path := self._path(transfer)) in self._left and (file := ResumeFile.lock(path)):
            await file.undo(undo)
            file.close(keep=False)

    def resumable_partials(self, is_superseded: Callable[[str, str], bool]) -> set[str]:
        """The base names of the partial downloads that a rerun would go on from.

        First, a download is discarded if it is not running and `is_superseded(source, destination)`.
        """
        names = set()
        for path in glob.glob(os.path.join(glob.escape(self._folder), "*" + _SUFFIX)):
            with suppress(OSError, KeyError, TypeError, ValueError):
                with open(path, "rb") as file:  # Windows removes no file that is open
                    header, *_ = _records(file)
                name, (_, source, destination) = os.path.basename(header["partial"]), header["transfer"]
                names.add(name)
                if is_superseded(source, destination):
                    _discard(path)
        return names

    def _lock(self, transfer: list[str]) -> ResumeFile | None:
        try:
            os.makedirs(self._folder, 0o700, exist_ok=True)
            return ResumeFile.lock(self._path(transfer))
        except OSError as error:
            logger.warning("If interrupted, this transfer will start again: %s: %s", self._folder, error.strerror)
            return None

    def _path(self, transfer: list[str]) -> str:
        return os.path.join(self._folder, hashlib.sha256(json.dumps(transfer).encode()).hexdigest()[:32] + _SUFFIX)


def _discard(path: str) -> None:
    if file := ResumeFile.lock(path):
        file.remove_partial()
        file.close(keep=False)


def _records(file: io.BufferedReader) -> list[Record]:
    """Without the lines that are damaged."""
    with text.decoded(file, errors="replace") as lines:
        return [record for line in lines if (record := _parsed(line))]


def _parsed(line: str) -> Record | None:
    with suppress(ValueError, AttributeError):
        record: Record = json.loads(line)
        if any(all(isinstance(record.get(key), kind) for key, kind in types.items()) for types in _LINES):
            return record
    return None
