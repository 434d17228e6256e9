"""What a file opened for writing under a name that ends in a slash publishes."""

from typing import Any

from stitchfs.errors import failure
from stitchfs.ops.namespace import directories
from stitchfs.ops.store import Store
from stitchfs.paths import ObjectPath


class MarkerWriter:
    """Makes the directory when it publishes. It refuses bytes, as no read could get them back."""

    info = None
    start = 0

    def __init__(self, store: Store, path: ObjectPath, *, exclusive: bool) -> None:
        self._store, self._path, self._exclusive = store, path, exclusive
        self._pending = True

    def offer(self, data: Any, /) -> bool:
        return not data

    async def write(self, data: Any, /) -> None:
        if data:
            await self.discard()
            raise failure(
                IsADirectoryError, self._path, "A name that ends in a slash is a directory's, and holds no bytes"
            )

    async def flush(self, interval: float, /) -> None:
        await self.sync()

    async def sync(self) -> None:
        if self._pending:
            await (directories.make if self._exclusive else directories.mark)(self._store, self._path)
            self._pending = False

    async def close(self) -> None:
        await self.sync()

    async def discard(self) -> None:
        self._pending = False
