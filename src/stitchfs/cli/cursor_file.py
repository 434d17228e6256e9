"""`tail --cursor-file`: the whole lines that are new since the last run."""

import sys
import time
from contextlib import closing

from stitchfs import text
from stitchfs.cli import output
from stitchfs.cli.reading import blocks
from stitchfs.errors import ObjectChangedError, failure
from stitchfs.files.random_access import open_file
from stitchfs.ops import local_files
from stitchfs.ops.read.following import Cursor
from stitchfs.ops.store import Store
from stitchfs.paths import ObjectPath
from stitchfs.runtime import system

_LONGEST_FILE = 4096


class CursorFile:
    """Lines are printed before the cursor is saved, so a kill between the two repeats some, and loses none."""

    def __init__(self, name: str, path: ObjectPath) -> None:
        self._name = name
        self._path = path
        self._saved = self._load()

    def print_new_lines(self, store: Store, interval: float | None, *, retry: bool) -> None:
        """With an interval, go on for ever. With `retry`, also through a log that is missing or replaced."""
        while True:
            try:
                return self._print_from_cursor(store, interval)
            except ObjectChangedError as error:
                if not retry:
                    cause = f"{error.strerror}. To read it from its start, remove {self._name!r}"
                    raise failure(ObjectChangedError, self._path, cause) from None
                output.say(f"warning: {self._path} was replaced; following it from its start")
                self._saved = None
            except FileNotFoundError as error:
                if not retry or error.filename != str(self._path):
                    raise
                time.sleep(interval or 0)

    def _print_from_cursor(self, store: Store, interval: float | None) -> None:
        with closing(open_file(store, self._path, follow=True, cursor=self._saved)) as reader:
            printed, unfinished = self._saved.position if self._saved else 0, bytearray()
            end = None if interval else reader.snapshot.size  # or a busy log would never let it end
            self._save(Cursor.of(reader.snapshot, printed))  # so that it fails before it prints, if it cannot save
            while True:
                for data in blocks(reader, printed + len(unfinished), end):
                    unfinished += data
                    if size := unfinished.rfind(b"\n", -len(data)) + 1:
                        sys.stdout.buffer.write(unfinished[:size])
                        sys.stdout.buffer.flush()
                        del unfinished[:size]
                        self._save(Cursor.of(reader.snapshot, printed := printed + size))
                if interval is None:
                    return
                time.sleep(interval)

    def _load(self) -> Cursor | None:
        """`None` on the first run. An empty file, as `mktemp` makes, is never one that was saved here."""
        try:
            with open(self._name, "rb") as file:
                saved = text.decoded(file, errors="replace").read(_LONGEST_FILE)
            return Cursor.parse(saved, self._path, binary=True) if saved else None
        except FileNotFoundError:
            return None
        except ValueError as error:
            raise ValueError(f"{self._name!r}: {error}") from None

    def _save(self, cursor: Cursor) -> None:
        if cursor != self._saved:
            with local_files.replacing(self._name, local_files.RenameOptions(durable=True)) as descriptor:
                system.write_at(descriptor, f"{cursor.text(self._path)}\n".encode(), 0)
            self._saved = cursor
