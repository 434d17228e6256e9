"""DVC imports gcsfs by name. It is installed here, so each test shows that none of its requests arrived."""

import shutil
import subprocess
import sys

import pytest

FILES = {f"part {n % 3}/{n}.txt": f"sample {n}" for n in range(20)}


def dvc(*args):
    command = [sys.executable, "-m", "stitchfs", "run", "--", sys.executable, "-m", "dvc", *args]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture
def data(server, tmp_path, monkeypatch):
    monkeypatch.setenv("DVC_SITE_CACHE_DIR", str(tmp_path / ".site"))
    subprocess.run(["git", "init", "--quiet"], check=True)
    dvc("init")
    (tmp_path / ".dvc/config").write_text("[core]\nremote = cloud\ncheck_update = false\n")
    for name, text in FILES.items():
        (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / name).write_text(text)
    yield tmp_path / "data"
    assert {request.headers["user-agent"].partition("/")[0] for request in server.requests} == {"stitchfs"}


def add_remote(url, *flags):
    with open(".dvc/config", "a") as config:
        print('[remote "cloud"]', f"url = {url}", *(f"{flag} = true" for flag in flags), sep="\n", file=config)


def pulled(data):
    shutil.rmtree(data)
    shutil.rmtree(".dvc/cache")
    dvc("pull")
    return {path.relative_to(data).as_posix(): path.read_text() for path in data.rglob("*.txt")}


def commit_and_push(data, text):
    (data / "part 0/0.txt").write_text(text)
    dvc("add", "data")
    dvc("push")
    return FILES | {"part 0/0.txt": text}


def test_push_pull_and_gc(server, data):
    add_remote("gs://bkt/store", "allow_anonymous_login")
    commit_and_push(data, "first")
    second = commit_and_push(data, "second")
    assert len(server.names("bkt")) == len(FILES) + 3  # the old file, and two listings

    dvc("gc", "--workspace", "--cloud", "--force")

    assert len(server.names("bkt")) == len(FILES) + 1
    assert pulled(data) == second
    assert "in sync" in dvc("status", "--cloud")


def test_a_version_aware_remote(server, data, tmp_path):
    server.create_bucket("versions", versioning={"enabled": True})
    add_remote("gs://versions/store", "allow_anonymous_login", "version_aware")
    first = commit_and_push(data, "first")
    old_pointer = (tmp_path / "data.dvc").read_text()
    second = commit_and_push(data, "second")

    assert server.get("versions/store/data/part 0/0.txt") == b"second"
    assert pulled(data) == second
    dvc("gc", "--workspace", "--force")
    (tmp_path / "data.dvc").write_text(old_pointer)
    assert pulled(data) == first


def test_importing_a_url(server, data, tmp_path):
    add_remote("gs://bkt/outside", "allow_anonymous_login")
    server.put("bkt/outside/raw/a.txt", b"one")
    dvc("import-url", "remote://cloud/raw")
    server.put("bkt/outside/raw/a.txt", b"two")

    dvc("update", "raw.dvc")

    assert (tmp_path / "raw/a.txt").read_text() == "two"
