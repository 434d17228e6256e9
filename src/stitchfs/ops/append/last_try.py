"""Publishing what was left for later, before the process ends."""

from __future__ import annotations

import sys

from stitchfs.ops.append import queue
from stitchfs.runtime import exiting, sigterm
from stitchfs.runtime.forking import on_fork
from stitchfs.runtime.threads import finish_in_background

_SIGTERM_SECONDS = 5.0  # orchestrators send SIGKILL after 10 or more

_finishing: set[object] = set()
on_fork(after_in_child=_finishing.clear)


def prepare() -> None:
    """Call this before leaving bytes for later."""
    sigterm.catch(_on_sigterm)


def has_begun() -> bool:
    """If so, bytes that are left for later would be missed, and their writer must wait for them instead."""
    return bool(_finishing)


def _finish(seconds: float | None = None) -> bool:
    _finishing.add(True)
    return finish_in_background(queue.finish_all, seconds)


def _on_sigterm() -> None:
    if not _finish(_SIGTERM_SECONDS):
        print(
            f"stitchfs: appends were still pending {_SIGTERM_SECONDS:g} s after SIGTERM, and may be lost",
            file=sys.stderr,
            flush=True,
        )


exiting.after_exit_hooks(_finish)
