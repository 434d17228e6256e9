"""Making and removing names: directories, buckets, files, and stranded temporaries. And restoring them."""

from __future__ import annotations

import logging
import math
from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from datetime import datetime, timedelta
from functools import partial
from itertools import chain
from typing import Any, Unpack

from stitchfs.errors import failure
from stitchfs.filesystem import keywords, made_folders
from stitchfs.filesystem.base import Base, as_list, in_bucket
from stitchfs.ops.namespace import delete, directories, globbing, listing, tree
from stitchfs.ops.namespace.tree import Directory, Entry
from stitchfs.ops.store import Store
from stitchfs.ops.write.deleting import delete_if
from stitchfs.options import checks
from stitchfs.options.times import moment
from stitchfs.paths import ObjectPath, PathLike
from stitchfs.runtime.forking import delaying_forks
from stitchfs.runtime.tasks import block_on

logger = logging.getLogger("stitchfs")


class NamespaceMethods(Base):
    def mkdir(self, path: PathLike, create_parents: bool = True, **kwargs: Unpack[keywords.Mkdir]) -> None:
        """Make a directory that lists as empty, or, given a bare bucket name, that bucket."""
        store = self._store_for("mkdir", kwargs)
        parsed = _named(store.parse(path))
        fields, query = _bucket_request(kwargs)
        if parsed.key and (fields or any(query.values())):
            raise ValueError(f"{str(parsed)!r} is a directory, which has no location, ACL or other bucket settings")
        try:
            if parsed.key:
                self._make_directory(store, parsed, exist_ok=bool(kwargs.get("exist_ok")))
            else:
                self._refuse_in_transaction("Making a bucket")
                default = {"location": location} if (location := store.options.default_location) else {}
                directories.make_bucket(store, parsed.bucket, default | fields, query)
        except FileExistsError:
            if not kwargs.get("exist_ok"):
                raise

    def makedirs(self, path: PathLike, exist_ok: bool = False) -> None:
        """With `exist_ok`, which libraries pass before every write, only this process learns of the folder."""
        parsed = self._store.parse(path)
        if checks.truth("exist_ok", exist_ok):
            self._folders.add(parsed)
        elif parsed.key:
            self._make_directory(self._store, parsed)
        elif tree.is_directory(self._store, parsed):
            raise failure(FileExistsError, parsed, "File exists")
        else:
            raise failure(FileNotFoundError, parsed, "No such bucket; only mkdir makes one")

    def rmdir(self, path: PathLike) -> None:
        """Remove an empty directory, or, given a bare bucket name, that empty bucket."""
        parsed = _named(self._store.parse(path))
        if parsed.key:
            self._now_or_at_commit(partial(self._remove_directory, parsed))
        else:
            self._refuse_in_transaction("Removing a bucket")
            directories.remove_bucket(self._store, parsed.bucket)
            self._folders.remove(parsed.name)

    def make_bucket_requester_pays(self, path: PathLike, state: bool = True) -> None:
        self._refuse_in_transaction("make_bucket_requester_pays()")
        billing = {"requesterPays": checks.truth("state", state)}
        block_on(self._store.bucket(_named(self._store.parse(path))).update({"billing": billing}))

    def rm_file(self, path: PathLike, **kwargs: Unpack[keywords.RmFile]) -> None:
        """Delete the one object of this very name."""
        store = self._store_for("rm_file", kwargs)
        parsed = _named(store.parse(path, kwargs.get("generation")))
        if (generation := kwargs.get("if_generation_match")) is not None:
            self._now_or_at_commit(lambda: block_on(delete_if(store, parsed, int(generation))), in_bucket(store, path))
            return
        self._now_or_at_commit(lambda: delete.raise_first(delete.remove_names(store, [parsed])), in_bucket(store, path))

    def rm(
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
            self.rm_file(given[0], **kwargs)
            return
        for each in given:
            if not globbing.has_wildcards(each):
                _named(store.parse(each))
        remove = partial(self._remove, store, given, recursive, maxdepth)
        self._now_or_at_commit(remove, in_bucket(store, *given), recursive)

    def _remove(self, store: Store, given: list[Any], recursive: bool, maxdepth: int | None) -> None:
        expanding = [recursive or globbing.is_pattern(store, each) for each in given]
        names = dict.fromkeys(store.parse(each) for each, expand in zip(given, expanding, strict=True) if not expand)
        trees = [each for each, expand in zip(given, expanding, strict=True) if expand]
        missing: list[delete.Outcome] = []

        def listed() -> Iterator[Entry | ObjectPath]:
            for each in trees:
                found = yield from _to_remove(store, each, recursive, maxdepth)
                if recursive and maxdepth is None:
                    found |= self._folders.remove(self._strip_protocol(each))
                if not found:
                    missing.append((ObjectPath(""), tree.not_found(each)))

        with closing(delete.remove(store, listed())) as outcomes:
            delete.raise_first(chain(self._remove_names(store, list(names)), outcomes, missing))

    def restore(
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
        failures: list[delete.Outcome] = []

        def on_error(url: str, error: Exception) -> None:
            if not isinstance(error, OSError):
                raise error
            failures.append((ObjectPath(""), error))

        plan = planner.plan(given, on_error)
        with closing(plan if dry_run else restore.restore(store, plan)) as outcomes:
            for outcome in outcomes:
                if outcome.error:
                    failures.append((outcome.source.path, outcome.error))
                elif outcome.too_early:
                    name = str(outcome.source.path)
                    logger.warning("%r was not restored: %s; deleted_after= reaches back", name, outcome.skipped)
                elif not outcome.skipped:
                    restored.append(outcome.source.name)
        delete.raise_first(failures, "restored")
        return sorted(restored)

    def sweep(self, path: PathLike, older_than: float | timedelta = timedelta(days=1)) -> list[str]:
        """Remove the temporary objects that killed writers left in a bucket, and return their names.

        `older_than` is in seconds or a `timedelta`. Keep it above the length of your longest upload.
        """
        self._refuse_in_transaction("sweep()")
        age = timedelta(seconds=checks.seconds("older_than", older_than))
        return delete.sweep(self._store, _named(self._store.parse(path)), age)

    def _make_directory(self, store: Store, path: ObjectPath, *, exist_ok: bool = False) -> None:
        if not self._intrans:
            directories.make(store, path)
        elif not exist_ok and tree.is_directory(store, path):
            raise failure(FileExistsError, path, "File exists")
        else:
            self._now_or_at_commit(partial(directories.mark, store, path))

    def _remove_directory(self, path: ObjectPath) -> None:
        if len(self._folders.under(path)) > 1:
            raise directories.not_empty(path)
        try:
            directories.remove(self._store, path)
        except FileNotFoundError:
            if path not in self._folders:
                raise
        self._folders.remove(path.name)

    def _remove_names(self, store: Store, names: list[ObjectPath]) -> Iterator[delete.Outcome]:
        """Directories go after what they hold, deepest first. One with no marker has gone by then."""
        above = {(name.bucket, key) for name in names for key in made_folders.parents(name.key)}
        rounds: defaultdict[float, list[ObjectPath]] = defaultdict(list)
        for name in names:
            key = name.key.removesuffix("/")
            if (name.bucket, key) not in above:
                rounds[math.inf].append(name)
            elif key:  # a bucket stays
                rounds[key.count("/")].append(name)
        for depth in sorted(rounds, reverse=True):
            for name, error in delete.remove_names(store, rounds[depth]):
                gone = error is None or isinstance(error, FileNotFoundError)
                made = gone and name in self._folders and self._folders.remove(name.name)
                yield name, None if gone and (made or depth != math.inf) else error


def _to_remove(
    store: Store, path: PathLike, recursive: bool, maxdepth: int | None
) -> Generator[Entry | ObjectPath, None, bool]:
    """What `rm` takes under one argument. Returns whether that named anything."""
    found = False
    if globbing.is_version(store, path) and not globbing.is_pattern(store, path):
        yield store.parse(path)
        return True
    for entry in globbing.expand(
        store, path, recursive=recursive, maxdepth=maxdepth, fields=listing.IDENTITY, removing=True
    ):
        found = True
        # A directory that is not emptied keeps its marker.
        if (recursive and maxdepth is None) or not isinstance(entry, Directory):
            yield entry
    return found


def _named(path: ObjectPath) -> ObjectPath:
    if not path.bucket:
        raise ValueError("The path must name a bucket")
    return path


def _bucket_request(given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The fields and query of a new bucket, from gcsfs's options."""
    folders, placement = given.get("enable_hierarchical_namespace"), given.get("placement")
    fields = {
        "location": given.get("location"),
        "versioning": given.get("enable_versioning") and {"enabled": True},
        "hierarchicalNamespace": folders and {"enabled": True},
        "iamConfiguration": given.get("iam_configuration")
        or (folders and {"uniformBucketLevelAccess": {"enabled": True}}),
        "customPlacementConfig": placement and {"dataLocations": as_list(placement)},
    }
    query = {
        "predefinedAcl": given.get("acl"),
        "predefinedDefaultObjectAcl": given.get("default_acl"),
        "enableObjectRetention": given.get("enable_object_retention") or None,
    }
    return {name: value for name, value in fields.items() if value}, query
