"""State that a forked child must not share with its parent: locks, threads, sockets, uploads."""

import os
import random
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_LONGEST_DELAY = 5.0


class ForkAware:
    """`_renew` builds the per-process state: once at construction, and again in each forked child."""

    def __init__(self) -> None:
        self._renew()
        _instances[weakref.ref(self, _instances.pop)] = None  # a callback in Python could swallow a signal

    def _renew(self) -> None:
        raise NotImplementedError


_instances: dict[weakref.ref[ForkAware], None] = {}


def _renew_all() -> None:
    # Oldest first, so that what an object is built on is renewed before it.
    for reference in list(_instances):
        if (instance := reference()) is not None:
            instance._renew()


_random = random.Random()


def unique_hex() -> str:
    """128 bits that will not recur, for what is no secret. `os.urandom` would give up the GIL."""
    return _random.randbytes(16).hex()


_delays: dict[object, int] = {}  # each with its thread
_delays_lock = threading.RLock()  # taken directly: Ctrl-C inside a condition's `with` can leave it held
_delays_changed = threading.Condition(_delays_lock)


@contextmanager
def delaying_forks() -> Iterator[None]:
    """For a late import. A child forked during one would wait for ever for that module's lock."""
    token = object()
    try:
        with _delays_lock:
            _delays[token] = threading.get_ident()
        yield
    finally:
        with _delays_lock:
            _delays.pop(token, None)
            _delays_changed.notify_all()


def _wait_for_delays() -> None:
    _delays_lock.acquire()
    _delays_changed.wait_for(lambda: set(_delays.values()) <= {threading.get_ident()}, _LONGEST_DELAY)


def on_fork(**hooks: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


on_fork(before=_wait_for_delays, after_in_parent=_delays_lock.release, after_in_child=_delays_lock.release)
on_fork(after_in_child=_delays.clear)
on_fork(after_in_child=_random.seed)
on_fork(after_in_child=_renew_all)
