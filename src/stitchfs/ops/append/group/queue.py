"""Requests on the queue: listing its tails, joining them and deleting them."""

from __future__ import annotations

from stitchfs.gcs.bucket import MAX_BATCH_SIZE, MAX_COMPOSE_SOURCES, Deletion, Page
from stitchfs.gcs.resources import Destination, ObjectInfo
from stitchfs.ops.store import Store
from stitchfs.ops.write import committing, composite
from stitchfs.ops.write.temporaries import Temporaries
from stitchfs.paths import ObjectPath
from stitchfs.runtime.tasks import gather

_FIELDS = "items(name,generation,size,crc32c,storageClass,customerEncryption,timeCreated),nextPageToken"
_SAMPLE = 20


def beside(store: Store, base: ObjectInfo, path: ObjectPath) -> Destination:
    """A temporary object that can be composed with `base`, and is no more open."""
    encryption = store.client.keys.require(base) or base.kms_key_name
    return Destination(path, {"storageClass": base.storage_class}, encryption, base.acl, if_generation=0)


async def sample_queue(store: Store, prefix: ObjectPath) -> Page:
    """A few tails, taken at random since their IDs are. For all writers to list all tails would be quadratic."""
    return await store.bucket(prefix).list_page(prefix, {"fields": _FIELDS, "maxResults": _SAMPLE})


async def list_queue(store: Store, prefix: ObjectPath, page: Page | None = None) -> list[ObjectInfo]:
    """On from `page`, to the end: a merged tail that was missed would leave the record, and be merged again."""
    list_page = store.bucket(prefix).list_page
    page = page or await list_page(prefix, {"fields": _FIELDS})
    tails = list(page.items)
    while page.token:
        page = await list_page(prefix, {"fields": _FIELDS, "pageToken": page.token})
        tails += page.items
    return tails


async def remove(store: Store, tails: list[ObjectInfo]) -> None:
    for at in range(0, len(tails), MAX_BATCH_SIZE):
        deletions = [Deletion(tail.pinned) for tail in tails[at : at + MAX_BATCH_SIZE]]
        for error in await store.bucket(deletions[0].path).delete(deletions):
            if error and not isinstance(error, FileNotFoundError):
                raise error


async def copies(store: Store, base: ObjectInfo, tails: list[ObjectInfo], temporaries: Temporaries) -> list[ObjectInfo]:
    """The tails, joined into objects that a commit may consume. Each must last until its writer has read the record."""

    async def join(group: list[ObjectInfo]) -> ObjectInfo:
        to = beside(store, base, temporaries.new())
        return temporaries.created(await composite.compose(store, to, group, consume=False))

    streams = store.options.concurrency
    tails = await gather(lambda tail: committing.with_checksum(store, tail), tails, streams)
    groups = [tails[at : at + MAX_COMPOSE_SOURCES] for at in range(0, len(tails), MAX_COMPOSE_SOURCES)]
    return await gather(join, groups, streams)
