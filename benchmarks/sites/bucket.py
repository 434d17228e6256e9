"""A new prefix in a bucket that the user names."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from benchmarks import environment
from benchmarks.clients.base import key_of
from benchmarks.sites.base import Site
from stitchfs import GCSFileSystem


class Bucket(Site):
    def __init__(self, scratch: Path, root: str, url: str | None) -> None:
        super().__init__(scratch)
        self.root = root
        self.description = f"gs://{root}" + (f" at {url}" if url else "")
        self.environ = environment.for_endpoint(url, str(scratch)) if url else environment.for_google()
        os.environ["NO_GCE_CHECK"] = self.environ["NO_GCE_CHECK"]
        self._fs = GCSFileSystem(endpoint_url=url, token="anon" if url else None, temp_prefix=f"{key_of(root)}/")

    def put(self, folder: str, files: dict[str, bytes]) -> None:
        self._fs.pipe({f"{folder}/{name}": data for name, data in files.items()})

    def remove(self, folder: str) -> None:
        with suppress(FileNotFoundError):
            self._fs.rm(folder, recursive=True)

    def checksums(self, folder: str) -> dict[str, str]:
        return self.values(folder, "crc32c")

    def download(self, path: str, local: Path) -> None:
        self._fs.get_file(path, str(local))

    def values(self, folder: str, field: str) -> dict[str, Any]:
        found = self._fs.find(folder, detail=True)
        return {name.removeprefix(f"{folder}/"): info.get(field) for name, info in found.items()}


@contextmanager
def borrow(scratch: Path, url: str) -> Iterator[Bucket]:
    root = f"{url.partition('://')[2].strip('/')}/stitchfs-bench-{uuid.uuid4().hex}"
    site = Bucket(scratch, root, environment.endpoint())
    try:
        yield site
    finally:
        site.remove(root)
