"""The properties of gcloud's active configuration that name a key or an identity. gcloud itself is never run."""

import os
import re
import sys
from functools import lru_cache

from stitchfs.options import checks
from stitchfs.options.table import OPTIONS
from stitchfs.runtime.forking import delaying_forks
from stitchfs.text import decoded

# Each of these replaces gcloud's login. The first that is set wins, and only a variable can set the first.
LOGINS = ("auth/access_token", "auth/access_token_file", "auth/credential_file_override")
_PROPERTIES = (*LOGINS, *(option.gcloud for option in OPTIONS.values() if option.gcloud))
VARIABLES = {name: f"CLOUDSDK_{name.replace('/', '_').upper()}" for name in _PROPERTIES}


def properties() -> dict[str, str]:
    """By `section/name`. As in gcloud, a variable beats the file, and an empty one turns the property off."""
    stored = _stored()
    found = {name: os.environ.get(variable, stored.get(name, "")) for name, variable in VARIABLES.items()}
    return {name: value for name, text in found.items() if (value := checks.unquoted(text))}


def read_text(path: str, what: str) -> str:
    """A file of gcloud's. No error quotes it, since it may hold a key."""
    try:
        with open(path, "rb") as file, decoded(file) as text:
            return text.read()
    except OSError as error:
        cause = error.strerror
    except UnicodeError:
        cause = "it is neither UTF-8 nor UTF-16"
    raise ValueError(f"{what} {path!r} cannot be read: {cause}")


def _stored() -> dict[str, str]:
    usual = os.environ.get("APPDATA", "") if sys.platform == "win32" else os.path.expanduser("~/.config")
    folder = checks.unquoted(os.environ.get("CLOUDSDK_CONFIG", "")) or os.path.join(usual, "gcloud")
    name = checks.unquoted(os.environ.get("CLOUDSDK_ACTIVE_CONFIG_NAME", ""))
    name = name or _text_if_any(os.path.join(folder, "active_config")).strip() or "default"
    path = os.path.join(folder, "configurations", f"config_{name}")
    text = _text_if_any(path)
    return _parse(path, text) if text else {}


def _text_if_any(path: str) -> str:
    return read_text(path, "gcloud's configuration") if os.path.lexists(path) else ""


@lru_cache(maxsize=4)  # libraries ask for a filesystem before every call
def _parse(path: str, text: str) -> dict[str, str]:
    with delaying_forks():
        import configparser

    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
    try:
        parser.read_file(map(str.strip, text.splitlines()))  # an indented line would continue the one above
    except configparser.Error as error:
        problem = ini_problem(error)
    else:
        return {
            re.sub(r"\s", "", f"{section}/{name}").lower().replace("-", "_"): value
            for section in parser.sections()
            for name, value in parser.items(section)
        }
    raise ValueError(f"gcloud's configuration {path!r} cannot be read: {problem}")


def ini_problem(error: Exception) -> str:
    """What `configparser` found wrong. Its own message quotes the line, which may hold a key."""
    number = getattr(error, "lineno", None) or getattr(error, "errors", [("?",)])[0][0]
    if getattr(error, "line", "").startswith(("\ufeff", "ï»¿")):
        return "it starts with a byte order mark; save it as UTF-8 without one"
    cause = (
        "repeats a name" if type(error).__name__.startswith("Duplicate") else "is not NAME = VALUE under a [section]"
    )
    return f"line {number} {cause}"
