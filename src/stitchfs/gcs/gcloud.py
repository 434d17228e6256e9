"""The keys and identities that gcloud has been given: its active configuration, and its key store."""

import configparser
import os
import re
import shutil
import sys
from functools import lru_cache
from pathlib import Path
from typing import Any

from stitchfs.options import checks
from stitchfs.options.table import OPTIONS
from stitchfs.runtime.forking import delaying_forks
from stitchfs.text import decoded

# Each of these replaces gcloud's login. The first that is set wins.
_LOGINS = ("auth/access_token", "auth/access_token_file", "auth/credential_file_override")
_PROPERTIES = (*_LOGINS, *(option.gcloud for option in OPTIONS.values() if option.gcloud))
VARIABLES = {name: f"CLOUDSDK_{name.replace('/', '_').upper()}" for name in _PROPERTIES}
_KEY_STORE_FIELDS = ("encryption_key", "decryption_keys")


def properties() -> dict[str, str]:
    """By `section/name`. As in gcloud, a variable beats the file, and an empty one turns the property off."""
    stored = _installed(os.environ.get("PATH")) | _stored()
    found = {name: os.environ.get(variable, stored.get(name, "")) for name, variable in VARIABLES.items()}
    return {name: value for name, text in found.items() if (value := checks.unquoted(text))}


def login() -> tuple[str | Path, str] | None:
    """The access token or credentials file that gcloud uses in place of its login, and the setting that names it."""
    found = properties()
    if not (name := next((name for name in _LOGINS if name in found), None)):
        return None
    value, setting = found[name], f"gcloud's {name}"
    if name.endswith("override"):
        return Path(value), setting
    if not name.endswith("file"):
        return value, setting
    if not os.path.isfile(os.path.expanduser(value)):
        raise ValueError(f"{setting} names no file")  # and may be the token itself
    return read_text(value, setting).strip(), setting


def key_store(path: str) -> dict[str, Any]:
    """The fields of the YAML file that `storage/key_store_path` names."""
    with delaying_forks():
        import yaml  # the command starts faster without it

    text, problem = read_text(path, "The key file"), None
    try:
        root = yaml.compose(text.expandtabs(), yaml.BaseLoader)  # YAML forbids the tabs that people type
    except yaml.YAMLError as error:  # it quotes the file, so it must not even be the context of our error
        mark = getattr(error, "context_mark", None) or getattr(error, "problem_mark", None)
        problem = f"{f'line {mark.line + 1}' if mark else 'it'} is not valid YAML"
    if problem or not isinstance(root, yaml.MappingNode) or not root.value:
        problem = problem or "it has no line such as `encryption_key: KEY`, with a space after the colon"
        raise ValueError(f"The key file {path!r} cannot be used: {problem}")
    fields: dict[str, Any] = {}
    for key, node in root.value:
        name = str(key.value).lower().replace("-", "_")
        if name not in _KEY_STORE_FIELDS or name in fields:
            problem = f"repeats {name}" if name in fields else "sets neither encryption_key nor decryption_keys"
            raise ValueError(f"The key file {path!r} cannot be used: line {key.start_mark.line + 1} {problem}")
        fields[name] = [each.value for each in node.value] if isinstance(node, yaml.SequenceNode) else node.value
    return fields


def read_text(path: str, what: str) -> str:
    """A file of settings. No error quotes it, since it may hold a key."""
    try:
        with open(os.path.expanduser(path), "rb") as file, decoded(file) as text:
            return text.read()
    except OSError as error:
        cause = error.strerror
    except UnicodeError:
        cause = "it is neither UTF-8 nor UTF-16"
    raise ValueError(f"{what} {path!r} cannot be read: {cause}")


@lru_cache(maxsize=1)
def _installed(search_path: str | None) -> dict[str, str]:
    """What `gcloud config set --installation` has set for every configuration."""
    if not (program := shutil.which("gcloud", path=search_path)):
        return {}
    path = str(Path(program).resolve().parent.parent / "properties")
    return _parse(path, _text_if_any(path))


def _stored() -> dict[str, str]:
    usual = os.environ.get("APPDATA", "") if sys.platform == "win32" else "~/.config"
    folder = os.path.expanduser(checks.unquoted(os.environ.get("CLOUDSDK_CONFIG", "")) or os.path.join(usual, "gcloud"))
    name = checks.unquoted(os.environ.get("CLOUDSDK_ACTIVE_CONFIG_NAME", ""))
    name = name or _text_if_any(os.path.join(folder, "active_config")).strip() or "default"
    path = os.path.join(folder, "configurations", f"config_{name}")
    # A mistyped name must not turn off the key of the configuration that was meant. `NONE` is gcloud's word for none.
    must_exist = name not in ("default", "NONE") and os.path.isdir(os.path.dirname(path))
    text = read_text(path, "gcloud's configuration") if must_exist else _text_if_any(path)
    return _parse(path, text) if text else {}


def _text_if_any(path: str) -> str:
    return read_text(path, "gcloud's configuration") if os.path.lexists(path) else ""


@lru_cache(maxsize=4)  # libraries ask for a filesystem before every call
def _parse(path: str, text: str) -> dict[str, str]:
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


def ini_problem(error: configparser.Error) -> str:
    """What `configparser` found wrong. Its own message quotes the line, which may hold a key."""
    number = getattr(error, "lineno", None) or getattr(error, "errors", [("?",)])[0][0]
    if getattr(error, "line", "").startswith(("\ufeff", "ï»¿")):
        return "it starts with a byte order mark; save it as UTF-8 without one"
    cause = (
        "repeats a name" if type(error).__name__.startswith("Duplicate") else "is not NAME = VALUE under a [section]"
    )
    return f"line {number} {cause}"
