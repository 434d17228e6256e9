"""The objects that this process has yet to append to, and the check that publishes them before other requests."""

from __future__ import annotations

import inspect
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from stitchfs.gcs.bucket import Bucket
from stitchfs.paths import ObjectPath
from stitchfs.runtime.forking import ForkAware
from stitchfs.runtime.threads import in_thread

if TYPE_CHECKING:
    from stitchfs.ops.write.write_behind import SharedLog

_REMEMBERED = 1024  # idle objects that can be reopened with no request


class _Logs(ForkAware):
    """One log for each object, shared by all filesystems. A forked child has none: its parent publishes them."""

    def _renew(self) -> None:
        self.in_use = False
        self._lock = threading.RLock()
        self._logs: weakref.WeakValueDictionary[tuple[str | None, str], SharedLog] = weakref.WeakValueDictionary()
        self._recent: deque[SharedLog] = deque(maxlen=_REMEMBERED)  # the others live while a file or thread has them

    def get(self, endpoint: str | None, path: ObjectPath) -> SharedLog | None:
        return self._logs.get((endpoint, path.name))

    def get_or_make(self, endpoint: str | None, path: ObjectPath, make: Callable[[], SharedLog]) -> SharedLog:
        with self._lock:
            if (log := self.get(endpoint, path)) is None:
                log = self._logs[endpoint, path.name] = make()
                self._recent.append(log)
                self.in_use = True
            return log

    def under(self, endpoint: str | None, prefix: str = "") -> list[SharedLog]:
        with self._lock:
            return [log for (at, name), log in self._logs.items() if at == endpoint and name.startswith(prefix)]


logs = _Logs()


class AfterPending:
    """A `Bucket` whose every call first publishes what is pending for the objects that it names or lists."""

    def __init__(self, bucket: Bucket, endpoint: str | None) -> None:
        self._bucket = bucket
        self._endpoint = endpoint

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._bucket, name)
        if not inspect.iscoroutinefunction(method):
            return method

        async def call(*args: Any, **kwargs: Any) -> Any:
            for path in _live_paths(args):
                if name == "list_page":
                    await self._before_listing(path)
                elif path.is_directory:
                    await _publish(logs.under(self._endpoint, path.name) if name == "rename_folder" else [])
                elif log := logs.get(self._endpoint, path):
                    await _publish([log])
            return await method(*args, **kwargs)

        return call

    async def _before_listing(self, prefix: ObjectPath) -> None:
        for log in logs.under(self._endpoint, prefix.name if prefix.key else f"{prefix.bucket}/"):
            if not log.is_empty:
                with suppress(OSError):  # one object's failure is for the calls on that object
                    await in_thread(log.drain)


async def _publish(pending: Iterable[SharedLog]) -> None:
    for log in pending:
        log.appender = None  # the call may change the object, so the next to open it must look
        if log.failure or not log.is_empty:
            await in_thread(log.sync)


def _live_paths(arguments: Iterable[Any]) -> Iterator[ObjectPath]:
    """Those of paths, destinations, sources and deletions. No append changes a generation that is named."""
    for argument in arguments:
        if isinstance(argument, list | tuple):
            yield from _live_paths(argument)
        elif isinstance(path := getattr(argument, "path", argument), ObjectPath) and path.generation is None:
            yield path
