"""What every operation of one filesystem shares."""

from __future__ import annotations

import copy
import dataclasses
from typing import Any

from stitchfs import paths
from stitchfs.errors import Refused
from stitchfs.gcs.json import buckets, objects
from stitchfs.gcs.json.api import Api, Json
from stitchfs.gcs.json.first_attempts import Credit
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.ops.caches import BlockCache, StatCache
from stitchfs.options import Options, checks
from stitchfs.paths import ObjectPath, PathLike


class Store:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.api = Api(options)
        self.stats = StatCache(options, self.api)
        self.blocks = BlockCache(options, self.api)
        self.reads_on_loop = Credit(0)  # earned by reads that prove small
        self.last_footer: tuple[ObjectPath, bytes] | None = None  # of one generation, for one more opening
        self._layouts: dict[str, Json] = {}
        self._said: set[str] = set()

    def tuned(self, timeout: Any = None, concurrency: Any = None) -> Store:
        """This store, with one call's own settings."""
        if timeout is None and concurrency is None:
            return self
        twin = copy.copy(self)
        if timeout is not None:
            twin.api = self.api.with_timeout(checks.seconds("timeout", timeout, positive=True))
        if concurrency is not None:
            streams = checks.integer("concurrency", concurrency, positive=True)
            twin.options = dataclasses.replace(self.options, concurrency=streams)
        return twin

    def parse(self, path: PathLike, generation: Any = None) -> ObjectPath:
        parsed = paths.parse(path, version_aware=self.options.version_aware)
        if generation is None:
            return parsed
        wanted = checks.integer("generation", generation)
        if parsed.generation not in (None, wanted):
            raise ValueError(f"{str(parsed)!r} names generation {parsed.generation}, but generation={wanted}")
        return parsed.at(wanted)

    def stat(self, path: ObjectPath) -> ObjectInfo:
        """Through the stat cache, if it is on. Whatever is about to write asks the service itself."""
        return self.stats.get(path, lambda: objects.stat(self.api, path))

    def layout(self, bucket: str) -> Json:
        """The kind of bucket, which is fixed when it is made. Empty if we may not know."""
        if bucket not in self._layouts:
            try:
                self._layouts[bucket] = buckets.layout(self.api, bucket)
            except (PermissionError, Refused):
                self._layouts[bucket] = {}
            except FileNotFoundError:  # the bucket may yet be made
                return {}
        return self._layouts[bucket]

    def has_folders(self, bucket: str) -> bool:
        return bool(self.layout(bucket).get("hierarchicalNamespace", {}).get("enabled"))

    def first_time(self, hint: str) -> bool:
        new = hint not in self._said
        self._said.add(hint)
        return new

    def forget(self, path: ObjectPath) -> None:
        """Drop what is cached about an object, or about everything under a directory."""
        self.stats.forget(path)
        self.blocks.forget(path)
        if not path.bucket:
            self._layouts.clear()
        elif not path.key:
            self._layouts.pop(path.bucket, None)
