"""Which names take part. They are relative to the source folder, and a folder's ends in a slash."""

from __future__ import annotations

import re
from collections.abc import Sequence

_LOOKS_LIKE_REGEX = re.compile(r"^\^|\$$|\\|\|")


class Filter:
    def __init__(self, exclude: Sequence[str] = (), include: Sequence[str] = (), regexes: Sequence[str] = ()) -> None:
        self._exclude = [*map(_from_glob, exclude), *map(_from_regex, regexes)]
        self._include = [*map(_from_glob, include)]

    def excludes(self, name: str) -> bool:
        return any(pattern.match(name) for pattern in self._exclude)

    def admits(self, name: str) -> bool:
        included = not self._include or any(pattern.match(name) for pattern in self._include)
        return included and not self.excludes(name)


def _from_glob(glob: str) -> re.Pattern[str]:
    """As in .gitignore: without a slash it matches at any depth, and a folder brings all that it holds."""
    from fsspec.utils import glob_translate  # fsspec is slow to import

    # Read as a glob, gcloud's kind of pattern would match nothing, and `--delete` would then spare nothing.
    if _LOOKS_LIKE_REGEX.search(glob):
        raise ValueError(f"{glob!r} looks like a regular expression: write a glob such as '*.tmp', or use -x")
    body = glob.rstrip("/")
    anywhere = "" if "/" in body else "(?:.*/)?"
    expression = glob_translate(body.removeprefix("./").lstrip("/")).removesuffix(r"\Z")
    return re.compile(anywhere + expression + ("/" if glob.endswith("/") else r"(?:/|\Z)"), re.DOTALL)


def _from_regex(regex: str) -> re.Pattern[str]:
    try:
        return re.compile(regex)
    except re.error as error:
        raise ValueError(f"{regex!r} is not a regular expression ({error}); --exclude takes globs") from None
