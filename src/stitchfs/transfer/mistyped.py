"""Refusing names that, taken as written, would put files where their author did not mean."""

import os
import re
from collections.abc import Iterable

from stitchfs.paths import PROTOCOLS

_STRAY = r"[^\w/.]*"  # spaces, quotes, brackets, a byte order mark
_OURS = f"(?:{'|'.join(PROTOCOLS)})"
_URL = re.compile(rf"{_STRAY}(?:{_OURS}\s*[:;\uff1a]\s*[/\\]|[a-z][a-z0-9+.-]+://)", re.IGNORECASE)
_PERHAPS_URL = re.compile(rf"{_STRAY}{_OURS}(?::|//)", re.IGNORECASE)


def check_local(name: str, *, is_source: bool = False) -> None:
    """Refuse a damaged URL as a local name. A folder that the same slip once made is no reason to write there again."""
    surely = _URL.match(name)
    if (surely and not is_source) or ((surely or _PERHAPS_URL.match(name)) and not os.path.lexists(name)):
        raise ValueError(
            f"{name!r} is not a path or a URL that can be used here. An object is gs://BUCKET/NAME, with no space, "
            "quote or byte order mark before it; a local name that looks like a URL needs ./ in front"
        )


def disk_habit_in(key: str) -> str | None:
    """What, in an object's name, a disk would drop. Scripts that join paths make such names, and go on to use them."""
    parts = key.removesuffix("/").split("/") if key else []
    if dots := next((part for part in parts if part in (".", "..")), None):
        return f"a {dots!r} part"
    return "a doubled slash" if "" in parts else None


def slip_ending(key: str, sources: Iterable[str]) -> str | None:
    """An ending that is legal but that nobody means, unless it comes from the name of a source."""
    if (last := key.removesuffix("/").rpartition("/")[2]) in (".", ".."):
        return f"{last!r} as its last part"
    stray = key[-1:].isspace() or key.endswith(("\\", "\ufeff")) or (key.endswith('"') and key.count('"') == 1)
    return f"{key[-1]!r} at its end" if stray and not any(name.endswith(key[-1]) for name in sources) else None
