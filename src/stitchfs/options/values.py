"""Checks of the filesystem options whose values have a form of their own."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from stitchfs import paths
from stitchfs.options import checks
from stitchfs.options.spelling import spelled

TOKEN_METHODS = ("anon", "cloud", "google_default")


def text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be text; got {checks.shown(value)}")
    return value.strip()


def project(name: str, value: object) -> str:
    """An id, or a number."""
    return str(value) if type(checks.plain(value)) is int else text(name, value)


def payer(name: str, value: object) -> bool | str:
    if checks.is_flag(value):
        return checks.flag(name, value)
    if not re.fullmatch(r"[\w.:-]+", billed := project(name, value), re.ASCII):
        raise ValueError(f"{name} must be true, false or a project's id; got {checks.shown(value)}")
    return billed


def endpoint(name: str, value: object, scheme: str = "https") -> str:
    url = text(name, value).rstrip("/").removesuffix("/storage/v1")
    url = url if "://" in url else f"{scheme}://{url}"
    if not url.lower().startswith(("http://", "https://")) or not url.isascii() or len(url.split()) > 1:
        raise ValueError(f"{name} must be an http or https address; got {value!r}")
    return url


def token(name: str, value: object) -> object:
    if isinstance(value, os.PathLike | Mapping) or hasattr(value, "refresh"):
        return value
    if not isinstance(value, str):
        raise TypeError(f"{name} must be text, a path, a dict or a Credentials object")
    method = value.strip().lower()
    if method in ("cache", "browser"):
        raise ValueError(
            f"{spelled('token', method)} is not supported. Run `gcloud auth application-default login` instead"
        )
    return method if method in TOKEN_METHODS else value.strip()


def accounts(name: str, value: Any) -> tuple[str, ...]:
    """A delegation chain, in gcloud's order: the account that makes the requests comes last."""
    given = value.split(",") if isinstance(value, str) else value
    chain = tuple(str(account).strip() for account in (given if isinstance(given, Iterable) else [given]))
    if not all(re.fullmatch(r"[\w.+-]+@[\w.-]+|\d+", account, re.ASCII) for account in chain):
        raise ValueError(f"{name} must be a service account's address, or several with commas between them")
    return chain


def parallel_uploads(name: str, value: object) -> bool | Literal["always"]:
    if str(value).strip().lower() == "always":
        return "always"
    if not checks.is_flag(value):
        raise ValueError(f"{name} must be one of true, false, always; got {checks.shown(value)}")
    return checks.flag(name, value)


def block_size(name: str, value: object) -> int | None:
    """fsspec's wrappers also pass "default"."""
    return None if value == "default" else checks.integer(name, value)


def temp_prefix(name: str, value: object) -> str:
    prefix = text(name, value)
    if "://" in prefix or len(prefix.encode()) > 900:
        raise ValueError(f"{name} must be a prefix inside the bucket, of at most 900 bytes, like 'team/'")
    return paths.checked("bucket", prefix).as_directory().key


def folder(name: str, value: Any) -> str:
    return os.path.abspath(os.path.expanduser(os.fsdecode(value)))


def http_settings(name: str, value: object) -> object:
    """Settings for another filesystem's HTTP client. They have no effect, so any that guards data is refused."""
    settings = value if isinstance(value, Mapping) else {}
    headers = settings.get("headers")
    for key in [*(key for key, each in settings.items() if each), *(headers if isinstance(headers, Mapping) else ())]:
        if re.search("auth|endpoint|key|proxy|token|x-goog-", str(key), re.IGNORECASE):
            raise ValueError(
                f"{name} has no effect, so its {key!r} would be ignored: "
                "use token=, encryption_key=, endpoint_url= or HTTPS_PROXY"
            )
    return value


def cursor(name: str, value: Any) -> str:
    """Bytes too, since a cursor is often kept in an object."""
    if not isinstance(value, str | bytes):
        raise TypeError(f"{name} must be the text that a file's `cursor` gave, not {type(value).__name__}")
    return value if isinstance(value, str) else value.decode(errors="replace")
