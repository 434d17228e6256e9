"""`cp`, `mv` and `sync`."""

from dataclasses import replace
from typing import Annotated, Any

from typer import Context, Option

from stitchfs.cli import arguments as args
from stitchfs.cli.filtering import filter_options
from stitchfs.cli.refusals import check_name, check_room
from stitchfs.cli.session import Session, refuse, usage
from stitchfs.cli.transfer import Transfer
from stitchfs.transfer.backends.local import LOCAL
from stitchfs.transfer.job import Links
from stitchfs.transfer.plan import sync as syncing


def _copy_options(
    no_clobber: args.NoClobber = False,
    exact: args.Exact = False,
    from_stdin: args.FromStdin = False,
    gzip_local: args.Gzip = None,
    gzip_local_all: args.GzipAll = False,
    manifest_path: args.Manifest = None,
    if_generation_match: args.IfGeneration = None,
    keep_going: args.KeepGoing = False,
) -> None:
    """Those of `cp` and `mv`."""


def _transfer_options(
    ignore_symlinks: args.IgnoreSymlinks = None,
    content_type: args.ContentType = None,
    content_encoding: args.ContentEncoding = None,
    cache_control: args.CacheControl = None,
    storage_class: args.StorageClass = None,
    metadata: args.Metadata = None,
    preserve_posix: args.PreservePosix = False,
    raw: args.Raw = False,
    dry_run: args.DryRun = False,
    as_json: args.Json = False,
    verbose: args.Verbose = False,
    jobs: args.Jobs = None,
) -> None:
    """Those of all three commands."""


@args.also_taking(_copy_options, _transfer_options, filter_options)
def cp(
    session: Session,
    paths: args.Paths,
    recursive: args.Recursive = False,
    append: Annotated[bool, Option("--append", help="Add to the end of the object instead of replacing it.")] = False,
    append_mode: args.AppendMode = None,
    dask: args.Dask = None,
    **options: Any,
) -> None:
    """Copy files, folders or streams.

    A source or destination can be a local path, a gs:// URL, any other fsspec URL, or - for standard input or output.
    Quote wildcards, so that the shell leaves them alone.

    \b
    Examples:
      stitchfs cp report.pdf gs://my-bucket/
      stitchfs cp -r -T gs://my-bucket/photos photos
      stitchfs cp 'gs://my-bucket/logs/**.gz' logs/
      date | stitchfs cp --append - gs://my-bucket/runs.log
    """
    Transfer(session, recursive=recursive, append=append, append_mode=append_mode, dask=dask, **options).copy(paths)


@args.also_taking(_copy_options, _transfer_options, filter_options)
def mv(session: Session, paths: args.Paths, recursive: args.AlwaysRecursive = False, **options: Any) -> None:
    """Move files or folders.

    Each source is removed only after its copy has been verified.

    \b
    Examples:
      stitchfs mv gs://my-bucket/draft.txt gs://my-bucket/final.txt
      stitchfs mv outbox gs://my-bucket/inbox/
    """
    Transfer(session, recursive=True, move=True, **options).copy(paths)


@args.also_taking(_transfer_options, filter_options)
def sync(
    session: Session,
    context: Context,
    source: args.Source,
    destination: args.Destination,
    delete: Annotated[
        bool,
        Option(
            "--delete", "--delete-unmatched-destination-objects", "-d", help="Delete files that are not in the source."
        ),
    ] = False,
    max_delete: Annotated[
        int | None, Option(min=0, metavar="N", help="Delete nothing if more than N files would be deleted.")
    ] = None,
    checksum: Annotated[
        bool, Option("--checksum", "--checksums-only", help="Compare files by CRC32C instead of by time.")
    ] = False,
    keep_newer: Annotated[
        bool, Option("--skip-if-dest-has-newer-mtime", "-u", help="Skip files that are newer at the destination.")
    ] = False,
    no_clobber: Annotated[
        bool, Option("--no-clobber", help="Skip files that already exist at the destination.")
    ] = False,
    dask: args.Dask = None,
    recursive: Annotated[
        bool, Option("--recursive", "-r", "-R", help="Include subfolders. Only rsync needs this.")
    ] = False,
    keep_going: Annotated[bool, Option("--continue-on-error", "-C", hidden=True)] = False,
    dry_or_keep: Annotated[bool, Option("-n", hidden=True)] = False,
    checksum_or_continue: Annotated[bool, Option("-c", hidden=True)] = False,
    **options: Any,
) -> None:
    """Make a folder match another, by copying only what differs.

    --delete never deletes a file that a filter leaves out. It deletes nothing at all if any copy failed, or if the
    source is empty and --max-delete is not given.

    The name rsync runs this command with gcloud's defaults: it needs -r to include subfolders, and it skips symbolic
    links.

    \b
    Examples:
      stitchfs sync site gs://my-bucket/site
      stitchfs sync --delete --exclude '*.tmp' gs://my-bucket/data data
    """
    as_gcloud = context.info_name == "rsync"
    transfer = Transfer(session, recursive=recursive or not as_gcloud, no_clobber=no_clobber, dask=dask, **options)
    with usage():
        refuse(max_delete is not None and not delete, "--max-delete needs --delete")
        refuse(dry_or_keep, "-n means different things in gsutil and gcloud. Write --dry-run or --no-clobber")
        refuse(
            checksum_or_continue, "-c means different things in gsutil and gcloud. Write --checksum, or leave it out"
        )
        refuse("-" in (source, destination), "sync works on folders, and cannot use standard input or output")
        origin, target = transfer.locate(source), transfer.locate_destination(destination)
        job = transfer.job([origin, target], Links.SKIP if as_gcloud else Links.FOLLOW_INSIDE, as_gcloud=as_gcloud)
        job = replace(job, keep_mtime=True, checksum=checksum)
        check_room(job, from_disk=origin.backend == LOCAL)
        check_name(target, destination, [source])
    plan = syncing.plan(job, origin, target, delete=delete, max_delete=max_delete, keep_newer=keep_newer)
    transfer.run(job, plan, target)
