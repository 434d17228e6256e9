"""The flags that choose files by name, size and age, for every command that takes them."""

from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import takewhile
from math import inf
from os.path import abspath
from typing import Annotated, Any

from typer import Option

from stitchfs.cli import arguments as args
from stitchfs.cli.session import Session
from stitchfs.ops.namespace.patterns import WILDCARD
from stitchfs.ops.namespace.tree import Entry
from stitchfs.runtime import system
from stitchfs.runtime.iterators import Items
from stitchfs.transfer.backends.base import Location
from stitchfs.transfer.backends.cloud import Cloud, item_of
from stitchfs.transfer.backends.items import as_folder
from stitchfs.transfer.backends.local import LOCAL
from stitchfs.transfer.filters import NO_LIMITS, Filter, Limits, read_globs, relative_name
from stitchfs.transfer.mtimes import SECOND


def filter_options(
    exclude: Annotated[
        list[str] | None, Option(metavar="GLOB", help="Leave out files and folders that match. Can be repeated.")
    ] = None,
    exclude_from: Annotated[
        list[str] | None, Option(metavar="FILE", help="Read globs for --exclude from this file, one on each line.")
    ] = None,
    exclude_regex: Annotated[
        list[str] | None,
        Option("--exclude-regex", "-x", metavar="REGEX", help="Leave out names that match this regular expression."),
    ] = None,
    include: Annotated[
        list[str] | None, Option(metavar="GLOB", help="Take only files and folders that match. Can be repeated.")
    ] = None,
    min_age: Annotated[
        str | None, Option(metavar="AGE", help="Take only files at least this old, such as 12h, 30d or 6M (months).")
    ] = None,
    max_age: Annotated[str | None, Option(metavar="AGE", help="Take only files at most this old.")] = None,
    min_size: Annotated[
        str | None, Option(metavar="SIZE", help="Take only files at least this large, such as 100B, 64K or 1.5G.")
    ] = None,
    max_size: Annotated[str | None, Option(metavar="SIZE", help="Take only files at most this large.")] = None,
) -> None:
    """Only the signature is used."""


def build(
    given: Mapping[str, Any], ends: Sequence[Location], *, as_list: bool, as_gcloud: bool = False
) -> Filter | None:
    """`ends` are the command's arguments. With `as_list` they are a list of things to act on, empty with `-I`."""
    exclude, files, regexes, include = (
        given.get(name) or () for name in ("exclude", "exclude_from", "exclude_regex", "include")
    )
    exclude, limits = [*exclude, *(glob for file in files for glob in read_globs(file))], _limits(given)
    if not (exclude or include or regexes or limits != NO_LIMITS):
        return None
    folders, shared = list(_spellings(ends)), _shared_folder(ends) if as_list else None
    return Filter(exclude, include, regexes, limits, folders=folders, shared_folder=shared, as_gcloud=as_gcloud)


class Selection:
    """The filter of a command that works on a bucket's listings, and not on a plan of copies."""

    def __init__(self, session: Session, given: Mapping[str, Any], names: Iterable[str], *, changes: bool) -> None:
        self._cloud = session.connect()
        self.filter = build(given, [Location(self._cloud, name) for name in names], as_list=changes)

    def fields(self, wanted: str | None) -> str | None:
        """What a listing must say of each object, for the command and for the filter."""
        if not (wanted and self.filter and (limits := self.filter.limits)):
            return wanted
        needed = "size,generation,storageClass,timeFinalized" + ",timeCreated,metadata" * limits.on_age
        return ",".join(dict.fromkeys(f"{wanted},{needed}".split(",")))

    async def judge(
        self, name: str, entries: AsyncIterable[Entry], fail: Callable[[OSError, str], object]
    ) -> Items[tuple[Entry, bool]]:
        """Each entry that was found for `name`, and whether it takes part."""
        cloud, names = self._cloud, self.filter
        folder = await cloud.literal_folder(name) if names and await cloud.is_pattern(name) else as_folder(name)
        async for entry in entries:
            try:
                taken = not names or names.selects(item := item_of(entry), relative_name(item.name, folder))
            except OSError as doubt:
                taken = False
                fail(doubt, str(entry.path))
            yield entry, taken


def _limits(given: Mapping[str, Any]) -> Limits:
    def size(name: str, default: float) -> float:
        return default if _is_off(text := given.get(name)) else args.size(args.flag(name), str(text))

    def time(name: str, default: float) -> float:
        return default if _is_off(text := given.get(name)) else args.age(args.flag(name), str(text), now) * SECOND

    now = datetime.now(UTC)
    limits = Limits(size("min_size", 0), size("max_size", inf), time("max_age", -inf), time("min_age", inf))
    if limits.smallest > limits.largest:
        raise ValueError("--min-size is more than --max-size, so no file could match")
    if limits.earliest > limits.latest:
        raise ValueError("--min-age is more than --max-age, so no file could match")
    return limits


def _is_off(text: str | None) -> bool:
    return text is None or text.strip().lower() == "off"


def _shared_folder(ends: Iterable[Location]) -> str:
    levels = zip(*(WILDCARD.split(name)[0].split("/")[:-1] for _, name in ends), strict=False)
    return "".join(f"{level[0]}/" for level in takewhile(lambda level: len(set(level)) == 1, levels))


def _spellings(ends: Iterable[Location]) -> Iterator[str]:
    """The ways in which a pattern might start with one of these folders by mistake."""
    for backend, name in ends:
        if wildcard := WILDCARD.search(name):
            name = name[: wildcard.start()].rpartition("/")[0] or name
        yield name
        if backend == LOCAL:
            yield system.with_slashes(abspath(name))
        elif isinstance(backend, Cloud) and (key := name.partition("/")[2]):
            yield key
