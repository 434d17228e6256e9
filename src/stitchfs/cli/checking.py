"""`check` and `hash`."""

import base64
import hashlib
from dataclasses import replace
from typing import Annotated, Any

from typer import Argument, Exit, Option

from stitchfs import crc32c
from stitchfs.cli import arguments as args
from stitchfs.cli import output
from stitchfs.cli.filtering import filter_options
from stitchfs.cli.session import Session, refuse, usage
from stitchfs.cli.transfer import Transfer
from stitchfs.runtime.iterators import Items, chain
from stitchfs.transfer.backends.base import Backend, Location
from stitchfs.transfer.backends.cloud import FIELDS, Cloud
from stitchfs.transfer.backends.items import Item
from stitchfs.transfer.backends.streams import STDIN
from stitchfs.transfer.job import Links
from stitchfs.transfer.plan import check as checking
from stitchfs.transfer.plan.gcloud_rules import needs_recursion, no_matches
from stitchfs.transfer.plan.planning import chained

_Hashes = dict[str, bytes | None]


@args.also_taking(filter_options)
def check(
    session: Session,
    source: args.Source,
    destination: args.Destination,
    one_way: Annotated[bool, Option("--one-way", help="Ignore files that only the destination has.")] = False,
    ignore_symlinks: Annotated[bool, Option("--ignore-symlinks", "-e", help="Skip symbolic links.")] = False,
    raw: args.Raw = False,
    as_json: args.Json = False,
    verbose: Annotated[bool, Option("--verbose", "-v", help="Also print the files that match.")] = False,
    jobs: args.Jobs = None,
    recursive: args.AlwaysRecursive = False,
    **filters: Any,
) -> None:
    """Compare two folders or files by size and CRC32C.

    It prints each file that is different, missing or extra at the destination. The exit status is 1 if there is any,
    or if a file could not be compared. An object that has a checksum is not downloaded.

    \b
    Examples:
      stitchfs check photos gs://my-bucket/photos
      stitchfs check --one-way gs://my-bucket/data gs://my-backup/data
    """
    options = {"ignore_symlinks": ignore_symlinks, "raw": raw, "as_json": as_json, "verbose": verbose, "jobs": jobs}
    transfer = Transfer(session, recursive=True, check=True, **options, **filters)
    with usage():
        refuse("-" in (source, destination), "check compares files or folders, and cannot read standard input")
        origin, target = transfer.locate(source), transfer.locate(destination)
        job = transfer.job([origin, target], Links.FOLLOW)
    plan = checking.plan(job, origin, target, one_way=one_way)
    if transfer.run(job, plan, target).differences:
        raise Exit(1)


async def hash_files(
    session: Session,
    paths: Annotated[list[str], Argument(metavar="PATH...", hidden=True)],
    recursive: args.Recursive = False,
    as_hex: Annotated[bool, Option("--hex", help="Print hexadecimal digits instead of base64.")] = False,
    skip_crc32c: Annotated[bool, Option("--skip-crc32c", help="Print only the MD5.")] = False,
    skip_md5: Annotated[bool, Option("--skip-md5", help="Print only the CRC32C, which is faster to compute.")] = False,
    download: Annotated[bool, Option("--download", help="Download objects that have no MD5, and compute it.")] = False,
    as_json: args.Json = False,
) -> None:
    """Print the CRC32C and MD5 of files and objects.

    An object's hashes come from the service, and are those of its stored bytes. If it has no MD5, as after a parallel
    upload, a dash is printed.

    \b
    Examples:
      stitchfs hash report.pdf gs://my-bucket/report.pdf
      stitchfs hash -r --hex --skip-crc32c gs://my-bucket/photos
    """
    with usage():
        refuse(skip_crc32c and skip_md5, "--skip-crc32c and --skip-md5 together leave nothing to print")
        session.connect(raw=True)
        places = [STDIN if path == "-" else session.locate(path, is_source=True) for path in paths]
        for place, path in zip(places, paths, strict=True):
            refuse(isinstance(place.backend, Cloud) and not place.name, f"{path!r} names no bucket")
    kinds, printed = [kind for kind, skip in [("crc32c", skip_crc32c), ("md5", skip_md5)] if not skip], 0
    session.show_progress(lambda: f"hashed {output.counted(printed, 'file')}")

    async def hashed(backend: Backend, item: Item) -> Items[tuple[str, _Hashes]]:
        with session.attempting(shown := backend.show(item.name)):
            yield shown, await _hashes(backend, item, kinds, download=download)

    async def work() -> Items[Items[tuple[str, _Hashes]]]:
        for backend, name in places:
            backend = replace(backend, fields=f"{FIELDS},md5Hash") if isinstance(backend, Cloud) else backend
            with session.attempting(backend.show(name)):
                async for item in _files(Location(backend, name), recursive=recursive):
                    yield hashed(backend, item)

    async for name, hashes in chained(work(), slow_to_start=all(isinstance(each.backend, Cloud) for each in places)):
        texts = {kind: _spelt(hashes[kind], as_hex) for kind in kinds}
        printed += 1
        if as_json:
            output.emit_json({"url": name, **texts})
        else:
            output.emit("  ".join([*(text or "-" for text in texts.values()), name]))


async def _files(place: Location, *, recursive: bool) -> Items[Item]:
    backend, name = place
    is_pattern, found, covered = await backend.is_pattern(name), False, "\0"
    async for top in backend.match(name) if is_pattern else chain([await backend.look(name)]):
        if top.problem or not top.is_folder:
            items = chain([] if top.name.startswith(covered) else [top])
        elif recursive and not top.name.startswith(covered):
            items, covered = backend.find(top.name, ordered=True), top.name
        elif is_pattern:
            continue
        else:
            raise needs_recursion(backend.show(top.name))
        found = True
        async for item in items:
            if item.skip_reason:
                output.say(f"warning: skipped {backend.show(item.name)}: {item.skip_reason}")
            elif item.problem or not item.is_folder:
                yield item
    if not found:
        raise no_matches(place)


async def _hashes(backend: Backend, item: Item, kinds: list[str], *, download: bool) -> _Hashes:
    if item.problem:
        raise item.problem
    if isinstance(backend, Cloud) and (info := (item := await backend.with_checksum(item)).info):
        backend.store.client.keys.require(info)  # without its key, the service shows no checksum
        stored = {"crc32c": info.resource.get("crc32c"), "md5": info.resource.get("md5Hash")}
        if all(stored[kind] or (kind == "md5" and not download) for kind in kinds):
            return {kind: base64.b64decode(text) if text else None for kind, text in stored.items()}
    crc, md5 = 0, hashlib.md5(usedforsecurity=False)
    async for data in backend.read(item):
        crc = crc32c.extend(crc, data)
        if "md5" in kinds:
            md5.update(data)
    return {"crc32c": crc.to_bytes(4), "md5": md5.digest()}


def _spelt(digest: bytes | None, as_hex: bool) -> str | None:
    return (digest and (digest.hex() if as_hex else base64.b64encode(digest).decode())) or None
