"""What becomes of a file that writes and is never closed: it is published, unless a failure ended it."""

from __future__ import annotations

import gc
import itertools
import logging
import os
import warnings
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from stitchfs.files import failures
from stitchfs.runtime.exiting import after_exit_hooks, fail_exit, when_worker_returns
from stitchfs.runtime.threads import no_waiting_on_our_threads

if TYPE_CHECKING:
    from stitchfs.files.publishing import PublishingFile, Writer

logger = logging.getLogger("stitchfs")


class _Name:
    """Shared by the open files of one object."""

    replaced_by = -1  # the number of the latest file that overwrote it


class Ending:
    """The part of a file that outlives it, so that the collector leaves the writer and its temporary files alone."""

    _getpid = staticmethod(os.getpid)  # a module's globals may be gone when a file is collected at exit

    def __init__(self, file: PublishingFile, name: Hashable, writer: Writer) -> None:
        self.file = weakref.ref(file)
        self.watch = failures.Watch()
        self.pid = os.getpid()
        self.publishes = False
        self.dropped = False  # nothing more may be published, whoever closes the file
        self.failed_at_exit: bool | None = None  # in a worker, noted while that can still be seen
        self._writer = writer
        self._label = repr(file)
        self._overwrites = file.mode[0] in "wx"
        self._number = next(_numbers)
        self._name = _names.get(name, _DEAD)() or _Name()
        _names[name] = weakref.ref(self._name, partial(_names.pop, name))  # a callback in Python could swallow a signal
        self._forgotten = self._closing = False
        _open[self] = None

    @property
    def is_pending(self) -> bool:
        return not self._forgotten and self.pid == self._getpid()

    def is_failing(self) -> bool:
        """Ask on the thread that is closing the file. A yes is final."""
        self.dropped = self.dropped or self.watch.fails_close()
        return self.dropped

    def forget(self) -> None:
        self._forgotten = True
        _open.pop(self, None)

    def publish(self) -> None:
        self._closing = True
        self._writer.close()
        if self._overwrites:
            self._name.replaced_by = max(self._name.replaced_by, self._number)

    def reason_to_drop(self, failed: bool) -> str | None:
        if failed or self._closing:  # a close that was interrupted must not take effect much later
            return "and an exception cut it short"
        if self._name.replaced_by > self._number:  # a failed attempt whose traceback was kept must not undo its retry
            return "and a later file has replaced the object"
        return None if self.publishes else "and is in a transaction or has unclosed='discard'"

    def after_collection(self, size: int) -> object:
        """The file is being collected. It ends when the result is released."""
        reason = self.reason_to_drop(self.is_failing())
        return _OnRelease(lambda: self._end_collected(reason, size))

    def warn(self, reason: str, size: int) -> None:
        if size and not self._closing:
            message = f"{self._label} was not closed, {reason}, so {size:,} bytes were dropped"
            try:
                warnings.warn(message, RuntimeWarning, stacklevel=4)
            except RuntimeWarning:  # warnings are errors here, but there is no caller to raise it to
                logger.error(message)

    def report(self, close: Callable[[], object]) -> None:
        try:
            close()
        except Exception as error:  # there is no caller to raise it to
            self.dropped = True
            logger.error("%s was not closed, and could not be published: %s", self._label, error)
            fail_exit("a file that was not closed could not be published")

    def _end_collected(self, reason: str | None, size: int) -> None:
        if self._forgotten:  # another finaliser has closed it
            return
        self.forget()
        with no_waiting_on_our_threads():
            try:
                if reason is None:
                    self.report(self.publish)
            finally:
                _quietly(self._writer.discard)
        if reason:
            self.warn(reason, size)


class _OnRelease:
    """In a cycle, a file's finaliser can run before those of its wrappers, which still hold bytes for it.

    The collector releases the file's attributes only after all the finalisers, so the file ends from one of those.
    """

    def __init__(self, work: Callable[[], None]) -> None:
        self._work = work

    def __del__(self) -> None:
        self._work()


_open: dict[Ending, None] = {}  # in the order of opening
_names: dict[Hashable, weakref.ref[_Name]] = {}
_DEAD = weakref.ref(_Name())
_numbers = itertools.count()


def _end_all() -> None:
    """By the time that Python collects what is left, it can no longer send requests."""
    files = {ending: file for ending in _of_this_process() if (file := ending.file()) is not None}
    if not files:
        return
    objects = gc.get_objects()
    holders, abandoned = _holders(objects), failures.held_by_failed_calls(objects)
    in_use = failures.held_by_other_threads()
    del objects

    closing = {}
    for ending, file in files.items():
        layers = [ending.watch.owner, *_outermost_first(file, holders)]
        ids = {id(layer) for layer in layers if layer is not None}
        if not ids.isdisjoint(in_use):  # closing it would only make that thread raise
            ending.forget()
            ending.warn("and a daemon thread was still writing it", file._unpublished())
            continue
        closing[ending] = [layer for layer in layers if hasattr(type(layer), "__del__")]
        is_failed = ending.watch.fails_exit() if ending.failed_at_exit is None else ending.failed_at_exit
        if reason := ending.reason_to_drop(ending.dropped or is_failed or not ids.isdisjoint(abandoned)):
            ending.dropped = True
            ending.warn(reason, file._unpublished())
        ending.watch.restart()
    for ending, layers in closing.items():
        for layer in layers:
            (_quietly if ending.dropped else ending.report)(layer.close)


def _of_this_process() -> list[Ending]:
    return [ending for ending in list(_open) if ending.is_pending]


def _holders(objects: list[Any]) -> dict[int, list[Any]]:
    """Text wrappers, codecs and archives, by the id of what they hold. They have bytes that it has yet to see."""
    kinds = {id(kind): kind for kind in map(type, objects)}
    wrappers = {
        number
        for number, kind in kinds.items()
        if hasattr(kind, "__aexit__") or (hasattr(kind, "__del__") and hasattr(kind, "close"))
    }
    holders = defaultdict(list)
    for holder in objects:
        if id(type(holder)) in wrappers:
            for held in gc.get_referents(holder):
                for each in list(held.values()) if type(held) is dict else [held]:
                    holders[id(each)].append(holder)
    return holders


def _outermost_first(file: Any, holders: dict[int, list[Any]]) -> list[Any]:
    """An outer layer has fewer above it. In a cycle, as of gzip and its buffer, the one nearer the file is first."""
    return sorted(_at_or_above(file, holders), key=lambda layer: len(_at_or_above(layer, holders)))


def _at_or_above(start: Any, holders: dict[int, list[Any]]) -> list[Any]:
    layers, seen = [start], {id(start)}
    for layer in layers:
        for holder in holders[id(layer)]:
            if id(holder) not in seen:
                seen.add(id(holder))
                layers.append(holder)
    return layers


def _quietly(work: Callable[[], object]) -> None:
    with suppress(Exception):
        work()


def _note_failures() -> None:
    if failures.is_ending_worker():
        for ending in _of_this_process():
            ending.failed_at_exit = ending.watch.fails_exit()


after_exit_hooks(_end_all)
when_worker_returns(_note_failures)
