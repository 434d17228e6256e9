"""Which files take part, by name, size and age.

Names are relative to the source folder, and a folder's ends in a slash.

A pattern that matches less than its author meant uploads or deletes what it was there to spare. So a pattern that is
clearly damaged, or in another tool's syntax, is refused. Where it could be either, it keeps our meaning, and a file
fails if the other reading would treat it differently.
"""

from __future__ import annotations

import errno
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import inf
from typing import NamedTuple

from stitchfs import text
from stitchfs.ops.namespace.patterns import Matcher, matcher
from stitchfs.transfer import mtimes
from stitchfs.transfer.backends.items import Item, last_part

_Reading = tuple[Matcher, str]  # what a pattern may have been meant to match, and how to say so

_DAMAGE = {
    r"\A\Z": "is empty",
    r"[\r\n]": "holds a line break: give the flag once for each pattern",
    r"[\0-\x1f\ufeff]": "holds a control character or a byte order mark",
    r"\A\s|\s\Z": "starts or ends with a space: leave it out, or write [ ] if the name has one",
    r"""\A(["'`\u2018\u201c]).*(\1|[\u2019\u201d])\Z""": "is in quotes that the shell did not remove",
}
_NOT_A_GLOB = {
    r"\A\^|\$\Z|\\|\|": (
        "looks like a regular expression or a Windows path: write a glob such as '*.tmp', with / between folders, "
        "or use -x"
    ),
    r"(?<!\[)\{.*,.*\}|\{\{": "has braces: give the flag once for each pattern, or write [{] for a brace",
    r"\A(!|[-+] )": "looks like a rule of git, rsync or rclone: use --include and --exclude, or put **/ before a name",
    r"://": "is a URL: write a name that is relative to the source folder",
}
_NOT_A_LINE = {r"\s[#;]": "seems to end in a comment. Move that to a line of its own, or write [#] if the name has one"}


class Limits(NamedTuple):
    """The sizes, and the modification times in nanoseconds, that a file may have. The ends are included."""

    smallest: float = 0
    largest: float = inf
    earliest: float = -inf
    latest: float = inf

    @property
    def on_age(self) -> bool:
        return self.earliest > -inf or self.latest < inf

    def allow(self, item: Item) -> bool:
        """Raises if the file's size or age would decide, and is not known."""
        if item.size is None and (self.smallest or self.largest < inf):
            raise OSError(errno.EINVAL, "Its size is not known, so --min-size and --max-size cannot judge it")
        if not self.smallest <= (item.size or 0) <= self.largest:
            return False
        if not self.on_age:
            return True
        if (first := mtimes.modified(item)) is None:
            raise OSError(errno.EINVAL, "Its age is not known, so --min-age and --max-age cannot judge it")
        # In a zonal bucket, an object may have been appended to at any time until it was finalised.
        first += mtimes.time_open(item.info) if item.info else 0
        last = max(first, time.time_ns()) if item.info and item.info.unfinalized else first
        if first > self.latest or last < self.earliest:
            return False
        if first < self.earliest or last > self.latest:
            raise OSError(errno.EINVAL, "It is not finalised, so it may have been appended to since it was created")
        return True


NO_LIMITS = Limits()


class Filter:
    """The globs of `--exclude` and `--include`, the regular expressions of `-x`, and the limits on size and age."""

    def __init__(
        self,
        exclude: Sequence[str] = (),
        include: Sequence[str] = (),
        regexes: Sequence[str] = (),
        limits: Limits = NO_LIMITS,
        *,
        folders: Sequence[str] = (),
        shared_folder: str | None = None,
        as_gcloud: bool = False,
    ) -> None:
        """`folders` are the command's source and destination. With `as_gcloud`, a glob may be a regular expression.

        If a shell or a program may have written the command's names, `shared_folder` is what they all start with.
        """
        for pattern in [*exclude, *include, *regexes]:
            _check(pattern, _DAMAGE)
        for glob in [*exclude, *include]:
            _check(glob, _NOT_A_GLOB)
        self.limits = None if limits == NO_LIMITS else limits
        self._exclude = [*map(_from_glob, exclude), *map(_from_regex, regexes)]
        self._include = [*map(_from_glob, include)]
        self._shared_folder = shared_folder
        self._may_exclude_above = [  # unlike `*/`, these name something
            (_from_glob(glob), glob) for glob in exclude if shared_folder is not None and glob.strip("*?/")
        ]
        self._may_exclude = [
            *(reading for glob in exclude for reading in _glob_readings("--exclude", glob, folders, as_gcloud)),
            *(reading for regex in regexes for reading in _regex_readings(regex)),
        ]
        self._may_include = [reading for glob in include for reading in _glob_readings("--include", glob, folders)]

    def selects(self, item: Item, name: str) -> bool:
        """Whether it takes part. Raises `OSError` for a file of which that is unclear."""
        if item.is_folder and not item.problem:  # a folder has neither size nor age
            return not self.limits and self.admits(name) and not self._ambiguity(item, name)
        if not item.is_folder and (cause := self._ambiguity(item, name)):
            raise OSError(errno.EINVAL, cause)
        if item.problem:  # a folder that could not be listed may hold files that are included
            return not self.excludes(name)
        return self.admits(name) and bool(not self.limits or item.skip_reason or self.limits.allow(item))

    def excludes(self, name: str) -> bool:
        return any(match(name) for match in self._exclude)

    def admits(self, name: str) -> bool:
        included = not self._include or any(match(name) for match in self._include)
        return included and not self.excludes(name)

    def _ambiguity(self, item: Item, name: str) -> str | None:
        """Why it is unclear whether this name takes part, if it is."""
        how = next(self._other_readings(item, name), None)
        return how and f"It was left alone, because a pattern is ambiguous. It would match if {how}"

    def _other_readings(self, item: Item, name: str) -> Iterator[str]:
        if not (self._may_exclude or self._may_include or self._may_exclude_above) or self.excludes(name):
            return
        admitted = self.admits(name)
        yield from (how for match, how in (self._may_exclude if admitted else self._may_include) if match(name))
        if admitted and self._may_exclude_above:  # as in `mv * --exclude keep`, where the shell names `keep`
            above = item.name.removesuffix(name).removeprefix(self._shared_folder or "").split("/")
            for folder in (part for part in reversed(above) if part not in ("", ".", "..")):
                name = f"{folder}/{name}"
                yield from (_from_above(glob) for match, glob in self._may_exclude_above if match(name))


def relative_name(name: str, folder: str) -> str:
    """What a filter sees of a name that was found in `folder`, or else was given by the user."""
    if name.startswith(folder):
        return name[len(folder) :]
    return name.partition("/")[2] if folder == "/" else last_part(name)  # the first, for a pattern of buckets


def read_globs(path: str) -> list[str]:
    """The globs in a file, one on each line. As in rclone, a line that starts with `#` or `;` is a comment."""
    try:
        with open(path, "rb") as saved, text.decoded(saved) as file:
            lines = [line.removeprefix("\ufeff").strip() for line in file]  # files that were joined have a mark each
    except UnicodeDecodeError:
        raise ValueError(f"{path!r} is not text in UTF-8. Save it again in that encoding") from None
    except OSError as error:
        raise ValueError(f"{path!r} cannot be read: {error.strerror}") from None
    globs = {number: line for number, line in enumerate(lines, 1) if line and line[0] not in "#;"}
    for number, glob in globs.items():
        _check(glob, _DAMAGE | _NOT_A_GLOB | _NOT_A_LINE, f" on line {number} of {path!r}")
    return list(globs.values())


def _check(pattern: str, faults: dict[str, str], where: str = "") -> None:
    for sign, fault in faults.items():
        if re.search(sign, pattern):
            raise ValueError(f"the pattern {pattern!r}{where} {fault}")


def _from_glob(glob: str) -> Matcher:
    """As in .gitignore: without a slash it matches at any depth, and a folder brings all that it holds."""
    body = glob.rstrip("/")
    ending = "/" if glob.endswith("/") else r"(?:/|\Z)"
    return matcher(body.removeprefix("./").lstrip("/"), anywhere="/" not in body, ending=ending)


def _from_regex(regex: str) -> Matcher:
    try:
        return re.compile(regex).match
    except re.error as error:
        raise ValueError(f"{regex!r} is not a regular expression ({error}); --exclude takes globs") from None


def _glob_readings(flag: str, glob: str, folders: Sequence[str], as_gcloud: bool = False) -> Iterator[_Reading]:
    words = glob.split()
    is_spaced_list = len(words) > 1 and all("." in word or "/" in word for word in words)  # unlike `Copy of *`
    for part in _parts(glob, "[,;]") or (words if is_spaced_list else ()):
        yield _from_glob(part), _as_list(flag, glob)
        with suppress(ValueError):
            yield _from_regex(part), _as_list(flag, glob)
    for folder in folders:  # as tar has it
        if (path := glob.removeprefix("./")).startswith(start := folder.removeprefix("./").rstrip("/") + "/"):
            how = f"{flag} {glob!r} were a whole path. Write it from inside {folder}, with a / in front"
            if rest := path.removeprefix(start):
                yield _from_glob("/" + rest), how
    if as_gcloud:
        how = f"{flag} {glob!r} were a regular expression, as in gcloud. Use -x for that, or sync for a glob"
        with suppress(ValueError):
            yield _from_regex(glob), how


def _regex_readings(regex: str) -> Iterator[_Reading]:
    for part in _parts(regex, ","):
        with suppress(ValueError):
            yield _from_regex(part), _as_list("-x", regex)
    if "/*" in regex:
        yield _from_glob(regex), f"-x {regex!r} were a glob. Use --exclude for that"


def _from_above(glob: str) -> str:
    return (
        f"--exclude {glob!r} also covered the folders that you named. "
        "To take the file, name its folder alone, with a / at the end"
    )


def _as_list(flag: str, pattern: str) -> str:
    return f"{flag} {pattern!r} were a list. Give the flag once for each pattern, or put the separator in [ ]"


def _parts(pattern: str, separator: str) -> list[str]:
    """The patterns of a list, and none if it is no list. In gcloud, `^:^` in front makes `:` the separator."""
    if chosen := re.fullmatch(r"\^([^^]+)\^(.*)", pattern):
        parts = chosen[2].split(chosen[1])
    elif len(parts := re.split(rf"{separator}(?![^[]*])", pattern)) < 2:
        return []
    return [part.strip() for part in parts if part.strip()]
