"""A key or an identity that is configured anywhere is used, or the write is refused."""

import os
import pickle
import subprocess
import sys
import traceback

import fsspec
import pytest

from tests.gcs.test_identity import authority, discovering, iam, issuer  # noqa: F401 - fixtures
from tests.keys import NEW, OLD, key_of, shows_a_key
from tests.platforms import needs_links
from tests.support import connect, python
from tests.transfer.trees import write_tree

# ruff: noqa: F811 - the fixtures above are arguments below


@pytest.fixture(autouse=True)
def configure(server, tmp_path, monkeypatch):
    """Writes gcloud's and fsspec's files, in which HERE stands for their folder."""
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
    monkeypatch.setenv("FSSPEC_CONFIG_DIR", str(tmp_path / "fsspec"))

    def configure(files, encoding="utf-8"):
        here = tmp_path.as_posix()
        write_tree(tmp_path, {name: text.replace("HERE", here).encode(encoding) for name, text in files.items()})

    configure({"new.yaml": f"encryption_key: {NEW}", "old.yaml": f"encryption_key: {OLD}"})
    return configure


def by_command(*flags):
    command = [sys.executable, "-m", "stitchfs", "cp", *flags, "-", "gs://bkt/f"]
    return subprocess.run(command, input="secret", capture_output=True, text=True)


def by_library():
    return python("import fsspec; fsspec.filesystem('gs').pipe('bkt/f', b'secret')", check=False)


either_route = pytest.mark.parametrize("write", [by_command, by_library])
DEFAULT = "configurations/config_default"
KEY_STORE = "[core]\nproject = p\n\n[storage]\nkey_store_path = HERE/new.yaml\n"


@either_route
def test_the_key_store_of_gclouds_active_configuration(server, configure, write):
    configure({"active_config": "work", "configurations/config_work": KEY_STORE})
    configure({DEFAULT: KEY_STORE.replace("new", "old")})
    assert write().returncode == 0
    assert key_of(server, "bkt/f") == NEW


@either_route
@pytest.mark.parametrize(("own", "key"), [("", NEW), (KEY_STORE.replace("new", "old"), OLD)])
def test_the_key_store_of_gclouds_installation(server, configure, monkeypatch, tmp_path, write, own, key):
    configure({"sdk/bin/gcloud": "", "sdk/bin/gcloud.cmd": "", "sdk/properties": KEY_STORE, DEFAULT: own})
    (tmp_path / "sdk/bin/gcloud").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "sdk/bin"), prepend=os.pathsep)
    assert write().returncode == 0
    assert key_of(server, "bkt/f") == key


@pytest.mark.parametrize(
    ("variables", "key"),
    [
        ({}, NEW),
        ({"CLOUDSDK_ACTIVE_CONFIG_NAME": "other"}, OLD),
        ({"CLOUDSDK_ACTIVE_CONFIG_NAME": "NONE"}, None),
        ({"CLOUDSDK_CONFIG": "~", "HOME": ".", "USERPROFILE": "."}, NEW),
        ({"CLOUDSDK_CONFIG": "no gcloud here", "CLOUDSDK_ACTIVE_CONFIG_NAME": "other"}, None),
        ({"CLOUDSDK_STORAGE_KEY_STORE_PATH": '"old.yaml"'}, OLD),
        ({"CLOUDSDK_STORAGE_KEY_STORE_PATH": ""}, None),
    ],
)
def test_gclouds_variables_beat_its_files(server, configure, monkeypatch, tmp_path, variables, key):
    configure({DEFAULT: KEY_STORE, "configurations/config_other": KEY_STORE.replace("new", "old")})
    monkeypatch.chdir(tmp_path)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    connect().pipe("bkt/f", b"secret")
    assert key_of(server, "bkt/f") == key


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (KEY_STORE.replace("\n", "\r\n"), "utf-8-sig"),
        (KEY_STORE, "utf-16"),
        ("[Storage]\nthread_count = 4\n  Key-Store-Path: 'HERE/new.yaml'  # ours\n", "utf-8"),
    ],
)
def test_gclouds_configuration_as_people_save_it(server, configure, text, encoding):
    configure({"active_config": "default\r\n", DEFAULT: text}, encoding)
    connect().pipe("bkt/f", b"secret")
    assert key_of(server, "bkt/f") == NEW


def test_a_change_to_gclouds_configuration_is_seen_and_a_pickle_keeps_what_it_had(server, configure, monkeypatch):
    fsspec.filesystem("gs").pipe("bkt/before", b"")
    configure({DEFAULT: KEY_STORE + "[auth]\nimpersonate_service_account = one@p.test"})
    (fs := fsspec.filesystem("gs")).pipe("bkt/after", b"")
    monkeypatch.setenv("CLOUDSDK_ACTIVE_CONFIG_NAME", "NONE")
    (copy := pickle.loads(pickle.dumps(fs))).pipe("bkt/worker", b"")

    assert [key_of(server, f"bkt/{name}") for name in ("before", "after", "worker")] == [None, NEW, NEW]
    assert copy.storage_options["impersonate_service_account"] == "one@p.test"


@either_route
def test_the_account_that_gcloud_impersonates(server, iam, discovering, configure, monkeypatch, write):
    configure({DEFAULT: "[auth]\nimpersonate_service_account = one@p.test\n"})
    monkeypatch.setenv("FSSPEC_GS_ENDPOINT_URL", server.url)
    assert write().returncode == 0
    assert [call for call, *_ in iam.calls] == ["one@p.test:generateAccessToken"]
    assert {request.headers["Authorization"] for request in server.requests} == {"Bearer borrowed-1"}


@pytest.mark.parametrize(
    ("line", "token"),
    [("credential_file_override = HERE/key.json", "s3cret-0"), ("access_token_file = HERE/token", "mine")],
)
def test_the_credentials_that_replace_gclouds_login(server, issuer, discovering, configure, line, token):
    server.grant("mine", "*")
    configure({DEFAULT: f"[auth]\n{line}\n", "token": "mine\r\n"})
    discovering().pipe("bkt/f", b"")
    assert {request.headers["Authorization"] for request in server.requests} == {f"Bearer {token}"}


@either_route
def test_fsspecs_ini_as_people_type_it(server, configure, write):
    configure({"fsspec/gs.ini": f"[GS]\r\nencryption-key = '{NEW}'\r\nrequester_pays = \"payer\"\r\n"})
    assert write().returncode == 0
    assert (key_of(server, "bkt/f"), server.requests[0].query["userProject"]) == (NEW, "payer")


def test_a_quoted_false_bills_nobody_and_a_respelt_key_stays_hidden(server, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "gcs", {"requester_pays": '"false"', "Encryption-Key": NEW})
    (fs := connect(encryption_key=None)).pipe("bkt/f", b"")

    assert "userProject" not in server.requests[0].query
    assert key_of(server, "bkt/f") == NEW
    assert not shows_a_key(fs.to_json(include_password=False))


def test_a_null_under_one_protocol_does_not_hide_a_key_under_another(server, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "gs", {"encryption_key": NEW})
    monkeypatch.setitem(fsspec.config.conf, "gcs", {"encryption_key": None})
    connect().pipe("bkt/f", b"")
    assert key_of(server, "bkt/f") == NEW


@either_route
def test_a_variable_of_options_that_fsspec_would_skip_is_refused(server, monkeypatch, write):
    monkeypatch.setenv("FSSPEC_GS", f'{{"encryption_key": "{NEW}",}}')
    errors = write().stderr
    assert ("FSSPEC_GS must be a JSON object" in errors, shows_a_key(errors), server.requests) == (True, False, [])


def test_a_token_that_is_given_beats_a_configured_anon(server, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "gs", {"anon": "true"})
    server.grant("mine", "*")
    connect(token="mine").pipe("bkt/f", b"")
    assert server.requests[0].headers["Authorization"] == "Bearer mine"


@either_route
@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"fsspec/gs.ini": f"[gs]\nencrytion_key = {NEW}"}, "did you mean 'encryption_key'"),
        ({"fsspec/gs.ini": "[gs]\ncredentials = key.json"}, "did you mean 'token'"),
        ({"fsspec/gs.ini": f"[gs]\nproject = p\n  encryption_key = {NEW}"}, "that line is indented"),
        ({"fsspec/gs.ini": "[gs]\nrequester_pays = payer  # the team's"}, "ends in a comment"),
        ({DEFAULT: KEY_STORE, "new.yaml": "encryption_key:\n"}, "new.yaml' is empty"),
        ({DEFAULT: KEY_STORE, "active_config": "wrok"}, "config_wrok' cannot be read"),
        ({DEFAULT: "[storage]\nkey_store_path\n"}, "config_default' cannot be read: line 2 is not NAME = VALUE"),
    ],
)
def test_what_cannot_be_obeyed_is_refused(server, configure, write, files, message):
    configure(files)
    done = write()
    assert done.returncode != 0
    assert message in done.stderr
    assert not shows_a_key(done.stderr)
    assert not server.requests


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        (f"encryption_key = {NEW}", "utf-8", "in gs.ini, line 1 is not NAME = VALUE under a [section]"),
        (f"[gs]\nencryption_key = {NEW}", "utf-8-sig", "byte order mark"),
        (f"[gs]\nencryption_key = {NEW}", "utf-16", "UTF-8"),
    ],
)
def test_an_ini_that_fsspec_cannot_read_is_explained_and_not_quoted(server, configure, text, encoding, message):
    configure({"fsspec/gs.ini": text}, encoding)
    done = by_command()
    assert (done.returncode, message in done.stderr, shows_a_key(done.stderr)) == (2, True, False)
    assert not server.requests


@needs_links
@either_route
def test_an_ini_that_fsspec_would_skip_is_refused(server, tmp_path, write):
    (tmp_path / "fsspec").mkdir()
    (tmp_path / "fsspec/gs.ini").symlink_to(tmp_path / "unmounted/gs.ini")
    assert "gs.ini cannot be opened" in write().stderr
    assert not server.requests


def test_the_command_warns_of_a_typo_as_the_library_does(server, configure):
    configure({"fsspec/gs.ini": "[gs]\ntiemout = 5\nsomething_else = 1"})
    assert by_command("-q").stderr.splitlines() == [
        "warning: GCSFileSystem has no option 'tiemout', so it is ignored; did you mean 'timeout'?"
    ]


@pytest.mark.parametrize(
    "text",
    [
        f"encryption_key:\t{NEW}\t\n",
        f"Encryption-Key: {NEW}\ndecryption_keys:\n\t- {OLD}",
        f"encryption_key: {NEW}\ndecryption_keys:",
    ],
)
def test_a_key_store_as_people_type_it(server, configure, text):
    configure({DEFAULT: KEY_STORE, "new.yaml": text})
    connect().pipe("bkt/f", b"secret")
    assert key_of(server, "bkt/f") == NEW


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"encryption_key: ''\ndecryption_keys: [{OLD}]", "is empty"),
        ("encryption_key: null", "must be a 256-bit key"),
        (f"encryption_key:{NEW}", "a space after the colon"),
        (f"encryption_key: {OLD}\nencryption_key: {NEW}", "line 2 repeats encryption_key"),
        (f"# keys\nencryption_key: '{NEW}", "line 2 is not valid YAML"),
        (f"encryption_key: {OLD}\n{NEW}: new", "line 2 sets neither"),
    ],
)
def test_a_doubtful_key_store_is_refused_with_its_cause(configure, text, message):
    configure({DEFAULT: KEY_STORE, "new.yaml": text})
    with pytest.raises(ValueError, match=message) as caught:
        connect()
    assert not shows_a_key("".join(traceback.format_exception(caught.value)))
