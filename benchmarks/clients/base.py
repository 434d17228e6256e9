"""What every contestant has. Beyond this, each has a method for each of the workloads that it enters."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from typing import Any

# Every site holds this small object under its root. A library reads it before the clock starts, which
# settles its lazy imports and its credentials, and opens one connection.
WARM_UP = "warm-up"


class Client:
    name: str  # on the command line
    title: str  # in tables
    package: str
    is_limit = False  # no peer, but the least that a row can cost on a local server
    how_to_get = "pip install -e '.[bench]'"

    def __init__(self, root: str) -> None:
        """`root` is the `bucket/prefix` under which all its paths will lie."""

    @classmethod
    def version(cls, environ: dict[str, str]) -> str | None:
        """Such as "gcsfs 2026.1.0", or None if it is not installed."""
        try:
            return f"{cls.package} {metadata.version(cls.package)}"
        except metadata.PackageNotFoundError:
            return None


def key_of(path: str) -> str:
    return path.partition("/")[2]


async def from_coroutines(fetch: Callable[[Any], Awaitable[Any]], items: Sequence[Any], count: int) -> dict[Any, Any]:
    """Each of `count` coroutines takes the next item as soon as it is free."""
    left, results = iter(items), dict.fromkeys(items)

    async def work() -> None:
        for item in left:
            results[item] = await fetch(item)

    await asyncio.gather(*(work() for _ in range(count)))
    return results


def from_threads(fetch: Callable[[Any], Any], items: Sequence[Any], count: int) -> dict[Any, Any]:
    """The same, with threads."""
    left, results = iter(items), dict.fromkeys(items)

    def work(_: int) -> None:
        for item in left:
            results[item] = fetch(item)

    with ThreadPoolExecutor(count) as pool:
        list(pool.map(work, range(count)))
    return results
