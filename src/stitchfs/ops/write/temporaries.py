"""Temporary objects: their names, whether a bucket can have them, and their removal.

The names are a stored format: `<temp_prefix>.stitchfs-tmp/<32 hex digits>`.
"""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from stitchfs.errors import Refused
from stitchfs.gcs.json import batch, buckets, objects
from stitchfs.gcs.json.api import Json
from stitchfs.gcs.json.batch import MAX_BATCH_SIZE, Deletion
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.ops.store import Store
from stitchfs.paths import ObjectPath
from stitchfs.runtime.tasks import RANGES, Task, shielded

logger = logging.getLogger("stitchfs")

STANDARD_CLASSES = ("STANDARD", "MULTI_REGIONAL", "REGIONAL")
FOLDER = ".stitchfs-tmp/"
_NAME = re.compile(rf"(?:^|/){re.escape(FOLDER)}(?:[0-9a-f]{{32}})?\Z")
_CLEAN_UP_TIMEOUT = 5.0


def is_reserved(key: str) -> bool:
    """Whether this is a temporary object, or the folder of them."""
    return FOLDER in key and _NAME.search(key) is not None


def new_path(store: Store, for_path: ObjectPath) -> ObjectPath:
    key = f"{store.options.temp_prefix}{FOLDER}{os.urandom(16).hex()}"
    return ObjectPath(for_path.bucket, key, stands_for=for_path)


def traps_temporaries(bucket: Json) -> bool:
    return bool(bucket.get("retentionPolicy") or bucket.get("defaultEventBasedHold"))


def suits_parallel_uploads(bucket: Json) -> bool:
    """Colder classes bill a minimum duration for each part, and zonal buckets have no compose."""
    standard = bucket.get("storageClass", "STANDARD") in STANDARD_CLASSES
    return standard and not traps_temporaries(bucket)


class ComposeEligibility:
    """Asks, all at once and in the background, what decides whether temporaries are safe to make."""

    def __init__(self, store: Store, for_path: ObjectPath) -> None:
        api, absent = store.api, new_path(store, for_path)
        with shielded():
            self._bucket = RANGES.submit(partial(buckets.get, api, for_path.bucket))
            # On a name that cannot exist, a 404 shows the permission without using it.
            self._probes = [
                RANGES.submit(partial(_is_allowed, partial(call, api, absent)))
                for call in (objects.stat, objects.delete)
            ]

    def bucket(self) -> Json | None:
        try:
            return self._bucket.result()
        except (PermissionError, FileNotFoundError, Refused):
            return None

    def permitted(self) -> bool:
        """Whether we may read temporaries, as compose does, and delete them."""
        return all([probe.result() for probe in self._probes])  # noqa: C419 - leave no probe in flight


def _is_allowed(call: Callable[[], object]) -> bool:
    try:
        with suppress(FileNotFoundError):
            call()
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

    def remove(self) -> Task[None] | None:
        """Delete them all, in the background. That can warn, but not fail."""
        doomed, self._generations = self._generations, {}
        if not doomed:
            return None
        with shielded():
            return RANGES.submit(partial(self._delete, doomed))

    def _delete(self, generations: dict[str, int | None]) -> None:
        api = self._store.api.with_timeout(min(self._store.api.timeout, _CLEAN_UP_TIMEOUT))
        # By generation where it is known, or a versioned bucket would keep them as old versions.
        bucket = self._for_path.bucket
        deletions = [Deletion(ObjectPath(bucket, *named), private_name=True) for named in generations.items()]
        batches = [deletions[at : at + MAX_BATCH_SIZE] for at in range(0, len(deletions), MAX_BATCH_SIZE)]
        errors: Iterable[OSError | None]
        try:
            errors = [error for some in RANGES.gather(partial(batch.delete, api), batches, 8) for error in some]
        except OSError as error:
            errors = [error]
        if stuck := next((error for error in errors if error and not isinstance(error, FileNotFoundError)), None):
            logger.warning(
                "Temporary objects for %r may remain; `stitchfs sweep` removes them. %s",
                str(self._for_path),
                stuck,
            )
