"""Whether a file is ending because the program failed, read from the state of the interpreter.

Wrappers close a file without saying why, and the collector gives no reason either. The call stack shows it, by two
general questions: is a `with` statement unwinding, and is an exception releasing the file? Where neither can be told,
the answer is no, and the file is published as a built-in one would be. No trace function is used. Python shows nobody
the status that it is exiting with, so `sys.exit` is wrapped to learn it.
"""

from __future__ import annotations

import _sitebuiltins
import asyncio
import dis
import gc
import inspect
import signal
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import wraps
from itertools import pairwise, takewhile
from types import CoroutineType, FrameType, TracebackType
from typing import Any, ClassVar

from stitchfs.runtime.exiting import is_in_exit_hooks

_EXITS = ("__exit__", "__aexit__")
_FINALISERS = ("__del__", "_finalise")  # the second is our files' own
_CLOSERS = ("close", *_FINALISERS, *_EXITS)


class Watch:
    """Made when a file is opened. A failure that was already under way then does not count against the file."""

    def __init__(self) -> None:
        self._cut_short_by: int | None = None  # the id of an exception
        self._statement = _interactive_statement()
        owner = _under_construction()
        self._owner = weakref.ref(owner) if owner is not None else None
        _watch_exits()
        self.restart()

    def restart(self) -> None:
        """Disregard whatever the calling thread is doing now."""
        self._earlier = {*_unwinding(everywhere=True), *_ending_handlers()}
        self._references = _frame_references()
        self._reported = _reported_error()
        self._had_exited = _Exit.has_failed_program()
        self._old_handlers = _Exit.harmless_handlers()
        self._task = _TaskOutcome.of_current()

    @property
    def owner(self) -> Any:
        """The object whose constructor opened the file, and which has to finish it, such as a Parquet writer."""
        return self._owner and self._owner()

    def note_write(self) -> None:
        """A codec that a failed `with` closes writes its trailer, but leaves our file open."""
        if any(frame.f_code.co_name == "close" for frame in _stack()) and self._is_unwinding():
            self._cut_short_by = id(sys.exception())

    def fails_close(self) -> bool:
        """Whether the close that is calling us comes of a failure."""
        if self._is_unwinding() or self._cut_short_by == id(sys.exception()):
            return True
        return any(map(_is_finaliser, _stack())) and self._is_released_by_exception()

    def fails_flush(self) -> bool:
        """Wrappers flush before they close. A flush that a handler asks for by name, to log the failure, stands."""
        if not self.fails_close():
            return False
        callers = [frame.f_code for frame in takewhile(lambda frame: not _is_at_exit_call(frame), _foreign_stack())]
        if not callers or any(code.co_name == "close" for code in callers):
            return True
        keywords = (constant for constant in callers[0].co_consts if isinstance(constant, tuple))
        return not any("flush" in names for names in (callers[0].co_names, *keywords))

    def fails_exit(self) -> bool:
        """Whether the process is ending because of a failure."""
        if self._was_cut_short():
            return True
        if (status := _worker_status()) is not None:
            return status != 0
        # Interactive sessions and test runners report an exception in the same way, and then go on.
        trace = getattr(sys, "last_traceback", None)
        ended_program = trace is not None and trace.tb_frame.f_back is None and not hasattr(sys, "ps1")
        return ended_program and _reported_error() != self._reported

    def is_closing_owner(self) -> bool:
        owner = self.owner
        return any(frame.f_code.co_name == "close" and _self(frame) is owner for frame in _stack())

    def is_released_by_c_dump(self) -> bool:
        """Whether a call such as `pickle.dump` is releasing the file. An error in C leaves no traceback until later."""
        frame = None if any(map(_is_collecting_cycle, _stack())) else _releaser()
        if frame is None or "dump" not in frame.f_code.co_names:
            return False
        steps = list(takewhile(lambda step: step.offset <= frame.f_lasti, dis.get_instructions(frame.f_code)))
        loads = (step for step in steps if step.opname.startswith("LOAD_") and step.opname != "LOAD_CONST")
        names = [step.argval for step in loads if _start(step) == _start(steps[-1])]
        if "CALL" not in steps[-1].opname or names[-1:] != ["dump"]:
            return False
        named = frame.f_globals.get(names[0], sys.modules.get(names[0]))
        return inspect.isbuiltin(named.dump if inspect.ismodule(named) else named)

    def _was_cut_short(self) -> bool:
        if _Exit.has_failed_program() and not self._had_exited:
            return True
        return self._cut_short_by is not None or (self._statement is not None and _has_failed(self._statement))

    def _is_unwinding(self) -> bool:
        return not self._earlier.issuperset(_unwinding())

    def _is_released_by_exception(self) -> bool:
        """A traceback keeps the variables of every function that its exception left, until it is itself released."""
        if self._was_cut_short():
            return True
        if any(map(_is_collecting_cycle, _stack())):  # which can interrupt any code, so the stack says nothing
            return False
        harmless = _Exit.harmless_handlers()
        if {*_ending_handlers()} - self._earlier - {*(() if harmless is self._old_handlers else harmless)}:
            return True
        references = _frame_references()
        if (frame := _releaser()) is None:
            return False
        if _package(frame) == "asyncio":
            return self._task is not None and self._task.has_failed()
        if (before := self._references.get(id(frame))) is None:
            return False
        return _is_forgetting_failed_task(frame) or (references[id(frame)] > before and _is_raising(frame))


class _TaskOutcome:
    """Whether an asyncio task failed. Its loop releases the exception later, perhaps along with the task."""

    _known: ClassVar[weakref.WeakKeyDictionary[asyncio.Task[Any], _TaskOutcome]] = weakref.WeakKeyDictionary()

    def __init__(self, task: asyncio.Task[Any]) -> None:
        self._task, self._failed = weakref.ref(task), False
        task.add_done_callback(lambda _: self.has_failed())

    @classmethod
    def of_current(cls) -> _TaskOutcome | None:
        try:
            task = asyncio.current_task()
        except RuntimeError:  # no loop is running
            return None
        return None if task is None else cls._known.get(task) or cls._known.setdefault(task, cls(task))

    def has_failed(self) -> bool:
        if task := self._task():  # `exception()` would silence asyncio's report of one that nobody retrieved
            self._failed = task.cancelled() or getattr(task, "_exception", None) is not None
        return self._failed


class _Exit:
    """One call of `sys.exit`. It is a variable of that call, so it lives as long as the exception's traceback."""

    _failing: ClassVar[dict[int, FrameType]] = {}  # the main thread's last call, if it failed, and its outermost frame
    _thread = threading.local()
    _is_finalizing = staticmethod(sys.is_finalizing)  # by then this module's globals may be gone

    def __init__(self, error: SystemExit) -> None:
        frames = list(_stack())[::-1]
        self._outermost = frames[0] if frames else None
        failed = is_failure(error) or _is_in_signal_handler(frames)
        self._is_harmless = not (failed or is_failure(error.__context__))
        if threading.get_ident() == threading.main_thread().ident and not is_in_exit_hooks():
            _Exit._failing = {id(self): frames[0]} if failed and frames else {}

    def __del__(self) -> None:
        if self._is_finalizing():
            return
        if self._is_harmless:  # the variables of the other functions in the traceback are released next
            self._thread.handlers = list(_ending_handlers())
        elif self._outermost and _is_running(self._outermost):  # the program caught it
            self._failing.pop(id(self), None)

    @classmethod
    def has_failed_program(cls) -> bool:
        return not hasattr(sys, "ps1") and any(map(_has_raised, list(cls._failing.values())))

    @classmethod
    def harmless_handlers(cls) -> Iterable[Hashable]:
        """The `except` blocks in which this thread last let go of a successful exit."""
        return getattr(cls._thread, "handlers", ())


def _watch_exits() -> None:
    """`Quitter` is the class of the built-in `exit` and `quit`. A mock is left alone."""
    for holder, name in ((sys, "exit"), (_sitebuiltins.Quitter, "__call__")):
        if inspect.isroutine(function := getattr(holder, name)) and not hasattr(function, "stitchfs_watches"):
            setattr(holder, name, _watched(function))


def _watched(function: Callable[..., object]) -> Callable[..., object]:
    @wraps(function)
    def exit(*args: Any, **kwargs: Any) -> object:
        try:
            return function(*args, **kwargs)
        except SystemExit as error:
            _ = _Exit(error)
            raise

    vars(exit)["stitchfs_watches"] = True
    return exit


def is_closing_after_failure() -> bool:
    """For a file that we did not open, and so could not watch: whether nothing but a failed `with` is closing it."""
    for frame in _stack():
        if frame.f_code.co_name in _EXITS:
            code = frame.f_code
            writes_report = "open" in code.co_names or "WITH_EXCEPT_START" in _names(code.co_code)
            return not writes_report and is_failure(_passed_error(frame))
        if _is_at_exit_call(frame):
            return is_failure(sys.exception())
        if not (_package(frame) in ("stitchfs", "fsspec") or frame.f_code.co_name == "close"):
            break
    return False


def held_by_failed_calls(objects: list[Any]) -> set[int]:
    """The ids of what the tracebacks and unfinished coroutines among `objects` hold in their functions' variables.

    That leaves out what the program went on with: the main module's variables, and those of a function that returned.
    """
    frames = [each.tb_frame for each in objects if type(each) is TracebackType]
    returned = [frame for frame in frames if _instruction(frame).startswith("RETURN_")]
    frames += [each.cr_frame for each in objects if type(each) is CoroutineType and each.cr_frame]
    return _held_by(frames) - _held_by(returned) - set(map(id, list(_main_globals().values())))


def held_by_other_threads() -> set[int]:
    """The ids of what other threads' functions hold. At exit these are daemons, and are cut off in mid-work."""
    threads = sys._current_frames()
    del threads[threading.get_ident()]
    return _held_by(_frames_of(threads))


def is_ending_worker() -> bool:
    return _worker_status() is not None


def _held_by(frames: Iterable[FrameType]) -> set[int]:
    # `self` outlives its method: a logger with a thread of its own has not failed.
    variables = (dict(frame.f_locals) for frame in frames if frame.f_code.co_flags & inspect.CO_OPTIMIZED)
    return {id(value) for each in variables for name, value in each.items() if name != "self"}


# Is a `with` unwinding?


def _unwinding(*, everywhere: bool = False) -> Iterator[Hashable]:
    """A key for each `with` that a failure is leaving, as far out as they bear on the close that is calling us."""
    after_exit = False
    for frame in _stack():
        name = frame.f_code.co_name
        if name in _EXITS:
            # The arguments know best: an `ExitStack` can suppress an exception, or pass on a callback's.
            error = _passed_error(frame)
            if is_failure(error):
                yield id(frame), id(error)
            elif not (error or everywhere) and frame.f_back and frame.f_back.f_code.co_name not in _CLOSERS:
                return  # this `with` ended well, whatever happens around it
        elif _is_collecting_cycle(frame) and not everywhere:
            return
        elif not after_exit and _is_at_exit_call(frame) and is_failure(sys.exception()):
            yield id(frame), frame.f_lasti  # its `__exit__` is written in C, or has another name
        after_exit = name in _EXITS


def _is_at_exit_call(frame: FrameType) -> bool:
    return _instruction(frame) == "WITH_EXCEPT_START"


def _passed_error(frame: FrameType) -> BaseException | None:
    return next((each for each in _arguments(frame) if issubclass(type(each), BaseException)), None)


def is_failure(error: BaseException | None) -> bool:
    """Whether a `with` that this exception leaves has failed."""
    if isinstance(error, GeneratorExit):  # a generator may be left early, but a coroutine is meant to finish
        return bool(error.__traceback__ and error.__traceback__.tb_frame.f_code.co_flags & inspect.CO_COROUTINE)
    if isinstance(error, SystemExit):
        frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
        return error.code not in (None, 0) or _is_in_signal_handler(frames)
    return error is not None


def _is_in_signal_handler(frames: Iterable[FrameType]) -> bool:
    """A handler is passed the frame that it interrupts. It may delete its arguments or be replaced, but seldom both."""
    handlers = [getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()]
    return any(
        frame.f_code in handlers or any(each is interrupted for each in _arguments(frame))
        for interrupted, frame in pairwise(frames)
    )


# Is an exception releasing the file?


def _is_finaliser(frame: FrameType) -> bool:
    """A generator's finaliser has no frame, and shows only as the exception that it throws."""
    name = frame.f_code.co_name
    error = _passed_error(frame) if name in _EXITS else sys.exception() if _is_at_exit_call(frame) else None
    return name in _FINALISERS or isinstance(error, GeneratorExit)


def _releaser() -> FrameType | None:
    """The frame whose current instruction set off the finalisers that are running."""
    found = None
    for frame in _stack():
        if _is_finaliser(frame):
            found = None
        elif not (
            found or frame.f_code.co_name in _CLOSERS or _is_at_exit_call(frame) or _package(frame) == "stitchfs"
        ):
            found = frame
    return found


def _is_collecting_cycle(frame: FrameType) -> bool:
    """The collector of cycles marks an object before its finaliser runs. A count that falls to zero marks it after."""
    return frame.f_code.co_name in _FINALISERS and gc.is_finalized(_self(frame))


def _ending_handlers() -> Iterator[Hashable]:
    """A key for each `except` block that is releasing its exception's traceback."""
    for frame in _stack():
        if _is_leaving_except(frame) and not (_is_worker(frame) and _worker_status() == 0):
            yield id(frame), frame.f_lasti
    if (error := sys.exception()) is not None and error.__traceback__ is None:  # as a process pool does, to pickle it
        yield id(error)


def _is_leaving_except(frame: FrameType) -> bool:
    name = _instruction(frame)
    if not name.startswith("STORE_"):
        return name == "POP_EXCEPT"
    # `except ... as error` goes on with `error = None; del error`.
    code, at = frame.f_code.co_code, frame.f_lasti
    before, after = _names(code[max(at - 16, 0) : at]), _names(code[at + 2 : at + 16])
    return before[-2:-1] == ["POP_EXCEPT"] and after[0].startswith("DELETE_")


def _is_raising(frame: FrameType) -> bool:
    """Whether the current instruction has raised, as in `open(...).write(fail())`. It searches the whole heap."""
    return any(type(each) is TracebackType and each.tb_lasti == frame.f_lasti for each in gc.get_referrers(frame))


def _reported_error() -> int:
    return id(getattr(sys, "last_value", None))


def _interactive_statement() -> FrameType | None:
    """The statement that a shell or a notebook is running. These keep a traceback, and release it at any later time."""
    if not hasattr(sys, "ps1"):
        return None
    for frame in _stack():
        is_typed = frame.f_globals is _main_globals() or frame.f_globals.get("__name__") == "__console__"
        if is_typed and not frame.f_code.co_flags & inspect.CO_OPTIMIZED:
            return frame
    return None


def _has_failed(statement: FrameType) -> bool:
    return hasattr(sys, "last_value") and _has_raised(statement)


# multiprocessing catches the exception that ends a worker or a task, and tells no hook about it.


def _is_worker(frame: FrameType) -> bool:
    return _package(frame) == "multiprocessing" and frame.f_code.co_name == "_bootstrap"


def _worker_status() -> int | None:
    return next((frame.f_locals.get("exitcode") for frame in _stack() if _is_worker(frame)), None)


def _is_forgetting_failed_task(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") == "multiprocessing.pool" and _instruction(frame).startswith("STORE_")


# Frames


def _stack() -> Iterator[FrameType]:
    """From this module's caller outwards. Do not keep a function's frame: its variables may hold the file."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if frame.f_globals is not globals():
            yield frame
        frame = frame.f_back


def _foreign_stack() -> Iterator[FrameType]:
    return (frame for frame in _stack() if _package(frame) != "stitchfs")


def _frames_of(threads: dict[int, FrameType]) -> Iterator[FrameType]:
    while threads:
        frame: FrameType | None = threads.popitem()[1]
        while frame:
            yield frame
            frame = frame.f_back


def _is_running(frame: FrameType) -> bool:
    return any(each is frame for each in _frames_of(sys._current_frames()))


def _has_raised(frame: FrameType) -> bool:
    return not (_instruction(frame).startswith("RETURN_") or _is_running(frame))


def _frame_references() -> dict[int, int]:
    """A frame gains a reference when an exception reaches it, so this tells a new traceback from an old one."""
    return {id(frame): sys.getrefcount(frame) for frame in _stack()}


def _under_construction() -> object:
    for frame in _stack():
        if frame.f_code.co_name == "__init__" and _package(frame) != "stitchfs":
            kind = type(candidate := _self(frame))
            if all(hasattr(kind, name) for name in ("close", "__del__", "__weakref__")):
                return candidate
    return None


def _main_globals() -> dict[str, Any]:
    return getattr(sys.modules.get("__main__"), "__dict__", {})


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _self(frame: FrameType) -> object:
    return frame.f_locals.get(frame.f_code.co_varnames[0]) if frame.f_code.co_argcount else None


def _arguments(frame: FrameType) -> list[Any]:
    code, values = frame.f_code, frame.f_locals
    count = code.co_argcount + code.co_kwonlyargcount
    rest = values.get(code.co_varnames[count]) if code.co_flags & inspect.CO_VARARGS else None
    return [*map(values.get, code.co_varnames[:count]), *(rest if isinstance(rest, tuple) else ())]


def _instruction(frame: FrameType) -> str:
    return dis.opname[frame.f_code.co_code[frame.f_lasti]]


def _start(step: dis.Instruction) -> object:
    """Where its expression begins in the source. A call begins where the name of its function does."""
    return step.positions and (step.positions.lineno, step.positions.col_offset)


def _names(code: bytes) -> list[str]:
    return [name for number in code[::2] if (name := dis.opname[number]) not in ("CACHE", "EXTENDED_ARG")]
