"""Which names take part. They are relative to the source folder, and a folder's ends in a slash."""

from __future__ import annotations

import re
from collections.abc import Sequence

from stitchfs.ops.namespace.patterns import Matcher, matcher

_LOOKS_LIKE_REGEX = re.compile(r"^\^|\$$|\\|\|")


class Filter:
    def __init__(self, exclude: Sequence[str] = (), include: Sequence[str] = (), regexes: Sequence[str] = ()) -> None:
        self._exclude = [*map(_from_glob, exclude), *map(_from_regex, regexes)]
        self._include = [*map(_from_glob, include)]

    def excludes(self, name: str) -> bool:
        return any(match(name) for match in self._exclude)

    def admits(self, name: str) -> bool:
        included = not self._include or any(match(name) for match in self._include)
        return included and not self.excludes(name)


def _from_glob(glob: str) -> Matcher:
    """As in .gitignore: without a slash it matches at any depth, and a folder brings all that it holds."""
    # Read as a glob, gcloud's kind of pattern would match nothing, and `--delete` would then spare nothing.
    if _LOOKS_LIKE_REGEX.search(glob):
        raise ValueError(f"{glob!r} looks like a regular expression: write a glob such as '*.tmp', or use -x")
    body = glob.rstrip("/")
    ending = "/" if glob.endswith("/") else r"(?:/|\Z)"
    return matcher(body.removeprefix("./").lstrip("/"), anywhere="/" not in body, ending=ending)


def _from_regex(regex: str) -> Matcher:
    try:
        return re.compile(regex).match
    except re.error as error:
        raise ValueError(f"{regex!r} is not a regular expression ({error}); --exclude takes globs") from None
