"""Making deleted objects live again, from soft delete or from noncurrent versions."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import groupby

from stitchfs import paths
from stitchfs.errors import failure
from stitchfs.gcs.resources import Destination, ObjectInfo
from stitchfs.ops.namespace import globbing
from stitchfs.ops.namespace.history import History
from stitchfs.ops.namespace.remnants import HADOOP_SUFFIX
from stitchfs.ops.store import Store
from stitchfs.ops.write import committing, temporaries
from stitchfs.paths import ObjectPath, PathLike
from stitchfs.runtime.tasks import as_completed

_EXISTS = "it exists"
_REPEATED = "it is named twice"


@dataclass(frozen=True, slots=True)
class Restoration:
    """One generation to make live. With an `error`, or a reason to have `skipped` it, that is not done."""

    source: ObjectInfo
    replaces: int = 0  # the live generation, which must still be live then. 0 for none
    named: bool = False  # the user asked for this very object, and not for what a folder or a pattern holds
    skipped: str | None = None
    error: OSError | None = None

    def in_the_way(self) -> Restoration:
        """Passing over an object that was named would suggest that its old contents are back."""
        if not self.named:
            return replace(self, skipped=_EXISTS)
        cause = "A live object has this name; to replace it, pass overwrite=True"
        return replace(self, error=failure(FileExistsError, self.source.path, cause))


class Planner:
    """Chooses, for each name, the newest generation that is not live. It changes nothing."""

    def __init__(
        self, store: Store, *, recursive: bool, overwrite: bool, deleted_after: datetime | None, several: bool
    ) -> None:
        self._history = History(store, versions=True, soft_deleted=True)
        self._recursive = recursive
        self._overwrite = overwrite
        self._deleted_after = deleted_after
        # Overwriting a name twice would put back what the first time replaced.
        self._planned: set[str] | None = set() if several else None

    def plan(self, path: PathLike) -> Iterator[Restoration]:
        """Raises `FileNotFoundError` if nothing under `path` was deleted."""
        name, nothing = paths.strip_scheme(path), True
        for _, generations in groupby(self._generations(name), lambda info: info.name):
            if restoration := self._choose(name, list(generations)):
                nothing = False
                yield restoration
        if nothing:
            cause = "There is nothing to restore"
            if self._deleted_after:
                cause += f" that was deleted after {self._deleted_after.isoformat(timespec='seconds')}"
            if name.partition("/")[0] in self._history.without_soft_delete:
                cause += "; the bucket has soft delete off"
            raise failure(FileNotFoundError, f"gs://{name}", cause)

    def _generations(self, name: str) -> Iterator[ObjectInfo]:
        folder, is_folder = f"{name.removesuffix('/')}/", None
        for entry in self._history.find(name, recursive=self._recursive, whole_folder=True):
            if isinstance(entry, ObjectInfo) and not temporaries.is_reserved(entry.key):
                is_folder = entry.name.startswith(folder)
                yield entry
        # `rm -r` takes Hadoop's marker too, which lies beside its folder, and may be all that there was of it.
        bucket, _, key = name.removesuffix("/").partition("/")
        fits = 0 < len(key.encode()) <= paths.MAX_KEY_BYTES - len(HADOOP_SUFFIX)
        if fits and is_folder is not False and not globbing.has_wildcards(bucket):
            yield from self._history.named(ObjectPath(bucket, key + HADOOP_SUFFIX))

    def _choose(self, name: str, generations: list[ObjectInfo]) -> Restoration | None:
        deleted = [(info, at) for info in generations if (at := info.deleted)]
        wanted = [(info, at) for info, at in deleted if not self._deleted_after or at > self._deleted_after]
        if not wanted:
            return None
        source, _ = max(wanted, key=lambda each: (each[0].generation, each[1]))
        pinned = paths.split_generation(name) == (source.name, source.generation)
        if pinned:  # its listing left the other generations out
            generations = list(self._history.named(source.path))
        live = next((info.generation for info in generations if not info.deleted), 0)
        restoration = Restoration(source, live, named=pinned or (name == source.name and name[-1] != "/"))
        if self._planned is not None:
            if source.name in self._planned:
                return replace(restoration, skipped=_REPEATED)
            self._planned.add(source.name)
        return restoration.in_the_way() if live and not self._overwrite else restoration


def restore(store: Store, plan: Iterable[Restoration]) -> Generator[Restoration, None, None]:
    """Carry out each, and report each. One failure stops nothing.

    Every request is conditional on the live generation that was listed, so none replaces an object that has come
    since, and a resend cannot restore twice.
    """

    async def attempt(restoration: Restoration) -> Restoration:
        try:
            if not (restoration.skipped or restoration.error):
                await _make_live(store, restoration.source, restoration.replaces)
        except FileExistsError:
            return restoration.in_the_way()
        except OSError as error:
            return replace(restoration, error=error.with_traceback(None))
        return restoration

    return as_completed(attempt, plan, store.options.jobs)


async def _make_live(store: Store, source: ObjectInfo, replaces: int) -> None:
    bucket = store.bucket(source.path)
    own_key = source.kms_key_name or store.client.keys.find(source)
    to = Destination(source.path, encryption=own_key, if_generation=replaces)
    if source.soft_deleted:
        to.attempts.content = source.size, source.crc
        await committing.commit(store, to, bucket.restore(source, to))
    else:
        source = await committing.with_checksum(store, source)
        content = to.attempts.content = source.size, source.crc
        result = await committing.commit(store, to, bucket.rewrite(source.pinned, to))
        await committing.verify(store, result, content, to.path, f"generation {source.generation}")
