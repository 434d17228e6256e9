"""Credentials, from google-auth. Google's libraries load only when there is something to sign in with."""

from __future__ import annotations

import json
import os
import re
import threading
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC
from functools import partial
from pathlib import Path
from typing import Any

from stitchfs.gcs.refusals import redacted
from stitchfs.http.retry import Transient
from stitchfs.options import Options
from stitchfs.runtime.forking import ForkAware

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
        self._token: object = None  # the one in `_headers`
        self._usable_until = 0.0
        self.credentials: Any = None
        self.project = options.project or os.environ.get("GOOGLE_CLOUD_PROJECT")
        self.source = "anonymous"  # in words, for messages; never a secret
        self._fixed_token: str | None = None
        super().__init__()

    def _renew(self) -> None:
        self._finding = threading.RLock()
        self._refreshing = threading.RLock()

    def find(self) -> Identity:
        with self._finding:
            if not self._found:
                self._find()
                self._found = True
        return self

    def headers(self, timeout: float) -> tuple[str, ...]:
        if not self._found:
            self.find()
        credentials = self.credentials
        if credentials is not None and not (self._token is credentials.token and self._usable()):
            with self._turn(timeout) as left:
                if not self._usable():
                    self._refresh(left)
                if self._token is not credentials.token:
                    self._apply()
        return self._headers

    def headers_at_hand(self) -> tuple[str, ...] | None:
        """As `headers`, or `None` if that would wait."""
        credentials = self.credentials
        ready = self._found and (credentials is None or (self._token is credentials.token and self._usable()))
        return self._headers if ready else None

    def replace(self, rejected: tuple[str, ...], timeout: float) -> bool:
        """After a 401: get a new token, unless another thread has. Returns whether there is one."""
        if self.credentials is None:
            return False
        with self._turn(timeout) as left:
            if self._headers is rejected:
                self._refresh(left)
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
        except (exceptions.GoogleAuthError, ValueError, TypeError, AttributeError) as error:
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
        except (exceptions.GoogleAuthError, ValueError, TypeError, AttributeError) as error:
            # Only the first argument: the others can quote the key.
            raise CredentialsError(f"Cannot use {self.source}: {error.args[0]}") from None
        return found

    def _usable(self) -> bool:
        return bool(self.credentials.valid) or time.time() < self._usable_until

    @contextmanager
    def _turn(self, timeout: float) -> Iterator[float]:
        """One thread at a time refreshes. The wait for it comes out of `timeout`, and the rest is yielded."""
        started = time.monotonic()
        if not self._refreshing.acquire(timeout=max(timeout, 0)):
            raise Transient(f"Cannot refresh {self.source}: no answer", idle=timeout)
        try:
            yield max(timeout - (time.monotonic() - started), 0.01)
        except Transient as fault:
            fault.idle = time.monotonic() - started
            raise
        finally:
            self._refreshing.release()

    def _refresh(self, timeout: float) -> None:
        refresh(self.credentials, self.source, timeout)
        # google-auth counts a token's last minutes as expired, which would refresh a short one on every request.
        expiry = self.credentials.expiry
        short = expiry and not self.credentials.valid
        self._usable_until = (time.time() + expiry.replace(tzinfo=UTC).timestamp()) / 2 if short else 0.0

    def _apply(self) -> None:
        headers: dict[str, str] = {}
        token = self.credentials.token
        self.credentials.apply(headers)
        self._headers = tuple(f"{name}: {value}" for name, value in headers.items())
        self._token = token


def refresh(credentials: Any, source: str, timeout: float) -> None:
    import requests
    from google.auth import exceptions
    from google.auth.transport.requests import Request

    try:
        with requests.Session() as session:  # closed at once, so that no child inherits its socket
            credentials.refresh(partial(Request(session), timeout=timeout))
    except exceptions.GoogleAuthError as error:
        cause = redacted(f"Cannot refresh {source}: {error.args[0] if error.args else type(error).__name__}")
        # The metadata server's failures come wrapped. One that has answered before will answer again.
        failed = error.__cause__ if credentials.token and error.__cause__ else None
        network = isinstance(error, exceptions.TransportError) or isinstance(failed, exceptions.TransportError)
        if (network or error.retryable) and "CERTIFICATE_VERIFY_FAILED" not in cause:
            raise Transient(cause) from None
        raise CredentialsError(cause) from None


def _names_a_file(token: str) -> bool:
    """A mistyped path must fail here, rather than be sent to the service as a token."""
    return token.lower().endswith(".json") or token.startswith(("/", "~", ".")) or os.path.isfile(token)
