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

    def write(self, data: Any, /) -> None:
        if data:
            self.discard()
            raise failure(
                IsADirectoryError, self._path, "A name that ends in a slash is a directory's, and holds no bytes"
            )

    def flush(self, interval: float, /) -> None:
        self.sync()

    def sync(self) -> None:
        if self._pending:
            (directories.make if self._exclusive else directories.mark)(self._store, self._path)
            self._pending = False

    def close(self) -> None:
        self.sync()

    def discard(self) -> None:
        self._pending = False
