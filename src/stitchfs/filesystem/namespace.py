"""Making and removing names: directories, buckets, files, and stranded temporaries. And restoring them."""

from __future__ import annotations

import logging
import math
from collections import defaultdict
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Unpack

from stitchfs.errors import failure
from stitchfs.filesystem import empty_directories, keywords
from stitchfs.filesystem.base import Base, as_list, in_bucket
from stitchfs.filesystem.operations import call, operation
from stitchfs.ops.namespace import delete, directories, globbing, listing, tree
from stitchfs.ops.namespace.tree import Directory, Entry
from stitchfs.ops.store import Store
from stitchfs.ops.write.deleting import delete_if
from stitchfs.options import checks
from stitchfs.options.times import moment
from stitchfs.paths import ObjectPath, PathLike
from stitchfs.runtime.forking import delaying_forks
from stitchfs.runtime.iterators import Items, chain

logger = logging.getLogger("stitchfs")


class NamespaceMethods(Base):
    @operation
    async def mkdir(self, path: PathLike, create_parents: bool = True, **kwargs: Unpack[keywords.Mkdir]) -> None:
        """Make a directory that lists as empty, or, given a bare bucket name, that bucket."""
        store = self._store_for("mkdir", kwargs)
        parsed = _named(store.parse(path))
        placement = kwargs.get("placement")
        fields, query = directories.bucket_request({**kwargs, "placement": placement and as_list(placement)})
        if parsed.key and (fields or any(query.values())):
            raise ValueError(f"{str(parsed)!r} is a directory, which has no location, ACL or other bucket settings")
        try:
            if parsed.key:
                await self._make_directory(store, parsed, exist_ok=bool(kwargs.get("exist_ok")))
            else:
                self._refuse_in_transaction("Making a bucket")
                await directories.make_bucket(store, parsed.bucket, fields, query)
        except FileExistsError:
            if not kwargs.get("exist_ok"):
                raise

    @operation
    async def makedirs(self, path: PathLike, exist_ok: bool = False) -> None:
        """With `exist_ok`, which libraries pass before every write, only this process learns of the folder."""
        parsed = self._store.parse(path)
        if checks.truth("exist_ok", exist_ok):
            self._empty_directories.add(parsed)
        elif parsed.key:
            await self._make_directory(self._store, parsed)
        elif await tree.is_directory(self._store, parsed):
            raise failure(FileExistsError, parsed, "File exists")
        else:
            raise failure(FileNotFoundError, parsed, "No such bucket; only mkdir makes one")

    @operation
    async def rmdir(self, path: PathLike) -> None:
        """Remove an empty directory, or, given a bare bucket name, that empty bucket."""
        parsed = _named(self._store.parse(path))
        if parsed.key:
            await self._now_or_at_commit(partial(self._remove_directory, parsed))
        else:
            self._refuse_in_transaction("Removing a bucket")
            await directories.remove_bucket(self._store, parsed.bucket)
            self._empty_directories.remove(parsed.name)

    @operation
    async def make_bucket_requester_pays(self, path: PathLike, state: bool = True) -> None:
        self._refuse_in_transaction("make_bucket_requester_pays()")
        billing = {"requesterPays": checks.truth("state", state)}
        await self._store.bucket(_named(self._store.parse(path))).update({"billing": billing})

    @operation
    async def rm_file(self, path: PathLike, **kwargs: Unpack[keywords.RmFile]) -> None:
        """Delete the one object of this very name."""
        store = self._store_for("rm_file", kwargs)
        parsed = _named(store.parse(path, kwargs.get("generation")))
        if (generation := kwargs.get("if_generation_match")) is not None:
            await self._now_or_at_commit(partial(delete_if, store, parsed, int(generation)), in_bucket(store, path))
            return

        async def remove() -> None:
            await delete.remove_names(store, [parsed], (failures := delete.Failures()).report)
            failures.raise_first()

        await self._now_or_at_commit(remove, in_bucket(store, path))

    @operation
    async def rm(
        self, path: Any, recursive: bool = False, maxdepth: int | None = None, **kwargs: Unpack[keywords.Rm]
    ) -> None:
        """Delete files, patterns or trees. Everything is tried before the first failure is raised.

        `if_generation_match` is for one object, whose name is taken as it is written.
        """
        maxdepth = checks.depth(maxdepth)
        store, recursive = self._store_for("rm", kwargs), checks.truth("recursive", recursive)
        given = as_list(path)
        if kwargs.get("if_generation_match") is not None:
            if recursive or len(given) != 1:
                raise ValueError("if_generation_match belongs to one object, and not to a list or a recursive rm")
            await call(self.rm_file, given[0], **kwargs)
            return
        for each in given:
            if not globbing.has_wildcards(each):
                _named(store.parse(each))
        remove = partial(self._remove, store, given, recursive, maxdepth)
        await self._now_or_at_commit(remove, in_bucket(store, *given), recursive)

    async def _remove(self, store: Store, given: list[Any], recursive: bool, maxdepth: int | None) -> None:
        expanding = [recursive or await globbing.is_pattern(store, each) for each in given]
        names = dict.fromkeys(store.parse(each) for each, expand in zip(given, expanding, strict=True) if not expand)
        trees = [each for each, expand in zip(given, expanding, strict=True) if expand]
        failures, missing = delete.Failures(), []

        async def listed() -> Items[Entry | ObjectPath]:
            whole = recursive and maxdepth is None
            for each in trees:
                found = False
                async for entry in await _to_remove(store, each, recursive, maxdepth):
                    found = True
                    if whole or not isinstance(entry, Directory):  # a directory that is not emptied keeps its marker
                        yield entry
                if whole:
                    found |= self._empty_directories.remove(self._strip_protocol(each))
                if not found:
                    missing.append(each)

        await self._remove_names(store, list(names), failures)
        await delete.remove(store, listed(), failures.report)
        for each in missing:
            failures.add(tree.not_found(each))
        failures.raise_first()

    @operation
    async def restore(
        self,
        path: Any,
        recursive: bool = False,
        *,
        deleted_after: datetime | timedelta | str | None = None,
        overwrite: bool = False,
        dry_run: bool = False,
        **kwargs: Unpack[keywords.Call],
    ) -> list[str]:
        """Bring back deleted files, whole directories or the matches of patterns, and return the files' names.

        Each name gets its newest soft-deleted or noncurrent generation, or the one in `name#generation`. A live
        object stays, unless `overwrite`. With `recursive`, a pattern takes the directories that it matches too.
        `deleted_after` is a time, or a `timedelta` before now. Without it, a directory or pattern gets back only its
        last run of deletions. Everything is tried before the first failure is raised.
        """
        with delaying_forks():
            from stitchfs.ops.namespace import restore  # programs start faster without it

        store, given = self._store_for("restore", kwargs), as_list(path)
        if not (dry_run := checks.truth("dry_run", dry_run)):
            self._refuse_in_transaction("restore()")
        for each in given:
            if not globbing.has_wildcards(each):
                _named(store.parse(each))
        planner = restore.Planner(
            store,
            recursive=checks.truth("recursive", recursive),
            overwrite=checks.truth("overwrite", overwrite),
            deleted_after=None if deleted_after is None else moment("deleted_after", deleted_after),
            several=len(given) > 1,
        )
        restored: list[str] = []
        failures = delete.Failures()

        def on_error(url: str, error: Exception) -> None:
            if not isinstance(error, OSError):
                raise error
            failures.add(error)

        def report(outcome: restore.Restoration) -> None:
            if outcome.error:
                failures.add(outcome.error)
            elif outcome.too_early:
                name = str(outcome.source.path)
                logger.warning("%r was not restored: %s; deleted_after= reaches back", name, outcome.skipped)
            elif not outcome.skipped:
                restored.append(outcome.source.name)

        await restore.restore(store, planner.plan(given, on_error), report, dry_run=dry_run)
        failures.raise_first("restored")
        return sorted(restored)

    @operation
    async def sweep(self, path: PathLike, older_than: float | timedelta = timedelta(days=1)) -> list[str]:
        """Remove the temporary objects that killed writers left in a bucket, and return their names.

        `older_than` is in seconds or a `timedelta`. Keep it above the length of your longest upload.
        """
        self._refuse_in_transaction("sweep()")
        age = timedelta(seconds=checks.seconds("older_than", older_than))
        return await delete.sweep(self._store, _named(self._store.parse(path)), age)

    async def _make_directory(self, store: Store, path: ObjectPath, *, exist_ok: bool = False) -> None:
        if not self._intrans:
            await directories.make(store, path)
        elif not exist_ok and await tree.is_directory(store, path):
            raise failure(FileExistsError, path, "File exists")
        else:
            await self._now_or_at_commit(partial(directories.mark, store, path))

    async def _remove_directory(self, path: ObjectPath) -> None:
        if len(self._empty_directories.under(path)) > 1:
            raise directories.not_empty(path)
        try:
            await directories.remove(self._store, path)
        except FileNotFoundError:
            if path not in self._empty_directories:
                raise
        self._empty_directories.remove(path.name)

    async def _remove_names(self, store: Store, names: list[ObjectPath], failures: delete.Failures) -> None:
        """Directories go after what they hold, deepest first. One with no marker has gone by then."""
        above = {(name.bucket, key) for name in names for key in empty_directories.parents(name.key)}
        rounds: defaultdict[float, list[ObjectPath]] = defaultdict(list)
        for name in names:
            key = name.key.removesuffix("/")
            if (name.bucket, key) not in above:
                rounds[math.inf].append(name)
            elif key:  # a bucket stays
                rounds[key.count("/")].append(name)

        async def report(name: ObjectPath, error: OSError | None) -> None:
            gone = error is None or isinstance(error, FileNotFoundError)
            made = gone and name in self._empty_directories and self._empty_directories.remove(name.name)
            failures.add(None if gone and (made or depth != math.inf) else error)

        for depth in sorted(rounds, reverse=True):
            await delete.remove_names(store, rounds[depth], report)


async def _to_remove(store: Store, path: PathLike, recursive: bool, maxdepth: int | None) -> Items[Entry | ObjectPath]:
    if globbing.is_version(store, path) and not await globbing.is_pattern(store, path):
        return chain([store.parse(path)])
    return await globbing.expand(
        store, path, recursive=recursive, maxdepth=maxdepth, fields=listing.IDENTITY, removing=True
    )


def _named(path: ObjectPath) -> ObjectPath:
    if not path.bucket:
        raise ValueError("The path must name a bucket")
    return path
