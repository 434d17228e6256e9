"""Async generators, which stream listings, plans and bytes.

Our generators never wait while they close: at most they cancel what they started. So one that is dropped half way
closes at once, as a plain generator does. Work whose clean-up must wait is a coroutine, and reports through a callback.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Generator, Iterable
from typing import TypeVar

from stitchfs.runtime.futures import Future, check_cancelled
from stitchfs.runtime.tasks import Scheduler, TaskGroup, Work, cancel, let_others_run, spawn

_Item = TypeVar("_Item")

Items = AsyncGenerator[_Item, None]


def iterate(items: AsyncIterator[_Item]) -> Generator[_Item, None, None]:
    """`block_on` for a generator. Its requests go on only while the caller waits, and closing this stops them."""
    scheduler = Scheduler()
    try:
        while taken := scheduler.run(take(items, 1)):
            yield taken.pop()
    finally:
        scheduler.stop()


async def take(items: AsyncIterable[_Item], count: int | None) -> list[_Item]:
    """The next `count` items, or with `None` all that are left."""
    taken = []
    async for item in items:
        taken.append(item)
        if len(taken) == count:
            break
    return taken


async def chain(head: Iterable[_Item], rest: AsyncIterable[_Item] | None = None) -> Items[_Item]:
    for item in head:
        yield item
    if rest:
        async for item in rest:
            yield item


async def in_batches(items: AsyncIterable[_Item], most: int) -> Items[list[_Item]]:
    """Lists of the items that come with no wait between them, for a consumer whose every step is costly."""
    ready: list[_Item] = []
    arrival, room = Future[None](), Future[None]()

    async def fill() -> None:
        nonlocal room
        async for item in items:
            if not ready:
                arrival.finish()
            ready.append(item)
            if len(ready) >= most:
                await (room := Future())

    (filling := spawn(fill())).add_done_callback(lambda _: arrival.finish())
    try:
        while ready or not filling.done:
            if ready:
                batch, ready = ready, []
                room.finish()
                yield batch
            else:
                await (arrival := Future())
        filling.result()
    finally:
        cancel(filling)


async def for_each(work: Callable[[_Item], Work[None]], items: AsyncIterable[_Item], limit: int) -> None:
    """`limit` at a time, drawing on `items` only as fast. The first failure stops the rest."""
    async with TaskGroup() as group:
        async for item in items:
            check_cancelled()
            group.start(work(item))
            await let_others_run()
            await group.wait(leave=limit - 1)
        await group.wait()
