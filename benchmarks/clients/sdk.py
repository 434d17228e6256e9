"""Google's SDK, through its transfer_manager."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any

from benchmarks import environment
from benchmarks.clients.base import WARM_UP, Client, key_of
from benchmarks.content import MiB

SLICED = {"worker_type": "thread", "max_workers": 16, "chunk_size": 16 * MiB}
MANY = {"worker_type": "thread", "max_workers": 64, "raise_exception": True}


def connect() -> Any:
    from google.auth.credentials import AnonymousCredentials
    from google.cloud import storage
    from requests.adapters import HTTPAdapter

    if url := environment.endpoint():
        client = storage.Client("bench", AnonymousCredentials(), client_options={"api_endpoint": url})
    else:
        client = storage.Client(project=None)
    # It keeps ten connections otherwise, and the other threads would reconnect for every request.
    for scheme in ("http://", "https://"):
        client._http.mount(scheme, HTTPAdapter(pool_maxsize=MANY["max_workers"]))
    return client


class Sdk(Client):
    name, title, package = "sdk", "transfer_manager", "google-cloud-storage"

    def __init__(self, root: str) -> None:
        from google.cloud.storage import transfer_manager

        self._manager = transfer_manager
        self._bucket = connect().bucket(root.partition("/")[0])
        self._blob(f"{root}/{WARM_UP}").download_as_bytes()

    def _blob(self, path: str) -> Any:
        return self._bucket.blob(key_of(path))

    def get_file(self, path: str, local: Path) -> None:
        self._manager.download_chunks_concurrently(self._blob(path), str(local), **SLICED)

    def put_file(self, local: Path, path: str) -> None:
        self._manager.upload_chunks_concurrently(str(local), self._blob(path), **SLICED)

    def cat(self, paths: list[str]) -> dict[str, bytes]:
        buffers = {path: io.BytesIO() for path in paths}
        self._manager.download_many([(self._blob(path), buffer) for path, buffer in buffers.items()], **MANY)
        return {path: buffer.getvalue() for path, buffer in buffers.items()}

    def pipe(self, files: dict[str, bytes]) -> None:
        # Told the size, it uploads in one request rather than two.
        size = {"size": len(next(iter(files.values())))}
        pairs = [(io.BytesIO(data), self._blob(path)) for path, data in files.items()]
        self._manager.upload_many(pairs, upload_kwargs=size, **MANY)
