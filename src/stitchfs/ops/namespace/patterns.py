"""What a glob matches, in time no worse than the pattern's length times the name's.

The patterns are fsspec's, with gcloud's `**` within a name, as in `logs**.txt`. Only `**` crosses a slash.
"""

import fnmatch
import re
from collections.abc import Callable

WILDCARD = re.compile(r"[*?\[]")

Matcher = Callable[[str], object]

_TOKEN = re.compile(
    r"(?P<folders>(?<![^/])(?:\*\*/)+) | (?P<deep>\*\*+) | (?P<name>(?<![^/])\*(?![^/])) | \[!?+]?+[^]/]*] | .",
    re.VERBOSE | re.DOTALL,
)


def matcher(pattern: str, *, anywhere: bool = False, ending: str = r"\Z") -> Matcher:
    """A test of names. `ending` is a regex that must follow the match.

    With `anywhere`, a pattern of one part may match from after any slash.
    """
    # Each block is what skips folders before it, and its runs of single characters, which have a `*` between them.
    blocks = [(".*" if anywhere else "", [""])]
    for token in _TOKEN.finditer(pattern):
        runs = blocks[-1][1]
        if token["folders"]:
            blocks.append((".+", [""]))
        elif token["deep"]:
            blocks.append((".*", ["", ""]))
        elif token[0] == "*":
            runs[-1] += "[^/]" if token["name"] else ""
            runs.append("")
        elif WILDCARD.match(token[0]):
            runs[-1] += "(?!/)" + fnmatch.translate(token[0])[: -len(r"\Z")]
        else:
            runs[-1] += re.escape(token[0])
    blocks[-1][1][-1] += ending

    # The earliest place for a run or a block leaves the most for the rest, so an atomic group never tries another.
    # The last of them is held by the ending, and is found sooner from the right.
    regex = ""
    for block in blocks:
        skip, (first, *runs) = block
        lazy = "" if block is blocks[-1] else "?"
        regex += f"(?>(?:{skip}{lazy}/)?{lazy}{first}" if skip else f"(?>{first}"
        regex += "".join(f"[^/]*+{run}" if run.startswith("/") else f"(?>[^/]*?{run})" for run in runs[:-1])
        regex += f"[^/]*{lazy}{runs[-1]})" if runs else ")"
    return re.compile(regex, re.DOTALL).match


def depth(pattern: str, maxdepth: int | None) -> int | None:
    """How many levels down a match can lie. `maxdepth` bounds what `**` stands for."""
    before, deep, _ = pattern.partition("**")
    return maxdepth and before.count("/") + maxdepth if deep else pattern.count("/") + 1
