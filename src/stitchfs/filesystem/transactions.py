"""Transactions. Each belongs to the thread or asyncio task that began it, and defers its changes until it ends.

fsspec keeps one for each filesystem, which unrelated code shares through its cache. Ours are in a context variable.
"""

from __future__ import annotations

import hashlib
import io
import logging
import os
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, Protocol, Self

from stitchfs.errors import ConflictError, failure
from stitchfs.files.failures import is_failure
from stitchfs.filesystem.inherited import Inherited
from stitchfs.filesystem.operations import wait
from stitchfs.options.filesystem import USUAL_JOBS
from stitchfs.runtime.iterators import Items, chain, take
from stitchfs.runtime.tasks import Work, gather
from stitchfs.runtime.threads import using_disk
from stitchfs.transfer.backends.base import Location
from stitchfs.transfer.backends.items import Item

logger = logging.getLogger("stitchfs")


class Change(Protocol):
    """A file that was opened for writing, or a deferred call."""

    def commit(self) -> None: ...

    def discard(self) -> None: ...


class _Call:
    """A deferred call, with the state that its sources had when it was made.

    Other threads write at once. Without that state, a deferred `rm` of a folder would delete what they wrote later.
    """

    def __init__(self, action: Callable[[], Work[object]], sources: Sequence[Location], recursive: bool) -> None:
        self._action = action
        self._sources = sources
        self._read_states = partial(gather, partial(_state, recursive=recursive), sources, USUAL_JOBS)
        self._states: list[bytes] = []

    async def note_states(self) -> None:
        self._states = await using_disk(self._read_states)

    def check(self) -> None:
        for source, before, now in zip(self._sources, self._states, wait(self._read_states()), strict=True):
            if before != now:
                cause = "Changed after the transaction deferred a call on it, so the transaction was dropped"
                raise failure(ConflictError, str(source), cause)

    def commit(self) -> None:
        wait(self._action())

    def discard(self) -> None:
        pass


async def _state(source: Location, recursive: bool) -> bytes:
    digest = hashlib.sha256()
    with suppress(FileNotFoundError):  # an earlier change of the transaction may make it
        async for item in _items(source, recursive):
            if not item.is_folder:
                digest.update(ascii((item.name, item.size, await source.backend.version(item))).encode())
    return digest.digest()


async def _items(source: Location, recursive: bool) -> Items[Item]:
    backend, name = source
    if not await backend.is_pattern(name):
        async for item in backend.find(name, ordered=True) if recursive else chain([await backend.look(name)]):
            yield item
        return
    for match in sorted(await take(backend.match(name), None), key=lambda item: item.name):
        async for item in backend.find(match.name, ordered=True) if recursive and match.is_folder else chain([match]):
            yield item


class Scope:
    """The changes of one transaction. A nested one hands its own to the one around it."""

    def __init__(self, fs: Transactional) -> None:
        self.fs = fs
        self.changes: deque[Change] = deque()
        self._outer = fs._scope
        self._pid = os.getpid()
        self._ended = self._failed = False
        _scopes.set((*_scopes.get(), self))

    @property
    def applies(self) -> bool:
        """A task that outlives its failed transaction is refused, as it would publish part of the failed work."""
        return self._pid == os.getpid() and (self._failed or not self._ended)

    def add(self, change: Change) -> None:
        self.changes.append(change)
        if self._ended:
            try:
                self.changes.remove(change)
            except ValueError:  # `end` has taken it, on another thread
                return
            change.discard()
            raise io.UnsupportedOperation("The transaction that this call belongs to has ended")

    def end(self, *, commit: bool) -> None:
        scopes = _scopes.get()
        _scopes.set(tuple(each for each in scopes if each is not self))
        if self._ended or self._pid != os.getpid():  # a forked child leaves it to its parent
            return
        self._ended, self._failed = True, not commit and self in scopes
        pending: deque[Change] = deque()
        try:
            with suppress(IndexError):
                while True:
                    pending.append(self.changes.popleft())
            if commit:
                self._commit(pending)
        finally:
            for change in pending:
                try:
                    change.discard()
                except Exception as error:
                    logger.warning("Could not clean up after a transaction: %s", error)

    def _commit(self, pending: deque[Change]) -> None:
        """Whatever this leaves in `pending` was not committed."""
        outer = self._outer if self._outer and self._outer.applies else None
        if outer is None:
            for change in pending:
                if isinstance(change, _Call):
                    change.check()
        while pending:
            if outer:
                outer.add(pending[0])
            else:
                pending[0].commit()
            pending.popleft()


_scopes: ContextVar[tuple[Scope, ...]] = ContextVar("stitchfs_transactions", default=())


class Transaction:
    """fsspec's interface. Entering it begins a transaction, and until then it stands for the caller's innermost one."""

    def __init__(self, fs: Transactional) -> None:
        self.fs = fs
        self._begun: list[Scope] = []
        self._awaits_with = False  # `with fs.start_transaction():` begins one transaction, not two

    @property
    def files(self) -> deque[Change]:
        return scope.changes if (scope := self._begun[-1] if self._begun else self.fs._scope) else deque()

    def __enter__(self) -> Self:
        if not self._awaits_with:
            self.start()
        self._awaits_with = False
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._begun:
            self.complete(commit=not is_failure(error))

    def start(self) -> None:
        self._begun.append(Scope(self.fs))
        self._awaits_with = True

    def complete(self, commit: bool = True) -> None:
        self._awaits_with = False
        if scope := self._begun.pop() if self._begun else self.fs._scope:
            scope.end(commit=commit)
        elif commit:
            raise io.UnsupportedOperation("No transaction to commit: one belongs to the thread or task that began it")


class Transactional(Inherited):
    """The part of the filesystem that knows whether its caller is in a transaction."""

    transaction_type = Transaction

    @property
    def transaction(self) -> Transaction:
        """A context manager. Changes made inside it are carried out in order when it ends, unless it fails."""
        return Transaction(self)

    def start_transaction(self) -> Transaction:
        (transaction := self.transaction).start()
        return transaction

    def end_transaction(self) -> None:
        self.transaction.complete()

    @property
    def _scope(self) -> Scope | None:
        for scope in reversed(_scopes.get()):
            if scope.fs is self and scope.applies:
                return scope
        return None

    @property
    def _intrans(self) -> bool:
        return self._scope is not None

    @_intrans.setter
    def _intrans(self, value: Any) -> None:
        """fsspec's constructor assigns it."""

    async def _now_or_at_commit(
        self, action: Callable[[], Work[object]], sources: Sequence[Location] = (), recursive: bool = False
    ) -> None:
        """`sources` are the files or patterns that `action` reads or removes."""
        if scope := self._scope:
            await (deferred := _Call(action, sources, recursive)).note_states()
            scope.add(deferred)
        else:
            await action()

    def _refuse_in_transaction(self, what: str) -> None:
        if self._scope:
            raise io.UnsupportedOperation(f"{what} cannot wait for a transaction's end: do it before or after")
