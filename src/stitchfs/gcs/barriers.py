"""Making a request wait for the appends that this process is holding back from its object, as `write_behind` does."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar

from stitchfs.paths import ObjectPath
from stitchfs.runtime.forking import on_fork

Key = tuple[str | None, str]  # an endpoint, and an object's name

# For each object with appends that may be held back: what publishes them. It is told whether the request only lists.
barriers: dict[Key, Callable[[bool], Awaitable[None]]] = {}
on_fork(after_in_child=barriers.clear)

_exempt = ContextVar("stitchfs_exempt_from_barriers", default=False)


def pass_through() -> None:
    """Exempt the running task, which is the one that publishes."""
    _exempt.set(True)


async def wait(endpoint: str | None, paths: Iterable[ObjectPath], prefix: ObjectPath | None, *, lists: bool) -> None:
    """Before a request on `paths`, or on all that starts with `prefix`. No append changes a named generation."""
    if _exempt.get():
        return
    keys = [(endpoint, path.name) for path in paths if path.generation is None]
    if prefix:
        start = f"{prefix.bucket}/{prefix.key}"
        keys += [key for key in list(barriers) if key[0] == endpoint and key[1].startswith(start)]
    for key in keys:
        if publish := barriers.get(key):
            await publish(lists)
