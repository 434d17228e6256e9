"""`fs.credentials`, through which users of gcsfs hand a filesystem's identity to Google's other libraries."""

from typing import Any

from stitchfs.gcs.json.api import signing_in
from stitchfs.http.retry import Transient
from stitchfs.ops.store import Store


class Login:
    def __init__(self, store: Store) -> None:
        self._api = store.api
        self._token = store.options.token

    @property
    def project(self) -> str | None:
        return self._api.project

    @property
    def credentials(self) -> Any:
        """google-auth's object, or `None` if requests are anonymous."""
        from google.oauth2.credentials import Credentials

        with signing_in("gs://"):
            identity = self._api.identity.find()
        if identity.credentials is None and identity.headers(self._api.timeout):  # a bare access token
            return Credentials(self._token)
        return identity.credentials

    def maybe_refresh(self) -> None:
        """Have `credentials.token` be valid."""
        retries = self._api.retries("gs://")
        while True:
            try:
                with signing_in("gs://"):
                    self._api.identity.headers(self._api.timeout)
                return
            except Transient as fault:
                retries.wait(fault)
