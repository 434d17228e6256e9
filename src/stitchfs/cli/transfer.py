"""From the arguments of `cp`, `mv`, `sync` or `check` to a job, and from its results to a report."""

import os
import sys
from collections.abc import AsyncIterable, Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any

from stitchfs.cli import arguments as args
from stitchfs.cli import filtering, output
from stitchfs.cli.name_list import NameList
from stitchfs.cli.refusals import check_name, check_room, check_together
from stitchfs.cli.report import Report
from stitchfs.cli.session import Session, check_flags, refuse, usage
from stitchfs.ops.progress import Progress
from stitchfs.options import WriteOptions
from stitchfs.paths import has_scheme
from stitchfs.runtime.tasks import Work, block_on
from stitchfs.transfer import resume
from stitchfs.transfer.backends.base import Location
from stitchfs.transfer.backends.cloud import Cloud
from stitchfs.transfer.backends.local import LOCAL
from stitchfs.transfer.backends.streams import STDIN, STDOUT
from stitchfs.transfer.job import Job, Links, gzip_suffixes
from stitchfs.transfer.plan.gcloud_rules import Plan
from stitchfs.transfer.plan.steps import Copy, Result, Step, failed
from stitchfs.transfer.run.links import LinkOrder
from stitchfs.transfer.run.runner import Watcher, append_all, run, with_manifest

_FIELDS = ("content_type", "content_encoding", "cache_control", "storage_class", "if_generation_match", "append_mode")


class Transfer:
    """The arguments of any of the four commands. One that a command lacks reads as `None`."""

    def __init__(self, session: Session, **given: Any) -> None:
        self._session = session
        self._given, self._get = given, given.get
        self._cloud = session.connect(raw=given["raw"])
        self._names = NameList()
        self._links = LinkOrder() if given.get("move") else None

    def copy(self, paths: list[str]) -> None:
        get, (*names, last) = self._get, paths
        with usage():
            check_together(get, names, last)
            destination = self.locate_destination(last)
            sources = self._listed() if get("from_stdin") else [self._source(name) for name in names]
            job = self.job([] if get("from_stdin") else sources, Links.FOLLOW, as_list=True)
            check_room(job, from_disk=not all(map(has_scheme, names or [""])))
            if not get("exact"):
                check_name(destination, last, names)
        if self._links:
            scanned = map(block_on, map(self._links.scan, sources))
            sources = scanned if get("from_stdin") else list(scanned)
        plan = Plan(job, sources, destination, exact=bool(get("exact")))
        reads_stdin = "-" in names or bool(get("from_stdin"))
        self.run(job, plan, destination, concatenate=block_on(plan.concatenates()), reads_stdin=reads_stdin)

    def locate(self, text: str, *, is_source: bool = True) -> Location:
        if text == "-":
            return STDIN
        # A chain of filesystems can hide that the source is the destination.
        refuse(self._get("move") and "::" in text.partition("://")[0] and "://" in text, "mv cannot use a URL with ::")
        location = self._session.locate(text, absolute=bool(self._get("dask")), is_source=is_source)
        refuse(location == (self._cloud, ""), f"{text!r} names no bucket")
        return location

    def locate_destination(self, text: str) -> Location:
        destination = STDOUT if text == "-" else self.locate(text, is_source=False)
        if isinstance(destination.backend, Cloud):
            path = destination.backend.store.parse(destination.name)
            return Location(destination.backend, destination.name if path.key else f"{path.bucket}/")
        for name in (*_FIELDS, "metadata", "append", "gzip_local", "gzip_local_all"):
            given = self._get(name) is not None and self._get(name) is not False
            refuse(given, f"{args.flag(name)} needs a gs:// destination")
        refuse(self._get("preserve_posix") and destination.backend != LOCAL, "-P needs a local or gs:// destination")
        return destination

    def job(
        self, ends: Iterable[Location | Result], links: Links, *, as_list: bool = False, as_gcloud: bool = False
    ) -> Job:
        """`ends` are the folders that filters apply in, and `links` is what holds if no flag says otherwise."""
        get = self._get
        fields = check_flags({name: get(name) for name in (*_FIELDS, "raw")})
        fields["metadata"] = args.metadata(get("metadata"))
        if get("no_clobber"):
            fields["if_generation_match"] = 0
        located = [end for end in ends if isinstance(end, Location)]
        names = filtering.build(self._given, located, as_list=as_list, as_gcloud=as_gcloud)
        if get("ignore_symlinks") is not None:
            links = Links.SKIP if get("ignore_symlinks") else Links.FOLLOW
        local_state = not (get("dry_run") or get("dask") or get("check"))
        write = WriteOptions.parse(self._cloud.store.options, fields)
        return Job(
            write,
            recursive=bool(get("recursive")),
            filter=names,
            links=links,
            move=bool(get("move")),
            append=bool(get("append")),
            keep_existing=bool(get("no_clobber")),
            preserve_posix=bool(get("preserve_posix")),
            gzip=gzip_suffixes(get("gzip_local_all") or get("gzip_local"), write),
            check=bool(get("check")),
            dry_run=bool(get("dry_run")),
            streamed_sources=bool(get("from_stdin")),
            journals=resume.Journals(resume.default_folder()) if local_state else None,
            cluster_run=os.urandom(4).hex() if get("dask") else "",
        )

    def run(
        self,
        job: Job,
        plan: AsyncIterable[Step],
        destination: Location,
        *,
        concatenate: bool = False,
        reads_stdin: bool = False,
    ) -> Report:
        get, session = self._get, self._session
        as_json, verbose = bool(get("as_json")), bool(get("verbose"))
        report = Report(session, as_json=as_json, verbose=verbose, dry_run=job.dry_run, listed=self._names)
        streaming, jobs = destination == STDOUT, get("jobs") or self._cloud.store.options.batch_size
        try:
            with ExitStack() as stack:
                client = stack.enter_context(_dask_client(get("dask"))) if get("dask") and not job.dry_run else None
                display: Watcher = _ByteCount(report)
                shares_terminal = (streaming or report.prints_results) and sys.stdout.isatty()
                shares_terminal |= reads_stdin and sys.stdin.isatty()
                if sys.stderr.isatty() and not (session.quiet or job.dry_run or shares_terminal):
                    from stitchfs.cli.display import Display

                    stack.enter_context((display := Display()).shown())

                def carry_out(steps: AsyncIterable[Step], add: Callable[[Result], object]) -> Work[None]:
                    if concatenate and isinstance(destination.backend, Cloud):
                        return append_all(job, steps, add, destination.backend, destination.name, display)
                    if self._links:
                        return self._links.run(job, steps, add, jobs, display)
                    return run(job, steps, add, 1 if concatenate else jobs, display, client)

                with usage():
                    logged = with_manifest(get("manifest_path"), job, carry_out)
                block_on(logged(plan, report.add))
        except KeyboardInterrupt:
            if job.append and not job.dry_run:
                output.say("warning: the append may have been completed. Look at the object before you repeat it")
            report.summarise(interrupted=True)
            raise
        else:
            if not streaming:
                report.summarise()
        finally:
            if job.journals and job.journals.any_kept and not session.quiet:
                # The destination exists by now, so without -T the folder would go inside it.
                flag = ", with -T," if isinstance(plan, Plan) and plan.rerun_would_nest else ""
                output.say(f"Run the same command again{flag} to resume where it stopped.")
        return report

    def _source(self, name: str) -> Location | Result:
        try:
            return self.locate(name)
        except (OSError, ImportError) as error:  # of another filesystem, which is opened here
            return failed(error, name)

    def _listed(self) -> Iterator[Location | Result]:
        try:
            for name in self._names:
                try:
                    yield self._source("./-" if name == "-" else name)
                except ValueError as error:
                    yield failed(error, name)
        except ValueError as error:
            yield failed(error, "-")


class _ByteCount(Watcher):
    """Keeps a report told of the bytes of unfinished files, for its progress lines."""

    def __init__(self, report: Report) -> None:
        self._report = report

    def watch(self, step: Copy) -> AbstractContextManager[Progress]:
        return nullcontext(self)

    def set_size(self, size: int | None) -> None:
        pass

    def relative_update(self, inc: int) -> None:
        self._report.bytes_so_far += inc


def _dask_client(address: Any) -> Any:
    try:
        from distributed import Client
        from distributed.comm.addressing import get_address_host_port
    except ImportError:
        raise ImportError("--dask needs Dask. To install it, run: pip install 'stitchfs[dask]'") from None
    with usage():
        get_address_host_port(address)
    return Client(address, set_as_default=False, timeout=10)
