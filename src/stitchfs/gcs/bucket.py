"""The one interface through which operations reach a bucket, whatever protocol it speaks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple, Protocol

from stitchfs.crc32c import Bytes
from stitchfs.errors import ConflictError, ObjectChangedError, failure
from stitchfs.gcs import barriers
from stitchfs.gcs.client import Client
from stitchfs.gcs.resources import Attempts, Destination, Json, ObjectInfo
from stitchfs.http.payload import Payload
from stitchfs.paths import ObjectPath

MAX_COMPOSE_SOURCES = 32
MAX_BATCH_SIZE = 100
CHUNK_ALIGNMENT = 256 * 1024
MESSAGE_SIZE = 2**20  # of a native append, which the service takes one message at a time

OnSent = Callable[[int], object]  # told how many bytes have left so far


@dataclass(frozen=True, slots=True)
class Head:
    """What the first reply says about the object, and which of its bytes will follow. Old pickles hold one."""

    generation: int | None  # a stored reader or cursor of an empty object may not say
    size: int
    start: int
    end: int
    crc: int | None = None  # of the whole object; not given with a partial range
    gzip: bool = False
    transcoded: bool = False  # the service insists on decoding it: the whole comes, of unknown length


@dataclass(slots=True)
class Piece:
    """A range that has arrived, and its CRC as computed here."""

    start: int
    end: int
    crc: int


class Target(Protocol):
    """Where the bytes of a read go, by their offsets in the object."""

    def write(self, offset: int, data: Bytes) -> None: ...

    def view(self, start: int, end: int) -> memoryview | None:
        """The memory for those bytes, if they can be received straight into it."""


class Page(NamedTuple):
    items: list[ObjectInfo]
    prefixes: list[str]
    token: str | None
    date: str = ""  # the reply's `Date` header


@dataclass(frozen=True, slots=True)
class Deletion:
    """A `path` with a generation destroys that version. `if_generation` deletes as usual, conditionally."""

    path: ObjectPath
    if_generation: int | None = None
    attempts: Attempts = field(default_factory=Attempts, compare=False)
    private_name: bool = False  # nobody else writes to it, so there can be no newer object to spare

    @property
    def repeatable(self) -> bool:
        return bool(self.path.generation or self.if_generation or self.private_name)


@dataclass(frozen=True, slots=True)
class Patch:
    """New values for some fields of `base`, on the condition that nothing about it has changed since it was seen."""

    base: ObjectInfo
    fields: Json
    attempts: Attempts = field(default_factory=Attempts)


class NameIsBusy(ConflictError):
    """For a `Destination` with `busy_is_conflict`. Unlike other conflicts, it does not show that the object changed."""


class CannotCopy(Exception):
    """The service does not copy into or out of a zonal bucket, so the bytes must pass through this machine."""


class SessionLost(OSError):
    """The service has forgotten an upload session, and the bytes that it held."""


class UploadSession(Protocol):
    """An upload in several steps, which nobody sees until it is finished."""

    url: str  # by which it can be resumed. It is a credential, and goes in no message
    makes_temporary: bool  # whether its bytes wait in a temporary object

    async def send(self, payload: Payload, start: int, on_sent: OnSent | None = None) -> None:
        """Have the service keep `payload`, which lies at `start`. Both are multiples of `CHUNK_ALIGNMENT`."""

    async def finish(self, payload: Payload, start: int, crc: int, on_sent: OnSent | None = None) -> ObjectInfo:
        """Send the last bytes, and commit if the whole has this CRC."""

    async def cancel(self) -> None: ...


class AppendStream(Protocol):
    """The hold of an unfinalised object's one writer."""

    generation: int | None
    size: int  # how much of the object is durable
    crc: int | None  # of that much, if the service said

    async def write(self, payload: Payload, start: int, attempts: Attempts) -> None:
        """Make `payload`, which lies at `start`, durable. `ConflictError` means that we are no longer the writer."""

    def close(self) -> None: ...


class Bucket(ABC):
    """The service's calls on one bucket.

    Each retries whatever is safe to retry until the client's timeout, and otherwise raises an `OSError` that names the
    user's path. None judges whether a write without a reply was committed: it notes the doubt in the write's
    `Attempts`. Fields and queries are spelt as the JSON API spells them. Making one costs nothing.
    """

    def __init__(self, client: Client, name: str) -> None:
        self.client = client
        self.name = name
        self.state = client.state_of(name)

    async def wait_for_appends(self, *paths: ObjectPath, under: ObjectPath | None = None, lists: bool = False) -> None:
        """A call on live objects comes after the appends that this process is holding back from them."""
        if barriers.barriers:
            await barriers.wait(self.client.endpoint_url, paths, under, lists=lists)

    @abstractmethod
    async def read(self, path: ObjectPath, start: int, end: int | None, begin: Callable[[Head], Target]) -> Piece:
        """Read the stored bytes `[start, end)`, or the last `-start`, all from one generation.

        That is the live one, unless `path` names one. `begin` is called once, before any data.
        """

    @abstractmethod
    def media_url(self, path: ObjectPath) -> str: ...

    @abstractmethod
    async def stat(self, path: ObjectPath) -> ObjectInfo:
        """With its ACL, if the role may see that."""

    async def stat_if_exists(self, path: ObjectPath) -> ObjectInfo | None:
        try:
            return await self.stat(path)
        except FileNotFoundError:
            return None

    @abstractmethod
    async def stat_with_date(self, path: ObjectPath) -> tuple[ObjectInfo, datetime | None]:
        """Also the time of the reply by the service's clock, rounded down to a second."""

    @abstractmethod
    async def list_page(self, prefix: ObjectPath, query: Json) -> Page:
        """An unfinalised object's size may lag, unless the query's `fields` name `timeFinalized`.

        Only a listing of old generations has ACLs, which restoring them needs.
        """

    @abstractmethod
    async def insert(self, to: Destination, payload: Payload, on_sent: OnSent | None = None) -> ObjectInfo:
        """Upload in one step, with a CRC32C that the service checks before it commits."""

    @abstractmethod
    async def open_session(self, to: Destination, url: str | None = None) -> UploadSession:
        """A new session, or with `url` an earlier one, for which no request is made yet."""

    @abstractmethod
    async def compose(
        self, to: Destination, sources: Sequence[ObjectInfo], *, delete_sources: bool, live_only: bool = False
    ) -> ObjectInfo:
        """Each source is that very generation. With `live_only`, one that is kept as an old version will not do."""

    @abstractmethod
    async def rewrite(self, source: ObjectPath, to: Destination) -> ObjectInfo:
        """Copy into this bucket. With no `fields`, the source's are kept; with any, all are replaced.

        Raises `CannotCopy`.
        """

    @abstractmethod
    async def move(self, source: ObjectInfo, to: Destination) -> ObjectInfo:
        """Rename atomically. The object keeps all its fields, its ACL and its key."""

    @abstractmethod
    async def restore(self, source: ObjectInfo, to: Destination) -> ObjectInfo:
        """Make a live copy of a soft-deleted generation, under its own name.

        `to` gives the condition. If it has an ACL, the source's is kept.
        """

    async def take_over(self, base: ObjectInfo) -> AppendStream:
        """Become the one writer of an unfinalised object, and fence any other."""
        raise NotImplementedError

    async def freeze(self, seen: ObjectInfo) -> None:  # noqa: B027 - most generations cannot grow
        """Before a generation that was read is destroyed: stop it growing, or raise `ConflictError` if it has."""

    @abstractmethod
    async def patch(self, path: ObjectPath, fields: Json) -> ObjectInfo: ...

    @abstractmethod
    async def patch_all(self, patches: Sequence[Patch]) -> list[OSError | None]:
        """The last reply to each of up to `MAX_BATCH_SIZE`, in order. They may be in any bucket."""

    @abstractmethod
    async def delete(self, deletions: Sequence[Deletion]) -> list[OSError | None]:
        """The last reply to each of up to `MAX_BATCH_SIZE`, in order. They may be in any bucket.

        One that may have been committed and is not repeatable ends in `UnknownOutcomeError`.
        """

    @abstractmethod
    async def settings(self) -> Json: ...

    @abstractmethod
    async def layout(self) -> Json:
        """The kind of bucket. Unlike `settings`, it needs only the permission to list objects."""

    @abstractmethod
    async def create(self, fields: Json, query: Json) -> None: ...

    @abstractmethod
    async def update(self, fields: Json) -> None: ...

    @abstractmethod
    async def remove(self) -> None: ...

    @abstractmethod
    async def list_buckets(self) -> list[str]:
        """Those of the client's project. It is asked of the root, whose name is empty."""

    @abstractmethod
    async def get_folder(self, folder: ObjectPath) -> Json: ...

    @abstractmethod
    async def list_folders(self, under: ObjectPath, *, managed: bool = False) -> list[ObjectPath]: ...

    @abstractmethod
    async def create_folder(self, folder: ObjectPath) -> None: ...

    @abstractmethod
    async def delete_folder(self, folder: ObjectPath, *, managed: bool = False) -> None: ...

    @abstractmethod
    async def rename_folder(self, source: ObjectPath, target: ObjectPath, attempts: Attempts) -> None: ...


def changed(path: ObjectPath) -> ObjectChangedError:
    return failure(ObjectChangedError, path, "The object was replaced or deleted while it was being read")
