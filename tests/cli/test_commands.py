"""Everything but copying: looking, removing, the tools and usage."""

import json
import re
import signal
import sys
import urllib.request

import pytest

from stitchfs.testing import Fault
from tests.platforms import needs_release
from tests.support import ops, python
from tests.transfer.trees import seed

OBJECTS = {"a.txt": b"12345", "d/": b"", "d/b.txt": b"12", "d/sub/c.log": b"123", "e/": b""}


def test_ls(stitchfs, server):
    seed(server, OBJECTS)
    assert stitchfs("ls").lines == ["gs://bkt/"]
    assert stitchfs("ls", "gs://bkt", "gs://bkt/e").lines == ["gs://bkt/a.txt", "gs://bkt/d/", "gs://bkt/e/"]
    assert stitchfs("ls", "-r", "gs://bkt/d").lines == ["gs://bkt/d/b.txt", "gs://bkt/d/sub/c.log"]
    done = stitchfs("ls", "gs://bkt/none", "gs://bkt/**.txt", status=1)
    assert done.lines == ["gs://bkt/a.txt", "gs://bkt/d/b.txt"]
    assert done.err == "error: gs://bkt/none: No such file or directory\n"
    assert stitchfs("ls", "-l", "gs://bkt/d/").lines == [
        f"         2  {server.stat('bkt/d/b.txt')['updated'][:19]}Z  gs://bkt/d/b.txt",
        f"{'':34}gs://bkt/d/sub/",
        "TOTAL: 1 objects, 2 bytes (2 B)",
    ]


def test_stat_and_du(stitchfs, server):
    seed(server, OBJECTS)
    stored = server.put("bkt/m", b"x", metadata={"k": "v"})
    assert json.loads(stitchfs("stat", "--json", "gs://bkt/m").out)["crc32c"] == stored["crc32c"]
    assert f"generation: {stored['generation']} " in " ".join(stitchfs("stat", "gs://bkt/m").out.split())
    assert stitchfs("-q", "stat", "gs://bkt/none", status=1).out == ""
    assert [line.split() for line in stitchfs("du", "gs://bkt/d").lines] == [
        ["2", "gs://bkt/d/b.txt"],
        ["3", "gs://bkt/d/sub/c.log"],
        ["3", "gs://bkt/d/sub/"],
        ["5", "gs://bkt/d/"],
    ]
    assert stitchfs("du", "-shc", "gs://bkt").out.split() == ["11", "B", "gs://bkt", "11", "B", "total"]


@pytest.mark.parametrize(
    ("span", "expected"), [("1-3", "234"), ("3-", "45"), ("-2", "45"), ("-9", "12345"), ("7-9", "")]
)
def test_cat_ranges(stitchfs, server, span, expected):
    seed(server, OBJECTS)
    assert stitchfs("cat", "-r", span, "gs://bkt/a.txt").out == expected


def test_cat_goes_on_after_a_failure(stitchfs, server):
    seed(server, OBJECTS)
    done = stitchfs("cat", "gs://bkt/d", "gs://bkt/**.txt", status=1)
    assert (done.out, done.err) == ("1234512", "error: gs://bkt/d: Is a directory\n")


def test_tail(stitchfs, server):
    lines = [f"{number:0999}" for number in range(200)]
    server.put("bkt/log", "\n".join([*lines, ""]).encode())
    assert stitchfs("tail", "gs://bkt/log").lines == lines[-10:]
    assert stitchfs("tail", "-n", 150, "gs://bkt/log").lines == lines[-150:]
    assert stitchfs("tail", "-c", 4, "gs://bkt/log").out == "199\n"


def test_tail_follows_appends_and_replacement(stitchfs, server, fs):
    server.put("bkt/log", b"one\n")
    process = stitchfs.start("tail", "-f", "-s", 0.02, "gs://bkt/log")
    assert process.stdout.readline() == b"one\n"
    fs.append("bkt/log", b"two\n")
    assert process.stdout.readline() == b"two\n"
    server.put("bkt/log", b"anew\n")
    assert process.stdout.readline() == b"anew\n"
    process.send_signal(signal.SIGINT)
    assert process.wait(20) == 130
    assert b"was replaced" in process.stderr.read()


def test_rm(stitchfs, server):
    seed(server, OBJECTS | dict.fromkeys(["k", "k/child", "r[1].csv", "r1.csv"], b""))
    stitchfs("rm", "gs://bkt/k", "gs://bkt/r[1].csv")
    errors = stitchfs("rm", "gs://bkt/d", "gs://bkt/none", status=1).err
    assert "gs://bkt/d: Is a directory" in errors
    assert "gs://bkt/none: No such file" in errors
    stitchfs("rm", "-f", "-I", stdin=b"gs://bkt/none\r\ngs://bkt/**.txt\r\n")
    assert stitchfs("rm", "-r", "--dry-run", "gs://bkt/k").lines == ["would delete gs://bkt/k/child"]
    assert server.names("bkt") == ["d/", "d/sub/c.log", "e/", "k/child", "r1.csv"]
    stitchfs("rm", "-r", "gs://bkt/")
    assert server.names("bkt") == []
    assert stitchfs("ls").lines == ["gs://bkt/"]


def test_sweep(stitchfs, server):
    seed(server, {(stranded := ".stitchfs-tmp/" + "a" * 32): b"", "kept": b""})
    assert stitchfs("sweep", "--older-than", "1h 30M", "gs://bkt").lines == []
    assert stitchfs("sweep", "--older-than", "0", "gs://bkt").lines == [f"gs://bkt/{stranded}"]
    assert server.names("bkt") == ["kept"]


@pytest.fixture
def key(stitchfs, server, here):
    """A service account's key in the environment, with a token address on loopback."""
    import trustme
    from cryptography.hazmat.primitives import serialization

    pem = trustme.CA(key_type=trustme.KeyType.RSA).private_key_pem.bytes()
    pem = serialization.load_pem_private_key(pem, None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    info = {"type": "service_account", "client_email": "robot@example.com", "token_uri": f"{server.url}/token"}
    (here / "key.json").write_text(json.dumps({**info, "private_key": pem.decode()}))
    del stitchfs.env["STORAGE_EMULATOR_HOST"]
    stitchfs.env["GOOGLE_APPLICATION_CREDENTIALS"] = "key.json"
    return pem.decode()


def test_sign(stitchfs, server, key):
    server.put("bkt/a b", b"signed")
    url = stitchfs("sign", "--endpoint-url", server.url, "-d", "15m", "gs://bkt/a b").out.strip()
    assert url.startswith(server.url)
    assert "X-Goog-Expires=900&" in url
    with urllib.request.urlopen(url) as reply:
        assert reply.read() == b"signed"
    assert (
        "service account" in stitchfs("sign", "--anonymous", "--endpoint-url", server.url, "gs://bkt/x", status=1).err
    )


def test_doctor_prints_no_secret(stitchfs, server, here, key):
    stitchfs.env["GCS_APPEND_MODE"] = "Auto"
    endpoint = server.url.replace("://", "://user:hunter2@")
    report = stitchfs("doctor", "--endpoint-url", endpoint).out
    findings = dict(re.split(r": +", line, maxsplit=1) for line in report.splitlines())
    assert findings["credentials"] == "the credentials in 'key.json' (robot@example.com)"
    assert findings["endpoint"] == server.url
    assert findings["append mode"] == "auto (GCS_APPEND_MODE)"
    assert findings["gs:// in fsspec"].startswith("stitchfs")
    assert key.splitlines()[1] not in report
    (here / "key.json").write_text("{")
    assert "not valid JSON" in stitchfs("doctor", "--endpoint-url", server.url, status=1).out


def set_universe(key_file, domain):
    key_file.write_text(json.dumps(json.loads(key_file.read_text()) | {"universe_domain": domain}))


@needs_release("google-cloud-storage", 3, 18)
@pytest.mark.parametrize(
    ("variables", "endpoint"),
    [
        ({}, "https://storage.googleapis.com"),
        ({"API_ENDPOINT_OVERRIDE": "https://private.test"}, "https://private.test"),
        ({"GOOGLE_CLOUD_UNIVERSE_DOMAIN": "cloud.test"}, "https://storage.cloud.test"),
    ],
)
def test_the_sdk_is_loaded_only_for_an_unusual_endpoint(stitchfs, here, key, variables, endpoint):
    set_universe(here / "key.json", variables.get("GOOGLE_CLOUD_UNIVERSE_DOMAIN", "googleapis.com"))
    stitchfs.env |= {**variables, "PYTHONPROFILEIMPORTTIME": "1"}
    report = stitchfs("doctor")  # which makes no request
    assert f"endpoint:        {endpoint}" in report.lines
    assert ("google.cloud.storage" in report.err) == bool(variables)


def test_an_anonymous_run_finds_the_usual_endpoint_without_google_auth(stitchfs):
    del stitchfs.env["STORAGE_EMULATOR_HOST"]
    stitchfs.env["PYTHONPROFILEIMPORTTIME"] = "1"
    report = stitchfs("doctor", "--anonymous")
    assert "endpoint:        https://storage.googleapis.com" in report.lines
    assert "google.auth" not in report.err


def test_credentials_of_another_universe_are_refused(stitchfs, here, key):
    set_universe(here / "key.json", "x.test")
    assert "does not match the universe domain" in stitchfs("doctor", status=1).out


def test_the_emulator_runs_a_command(stitchfs, server):
    script = "import stitchfs, sys; print(stitchfs.GCSFileSystem().ls('')); sys.exit(7)"
    assert stitchfs("emulator", "--bucket", "own", "--", sys.executable, "-c", script, status=7).lines == ["['own']"]
    assert "no-such-program" in stitchfs("emulator", "--", "no-such-program", status=1).err


def test_the_emulator_serves_until_it_is_stopped(stitchfs):
    process = stitchfs.start("emulator", "--bucket", "own")
    url = process.stdout.readline().decode().strip().removeprefix("export STORAGE_EMULATOR_HOST=")
    assert stitchfs("ls", "--endpoint-url", url).lines == ["gs://own/"]
    process.send_signal(signal.SIGINT)
    assert process.wait(20) == 130


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("cp x", "a source and a destination"),
        ("cp x gs:/bkt/x", "gs://BUCKET/NAME"),
        ("cp x gs://Bkt/x", "lower-case"),
        ("cp --append x y", "needs a gs:// destination"),
        ("cp --append --append-mode fast x gs://bkt/x", "rewrite, compose, auto"),
        ("cp --append --dask tcp://127.0.0.1:1 x gs://bkt/x", "twice"),
        ("cp --metadata k x gs://bkt/x", "KEY=VALUE"),
        ("sync -n x gs://bkt/x", "--dry-run or --no-clobber"),
        (r"sync --delete --exclude .*\.tmp$ x gs://bkt/x", "use -x"),
        ("cat -r 5-1 gs://bkt/x", "not a range"),
        ("du gs://", "names no bucket"),
        ("rm -r gs://", "names no bucket"),
        ("cp --dask nonsense:// x gs://bkt/x", "unknown address scheme"),
        ("-m -h Cache-Control:no-store cp x gs://bkt/x", "--cache-control"),
        ("rm -r bkt", "starts with gs://"),
        ("sweep --older-than soon gs://bkt", "not a duration"),
    ],
)
def test_bad_usage_exits_2_before_any_request(stitchfs, server, args, message):
    assert message in stitchfs(*args.split(), status=2).err
    assert ops(server) == []


def test_every_command_has_an_example_and_is_documented(stitchfs, pytestconfig):
    from stitchfs.cli.app import build

    manual = (pytestconfig.rootpath / "docs/cli.md").read_text()
    for name, command in build().commands.items():
        assert command.hidden or f" stitchfs {name} " in command.help
        flags = [parameter.opts[0] for parameter in command.params if not getattr(parameter, "hidden", False)]
        assert [flag for flag in flags if flag.startswith("-") and flag not in manual] == []
    assert stitchfs("cp", "--help").lines[0] == "Usage: stitchfs cp [OPTIONS] SOURCE... DESTINATION"
    assert "stitchfs cp -r" in stitchfs("-h").out


def test_shell_completion(stitchfs):
    stitchfs.env |= {"_STITCHFS_COMPLETE": "complete_bash", "COMP_WORDS": "stitchfs cp --app", "COMP_CWORD": "2"}
    assert stitchfs().lines == ["--append", "--append-mode"]
    stitchfs.env |= {"COMP_WORDS": "stitchfs s", "COMP_CWORD": "1"}
    assert stitchfs().lines == ["sync", "set", "stat", "sign", "sweep"]


@pytest.mark.parametrize("args", [["--help"], ["cp", "-r", "gs://bkt", "."], ["cp", "-", "gs://bkt/x"]])
def test_nothing_heavy_is_imported(stitchfs, server, args):
    seed(server, OBJECTS)
    stitchfs.env["PYTHONPROFILEIMPORTTIME"] = "1"
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in stitchfs(*args).err.splitlines()}
    assert "typer" in imported
    assert ("pycurl" in imported) == (args != ["--help"])
    assert not imported & {"aiohttp", "dask", "distributed", "fsspec", "google", "pydantic", "rich"}
    assert "requests" not in imported or sys.platform != "linux"  # elsewhere it reads the system's proxy settings


def test_it_runs_as_a_module(server):
    code = "import runpy; runpy.run_module('stitchfs', run_name='__main__')"
    assert python(code, "--version").stdout.startswith("stitchfs ")


@pytest.mark.parametrize("command", [["rm", "-r"], ["sync", "--delete", "."], ["ls"]])
def test_an_empty_bucket_variable_does_not_promote_the_folder(stitchfs, server, command):
    seed(server, OBJECTS)
    assert "names no bucket" in stitchfs(*command, "gs:///bkt", status=2).err
    assert ops(server) == []


def test_two_stars_cross_levels_within_a_name(stitchfs, server):
    seed(server, OBJECTS)
    assert stitchfs("ls", "gs://bkt/d/s**").lines == ["gs://bkt/d/sub/c.log"]
    assert stitchfs("ls", "gs://bkt/d**.txt").lines == ["gs://bkt/d/b.txt"]


def test_cat_of_a_pattern_that_matches_only_folders_fails(stitchfs, server):
    seed(server, OBJECTS)
    assert "Only folders" in stitchfs("cat", "gs://bkt/d*", status=1).err


def test_a_quiet_stat_of_a_missing_object_prints_nothing(stitchfs):
    done = stitchfs("-q", "stat", "gs://bkt/absent", status=1)
    assert done.out + done.err == ""


@pytest.mark.parametrize("status", [403, 503])
@pytest.mark.parametrize("words", [["-q", "gs://bkt/a"], ["gs://bkt/a*"]], ids=str)
def test_stat_does_not_call_an_object_missing_if_it_cannot_tell(stitchfs, server, status, words):
    server.put("bkt/a", b"a")
    server.inject(Fault("status", op="stat", name="a", status=status, times=None))
    server.inject(Fault("status", op="list", status=status, times=None))
    assert "error: gs://bkt/a" in stitchfs("stat", "--timeout", 0.2, *words, status=3).err
