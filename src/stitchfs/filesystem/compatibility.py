"""Parts of gcsfs that its users reach into: the credentials, and the aiohttp session."""

from functools import cached_property
from typing import Any, Self

from stitchfs.filesystem.base import Base
from stitchfs.gcs.client import signing_in
from stitchfs.http.messages import Transient
from stitchfs.ops.store import Store
from stitchfs.runtime.forking import delaying_forks
from stitchfs.runtime.tasks import block_on


class Login:
    """`fs.credentials`, through which programs hand a filesystem's identity to Google's other libraries."""

    def __init__(self, store: Store) -> None:
        self._client = store.client

    @property
    def project(self) -> str | None:
        block_on(self._client.prepare())
        return self._client.project

    @property
    def credentials(self) -> Any:
        """google-auth's object, or `None` if requests are anonymous."""
        with delaying_forks():
            from google.oauth2.credentials import Credentials

        block_on(self._client.prepare())
        identity = self._client.identity
        return Credentials(identity.access_token) if identity.access_token else identity.credentials

    def maybe_refresh(self) -> None:
        """Make `credentials.token` valid."""
        retries = self._client.retries("gs://")
        while True:
            try:
                with signing_in("gs://"):
                    block_on(self._client.credentials(self._client.timeout))
                return
            except Transient as fault:
                block_on(retries.wait(fault))


class Session:
    """It can be closed, and sends nothing. Connections belong to the process, so closing leaves them alone."""

    closed = False

    async def close(self) -> None:
        self.closed = True

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class CompatibilityMethods(Base):
    @property
    def credentials(self) -> Login:
        return Login(self._store)

    @cached_property
    def _session(self) -> Session | None:
        return Session()

    @property
    def session(self) -> Session:
        self._session = self._session or Session()  # programs assign None to have a new one
        return self._session

    async def _set_session(self) -> Session:
        return self.session

    @staticmethod
    def close_session(loop: Any, session: Session | None, asynchronous: bool = False) -> None:
        if session:
            session.closed = True
