"""Objects, folders and buckets, and how they are kept."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from stitchfs.testing._appendable import Appendable
from stitchfs.testing._content import Content
from stitchfs.testing._index import SortedNames
from stitchfs.testing._messages import ApiError, Json, not_found
from stitchfs.testing._rules import parse_timestamp, timestamp
from stitchfs.testing._soft_deleted import SoftDeleted


@dataclass(slots=True, eq=False)
class Draft:
    """All of a new object but its bytes."""

    name: str
    fields: Json
    storage_class: str
    appendable: Appendable | None = None


@dataclass(slots=True, eq=False)
class Object:
    """One generation. Generations share `fields`, so it is replaced and never changed in place."""

    bucket: "Bucket"
    name: str
    content: Content
    md5: str | None
    fields: Json
    storage_class: str
    generation: int
    created: float
    updated: float
    retained_from: float
    metageneration: int = 1
    deleted: float | None = None
    appendable: Appendable | None = None

    @property
    def finalized(self) -> float | None:
        return self.appendable.finalized if self.appendable else self.created

    @property
    def listed(self) -> Content:
        """The bytes whose size and checksum a stat or a listing gives."""
        return self.appendable.listed(self.content) if self.appendable else self.content

    @property
    def has_own_key(self) -> bool:
        """Whether it is encrypted with a Cloud KMS key or a customer-supplied one."""
        return "kmsKeyName" in self.fields or "customerEncryption" in self.fields

    def retained_until(self) -> float | None:
        period = self.bucket.option("retentionPolicy", "retentionPeriod")
        # Under an event-based hold, the period has yet to start.
        return self.retained_from + int(period) if period and not self.fields.get("eventBasedHold") else None

    def check_removable(self, now: float) -> None:
        path = f"{self.bucket.name}/{self.name}"
        if self.fields.get("temporaryHold") or self.fields.get("eventBasedHold"):
            kind = "Temporary" if self.fields.get("temporaryHold") else "Event-Based"
            message = (
                f"Object '{path}' is under active {kind} hold "
                "and cannot be deleted, overwritten or archived until hold is removed."
            )
            raise ApiError(403, "forbidden", message)
        own = self.fields.get("retention")
        until = max(self.retained_until() or 0, parse_timestamp(own["retainUntilTime"]) if own else 0)
        if until > now:
            message = (
                f"Object '{path}' is subject to a retention policy "
                f"and cannot be deleted or overwritten until {timestamp(until)}."
            )
            raise ApiError(403, "retentionPolicyNotMet", message)


@dataclass(slots=True)
class CachedObject:
    """A public object as it was when the edge cache took it."""

    obj: Object
    cache_control: str
    stored: float
    expires: float


@dataclass(slots=True)
class Folder:
    created: float
    generation: int = 0
    metageneration: int = 1


@dataclass(slots=True)
class Operation:
    """A long-running change to folders, which locks them until it is done."""

    locked: tuple[str, ...]
    due: float
    run: Callable[[], Json]
    response: Json | None = None


@dataclass(eq=False)
class Bucket:
    name: str
    fields: Json
    created: float
    updated: float
    generation: int
    metageneration: int = 1
    live: dict[str, Object] = field(default_factory=dict)
    live_names: SortedNames = field(default_factory=SortedNames)
    noncurrent: dict[str, list[Object]] = field(default_factory=dict)
    noncurrent_names: SortedNames = field(default_factory=SortedNames)
    soft_deleted: SoftDeleted = field(default_factory=SoftDeleted)
    folders: dict[str, Folder] = field(default_factory=dict)
    folder_names: SortedNames = field(default_factory=SortedNames)
    managed_folders: dict[str, Folder] = field(default_factory=dict)
    managed_folder_names: SortedNames = field(default_factory=SortedNames)
    operations: dict[str, Operation] = field(default_factory=dict)
    running: list[Operation] = field(default_factory=list)
    last_change: dict[tuple[str, str], float] = field(default_factory=dict)

    def option(self, group: str, key: str) -> Any:
        return self.fields.get(group, {}).get(key)

    @property
    def hierarchical(self) -> bool:
        return bool(self.option("hierarchicalNamespace", "enabled"))

    @property
    def zonal(self) -> bool:
        return bool(self.fields["locationType"] == "zone")

    @property
    def uniform_access(self) -> bool:
        setting = self.option("iamConfiguration", "uniformBucketLevelAccess") or {}
        return bool(setting.get("enabled")) or self.hierarchical

    @property
    def soft_delete_seconds(self) -> int:
        return int(self.option("softDeletePolicy", "retentionDurationSeconds") or 0)

    def versions(self, name: str) -> list[Object]:
        """Every generation of a name, oldest first."""
        return [*self.noncurrent.get(name, ()), *([self.live[name]] if name in self.live else ())]

    def find(self, name: str, generation: int | None = None) -> Object:
        if generation:
            found = next((obj for obj in self.versions(name) if obj.generation == generation), None)
        else:
            found = self.live.get(name)
        if found is None:
            raise not_found(f"No such object: {self.name}/{name}")
        return found

    def insert(self, obj: Object) -> None:
        if previous := self.live.get(obj.name):
            self._archive(previous, obj.created)
        else:
            self.live_names.add(obj.name)
        self.live[obj.name] = obj
        if self.hierarchical:
            for name in parents(obj.name):
                self.add_folder(name, obj.created)

    def remove(self, obj: Object, now: float) -> None:
        """Delete a live object, which a versioned bucket keeps as noncurrent."""
        self.destroy(obj)
        self._archive(obj, now)

    def remove_generation(self, obj: Object, now: float) -> None:
        """Delete a generation by its number, which leaves no noncurrent version."""
        self.destroy(obj)
        self._soft_delete(obj, now)

    def destroy(self, obj: Object) -> None:
        """Delete a generation for good, if it is still there."""
        if self.live.get(obj.name) is obj:
            del self.live[obj.name]
            self.live_names.remove(obj.name)
        elif obj in self.noncurrent.get(obj.name, ()):
            self.noncurrent[obj.name].remove(obj)
            if not self.noncurrent[obj.name]:
                del self.noncurrent[obj.name]
                self.noncurrent_names.remove(obj.name)

    def add_folder(self, name: str, now: float) -> None:
        if name not in self.folders:
            self.folders[name] = Folder(now)
            self.folder_names.add(name)

    def remove_folder(self, name: str) -> None:
        del self.folders[name]
        self.folder_names.remove(name)

    def add_managed_folder(self, name: str, folder: Folder) -> None:
        self.managed_folders[name] = folder
        self.managed_folder_names.add(name)

    def remove_managed_folder(self, name: str) -> Folder:
        self.managed_folder_names.remove(name)
        return self.managed_folders.pop(name)

    def check_unlocked(self, name: str) -> None:
        if any(name.startswith(operation.locked) for operation in self.running):
            raise ApiError(429, "rateLimitExceeded", f"A folder operation is in progress on {name!r}.")

    def finish(self, operation: Operation) -> None:
        self.running.remove(operation)
        operation.response = operation.run()

    def _archive(self, obj: Object, now: float) -> None:
        if self.option("versioning", "enabled"):
            obj.deleted = now
            self.noncurrent.setdefault(obj.name, []).append(obj)
            self.noncurrent_names.add(obj.name)
        else:
            self._soft_delete(obj, now)

    def _soft_delete(self, obj: Object, now: float) -> None:
        if seconds := self.soft_delete_seconds:
            self.soft_deleted.add(obj, now, seconds)


def parents(name: str) -> Iterator[str]:
    """`a/` and `a/b/` for `a/b/c`, and also for `a/b/`."""
    end = 0
    while end := name.find("/", end) + 1:
        yield name[:end]
