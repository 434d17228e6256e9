"""What other libraries know about a file and do not tell it, read from their frames.

Each question here prevents a silent loss that no argument of fsspec's interface lets us see coming.
Where a library's code is not as expected, the answer is no.
"""

import sys
from types import FrameType

_NEAR = 6  # frames that are not ours: room for a subclass, or for a filesystem that wraps ours


class TextProbe:
    """A text wrapper writes a byte order mark only into a file that says it can seek, so a file says so to it alone.

    Its constructor is written in C and asks `writable` and then `seekable`, so one instruction asks both.
    """

    _asker: tuple[int, int] | None = None

    def note_writable(self) -> None:
        self._asker = _asker()

    def is_wrapping(self) -> bool:
        asker, self._asker = self._asker, None
        return asker is not None and asker == _asker()


def _asker() -> tuple[int, int] | None:
    frame = sys._getframe(2).f_back
    return (id(frame), frame.f_lasti) if frame else None


def cached_writes() -> dict[str, str]:
    """The local copies that `simplecache::` or `filecache::` is uploading, with the modes that they were opened in."""
    module, files = "fsspec.implementations.cached", []
    if frame := _find(module, "LocalTempFile.commit"):
        files = [frame.f_locals["self"]]
    elif frame := _find(module, "WholeFileCacheFileSystem.commit_many"):
        files = frame.f_locals.get("open_files", [])
    elif frame := _find(module, "WriteCachedTransaction.complete"):
        files = frame.f_locals["self"].files
    return {file.fn: file.mode for file in files}


def codec_to_be_applied() -> str | None:
    """The compression that `fsspec.open` or pandas will put around the file that is being opened."""
    if (frame := _find("fsspec.core", "OpenFile.__enter__")) is None:
        return None
    codec: str | None = getattr(frame.f_locals.get("self"), "compression", None)
    if codec is None and (frame := _find("pandas.io.common", "_get_filepath_or_buffer")):
        codec = frame.f_locals.get("compression_method")
    return codec


def splitting_by_size() -> bool:
    """Whether Dask is about to cut a file into blocks by the size that `info` gives."""
    frame = _find("dask.bytes.core", "read_bytes")
    return frame is not None and frame.f_locals.get("blocksize") is not None


def _find(module: str, function: str) -> FrameType | None:
    frame: FrameType | None = sys._getframe(2)
    depth = _NEAR
    while frame and depth:
        home = str(frame.f_globals.get("__name__"))
        if (home, frame.f_code.co_qualname) == (module, function):
            return frame
        frame, depth = frame.f_back, depth - (not home.startswith("stitchfs."))
    return None
