"""The methods, flags, `--json` fields and exit statuses of 218f71f. More may join them, but none may leave."""

import inspect
import pkgutil
import shutil
import sys
from pathlib import Path

import pytest

from tests.release import scenes

FLAGS = scenes.load("flags.json")


def test_every_method_takes_the_arguments_that_it_did():
    for name, (unnamed, either, keywords) in scenes.load("signatures.json").items():
        signature = inspect.signature(pkgutil.resolve_name(name))
        assert list(signature.parameters)[len(unnamed) :][: len(either)] == either, name
        signature.bind(*unnamed, *either, **dict.fromkeys(keywords))


@pytest.mark.parametrize("command", FLAGS)
def test_every_flag_is_accepted(home, command):
    """The whole line is parsed before `--help` is obeyed, so this reaches hidden flags too."""
    words = [*command.split(), "--help"]
    for flag, takes_value in FLAGS[command].items():
        words += ([f"{flag}=1"] if flag.startswith("--") else [flag, "1"]) if takes_value else [flag]
    done = home.run(*words)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith(f"Usage: stitchfs {command}")
    assert home.run(*words, "--no-such-flag").returncode == 2


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_completion_installs(home):
    executable = Path(sys.executable).with_name("stitchfs")
    done = home.run("-c", '"$0" --install-completion; exit $?', executable, program="bash")
    assert done.returncode == 0, done.stderr
    assert "stitchfs" in (home.root / ".bashrc").read_text()


def test_exit_statuses_and_json_fields(home):
    today = scenes.transcript(home)
    for command, released in scenes.load("transcript.json").items():
        assert today[command]["exit"] == released["exit"], command
        for line, old in zip(today[command]["lines"], released["lines"], strict=True):
            assert {name: line.get(name, "missing") for name in old} == old, command


def test_exit_statuses_when_stopped(server, home):
    assert scenes.exits_when_stopped(server, home) == scenes.load("exits.json")
