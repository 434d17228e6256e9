"""Joining a filesystem's arguments with fsspec's configuration and gcloud's, for the library and the command alike."""

import re
from collections.abc import Mapping
from typing import Any

from stitchfs.options import checks, table
from stitchfs.paths import PROTOCOLS


def merge(given: Mapping[str, Any], fsspec: Mapping[str, Any], gcloud: Mapping[str, str]) -> dict[str, Any]:
    """An argument beats fsspec's configuration, which beats gcloud's. `None` leaves an option to the next source."""
    options = _from_fsspec(fsspec)
    if given.get("token") is not None and "anon" in options:
        options["anon"] = None
    for name, value in given.items():
        if value is not None or name not in options or name == "flush_interval":
            options[name] = value
    for name, option in table.OPTIONS.items():
        if (text := gcloud.get(option.gcloud)) and option.is_left_out(options.get(name)):
            value = option.check(f"gcloud's {option.gcloud}", text)
            options[name] = value if isinstance(value, str) else text  # a path has become absolute
    return options


def _from_fsspec(configuration: Mapping[str, Any]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    sections = [name for protocol in PROTOCOLS for name in configuration if name.strip().lower() == protocol]
    for section in sections:
        for spelling, value in configuration[section].items():
            name = _usual_spelling(spelling)
            options.setdefault(spelling, None)  # or fsspec would add the value again, under that spelling
            if value is not None:  # a `null` under one protocol must not hide a key under another
                options[name] = _tidied(name, value) if isinstance(value, str) and name in table.OPTIONS else value
    return options


def _usual_spelling(name: str) -> str:
    usual = name.strip().lower().replace("-", "_")
    return usual if usual in table.OPTIONS else name


def _tidied(name: str, text: str) -> str:
    """fsspec's reading of an INI file leaves quotes, a comment or an indented next line in the value."""
    where = f"{name} in fsspec's configuration"
    for line in text.splitlines()[1:]:
        if (swallowed := _usual_spelling(re.split("[=:]", line)[0])) in table.OPTIONS:
            raise ValueError(f"{where} takes in the line that sets {swallowed}, since that line is indented")
    if (value := checks.unquoted(text)) == text.strip() and re.search(r"\s[#;]", text):
        raise ValueError(f"{where} ends in a comment: move that to its own line, or put the value in quotes")
    return value
