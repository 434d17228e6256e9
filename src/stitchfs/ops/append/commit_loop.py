"""The commit loop: it puts one batch on the live generation, and tries again whenever a rival gets there first."""

from __future__ import annotations

import logging
from contextlib import suppress

from stitchfs import metrics
from stitchfs.errors import ConflictError, ObjectChangedError, UnknownOutcomeError, failure
from stitchfs.gcs.keyring import can_compose
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.http.payload import Payload
from stitchfs.http.retry import jitter
from stitchfs.ops.append import policy
from stitchfs.ops.append.appender import Appender
from stitchfs.ops.append.native import Native
from stitchfs.ops.append.strategies import Compose, Group, Rewrite, SignedCommit, Strategy
from stitchfs.ops.write import committing
from stitchfs.ops.write.temporaries import compose_eligibility
from stitchfs.ops.write.upload import Upload
from stitchfs.options import AppendMode

logger = logging.getLogger("stitchfs")

_LOOK_SECONDS = 2.0
_FIRST_FENCE_PAUSE = 0.1
_MOST_FENCES = 6  # in a row, in a zonal bucket, with nothing appended by anyone


class CommitLoop:
    """After any failure `append` can be called again, and the bytes are still committed only once.

    That is because the last strategy to be tried settles its own attempt before another attempt begins.
    """

    def __init__(self, appender: Appender) -> None:
        self.appender = appender
        self._store = appender.store
        self._signed = SignedCommit(appender)  # which rewrite and compose share, so that either excludes the other
        self._rewrite, self._compose = Rewrite(self._signed), Compose(self._signed)
        self._group, self._native = Group(appender), Native(appender)
        self._last: Strategy | None = None

    @property
    def in_doubt(self) -> bool:
        """Whether an attempt may have been committed, or may yet be."""
        return bool(self._last and self._last.in_doubt)

    @property
    def counter(self) -> str | None:
        return self._last.counter if self._last else None

    async def replace(self, upload: Upload) -> ObjectInfo:
        """The first commit of a file in mode `w`, which has no base to build on."""
        return await committing.commit(self._store, upload.to, upload.finish())

    async def append(self, data: Payload) -> ObjectInfo:
        if not self.appender.is_log:
            return await self._append(data)
        seen, fences = await self.appender.base() if not self._last else self.appender.live, 0
        while True:
            try:
                return await self._append(data)
            except (ConflictError, TimeoutError, UnknownOutcomeError) as error:
                # If the object has changed, the service is there, and it was other writers' turn.
                before, seen = seen, None if committing.is_unknowable(error) else await self._quick_stat()
                if seen is None:
                    raise
                fenced = seen.unfinalized and isinstance(error, ConflictError)
                if not before or (before.generation, before.size) != (seen.generation, seen.size):
                    fences = 0
                elif not fenced or (fences := fences + 1) > _MOST_FENCES:
                    raise
                if fenced:  # to take the object straight back would fence the other before its bytes arrive
                    await self._store.client.clock.sleep(jitter(0, _FIRST_FENCE_PAUSE * 2**fences))

    async def close(self) -> None:
        """Remove the temporary objects, which also withdraws a tail that is still queued."""
        for strategy in (self._native, self._compose, self._group):
            await strategy.close()

    async def _append(self, data: Payload) -> ObjectInfo:
        appender, client = self.appender, self._store.client
        conflicts, deadline = 0, None
        while True:
            if self._last and self._last.in_doubt and (ours := await self._last.settle()):
                return ours
            fresh, strategy, began = appender.stale, None, client.clock.now()
            try:
                base = await appender.base()
                if base and not data.size:
                    return base
                strategy = self._last = await self._choose(base, data.size)
                appender.stale = True
                return await strategy.attempt(base, data, fresh=fresh)
            except (ConflictError, ObjectChangedError, FileNotFoundError) as error:
                if strategy.is_final(base, error) if strategy else not isinstance(error, ObjectChangedError):
                    raise
            appender.stale = True
            metrics.count(client.metrics, "conflicts")
            deadline = deadline or client.clock.now() + client.timeout
            if client.clock.now() > deadline:
                cause = f"Other writers won every attempt to append for {client.timeout:g} s"
                if strategy is self._rewrite and appender.options.append_mode is AppendMode.REWRITE:
                    cause += ". A rewrite is too slow for so busy an object: give its writers the append mode 'group'"
                raise failure(ConflictError, appender.path, cause)
            # The first conflict mostly means that the base was old. The cap keeps losers from starving.
            pause = jitter(0, min(0.02 * (2**conflicts - 1), 1.0))
            if strategy is self._rewrite:  # it needs three requests to win, and the name is free only for a moment
                pause = max(0, pause - (client.clock.now() - began))
            await client.clock.sleep(pause)
            conflicts = min(conflicts + 1, 8)

    async def _choose(self, base: ObjectInfo | None, size: int) -> Strategy:
        appender, store, mode = self.appender, self._store, self.appender.options.append_mode
        if base and base.unfinalized:
            return self._native
        # A finalised object in a zonal bucket is rebuilt once. Only a rewrite can change the key.
        if not base or base.rapid or not can_compose(base, appender.encryption(base)):
            return self._rewrite
        if mode is AppendMode.GROUP:
            # A queued tail has no precondition, so it would not exclude a commit of ours that is still on its way.
            return self._group if self._group.suits(base, size) and not self._signed.in_doubt else self._compose
        rewritten = store.rewritten.get(appender.path, 0)
        if mode is AppendMode.AUTO and policy.might_compose(base, rewritten):
            appender.eligibility = appender.eligibility or await compose_eligibility(store, appender.path)
            mode = policy.choose(base, rewritten, *appender.eligibility, keep_versions=appender.options.keep_versions)
        elif mode is AppendMode.REWRITE and (hint := policy.hint(base, rewritten)) and store.first_time("rewrite hint"):
            logger.warning("Appending to %r %s", str(appender.path), hint)
        return self._compose if mode is AppendMode.COMPOSE else self._rewrite

    async def _quick_stat(self) -> ObjectInfo | None:
        with suppress(OSError):
            return await self._store.hurried(_LOOK_SECONDS).bucket(self.appender.path).stat(self.appender.path)
        return None
