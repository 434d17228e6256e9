"""Open files and regions."""

from __future__ import annotations

import io
from typing import Any, Literal, Unpack, overload

from fsspec.compression import compr
from fsspec.core import get_compression

from stitchfs.files import callers
from stitchfs.files.following import FollowedText
from stitchfs.files.marker import MarkerWriter
from stitchfs.files.publishing import FileChange, PublishingFile
from stitchfs.files.random_access import RandomAccessFile, open_file
from stitchfs.files.region import ReadOnlyRegion
from stitchfs.files.updatable import UpdatableFile
from stitchfs.files.wrappers import CompressedFile, DecodedText, NamedText, TextFile, adopt_codec
from stitchfs.files.writable import WritableFile
from stitchfs.filesystem import keywords
from stitchfs.filesystem.base import Base
from stitchfs.filesystem.operations import operation
from stitchfs.ops.append import write_behind
from stitchfs.ops.append.writer import BehindWriter, Writer
from stitchfs.ops.read import regions
from stitchfs.ops.read.following import Cursor
from stitchfs.ops.store import Store
from stitchfs.ops.write.updates import Staging
from stitchfs.options import checks
from stitchfs.paths import ObjectPath, PathLike
from stitchfs.runtime.tasks import block_on
from stitchfs.runtime.threads import using_disk

_TEXT_OPTIONS = ("encoding", "errors", "newline")
_FOLLOWING = ("follow", "cursor")
_GZIP_MAGIC = b"\x1f\x8b"

_UpdateBinary = Literal["r+b", "w+b", "x+b", "a+b", "rb+", "wb+", "xb+", "ab+"]
_WriteText = Literal["w", "x", "a", "wt", "xt", "at", "r+", "w+", "x+", "a+"]


class OpeningMethods(Base):
    @overload
    def open(
        self,
        path: PathLike,
        mode: Literal["rb"] = "rb",
        block_size: int | None = None,
        cache_options: Any = None,
        compression: None = None,
        **kwargs: Unpack[keywords.Open],
    ) -> RandomAccessFile: ...
    @overload
    def open(
        self,
        path: PathLike,
        mode: Literal["wb", "xb", "ab"],
        block_size: int | None = None,
        cache_options: Any = None,
        compression: None = None,
        **kwargs: Unpack[keywords.Open],
    ) -> WritableFile: ...
    @overload
    def open(
        self,
        path: PathLike,
        mode: _UpdateBinary,
        block_size: int | None = None,
        cache_options: Any = None,
        compression: None = None,
        **kwargs: Unpack[keywords.Open],
    ) -> UpdatableFile: ...
    @overload
    def open(
        self,
        path: PathLike,
        mode: Literal["r", "rt"],
        block_size: int | None = None,
        cache_options: Any = None,
        compression: str | None = None,
        **kwargs: Unpack[keywords.Open],
    ) -> io.TextIOWrapper: ...
    @overload
    def open(
        self,
        path: PathLike,
        mode: _WriteText,
        block_size: int | None = None,
        cache_options: Any = None,
        compression: str | None = None,
        **kwargs: Unpack[keywords.Open],
    ) -> TextFile: ...
    @overload
    def open(
        self,
        path: PathLike,
        mode: str = "rb",
        block_size: int | None = None,
        cache_options: Any = None,
        compression: str | None = None,
        **kwargs: Unpack[keywords.Open],
    ) -> Any: ...
    def open(
        self,
        path: PathLike,
        mode: str = "rb",
        block_size: int | None = None,
        cache_options: Any = None,
        compression: str | None = None,
        **kwargs: Any,
    ) -> Any:
        """Open an object in one of the modes `r`, `w`, `x` and `a`, each with or without `+` and `b`.

        To read: `generation`, `raw` (stored bytes, even if gzip-encoded) and `follow` (tail an object that
        grows), with `cursor` to go on from an earlier file's. To write: `flush_interval`, `append_mode`,
        `content_type`, `metadata`, `if_generation_match` and more; see `docs/writing.md`.
        """
        kind, updating, binary = _parse_mode(mode)
        text = {name: kwargs.pop(name) for name in _TEXT_OPTIONS if name in kwargs}
        if not binary:
            io.TextIOWrapper(io.BytesIO(), **text)  # a bad encoding fails before any request
        parsed = self._store.parse(path)
        codec = None if checks.is_none(compression) else get_compression(parsed.key, compression)
        if codec and updating:
            raise ValueError(f"A compressed file cannot be opened in mode {mode!r}")
        if kind != "r" and codec not in (None, "gzip") and str(kwargs.get("content_encoding")).lower() == "gzip":
            raise ValueError(f"Nobody could read bytes compressed with {codec} under content_encoding='gzip'")
        transaction, asked = self._scope, kwargs.pop("autocommit", None)
        autocommit = transaction is None if checks.is_none(asked) else checks.truth("autocommit", asked)
        callers_codec = callers.codec_to_be_applied()
        if callers_codec and kind != "r":
            kwargs["flush_interval"] = None  # half a member would spoil whatever is appended after it
            adopt_codec(callers_codec)
        if kind == "r" and not updating:  # `fsspec.open` gives its options to the filesystem
            kwargs = {name: self.storage_options[name] for name in _FOLLOWING if name in self.storage_options} | kwargs
        if kwargs.get("cursor") is not None and (kind != "r" or updating or codec or callers_codec):
            raise ValueError("cursor= is only for reading a file that is not compressed")

        file = self._open(path, mode, block_size, autocommit, **kwargs)
        if isinstance(file, RandomAccessFile) and "gzip" in (codec, callers_codec):
            file = _still_gzip(file)
        file.name = path if isinstance(path, str) else str(path)
        if isinstance(file, RandomAccessFile):
            return _for_reading(file, codec, mode, text)
        if kind == "a" and (codec or callers_codec) == "zip" and file.tell():
            file.discard()
            raise ValueError("A second zip archive would hide the first: to add a member, use zipfile on mode 'r+b'")
        encoded = CompressedFile(file, compr[codec]) if codec else file
        if transaction and not autocommit:
            transaction.add(FileChange(encoded))
        return encoded if binary else TextFile(encoded, mode, **text)

    @operation
    async def drain(self) -> None:
        """Publish all that `write_behind` holds in this process. If that fails, it is kept for another try."""
        await write_behind.drain(self._store)

    @operation
    async def open_region(
        self, path: PathLike, start: int = 0, end: int | None = None, **kwargs: Unpack[keywords.Read]
    ) -> ReadOnlyRegion:
        """`[start, end)` of one generation, as read-only memory. The bounds mean what they do in a slice."""
        store = self._store_for("open_region", kwargs)
        parsed, bounds = self._file(path, kwargs.get("generation")), checks.bounds(start, end)
        backing = await using_disk(lambda: regions.load(store, parsed, *bounds, raw=bool(kwargs.get("raw"))))
        return ReadOnlyRegion(parsed.name, backing)

    def _open(
        self, path: PathLike, mode: str = "rb", block_size: Any = None, autocommit: bool = True, **kwargs: Any
    ) -> RandomAccessFile | PublishingFile:
        kind, updating, _ = _parse_mode(mode)
        store = self._store_for("open", kwargs, writing=kind != "r" or updating)
        parsed = store.parse(path, kwargs.get("generation"))
        marker = parsed.key.endswith("/") and parsed.generation is None and kind in "wx" and not updating
        parsed = parsed if marker else parsed.as_file()
        block_size = checks.plain(block_size)
        block_size = block_size if isinstance(block_size, int) and block_size > 0 else store.options.block_size
        if kind == "r" and not updating:
            return self._open_to_read(store, parsed, block_size, kwargs, binary="b" in mode)

        options = self._write_options(kwargs, "create" if kind == "x" else "overwrite")
        unclosed = kwargs.get("unclosed") or store.options.unclosed
        # A condition on the generation, or a transaction, needs its answer at once.
        behind = store.options.write_behind if kind == "a" and autocommit and options.if_generation_match is None else 0
        interval = kwargs.get("flush_interval", store.options.flush_interval)
        if interval == "by mode":  # zipfile and text wrappers flush unasked, so `w` must not publish then
            interval = behind if kind == "a" else None
        interval = None if interval is None else checks.seconds("flush_interval", interval)
        file: PublishingFile
        if updating:
            staging = block_on(Staging.open(store, parsed, options, kind))
            file = UpdatableFile(self, parsed, f"{kind}+b", block_size, staging, autocommit=autocommit)
        else:
            writer = (
                MarkerWriter(store, parsed, exclusive=options.if_generation_match == 0)
                if marker
                else block_on((BehindWriter if behind else Writer).open(store, parsed, options, appending=kind == "a"))
            )
            file = WritableFile(
                self, parsed, f"{kind}b", block_size, writer, autocommit=autocommit, flush_interval=interval
            )
        file._ending.publishes = unclosed == "publish" and autocommit
        return file

    def _open_to_read(
        self, store: Store, path: ObjectPath, block_size: int, given: dict[str, Any], *, binary: bool
    ) -> RandomAccessFile:
        raw, follow = bool(given.get("raw")), bool(given.get("follow"))
        if follow and path.generation is not None:
            raise ValueError("One generation never grows: pass either follow= or generation=")
        if given.get("if_generation_match") is not None:
            raise ValueError("if_generation_match= is for writing; to read one generation, pass generation=")
        cursor = None if given.get("cursor") is None else Cursor.parse(given["cursor"], path, binary=binary)
        if cursor and not follow:
            raise ValueError("cursor= needs follow=True")
        reader = open_file(store, path, raw=raw, follow=follow, cursor=cursor)
        file = RandomAccessFile(self, reader, block_size, raw=raw, follow=follow)
        if cursor:
            file.seek(cursor.position)
        return file


def _still_gzip(file: RandomAccessFile) -> RandomAccessFile:
    """A `.gz` file that was given `Content-Encoding: gzip` is compressed once, and the codec must get that."""
    snapshot = file._reader.snapshot
    if file._raw or not snapshot.gzip or file.peek().startswith(_GZIP_MAGIC):
        return file
    file.close()
    stored = open_file(snapshot.store, snapshot.path, raw=True)
    return RandomAccessFile(file.fs, stored, file.blocksize, raw=True, follow=False)


def _for_reading(file: RandomAccessFile, codec: str | None, mode: str, text: dict[str, Any]) -> Any:
    decoded = compr[codec](file, mode="r") if codec else file
    if "b" in mode:
        return decoded
    snapshot = file._reader.snapshot
    wrapper: Any
    if codec:
        wrapper = NamedText(decoded, **text)
        wrapper.name = file.name
    elif file._follow:
        wrapper = FollowedText(file, **text)
    elif snapshot.gzip:
        wrapper = DecodedText(file, snapshot.store.options.max_decoded_size, **text)
    else:
        wrapper = io.TextIOWrapper(decoded, **text)
    wrapper.mode = mode
    return wrapper


def _parse_mode(mode: str) -> tuple[str, bool, bool]:
    """One of `rwxa`, whether it has a `+`, and whether it is binary."""
    kinds, flags = (
        [char for char in mode if char in "rwxa"],
        sorted(char for char in mode if char not in "rwxa"),
    )
    if len(kinds) != 1 or "".join(flags) not in ("", "b", "t", "+", "+b", "+t"):
        raise ValueError(f"invalid mode {mode!r}: use r, w, x or a, with or without + and b")
    return kinds[0], "+" in flags, "b" in flags
