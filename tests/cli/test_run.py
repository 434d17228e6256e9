"""`stitchfs run`, and what it shares with `stitchfs emulator -- COMMAND`."""

import os
import signal
import sys

import pytest

from tests.support import python

PYTHON = ("--", sys.executable, "-c")
WHOSE = "import gcsfs; print(gcsfs.GCSFileSystem.__module__)"
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and descriptors")
either = pytest.mark.parametrize("command", ["run", "emulator"])


@pytest.fixture
def on_path(stitchfs, tmp_path):
    """A folder on the user's PYTHONPATH."""
    (folder := tmp_path / "on_path").mkdir()
    stitchfs.env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), stitchfs.env.get("PYTHONPATH")]))
    return folder


def test_gcsfs_is_replaced_in_the_command_and_its_children(stitchfs, on_path):
    (on_path / "gcsfs.py").write_text("raise SystemExit('the installed gcsfs')")
    code = f"{WHOSE}; import subprocess, sys; subprocess.run([sys.executable, '-c', {WHOSE!r}], check=True)"

    assert stitchfs("run", *PYTHON, code).lines == ["stitchfs", "stitchfs"]


@pytest.mark.parametrize("again", [(), ("--", sys.executable, "-m", "stitchfs", "run")], ids=["once", "nested"])
def test_the_users_sitecustomize_still_runs(stitchfs, on_path, again):
    (on_path / "sitecustomize.py").write_text("import sys; sys.runs = getattr(sys, 'runs', 0) + 1; mine = True")

    done = stitchfs("run", *again, *PYTHON, f"import sitecustomize, sys; print(sitecustomize.mine, sys.runs); {WHOSE}")

    assert (done.lines, done.err) == (["True 1", "stitchfs"], "")


def test_a_broken_sitecustomize_is_reported_as_usual(stitchfs, on_path):
    (on_path / "sitecustomize.py").write_text("import no_such_module")

    done = stitchfs("run", *PYTHON, f"import sys; print('child', file=sys.stderr); {WHOSE}")

    assert done.lines == ["stitchfs"]
    assert done.err.count("no_such_module") == 2  # by the `stitchfs` command's own Python, and by the child


def test_a_child_that_does_not_ask_for_gcsfs_imports_nothing(stitchfs, here):
    code = "import sys; print(sorted(sys.modules.keys() - {'sitecustomize'}), sys.path)"

    done = stitchfs("run", *PYTHON, code)

    assert (done.lines, done.err) == (python(code, cwd=here).stdout.splitlines(), "")


def test_a_python_without_stitchfs_says_so(stitchfs):
    code = "import sys; sys.modules['stitchfs'] = None\ntry: import gcsfs\nexcept ImportError as error: print(error)"

    assert f"stitchfs is not installed for {sys.executable}" in stitchfs("run", *PYTHON, code).out


def test_a_missing_command(stitchfs):
    assert "COMMAND" in stitchfs("run", status=2).err.upper()
    assert "empty" in stitchfs("run", "--", "", status=2).err
    assert "no-such-program" in stitchfs("run", "--", "no-such-program", status=1).err


@either
def test_arguments_input_and_status_pass_through(stitchfs, command):
    code = "import sys; print(sys.argv[1:], input()); sys.exit(7)"
    arguments = ["-h", "Accept:all", "--help", "--", "", "a b"]

    done = stitchfs(command, *PYTHON, code, *arguments, stdin=b"typed\n", status=7)

    assert done.lines == [f"{arguments} typed"]


@posix
@either
def test_descriptors_pass_through(stitchfs, tmp_path, command):
    (tmp_path / "data").write_text("data")
    with open(tmp_path / "data") as file:
        code = f"print(open({file.fileno()}).read())"
        assert stitchfs(command, *PYTHON, code, pass_fds=[file.fileno()]).lines == ["data"]


@posix
@pytest.mark.parametrize(
    ("command", "name", "to_group"),
    [("run", "SIGINT", False), ("run", "SIGTERM", True), ("emulator", "SIGINT", True), ("emulator", "SIGUSR1", False)],
)
def test_a_signal_reaches_the_command(stitchfs, command, name, to_group):
    code = f"import signal, time; signal.signal(signal.{name}, lambda *_: exit(9)); print(flush=True); time.sleep(60)"
    process = stitchfs.start(command, *PYTHON, code, start_new_session=True)
    process.stdout.readline()

    (os.killpg if to_group else os.kill)(process.pid, signal.Signals[name])

    assert process.wait(30) == 9


@posix
@either
def test_a_closed_pipe_ends_the_command_as_in_a_shell(stitchfs, command):
    process = stitchfs.start(command, "--", "yes")
    process.stdout.close()

    assert process.wait(30) in (-signal.SIGPIPE, 128 + signal.SIGPIPE)


@pytest.mark.parametrize("option", ["--impersonate-service-account=robot@example.com", "--bwlimit=4M", "--anonymous"])
def test_an_option_that_would_not_reach_the_command_is_refused(stitchfs, option):
    result = stitchfs(option, "run", *PYTHON, "print('started')", status=2)

    assert f"{option.partition('=')[0]} is not passed on to the program" in result.err
    assert result.out == ""


def test_options_reach_the_command_in_variables(stitchfs):
    stitchfs.env["FSSPEC_GS_MAX_BANDWIDTH"] = "4M"
    code = "import gcsfs; print(gcsfs.GCSFileSystem().storage_options['max_bandwidth'])"

    assert stitchfs("-q", "run", *PYTHON, code).lines == ["4M"]
