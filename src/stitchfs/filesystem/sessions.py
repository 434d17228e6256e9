"""gcsfs's aiohttp session, which its asynchronous users open first and close last."""

from functools import cached_property
from typing import Any, Self

from stitchfs.filesystem.base import Base


class Session:
    """It can be closed, and sends nothing. Connections belong to the process, so closing leaves them alone."""

    closed = False

    async def close(self) -> None:
        self.closed = True

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class SessionMethods(Base):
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
