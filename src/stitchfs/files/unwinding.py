"""Seeing the exception that another library's `with` block keeps from the file that it closes."""

import inspect
import sys
from types import FrameType

# These close only files that they opened, and take no notice of why.
_CARELESS_EXITS = {
    ("fsspec.core", "OpenFile.__exit__"),
    ("pandas.io.common", "IOHandles.__exit__"),
    ("pyarrow.parquet.core", "ParquetWriter.__exit__"),
}


def closing_after_exception() -> bool:
    """Whether one of those `__exit__`s is calling us, and was passed an exception.

    That an exception is being handled proves nothing: a file may be written inside an `except` block.
    So this reads the argument of the `__exit__` itself.
    """
    frame: FrameType | None = sys._getframe(1) if sys.exception() else None
    while frame:
        if (frame.f_globals.get("__name__"), frame.f_code.co_qualname) in _CARELESS_EXITS:
            names, rest, _, values = inspect.getargvalues(frame)
            passed = [*(values[name] for name in names[1:]), *(values[rest] if rest else ())]
            return bool(passed) and passed[0] is not None
        frame = frame.f_back
    return False
