import os
import re
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from stitchfs.options.table import OPTIONS
from tests.platforms import WINDOWS
from tests.support import eventually

EXECUTABLE = Path(sys.executable).with_name("stitchfs")
# An option as Python code writes it.
KEYWORD = re.compile(rf"(?<![\w/.?&'-])(?:{'|'.join(OPTIONS)}|overwrite|recursive|deleted_after|dry_run)=|`token`")


class WindowsProcess(subprocess.Popen):
    """Ctrl-C cannot be sent to one process, so a thread of its own raises SIGINT, as the system's would."""

    _MAIN = """if True:
        import os, signal, stitchfs.cli, sys, threading, time

        def interrupt(flag):
            while not os.path.exists(flag):
                time.sleep(0.05)
            signal.raise_signal(signal.SIGINT)
            os.remove(flag)

        threading.Thread(target=interrupt, args=[sys.argv.pop(1)], daemon=True).start()
        stitchfs.cli.main()
    """

    def __init__(self, command, **options):
        if "preexec_fn" in options or "pass_fds" in options:
            pytest.skip("Windows cannot prepare a child's limits or descriptors")
        self._flag = Path(options["env"]["XDG_STATE_HOME"]).with_name(f"interrupt-{uuid.uuid4()}")
        super().__init__([sys.executable, "-c", self._MAIN, self._flag, *command[1:]], **options)

    def send_signal(self, number):
        if number == signal.SIGINT:
            self._flag.touch()
        else:
            super().send_signal(number)

    def wait_for_signal(self):
        eventually(lambda: not self._flag.exists())


Process = WindowsProcess if WINDOWS else subprocess.Popen


class Command:
    """The installed executable, run in an empty folder against the local server."""

    def __init__(self, folder, state):
        self.state = state
        self._options = {"cwd": folder, "env": {**os.environ, "XDG_STATE_HOME": str(state)}}
        self.env = self._options["env"]
        self.started = []

    def __call__(self, *args, status=0, stdin=b"", **options):
        process = self.start(*args, **options)
        out, err = process.communicate(stdin, timeout=120)
        process.out, process.err = out.decode(errors="surrogateescape"), err.decode().replace(os.linesep, "\n")
        process.lines = process.out.splitlines()
        assert process.returncode == status, process.err
        assert "Traceback" not in process.err
        assert not KEYWORD.search(process.err), "the command's messages name flags"
        return process

    def start(self, *args, **options):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        self.started.append(Process([EXECUTABLE, *map(str, args)], **self._options | pipes | options))
        return self.started[-1]

    def resume_files(self):
        return [path for path in self.state.rglob("*") if path.is_file()]


@pytest.fixture
def here(tmp_path):
    (tmp_path / "here").mkdir()
    return tmp_path / "here"


@pytest.fixture
def stitchfs(server, here, tmp_path):
    command = Command(here, tmp_path / "state")
    yield command
    for process in command.started:
        with process:
            process.kill()
