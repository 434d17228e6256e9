"""What mypy and pyright make of a user's program."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent.parent
PROGRAM = Path(__file__).with_name("usage.py")
CHECKERS = {"mypy": [], "basedpyright": ["--level", "error", "--pythonpath", sys.executable]}


@pytest.mark.parametrize("checker", CHECKERS)
def test_the_marked_lines_are_rejected_and_no_others(checker):
    pytest.importorskip(checker)
    marked = {number for number, line in enumerate(PROGRAM.read_text().splitlines(), 1) if "# rejected" in line}

    command = [sys.executable, "-m", checker, *CHECKERS[checker], PROGRAM]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    rejected = {int(number) for number in re.findall(r"usage\.py:(\d+):(?:\d+ -)? error", done.stdout)}
    assert rejected == marked, done.stdout + done.stderr
