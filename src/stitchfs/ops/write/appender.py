"""One writer's view of the object that it appends to."""

from __future__ import annotations

import errno
import logging
from collections.abc import Callable

from stitchfs.errors import ConflictError, ObjectChangedError, failure
from stitchfs.gcs.keyring import can_compose
from stitchfs.gcs.resources import Destination, ObjectInfo, is_gzip
from stitchfs.http.messages import Transient
from stitchfs.ops.read.growth import added_bytes
from stitchfs.ops.read.snapshot import Snapshot
from stitchfs.ops.store import Store
from stitchfs.ops.write import append_policy, commits, committing, destinations
from stitchfs.ops.write.group import policy
from stitchfs.ops.write.native import NativeAppender
from stitchfs.ops.write.temporaries import ComposeEligibility, compose_eligibility
from stitchfs.options import AppendMode, WriteOptions
from stitchfs.options.keys import Encryption
from stitchfs.paths import ObjectPath
from stitchfs.runtime.futures import Task, shielded
from stitchfs.runtime.tasks import Work, block_on
from stitchfs.runtime.threads import in_background

logger = logging.getLogger("stitchfs")

_MOST_TALLIES = 1024


class Appender:
    """What one writer's publications share: the last generation seen, and clean-up still under way."""

    def __init__(self, store: Store, path: ObjectPath, options: WriteOptions) -> None:
        self.store = store
        self.path = destinations.writable(path)
        self.options = options
        self.live: ObjectInfo | None = None
        self.fresh = False  # whether `live` was seen a moment ago, and not when a file was opened or last flushed
        self.own: ObjectInfo | None = None  # in mode `w`: the start of the file, which must still be there
        self.required = options.if_generation_match  # binds the first publication only
        self.native = NativeAppender(store)
        self._eligibility: ComposeEligibility | None = None
        self._removals: list[Task[None]] = []

    def look(self) -> ObjectInfo | None:
        self.live = block_on(self.store.bucket(self.path).stat_if_exists(self.path))
        return self.live

    def check(self) -> None:
        """Refuse a generation that must not be appended to."""
        if not self._keeps_own_bytes():
            raise failure(ConflictError, self.path, "The part of the file that was already synced has been replaced")
        live, options = self.live, self.options
        if self.required not in (None, live.generation if live else 0):
            raise committing.conflict(Destination(self.path, if_generation=self.required))
        if live:
            self.store.client.keys.require(live)
        if live and live.unfinalized and self.encryption(live) != live.kms_key_name:
            cause = "An append in a zonal bucket keeps the object's encryption, so it cannot apply another key"
            raise failure(OSError, self.path, cause, errno.ENOTSUP)
        # A writer that declares the encoding is giving stored bytes, as `raw` says.
        encoding = options.fields.get("contentEncoding")
        if live and live.size and encoding is not None and is_gzip(encoding) != live.gzip:
            cause = f"An append cannot change the encoding of the bytes that are there to {encoding!r}"
            raise failure(OSError, self.path, cause, errno.ENOTSUP)
        if live and live.gzip and not (options.raw or is_gzip(encoding)):
            cause = (
                "The object is gzip-encoded, and plain bytes at its end would make it unreadable; "
                "to append a gzip member, pass raw=True"
            )
            raise failure(OSError, self.path, cause, errno.ENOTSUP)

    def _keeps_own_bytes(self) -> bool:
        """Whether others have only appended since this writer last published. It may look again."""
        retries = self.store.client.retries(self.path)
        while (own := self.own) and (live := self.live) and live.generation != own.generation:
            if commits.only_appends_since(live, own):
                self.own = live
                break
            if not own.size:  # the CRC of no bytes proves nothing
                return len(commits.entries(live.metadata)) >= commits.MAX_ENTRIES
            try:
                if block_on(added_bytes(Snapshot.of(self.store, own), Snapshot.of(self.store, live))) is None:
                    return False
                self.own = live
            except ObjectChangedError:
                block_on(retries.wait(Transient("the object changes faster than it can be read")))
                self.look()
        return not self.own or self.live is not None

    def encryption(self, base: ObjectInfo | None) -> Encryption:
        asked = self.options.kms_key_name
        return self.store.client.keys.for_update(base, asked) if base else asked

    def strategy(self, base: ObjectInfo, size: int) -> AppendMode:
        """How to add `size` bytes to `base`. It is never `AUTO`."""
        if base.rapid:  # and finalised: it is rebuilt once, and takes native appends from then on
            return AppendMode.REWRITE
        if not can_compose(base, encryption := self.encryption(base)):  # only a rewrite can change the key
            return AppendMode.REWRITE
        options, rewritten = self.options, self.store.rewritten.get(self.path, 0)
        if options.append_mode is AppendMode.GROUP:
            same_key = base.key_sha256 or encryption == base.kms_key_name
            plain = same_key and self.own is None and self.required is None
            queued = plain and policy.can_queue(base, options, self.store.options.temp_prefix, size)
            return AppendMode.GROUP if queued else AppendMode.COMPOSE
        if options.append_mode is AppendMode.REWRITE:
            hint = append_policy.hint(base, rewritten)
            if hint and self.store.first_time("rewrite hint"):
                logger.warning("Appending to %r %s", str(self.path), hint)
        if options.append_mode is not AppendMode.AUTO:
            return options.append_mode
        if not append_policy.might_compose(base, rewritten):
            return AppendMode.REWRITE
        self._eligibility = self._eligibility or block_on(compose_eligibility(self.store, self.path))
        return append_policy.choose(base, rewritten, *self._eligibility, keep_versions=options.keep_versions)

    def count_rewritten(self, base: ObjectInfo) -> None:
        tallies = self.store.rewritten
        if len(tallies) >= _MOST_TALLIES and self.path not in tallies:
            tallies.clear()
        tallies[self.path] = tallies.get(self.path, 0) + base.size

    def remove_later(self, remove: Callable[[], Work[None]]) -> None:
        self._removals = [removal for removal in self._removals if not removal.done]
        self._removals.append(in_background(remove))

    def close(self) -> None:
        self.native.close()
        while self._removals:
            with shielded():
                block_on(self._removals.pop())
