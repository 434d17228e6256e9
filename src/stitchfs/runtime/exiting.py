"""Work for the very end of a process: after every exit hook of the program, or in a worker that runs no hooks."""

import atexit
import os
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

_work: list[Callable[[], object]] = []
_shut_down: list[Callable[[], object]] = []
_when_worker_returns: list[Callable[[], object]] = []
_losses: dict[int, str] = {}  # by process


def after_exit_hooks(work: Callable[[], object], *, last: bool = False) -> None:
    """By then the program's other threads have ended too. `last` is for stopping what the other work needs."""
    (_shut_down if last else _work).append(work)


def when_worker_returns(note: Callable[[], None]) -> None:
    """In a worker, `note` runs on the main thread while the exit status can still be seen."""
    _when_worker_returns.append(note)


def fail_exit(loss: str) -> None:
    """Have the process end with status 120, for lost data that no caller can be told about."""
    _losses[os.getpid()] = loss


def is_in_exit_hooks() -> bool:
    return threading.current_thread() is threading.main_thread() and not threading.main_thread().is_alive()


def _run(work: list[Callable[[], object]]) -> None:
    with ExitStack() as stack:  # in reverse, and each even if another fails
        for each in work:
            stack.callback(each)


class _LastHook:
    """Python releases an exit hook only after all of them have run."""

    _called = False  # multiprocessing clears the hooks in a new worker, without calling them

    def __call__(self) -> None:
        self._called = True

    def __del__(self) -> None:
        if self._called:
            _run([*_shut_down, *_work])
            if loss := _losses.get(os.getpid()):
                print(f"stitchfs: the exit status is 120, because {loss}", file=sys.stderr)
                sys.stderr = _Unflushable(sys.stderr)


class _Unflushable:
    """Python exits with 120 if its last flush of a standard stream fails. `os._exit` would skip its other clean-up."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def flush(self) -> None:
        self._stream.flush()
        if sys._getframe().f_back is None:  # Python itself is calling
            raise OSError


def _end_worker() -> None:
    """A worker of `multiprocessing` may leave by `os._exit`, but it first waits for its threads."""
    process = sys.modules.get("multiprocessing.process")
    if not (process and process.parent_process()):
        return
    _run(_when_worker_returns)
    others = [each for each in threading.enumerate() if not each.daemon and each is not threading.current_thread()]

    def end() -> None:
        for thread in others:
            thread.join()
        _run(_work)

    if others:
        with suppress(RuntimeError):  # early releases of Python 3.12 start no thread now
            threading.Thread(target=end, name="stitchfs-exit", daemon=False).start()
            return
    _run(_work)


atexit.register(_LastHook())
with suppress(RuntimeError):  # the exit has begun
    threading._register_atexit(_end_worker)  # type: ignore[attr-defined]
