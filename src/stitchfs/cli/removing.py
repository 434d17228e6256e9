"""`rm` and `sweep`."""

from typing import Annotated

from typer import Argument, Option

from stitchfs.cli import arguments as args
from stitchfs.cli import output
from stitchfs.cli.name_list import NameList
from stitchfs.cli.report import Report
from stitchfs.cli.session import Session, usage
from stitchfs.ops.namespace import delete, globbing, listing, remnants, tree
from stitchfs.ops.namespace.tree import Directory, Entry
from stitchfs.ops.write import deleting
from stitchfs.paths import ObjectPath
from stitchfs.runtime.iterators import Items
from stitchfs.transfer.plan.gcloud_rules import needs_recursion, no_matches
from stitchfs.transfer.plan.steps import Result, Status, failed


async def rm(
    session: Session,
    urls: Annotated[list[str] | None, Argument(metavar="URL...", hidden=True)] = None,
    recursive: args.Recursive = False,
    from_stdin: args.FromStdin = False,
    force: Annotated[bool, Option("--force", "-f", help="A name that does not exist is no failure.")] = False,
    if_generation_match: Annotated[
        int | None, Option(min=1, metavar="N", help="Delete the one object only if it is at this generation.")
    ] = None,
    dry_run: args.DryRun = False,
    as_json: args.Json = False,
    verbose: args.Verbose = False,
    keep_going: args.KeepGoing = False,
) -> None:
    """Delete objects or folders. A bucket itself always stays.

    \b
    Examples:
      stitchfs rm gs://my-bucket/old.txt
      stitchfs rm -r --dry-run gs://my-bucket/scratch
    """
    with usage():
        if from_stdin == bool(urls):
            raise ValueError("give either URLs or -I")
        if if_generation_match and (recursive or len(urls or ()) != 1):
            raise ValueError("--if-generation-match takes one object, and neither -r nor -I")
        for url in urls or ():
            session.in_bucket(url)
    listed = NameList()
    report = Report(session, as_json=as_json, verbose=verbose, dry_run=dry_run, listed=listed)

    async def record(name: object, error: Exception | None) -> None:
        if isinstance(error, FileNotFoundError) and not recursive and isinstance(name, ObjectPath):
            error = needs_recursion(str(name)) if await session.connect().is_folder(name.name) else error
        if error is None:
            report.add(Result(Status.DELETED, None, str(name)))
        elif not (force and isinstance(error, FileNotFoundError)) or listed.suspicion(str(name)):
            report.add(failed(error, name))

    async def to_delete() -> Items[Entry | ObjectPath]:
        for url in dict.fromkeys(urls) if urls else listed:
            try:
                async for each in _expand(session, session.in_bucket(url), recursive=recursive, look=dry_run):
                    yield each
            except (OSError, ValueError) as error:
                await record(url, error)

    if if_generation_match and urls:
        path = await session.connect().parse(session.in_bucket(urls[0]))
        try:
            await deleting.delete_if(session.store, path, if_generation_match, dry_run=dry_run)
            await record(path, None)
        except (OSError, ValueError) as refusal:
            await record(path, refusal)
    elif dry_run:
        async for each in to_delete():
            if isinstance(each, Directory):
                for path in [marker.path for marker in each.markers] + [each.path] * each.managed:
                    await record(path, None)
            else:
                await record(each if isinstance(each, ObjectPath) else each.path, None)
    else:
        await delete.remove(session.store, to_delete(), record)
    report.summarise()


async def _expand(session: Session, name: str, *, recursive: bool, look: bool) -> Items[Entry | ObjectPath]:
    cloud, store, fields = session.connect(), session.store, listing.IDENTITY
    if await cloud.is_pattern(name):
        found = globbing.expand_pattern(store, name, recursive=recursive, fields=fields, removing=True)
        missing = no_matches(cloud.show(name))
    else:
        path = await cloud.parse(name)
        missing = tree.not_found(path)
        if not recursive or path.generation is not None:
            if not path.could_be_file or (look and isinstance(await tree.lookup(store, path), Directory)):
                raise needs_recursion(str(path))
            yield path
            return
        found = remnants.find(store, path, fields=fields, hidden=True)
    nothing = True
    async for entry in found:
        if recursive or not isinstance(entry, Directory):
            nothing = False
            yield entry
    if nothing:
        raise missing


async def sweep(
    session: Session,
    url: Annotated[str, Argument(metavar="URL", hidden=True)],
    older_than: Annotated[
        str, Option(metavar="DURATION", help="Spare younger ones. Less than 7h can break an upload that is running.")
    ] = "1d",
) -> None:
    """Remove the temporary objects that killed writers left.

    \b
    Examples:
      stitchfs sweep gs://my-bucket
      stitchfs sweep --older-than 2h gs://my-bucket
    """
    with usage():
        path, age = session.store.parse(session.in_bucket(url)), args.duration(older_than)
    removed = await delete.sweep(session.store, path, age)
    for name in removed:
        output.emit(f"gs://{name}")
    if not session.quiet:
        output.say(f"Removed {output.counted(len(removed), 'temporary object')}")
