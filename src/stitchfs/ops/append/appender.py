"""One writer's view of the object that it appends to."""

from __future__ import annotations

import errno
import logging
import math
import time

from stitchfs import metrics
from stitchfs.errors import ConflictError, copy_error, failure
from stitchfs.gcs.bucket import AppendStream
from stitchfs.gcs.resources import Destination, ObjectInfo, is_gzip
from stitchfs.http.retry import jitter
from stitchfs.ops.read.growth import added_bytes
from stitchfs.ops.read.snapshot import Snapshot
from stitchfs.ops.store import Store
from stitchfs.ops.write import commits, committing, destinations
from stitchfs.ops.write.temporaries import ComposeEligibility
from stitchfs.options import WriteOptions
from stitchfs.options.keys import Encryption
from stitchfs.options.spelling import spelled
from stitchfs.paths import ObjectPath
from stitchfs.runtime.exiting import fail_exit

logger = logging.getLogger("stitchfs")


class Appender:
    """What one writer's commits share: its options, the last generation that it saw, and how its last commit went."""

    # Nobody is there to call again for a log. So it waits its turn for as long as other writers commit, and gives up
    # bytes whose outcome can never be known.
    is_log = False

    def __init__(self, store: Store, path: ObjectPath, options: WriteOptions, *, replaces: bool = False) -> None:
        """`replaces` is for mode `w`, where the first commit starts the object and the later ones must follow it."""
        self.store = store
        self.path = destinations.writable(path)
        self.options = options
        self.replaces = replaces
        self.key = store.options.endpoint_url, path.name
        self.sequence = object()  # tickets with the same one are committed in order
        self.required = options.if_generation_match  # binds the first commit only
        self.live: ObjectInfo | None = None
        self.stale = True  # whether to look again before building on `live`
        self.info: ObjectInfo | None = None  # the last generation that we made, or else started from
        self.last_commit = -math.inf
        self.failure: Exception | None = None  # of a commit that nobody waited for, until it is raised or mended
        self.stream: AppendStream | None = None  # in a zonal bucket
        self.keeps_stream = False  # from one commit to the next, as an open file does
        self.eligibility: ComposeEligibility | None = None
        self._slowdown = 1.0
        self._conditional = replaces or self.required is not None

    @property
    def batch_key(self) -> object:
        """Writers with equal keys can share a commit. One with a precondition shares none."""
        if self._conditional:
            return self.sequence
        client, account = self.store.client, self.store.client.identity
        # The same options find other credentials once the environment or a key file has changed.
        found, names = account.credentials, ("service_account_email", "refresh_token")
        signer = (type(found), account.project, *(getattr(found, name, None) for name in names))
        identity = signer if account.is_found else account, client.keys
        return self.options, self.store.options.write_identity, client.timeout, identity, self.is_log

    def pause(self, interval: float) -> float:
        return interval * self._slowdown / self.store.client.clock.speed

    async def open(self) -> None:
        """Start from the live generation, or refuse it."""
        self.info = await self.look()
        await self.base()

    async def look(self) -> ObjectInfo | None:
        self.live, self.stale = await self.store.bucket(self.path).stat_if_exists(self.path), False
        return self.live

    async def base(self) -> ObjectInfo | None:
        """The generation to append to. One that must not be appended to is refused."""
        live, options = await self.look() if self.stale else self.live, self.options
        if self.replaces and self.info and not (live and await self._begins_with(live, self.info)):
            raise failure(ConflictError, self.path, "The part of the file that was already synced has been replaced")
        if self.required not in (None, live.generation if live else 0):
            raise committing.conflict(Destination(self.path, if_generation=self.required))
        if not live:
            return None
        self.store.client.keys.require(live)
        # A writer that declares the encoding is giving stored bytes, as `raw` says.
        encoding = options.fields.get("contentEncoding")
        if live.unfinalized and self.encryption(live) != live.kms_key_name:
            cause = "An append in a zonal bucket keeps the object's encryption, so it cannot apply another key"
        elif live.size and encoding is not None and is_gzip(encoding) != live.gzip:
            cause = f"An append cannot change the encoding of the bytes that are there to {encoding!r}"
        elif live.gzip and not (options.raw or is_gzip(encoding)):
            cause = (
                "The object is gzip-encoded, and plain bytes at its end would make it unreadable; "
                f"to append a gzip member, pass {spelled('raw', True)}"
            )
        else:
            return live
        raise failure(OSError, self.path, cause, errno.ENOTSUP)

    def encryption(self, base: ObjectInfo) -> Encryption:
        return self.store.client.keys.for_update(base, self.options.kms_key_name)

    def committed(self, info: ObjectInfo, counter: str | None) -> None:
        self.live = self.info = info
        self.stale, self.required, self.last_commit = False, None, time.monotonic()
        # Drawn anew each time: a writer that kept close to one write a second would shut others out.
        self._slowdown = jitter(1, 1.25)
        if not committing.is_unknowable(self.failure):
            self.failure = None
        self.store.forget(self.path)
        if counter:
            metrics.count(self.store.client.metrics, counter)

    def failed(self, error: Exception, *, unawaited: bool) -> None:
        self.store.forget(self.path)
        if unawaited or not committing.is_unknowable(self.failure):
            self.failure = error if unawaited else None

    def raise_failure(self) -> None:
        error, self.failure = self.failure, None
        if error:
            raise copy_error(error)

    def lost(self, records: int, size: int, error: Exception) -> None:
        """Bytes that nobody waited for have been given up."""
        if committing.is_unknowable(error):
            logger.error("Gave up %s bytes, which may not be stored: %s", f"{size:,}", error)
        else:
            logger.error("Flushed bytes were not published: %s", error)
            fail_exit("flushed bytes could not be published")

    def close_stream(self) -> None:
        stream, self.stream = self.stream, None
        if stream:
            stream.close()

    async def _begins_with(self, live: ObjectInfo, own: ObjectInfo) -> bool:
        """Whether others have only appended since our last commit."""
        if live.generation == own.generation or commits.only_appends_since(live, own):
            return True
        if not own.size:  # the CRC of no bytes proves nothing
            return len(commits.entries(live.metadata)) >= commits.MAX_ENTRIES
        return await added_bytes(Snapshot.of(self.store, own), Snapshot.of(self.store, live)) is not None


class LogAppender(Appender):
    is_log = True
