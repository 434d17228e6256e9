"""Options that several commands have, and the forms of their values."""

import inspect
import re
from collections.abc import Callable
from datetime import timedelta
from typing import Annotated

from typer import Argument, Option

Paths = Annotated[list[str], Argument(metavar="SOURCE... DESTINATION", hidden=True)]
Urls = Annotated[list[str], Argument(metavar="URL...", hidden=True)]

Recursive = Annotated[bool, Option("--recursive", "-r", "-R", help="Take folders, and all that they hold.")]
AlwaysRecursive = Annotated[bool, Option("--recursive", "-r", "-R", hidden=True)]
NoClobber = Annotated[bool, Option("--no-clobber", "-n", help="Skip files that exist at the destination.")]
Exact = Annotated[
    bool, Option("--no-target-directory", "-T", help="The destination is the copy's own name, even if it exists.")
]
FromStdin = Annotated[bool, Option("--read-paths-from-stdin", "-I", help="Read names from standard input, one a line.")]
Exclude = Annotated[list[str] | None, Option(metavar="GLOB", help="Leave out what matches. Repeatable.")]
Include = Annotated[list[str] | None, Option(metavar="GLOB", help="Take only what matches. Repeatable.")]
ExcludeRegex = Annotated[
    list[str] | None, Option("--exclude-regex", "-x", metavar="REGEX", help="Leave out what matches, as gcloud does.")
]
IgnoreSymlinks = Annotated[
    bool | None,
    Option("--ignore-symlinks/--no-ignore-symlinks", "-e", help="Skip links to files, or copy what they lead to."),
]
DryRun = Annotated[bool, Option("--dry-run", help="Print what would be done, and change nothing.")]
Json = Annotated[bool, Option("--json", help="Print a line of JSON for each file.")]
Verbose = Annotated[bool, Option("--verbose", "-v", help="Print a line for each file.")]
Jobs = Annotated[int | None, Option("--jobs", "-j", min=1, metavar="N", help="Files at once. Default: 256.")]
Dask = Annotated[str | None, Option(metavar="ADDRESS", help="Copy on the workers of this Dask scheduler.")]
Raw = Annotated[bool, Option("--raw", help="Take gzip-encoded objects as stored, not decoded.")]
Readable = Annotated[bool, Option("--readable-sizes", "-h", help="Print sizes such as 1.5 MiB.")]
KeepGoing = Annotated[bool, Option("--continue-on-error", "-c", hidden=True)]  # gcloud's; we always do

PreservePosix = Annotated[bool, Option("--preserve-posix", "-P", help="Keep files' times, mode and owner.")]
Gzip = Annotated[
    str | None, Option("--gzip-local", "-z", metavar="EXTS", help="Store files with these extensions in gzip: html,css")
]
GzipAll = Annotated[bool, Option("--gzip-local-all", "-Z", help="Store every file in gzip.")]
Manifest = Annotated[
    str | None,
    Option("--manifest-path", "-L", metavar="FILE", help="Log each file in CSV, and skip those logged as done."),
]

ContentType = Annotated[str | None, Option(metavar="TYPE", help="Default: guessed from the name.")]
ContentEncoding = Annotated[str | None, Option(metavar="NAME", help="Declare how the files are already encoded.")]
CacheControl = Annotated[str | None, Option(metavar="TEXT", help="The objects' Cache-Control.")]
StorageClass = Annotated[str | None, Option(metavar="CLASS", help="Default: the bucket's.")]
Metadata = Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="Custom metadata. Repeatable.")]
IfGeneration = Annotated[
    int | None, Option(min=0, metavar="N", help="Write only over this generation. 0: only if there is none.")
]

_Command = Callable[..., None]

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = r"(\d+(?:\.\d+)?)\s*([smhd]|$)\s*"


def also_taking(*groups: _Command) -> Callable[[_Command], _Command]:
    """Show Typer the parameters of `groups` in place of a command's `**options`, which receives them."""

    def extend(command: _Command) -> _Command:
        listed = (each for function in (command, *groups) for each in inspect.signature(function).parameters.values())
        named = [each for each in listed if each.kind is not each.VAR_KEYWORD]
        command.__signature__ = inspect.Signature(named)  # type: ignore[attr-defined]
        return command

    return extend


def duration(text: str) -> timedelta:
    tidy = text.strip().lower()
    if not re.fullmatch(f"(?:{_DURATION_PART})+", tidy):
        raise ValueError(f"{text!r} is not a duration such as 90s, 15m, 1h30m or 7d")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_DURATION_PART, tidy))
    return timedelta(seconds=min(seconds, 10**9))


def metadata(pairs: list[str] | None) -> dict[str, str] | None:
    for pair in pairs or ():
        if pair.find("=") < 1:
            raise ValueError(f"--metadata takes KEY=VALUE; got {pair!r}")
    return dict(pair.split("=", 1) for pair in pairs) if pairs else None


def byte_range(text: str) -> tuple[int, int | None]:
    """HTTP's forms, whose end is inclusive, as the bounds of a slice."""
    found = re.fullmatch(r"(\d*)-(\d*)", text.strip(), re.ASCII)
    if not found or not any(found.groups()) or (all(found.groups()) and int(found[1]) > int(found[2])):
        raise ValueError(f"{text!r} is not a range such as 256-5939, 256- or -5 (the last five bytes)")
    if not found[1]:
        return (-int(found[2]), None) if int(found[2]) else (0, 0)
    return int(found[1]), int(found[2]) + 1 if found[2] else None


def tail_count(text: str) -> tuple[int, bool]:
    """The number, and whether it counts from the start, as `+2` does."""
    if not (found := re.fullmatch(r"([+-]?)(\d{1,18})", text.strip(), re.ASCII)):
        raise ValueError(f"{text!r} is not a count such as 10 (the last ten) or +2 (from the second on)")
    return int(found[2]), found[1] == "+"
