import os
import subprocess
import sys
from pathlib import Path

import pytest

EXECUTABLE = Path(sys.executable).with_name("stitchfs")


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
        process.out, process.err = out.decode(errors="surrogateescape"), err.decode()
        process.lines = process.out.splitlines()
        assert process.returncode == status, process.err
        assert "Traceback" not in process.err
        return process

    def start(self, *args, **options):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        self.started.append(subprocess.Popen([EXECUTABLE, *map(str, args)], **self._options | pipes | options))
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
