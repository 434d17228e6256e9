"""`restore`."""

from collections.abc import Iterator
from datetime import datetime
from typing import Annotated

from typer import Option

from stitchfs.cli import arguments as args
from stitchfs.cli.name_list import NameList
from stitchfs.cli.report import Report
from stitchfs.cli.session import Session, usage
from stitchfs.options.times import moment
from stitchfs.transfer.plan.steps import Result, Status, failed


async def restore(
    session: Session,
    urls: args.UrlsOrStdin = None,
    deleted_after: Annotated[
        str | None,
        Option(
            "--deleted-after",
            "--deleted-after-time",
            metavar="TIME",
            help="Restore all that was deleted since this time, such as 2025-03-01T14:30Z, or 2h for two hours ago.",
        ),
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", "--allow-overwrite", help="Also replace objects that exist now.")
    ] = False,
    recursive: Annotated[bool, Option("--recursive", "-r", "-R", help="Include folders that match.")] = False,
    from_stdin: args.FromStdin = False,
    dry_run: args.DryRun = False,
    as_json: args.Json = False,
    verbose: args.Verbose = False,
) -> None:
    """Bring back deleted objects or whole folders.

    The bucket must have soft delete or versioning. For a folder or pattern, only the files that were deleted last are
    restored, unless --deleted-after says how far back to go.

    \b
    Examples:
      stitchfs restore gs://my-bucket/report.pdf
      stitchfs restore --deleted-after 1h --dry-run gs://my-bucket/photos
      stitchfs restore --overwrite 'gs://my-bucket/report.pdf#1740839400000000'
    """
    from stitchfs.ops.namespace import restore as restoring  # other commands start faster without it

    with usage():
        session.urls_or_stdin(urls, from_stdin)
        since = None if deleted_after is None else _time(deleted_after)
    listed = NameList()
    report = Report(session, as_json=as_json, verbose=verbose, dry_run=dry_run, listed=listed)
    planner = restoring.Planner(
        session.store, recursive=recursive, overwrite=overwrite, deleted_after=since, several=len(urls or ()) != 1
    )

    def given() -> Iterator[str]:
        for url in dict.fromkeys(urls) if urls else listed:
            try:
                yield session.in_bucket(url)
            except ValueError as error:
                report.fail(error, url)

    def record(each: restoring.Restoration) -> None:
        names = f"{each.source.path}#{each.source.generation}", str(each.source.path)
        if each.error:
            report.add(failed(each.error, *names))
        elif each.too_early:
            report.add(Result(Status.IGNORED, *names, reason=f"{each.skipped}. To restore it, pass --deleted-after"))
        elif each.skipped:
            report.add(Result(Status.SKIPPED, *names, reason=each.skipped))
        else:
            report.add(Result(Status.RESTORED, *names, each.source.size))

    plan = planner.plan(given(), lambda url, error: report.fail(error, url))
    await restoring.restore(session.store, plan, record, dry_run=dry_run)
    report.summarise()


def _time(text: str) -> datetime:
    try:  # a duration needs its unit, or a year would pass for seconds
        return moment(
            "--deleted-after", args.duration(text) if text.strip().lower().endswith(tuple("smhdwy")) else text
        )
    except ValueError:
        raise ValueError(f"{text!r} is not a time such as 2025-03-01T14:30Z, or a duration such as 90m or 2d") from None
