"""Deleting many objects, in parallel batches fed straight from a listing."""

from __future__ import annotations

import errno
from collections.abc import AsyncIterable, Awaitable, Callable, Sequence
from contextlib import suppress
from datetime import timedelta

from stitchfs.errors import ConflictError, failure
from stitchfs.gcs.bucket import MAX_BATCH_SIZE, Deletion
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.ops.namespace import directories, tree
from stitchfs.ops.namespace.tree import Directory, Entry
from stitchfs.ops.store import Store
from stitchfs.ops.write import deleting, sweeping, temporaries
from stitchfs.paths import ObjectPath
from stitchfs.runtime.iterators import Items, chain, for_each, take
from stitchfs.runtime.tasks import gather

Report = Callable[[ObjectPath, OSError | None], Awaitable[object]]


class Failures:
    """Lets everything be tried before the first failure is raised."""

    def __init__(self) -> None:
        self._first: OSError | None = None
        self._count = 0

    def add(self, error: OSError | None) -> None:
        self._first, self._count = self._first or error, self._count + (error is not None)

    async def report(self, path: ObjectPath, error: OSError | None) -> None:
        self.add(error)

    def raise_first(self, done: str = "deleted") -> None:
        if self._first:
            if self._count > 1:
                self._first.add_note(f"{self._count - 1} more could not be {done}")
            raise self._first


async def remove(store: Store, entries: AsyncIterable[Entry | ObjectPath], report: Report) -> None:
    """Delete each, and report each. One failure stops nothing.

    What was listed is deleted only if it is still the generation that was listed, and counts as deleted if
    it has gone. A `Directory` loses its markers and, last of all, its folder. A bucket itself always stays.
    """
    folders: list[Directory] = []

    async def deletions() -> Items[Deletion]:
        async for entry in entries:
            if isinstance(entry, ObjectPath):
                yield Deletion(entry)
            elif isinstance(entry, ObjectInfo):
                yield Deletion(entry.path, entry.generation)
            else:
                if await is_real_folder(store, entry):
                    folders.append(entry)
                for marker in entry.markers:
                    yield Deletion(marker.path, marker.generation)

    async def batches(pending: Items[Deletion]) -> Items[list[Deletion]]:
        while batch := await take(pending, MAX_BATCH_SIZE):
            yield batch

    async def send(batch: list[Deletion]) -> None:
        try:
            errors = await deleting.delete_batch(store, batch)
        finally:
            for deletion in batch:
                store.forget(deletion.path)
        for deletion, error in zip(batch, errors, strict=True):
            await report(deletion.path, _explained(deletion, error))

    async def remove_folder(folder: Directory) -> None:
        try:
            with suppress(FileNotFoundError):
                await directories.remove_folder(store, folder)
        except OSError as error:
            await report(folder.path, error)
        else:
            await report(folder.path, None)

    await for_each(send, batches(deletions()), store.options.concurrency)
    for depth in sorted({folder.key.count("/") for folder in folders}, reverse=True):
        level = [folder for folder in folders if folder.key.count("/") == depth]
        await gather(remove_folder, level, store.options.concurrency)


async def is_real_folder(store: Store, directory: Directory) -> bool:
    """Whether it has to be deleted itself, apart from its markers."""
    return bool(directory.key) and (directory.managed or await store.has_folders(directory.path.bucket))


async def remove_names(store: Store, names: Sequence[ObjectPath], report: Report) -> None:
    """Delete files without looking first. A name that proves to be a directory goes only if it is empty."""
    failed: list[tuple[ObjectPath, OSError]] = []

    async def as_file(name: ObjectPath, error: OSError | None) -> None:
        if error:
            failed.append((name, error))
        else:
            await report(name, None)

    async def as_directory(outcome: tuple[ObjectPath, OSError]) -> tuple[ObjectPath, OSError | None]:
        name, error = outcome
        with suppress(FileNotFoundError, PermissionError):
            if isinstance(error, FileNotFoundError) and await tree.is_directory(store, name):
                return name, await _remove_if_empty(store, name)
        return outcome

    await remove(store, chain(name for name in names if name.could_be_file), as_file)
    failed += [(name, tree.not_found(name)) for name in names if not name.could_be_file]
    for outcome in await gather(as_directory, failed, store.options.jobs):
        await report(*outcome)


async def _remove_if_empty(store: Store, directory: ObjectPath) -> OSError | None:
    refusal = failure(IsADirectoryError, directory, "Is a directory; a recursive rm removes what it holds")
    if not directory.key:
        return refusal
    try:
        await directories.remove(store, directory)
    except OSError as error:
        return refusal if error.errno == errno.ENOTEMPTY else error
    return None


async def sweep(store: Store, path: ObjectPath, older_than: timedelta) -> list[str]:
    """Delete stranded temporaries: this filesystem's in the bucket, and those of a `temp_prefix` at `path`."""
    own, named = store.options.temp_prefix, path.as_directory().key.removesuffix(temporaries.FOLDER)
    stranded: list[ObjectInfo] = []
    for prefix in dict.fromkeys([own, named or own]):
        stranded += await sweeping.stranded(store, ObjectPath(path.bucket, prefix + temporaries.FOLDER), older_than)
    removed, failures = [], Failures()

    async def report(temporary: ObjectPath, error: OSError | None) -> None:
        if error is None:
            removed.append(temporary.name)
        elif not isinstance(error, FileNotFoundError):
            failures.add(error)

    await remove(store, chain(info.pinned for info in stranded), report)
    failures.raise_first()
    return sorted(removed)


def replaced(path: ObjectPath) -> ConflictError:
    return failure(ConflictError, path, "The object was not deleted, because it was replaced after it was listed")


def _explained(deletion: Deletion, error: OSError | None) -> OSError | None:
    if isinstance(error, ConflictError):
        return replaced(deletion.path)
    return None if isinstance(error, FileNotFoundError) and deletion.if_generation else error
