"""The `matchGlob` pattern language."""

import re
from functools import lru_cache

from stitchfs.testing._messages import invalid

_TOKEN = re.compile(r"\\.|\*\*/|\*\*|\[[!^]?(?:\\.|[^\]\\])+\]|.", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


@lru_cache(maxsize=64)
def compile_glob(glob: str) -> re.Pattern[str]:
    if len(glob.encode()) > 1024:
        raise invalid("matchGlob is longer than 1024 bytes.")
    pattern = []
    depth = 0
    for token in _TOKEN.findall(glob):
        if token in ("[", "\\") or (token == "}" and not depth):
            raise invalid(f"matchGlob has an unmatched {token!r}.")
        if depth and token in ("/", "**", "**/"):
            raise invalid(f"matchGlob has {token!r} inside braces.")
        if token in _WILDCARDS:
            pattern.append(_WILDCARDS[token])
        elif token in ("{", "}"):
            depth += 1 if token == "{" else -1
            pattern.append("(?:" if token == "{" else ")")
        elif token == "," and depth:
            pattern.append("|")
        elif token[0] == "[":
            pattern.append(_character_class(token[1:-1]))
        else:
            pattern.append(re.escape(token[-1]))
    try:
        return re.compile("".join(pattern), re.DOTALL)
    except re.error:
        raise invalid(f"matchGlob is malformed: {glob}") from None


def _character_class(members: str) -> str:
    negated = members[0] in "!^"
    tokens = re.findall(r"\\.|.", members[negated:], re.DOTALL)
    escaped = "".join(token if token == "-" else re.escape(token[-1]) for token in tokens)
    return f"[{'^' * negated}{escaped}]"
