from collections.abc import MutableMapping
from typing import Any, ClassVar, Self, Unpack

from stitchfs.filesystem import keywords
from stitchfs.paths import PathLike

# To mypy, fsspec's class is `Any`, and a subclass of that has every attribute. pyright reads fsspec's source.
MYPY = False
if MYPY:
    class _FileSystem: ...

else:
    from fsspec.asyn import AsyncFileSystem
    class _FileSystem(AsyncFileSystem): ...

class Cached(type): ...

class Inherited(_FileSystem):
    async_impl: ClassVar[bool]
    cachable: ClassVar[bool]
    root_marker: ClassVar[str]
    sep: ClassVar[str]
    transaction_type: ClassVar[Any]
    blocksize: int
    dircache: MutableMapping[str, Any]
    disable_throttling: bool
    storage_args: tuple[Any, ...]
    storage_options: dict[str, Any]

    @classmethod
    def _parent(cls, path: PathLike) -> str: ...
    @classmethod
    def clear_instance_cache(cls) -> None: ...
    @classmethod
    def current(cls) -> Self: ...
    @staticmethod
    def from_dict(dct: dict[str, Any]) -> Any: ...
    @staticmethod
    def from_json(blob: str) -> Any: ...
    def to_json(self, *, include_password: bool = True) -> str: ...
    def unstrip_protocol(self, name: str) -> str: ...
    def get_mapper(
        self, root: PathLike = "", check: bool = False, create: bool = False, missing_exceptions: Any = None
    ) -> Any: ...
    def tree(
        self,
        path: str = "/",
        recursion_limit: int = 2,
        max_display: int = 25,
        display_size: bool = False,
        prefix: str = "",
        is_last: bool = True,
        first: bool = True,
        indent_size: int = 4,
    ) -> str: ...
    def read_block(self, fn: PathLike, offset: int, length: int | None, delimiter: bytes | None = None) -> bytes: ...
    def read_text(
        self,
        path: PathLike,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
        **kwargs: Unpack[keywords.Text],
    ) -> str: ...
    def write_text(
        self,
        path: PathLike,
        value: str,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
        **kwargs: Unpack[keywords.Text],
    ) -> int: ...

    # Other names for our methods.
    def cp(
        self,
        path1: Any,
        path2: Any,
        *,
        recursive: bool = False,
        maxdepth: int | None = None,
        on_error: str | None = None,
        **kwargs: Unpack[keywords.Copy],
    ) -> None: ...
    def delete(self, path: Any, recursive: bool = False, maxdepth: int | None = None) -> None: ...
    def disk_usage(
        self,
        path: PathLike,
        total: bool = True,
        maxdepth: int | None = None,
        *,
        withdirs: bool = False,
        **kwargs: Unpack[keywords.Call],
    ) -> Any: ...
    def download(
        self,
        rpath: Any,
        lpath: Any,
        recursive: bool = False,
        *,
        callback: Any = None,
        maxdepth: int | None = None,
        **kwargs: Unpack[keywords.Get],
    ) -> None: ...
    def lexists(self, path: PathLike, **kwargs: Unpack[keywords.Call]) -> bool: ...
    def listdir(
        self,
        path: PathLike,
        detail: bool = True,
        *,
        prefix: str = "",
        versions: bool = False,
        **kwargs: Unpack[keywords.Ls],
    ) -> list[Any]: ...
    def makedir(self, path: PathLike, create_parents: bool = True, **kwargs: Unpack[keywords.Mkdir]) -> None: ...
    def mkdirs(self, path: PathLike, exist_ok: bool = False) -> None: ...
    def move(
        self,
        path1: Any,
        path2: Any,
        *,
        recursive: bool = False,
        maxdepth: int | None = None,
        **kwargs: Unpack[keywords.Mv],
    ) -> None: ...
    def rename(
        self,
        path1: Any,
        path2: Any,
        *,
        recursive: bool = False,
        maxdepth: int | None = None,
        **kwargs: Unpack[keywords.Mv],
    ) -> None: ...
    def read_bytes(
        self, path: PathLike, start: int | None = None, end: int | None = None, **kwargs: Unpack[keywords.Read]
    ) -> bytes: ...
    def stat(self, path: PathLike, **kwargs: Unpack[keywords.RmFile]) -> dict[str, Any]: ...
    def upload(
        self,
        lpath: Any,
        rpath: Any,
        recursive: bool = False,
        *,
        callback: Any = None,
        maxdepth: int | None = None,
        **kwargs: Unpack[keywords.Put],
    ) -> None: ...
    def write_bytes(self, path: PathLike, value: Any, **kwargs: Unpack[keywords.Pipe]) -> None: ...
