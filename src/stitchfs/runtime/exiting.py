"""Work that must follow every exit hook of the program, whichever was registered first."""

import atexit
from collections.abc import Callable
from contextlib import ExitStack

_work: list[Callable[[], None]] = []


def after_exit_hooks(work: Callable[[], None], *, last: bool = False) -> None:
    """`last` is for stopping what the other work needs."""
    _work.insert(0 if last else len(_work), work)


class _LastHook:
    """Python releases an exit hook only after all of them have run."""

    _called = False  # multiprocessing clears the hooks in a new worker, without calling them

    def __call__(self) -> None:
        self._called = True

    def __del__(self) -> None:
        if self._called:
            with ExitStack() as stack:  # in reverse, and each even if another fails
                for work in _work:
                    stack.callback(work)


atexit.register(_LastHook())
