"""Storing uploads as gcloud's `-z` does: in gzip, under the file's own name and type."""

from __future__ import annotations

import zlib
from collections.abc import AsyncIterable, Iterable
from dataclasses import replace

from stitchfs.ops import local_files
from stitchfs.ops.write import destinations
from stitchfs.options import WriteOptions
from stitchfs.paths import ObjectPath
from stitchfs.runtime.iterators import Items

_GZIP_FORMAT = 16 + zlib.MAX_WBITS


def suffixes(given: object, write: WriteOptions) -> tuple[str, ...]:
    """How the names of the files to compress end: from true for all, or extensions in a list or between commas."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        chosen = _extensions(given.split(",")) if isinstance(given, str) else ("",) * bool(given)
    else:
        chosen = _extensions(listed) if (listed := list(given)) else ()
    if chosen and "contentEncoding" in write.fields:
        raise ValueError("A file that is compressed on its way gets the encoding gzip; leave the content encoding out")
    return chosen


def _extensions(words: list[str]) -> tuple[str, ...]:
    names = [name for word in words if (name := str(word).strip().lstrip("*.").lower())]
    if not names or any(set(name) & set("/\\*?; ") for name in names):
        raise ValueError(f"The extensions to compress go between commas, as in html,css; got {','.join(words)!r}")
    return tuple(f".{name}" for name in names)


def declared(options: WriteOptions, source: str, path: ObjectPath) -> WriteOptions:
    """With the fields of a compressed object. The type is guessed first, so that `a.tar.gz` stays what it is."""
    fields = destinations.new_fields(path, local_files.typed_like(source, path, options))
    if "no-transform" not in (control := fields.get("cacheControl", "")).lower():
        control = f"{control}, no-transform" if control else "no-transform"
    return replace(options, fields={**fields, "contentEncoding": "gzip", "cacheControl": control})


async def compressed(chunks: AsyncIterable[bytes]) -> Items[bytes]:
    compressor = zlib.compressobj(wbits=_GZIP_FORMAT)
    async for data in chunks:
        yield compressor.compress(data)
    yield compressor.flush()
