"""The folders of `makedirs(exist_ok=True)`, which sends no request."""

from __future__ import annotations

import re
import threading
import weakref
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress

from stitchfs.ops.namespace import globbing, patterns
from stitchfs.ops.namespace.tree import Directory
from stitchfs.paths import ObjectPath
from stitchfs.runtime.forking import ForkAware, on_fork

MOST = 4096


class EmptyDirectories(ForkAware):
    """Folders that exist for this process alone, until they are removed or `MOST` newer ones displace them."""

    def __init__(self) -> None:
        self._folders: OrderedDict[str, Directory] = OrderedDict()
        super().__init__()

    def _renew(self) -> None:
        self._lock = threading.Lock()

    def __contains__(self, path: ObjectPath) -> bool:
        return path.generation is None and path.name.removesuffix("/") in self._folders

    def add(self, path: ObjectPath) -> None:
        key = path.key.rstrip("/")
        with self._lock:
            for each in filter(None, [key, *parents(key)]):  # parents last, so that they outlast their children
                folder = Directory(ObjectPath(path.bucket, each + "/"))
                self._folders[folder.name] = folder
                self._folders.move_to_end(folder.name)
            while len(self._folders) > MOST:
                self._folders.popitem(last=False)

    def under(self, path: ObjectPath, maxdepth: int | None = None) -> list[Directory]:
        """The folder itself, and those below it."""
        if not path.bucket or (path.key and path not in self):
            return []
        start = path.name.removesuffix("/") + "/"
        with self._lock:
            below = [folder for name, folder in self._folders.items() if (name + "/").startswith(start)]
        return [folder for folder in below if maxdepth is None or folder.name.count("/", len(start)) < maxdepth]

    def matching(self, pattern: str) -> list[Directory]:
        with self._lock:
            if exact := self._folders.get(pattern):
                return [exact]
            folders = list(self._folders.values())
        if folders and globbing.has_wildcards(pattern):
            with suppress(ValueError, re.error):
                matches = patterns.matcher(pattern)
                return [folder for folder in folders if matches(folder.name)]
        return []

    def remove(self, name: str) -> bool:
        """Forget all at and under a name or pattern. Returns whether there was any."""
        roots = [folder.path for folder in self.matching(name.removesuffix("/"))]
        forgotten = [folder for root in roots or [ObjectPath(name)] * ("/" not in name) for folder in self.under(root)]
        with self._lock:
            for folder in forgotten:
                self._folders.pop(folder.name, None)
        return bool(forgotten)


def parents(key: str) -> Iterator[str]:
    """Upward from a key, ending with the bucket's empty one."""
    key = key.removesuffix("/")
    while key:
        yield (key := key.rpartition("/")[0])


_by_endpoint: weakref.WeakValueDictionary[str | None, EmptyDirectories] = weakref.WeakValueDictionary()
_lock = threading.RLock()
on_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def at(endpoint_url: str | None) -> EmptyDirectories:
    """Filesystems share them, since a library may make one for each call, with other options."""
    with _lock:
        return _by_endpoint.setdefault(endpoint_url, EmptyDirectories())
