"""Finding the temporary objects of killed writers, and sparing those of uploads that are only slow.

Age alone cannot tell the two apart, since a file may stay open for months. So an upload that lasts for hours writes
leases. A lease is a stored format: an empty temporary object whose custom metadata key `stitchfs-upload-age` says
for how many seconds its upload had lasted.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta

from stitchfs.gcs.bucket import MAX_BATCH_SIZE, Deletion
from stitchfs.gcs.resources import Destination, ObjectInfo, reply_time
from stitchfs.http.payload import Payload
from stitchfs.ops.progress import Journal
from stitchfs.ops.store import Store
from stitchfs.ops.write.temporaries import FOLDER, Temporaries, is_reserved
from stitchfs.paths import ObjectPath
from stitchfs.runtime.tasks import stop
from stitchfs.runtime.threads import in_background

_AGE_KEY = "stitchfs-upload-age"
_ABANDONED_AFTER = timedelta(weeks=3)  # well past the week for which an upload can be resumed
_RENEWAL_SECONDS = 6 * 3600
_CLOCK_MARGIN = timedelta(minutes=10)
_QUERY = {"fields": "items(name,generation,timeCreated,metadata),nextPageToken", "versions": True}


async def stranded(store: Store, folder: ObjectPath, older_than: timedelta) -> list[ObjectInfo]:
    """The temporaries in `folder` that nobody needs. Their age is measured by the service's clock, not by ours."""
    list_page = store.bucket(folder).list_page
    page = await list_page(folder, _QUERY)
    now, listed = reply_time(page.date), list(page.items)
    while page.token:
        page = await list_page(folder, {**_QUERY, "pageToken": page.token})
        listed += page.items
    return _unneeded(listed, now + timedelta(seconds=1), older_than) if now else []


def _unneeded(listed: Sequence[ObjectInfo], now: datetime, older_than: timedelta) -> list[ObjectInfo]:
    """Those that are that old, and also older than every upload whose lease is not."""
    temporaries = [(info, now - info.created) for info in listed if is_reserved(info.key)]
    uploads = [
        age + timedelta(seconds=int(lasted)) + _CLOCK_MARGIN
        for info, age in temporaries
        if age < older_than and (lasted := info.metadata.get(_AGE_KEY, "")).isdecimal() and len(lasted) < 10
    ]
    least = max([older_than, *uploads])
    return [info for info, age in temporaries if age >= least]


class Lease:
    """Runs beside a large upload that makes temporaries. It keeps sweeps off those, and removes abandoned ones.

    The upload never waits for either job, and does not fail if they do.
    """

    def __init__(self, store: Store, to: Destination, journal: Journal | None = None) -> None:
        self._store = store
        self._to = to
        self._leases = Temporaries(store, to.path)
        earlier = [record["began"] for record in (journal.records if journal else ()) if "began" in record]
        self._began: float = min(earlier, default=time.time())
        if journal and not earlier:
            journal.record(began=self._began)
        self._tasks = [in_background(self._renew)]
        if store.first_time(f"sweep of {to.path.bucket} on day {time.time() // 86400}"):
            self._tasks.append(in_background(self._sweep))

    async def end(self, *, keep: bool = False) -> None:
        """`keep` is for an upload that can be resumed."""
        await stop(self._tasks)
        if not keep:
            await self._leases.remove()

    async def _renew(self) -> None:
        renewed = self._began
        while True:
            if (now := time.time()) - renewed >= _RENEWAL_SECONDS:  # the wall clock goes on while a machine sleeps
                to = self._to.for_temporary(self._leases.new())
                to = replace(to, fields={**to.fields, "metadata": {_AGE_KEY: str(int(now - self._began))}})
                with suppress(OSError):
                    self._leases.created(await self._store.bucket(to.path).insert(to, Payload()))
                    renewed = now
            await self._store.client.clock.sleep(60)

    async def _sweep(self) -> None:
        folder = ObjectPath(self._to.path.bucket, self._store.options.temp_prefix + FOLDER)
        with suppress(OSError):  # such as for a role that cannot list
            deletions = [Deletion(info.pinned) for info in await stranded(self._store, folder, _ABANDONED_AFTER)]
            for at in range(0, len(deletions), MAX_BATCH_SIZE):
                await self._store.bucket(folder).delete(deletions[at : at + MAX_BATCH_SIZE])
