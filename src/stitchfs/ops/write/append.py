"""Adding bytes to the end of an object: whole, once, and whatever other writers do meanwhile."""

from __future__ import annotations

from contextlib import closing

from stitchfs import metrics
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.http.payload import Payload
from stitchfs.ops.store import Store
from stitchfs.ops.write import batching
from stitchfs.ops.write.appender import Appender
from stitchfs.ops.write.commit_loop import CommitLoop
from stitchfs.options import AppendMode, WriteOptions
from stitchfs.paths import ObjectPath

__all__ = ["Appender", "Publication", "append"]


def append(store: Store, path: ObjectPath, options: WriteOptions, data: Payload) -> ObjectInfo:
    with closing(Appender(store, path, options)) as appender:
        appender.look()
        appender.fresh = True
        with closing(Publication(appender, data)) as publication:
            return publication.publish()


class Publication:
    """One run of bytes. After any failure `publish` can be called again, and it is still committed only once."""

    def __init__(self, appender: Appender, data: Payload) -> None:
        self._appender = appender
        self._data = data
        self._loop = CommitLoop(appender, data)
        self._waiter: batching.Waiter | None = None

    def publish(self) -> ObjectInfo:
        appender = self._appender
        try:
            info = self._publish()
        finally:
            appender.store.forget(appender.path)
        appender.live, appender.own, appender.required = info, appender.own and info, None
        if strategy := self._loop.strategy:
            counter = "appends_by_compose" if strategy is AppendMode.GROUP else f"appends_by_{strategy}"
            metrics.count(appender.store.client.metrics, counter)
        return info

    def close(self) -> None:
        if self._waiter:
            self._waiter.loop = None
        self._loop.close()

    def _publish(self) -> ObjectInfo:
        # After an interruption, the batch that took our bytes has gone on without us.
        if self._waiter is None or self._waiter.withdraw():
            if not (self._loop.untried and batching.can_share(self._appender, self._data)):
                return self._loop.run()
            self._waiter = batching.Waiter(self._appender, self._data, self._loop)
        with batching.waiting(self._waiter) as shared:
            return shared or self._loop.run()
