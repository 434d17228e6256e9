"""Credentials, from google-auth. Google's libraries load only when there is something to sign in with."""

from __future__ import annotations

import json
import os
import re
import threading
import warnings
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from stitchfs.options import Options
from stitchfs.service.forking import ForkAware
from stitchfs.service.retry import Transient

_LOG_IN = "run `gcloud auth application-default login`, set GOOGLE_APPLICATION_CREDENTIALS, or pass `token`"
_ACCESS_TOKEN = re.compile(r"[\w.~+/=-]+", re.ASCII)


class CredentialsError(Exception):
    """The credentials are broken, so no request is made with them or without them."""


class Identity(ForkAware):
    """Who the requests are from. Found on first use, and refreshed once however many threads ask."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._found = False
        self._headers: tuple[str, ...] = ()
        self.credentials: Any = None
        self.project = options.project or os.environ.get("GOOGLE_CLOUD_PROJECT")
        self.source = "anonymous"  # in words, for messages; never a secret
        self._fixed_token: str | None = None
        super().__init__()

    def _renew(self) -> None:
        self._lock = threading.RLock()

    def find(self) -> Identity:
        with self._lock:
            if not self._found:
                self._find()
                self._found = True
        return self

    def headers(self, timeout: float) -> tuple[str, ...]:
        if not self._found:
            self.find()
        if self.credentials is not None and not (self._headers and self.credentials.valid):
            with self._lock:
                if not self.credentials.valid:
                    self._refresh(timeout)
                self._apply()
        return self._headers

    def replace(self, rejected: tuple[str, ...], timeout: float) -> bool:
        """After a 401: get a new token, unless another thread has. Returns whether there is one."""
        if self.credentials is None:
            return False
        with self._lock:
            if self._headers is rejected:
                self._refresh(timeout)
                self._apply()
        return True

    def explain_denial(self, status: int) -> str:
        if self._fixed_token:
            expired = "the access token passed as `token` has expired or is invalid, and cannot be refreshed"
            return expired if status == 401 else ""
        if self.credentials is not None:
            return f"using {self.source}"
        why = "" if self._options.token else " because no credentials were found"
        return f"the request was anonymous{why}; to log in, {_LOG_IN}"

    def _find(self) -> None:
        token = self._options.token
        if token == "anon":
            return
        if isinstance(token, str) and token not in ("google_default", "cloud") and not _names_a_file(token):
            if not _ACCESS_TOKEN.fullmatch(token):
                raise CredentialsError("`token` is neither an access token nor the name of a file")
            self._fixed_token, self.source = token, "a fixed access token"
            self._headers = (f"Authorization: Bearer {token}",)
            return

        from google.auth import credentials

        found, project = self._load(token)
        self.project = self.project or project
        if found is not None and not isinstance(found, credentials.AnonymousCredentials):
            scope = f"https://www.googleapis.com/auth/devstorage.{self._options.access}"
            self.credentials = credentials.with_scopes_if_required(found, [scope])

    def _load(self, token: Any) -> tuple[Any, str | None]:
        import google.auth
        from google.auth import compute_engine, exceptions

        if token == "cloud":
            self.source = "the metadata server's credentials"
            return compute_engine.Credentials(), None
        if isinstance(token, Mapping):
            self.source = "the credentials passed as `token`"
            return self._from_info(token)
        if hasattr(token, "refresh"):
            self.source = "the Credentials object passed as `token`"
            return token, getattr(token, "project_id", None)
        discover = token in (None, "google_default")
        if file := os.environ.get("GOOGLE_APPLICATION_CREDENTIALS") if discover else token:
            self.source = f"the credentials in {os.fspath(file)!r}"
            try:
                info = json.loads(Path(file).expanduser().read_bytes())
            except (OSError, ValueError) as error:
                cause = error.strerror if isinstance(error, OSError) else "it is not valid JSON"
                raise CredentialsError(f"Cannot read {self.source}: {cause}") from None
            return self._from_info(info)
        try:
            found: tuple[Any, str | None] = google.auth.default()
        except exceptions.DefaultCredentialsError as error:
            # google-auth has one exception for "none" and for "broken".
            if token is None and "default credentials were not found" in str(error):
                return None, None
            raise CredentialsError(f"Cannot use the default credentials: {error.args[0]}") from None
        self.source = "application default credentials"
        return found

    def _from_info(self, info: Any) -> tuple[Any, str | None]:
        import google.auth
        from google.auth import exceptions

        try:
            kind = "service_account" if "private_key" in info else "authorized_user"
            with warnings.catch_warnings():
                # The warning is about untrusted configurations. This one is the user's own.
                warnings.simplefilter("ignore", DeprecationWarning)
                found: tuple[Any, str | None] = google.auth.load_credentials_from_dict({"type": kind, **info})
        except (exceptions.GoogleAuthError, ValueError, TypeError) as error:
            # Only the first argument: the others can quote the key.
            raise CredentialsError(f"Cannot use {self.source}: {error.args[0]}") from None
        return found

    def _refresh(self, timeout: float) -> None:
        import requests
        from google.auth import exceptions
        from google.auth.transport.requests import Request

        try:
            with requests.Session() as session:  # closed at once, so that no child inherits its socket
                self.credentials.refresh(partial(Request(session), timeout=timeout))
        except exceptions.GoogleAuthError as error:
            cause = f"Cannot refresh {self.source}: {error.args[0] if error.args else type(error).__name__}"
            if isinstance(error, exceptions.TransportError) or error.retryable:
                raise Transient(cause) from None
            raise CredentialsError(cause) from None
        self._headers = ()

    def _apply(self) -> None:
        if not self._headers or not any(str(self.credentials.token) in line for line in self._headers):
            headers: dict[str, str] = {}
            self.credentials.apply(headers)
            self._headers = tuple(f"{name}: {value}" for name, value in headers.items())


def _names_a_file(token: str) -> bool:
    """A mistyped path must fail here, rather than be sent to the service as a token."""
    return token.lower().endswith(".json") or token.startswith(("/", "~", ".")) or os.path.isfile(token)
