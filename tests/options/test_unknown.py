"""An option is obeyed or refused wherever ignoring it could lose or expose data."""

import asyncio
import inspect
import warnings

import fsspec
import pytest

from stitchfs import GCSFileSystem
from stitchfs.options import Options, table
from tests.keys import NEW, key_of
from tests.support import connect

# Each method that can overwrite, delete or publish, with arguments that would.
CHANGES = {
    "append": ["bkt/d/a", b"new"],
    "copy": ["bkt/b", "bkt/d/a"],
    "cp_file": ["bkt/b", "bkt/d/a"],
    "get": ["bkt/b", "local"],
    "get_file": ["bkt/b", "local"],
    "merge": ["bkt/d/a", ["bkt/b"]],
    "mkdir": ["new-bucket"],
    "mv": ["bkt/b", "bkt/d/a"],
    "mv_file": ["bkt/b", "bkt/d/a"],
    "open": ["bkt/d/a", "wb"],
    "pipe": ["bkt/d/a", b"new"],
    "pipe_file": ["bkt/d/a", b"new"],
    "put": ["local", "bkt/d/a"],
    "put_file": ["local", "bkt/d/a"],
    "restore": ["bkt/d/a"],
    "rm": ["bkt/d", True],
    "rm_file": ["bkt/d/a"],
    "touch": ["bkt/d/a"],
    "write_bytes": ["bkt/d/a", b"new"],
    "write_text": ["bkt/d/a", "new"],
}
ROUTES = [(name, False) for name in CHANGES] + [
    (name, True) for name in CHANGES if inspect.iscoroutinefunction(getattr(GCSFileSystem, f"_{name}", None))
]


@pytest.fixture(autouse=True)
def _files(server, tmp_path, monkeypatch):
    server.put("bkt/d/a", b"old")
    server.put("bkt/b", b"b")
    (tmp_path / "local").write_bytes(b"local")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("method", "awaited"), ROUTES)
def test_a_call_that_changes_something_refuses_what_it_does_not_know(server, fs, method, awaited):
    unknown = {"dryrun": True, "include": "*.tmp", "older_than": 86400, "predefined_acl": "private", "colour": False}
    for name, value in unknown.items():
        with pytest.raises(TypeError, match=f"has no option '{name}'"):
            if awaited:
                asyncio.run(getattr(fs, f"_{method}")(*CHANGES[method], **{name: value}))
            else:
                getattr(fs, method)(*CHANGES[method], **{name: value})
    assert not server.requests


@pytest.mark.parametrize("method", sorted(CHANGES.keys() - {"restore"}))
def test_it_accepts_the_harmless_options_of_libraries(server, fs, method):
    harmless = {name: 1 for name, option in table.OPTIONS.items() if not option.has_effect}
    with warnings.catch_warnings(action="error"):
        result = getattr(fs, method)(*CHANGES[method], **harmless, anon=True, never_heard_of=None)
        if method == "open":
            result.close()
    assert server.requests


@pytest.mark.parametrize("mode", ["ab", "x", "r+b"])
def test_only_the_modes_that_write_are_strict(server, fs, mode):
    with pytest.raises(TypeError, match="colour"):
        fs.open("bkt/d/a", mode, colour="red")
    with pytest.raises(TypeError, match="colour"):
        asyncio.run(fs.open_async("bkt/d/a", "wb", colour="red"))
    assert not server.requests
    assert fs.open("bkt/d/a", colour="red").read() == fs.cat("bkt/d/a", colour="red") == b"old"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fs: fs.pipe("bkt/d/a", b"", overwrite=False), "pass mode='create'"),
        (lambda fs: fs.pipe("bkt/d/a", b"", predefinedAcl="private"), "did you mean 'acl'"),
        (lambda fs: fs.pipe("bkt/d/a", b"", kms_key_name=""), "kms_key_name is empty"),
        (lambda fs: fs.pipe("bkt/d/a", b"", kms_key_name=NEW), "goes in encryption_key"),
        (lambda fs: fs.pipe("bkt/d/a", b"", acl=""), "acl must be one of"),
        (lambda fs: fs.pipe("bkt/d/a", b"", if_generation_match=""), "must be a number"),
        (lambda fs: fs.pipe("bkt/d/a", b"", requester_pays="payer"), r"pass it to GCSFileSystem\(\)"),
        (lambda fs: connect(token="mine").pipe("bkt/d/a", b"", anon=True), "cannot change the identity"),
        (lambda fs: fs.rm_file("bkt/d/a", generation=""), "generation must be a number"),
        (lambda fs: fs.rm("bkt/d", recursive=True, maxdepth=""), "maxdepth is empty"),
        (lambda fs: fs.put_file("local", "bkt/d/a", gzip=True), "'gzip', which is for put"),
        (lambda fs: fs.put_file("local", "bkt/d/a", preserve_posix=True), "which is for copy, get, mv, put"),
        (lambda fs: fs.put_file("local", "bkt/d/a", manifest="log.csv"), "'manifest', which is for"),
        (lambda fs: fs.get_file("bkt/d/a", "local", gzip=True), "'gzip'"),
        (lambda fs: fs.get_file("bkt/d/a", "local", preserve_posix=True), "'preserve_posix'"),
        (lambda fs: fs.get_file("bkt/d/a", "local", manifest="log.csv"), "'manifest'"),
        (lambda fs: fs.touch("bkt/d/a", truncate=False, acl="private"), "no fields or precondition"),
        (lambda fs: fs.mkdir("bkt/secrets", acl="private"), "is a directory"),
        (lambda fs: fs.setxattrs("bkt/d/a", ifMetagenerationMatch=1), "no option"),
        (lambda fs: fs.setxattrs("bkt/d/a", cacheControl="no-store"), "fixed_key_metadata"),
        (lambda fs: fs.setxattrs("bkt/d/a", acl="private"), "no option 'acl'"),
        (lambda fs: asyncio.run(fs._setxattrs("bkt/d/a", cache_control="no-store")), "fixed_key_metadata"),
    ],
)
def test_a_safeguard_is_never_dropped(server, fs, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(fs)
    assert not server.requests


@pytest.mark.parametrize("name", ["encryption_key", "token", "endpoint_url", "access"])
def test_a_key_or_identity_cannot_be_assigned(fs, name):
    with pytest.raises(AttributeError, match="make another filesystem"):
        setattr(fs, name, NEW)


def test_a_custom_key_may_have_an_options_name(fs):
    assert fs.setxattrs("bkt/b", metadata={"acl": "mine"}, size="large") == {"acl": "mine", "size": "large"}


@pytest.mark.parametrize(
    "options",
    [
        {"credentials": object()},
        {"client": object()},
        {"service_account_file": "key.json"},
        {"accessToken": "t"},
        {"json_keyfile": "key.json"},
        {"anonymous": True},
        {"scopes": ["read_only"]},
        {"user_project": "payer"},
        {"api_endpoint": "http://127.0.0.1:1"},
        {"client_kwargs": {"endpoint_url": "http://127.0.0.1:1"}},
        {"session_kwargs": {"proxy": "http://127.0.0.1:1"}},
        {"session_kwargs": {"headers": {"X-Goog-Encryption-Key": NEW}}},
        {"client_options": object()},
        {"config_kwargs": {"endpoint_url": "http://127.0.0.1:1"}},
        {"storage_options": {"encryption_key": NEW}},
        {"gcs": {"anon": True}},
        {"csek": NEW},
        {"predefined_acl": "private"},
        {"overwrite": False},
        {"cache_control": "no-store"},
        {"impersonate_service_account": ""},
        {"key_store_path": " "},
        {"requester_pays": '"payer"'},
    ],
    ids=lambda options: next(iter(options)),
)
def test_the_constructor_refuses_what_names_an_identity_a_key_or_an_endpoint(server, options):
    for make in (GCSFileSystem, lambda **options: fsspec.open("gs://bkt/d/a", "wb", **options)):
        with pytest.raises((TypeError, ValueError), match=next(iter(options))) as caught:
            make(**options)
        assert NEW not in str(caught.value)
    assert not server.requests


def test_options_for_each_of_several_protocols_are_accepted(server):
    ours = {"encryption_key": NEW}
    with fsspec.open("gs://bkt/f", "wb", gs=ours, gcs=ours, s3={"key": "theirs"}, storage_options={"timeout": 5}):
        pass
    assert key_of(server, "bkt/f") == NEW


def test_appends_share_a_commit_only_if_one_request_can_stand_for_both():
    def identity(**options):
        return Options.parse({"token": {"refresh_token": "s3cret", "client_id": "a"}, **options}).write_identity

    tuned = identity(token={"client_id": "a", "refresh_token": "s3cret"}, concurrency=2, append_mode="auto")
    assert {identity(), tuned} == {tuned}
    assert "s3cret" not in repr(tuned)
    differences = {
        "token": "other", "access": "read_write", "impersonate_service_account": "a@p.test", "project": "p",
        "endpoint_url": "http://127.0.0.1:1", "requester_pays": "payer", "encryption_key": NEW, "decryption_keys": NEW,
        "key_store_path": "keys.yaml", "temp_prefix": "team/", "timeout": 1, "max_bandwidth": "1M",
    }  # fmt: skip
    assert [name for name, value in differences.items() if identity(**{name: value}) == tuned] == []
