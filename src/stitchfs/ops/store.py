"""What every operation of one filesystem shares."""

from __future__ import annotations

import copy
import dataclasses
from typing import Any

from stitchfs import paths
from stitchfs.errors import Refused
from stitchfs.gcs.bucket import Bucket
from stitchfs.gcs.client import Client
from stitchfs.gcs.grpc.bucket import connect
from stitchfs.gcs.resources import Json, ObjectInfo
from stitchfs.ops.caches import BlockCache, Hints, StatCache
from stitchfs.options import Options, checks
from stitchfs.paths import ObjectPath, PathLike


class Store:
    """One filesystem's options, client and caches, and its way to each bucket. Any thread may use it."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.client = Client(options)
        self.stats = StatCache(options, self.client)
        self.blocks = BlockCache(options, self.client)
        self.sampled = Hints()  # folders whose last file was opened only to take a piece from its middle
        self.large = Hints()  # kinds of file of which the last did not fit in the first reply
        self.last_footer: tuple[ObjectPath, bytes, int] | None = None  # of a generation of that size, for one opening
        self.rewritten: dict[ObjectPath, int] = {}  # bytes that appends have replaced, for a few recent objects
        self._layouts: dict[str, Json] = {}
        self._said: dict[str, object] = {}

    @property
    def caches_blocks(self) -> bool:
        return self.blocks.enabled or bool(self.options.cache_dir)

    def tuned(self, timeout: Any = None, concurrency: Any = None) -> Store:
        """This store, with one call's own settings."""
        if timeout is None and concurrency is None:
            return self
        twin = copy.copy(self)
        if timeout is not None:
            twin.client = self.client.with_timeout(checks.seconds("timeout", timeout, positive=True))
        if concurrency is not None:
            streams = checks.integer("concurrency", concurrency, positive=True)
            twin.options = dataclasses.replace(self.options, concurrency=streams)
        return twin

    def change(self, options: Options) -> None:
        """Take new options for later requests. The caches and the metrics stay as they are."""
        client = Client(options)
        client.metrics, client.clock = self.client.metrics, self.client.clock
        self.options, self.client = options, client

    def hurried(self, seconds: float) -> Store:
        """For a request that is not worth the whole timeout."""
        return self.tuned(timeout=min(self.client.timeout, seconds))

    def without_caches(self) -> Store:
        """For a read on which a write or a delete depends. It asks the service for everything."""
        if not self.caches_blocks:
            return self
        twin = copy.copy(self)
        twin.options = dataclasses.replace(self.options, cache_dir=None, read_cache_max_size_mb=0)
        twin.blocks = BlockCache(twin.options, self.client)
        return twin

    def bucket(self, path: ObjectPath) -> Bucket:
        return connect(self.client, path.bucket)

    def parse(self, path: PathLike, generation: Any = None) -> ObjectPath:
        parsed = paths.parse(path, version_aware=self.options.version_aware)
        if generation is None:
            return parsed
        wanted = checks.integer("generation", generation)
        if parsed.generation not in (None, wanted):
            raise ValueError(f"{str(parsed)!r} names generation {parsed.generation}, but {wanted} was asked for")
        return parsed.at(wanted)

    async def stat(self, path: ObjectPath) -> ObjectInfo:
        """Through the stat cache, if it is on. Whatever is about to write asks the service itself."""
        stat = self.bucket(path).stat
        return await (self.stats.get(path, stat) if self.stats.enabled else stat(path))

    async def layout(self, path: ObjectPath) -> Json:
        """The kind of its bucket, which is fixed when that is made. Empty if we may not know."""
        if (layout := self._layouts.get(path.bucket)) is None:
            try:
                layout = await self.bucket(path).layout()
            except (PermissionError, Refused):
                layout = {}
            except FileNotFoundError:  # the bucket may yet be made
                return {}
            self._layouts[path.bucket] = layout
        return layout

    async def has_folders(self, bucket: str) -> bool:
        return bool((await self.layout(ObjectPath(bucket))).get("hierarchicalNamespace", {}).get("enabled"))

    def first_time(self, hint: str) -> bool:
        return self._said.setdefault(hint, claim := object()) is claim

    def forget(self, path: ObjectPath) -> None:
        """Drop what is cached about an object, or about everything under a directory."""
        self.stats.forget(path)
        if path.is_directory and self.blocks.enabled:  # blocks are never stale, so a write need not look for them
            self.blocks.forget(path)
        if not path.bucket:
            self._layouts.clear()
        elif not path.key:
            self._layouts.pop(path.bucket, None)
            self.client.state_of(path.bucket).zonal = False
