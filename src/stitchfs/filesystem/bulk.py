"""Copying and moving many files."""

from __future__ import annotations

import logging
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from fsspec.callbacks import NoOpCallback
from fsspec.utils import stringify_path

from stitchfs import paths
from stitchfs.errors import ConflictError, failure
from stitchfs.files import callers
from stitchfs.files.failures import is_closing_after_failure
from stitchfs.filesystem import keywords
from stitchfs.filesystem.base import as_list, is_list, local_path
from stitchfs.filesystem.opening import OpeningMethods
from stitchfs.filesystem.operations import operation
from stitchfs.gcs.refusals import NO_BUCKET
from stitchfs.ops.namespace import tree
from stitchfs.ops.progress import CallbackGuard, Progress
from stitchfs.options import checks
from stitchfs.runtime.iterators import Items
from stitchfs.runtime.threads import run_plain, using_disk
from stitchfs.transfer.backends.base import Location
from stitchfs.transfer.backends.cloud import Cloud
from stitchfs.transfer.backends.items import as_folder
from stitchfs.transfer.backends.local import LOCAL
from stitchfs.transfer.job import Job, Links, gzip_suffixes
from stitchfs.transfer.plan import fsspec_rules
from stitchfs.transfer.plan.steps import NOT_A_FILE, Copy, Result, Status, Step, failed
from stitchfs.transfer.run.runner import Watcher, run, with_manifest

logger = logging.getLogger("stitchfs")

_FAILURES_NAMED = 20


class BulkMethods(OpeningMethods):
    """Each of these tries every file, and then raises the first failure with notes that name the others.

    All take `callback`, `batch_size` (files at once), `mode="create"`, `on_error="ignore"` (for missing
    sources), `preserve_posix` (times, mode and owner), `skip_newer` (leave a destination that was modified later),
    `manifest` (a CSV file that logs each file, and whose finished copies a rerun skips) and `client` (a
    `dask.distributed.Client` whose workers do the copying).
    """

    @operation
    async def get(
        self,
        rpath: Any,
        lpath: Any,
        recursive: bool = False,
        callback: Any = None,
        maxdepth: int | None = None,
        **kwargs: Unpack[keywords.Get],
    ) -> None:
        """Download files, patterns or trees. Nothing is ever written outside `lpath`."""
        cloud = self._cloud("get", kwargs)
        await self._transfer(cloud, rpath, _local, lpath, recursive, maxdepth, {**kwargs, "callback": callback})

    @operation
    async def put(
        self,
        lpath: Any,
        rpath: Any,
        recursive: bool = False,
        callback: Any = None,
        maxdepth: int | None = None,
        **kwargs: Unpack[keywords.Put],
    ) -> None:
        """Upload files, patterns or trees, with the write options of `open`. `gzip` is true, or some extensions.

        A link to a file is uploaded as that file, unless `ignore_symlinks`.
        """
        cloud = self._cloud("put", kwargs)
        local = partial(_local, is_source=True)
        if modes := callers.cached_writes():
            if is_closing_after_failure():
                for copy in modes:  # the cache would serve it to later reads
                    Path(copy).unlink(missing_ok=True)
                return
            uploads = dict(zip(as_list(lpath), as_list(rpath), strict=True))
            for copy, mode in modes.items():
                if mode[0] in "ar":
                    await run_plain(partial(self._change_from_cache, copy, uploads.pop(copy), mode, kwargs))
            lpath, rpath = list(uploads), list(uploads.values())
        await self._transfer(local, lpath, cloud, rpath, recursive, maxdepth, {**kwargs, "callback": callback})

    @operation
    async def copy(
        self,
        path1: Any,
        path2: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        on_error: str | None = None,
        **kwargs: Unpack[keywords.Copy],
    ) -> None:
        """Copy inside the service. A missing source is an error, even with `recursive`."""
        cloud = self._cloud("copy", kwargs)
        await self._transfer(cloud, path1, cloud, path2, recursive, maxdepth, {**kwargs, "on_error": on_error})

    @operation
    async def mv(
        self,
        path1: Any,
        path2: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        **kwargs: Unpack[keywords.Mv],
    ) -> None:
        """Move atomically where the service can. Otherwise only a generation that was copied is deleted."""
        cloud = self._cloud("mv", kwargs)
        await self._transfer(cloud, path1, cloud, path2, recursive, maxdepth, kwargs, move=True)

    def _change_from_cache(self, local: str, path: str, mode: str, options: Mapping[str, Any]) -> None:
        """A cache ends an append or an update with a `put`, which would reset the object's ACL, key and class."""
        try:
            with open(local, "rb") as copy, self.open(path, "a+b", **options) as live:
                live.seek(0)
                while "a" in mode and (old := live.read(2**20)):
                    if copy.read(len(old)) != old:
                        raise failure(ConflictError, live.full_name, "The cache appended to an outdated copy")
                live.truncate()
                shutil.copyfileobj(copy, live)
        except ConflictError:
            Path(local).unlink()  # so that another try starts from the live object
            raise

    def _cloud(self, method: str, given: Mapping[str, Any]) -> Callable[[Any], Location]:
        cloud = Cloud(self._store_for(method, given), bool(given.get("raw")), given.get("generation"))
        return lambda path: Location(cloud, paths.strip_scheme(path))

    async def _transfer(
        self,
        locate_source: Callable[[Any], Location],
        source: Any,
        locate_destination: Callable[[Any], Location],
        destination: Any,
        recursive: bool,
        maxdepth: int | None,
        given: Mapping[str, Any],
        *,
        move: bool = False,
    ) -> None:
        maxdepth, recursive = checks.depth(maxdepth), checks.truth("recursive", recursive)
        forgiving = checks.choice("on_error", given.get("on_error") or "raise", ("raise", "ignore")) == "ignore"
        write, client = self._write_options(given, given.get("mode", "overwrite")), given.get("client")
        gzip = given.get("gzip")
        if checks.is_flag(gzip) or checks.is_none(gzip):  # "true" is no extension
            gzip = checks.truth("gzip", gzip)
        job = Job(
            write,
            recursive,
            maxdepth,
            links=Links.SKIP if given.get("ignore_symlinks") else Links.FOLLOW,
            move=move,
            keep_newer=bool(given.get("skip_newer")),
            preserve_posix=bool(given.get("preserve_posix")),
            gzip=gzip_suffixes(gzip, write),
            cluster_run="" if client is None else os.urandom(4).hex(),
        )
        sources = [locate_source(each) for each in as_list(source)]
        destinations = [locate_destination(each) for each in as_list(destination)]
        for backend, name in destinations:
            if isinstance(backend, Cloud) and backend.store.parse(name).generation is not None:
                raise ValueError(f"{backend.show(name)!r}: a generation cannot be written to; use if_generation_match=")
            if isinstance(backend, Cloud) and name.endswith(("/.", "/..", "/./", "/../")):
                cause = "a bucket has no '.' or '..'; for a folder, end its own name with a slash"
                raise ValueError(f"{backend.show(name)!r}: {cause}")

        manifest = None if given.get("manifest") is None else local_path(given["manifest"])
        many, paired = is_list(source), is_list(destination)

        async def transfer() -> None:
            plan: Items[Step]
            if paired:
                each_source = sources if many else await fsspec_rules.expanded(job, sources[0])
                plan = fsspec_rules.pairs(job, each_source, destinations)
            elif many:
                plan = fsspec_rules.into_folder(job, sources, destinations[0])
            else:
                target = await self._into_empty_directory(sources[0], destinations[0])
                plan = fsspec_rules.one_source(job, sources[0], target)
            await self._carry_out(job, plan, manifest, given, forgiving, locate_destination if paired else None)
            if move and recursive and maxdepth is None:
                for each in sources:
                    self._empty_directories.remove(each.name.rstrip("/"))

        if locate_destination is _local:  # a download changes no bucket
            await using_disk(transfer)
        else:
            await self._now_or_at_commit(partial(using_disk, transfer), sources, recursive)

    async def _into_empty_directory(self, source: Location, destination: Location) -> Location:
        """A file goes into a folder of `makedirs(exist_ok=True)`. If it took that name, the next file would replace it.

        A tree does take that name, which libraries written for gcsfs rely on.
        """
        backend, name = destination
        if not isinstance(backend, Cloud) or (path := backend.store.parse(name)) not in self._empty_directories:
            return destination
        if await source.backend.is_folder(source.name) or await tree.file_at(backend.store, path):
            return destination
        return Location(backend, as_folder(name))

    async def _carry_out(
        self,
        job: Job,
        plan: Items[Step],
        manifest: str | None,
        given: Mapping[str, Any],
        forgiving: bool,
        locate_paired: Callable[[Any], Location] | None,
    ) -> None:
        callback, guard = given.get("callback"), CallbackGuard()
        watcher = None if callback is None or isinstance(callback, NoOpCallback) else _Callbacks(callback, guard)
        failures, folders = _Failures(), []

        def report(result: Result) -> None:
            if watcher and result.destination and result.status is not Status.FAILED and not result.is_folder:
                watcher.finished()
            if result.status is Status.IGNORED:
                logger.warning("%r was not copied: it is %s", result.source, result.reason)
            elif result.reason == NOT_A_FILE and job.move:
                cause = "Is a directory; a recursive mv of it alone moves what it holds"
                failures.add(failed(failure(IsADirectoryError, result.source, cause), result.source))
            elif result.reason == NOT_A_FILE and locate_paired and result.destination:
                folders.append(locate_paired(result.destination))
            elif result.error and not (forgiving and _is_missing_file(result.error)):
                failures.add(result)

        carry_out = partial(run, job, jobs=self._chosen_jobs(given), watcher=watcher, client=given.get("client"))
        with guard:
            await with_manifest(manifest, job, carry_out)(plan, report)
        for backend, name in folders:  # fsspec makes a folder that is paired with a folder
            await backend.prepare(name, len(name) + 1)
            await backend.make_folder(as_folder(name))
        failures.raise_first()


def _is_missing_file(error: Exception) -> bool:
    return isinstance(error, FileNotFoundError) and error.strerror != NO_BUCKET


def _local(path: Any, *, is_source: bool = False) -> Location:
    text, name = stringify_path(path), local_path(path, is_source=is_source)
    return Location(LOCAL, as_folder(name.rstrip("/")) if text.endswith(("/", os.sep)) else name)


class _Callbacks(Watcher):
    """fsspec's protocol: the callback counts files, and a branch of it counts each file's bytes."""

    wants_totals = True

    def __init__(self, callback: Any, guard: CallbackGuard) -> None:
        self._callback = callback
        self._guard = guard

    def planned(self, files: int, size: int, complete: bool) -> None:
        self._guard.call(self._callback.set_size, files)

    def finished(self) -> None:
        self._guard.call(self._callback.relative_update, 1)

    @contextmanager
    def watch(self, step: Copy) -> Iterator[Progress | None]:
        if step.item.is_folder:
            yield None
            return
        branch = self._guard.call(self._callback.branched, step.item.name, step.name)
        progress = self._guard.call(branch.__enter__)
        try:
            yield self._guard.progress(progress)
        finally:
            self._guard.call(branch.__exit__, None, None, None)


class _Failures:
    def __init__(self) -> None:
        self._first: Exception | None = None
        self._others: list[str] = []
        self._count = 0

    def add(self, result: Result) -> None:
        self._count += 1
        if self._first is None:
            self._first = result.error
        elif len(self._others) < _FAILURES_NAMED:
            self._others.append(f"{result.source!r} failed too: {result.error}")

    def raise_first(self) -> None:
        if self._first is None:
            return
        unnamed = self._count - 1 - len(self._others)
        for note in self._others + [f"{unnamed:,} more failed"] * bool(unnamed):
            self._first.add_note(note)
        raise self._first
