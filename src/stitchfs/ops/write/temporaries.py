"""Temporary objects: their names, whether a bucket can have them, and their removal.

The names are a stored format: `<temp_prefix>.stitchfs-tmp/<32 hex digits>`.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from stitchfs import paths
from stitchfs.errors import Refused
from stitchfs.gcs.bucket import MAX_BATCH_SIZE, Deletion
from stitchfs.gcs.resources import Json, ObjectInfo
from stitchfs.ops.store import Store
from stitchfs.paths import ObjectPath
from stitchfs.runtime.futures import shielded
from stitchfs.runtime.tasks import gather

logger = logging.getLogger("stitchfs")

STANDARD_CLASSES = ("STANDARD", "MULTI_REGIONAL", "REGIONAL")
FOLDER = paths.TEMPORARY_FOLDER
_NAME = re.compile(rf"(?:^|/){re.escape(FOLDER)}(?:[0-9a-f]{{32}})?\Z")
_CLEAN_UP_TIMEOUT = 5.0


def is_reserved(key: str) -> bool:
    """Whether this is a temporary object, or the folder of them."""
    return FOLDER in key and _NAME.search(key) is not None


def new_path(store: Store, for_path: ObjectPath) -> ObjectPath:
    return paths.new_temporary(store.options.temp_prefix, for_path)


def traps_temporaries(bucket: Json) -> bool:
    return bool(bucket.get("retentionPolicy") or bucket.get("defaultEventBasedHold"))


def suits_parallel_uploads(bucket: Json) -> bool:
    """Colder classes bill a minimum duration for each part, and zonal buckets have no compose."""
    standard = bucket.get("storageClass", "STANDARD") in STANDARD_CLASSES
    return standard and not traps_temporaries(bucket)


class ComposeEligibility(NamedTuple):
    """What decides whether temporaries are safe to make."""

    bucket: Json | None  # its settings, if the role may read them
    permitted: bool  # to read temporaries, as compose does, and to delete them


async def compose_eligibility(store: Store, for_path: ObjectPath) -> ComposeEligibility:
    """It takes three requests, side by side."""
    bucket, absent = store.bucket(for_path), new_path(store, for_path)
    settings = None

    async def read_settings() -> None:
        nonlocal settings
        settings = await bucket.settings()

    async def delete() -> None:
        # An error that stayed in a variable would make a cycle, and so keep the caller's frames and its open file.
        errors = [error for error in await bucket.delete([Deletion(absent, private_name=True)]) if error]
        if errors:
            raise errors.pop()

    # On a name that cannot exist, a 404 shows the permission without using it.
    _, may_read, may_delete = await gather(_is_allowed, [read_settings, lambda: bucket.stat(absent), delete], 3)
    return ComposeEligibility(settings, may_read and may_delete)


async def _is_allowed(call: Callable[[], Awaitable[object]]) -> bool:
    try:
        with suppress(FileNotFoundError):
            await call()
    except (PermissionError, Refused):
        return False
    return True


class Temporaries:
    """Those of one write. A name is noted before its upload, since a lost reply hides a success."""

    def __init__(self, store: Store, for_path: ObjectPath) -> None:
        self._store = store
        self._for_path = for_path
        self._generations: dict[str, int | None] = {}

    def new(self) -> ObjectPath:
        return self.adopt(new_path(self._store, self._for_path).key)

    def adopt(self, key: str) -> ObjectPath:
        self._generations[key] = None
        return ObjectPath(self._for_path.bucket, key, stands_for=self._for_path)

    def created(self, info: ObjectInfo) -> ObjectInfo:
        self._generations[info.key] = info.generation
        return info

    async def remove(self) -> None:
        """Delete them all, even for a task that is cancelled. That can warn, but not fail."""
        generations, self._generations = self._generations, {}
        delete = self._store.hurried(_CLEAN_UP_TIMEOUT).bucket(self._for_path).delete
        # By generation where it is known, or a versioned bucket would keep them as old versions.
        bucket = self._for_path.bucket
        deletions = [Deletion(ObjectPath(bucket, *named), private_name=True) for named in generations.items()]
        batches = [deletions[at : at + MAX_BATCH_SIZE] for at in range(0, len(deletions), MAX_BATCH_SIZE)]
        errors: Iterable[OSError | None]
        try:
            with shielded():
                errors = [error for some in await gather(delete, batches, 8) for error in some]
        except OSError as error:
            errors = [error]
        if stuck := next((error for error in errors if error and not isinstance(error, FileNotFoundError)), None):
            logger.warning(
                "Temporary objects for %r may remain; `stitchfs sweep` removes them. %s",
                str(self._for_path),
                stuck,
            )
