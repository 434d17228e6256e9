"""What other libraries know about a file and do not tell it, read from their frames.

Each question here prevents a silent loss that no argument of fsspec's interface lets us see coming.
Where a library's code is not as expected, the answer is no.
"""

import inspect
import sys
from collections.abc import Collection
from types import FrameType

_Function = tuple[str, str]  # its module and its qualified name

# These close only files that they opened, and take no notice of why.
_CARELESS_EXITS = {
    ("fsspec.core", "OpenFile.__exit__"),
    ("pandas.io.common", "IOHandles.__exit__"),
    ("pyarrow.parquet.core", "ParquetWriter.__exit__"),
}
_TEXT_WRAPPERS = {
    ("stitchfs.files.wrappers", "TextFile.__init__"),
    ("fsspec.core", "PickleableTextIOWrapper.__init__"),
    ("pandas.io.common", "get_handle"),
}
_NEAR = 8  # frames: room for a subclass, or for a filesystem that wraps ours


def closing_after_exception() -> bool:
    """Whether one of those `__exit__`s is calling us, and was passed an exception.

    `sys.exception()` cannot say: a file may be written inside an `except` block, and an `ExitStack` passes on
    a callback's exception from outside one.
    """
    if (frame := _find(_CARELESS_EXITS)) is None:
        return False
    names, rest, _, values = inspect.getargvalues(frame)
    passed = [*(values[name] for name in names[1:]), *(values[rest] if rest else ())]
    return bool(passed) and passed[0] is not None


def closing_archive(file: object) -> bool:
    """Whether fsspec is finishing a zip archive in a file that it opened itself, and will leave open."""
    if (frame := _find({("fsspec.implementations.zip", "ZipFileSystem.close")}, _NEAR)) is None:
        return False
    archive = frame.f_locals.get("self")
    return getattr(archive, "fo", None) is file and getattr(archive, "of", file) is not file


def wrapping_in_text() -> bool:
    """Whether a text wrapper is being made. It writes a byte order mark only into a file that says it can seek."""
    return _find(_TEXT_WRAPPERS, 2) is not None


def codec_to_be_applied() -> str | None:
    """The compression that `fsspec.open` or pandas will put around the file that is being opened."""
    if (frame := _find({("fsspec.core", "OpenFile.__enter__")}, _NEAR)) is None:
        return None
    codec: str | None = getattr(frame.f_locals.get("self"), "compression", None)
    if codec is None and (frame := _find({("pandas.io.common", "_get_filepath_or_buffer")}, _NEAR)):
        codec = frame.f_locals.get("compression_method")
    return codec


def splitting_by_size() -> bool:
    """Whether Dask is about to cut a file into blocks by the size that `info` gives."""
    frame = _find({("dask.bytes.core", "read_bytes")}, _NEAR)
    return frame is not None and frame.f_locals.get("blocksize") is not None


def _find(functions: Collection[_Function], depth: int = sys.maxsize) -> FrameType | None:
    frame: FrameType | None = sys._getframe(2)
    while frame and depth:
        if (frame.f_globals.get("__name__"), frame.f_code.co_qualname) in functions:
            return frame
        frame, depth = frame.f_back, depth - 1
    return None
