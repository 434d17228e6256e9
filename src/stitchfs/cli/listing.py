"""`ls`, `stat` and `du`."""

from typing import Annotated, Any

from typer import Argument, Exit, Option

from stitchfs.cli import arguments as args
from stitchfs.cli import output
from stitchfs.cli.filtering import Selection, filter_options
from stitchfs.cli.process import OutputFailed
from stitchfs.cli.session import Session, usage
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.ops.namespace import globbing, listing, tree
from stitchfs.ops.namespace.tree import Directory, Entry
from stitchfs.runtime.iterators import Items, chain, take
from stitchfs.transfer.plan.gcloud_rules import no_matches

_LONG = "name,size,updated"


@args.also_taking(filter_options)
async def ls(
    session: Session,
    urls: Annotated[list[str] | None, Argument(metavar="[URL]...", hidden=True)] = None,
    long: Annotated[bool, Option("--long", "-l", help="Print sizes and times, and a total.")] = False,
    recursive: Annotated[bool, Option("--recursive", "-r", "-R", help="List the files in subfolders too.")] = False,
    all_versions: Annotated[bool, Option("--all-versions", "-a", help="List noncurrent versions too.")] = False,
    soft_deleted: Annotated[bool, Option("--soft-deleted", help="List only soft-deleted objects.")] = False,
    exhaustive: Annotated[bool, Option("--exhaustive", hidden=True)] = False,  # gcloud's; it is always on
    readable: args.Readable = False,
    as_json: args.Json = False,
    **filters: Any,
) -> None:
    """List files, folders or buckets.

    With no URL, it lists the buckets of your project.

    \b
    Examples:
      stitchfs ls gs://my-bucket
      stitchfs ls -l 'gs://my-bucket/logs/**.gz'
      stitchfs ls -l -r --soft-deleted gs://my-bucket/photos
    """
    with usage():
        names = [session.in_bucket(url, or_root=True) for url in urls or ["gs://"]]
        if soft_deleted and not all(names):
            raise ValueError("--soft-deleted lists objects, so it needs a URL that names a bucket")
        selection = Selection(session, filters, names, changes=False)
    fields = selection.fields(listing.EVERYTHING if as_json else _LONG if long else listing.NAMES)
    files = size = 0
    session.show_progress(lambda: f"listed {output.counted(files, 'file')}")
    for name in names:
        with session.attempting(f"gs://{name}"):
            if pinned := bool(name and (all_versions or soft_deleted)):
                found = await _generations(session, name, recursive=recursive, soft_deleted=soft_deleted)
            else:
                found = await entries(session, name, fields, recursive=recursive, inside=True)
            if (pinned or as_json) and selection.filter and selection.filter.limits:
                found = (await _with_true_size(session, entry) async for entry in found)
            async for entry, taken in selection.judge(name, found, session.fail):
                if not taken:
                    continue
                if isinstance(entry, ObjectInfo):
                    files, size = files + 1, size + entry.size
                elif recursive and name:
                    continue
                if as_json:
                    output.emit_json(_record(entry, pinned))
                else:
                    output.emit(_long_line(entry, readable, pinned) if long else _url(entry, pinned))
    if long and files and not as_json:
        output.emit(f"TOTAL: {files} objects, {size} bytes ({output.size(size)})")


async def stat(session: Session, urls: args.Urls, as_json: args.Json = False) -> None:
    """Print the fields and metadata of objects.

    The exit status is 1 if an object does not exist, and 3 if an error prevented finding out.

    \b
    Examples:
      stitchfs stat gs://my-bucket/report.pdf
      stitchfs -q stat gs://my-bucket/_SUCCESS && echo done
    """
    with usage():
        names = [session.in_bucket(url) for url in urls]
    session.connect()
    unanswered = False
    for name in names:
        try:
            async for entry in await entries(session, name, listing.EVERYTHING, recursive=False, inside=False):
                if as_json:
                    output.emit_json(_record(entry))
                elif not session.quiet:
                    _print_fields(entry)
        except OutputFailed:
            raise
        except Exception as error:
            missing = isinstance(error, FileNotFoundError)
            unanswered |= not missing
            if missing and session.quiet:
                session.failures += 1  # to a script that asks, this is an answer
            else:
                session.fail(error, f"gs://{name}")
    if unanswered:
        raise Exit(3)


@args.also_taking(filter_options)
async def du(
    session: Session,
    urls: args.Urls,
    summarize: Annotated[bool, Option("--summarize", "-s", help="Print only a total for each URL.")] = False,
    total: Annotated[bool, Option("--total", "-c", help="Finish with a grand total.")] = False,
    readable: args.Readable = False,
    as_json: args.Json = False,
    **filters: Any,
) -> None:
    """Print the sizes of files and folders.

    \b
    Examples:
      stitchfs du -sh gs://my-bucket/photos
    """

    def line(size: int, url: str | None) -> None:
        if as_json:
            output.emit_json({"url": url, "size": size})
        else:
            output.emit(f"{output.size(size) if readable else size:<12} {url or 'total'}")

    with usage():
        names = [session.in_bucket(url) for url in urls]
        selection = Selection(session, filters, names, changes=False)
    everything = size = 0
    session.show_progress(lambda: f"counted {output.size(everything + size)}")
    for name in names:
        with session.attempting(f"gs://{name}"):
            folders: list[tuple[str, int]] = []  # those now open, each with the running size at its start
            found = await entries(session, name, selection.fields(listing.SIZES), recursive=True, inside=True)
            async for entry, taken in selection.judge(name, found, session.fail):
                if not summarize:
                    while folders and not _url(entry).startswith(folders[-1][0]):
                        line(size - folders[-1][1], folders.pop()[0])
                    if isinstance(entry, Directory):
                        folders.append((_url(entry), size))
                    elif taken:
                        line(entry.size, _url(entry))
                if taken and (info := entry.marker if isinstance(entry, Directory) else entry):
                    size += info.size
            for folder, start in [(f"gs://{name}", 0)] if summarize else reversed(folders):
                line(size - start, folder)
            everything += size
        size = 0
    if total:
        line(everything, None)


async def entries(session: Session, name: str, fields: str | None, *, recursive: bool, inside: bool) -> Items[Entry]:
    """What a name or pattern stands for, streamed. With `inside`, a folder that is named stands for its contents."""
    cloud, store = session.connect(), session.store
    if await cloud.is_pattern(name):
        found = globbing.expand_pattern(store, name, recursive=recursive and not name.endswith("**"), fields=fields)
        if name.endswith("**") and not recursive:
            found = (entry async for entry in found if isinstance(entry, ObjectInfo))
        missing = no_matches(cloud.show(name))
    else:
        path = await cloud.parse(name)
        missing = tree.not_found(path)
        if recursive and path.bucket:
            found = tree.find(store, path, fields=fields, folders=True)
        elif isinstance(entry := await tree.lookup(store, path), Directory) and inside:
            return (each async for each in tree.children(store, entry.path, fields=fields) if each.path != entry.path)
        else:
            found = chain([entry])
    if not (head := await take(found, 1)):
        raise missing
    return chain(head, found)


async def _generations(session: Session, name: str, *, recursive: bool, soft_deleted: bool) -> Items[Entry]:
    from stitchfs.ops.namespace.history import History  # other listings start faster without it

    history = History(session.store, versions=not soft_deleted, soft_deleted=soft_deleted)
    found = history.find(name, recursive=recursive)
    if head := await take(found, 1):
        return chain(head, found)
    if name.partition("/")[2]:
        raise no_matches(f"gs://{name}")
    return chain([])


async def _with_true_size(session: Session, entry: Entry) -> Entry:
    """In a listing of every field, the size of an unfinalised object may lag."""
    if isinstance(entry, ObjectInfo) and entry.unfinalized and not entry.deleted:
        return await session.store.bucket(entry.path).stat_if_exists(entry.pinned) or entry
    return entry


def _url(entry: Entry, pinned: bool = False) -> str:
    if isinstance(entry, Directory):
        return f"gs://{entry.name}/"
    return f"gs://{entry.name}#{entry.generation}" if pinned else f"gs://{entry.name}"


def _long_line(entry: Entry, readable: bool, pinned: bool) -> str:
    if isinstance(entry, Directory):
        return f"{'':34}{_url(entry)}"
    size = output.size(entry.size) if readable else entry.size
    time = entry.deleted if entry.soft_deleted else entry.updated
    return f"{size:>10}  {time:%Y-%m-%dT%H:%M:%SZ}  {_url(entry, pinned)}"


def _record(entry: Entry, pinned: bool = False) -> dict[str, object]:
    if isinstance(entry, Directory):
        return {"url": _url(entry), "type": "directory"}
    return {"url": _url(entry, pinned), "type": "file", **entry.public_fields(), "size": entry.size}


def _print_fields(entry: Entry) -> None:
    output.emit(f"{_url(entry)}:")
    for field, value in _record(entry).items():
        if isinstance(value, dict):
            output.emit(f"  {field}:")
            for key, text in value.items():
                output.emit(f"    {key}: {text}")
        elif field not in ("url", "kind", "id", "selfLink", "mediaLink", "name", "bucket"):
            output.emit(f"  {field + ':':<25}{value}")
