"""Running the user's command, with its signals and its exit status."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

# A terminal sends these to the command too, which decides what they mean.
_FROM_THE_TERMINAL = ("SIGINT", "SIGQUIT", "SIGBREAK")
_PASSED_ON = ("SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


def run(command: list[str], environ: Mapping[str, str]) -> int:
    """Run `command` with these variables added, and give its exit status as a shell would. Main thread only."""
    for number in _heeded(_FROM_THE_TERMINAL):
        signal.signal(number, lambda *_: None)  # not SIG_IGN, which the command would inherit
    # Windows finds a .cmd or .bat only by its full name.
    program = shutil.which(command[0]) or command[0]
    with _naming(command[0]):
        # Python's own descriptors close by themselves. The rest are the user's, as in `<(...)`.
        child = subprocess.Popen([program, *command[1:]], env={**os.environ, **environ}, close_fds=False)
    with child:
        for number in _heeded(_PASSED_ON):
            signal.signal(number, lambda number, _: child.send_signal(number))
        status = child.wait()
    if sys.platform == "win32":
        return status - 2**32 if status >= 2**31 else status  # sys.exit() takes a signed number
    return status if status >= 0 else 128 - status


def become(command: list[str], environ: Mapping[str, str]) -> int:
    """As `run`, for a process with nothing left to do. Except on Windows, the command takes its place.

    Then every signal arrives exactly once, SIGKILL too, whether it is sent to the process or to its group.
    """
    if sys.platform != "win32":
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        with _naming(command[0]):
            os.execvpe(command[0], command, {**os.environ, **environ})
    return run(command, environ)


@contextmanager
def _naming(program: str) -> Iterator[None]:
    """Windows names no file when a program cannot start, and `execvpe` names the last place where it looked."""
    try:
        yield
    except OSError as error:
        error.filename = program
        raise


def _heeded(names: tuple[str, ...]) -> list[signal.Signals]:
    """Those that this system has, less any that is ignored, as under nohup."""
    numbers = [signal.Signals[name] for name in names if hasattr(signal, name)]
    return [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
