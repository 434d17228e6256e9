"""fsspec's base classes. It ships no types, so `inherited.pyi` declares what we inherit."""

from fsspec.asyn import AsyncFileSystem as Inherited
from fsspec.spec import _Cached as Cached

__all__ = ["Cached", "Inherited"]
