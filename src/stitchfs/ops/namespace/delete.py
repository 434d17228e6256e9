"""Deleting many objects, in parallel batches fed straight from a listing."""

from __future__ import annotations

import errno
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from datetime import timedelta
from itertools import islice

from stitchfs.errors import ConflictError, failure
from stitchfs.gcs.bucket import MAX_BATCH_SIZE, Deletion
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.ops.namespace import directories, tree
from stitchfs.ops.namespace.tree import Directory, Entry
from stitchfs.ops.store import Store
from stitchfs.ops.write import deleting, sweeping, temporaries
from stitchfs.paths import ObjectPath
from stitchfs.runtime.tasks import as_completed, block_on
from stitchfs.runtime.threads import on_threads

Outcome = tuple[ObjectPath, OSError | None]


def remove(store: Store, entries: Iterable[Entry | ObjectPath]) -> Generator[Outcome, None, None]:
    """Delete each, and report each. One failure stops nothing.

    What was listed is deleted only if it is still the generation that was listed, and counts as deleted if
    it has gone. A `Directory` loses its markers and, last of all, its folder. A bucket itself always stays.
    """
    folders: list[Directory] = []

    def deletions() -> Iterator[Deletion]:
        for entry in entries:
            if isinstance(entry, ObjectPath):
                yield Deletion(entry)
            elif isinstance(entry, ObjectInfo):
                yield Deletion(entry.path, entry.generation)
            else:
                if entry.key and (entry.managed or store.has_folders(entry.path.bucket)):
                    folders.append(entry)
                yield from (Deletion(marker.path, marker.generation) for marker in entry.markers)

    async def send(some: list[Deletion]) -> list[Outcome]:
        try:
            errors = await deleting.delete_batch(store, some)
        finally:
            for deletion in some:
                store.forget(deletion.path)
        return [(deletion.path, _explained(deletion, error)) for deletion, error in zip(some, errors, strict=True)]

    pending = deletions()
    batches = iter(lambda: list(islice(pending, MAX_BATCH_SIZE)), [])
    with closing(as_completed(send, batches, store.options.concurrency)) as results:
        for outcomes in results:
            yield from outcomes
    yield from _remove_folders(store, folders)


def remove_names(store: Store, names: Sequence[ObjectPath]) -> Iterator[Outcome]:
    """Delete files without looking first. A name that proves to be a directory goes only if it is empty."""
    outcomes = list(remove(store, [name for name in names if name.could_be_file]))
    outcomes += [(name, tree.not_found(name)) for name in names if not name.could_be_file]

    def as_directory(outcome: Outcome) -> Outcome:
        name, error = outcome
        with suppress(FileNotFoundError, PermissionError):
            if isinstance(error, FileNotFoundError) and tree.is_directory(store, name):
                return name, _remove_if_empty(store, name)
        return outcome

    yield from (outcome for outcome in outcomes if outcome[1] is None)
    failed = [outcome for outcome in outcomes if outcome[1]]
    yield from on_threads(as_directory, failed, store.options.jobs)


def _remove_if_empty(store: Store, directory: ObjectPath) -> OSError | None:
    refusal = failure(IsADirectoryError, directory, "Is a directory; a recursive rm removes what it holds")
    if not directory.key:
        return refusal
    try:
        directories.remove(store, directory)
    except OSError as error:
        return refusal if error.errno == errno.ENOTEMPTY else error
    return None


def sweep(store: Store, path: ObjectPath, older_than: timedelta) -> list[str]:
    """Delete stranded temporaries: this filesystem's in the bucket, and those of a `temp_prefix` at `path`."""
    own, named = store.options.temp_prefix, path.as_directory().key.removesuffix(temporaries.FOLDER)
    stranded: list[ObjectInfo] = []
    for prefix in dict.fromkeys([own, named or own]):
        stranded += block_on(sweeping.stranded(store, ObjectPath(path.bucket, prefix + temporaries.FOLDER), older_than))
    outcomes = list(remove(store, [info.pinned for info in stranded]))
    raise_first(outcome for outcome in outcomes if not isinstance(outcome[1], FileNotFoundError))
    return sorted(path.name for path, error in outcomes if error is None)


def raise_first(outcomes: Iterable[Outcome], done: str = "deleted") -> None:
    """Let everything be tried, then raise the first failure with the count of the others."""
    first, failures = None, 0
    for _, error in outcomes:
        first, failures = first or error, failures + (error is not None)
    if first:
        if failures > 1:
            first.add_note(f"{failures - 1} more could not be {done}")
        raise first


def replaced(path: ObjectPath) -> ConflictError:
    return failure(ConflictError, path, "The object was replaced after it was listed, so it stays")


def _explained(deletion: Deletion, error: OSError | None) -> OSError | None:
    if isinstance(error, ConflictError):
        return replaced(deletion.path)
    return None if isinstance(error, FileNotFoundError) and deletion.if_generation else error


def _remove_folders(store: Store, folders: list[Directory]) -> Iterator[Outcome]:
    def remove_one(folder: Directory) -> Outcome:
        try:
            directories.remove_folder(store, folder)
        except OSError as error:
            return folder.path, None if isinstance(error, FileNotFoundError) else error
        return folder.path, None

    for depth in sorted({folder.key.count("/") for folder in folders}, reverse=True):
        level = [folder for folder in folders if folder.key.count("/") == depth]
        yield from on_threads(remove_one, level, store.options.concurrency)
