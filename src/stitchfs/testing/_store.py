"""The server's state, and the rules that every write passes."""

import math
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from stitchfs.testing import _rules as rules
from stitchfs.testing._access import Access, denied
from stitchfs.testing._content import Content
from stitchfs.testing._messages import Reply, Request, not_found
from stitchfs.testing._model import Bucket, CachedObject, Draft, Object
from stitchfs.testing._pending import Rewrite, UploadSession, XmlUpload
from stitchfs.testing._record import Notification


@dataclass(eq=False)
class Settings:
    latency: float = 0.0
    bandwidth: float | None = None
    write_interval: float = 0.0
    page_size: int = 1000
    md5: bool = True

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("latency", "write_interval") and not value >= 0:
            raise ValueError(f"{name} must be 0 or more seconds, not {value!r}")
        if name == "bandwidth" and value is not None and not 0 < value < math.inf:
            raise ValueError(f"bandwidth must be a positive number of bytes a second, not {value!r}")
        if name == "page_size" and not (isinstance(value, int) and value > 0):
            raise ValueError(f"page_size must be a positive integer, not {value!r}")
        super().__setattr__(name, value)


class Store:
    """Not thread-safe: the service holds one lock around each request, which makes every request atomic."""

    def __init__(
        self,
        settings: Settings,
        notifications: list[Notification] | None,
        soft_delete: bool,
        note_zonal_bucket: Callable[[], None],
    ) -> None:
        self.settings = settings
        self.notifications = notifications
        self.soft_delete = soft_delete  # whether new buckets have it, unless they say otherwise
        self.note_zonal_bucket = note_zonal_bucket
        self.access = Access(self.now)
        self.buckets: dict[str, Bucket] = {}
        self.sessions: dict[str, UploadSession] = {}
        self.xml_uploads: dict[str, XmlUpload] = {}
        self.rewrites: dict[str, Rewrite] = {}
        self.edge_cache: dict[tuple[str, str], CachedObject] = {}
        self.replays: OrderedDict[tuple[str, ...], tuple[float, Reply]] = OrderedDict()
        self.routed: set[tuple[int, str, bool]] = set()  # the client's port, the bucket, and whether for reads
        self.clock_offset = 0.0
        self._generation = 0

    def now(self) -> float:
        return time.time() + self.clock_offset

    def next_generation(self) -> int:
        self._generation = max(self._generation + 1, int(self.now() * 1e6))
        return self._generation

    def bucket(self, name: str) -> Bucket:
        if name not in self.buckets:
            raise not_found("The specified bucket does not exist.")
        bucket = self.buckets[name]
        for operation in [operation for operation in bucket.running if operation.due <= self.now()]:
            bucket.finish(operation)
        return bucket

    def enter(self, request: Request, permission: str, name: str = "", bucket_name: str = "") -> Bucket:
        """Find the bucket of a request whose caller has `storage.<permission>` on `name`."""
        bucket = self.bucket(bucket_name or request.bucket)
        if bucket.option("billing", "requesterPays"):
            self.access.require_payer(request)
        self.access.require(request, f"storage.{permission}", name)
        return bucket

    def enter_to_create(self, request: Request) -> Bucket:
        bucket = self.enter(request, "objects.create", request.name)
        if bucket.zonal:
            raise rules.zonal_refusal(request.op)
        return bucket

    def may_overwrite(self, request: Request) -> bool:
        return self.access.allows(request, "storage.objects.delete", request.name)

    def check_write(self, bucket: Bucket, name: str, conditions: Mapping[str, Any], overwrite: bool) -> None:
        """Raise unless a new generation of `name` may be written now."""
        bucket.check_unlocked(name)
        self.check_rate(bucket, name, "write")
        previous = bucket.live.get(name)
        rules.check_preconditions(conditions, previous)
        if previous:
            if not overwrite:
                raise denied("storage.objects.delete")
            previous.check_removable(self.now())

    def write(self, bucket: Bucket, draft: Draft, content: Content, md5: str | None) -> Object:
        """Commit a write that has passed `check_write`."""
        self.note_change(bucket, draft.name, "write")
        previous = bucket.live.get(draft.name)
        obj = self.insert(bucket, draft, content, md5)
        if previous:
            self.notify_removal(previous)
        self.notify("OBJECT_FINALIZE", obj)
        return obj

    def destroy(self, obj: Object) -> None:
        """Delete a source of a move or compose, which neither versioning nor soft delete keeps."""
        obj.bucket.destroy(obj)
        self.notify("OBJECT_DELETE", obj)

    def insert(self, bucket: Bucket, draft: Draft, content: Content, md5: str | None) -> Object:
        now = self.now()
        generation = self.next_generation()
        obj = Object(bucket, draft.name, content, md5, draft.fields, draft.storage_class, generation, now, now, now)
        obj.appendable = draft.appendable
        if bucket.zonal:
            obj.md5 = None
        bucket.insert(obj)
        return obj

    def notify(self, event: str, obj: Object) -> None:
        if self.notifications is not None:
            self.notifications.append(Notification(event, obj.bucket.name, obj.name, obj.generation))

    def notify_removal(self, obj: Object) -> None:
        """Announce that an object is no longer live."""
        self.notify("OBJECT_DELETE" if obj.deleted is None else "OBJECT_ARCHIVE", obj)

    def check_rate(self, bucket: Bucket, name: str, kind: str) -> None:
        last = bucket.last_change.get((name, kind))
        if last is not None and self.now() - last < self.settings.write_interval:
            raise rules.name_rate_exceeded(bucket.name, name)

    def note_change(self, bucket: Bucket, name: str, kind: str) -> None:
        if self.settings.write_interval:
            bucket.last_change[name, kind] = self.now()
