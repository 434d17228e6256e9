"""State that a forked child must not share with its parent: locks, threads, sockets, uploads."""

import itertools
import os
import random
import weakref
from collections.abc import Callable


class ForkAware:
    """`_renew` builds the per-process state: once at construction, and again in each forked child."""

    def __init__(self) -> None:
        self._renew()
        _instances[next(_serial)] = self

    def _renew(self) -> None:
        raise NotImplementedError


_serial = itertools.count()
_instances: weakref.WeakValueDictionary[int, ForkAware] = weakref.WeakValueDictionary()


def _renew_all() -> None:
    # Oldest first, so that what an object is built on is renewed before it.
    for instance in list(_instances.values()):
        instance._renew()


_random = random.Random()


def unique_hex() -> str:
    """128 bits that will not recur, for what is no secret. `os.urandom` would give up the GIL."""
    return _random.randbytes(16).hex()


def on_fork(**hooks: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


on_fork(after_in_child=_random.seed)
on_fork(after_in_child=_renew_all)
