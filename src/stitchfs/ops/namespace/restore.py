"""Making deleted objects live again, from soft delete or from noncurrent versions."""

from __future__ import annotations

from collections.abc import AsyncIterable, Callable, Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise
from typing import NamedTuple

from stitchfs import paths
from stitchfs.errors import failure
from stitchfs.gcs.resources import Destination, ObjectInfo
from stitchfs.ops.namespace import globbing
from stitchfs.ops.namespace.history import History
from stitchfs.ops.namespace.remnants import HADOOP_SUFFIX
from stitchfs.ops.store import Store
from stitchfs.ops.write import committing, destinations, temporaries
from stitchfs.options.spelling import spelled
from stitchfs.options.writing import RESERVED_KEYS
from stitchfs.paths import ObjectPath, PathLike
from stitchfs.runtime.iterators import Items, chain, for_each
from stitchfs.runtime.tasks import gather

_EXISTS = "it exists"
_REPEATED = "it is named twice"
_LONGEST_PAUSE = timedelta(minutes=1)  # within one run of deletions
_EARLIEST = datetime.min.replace(tzinfo=UTC)
_MOST_KEPT = 1000  # a path with more names is listed a second time, and not held in memory


@dataclass(frozen=True, slots=True)
class Restoration:
    """One generation to make live. With an `error`, or a reason to have `skipped` it, that is not done."""

    source: ObjectInfo
    replaces: int = 0  # the live generation, which must still be live then. 0 for none
    named: bool = False  # the user asked for this very object, and not for what a folder or a pattern holds
    skipped: str | None = None
    error: OSError | None = None
    too_early: bool = False  # it is skipped because it went before the last run of deletions; the user should hear so

    def blocked_by_live_object(self) -> Restoration:
        """For an object that was named this is an error, as silence would suggest that its old contents are back."""
        if not self.named:
            return replace(self, skipped=_EXISTS)
        cause = f"A live object has this name; to replace it, pass {spelled('overwrite', True)}"
        return replace(self, error=failure(FileExistsError, self.source.path, cause))


class _Candidate(NamedTuple):
    """The generation that a name would get back."""

    restoration: Restoration
    deleted: datetime
    overwritten: bool  # by the object that is live now


class _Survey(NamedTuple):
    """What a first listing shows of one path."""

    last_run: datetime  # when the last run of deletions began
    candidates: list[_Candidate] | None  # `None` if there are too many to keep


class Planner:
    """Chooses, for each name, the newest generation that is not live. It changes nothing.

    A folder may hold files that were deleted on purpose long ago. So unless `deleted_after` says how far back to go,
    each path gets back only its last run of deletions.
    """

    def __init__(
        self, store: Store, *, recursive: bool, overwrite: bool, deleted_after: datetime | None, several: bool
    ) -> None:
        self._history = History(store, versions=True, soft_deleted=True)
        self._jobs = store.options.jobs
        self._recursive = recursive
        self._overwrite = overwrite
        self._deleted_after = deleted_after
        # Overwriting a name twice would put back what the first time replaced.
        self._planned: set[str] | None = set() if several else None

    async def plan(self, given: Iterable[PathLike], on_error: Callable[[str, Exception], object]) -> Items[Restoration]:
        """Many paths are listed at once. One under which nothing was deleted is a `FileNotFoundError`."""
        names = map(paths.strip_scheme, given)
        while batch := list(islice(names, self._jobs)):
            for name, survey in zip(batch, await gather(self._survey, batch, len(batch)), strict=True):
                try:
                    if isinstance(survey, Exception):
                        raise survey
                    async for candidate in chain(survey.candidates) if survey.candidates else self._candidates(name):
                        yield self._decide(candidate, survey.last_run)
                except (OSError, ValueError) as error:
                    on_error(f"gs://{name}", error)

    async def _survey(self, name: str) -> _Survey | Exception:
        kept: list[_Candidate] = []
        seconds: set[datetime] = set()
        try:
            async for candidate in self._candidates(name):
                if len(kept) <= _MOST_KEPT:
                    kept.append(candidate)
                elif self._deleted_after:
                    break
                # A name that has come back still counts, so that a rerun does not reach further into the past.
                if self._overwrite or not candidate.overwritten:
                    seconds.add(candidate.deleted.replace(microsecond=0))
        except (OSError, ValueError) as error:
            return error
        if not kept:
            return self._nothing_to_restore(name)
        last_run = _start_of_last_run(seconds) if seconds and not self._deleted_after else _EARLIEST
        return _Survey(last_run, kept if len(kept) <= _MOST_KEPT else None)

    def _nothing_to_restore(self, name: str) -> OSError:
        cause = "There is nothing to restore"
        if self._deleted_after:
            cause += f" that was deleted after {self._deleted_after.isoformat(timespec='seconds')}"
        if name.partition("/")[0] in self._history.without_soft_delete:
            cause += "; the bucket has soft delete off"
        return failure(FileNotFoundError, f"gs://{name}", cause)

    async def _candidates(self, name: str) -> Items[_Candidate]:
        generations: list[ObjectInfo] = []
        async for info in self._generations(name):
            if generations and generations[0].name != info.name:
                if candidate := await self._choose(name, generations):
                    yield candidate
                generations = []
            generations.append(info)
        if candidate := await self._choose(name, generations):
            yield candidate

    async def _generations(self, name: str) -> Items[ObjectInfo]:
        folder, is_folder = f"{name.removesuffix('/')}/", None
        async for entry in self._history.find(name, recursive=self._recursive, whole_folder=True):
            if isinstance(entry, ObjectInfo) and not temporaries.is_reserved(entry.key):
                is_folder = entry.name.startswith(folder)
                yield entry
        # `rm -r` takes Hadoop's marker too, which lies beside its folder, and may be all that there was of it.
        bucket, _, key = name.removesuffix("/").partition("/")
        fits = 0 < len(key.encode()) <= paths.MAX_KEY_BYTES - len(HADOOP_SUFFIX)
        if fits and is_folder is not False and not globbing.has_wildcards(bucket):
            async for marker in self._history.named(ObjectPath(bucket, key + HADOOP_SUFFIX)):
                yield marker

    async def _choose(self, name: str, generations: list[ObjectInfo]) -> _Candidate | None:
        deleted = [(info, at) for info in generations if (at := info.deleted)]
        wanted = [(info, at) for info, at in deleted if not self._deleted_after or at > self._deleted_after]
        if not wanted:
            return None
        source, at = max(wanted, key=lambda each: (each[0].generation, each[1]))
        pinned = paths.split_generation(name) == (source.name, source.generation)
        if pinned:  # its listing left the other generations out
            generations = [info async for info in self._history.named(source.path)]
        live = next((info for info in generations if not info.deleted), None)
        named = pinned or (name == source.name and name[-1] != "/")
        restoration = Restoration(source, live.generation if live else 0, named)
        return _Candidate(restoration, at, overwritten=live is not None and live.created <= at)

    def _decide(self, candidate: _Candidate, last_run: datetime) -> Restoration:
        restoration, deleted, _ = candidate
        blocked = restoration.replaces and not self._overwrite
        if deleted < last_run and not (blocked or restoration.named):
            when = f"it was deleted at {deleted:%Y-%m-%dT%H:%M:%SZ}, before the last run of deletions"
            return replace(restoration, skipped=when, too_early=True)
        if self._planned is not None:
            if restoration.source.name in self._planned:
                return replace(restoration, skipped=_REPEATED)
            self._planned.add(restoration.source.name)
        return restoration.blocked_by_live_object() if blocked else restoration


def _start_of_last_run(times: set[datetime]) -> datetime:
    pairs = pairwise(sorted(times, reverse=True))
    return next((later for later, earlier in pairs if later - earlier > _LONGEST_PAUSE), min(times))


async def restore(
    store: Store, plan: AsyncIterable[Restoration], report: Callable[[Restoration], object], *, dry_run: bool
) -> None:
    """Carry out each, and report each. One failure stops nothing.

    Every request is conditional on the live generation that was listed, so none replaces an object that has come
    since, and a resend cannot restore twice.
    """

    async def attempt(restoration: Restoration) -> None:
        try:
            if not (dry_run or restoration.skipped or restoration.error):
                await _make_live(store, restoration.source, restoration.replaces)
        except FileExistsError:
            restoration = restoration.blocked_by_live_object()
        except OSError as error:
            restoration = replace(restoration, error=error.with_traceback(None))
        report(restoration)

    await for_each(attempt, plan, store.options.jobs)


async def _make_live(store: Store, source: ObjectInfo, replaces: int) -> None:
    bucket, keys = store.bucket(source.path), store.client.keys
    if source.soft_deleted:  # the service keeps its fields, and needs no key
        to = Destination(source.path, acl=source.acl, if_generation=replaces)
        to.attempts.content = source.size, source.crc
        await committing.commit(store, to, bucket.restore(source, to))
    else:
        source = await committing.with_checksum(store, source)
        # The commit list is left out, since its last entry would be taken for this write's.
        metadata = {key: value for key, value in source.metadata.items() if key not in RESERVED_KEYS}
        fields, own_key = {**source.settable_fields(), "metadata": metadata}, source.kms_key_name or keys.find(source)
        to = destinations.inheriting(Destination(source.path, fields, own_key, if_generation=replaces), source, keys)
        content = to.attempts.content = source.size, source.crc
        result = await committing.commit(store, to, bucket.rewrite(source.pinned, to))
        await committing.verify(store, result, content, to.path, f"generation {source.generation}")
