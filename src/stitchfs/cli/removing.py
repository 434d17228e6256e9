"""`rm` and `sweep`."""

from itertools import accumulate
from typing import Annotated, Any

from typer import Argument, Option

from stitchfs.cli import arguments as args
from stitchfs.cli import output
from stitchfs.cli.filtering import Selection, filter_options
from stitchfs.cli.name_list import NameList
from stitchfs.cli.report import Report
from stitchfs.cli.session import Session, usage
from stitchfs.ops.namespace import delete, globbing, listing, remnants, tree
from stitchfs.ops.namespace.tree import Directory, Entry
from stitchfs.ops.write import deleting
from stitchfs.paths import ObjectPath
from stitchfs.runtime.iterators import Items, chain
from stitchfs.transfer.plan.gcloud_rules import needs_recursion, no_matches
from stitchfs.transfer.plan.planning import chained
from stitchfs.transfer.plan.steps import Result, Status


@args.also_taking(filter_options)
async def rm(
    session: Session,
    urls: args.UrlsOrStdin = None,
    recursive: args.Recursive = False,
    from_stdin: args.FromStdin = False,
    force: Annotated[bool, Option("--force", "-f", help="Do not fail if a name does not exist.")] = False,
    if_generation_match: Annotated[
        int | None, Option(min=1, metavar="N", help="Delete one object, and only if it has this generation.")
    ] = None,
    dry_run: args.DryRun = False,
    as_json: args.Json = False,
    verbose: args.Verbose = False,
    keep_going: args.KeepGoing = False,
    **filters: Any,
) -> None:
    """Delete objects or folders.

    The bucket itself is never deleted. Use rb for that.

    \b
    Examples:
      stitchfs rm gs://my-bucket/old.txt
      stitchfs rm -r --dry-run gs://my-bucket/scratch
      stitchfs rm -r --min-age 30d --include '*.log' gs://my-bucket/logs
    """
    with usage():
        selection = Selection(session, filters, session.urls_or_stdin(urls, from_stdin), changes=True)
        if if_generation_match and (recursive or selection.filter or len(urls or ()) != 1):
            raise ValueError("--if-generation-match is for one object, so it cannot be used with -r, -I or a filter")
    listed = NameList()
    report = Report(session, as_json=as_json, verbose=verbose, dry_run=dry_run, listed=listed)

    async def record(name: object, error: Exception | None) -> None:
        if isinstance(error, FileNotFoundError) and not recursive and isinstance(name, ObjectPath):
            error = needs_recursion(str(name)) if await session.connect().is_folder(name.name) else error
        if error is None:
            report.add(Result(Status.DELETED, None, str(name)))
        elif not (force and isinstance(error, FileNotFoundError)) or listed.suspicion(str(name)):
            report.fail(error, name)

    async def named(url: str) -> Items[Entry | ObjectPath]:
        try:
            name = session.in_bucket(url)
            if selection.filter:
                found = _selected(session, name, selection, report, recursive=recursive)
            else:
                found = _expand(session, name, listing.IDENTITY, recursive=recursive, look=dry_run, hidden=True)
            async for each in found:
                yield each
        except (OSError, ValueError) as error:
            await record(url, error)

    def to_delete() -> Items[Entry | ObjectPath]:
        given = chain(map(named, dict.fromkeys(urls) if urls else listed))
        return chained(given, slow_to_start=bool(selection.filter) and not recursive)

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
                is_real = await delete.is_real_folder(session.store, each)
                for path in [marker.path for marker in each.markers] + [each.path] * is_real:
                    await record(path, None)
            else:
                await record(each if isinstance(each, ObjectPath) else each.path, None)
    else:
        await delete.remove(session.store, to_delete(), record)
    report.summarise()


async def _selected(
    session: Session, name: str, selection: Selection, report: Report, *, recursive: bool
) -> Items[Entry | ObjectPath]:
    """The files that pass the filter, and then the folders that pass it and have nothing left in them."""
    store, fields = session.store, selection.fields(listing.IDENTITY)
    found = _expand(session, name, fields, recursive=recursive, look=False, hidden=False)
    version = None

    async def described() -> Items[Entry]:
        nonlocal version
        async for each in found:
            if isinstance(each, ObjectPath):
                version = each if each.generation else None
                if isinstance(each := await tree.lookup(store, each), Directory):
                    raise needs_recursion(f"gs://{name}")
            yield each

    folders: dict[str, Directory] = {}
    async for entry, taken in selection.judge(name, described(), report.fail):
        if not taken or (isinstance(entry, Directory) and entry.managed):  # whose IAM policy could not be restored
            for above in accumulate(f"{part}/" for part in entry.name.split("/")[:-1]) if folders else ():
                folders.pop(above, None)
        elif not isinstance(entry, Directory):
            yield version or entry
        elif entry.markers or await store.has_folders(entry.path.bucket):
            folders[f"{entry.name}/"] = entry
    for folder in folders.values():
        yield folder


async def _expand(
    session: Session, name: str, fields: str | None, *, recursive: bool, look: bool, hidden: bool
) -> Items[Entry | ObjectPath]:
    """A name that can be deleted without looking at it comes as a path. `hidden` includes our temporary objects."""
    cloud, store = session.connect(), session.store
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
        found = remnants.find(store, path, fields=fields, hidden=hidden)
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
        str, Option(metavar="DURATION", help="Keep newer ones. Less than 7h can break an upload that is running.")
    ] = "1d",
) -> None:
    """Delete temporary objects that were left by interrupted writes.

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
