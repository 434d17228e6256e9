"""The folder in which the probes run."""

from __future__ import annotations

from contextlib import suppress

from stitchfs.errors import Refused, failure
from stitchfs.gcs.bucket import MAX_BATCH_SIZE, Deletion
from stitchfs.gcs.json import JsonBucket
from stitchfs.gcs.json.api import Call, bucket_route
from stitchfs.gcs.resources import Json, ObjectInfo
from stitchfs.ops.probe import common, ordinary, zonal
from stitchfs.ops.probe.trial import Probe, Result, Trial
from stitchfs.ops.store import Store
from stitchfs.paths import MAX_KEY_BYTES, ObjectPath
from stitchfs.runtime.forking import unique_hex
from stitchfs.runtime.tasks import gather

_TIMEOUT = 15.0
_AT_ONCE = 8
_LONGEST_NAME = 40  # of a probe's object
_CLEAN_UP_ROUNDS = 3


class ProbeFolder:
    """A new folder with a random name. Nothing is written outside it, and `remove` undoes whatever `probe` began."""

    def __init__(self, store: Store, under: ObjectPath) -> None:
        self.path = ObjectPath(under.bucket, f"{under.as_directory().key}stitchfs-probe-{unique_hex()[:12]}/")
        if not under.could_be_directory or len(self.path.key.encode()) + _LONGEST_NAME > MAX_KEY_BYTES:
            raise ValueError("the probe needs a folder, with room under its name for some 70 bytes more")
        self._store = store.hurried(_TIMEOUT)
        self._bucket = JsonBucket(self._store.client, under.bucket)
        self._hierarchical = self._written = False
        self._new_folders: list[ObjectPath] = []

    async def probe(self) -> list[Result]:
        """Raises `OSError` if the folder is no place to try anything."""
        layout = await self._layout()
        self._hierarchical = bool(layout.get("hierarchicalNamespace", {}).get("enabled"))
        is_zonal = str(layout.get("locationType")).lower() == "zone"
        kind, own = (zonal.ZonalTrial, zonal.PROBES) if is_zonal else (Trial, ordinary.PROBES)
        await self._prepare(kind(self._store, self.path, "first"))

        async def run(probe: Probe) -> Result:
            return await kind(self._store, self.path, probe.name).result(probe)

        return await gather(run, common.PROBES + own, _AT_ONCE)

    async def remove(self) -> None:
        if not self._written:
            return
        errors: list[OSError | None] = []
        # Looking again finds a write that was still on its way.
        for _ in range(_CLEAN_UP_ROUNDS):
            if not (found := await self._contents()):
                break
            errors = await self._bucket.delete([Deletion(info.pinned) for info in found])
        else:
            if await self._contents():
                raise next(filter(None, errors), failure(OSError, self.path, "It is still not empty"))
        for folder in self._new_folders:
            try:
                await self._bucket.delete_folder(folder)
            except FileNotFoundError:
                pass
            except Refused:
                if folder == self.path:
                    raise
                break  # somebody else has put something in it since

    async def _prepare(self, trial: Trial) -> None:
        """Find out, by leaving one object at worst, whether what is written can be removed."""
        settings: Json = {}
        with suppress(PermissionError):
            settings = await self._bucket.settings()
        if settings.get("retentionPolicy") or settings.get("defaultEventBasedHold"):
            cause = "The bucket has a retention policy or a default hold, so what is written could not be removed"
            raise failure(OSError, self.path, cause)
        await self._contents()
        if self._hierarchical:
            self._new_folders = [self.path, *await self._missing_parents()]
        self._written = True
        try:
            with trial.opened:
                first = await trial.put(b"first")
        except PermissionError:
            self._written = trial.attempts.maybe_committed
            raise
        (error,) = await self._bucket.delete([Deletion(first.pinned)])
        if error and not isinstance(error, FileNotFoundError):
            raise error

    async def _layout(self) -> Json:
        """With a prefix, a role that is limited to it may ask too."""
        route, query = f"{bucket_route(self.path.bucket)}/storageLayout", {"prefix": self.path.key}
        with suppress(FileNotFoundError, Refused):  # other servers do not know the call
            return await self._bucket.json(Call("storage_layout", "GET", route, self.path, query))
        return {}

    async def _missing_parents(self) -> list[ObjectPath]:
        """Innermost first. Under a hierarchical namespace, a write makes them, and they outlive its object."""
        missing, key = [], self.path.key
        with suppress(PermissionError):
            while key := key[: key.rfind("/", 0, -1) + 1]:
                try:
                    await self._bucket.get_folder(parent := ObjectPath(self.path.bucket, key))
                    break
                except FileNotFoundError:
                    missing.append(parent)
        return missing

    async def _contents(self) -> list[ObjectInfo]:
        """Old generations too, which a bucket with versioning would keep."""
        query: Json = {"versions": None if self._hierarchical else True}
        found = (page := await self._bucket.list_page(self.path, query)).items
        while page.token and len(found) < MAX_BATCH_SIZE:
            found += (page := await self._bucket.list_page(self.path, query | {"pageToken": page.token})).items
        # A gateway that ignored the prefix must not get anything else deleted.
        return [info for info in found if info.key.startswith(self.path.key)][:MAX_BATCH_SIZE]
