"""`set`."""

from typing import Annotated, Any

from typer import Option

from stitchfs.cli import arguments as args
from stitchfs.cli.filtering import Selection, filter_options
from stitchfs.cli.listing import entries
from stitchfs.cli.name_list import NameList
from stitchfs.cli.report import Report
from stitchfs.cli.session import Session, refuse, usage
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.ops.write import patching
from stitchfs.options import writing
from stitchfs.options.times import moment
from stitchfs.runtime.iterators import Items, chain
from stitchfs.transfer.plan.gcloud_rules import needs_recursion, no_matches
from stitchfs.transfer.plan.planning import chained
from stitchfs.transfer.plan.steps import Result, Status


def _removing(field: str) -> Any:
    return Option(f"--clear-{field.lower()}", help=f"Remove the {field}.")


def _field_options(
    content_type: Annotated[str | None, Option(metavar="TYPE", help="Set the Content-Type.")] = None,
    cache_control: args.CacheControl = None,
    content_encoding: args.ContentEncoding = None,
    content_disposition: Annotated[str | None, Option(metavar="TEXT", help="Set the Content-Disposition.")] = None,
    content_language: Annotated[str | None, Option(metavar="CODE", help="Set the Content-Language.")] = None,
    custom_time: Annotated[
        str | None, Option(metavar="TIME", help="Set the custom time. It can never be moved back or removed.")
    ] = None,
    metadata: args.Metadata = None,
    remove_metadata: Annotated[
        list[str] | None, Option(metavar="KEY", help="Remove this custom metadata key. Can be repeated.")
    ] = None,
    clear_metadata: Annotated[
        bool, Option("--clear-metadata", help="Remove all custom metadata that --metadata does not set.")
    ] = False,
    clear_content_type: Annotated[bool, _removing("Content-Type")] = False,
    clear_cache_control: Annotated[bool, _removing("Cache-Control")] = False,
    clear_content_encoding: Annotated[bool, _removing("Content-Encoding")] = False,
    clear_content_disposition: Annotated[bool, _removing("Content-Disposition")] = False,
    clear_content_language: Annotated[bool, _removing("Content-Language")] = False,
    storage_class: Annotated[str | None, Option("--storage-class", "-s", hidden=True)] = None,  # gcloud's; refused
) -> None:
    """Only the signature is used."""


@args.also_taking(_field_options, filter_options)
async def set_fields(
    session: Session,
    urls: args.UrlsOrStdin = None,
    recursive: args.Recursive = False,
    from_stdin: args.FromStdin = False,
    dry_run: args.DryRun = False,
    as_json: args.Json = False,
    verbose: args.Verbose = False,
    keep_going: args.KeepGoing = False,
    **options: Any,
) -> None:
    """Change the fields and custom metadata of objects.

    The bytes and the generation stay as they are, and so does every value that you do not name.

    \b
    Examples:
      stitchfs set --content-type text/html gs://my-bucket/index
      stitchfs set -r --include '*.css' --cache-control max-age=3600 gs://my-bucket/site
      stitchfs set --metadata owner=data --remove-metadata draft 'gs://my-bucket/*.csv'
    """
    with usage():
        selection = Selection(session, options, session.urls_or_stdin(urls, from_stdin), changes=True)
        edit = _edit(options)
    listed = NameList()
    report = Report(session, as_json=as_json, verbose=verbose, dry_run=dry_run, listed=listed)

    async def objects(url: str) -> Items[ObjectInfo]:
        try:
            name, has_files = session.in_bucket(url), False
            found = await entries(session, name, selection.fields(patching.FIELDS), recursive=recursive, inside=False)
            async for entry, taken in selection.judge(name, found, report.fail):
                has_files |= isinstance(entry, ObjectInfo)
                if isinstance(entry, ObjectInfo) and taken:
                    yield entry
            if not (has_files or recursive):
                raise (no_matches if await session.connect().is_pattern(name) else needs_recursion)(url)
        except (OSError, ValueError) as error:
            report.fail(error, url)

    def record(info: ObjectInfo, outcome: bool | OSError) -> None:
        url = f"gs://{info.name}"
        if isinstance(outcome, OSError):
            report.fail(outcome, url)
        else:
            report.add(Result(Status.UPDATED if outcome else Status.UNCHANGED, None, url))

    found = chained(chain(map(objects, dict.fromkeys(urls) if urls else listed)), slow_to_start=not recursive)
    await patching.change_all(session.store, found, edit, record, dry_run=dry_run)
    report.summarise()


def _edit(given: dict[str, Any]) -> patching.Edit:
    refuse(given["storage_class"], "set cannot change the storage class. Copy the objects with cp --storage-class")
    fields: dict[str, Any] = {}
    for name, field in writing.FIXED_KEYS.items():
        flag, value, clear = args.flag(name), given[name], given.get(f"clear_{name}")
        if value is not None:
            refuse(clear, f"{flag} and --clear-{flag[2:]} cannot be used together")
            fields[field] = writing.header_text(flag, moment(flag, value) if name == "custom_time" else value)
            refuse(not fields[field], f"{flag} is empty. To remove the field, use --clear-{flag[2:]}")
        elif clear:
            fields[field] = None
    added, removed = args.metadata(given["metadata"]) or {}, given["remove_metadata"] or []
    refuse(added.keys() & set(removed), "--metadata and --remove-metadata name the same key")
    if added or removed:
        fields["metadata"] = writing.custom_metadata(dict.fromkeys(removed) | added)
    refuse(not (fields or given["clear_metadata"]), "give something to change, such as --content-type or --metadata")
    return patching.Edit(fields, given["clear_metadata"])
