"""What differs between the systems and environments that the tests run in."""

import signal
import sys
from importlib.metadata import version

import pytest

WINDOWS = sys.platform == "win32"
HOME = "USERPROFILE" if WINDOWS else "HOME"  # the variable behind `~`
KILLED = (signal.SIGTERM, 1) if WINDOWS else (signal.SIGKILL, -9)  # a signal that cannot be caught, and the status


def posix_only(lacking):
    return pytest.mark.skipif(WINDOWS, reason=f"Windows has no {lacking}")


windows_only = pytest.mark.skipif(not WINDOWS, reason="only Windows behaves so")
needs_links = posix_only("symbolic links without a privilege")


def limiting_file_size(size):
    """For a child's `preexec_fn`."""
    resource = pytest.importorskip("resource", reason="Windows has no limit on a file's size")
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def needs_release(package, *oldest):
    """For what stitchfs leaves to a library, and only its later releases do."""
    installed = tuple(int(part) for part in version(package).split(".")[: len(oldest)])
    return pytest.mark.skipif(installed < oldest, reason=f"this needs {package} {'.'.join(map(str, oldest))}")
