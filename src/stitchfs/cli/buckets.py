"""`mb` and `rb`."""

import errno
from collections.abc import Awaitable, Callable
from typing import Annotated

from typer import Option

from stitchfs.cli import arguments as args
from stitchfs.cli.report import Report
from stitchfs.cli.session import Session, refuse, usage
from stitchfs.errors import failure
from stitchfs.ops.namespace import directories, listing
from stitchfs.options import checks, writing
from stitchfs.paths import ObjectPath
from stitchfs.transfer.plan.steps import Result, Status

_NOT_EMPTY = (
    "The bucket is not empty. rm -r deletes its objects, including hidden temporary ones, and ls -a -r shows any old "
    "versions, which count too"
)


async def mb(
    session: Session,
    urls: args.Urls,
    location: Annotated[
        str | None, Option("--location", "-l", metavar="NAME", help="Where to store it, such as EU or us-east1.")
    ] = None,
    storage_class: Annotated[
        str | None,
        Option("--storage-class", "--default-storage-class", "-c", metavar="CLASS", help="The class of new objects."),
    ] = None,
    hierarchical: Annotated[
        bool,
        Option("--hierarchical", "--enable-hierarchical-namespace", help="Give it real folders and uniform access."),
    ] = False,
    uniform_access: Annotated[
        bool, Option("--uniform-bucket-level-access", "-b", help="Control access by IAM alone, with no ACLs.")
    ] = False,
    dry_run: args.DryRun = False,
    as_json: args.Json = False,
) -> None:
    """Create buckets.

    Unless you say otherwise, the service puts a bucket in the US, with the Standard class. Its location, and whether
    it has real folders, cannot be changed later.

    \b
    Examples:
      stitchfs mb --project my-project --location europe-west4 gs://my-bucket
      stitchfs mb --storage-class nearline --hierarchical gs://my-archive
    """
    with usage():
        paths = _buckets(session, urls)
        refuse(location is not None and not location.strip(), "--location is empty")
        if storage_class is not None:
            storage_class = checks.choice("--storage-class", storage_class, writing.STORAGE_CLASSES)
    given = {"location": location and location.strip(), "storage_class": storage_class}
    request = directories.bucket_request(
        given | {"enable_hierarchical_namespace": hierarchical, "uniform_access": uniform_access}
    )

    async def make(path: ObjectPath) -> None:
        await directories.make_bucket(session.store, path.bucket, *request, dry_run=dry_run)

    await _each(paths, make, Status.CREATED, Report(session, as_json=as_json, dry_run=dry_run, noun="bucket"))


async def rb(session: Session, urls: args.Urls, dry_run: args.DryRun = False, as_json: args.Json = False) -> None:
    """Delete empty buckets.

    A bucket that holds anything is refused. Once a bucket is deleted, anyone can take its name.

    \b
    Examples:
      stitchfs rb gs://my-bucket
    """
    with usage():
        paths = _buckets(session, urls)

    async def remove(path: ObjectPath) -> None:
        try:
            await (foresee(path) if dry_run else directories.remove_bucket(session.store, path.bucket))
        except OSError as error:
            raise (
                failure(OSError, path, _NOT_EMPTY, errno.ENOTEMPTY) if error.errno == errno.ENOTEMPTY else error
            ) from None

    async def foresee(path: ObjectPath) -> None:
        pages = listing.pages(session.store, path, recursive=True, fields=listing.NAMES, versions=True, hidden=True)
        async for page in pages:
            if page.items:
                raise directories.not_empty(path)

    await _each(paths, remove, Status.DELETED, Report(session, as_json=as_json, dry_run=dry_run, noun="bucket"))


def _buckets(session: Session, urls: list[str]) -> list[ObjectPath]:
    paths = [session.store.parse(session.in_bucket(url)) for url in urls]
    for path in paths:
        refuse(path.key, f"{str(path)!r} names something inside a bucket. Give only the bucket: gs://{path.bucket}")
    return list(dict.fromkeys(paths))


async def _each(
    paths: list[ObjectPath], act: Callable[[ObjectPath], Awaitable[None]], done: Status, report: Report
) -> None:
    for path in paths:
        try:
            await act(path)
        except (OSError, ValueError) as error:
            report.fail(error, path)
        else:
            report.add(Result(done, None, str(path)))
    report.summarise()
