"""An object's times, identity, metadata and URLs."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from fsspec.utils import tokenize

from stitchfs.errors import failure
from stitchfs.files.info import as_info
from stitchfs.filesystem.base import Base
from stitchfs.filesystem.operations import operation
from stitchfs.gcs import endpoint
from stitchfs.gcs.client import signing_in
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.ops.namespace import tree
from stitchfs.ops.namespace.tree import Directory
from stitchfs.ops.write import patching
from stitchfs.options import checks, unknown
from stitchfs.options.writing import custom_metadata, fixed_fields
from stitchfs.paths import PathLike
from stitchfs.runtime.tasks import block_on


class AttributeMethods(Base):
    def modified(self, path: PathLike) -> datetime:
        return block_on(self._object(path)).updated

    def created(self, path: PathLike) -> datetime:
        """When this generation was made. Every append makes one, except in a zonal bucket."""
        return block_on(self._object(path)).created

    def ukey(self, path: PathLike) -> str:
        """Changes exactly when the contents are replaced or added to."""
        entry = block_on(tree.lookup(self._store, self._store.parse(path)))
        if not isinstance(entry, Directory) and entry.rapid:  # an append keeps its generation
            return str(tokenize(entry.name, entry.generation, entry.size))
        return str(tokenize(entry.name, None if isinstance(entry, Directory) else entry.generation))

    def checksum(self, path: PathLike) -> int:
        """`ukey` as a number. The CRC32C of the contents is `info(path)["crc32c"]`."""
        return int(self.ukey(path), 16)

    @operation
    async def getxattr(self, path: PathLike, attr: str) -> str:
        return str(as_info(await self._object(path)).get("metadata", {})[attr])

    @operation
    async def setxattrs(
        self,
        path: PathLike,
        /,
        content_type: str | None = None,
        content_encoding: str | None = None,
        fixed_key_metadata: Mapping[str, Any] | None = None,
        metadata: Mapping[str, Any] | None = None,
        if_generation_match: int | str | None = None,
        **custom: str | None,
    ) -> dict[str, str]:
        """Set fields and custom metadata (`None` removes a key), and return the custom metadata.

        A custom key is a keyword, or an entry of `metadata`. One that has an option's name can only be the latter.
        """
        unknown.refuse_as_metadata(name for name, value in custom.items() if value is not None)
        self._refuse_in_transaction("setxattrs()")
        parsed = self._file(path)
        named = {"content_type": content_type, "content_encoding": content_encoding}
        fields = fixed_fields({**(fixed_key_metadata or {}), **{k: v for k, v in named.items() if v is not None}})
        if custom or metadata:
            fields["metadata"] = custom_metadata(custom_metadata(metadata or {}) | custom)
        generation = None if if_generation_match is None else checks.integer("if_generation_match", if_generation_match)
        return dict(as_info(await patching.change(self._store, parsed, fields, generation)).get("metadata", {}))

    def url(self, path: PathLike, generation: Any = None) -> str:
        """Where the object's bytes are, for whoever is allowed to read them."""
        parsed = self._file(path, generation)
        self._prepared_client()
        return self._store.bucket(parsed).media_url(parsed)

    def sign(self, path: PathLike, expiration: float | timedelta = 100, **kwargs: Any) -> str:
        """A signed URL, valid for `expiration` seconds. Other options go to the SDK's `generate_signed_url`."""
        parsed = self._file(path, kwargs.pop("generation", None))
        lifetime = timedelta(seconds=checks.seconds("expiration", expiration, positive=True))
        kwargs.setdefault("version", "v4" if lifetime <= endpoint.LONGEST_V4_SIGNATURE else "v2")
        client = self._prepared_client()
        with signing_in(parsed):
            return endpoint.sign(client.identity, client.url, parsed, lifetime, **kwargs)

    async def _object(self, path: PathLike) -> ObjectInfo:
        entry = await tree.lookup(self._store, self._store.parse(path))
        if isinstance(entry, Directory):
            raise failure(IsADirectoryError, entry.path, "Is a directory")
        return entry
