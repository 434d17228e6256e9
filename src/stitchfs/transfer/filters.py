"""Which names take part. They are relative to the source folder, and a folder's ends in a slash.

A pattern that matches less than its author meant uploads or deletes what it was there to spare. So a pattern that is
clearly damaged, or in another tool's syntax, is refused. Where it could be either, it keeps our meaning, and a file
fails if the other reading would treat it differently.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from stitchfs.ops.namespace.patterns import Matcher, matcher

_Reading = tuple[Matcher, str]  # what a pattern may have been meant to match, and how to say so

_DAMAGE = {
    r"\A\Z": "is empty",
    r"[\r\n]": "holds a line break: give the flag once for each pattern",
    r"[\0-\x1f\ufeff]": "holds a control character or a byte order mark",
    r"\A\s|\s\Z": "starts or ends with a space: leave it out, or write [ ] if the name has one",
    r"""\A(["'`\u2018\u201c]).*(\1|[\u2019\u201d])\Z""": "is in quotes that the shell did not remove",
}
_NOT_A_GLOB = {
    r"\A\^|\$\Z|\\|\|": "looks like a regular expression: write a glob such as '*.tmp', or use -x",
    r"(?<!\[)\{.*,.*\}|\{\{": "has braces: give the flag once for each pattern, or write [{] for a brace",
    r"\A(!|[-+] )": "looks like a rule of git, rsync or rclone: use --include and --exclude, or put **/ before a name",
    r"://": "is a URL: write a name that is relative to the source folder",
}


class Filter:
    """The globs of `--exclude` and `--include`, and the regular expressions of `-x`."""

    def __init__(
        self,
        exclude: Sequence[str] = (),
        include: Sequence[str] = (),
        regexes: Sequence[str] = (),
        *,
        folders: Sequence[str] = (),
        as_gcloud: bool = False,
    ) -> None:
        """`folders` are the command's source and destination. With `as_gcloud`, a glob may be a regular expression."""
        for pattern in [*exclude, *include, *regexes]:
            _check(pattern, _DAMAGE)
        for glob in [*exclude, *include]:
            _check(glob, _NOT_A_GLOB)
        self._exclude = [*map(_from_glob, exclude), *map(_from_regex, regexes)]
        self._include = [*map(_from_glob, include)]
        self._may_exclude = [
            *(reading for glob in exclude for reading in _glob_readings("--exclude", glob, folders, as_gcloud)),
            *(reading for regex in regexes for reading in _regex_readings(regex)),
        ]
        self._may_include = [reading for glob in include for reading in _glob_readings("--include", glob, folders)]

    def excludes(self, name: str) -> bool:
        return any(match(name) for match in self._exclude)

    def admits(self, name: str) -> bool:
        included = not self._include or any(match(name) for match in self._include)
        return included and not self.excludes(name)

    def ambiguity(self, name: str) -> str | None:
        """Why it is unclear whether this name takes part, if it is."""
        if not (self._may_exclude or self._may_include) or self.excludes(name):
            return None
        readings = self._may_exclude if self.admits(name) else self._may_include
        return next((f"It would match if {how}" for match, how in readings if match(name)), None)


def _check(pattern: str, faults: dict[str, str]) -> None:
    for sign, fault in faults.items():
        if re.search(sign, pattern):
            raise ValueError(f"the pattern {pattern!r} {fault}")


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


def _as_list(flag: str, pattern: str) -> str:
    return f"{flag} {pattern!r} were a list. Give the flag once for each pattern, or put the separator in [ ]"


def _parts(pattern: str, separator: str) -> list[str]:
    """The patterns of a list, and none if it is no list. In gcloud, `^:^` in front makes `:` the separator."""
    if chosen := re.fullmatch(r"\^([^^]+)\^(.*)", pattern):
        parts = chosen[2].split(chosen[1])
    elif len(parts := re.split(rf"{separator}(?![^[]*])", pattern)) < 2:
        return []
    return [part.strip() for part in parts if part.strip()]
