"""Finding the libcurl that pycurl has loaded, and declaring the functions that we call."""

import ctypes
import glob
import os
import sys
import threading
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int, c_uint, c_void_p
from typing import Any

import pycurl

_OLDEST = (7, 80, 0)
_ADVICE = "Install pycurl's wheel (pip install --force-reinstall --only-binary pycurl pycurl), or conda-forge's pycurl"

# Held while libcurl works without the interpreter lock, which is the only time that a fork or the exit can overlap it.
running_unlocked = threading.RLock()


class Message(ctypes.Structure):
    _fields_ = (("kind", c_int), ("easy", c_void_p), ("code", c_int))


class Polled(ctypes.Structure):
    _fields_ = (("socket", c_int), ("events", ctypes.c_short * 2))


class Blob(ctypes.Structure):
    _fields_ = (("data", c_char_p), ("size", ctypes.c_size_t), ("copy", c_uint))


def declare(function: Any, result: Any, *arguments: Any) -> Any:
    """Give a variadic function only its fixed arguments: Apple's processors pass the others differently."""
    function.restype, function.argtypes = result, arguments
    return function


def _load() -> tuple[ctypes.PyDLL, ctypes.CDLL]:
    """The library twice: calls through the first keep the interpreter lock, and those through the second release it."""
    _, version, number, *_ = pycurl.version_info()
    if tuple(number.to_bytes(3)) < _OLDEST:
        raise ImportError(f"stitchfs needs libcurl {_OLDEST[0]}.{_OLDEST[1]}, and pycurl has {version}. {_ADVICE}")
    path = str(sys.modules.get("pycurl._pycurl", pycurl).__file__)  # a lookup in it goes on to what it links to
    if sys.platform == "win32":
        packages = os.path.dirname(os.path.dirname(path) if "pycurl._pycurl" in sys.modules else path)
        bundled = os.path.join(glob.escape(packages), "pycurl.libs", "libcurl*.dll")
        path = next(glob.iglob(bundled), "libcurl.dll")
    try:
        if hasattr(library := ctypes.PyDLL(path), "curl_multi_poll"):
            return library, ctypes.CDLL(path)
    except OSError:
        pass
    raise ImportError(f"stitchfs needs libcurl as a shared library, and found none through {path}. {_ADVICE}")


_locked, _unlocked = _load()


def _unlocking(name: str, *arguments: Any) -> Callable[..., None]:
    """A function that gives up the interpreter lock while it works, unless a fork or the exit is under way."""
    locked, unlocked = (declare(library[name], c_int, *arguments) for library in (_locked, _unlocked))

    def call(*values: object) -> None:
        if not running_unlocked.acquire(blocking=False):
            locked(*values)
            return
        try:
            unlocked(*values)
        finally:
            running_unlocked.release()

    return call


easy_init = declare(_locked.curl_easy_init, c_void_p)
easy_cleanup = declare(_locked.curl_easy_cleanup, None, c_void_p)
easy_setopt = declare(_locked.curl_easy_setopt, c_int, c_void_p, c_int)
easy_getinfo = declare(_locked.curl_easy_getinfo, c_int, c_void_p, c_int)
easy_pause = declare(_locked.curl_easy_pause, c_int, c_void_p, c_int)
easy_strerror = declare(_locked.curl_easy_strerror, c_char_p, c_int)
slist_append = declare(_locked.curl_slist_append, c_void_p, c_void_p, c_char_p)
slist_free_all = declare(_locked.curl_slist_free_all, None, c_void_p)

multi_init = declare(_locked.curl_multi_init, c_void_p)
multi_cleanup_unlocked = _unlocking("curl_multi_cleanup", c_void_p)
multi_setopt = declare(_locked.curl_multi_setopt, c_int, c_void_p, c_int)
multi_add_handle = declare(_locked.curl_multi_add_handle, c_int, c_void_p, c_void_p)
multi_remove_handle = declare(_locked.curl_multi_remove_handle, c_int, c_void_p, c_void_p)
multi_remove_handle_unlocked = _unlocking("curl_multi_remove_handle", c_void_p, c_void_p)
multi_info_read = declare(_locked.curl_multi_info_read, POINTER(Message), c_void_p, c_void_p)
multi_waitfds = None if sys.platform == "win32" else getattr(_locked, "curl_multi_waitfds", None)  # from 8.8
multi_wakeup = declare(_locked.curl_multi_wakeup, c_int, c_void_p)
multi_perform = declare(_locked.curl_multi_perform, c_int, c_void_p, c_void_p)
multi_perform_unlocked = _unlocking("curl_multi_perform", c_void_p, c_void_p)
multi_poll = declare(_locked.curl_multi_poll, c_int, c_void_p, c_void_p, c_uint, c_int, c_void_p)
multi_poll_unlocked = declare(_unlocked.curl_multi_poll, c_int, c_void_p, c_void_p, c_uint, c_int, c_void_p)
