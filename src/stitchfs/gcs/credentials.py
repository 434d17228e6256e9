"""Loading and refreshing google-auth's credentials. No message shows any of a key, wherever it was pasted.

Google's libraries load only when there is something to sign in with.
"""

from __future__ import annotations

import json
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from stitchfs.gcs import gcloud
from stitchfs.gcs.refusals import redacted
from stitchfs.http.messages import Transient
from stitchfs.options.spelling import spelled
from stitchfs.runtime.forking import delaying_forks
from stitchfs.text import decoded

_VARIABLE = "GOOGLE_APPLICATION_CREDENTIALS"
_ACCESS_TOKEN = re.compile(r"[\w.~+/=-]+", re.ASCII)
# A field of JSON or YAML, the frame of PEM, or how JSON, PEM and DER begin in base64.
_KEY = re.compile(
    r"""["']\s*:|(private_key|client_secret|refresh_token)\W*[:=]|-----(BEGIN|END)"""
    r"|^\W*(ey[AJ]|ew[0o]|77u/|LS0t|MII)[^.]{60,}\Z"
)
_LONGEST_NAME_SHOWN = 255


class CredentialsError(Exception):
    """The credentials are broken, so no request is made with them or without them."""


class Found(NamedTuple):
    """Credentials, if there are any, and where they came from."""

    credentials: Any
    project: str | None
    source: str  # in words, for messages; never a secret


def is_access_token(token: Any, setting: str) -> bool:
    """A key or a mistyped path must fail here, rather than be sent to the service as a token."""
    if not isinstance(token, str) or token in ("google_default", "cloud") or _KEY.search(token):
        return False
    if token.lower().endswith(".json") or token.startswith(("/", "~", ".")) or os.path.isfile(token):
        return False
    if not _ACCESS_TOKEN.fullmatch(token):
        raise CredentialsError(f"{setting} is neither an access token nor the name of a file")
    return True


def chosen(token: Any) -> tuple[Any, str]:
    """`token`, or what is configured in its place, and the name of that setting. `None` leaves it to google-auth."""
    if token not in (None, "google_default"):
        return token, "`token`"
    if file := os.environ.get(_VARIABLE):
        return Path(file), _VARIABLE
    try:
        return gcloud.login() or (token, "`token`")
    except ValueError as error:
        raise CredentialsError(str(error)) from None


def load(token: Any, setting: str) -> Found:
    import google.auth
    from google.auth import compute_engine, exceptions

    if token == "cloud":
        return Found(compute_engine.Credentials(), None, "the metadata server's credentials")
    if isinstance(token, Mapping):
        return _from_info(token, f"the credentials passed as {spelled('token')}")
    if hasattr(token, "refresh"):
        return Found(token, getattr(token, "project_id", None), "the Credentials object that was passed")
    if token not in (None, "google_default"):
        return _from_file(os.fspath(token), setting)
    try:
        return Found(*google.auth.default(), source="application default credentials")
    except (exceptions.GoogleAuthError, ValueError, TypeError, AttributeError) as error:
        # google-auth has one exception for "none" and for "broken".
        if token is None and "default credentials were not found" in str(error):
            return Found(None, None, "anonymous")
        raise CredentialsError(f"Cannot use the default credentials: {_cause(error)}") from None


def impersonated(source: Any, chain: Sequence[str], scope: str) -> Any:
    """Credentials of the last account of `chain`. Each account obtains the next one's."""
    from google.auth import impersonated_credentials

    delegates = [f"projects/-/serviceAccounts/{account}" for account in chain[:-1]]
    return impersonated_credentials.Credentials(source, chain[-1], [scope], delegates)


def refresh(credentials: Any, source: str, timeout: float) -> None:
    with delaying_forks():
        import requests
        from google.auth import exceptions
        from google.auth.transport.requests import Request

    # A subclass, since google-auth sets up mutual TLS to the metadata server through the request's `session`.
    class TimedRequest(Request):
        def __call__(self, *args: Any, **kwargs: Any) -> Any:
            return super().__call__(*args, **{"timeout": timeout, **kwargs})  # type: ignore[no-untyped-call]

    try:
        with requests.Session() as session:  # closed at once, so that no child inherits its socket
            credentials.refresh(TimedRequest(session))
    except exceptions.GoogleAuthError as error:
        cause, retryable = f"Cannot refresh {source}: {_cause(error)}", error.retryable
        with suppress(LookupError, TypeError, ValueError):  # IAM's reply comes unread
            reply = json.loads(error.args[1])["error"]
            cause, retryable = f"{cause}: {reply['message']}", reply["code"] == 429 or reply["code"] >= 500
        # The metadata server's failures come wrapped. One that has answered before will answer again.
        failed = error.__cause__ if credentials.token and error.__cause__ else None
        network = isinstance(error, exceptions.TransportError) or isinstance(failed, exceptions.TransportError)
        if (network or retryable) and "CERTIFICATE_VERIFY_FAILED" not in cause:
            raise Transient(redacted(cause)) from None
        raise CredentialsError(redacted(cause)) from None


def _from_file(file: str, setting: str) -> Found:
    if not os.path.exists(file):
        file = file.strip("\ufeff\"' \r\n")  # as a file of variables leaves it
        if _KEY.search(file) or len(file) > _LONGEST_NAME_SHOWN:
            raise CredentialsError(
                f"{setting} seems to hold a key itself, and not the path of its file: "
                "save the key's JSON in a file, and give its path"
            )
    source = f"the credentials in {file!r}"
    try:
        with open(os.path.expanduser(file), "rb") as stored, decoded(stored) as text:
            info = json.load(text)
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not valid JSON"
        if isinstance(error, json.JSONDecodeError):
            cause = f"{cause}, at line {error.lineno}"
        raise CredentialsError(f"Cannot read {source}: {cause}") from None
    if not isinstance(info, dict):
        raise CredentialsError(f"Cannot read {source}: it is not a JSON object")
    return _from_info(info, source)


def _from_info(info: Mapping[str, Any], source: str) -> Found:
    import google.auth
    from google.auth import exceptions

    kind = "service_account" if "private_key" in info else "authorized_user"
    try:
        with warnings.catch_warnings():
            # The warning is about untrusted configurations. This one is the user's own.
            warnings.simplefilter("ignore", DeprecationWarning)
            credentials, project = google.auth.load_credentials_from_dict({"type": kind, **info})
    except (exceptions.GoogleAuthError, ValueError, TypeError, AttributeError) as error:
        escaped = r"\n" in str(info.get("private_key"))
        cause = "the line breaks of its private_key were escaped twice" if escaped else _cause(error)
        raise CredentialsError(f"Cannot use {source}: {cause}") from None
    return Found(credentials, project, source)


def _cause(error: Exception) -> str:
    """Only the first argument, as the others can quote the key, and not even that if it does."""
    cause = str(error.args[0]) if error.args else type(error).__name__
    return "a field holds a key where none belongs" if re.search(r"-----BEGIN|MII[\w+/]{40}", cause) else cause
