"""Options that several commands have, and the forms of their values."""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Annotated, TypeVar

from typer import Argument, Option

from stitchfs.options.bandwidth import byte_count
from stitchfs.options.times import moment

Paths = Annotated[list[str], Argument(metavar="SOURCE... DESTINATION", hidden=True)]
Source = Annotated[str, Argument(metavar="SOURCE", hidden=True)]
Destination = Annotated[str, Argument(metavar="DESTINATION", hidden=True)]
Urls = Annotated[list[str], Argument(metavar="URL...", hidden=True)]
UrlsOrStdin = Annotated[list[str] | None, Argument(metavar="URL...", hidden=True)]

Recursive = Annotated[bool, Option("--recursive", "-r", "-R", help="Include folders and everything in them.")]
AlwaysRecursive = Annotated[bool, Option("--recursive", "-r", "-R", hidden=True)]
NoClobber = Annotated[bool, Option("--no-clobber", "-n", help="Skip files that already exist at the destination.")]
Exact = Annotated[
    bool, Option("--no-target-directory", "-T", help="Copy to exactly this name, not into a folder of that name.")
]
FromStdin = Annotated[
    bool, Option("--read-paths-from-stdin", "-I", help="Read the names from standard input, one on each line.")
]
IgnoreSymlinks = Annotated[
    bool | None,
    Option(
        "--ignore-symlinks/--no-ignore-symlinks", "-e", help="Skip symbolic links, or copy the files they point to."
    ),
]
DryRun = Annotated[bool, Option("--dry-run", help="Print what would be done, and change nothing.")]
Json = Annotated[bool, Option("--json", help="Print each result as a line of JSON.")]
Verbose = Annotated[bool, Option("--verbose", "-v", help="Print a line for each file.")]
Jobs = Annotated[
    int | None, Option("--jobs", "-j", min=1, metavar="N", help="Work on this many files at once. The default is 256.")
]
Dask = Annotated[str | None, Option(metavar="ADDRESS", help="Have the workers of this Dask scheduler do the copying.")]
Raw = Annotated[bool, Option("--raw", help="Do not decompress objects that are stored with Content-Encoding: gzip.")]
Readable = Annotated[bool, Option("--readable-sizes", "-h", help="Print sizes with units, such as 1.5 MiB.")]
KeepGoing = Annotated[bool, Option("--continue-on-error", "-c", hidden=True)]  # gcloud's; we always do
AppendMode = Annotated[
    str | None, Option(metavar="MODE", help="How to append: rewrite (the default), compose, auto or group.")
]

PreservePosix = Annotated[bool, Option("--preserve-posix", "-P", help="Keep each file's times, mode and owner.")]
Gzip = Annotated[
    str | None,
    Option("--gzip-local", "-z", metavar="EXTS", help="Compress uploads that have these extensions, such as html,css."),
]
GzipAll = Annotated[bool, Option("--gzip-local-all", "-Z", help="Compress every upload with gzip.")]
Manifest = Annotated[
    str | None,
    Option(
        "--manifest-path", "-L", metavar="FILE", help="Log each copy in this CSV file, and skip those already done."
    ),
]

ContentType = Annotated[
    str | None, Option(metavar="TYPE", help="Set the Content-Type. By default it is guessed from the name.")
]
ContentEncoding = Annotated[
    str | None, Option(metavar="NAME", help="Set the Content-Encoding. This does not change the bytes.")
]
CacheControl = Annotated[str | None, Option(metavar="TEXT", help="Set the Cache-Control.")]
StorageClass = Annotated[str | None, Option(metavar="CLASS", help="Use this storage class instead of the bucket's.")]
Metadata = Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="Set a custom metadata key. Can be repeated.")]
IfGeneration = Annotated[
    int | None,
    Option(min=0, metavar="N", help="Write only if the object has this generation, or with 0, does not exist."),
]

_Command = TypeVar("_Command", bound=Callable[..., object])

_DAY = 86400
_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": _DAY, "w": 7 * _DAY, "y": 365 * _DAY}
_DURATION_PART = r"(\d+(?:\.\d+)?)\s*(ms|[smhdwy]|$)\s*"
_LONGEST = 10**10  # seconds


def also_taking(*groups: Callable[..., None]) -> Callable[[_Command], _Command]:
    """Show Typer the parameters of `groups` in place of a command's `**options`, which receives them."""

    def extend(command: _Command) -> _Command:
        functions: list[Callable[..., object]] = [command, *groups]
        listed = (each for function in functions for each in inspect.signature(function).parameters.values())
        named = [each for each in listed if each.kind is not each.VAR_KEYWORD]
        command.__signature__ = inspect.Signature(named)  # type: ignore[attr-defined]
        return command

    return extend


def duration(text: str) -> timedelta:
    tidy = text.strip().lower()
    if not re.fullmatch(f"(?:{_DURATION_PART})+", tidy):
        raise ValueError(f"{text!r} is not a duration such as 90s, 15m, 1h30m or 7d")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_DURATION_PART, tidy))
    return timedelta(seconds=min(seconds, _LONGEST))


def age(name: str, text: str, now: datetime) -> float:
    """The Unix time that lies this long before `now`, or that a date names. As in rclone, `M` is 30 days."""
    if re.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d", text.strip()):
        raise ValueError(f"{name} {text} could be a date or seconds. Write a date as 2025-03-01, or add the unit s")
    with suppress(ValueError):
        if months := re.fullmatch(r"(\d+(?:\.\d+)?)\s*M", text.strip()):
            return (now - duration(f"{float(months[1]) * 30:f}d")).timestamp()
        if "M" not in text:  # in 1H30M it could be either
            return (moment(name, text) if "-" in text else now - duration(text)).timestamp()
    raise ValueError(f"{name} takes an age such as 90m, 12h, 30d, 2w, 6M (months) or 1y, or a date; got {text!r}")


def size(name: str, text: str) -> int:
    if (count := byte_count(text, bare_unit="k")) is None:
        raise ValueError(f"{name} takes a size such as 100B, 64K, 10M or 1.5G; got {text!r}")
    return int(min(count, 2**63))


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def metadata(pairs: list[str] | None) -> dict[str, str] | None:
    for pair in pairs or ():
        if pair.find("=") < 1:
            raise ValueError(f"--metadata takes KEY=VALUE; got {pair!r}")
        if re.search("[\ud800-\udfff]", pair):
            raise ValueError(f"--metadata takes text in UTF-8; got {pair!r}")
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
