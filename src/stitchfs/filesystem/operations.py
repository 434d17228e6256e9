"""Each operation is written once, as a coroutine. Here it becomes a plain method, and one for asyncio."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Generator
from contextlib import closing
from functools import partial, wraps
from itertools import islice
from typing import Any, ParamSpec, TypeVar

from stitchfs.ops.progress import CallbackFailed
from stitchfs.runtime.event_loop import on_event_loop
from stitchfs.runtime.iterators import Items, iterate, take
from stitchfs.runtime.tasks import Work, block_on
from stitchfs.runtime.threads import run_plain

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_originals: dict[object, Callable[..., Any]] = {}  # by the plain function that was made of each


def operation(work: Callable[_Arguments, Work[_Result]]) -> Callable[_Arguments, _Result]:
    """The plain method of a coroutine."""

    @wraps(work)
    def plain(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        return wait(work(*args, **kwargs))

    _originals[plain] = work
    return plain


def streaming(
    work: Callable[_Arguments, Items[list[_Result]]],
) -> Callable[_Arguments, Generator[_Result, None, None]]:
    """The plain method of one that gives its results a few at a time."""

    def flattened(batches: Items[list[_Result]]) -> Generator[_Result, None, None]:
        with closing(iterate(batches)) as each:
            for batch in each:
                yield from batch

    @wraps(work)
    def plain(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Generator[_Result, None, None]:
        return flattened(work(*args, **kwargs))

    _originals[plain] = work
    return plain


def wait(work: Work[_Result]) -> _Result:
    """`block_on`, which also raises a callback's exception as it was."""
    try:
        return block_on(work)
    except CallbackFailed as failed:
        error = failed.error
    raise error


def original(method: object) -> Callable[..., Any] | None:
    """What a bound method was made of. `None` if a subclass has replaced it."""
    return _originals.get(getattr(method, "__func__", None))


def call(
    method: Callable[_Arguments, _Result], /, *args: _Arguments.args, **kwargs: _Arguments.kwargs
) -> Work[_Result]:
    """Call a plain method from a coroutine. Only a subclass's override needs a thread, and only on an event loop."""
    if (work := original(method)) is None:
        return run_plain(partial(method, *args, **kwargs))
    started: Work[_Result] = work(method.__self__, *args, **kwargs)  # type: ignore[attr-defined]
    return started


def for_asyncio(plain: Callable[_Arguments, _Result]) -> Callable[_Arguments, Work[_Result]]:
    """The `_method` of an `operation`."""

    async def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return await on_event_loop(call(getattr(self, plain.__name__), *args, **kwargs))
        except CallbackFailed as failed:
            error = failed.error
        raise error

    return _named_after(plain, method)


def streaming_for_asyncio(
    plain: Callable[_Arguments, Generator[_Result, None, None]],
) -> Callable[_Arguments, AsyncIterator[_Result]]:
    """The `_method` of a `streaming` one."""

    async def from_override(results: Any) -> Items[list[Any]]:
        results = iter(await run_plain(results))
        while batch := await run_plain(lambda: list(islice(results, 1))):
            yield batch

    async def method(self: Any, /, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        work = original(bound := getattr(self, plain.__name__))
        batches = work(self, *args, **kwargs) if work else from_override(partial(bound, *args, **kwargs))
        while taken := await on_event_loop(take(batches, 1)):
            for result in taken.pop():
                yield result

    return _named_after(plain, method)


def _named_after(plain: Callable[..., Any], method: Callable[..., Any]) -> Callable[..., Any]:
    wraps(plain)(method)
    method.__name__ = method.__qualname__ = f"_{plain.__name__}"
    method.__doc__ = f"`{plain.__name__}`, without blocking the event loop."
    return method
