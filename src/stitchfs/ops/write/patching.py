"""Changing objects' fields and custom metadata in place, without undoing another writer's change.

A patch names only the values that change, and requires that the object is still as it was seen. If it is refused,
the object is looked at again. So a patch that is resent after a lost reply cannot take effect twice.
"""

from __future__ import annotations

from collections.abc import AsyncIterable, Callable
from dataclasses import dataclass
from datetime import datetime

from stitchfs.errors import ConflictError, failure
from stitchfs.gcs.bucket import MAX_BATCH_SIZE, Patch
from stitchfs.gcs.resources import Json, ObjectInfo
from stitchfs.http.messages import Transient
from stitchfs.ops.store import Store
from stitchfs.ops.write import commits, committing
from stitchfs.options.writing import FIXED_KEYS, RESERVED_KEYS
from stitchfs.paths import ObjectPath
from stitchfs.runtime.iterators import Items, for_each, take
from stitchfs.runtime.tasks import gather

# What a listing must say of each object.
FIELDS = ",".join(["name", "size", "generation", "metageneration", "metadata", *FIXED_KEYS.values()])


@dataclass(frozen=True)
class Edit:
    """Values under the JSON API's names. `None` removes a field or a custom key."""

    fields: Json
    clears_metadata: bool = False  # the other custom keys are removed, except our own

    def needed_by(self, info: ObjectInfo) -> Json:
        """The values that the object does not have yet."""
        wanted, metadata = dict(self.fields), info.metadata
        cleared = {key: None for key in metadata if key not in RESERVED_KEYS} if self.clears_metadata else {}
        custom = {
            key: text for key, text in (cleared | wanted.pop("metadata", {})).items() if metadata.get(key) != text
        }
        fields = {name: value for name, value in wanted.items() if not _is_set(info, name, value)}
        return fields | {"metadata": custom} if custom else fields


async def change(store: Store, path: ObjectPath, fields: Json, if_generation: int | None = None) -> ObjectInfo:
    """Change one object, and return it with the new values. Where writers race, the last one's values stay."""
    retries, edit = store.client.retries(path), Edit(fields)
    while True:
        seen = await store.bucket(path).stat(path)
        if if_generation not in (None, seen.generation):
            raise failure(ConflictError, path, f"The object is not at generation {if_generation}")
        if not (patch := Patch(seen, edit.needed_by(seen))).fields:
            return seen
        try:
            (error,) = await _send(store, [patch])
            seen = await _settle(store, edit, patch, error, follows_appends=if_generation is None)
            return _patched(seen, fields)
        except ConflictError as conflict:
            await retries.wait(Transient(str(conflict.strerror)))


async def change_all(
    store: Store,
    objects: AsyncIterable[ObjectInfo],
    edit: Edit,
    report: Callable[[ObjectInfo, bool | OSError], object],
    *,
    dry_run: bool = False,
) -> None:
    """Report for each object whether it needed a change, or why it failed. One failure stops nothing."""

    async def patches() -> Items[Patch]:
        async for info in objects:
            if (fields := edit.needed_by(info)) and not dry_run:
                yield Patch(info, fields)
            else:
                report(info, bool(fields))

    async def batches(pending: Items[Patch]) -> Items[list[Patch]]:
        while batch := await take(pending, MAX_BATCH_SIZE):
            yield batch

    async def finish(outcome: tuple[Patch, OSError | None]) -> None:
        try:
            await _settle(store, edit, *outcome)
        except OSError as error:
            report(outcome[0].base, error)
        else:
            report(outcome[0].base, True)

    async def send(batch: list[Patch]) -> None:
        await gather(finish, list(zip(batch, await _send(store, batch), strict=True)), 16)

    await for_each(send, batches(patches()), store.options.concurrency)


async def _send(store: Store, patches: list[Patch]) -> list[OSError | None]:
    try:
        return await store.bucket(patches[0].base.path).patch_all(patches)
    finally:
        for patch in patches:
            store.forget(patch.base.path)


async def _settle(
    store: Store, edit: Edit, patch: Patch, error: OSError | None, follows_appends: bool = True
) -> ObjectInfo:
    """After a refusal, patch again if the other writer has left our fields alone, and has at most appended.

    Returns the object as it was last seen.
    """
    retries = None
    while isinstance(error, ConflictError):
        seen, path = patch.base, patch.base.path
        live = await store.bucket(path).stat(seen.pinned if seen.deleted else path)
        same = live.generation == seen.generation or (follows_appends and commits.only_appends_since(live, seen))
        if same and not edit.needed_by(live):
            return live
        if patch.attempts.maybe_committed:
            raise committing.unknown(path, "another writer has changed the object since, and that change stays", error)
        if not same:
            raise failure(ConflictError, path, "Another writer replaced the object meanwhile, so it was left alone")
        if _values(seen, fields := edit.needed_by(live)) != _values(live, fields):
            raise failure(ConflictError, path, "Another writer changed the same field meanwhile, so it was left alone")
        retries = retries or store.client.retries(path)
        await retries.wait(Transient("other writers keep changing the object"))
        (error,) = await _send(store, [patch := Patch(live, fields)])
    if error:
        raise error
    return patch.base


def _is_set(info: ObjectInfo, name: str, value: str | None) -> bool:
    stored = info.resource.get(name)
    if name == "customTime" and stored and value:  # which the service spells in its own way
        return datetime.fromisoformat(stored) == datetime.fromisoformat(value.upper())
    return (stored or None) == (value or None)


def _values(info: ObjectInfo, fields: Json) -> list[object]:
    fixed = [info.resource.get(name) for name in fields if name != "metadata"]
    return fixed + [info.metadata.get(key) for key in fields.get("metadata", ())]


def _patched(info: ObjectInfo, fields: Json) -> ObjectInfo:
    metadata = {key: text for key, text in (info.metadata | fields.get("metadata", {})).items() if text is not None}
    return ObjectInfo(info.bucket, info.resource | fields | {"metadata": metadata})
