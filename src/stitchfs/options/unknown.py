"""Options that a call does not take. Libraries pass their own, which their users cannot remove."""

import difflib
import re
from collections.abc import Iterable, Mapping
from typing import Any

from stitchfs.options.table import CONSTRUCTOR, OPTIONS, taken_by
from stitchfs.paths import PROTOCOLS

_LIKENESS = 0.73  # `kms_key` resembles `kms_key_name`, and `encoding` does not resemble `content_encoding`
# A name with one of these words sets an identity, a key or an endpoint, or limits what a call may touch.
_SAFEGUARD_WORD = re.compile(
    r"(^|_)(account|acl|auth|clobber|cmek|credentials?|creds|csek|dry_?run|encrypt\w*|endpoint|exclude|identity"
    r"|include|key(file)?|kms|overwrite|password|secret|token|universe|client_options|if_\w*match)(_|$)"
)
_FOR_ONE_FILE = ": pass it to fs.open(). fsspec.open() and storage_options hand their options to the filesystem"


def review(given: Mapping[str, Any], place: str, *, strict: bool = False) -> list[str]:
    """Refuse the unknown options that must not be ignored, and return warnings for the likely typos among the rest.

    `strict` is for a call that can overwrite, delete or publish, and refuses them all. `None` asks for nothing.
    """
    taken, warnings = taken_by(place), []
    for name, value in given.items():
        if name in taken or value is None:
            continue
        complaint = f"{place if place == CONSTRUCTOR else place + '()'} has no option {name!r}"
        meant = _meant(name, taken)
        advice = _advice(name, meant, place)
        if strict or _is_safeguard(name, meant):
            raise TypeError(complaint + advice)
        if place == CONSTRUCTOR and (inner := _nested_safeguard(name, given)):
            raise TypeError(f"{complaint}, so its {inner!r} would be ignored: pass that as an option of its own")
        if meant:
            warnings.append(f"{complaint}, so it is ignored{advice}")
    return warnings


def refuse_as_metadata(names: Iterable[str]) -> None:
    """`setxattrs` stores its keywords, so one that was meant as an option would be stored and not obeyed."""
    for name in names:
        usual = _snake_case(name)
        is_option = usual in taken_by("append") and OPTIONS[usual].has_effect
        if is_option or re.fullmatch(r"generation|dry_?run|predefined_acl|if_\w*match", usual):
            raise TypeError(
                f"setxattrs() has no option {name!r}. Fields such as cache_control go in fixed_key_metadata=; "
                f"to store a custom key of this name, pass metadata={{{name!r}: ...}}"
            )


def _is_safeguard(name: str, meant: str | None) -> bool:
    return bool(_SAFEGUARD_WORD.search(_snake_case(name)) or (meant and OPTIONS[meant].safeguard))


def _nested_safeguard(name: str, given: Mapping[str, Any]) -> str | None:
    """A safeguard that is one level too deep, as in `fsspec.open(url, storage_options={"token": ...})`."""
    nested = given[name]
    if isinstance(nested, Mapping) and (name in PROTOCOLS or name.endswith(("_options", "_kwargs"))):
        for inner, value in nested.items():
            is_ignored = value is not None and given.get(inner) is None
            if is_ignored and _is_safeguard(str(inner), _meant(str(inner), taken_by(CONSTRUCTOR))):
                return str(inner)
    return None


def _meant(name: str, taken: frozenset[str]) -> str | None:
    """The option that `name` resembles, among the call's own, the filesystem's and the safeguards."""
    spellings = {
        spelling: ours
        for ours, option in OPTIONS.items()
        if option.has_effect and (ours in taken or CONSTRUCTOR in option.places or option.safeguard)
        for spelling in (ours, option.flag, *option.mistaken_as)
    }
    alike = [spellings[each] for each in difflib.get_close_matches(_snake_case(name), spellings, cutoff=_LIKENESS)]
    return min(alike, key=lambda each: (each != name, each not in taken), default=None)


def _advice(name: str, meant: str | None, place: str) -> str:
    if name in ("overwrite", "no_clobber") and "mode" in taken_by(place):
        return "; to keep what exists, pass mode='create'"
    if name not in OPTIONS:
        return f"; did you mean {meant!r}?" if meant else ""
    places = OPTIONS[name].places
    if CONSTRUCTOR in places:
        return f": pass it to {CONSTRUCTOR}()"
    if place == CONSTRUCTOR and "open" in places:
        return _FOR_ONE_FILE
    return f", which is for {', '.join(sorted(places))}"


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[- ]", "_", name.strip()).lower()
