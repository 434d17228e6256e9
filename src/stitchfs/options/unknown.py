"""Options that a call does not take. Libraries pass their own, which their users cannot remove."""

import difflib
import warnings
from collections.abc import Collection, Mapping
from typing import Any

_LIKENESS = 0.73  # `kms_key` resembles `kms_key_name`, and `errors` does not resemble `on_error`
# Without these, a call could overwrite, delete or disclose what it was told not to, or give other bytes.
_SAFEGUARDS = frozenset({
    "access", "acl", "anon", "content_encoding", "endpoint_url", "generation", "if_generation_match",
    "impersonate_service_account", "encryption_key", "key_store_path",
    "keep_versions", "kms_key_name", "maxdepth", "raw", "token", "unclosed", "version_aware",
})  # fmt: skip
_OTHERS_SAFEGUARDS = frozenset({"dry_run", "exclude", "no_clobber", "skip_newer", "soft_deleted"})
# Too unlike our names to be found by likeness.
_SYNONYMS = {"bwlimit": "max_bandwidth", "impersonate": "impersonate_service_account"}


def review(
    unknown: Mapping[str, Any], taken: Collection[str], ours: Collection[str], where: str, elsewhere: str = ""
) -> None:
    """Ignore each, but warn of one that resembles a name in `ours`, and refuse one that resembles a safeguard.

    `taken` are those of this call. `elsewhere` is the advice for one that was passed to the wrong call.
    """
    for name, value in unknown.items():
        if value is None:
            continue
        complaint = f"{where} has no option {name!r}"
        if name in _OTHERS_SAFEGUARDS and value:
            raise TypeError(complaint)
        alike = difflib.get_close_matches(_SYNONYMS.get(name, name).lower(), ours, cutoff=_LIKENESS)
        if meant := min(alike, key=lambda each: (each != name, each not in taken), default=None):
            advice = elsewhere if meant == name else f"; did you mean {meant!r}?"
            if meant in _SAFEGUARDS:
                raise TypeError(complaint + advice)
            warnings.warn(f"{complaint}, so it is ignored{advice}", stacklevel=4)
