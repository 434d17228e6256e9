"""Who a filesystem's requests are from, and who pays for them."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC
from typing import Any

from stitchfs.errors import failure
from stitchfs.gcs.credentials import CredentialsError, Found, chosen, impersonated, is_access_token, load, refresh
from stitchfs.http.messages import Transient
from stitchfs.options import Options
from stitchfs.options.spelling import spelled
from stitchfs.runtime.forking import ForkAware, delaying_forks

__all__ = ["CredentialsError", "Identity"]

_LOG_IN = "to log in, run `gcloud auth application-default login` or set GOOGLE_APPLICATION_CREDENTIALS"


class Identity(ForkAware):
    """The credentials of one filesystem. They are found on first use, and refreshed once however many threads ask.

    `find`, `headers` and `replace` take locks, so only pool threads call them: Ctrl-C on a caller's thread could
    leave a lock held.
    """

    def __init__(self, options: Options) -> None:
        self._options = options
        self.is_found = False
        self._headers: tuple[str, ...] = ()
        self._token: object = None  # the one in `_headers`
        self._usable_until = 0.0
        self.credentials: Any = None
        self.project = options.project
        self.source = "anonymous"  # in words, for messages; never a secret
        self.access_token: str | None = None  # one that was given as text, and cannot be refreshed
        super().__init__()

    def _renew(self) -> None:
        self._finding = threading.RLock()
        self._refreshing = threading.RLock()

    def find(self) -> Identity:
        with self._finding:
            if not self.is_found:
                self._find()
                self.is_found = True
        return self

    def found(self) -> Identity:
        """After `Client.prepare` or any request, this takes no lock."""
        return self if self.is_found else self.find()

    def headers(self, timeout: float) -> tuple[str, ...]:
        if not self.is_found:
            self.find()
        credentials = self.credentials
        if credentials is not None and not (self._token is credentials.token and self._usable()):
            with self._refresh_lock(timeout) as left:
                if not self._usable():
                    self._refresh(left)
                if self._token is not credentials.token:
                    self._apply()
        return self._headers

    def headers_at_hand(self) -> tuple[str, ...] | None:
        """As `headers`, or `None` if that would wait."""
        credentials = self.credentials
        ready = self.is_found and (credentials is None or (self._token is credentials.token and self._usable()))
        return self._headers if ready else None

    def replace(self, rejected: tuple[str, ...], timeout: float) -> bool:
        """After a 401: get a new token, unless another thread has. Returns whether there is one."""
        if self.credentials is None:
            return False
        with self._refresh_lock(timeout) as left:
            if self._headers is rejected:
                self._refresh(left)
                self._apply()
        return True

    def billing_project(self) -> str | None:
        """The project that pays for requests, if `requester_pays` is set."""
        payer = self._options.requester_pays
        if payer is not True:
            return payer or None
        if project := self.found().project:
            return project
        raise ValueError(f"No project is set to pay for requests: pass {spelled('requester_pays', 'PROJECT')}")

    def check_may_write(self, subject: object) -> None:
        """A person's login and a bare token keep the scopes that they came with, so the service would not refuse."""
        if self._options.access == "read_only":
            raise failure(
                PermissionError, subject, f"Nothing can be changed, because of {spelled('access', 'read_only')}"
            )

    def explain_denial(self, status: int) -> str:
        if self.access_token:
            return f"{self.source} has expired or is invalid, and cannot be refreshed" if status == 401 else ""
        if self.credentials is not None:
            return f"using {self.source}"
        why = "" if self._options.token else " because no credentials were found"
        return f"the request was anonymous{why}; {_LOG_IN}"

    @delaying_forks()  # all of it, since google-auth imports as it searches
    def _find(self) -> None:
        (token, setting), chain = chosen(self._options.token), self._options.impersonate_service_account
        if token == "anon":
            return
        fixed = is_access_token(token, setting) and f"the access token from {setting}"
        if fixed and not chain:
            self.access_token, self.source = token, fixed
            self._headers = (f"Authorization: Bearer {token}",)
            return

        from google.auth.credentials import AnonymousCredentials, with_scopes_if_required
        from google.oauth2.credentials import Credentials

        found, project, self.source = Found(Credentials(token), None, fixed) if fixed else load(token, setting)
        self.project = self.project or project
        scope = f"https://www.googleapis.com/auth/devstorage.{self._options.access}"
        if found is None or isinstance(found, AnonymousCredentials):
            if chain:
                raise CredentialsError(f"Impersonating {chain[-1]} needs credentials; {_LOG_IN}")
        elif chain:
            self.credentials = impersonated(found, chain, scope)
            self.source += f", impersonating {', then '.join(chain)}"
        else:
            self.credentials = with_scopes_if_required(found, [scope])

    def _usable(self) -> bool:
        return bool(self.credentials.valid) or time.time() < self._usable_until

    @contextmanager
    def _refresh_lock(self, timeout: float) -> Iterator[float]:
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
