"""What becomes of a file that writes and is never closed: it is dropped with a warning, or published if asked."""

import atexit
import gc
import io
import logging
import sys
import threading
import warnings
import weakref
from collections.abc import Callable
from contextlib import suppress

logger = logging.getLogger("stitchfs")

_open_files: weakref.WeakSet[io.IOBase] = weakref.WeakSet()


def drop(discard: Callable[[], None], file: str, size: int) -> None:
    with suppress(Exception):
        _apart(discard, seconds=1)
    if size:  # Python hides a ResourceWarning by default
        advice = "close it, use `with`, or pass unclosed='publish'"
        warnings.warn(f"{file} was not closed, so {size:,} bytes were dropped: {advice}", RuntimeWarning, stacklevel=3)
    else:
        warnings.warn(f"{file} was not closed; what was not flushed is lost", ResourceWarning, stacklevel=3)


def publish(close: Callable[[], None], file: str) -> None:
    _apart(lambda: _reporting(close, file), seconds=30)


def close_at_exit(file: io.IOBase) -> None:
    """By the time that Python collects what is left, it can no longer send requests."""
    _open_files.add(file)
    atexit.unregister(_close_all)
    atexit.register(_close_all)  # the last to be registered runs first, while everything else still works


def _close_all() -> None:
    for file in list(_open_files):
        if not file.closed:
            _reporting(_outermost(file).close, repr(file))
            _reporting(file.close, repr(file))  # a codec leaves it open


def _outermost(file: io.IOBase) -> io.IOBase:
    """Text wrappers and codecs hold bytes that the file beneath has yet to see."""
    holders = gc.get_referrers(file)
    attributes = [holder for holder in holders if type(holder) is dict]
    for holder in holders + (gc.get_referrers(*attributes) if attributes else []):
        if isinstance(holder, io.TextIOBase | io.BufferedIOBase) and holder is not file and not holder.closed:
            return _outermost(holder)
    return file


def _reporting(close: Callable[[], None], file: str) -> None:
    try:
        close()
    except Exception as error:  # there is no caller to raise it to
        logger.error("%s was not closed, and could not be published: %s", file, error)


def _apart(work: Callable[[], None], seconds: float) -> None:
    """The collector may have interrupted the very code that the work needs, so the wait for it is bounded."""
    if sys.is_finalizing():
        work()
        return
    thread = threading.Thread(target=work, name="stitchfs-unclosed", daemon=False)
    try:
        thread.start()
    except RuntimeError:  # Python starts no threads while it shuts down
        work()
    else:
        thread.join(seconds)
