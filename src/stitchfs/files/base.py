"""What every open object has."""

import errno
import io
import operator
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, AnyStr, BinaryIO

from stitchfs.files.info import Info
from stitchfs.paths import ObjectPath

if TYPE_CHECKING:  # so that a file is accepted wherever one from the built-in `open` is

    class BinaryFile(io.BufferedIOBase, BinaryIO): ...

else:
    BinaryFile = io.BufferedIOBase


class ObjectFile(BinaryFile):
    name: str
    mode: str
    # A plain attribute, which `blockcache::` assigns. True until a constructor has got this far.
    closed = True

    def __init__(self, fs: Any, path: ObjectPath, mode: str, block_size: int) -> None:
        self.fs = fs
        self.path = self.name = path.name  # `open` sets `name` to the path as it was given
        self.bucket = path.bucket
        self.key = path.key
        self.mode = mode
        self.blocksize = block_size
        self.closed = False

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.full_name!r} mode={self.mode!r}>"

    @property
    def full_name(self) -> str:
        return f"gs://{self.path}"

    @property
    def loc(self) -> int:
        return self.tell()

    @property
    def details(self) -> Info:
        return self.info()

    @property
    def metadata(self) -> dict[str, str]:
        return dict(self.info().get("metadata", {}))

    @property
    def content_type(self) -> str | None:
        return self.info().get("contentType")

    def info(self) -> Info:
        raise NotImplementedError

    def url(self) -> str:
        return str(self.fs.url(self.path))

    def _check_open(self) -> None:
        if self.closed:
            raise ValueError("I/O operation on closed file")


def seek_target(offset: int, whence: int, position: int, size: Callable[[], int]) -> int:
    """`size` is a function, since finding it can cost a request."""
    if whence not in (io.SEEK_SET, io.SEEK_CUR, io.SEEK_END):
        raise ValueError(f"whence must be 0, 1 or 2; got {whence!r}")
    target = operator.index(offset) + (size() if whence == io.SEEK_END else position if whence == io.SEEK_CUR else 0)
    if target < 0:
        raise NegativeSeek(errno.EINVAL, f"Cannot seek to {target}, before the start of the file")
    return target


def read_lines(lines: Iterable[AnyStr], hint: int | None, check_held: Callable[[int], None]) -> list[AnyStr]:
    """`readlines`, with a check of how much it has gathered."""
    gathered, size = [], 0
    for line in lines:
        gathered.append(line)
        check_held(size := size + len(line))
        if hint is not None and 0 < hint < size:
            break
    return gathered


class NegativeSeek(OSError, ValueError):
    """Callers expect an `OSError` from real files (zipfile does) and a `ValueError` from fsspec's."""
