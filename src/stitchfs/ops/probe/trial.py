"""One run of one probe: the objects that it may write, the calls that it makes, and its result."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Literal

from stitchfs.gcs.json import JsonBucket
from stitchfs.gcs.json.api import Call, object_route
from stitchfs.gcs.keyring import customer_key
from stitchfs.gcs.refusals import redacted
from stitchfs.gcs.resources import Attempts, Destination, ObjectInfo
from stitchfs.http.messages import Response
from stitchfs.http.payload import Payload
from stitchfs.ops.store import Store
from stitchfs.paths import ObjectPath

# Reports get shared, and the service's messages quote accounts. Any address, URL or long opaque word is left out.
_PRIVATE = re.compile(r"\S*(@|://)\S*|[\w+/=%-]{32,}")
_PERMISSION = re.compile(r"\bstorage\.[a-zA-Z]+\.[a-zA-Z]+(?= access|' denied)")


class Disagreement(Exception):
    """The service did something other than what stitchfs assumes."""


class NotTried(Exception):
    """This bucket, role or machine cannot show the behaviour."""


@dataclass(frozen=True, slots=True)
class Probe:
    """`run` returns if the service agrees, with any remark on what it saw."""

    name: str
    assumption: str
    run: Callable[[Any], Awaitable[str | None]]  # given the `Trial` for its kind of bucket


@dataclass(frozen=True, slots=True)
class Result:
    probe: str
    assumption: str
    status: Literal["agrees", "disagrees", "not_tried"]
    detail: str | None


class Trial:
    """A probe's only way to name objects, all of which lie directly in `folder`.

    It calls the service with none of the policy above it, which would hide what the service did.
    """

    def __init__(self, store: Store, folder: ObjectPath, name: str) -> None:
        self.store = store
        self.bucket = JsonBucket(store.client, folder.bucket)
        self.attempts = Attempts()  # of all its writes
        self.opened = ExitStack()
        self._folder = folder
        self._name = name

    def to(self, name: str = "a", **settings: Any) -> Destination:
        # As a temporary object, its upload is waited for after Ctrl-C, and so cannot outlive the clean-up.
        path = ObjectPath(self._folder.bucket, f"{self._folder.key}{self._name}.{name}", stands_for=self._folder)
        return Destination(path, attempts=self.attempts, **settings)

    async def put(self, data: bytes, name: str = "a", **settings: Any) -> ObjectInfo:
        return await self.bucket.insert(self.to(name, **settings), Payload([data]))

    async def get(self, path: ObjectPath) -> bytes | None:
        """The live object's bytes, by its generation, so that no cache can answer."""
        live = await self.bucket.stat_if_exists(path)
        return (await self.download(live.pinned)).body if live else None

    async def download(self, path: ObjectPath, *headers: str) -> Response:
        route, query = "/download" + object_route(path), {"alt": "media", "generation": path.generation}
        key = customer_key(self.store.client.keys.default)
        return await self.bucket.send(Call("download", "GET", route, path, query, None, headers, key=key))

    async def result(self, probe: Probe) -> Result:
        try:
            with self.opened:
                return Result(probe.name, probe.assumption, "agrees", await probe.run(self))
        except (NotTried, PermissionError, TimeoutError, ConnectionError) as error:
            return Result(probe.name, probe.assumption, "not_tried", describe(error))
        except (Disagreement, OSError, LookupError, ValueError) as error:  # the last two, for a reply of another form
            if self.attempts.maybe_committed:
                why = f"a write got no clear reply and was sent again, which may explain this: {describe(error)}"
                return Result(probe.name, probe.assumption, "not_tried", why)
            return Result(probe.name, probe.assumption, "disagrees", describe(error))


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise Disagreement(otherwise)


async def refused(what: str, call: Awaitable[object], *kinds: type[OSError]) -> OSError:
    try:
        await call
    except kinds as error:
        return error
    raise Disagreement(f"{what} was accepted")


def describe(error: Exception) -> str:
    """In words that are safe to share."""
    text = str(getattr(error, "strerror", None) or error)
    if isinstance(error, PermissionError) and (permission := _PERMISSION.search(text)):
        return f"it needs the permission {permission[0]}"
    text = _PRIVATE.sub("[hidden]", redacted(text))
    return text if isinstance(error, Disagreement | NotTried) else f"{type(error).__name__}: {text}"
