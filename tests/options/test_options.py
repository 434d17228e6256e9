"""gcsfs's constructor, and the ways in which a filesystem is copied."""

import copy
import json
import pickle
from datetime import timedelta
from pathlib import Path

import fsspec
import pytest
import zarr
from google.oauth2.credentials import Credentials

from stitchfs import GCSFileSystem
from tests.support import connect, python

OBJECTS = [f"storage.objects.{verb}" for verb in ("create", "delete", "get", "list")]


def test_every_option_of_gcsfs_by_position(server):
    server.put("bkt/a", b"a")
    fs = GCSFileSystem(
        "proj", "read_only", "anon", 2**20, "crc32c", -1, True, False, 30, False, False, {"trust_env": True}, None,
        20, server.url, "EU", True, "readahead",
    )  # fmt: skip

    assert (fs.project, fs.version_aware, fs.requester_pays, fs.on_google) == ("proj", True, False, False)
    assert fs.base == f"{server.url}/storage/v1/"
    with fs.open("bkt/a") as file:
        assert (file.read(), file.blocksize) == (b"a", 2**20)
    with pytest.raises(TypeError, match="twice"):
        GCSFileSystem("proj", project="proj")


@pytest.mark.parametrize(
    "options",
    [
        {"use_listings_cache": False, "listings_expiry_time": 5, "max_paths": 1, "batch_size": -1},
        {"finalize_on_close": True, "mrd_pool_cache_size": 1, "parallel_upload": False, "fast_lro_polling": True},
        {"project": "", "endpoint_url": "", "token": None, "consistency": None, "cache_dir": ""},
        {"project": 1234, "access": "READ_WRITE", "token": " Anon\n", "version_aware": "False", "timeout": "5"},
        {"anon": True, "default_fill_cache": False, "default_cache_type": "first", "auto_mkdir": True},
    ],
)
def test_options_as_other_code_passes_them(server, options):
    fs = connect(**options)
    fs.pipe({"bkt/a": b"a", "bkt/b": b"b"})

    assert fs.cat("bkt/*") == {"bkt/a": b"a", "bkt/b": b"b"}


def test_open_ignores_the_tuning_of_other_filesystems(server, fs):
    server.put("bkt/a", b"a")
    options = {"anon": True, "default_fill_cache": False, "cache_type": "mmap", "cache_options": {}, "size": 1}

    with fs.open("bkt/a", consistency="md5", timeout=5, concurrency=2, max_prefetch_size=1, **options) as file:
        assert file.read() == b"a"


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda fs: connect(append_mode="composed"), ValueError, "rewrite, compose, auto"),
        (lambda fs: connect(timeout=-1), ValueError, "timeout must be more than zero"),
        (lambda fs: connect(token="browser"), ValueError, "application-default login"),
        (lambda fs: connect(token="cache"), ValueError, "application-default login"),
        (lambda fs: fs.pipe("bkt/a", b"", if_generation=1), TypeError, "did you mean 'if_generation_match'"),
        (lambda fs: fs.pipe("bkt/a", b"", fixed_key_metadata={"cacheControl": ""}), TypeError, "'cache_control'"),
        (lambda fs: fs.pipe_file("bkt/a"), TypeError, "bytes-like"),
        (lambda fs: fs.open("bkt/a", "rw"), ValueError, "invalid mode"),
        (lambda fs: setattr(fs, "append_mode", "auto"), AttributeError, "append_mode"),
    ],
)
def test_a_mistake_is_named_before_any_request(server, fs, call, error, message):
    with pytest.raises(error, match=message):
        call(fs)
    assert not server.requests


def test_a_variable_is_a_default_and_a_change_to_it_is_seen(server, monkeypatch):
    assert fsspec.filesystem("gs").append_mode == "rewrite"
    monkeypatch.setenv("GCS_APPEND_MODE", " Compose\r")
    assert fsspec.filesystem("gs").append_mode == "compose"
    assert fsspec.filesystem("gs", append_mode="auto").append_mode == "auto"

    monkeypatch.setenv("GCS_STAT_CACHE_MAX_AGE", "soon")
    with pytest.raises(ValueError, match="GCS_STAT_CACHE_MAX_AGE must be a number"):
        fsspec.filesystem("gs")


def test_fsspecs_own_variables(server, monkeypatch):
    monkeypatch.setenv("FSSPEC_GS_APPEND_MODE", "auto")
    monkeypatch.setenv("FSSPEC_GCS", '{"requester_pays": "payer"}')

    done = python("import fsspec; fs = fsspec.filesystem('gs'); print(fs.append_mode, fs.requester_pays)")
    assert done.stdout.split() == ["auto", "payer"]


@pytest.mark.parametrize(
    "clone",
    [
        lambda fs: pickle.loads(pickle.dumps(fs)),
        copy.deepcopy,
        lambda fs: fsspec.AbstractFileSystem.from_json(fs.to_json()),
    ],
    ids=["pickle", "deepcopy", "json"],
)
def test_a_copy_has_the_same_options_and_identity(server, tmp_path, clone):
    server.put("bkt/a", b"a")
    server.grant("secret", OBJECTS)
    options = {"timeout": timedelta(seconds=9), "cache_dir": tmp_path, "flush_interval": None, "project": None}
    twin = clone(fs := connect(token=Credentials("secret"), **options))

    with twin.open("bkt/a", "ab") as file:
        assert file.flush_interval is None
    assert twin.open_region("bkt/a").data == fs.cat("bkt/a")
    assert list(tmp_path.iterdir())


def test_json_gives_back_the_cached_instance(server):
    fs = GCSFileSystem("proj", token="anon", append_mode="auto")

    assert fsspec.AbstractFileSystem.from_json(fs.to_json()) is fs


def test_a_credentials_object_reaches_another_process_by_pickle_only(server):
    server.put("bkt/a", b"a")
    server.grant("secret", OBJECTS)
    fs = connect(token=Credentials("secret"))

    code = """
        import fsspec, pickle, sys
        try:
            fsspec.AbstractFileSystem.from_json(sys.argv[2])
        except ValueError as error:
            print(error)
        fs = pickle.loads(bytes.fromhex(sys.argv[1]))
        print(fsspec.AbstractFileSystem.from_json(fs.to_json()).cat("bkt/a"))
    """
    refusal, data = python(code, pickle.dumps(fs).hex(), fs.to_json()).stdout.splitlines()
    assert "use pickle" in refusal
    assert data == "b'a'"


@pytest.mark.parametrize("configured", [False, True])
def test_a_credentials_object_survives_zarrs_cloning(server, monkeypatch, configured):
    server.grant("secret", OBJECTS)
    options = {"token": Credentials("secret")}
    if configured:
        monkeypatch.setitem(fsspec.config.conf, "gs", options)
    mapper = (connect() if configured else connect(**options)).get_mapper("bkt/a.zarr")

    zarr.create_array(mapper, shape=2, dtype="i4")[:] = 7
    assert list(zarr.open_array(mapper)[:]) == [7, 7]


def test_credentials_that_print_alike_do_not_share_an_instance(server):
    class Plain(Credentials):
        def __repr__(self):
            return "<credentials>"

    server.put("bkt/a", b"a")
    server.grant("good", OBJECTS)
    server.grant("weak", [])
    good = Plain("good")

    assert GCSFileSystem(token=good) is GCSFileSystem(token=good)
    assert GCSFileSystem(token=good).cat("bkt/a") == b"a"
    with pytest.raises(PermissionError):
        GCSFileSystem(token=Plain("weak")).cat("bkt/a")


@pytest.mark.parametrize("token", ["s3cret", {"refresh_token": "s3cret"}, Credentials("s3cret")], ids=type)
def test_no_secret_is_shown(server, token):
    for fs in (GCSFileSystem(token=token), GCSFileSystem("proj", "read_only", token)):
        shown = [
            fs,
            fs.metrics,
            fs.credentials,
            fs.get_mapper("bkt"),
            fs.to_json(include_password=False),
            vars(fs._store),
        ]
        assert "s3cret" not in repr(shown)
    assert json.loads(connect(token="anon").to_json(include_password=False))["token"] == "anon"


def test_a_credentials_object_is_never_spelt_out_in_json(server):
    assert "s3cret" not in connect(token=Credentials("s3cret")).to_json()


@pytest.mark.parametrize(
    "args", [({"private_key": "s3cret"},), ("proj", {"private_key": "s3cret"}), ("p", "s3cret" * 20)]
)
def test_a_key_in_the_wrong_position_is_not_quoted(args):
    with pytest.raises((TypeError, ValueError)) as caught:
        GCSFileSystem(*args)
    assert "s3cret" not in str(caught.value)


def test_the_identity_can_be_handed_to_other_libraries(server):
    class Renewing(Credentials):
        def refresh(self, request):
            self.token = "fresh"

    login = connect(token=(credentials := Renewing(None)), project="proj").credentials
    login.maybe_refresh()

    assert (login.credentials, login.credentials.token, login.project) == (credentials, "fresh", "proj")
    assert connect(token="bare").credentials.credentials.token == "bare"
    assert connect().credentials.credentials is None
    with pytest.raises(PermissionError, match="missing.json"):
        connect(token=Path("missing.json")).credentials.maybe_refresh()
