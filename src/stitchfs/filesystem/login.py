"""`fs.credentials`, through which users of gcsfs hand a filesystem's identity to Google's other libraries."""

from typing import Any

from stitchfs.gcs.client import signing_in
from stitchfs.http.messages import Transient
from stitchfs.ops.store import Store
from stitchfs.runtime.forking import delaying_forks
from stitchfs.runtime.tasks import block_on


class Login:
    def __init__(self, store: Store) -> None:
        self._client = store.client

    @property
    def project(self) -> str | None:
        return self._client.project

    @property
    def credentials(self) -> Any:
        """google-auth's object, or `None` if requests are anonymous."""
        with delaying_forks():
            from google.oauth2.credentials import Credentials

        with signing_in("gs://"):
            identity = self._client.identity.found()
        return Credentials(identity.access_token) if identity.access_token else identity.credentials

    def maybe_refresh(self) -> None:
        """Have `credentials.token` be valid."""
        retries = self._client.retries("gs://")
        while True:
            try:
                with signing_in("gs://"):
                    block_on(self._client.credentials(self._client.timeout))
                return
            except Transient as fault:
                block_on(retries.wait(fault))
