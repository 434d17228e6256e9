"""The project as users get it: installed away from the checkout, with only its declared dependencies."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def as_wheel(source):
    run(sys.executable, "-m", "build", "--outdir", "dist", cwd=source)  # by way of the sdist
    return next((source / "dist").glob("*.whl"))


def as_git_url(source):
    run("git", "init", "--quiet", cwd=source)
    run("git", "add", ".", cwd=source)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    run("git", *identity, "commit", "--quiet", "--message", "Test", cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.timeout(900)
@pytest.mark.parametrize("package", [as_wheel, as_git_url])
def test_an_installed_copy_runs_the_tour(server, tmp_path, package):
    source, programs = tmp_path / "source", tmp_path / "venv/bin"
    shutil.copytree(ROOT / "src", source / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    run(programs / "pip", "install", "--no-compile", package(source), cwd=tmp_path)
    shutil.rmtree(source)
    server.put("bkt/prefix/mine", b"not the tour's")

    printed = run(programs / "python", ROOT / "examples/tour.py", "gs://bkt/prefix", cwd=tmp_path)

    assert printed.count("  ok: ") == 6
    assert server.names("bkt") == ["prefix/mine"]
    assert run(programs / "stitchfs", "cat", "gs://bkt/prefix/mine", cwd=tmp_path) == "not the tour's"
    assert list(tmp_path.glob("venv/lib/*/site-packages/stitchfs/py.typed"))
