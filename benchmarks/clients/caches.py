"""Filesystems with a cache on the disk, which each workload gives them by `use_cache`."""

from __future__ import annotations

from pathlib import Path
from typing import Any, BinaryIO

from benchmarks.clients.filesystems import Gcsfs, Stitchfs


class CachedStitchfs(Stitchfs):
    def use_cache(self, folder: Path, **options: Any) -> None:
        self.fs = self._connect(cache_dir=folder, **options)


class Uncached(Stitchfs):
    name, title, is_limit = "uncached", "no cache", True

    def use_cache(self, folder: Path, **options: Any) -> None:
        pass


class LocalFile(Stitchfs):
    name, title, is_limit = "local", "local file", True

    def use_cache(self, folder: Path, **options: Any) -> None:
        self._copy = folder.with_name("copy")

    def reader(self, path: str) -> BinaryIO:
        if not self._copy.exists():
            self.fs.get_file(path, self._copy)
        return self._copy.open("rb")


class FileCache(Gcsfs):
    """As it comes, it never asks whether its copy is stale."""

    name, title = "filecache", "`filecache::`"

    def use_cache(self, folder: Path, **options: Any) -> None:
        import fsspec

        self.fs = fsspec.filesystem(self.name, fs=self.fs, cache_storage=str(folder), skip_instance_cache=True)

    def cat_file(self, path: str) -> bytes:
        return self.fs.cat(path)  # its `cat_file` goes past the cache


class BlockCache(FileCache):
    name, title = "blockcache", "`blockcache::`"
