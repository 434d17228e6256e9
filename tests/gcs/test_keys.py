"""Customer-supplied encryption keys, through the filesystem."""

import asyncio
import base64
import logging
import pickle
import traceback

import fsspec
import pytest

from stitchfs import ChecksumError, GCSFileSystem, UnknownOutcomeError
from stitchfs.testing import Fault
from tests.keys import KMS, NEW, OLD, OTHER, key_of, sha256, shows_a_key
from tests.network import Reply, serve
from tests.support import MiB, connect, noise, ops, temporaries

LARGE = noise(17 * MiB)
VARIABLE = "CLOUDSDK_STORAGE_KEY_STORE_PATH"

pytestmark = pytest.mark.usefixtures("server")


def put(path, data, key):
    connect(encryption_key=key).pipe_file(path, data)


def stream(fs, path, data, mode="wb", **options):
    with fs.open(path, mode, **options) as file:
        file.write(data)


def region(fs, path):
    with fs.open_region(path) as opened:
        return bytes(opened.data)


def read(fs, path):
    with fs.open(path) as file:
        return file.read()


@pytest.fixture
def keyed():
    return connect(encryption_key=NEW, decryption_keys=[OLD], speed=50)


class TestWriting:
    @pytest.mark.parametrize("write", [GCSFileSystem.pipe_file, stream])
    @pytest.mark.parametrize(
        ("data", "parallel", "op"),
        [(b"", True, "upload"), (LARGE, True, "compose"), (LARGE, False, "upload_chunk")],
        ids=["small", "parts", "session"],
    )
    def test_every_route_stores_only_under_the_key(self, server, write, data, parallel, op, caplog):
        only = {"googleManagedEncryptionEnforcementConfig": {"restrictionMode": "FullyRestricted"}}
        server.create_bucket("strict", encryption=only)
        write(connect(encryption_key=NEW, parallel_uploads=parallel), "strict/f", data)
        assert op in ops(server)
        assert (server.names("strict"), key_of(server, "strict/f")) == (["f"], NEW)
        assert server.get("strict/f") == data
        assert not caplog.records  # so it was verified too

    def test_a_folders_marker_has_the_key(self, server, keyed):
        keyed.mkdir("bkt/d")
        assert key_of(server, "bkt/d/") == NEW

    def test_a_kms_name_is_the_default_and_a_calls_own_key_wins(self, server, keyed):
        put("bkt/a", b"a", KMS)
        keyed.pipe_file("bkt/b", LARGE, kms_key_name=KMS)
        assert key_of(server, "bkt/a") == key_of(server, "bkt/b") == KMS

    @pytest.mark.parametrize("mode", ["rewrite", "compose", "auto", "group", "r+b"])
    @pytest.mark.parametrize(
        ("before", "default", "after"),
        [(NEW, NEW, NEW), (OLD, None, OLD), (OLD, NEW, NEW), (None, NEW, NEW), (KMS, NEW, NEW), (None, None, None)],
        ids=["same", "kept", "rotated", "plain", "kms", "stays plain"],
    )
    def test_an_append_or_update_takes_the_default_key_or_keeps_the_objects(self, server, mode, before, default, after):
        put("bkt/log", b"one ", before)
        fs = connect(encryption_key=default, decryption_keys=[OLD])
        if mode == "r+b":
            with fs.open("bkt/log", mode) as file:
                file.seek(4)
                file.write(b"two")
        else:
            fs.append("bkt/log", b"two", append_mode=mode)
        assert (server.get("bkt/log"), key_of(server, "bkt/log")) == (b"one two", after)
        assert ("compose" in ops(server)) == (mode in ("compose", "group") and before == after)
        assert not temporaries(server)

    def test_appends_under_different_keys_share_no_commit(self, server, tmp_path):
        for key in (OLD, NEW):
            (tmp_path / "keys.yaml").write_text(f"encryption_key: {key}\ndecryption_keys: [{OLD}]")
            fs = connect(key_store_path=tmp_path / "keys.yaml", write_behind=3600)
            stream(fs, "bkt/log", b"line ", "ab")
        fs.drain()
        assert (server.get("bkt/log"), key_of(server, "bkt/log")) == (b"line line ", NEW)

    @pytest.mark.parametrize("default", [OLD, None])
    def test_a_merge_keeps_the_key_of_its_sources(self, server, default):
        put("bkt/a", b"a", OLD)
        connect(encryption_key=default, decryption_keys=OLD).merge("bkt/all", ["bkt/a"] * 40)
        assert (server.get("bkt/all"), key_of(server, "bkt/all")) == (b"a" * 40, OLD)

    @pytest.mark.parametrize("sources", [["bkt/plain", "bkt/old"], ["bkt/old", "bkt/plain"]])
    def test_a_merge_of_mixed_keys_is_refused(self, server, sources):
        put("bkt/old", b"a", OLD)
        put("bkt/plain", b"b", None)
        with pytest.raises(OSError, match="must all have the same customer-supplied key"):
            connect(decryption_keys=OLD).merge("bkt/all", sources)
        assert server.names("bkt") == ["old", "plain"]

    @pytest.mark.parametrize("data", [b"x", LARGE], ids=["small", "large"])
    @pytest.mark.parametrize("mode", ["wb", "xb", "ab"])
    def test_a_zonal_bucket_refuses_a_key(self, server, keyed, mode, data):
        server.create_bucket("zonal", locationType="zone")
        with pytest.raises(OSError, match="zonal"):
            stream(keyed, "zonal/f", data, mode)
        assert server.names("zonal") == []

    @pytest.mark.parametrize(
        ("key", "finalized"), [(NEW, False), (NEW, True), (KMS, False)], ids=["open", "finalised", "kms"]
    )
    def test_a_zonal_append_never_goes_without_the_key(self, server, key, finalized):
        server.create_bucket("zonal", locationType="zone")
        server.put("zonal/log", b"plain", finalized=finalized)
        with pytest.raises(OSError, match="zonal bucket"):
            connect(encryption_key=key).append("zonal/log", b"secret")
        assert server.get("zonal/log") == b"plain"

    def test_a_finalised_zonal_object_takes_a_kms_key_and_then_more_appends(self, server):
        server.create_bucket("zonal", locationType="zone")
        server.put("zonal/log", b"0")
        with connect(encryption_key=KMS).open("zonal/log", "ab") as file:
            for data in (b"1", b"2"):
                file.write(data)
                file.sync()
        connect(encryption_key=KMS).append("zonal/log", b"3")
        assert (server.get("zonal/log"), key_of(server, "zonal/log")) == (b"0123", KMS)


class TestLostReplies:
    @pytest.mark.parametrize(("mode", "op"), [("rewrite", "upload"), ("compose", "compose")])
    def test_an_append_under_a_key_lands_once(self, server, keyed, mode, op):
        put("bkt/log", b"one ", NEW)
        server.inject(Fault("drop_reply", op=op))
        keyed.append("bkt/log", b"two", append_mode=mode)
        assert any(request.fault for request in server.requests)
        assert server.get("bkt/log") == b"one two"

    def test_a_rename_is_recognised_by_its_hidden_checksum(self, server):
        put("bkt/a", b"secret", OLD)
        server.inject(Fault("drop_reply", op="move"))
        server.before("move", lambda: server.advance(3600), skip=1)  # the service forgets the first request
        connect(decryption_keys=OLD, speed=50).mv_file("bkt/a", "bkt/b")
        assert [request.status for request in server.requests if request.op == "move"][-1] == 403
        assert (server.names("bkt"), key_of(server, "bkt/b")) == (["b"], OLD)

    def test_the_same_bytes_without_the_key_are_not_taken_for_the_write(self, server, keyed):
        server.put("bkt/a", b"secret")
        server.inject(Fault("status", op="upload", status=503))
        server.inject(Fault("status", op="upload", status=403))
        with pytest.raises(UnknownOutcomeError):
            keyed.pipe_file("bkt/a", b"secret")
        assert key_of(server, "bkt/a") is None


class TestReading:
    @pytest.mark.parametrize("how", [GCSFileSystem.cat_file, read, region])
    @pytest.mark.parametrize("cached", [False, True])
    def test_a_bucket_may_mix_keys_and_plain_objects(self, how, cached):
        objects = {"bkt/old": OLD, "bkt/plain": None, "bkt/new": NEW, "bkt/kms": KMS}
        for path, key in objects.items():
            put(path, path.encode(), key)
        put("bkt/large", LARGE, OLD)
        put("bkt/empty", b"", OLD)
        fs = connect(encryption_key=NEW, decryption_keys=f"{OTHER},{OLD}", read_cache_max_size_mb=64 * cached)
        assert [how(fs, path) for path in objects] == [path.encode() for path in objects]
        assert how(fs, "bkt/large") == LARGE
        assert how(fs, "bkt/empty") == b""
        assert asyncio.run(fs._cat_file("bkt/old", 4, 6)) == b"ol"

    def test_a_key_is_looked_up_once_for_objects_that_share_it(self, server, keyed):
        for name in "abc":
            put(f"bkt/{name}", b"data", OLD)
        for name in "abc":
            keyed.cat_file(f"bkt/{name}")
        assert [request.status for request in server.requests].count(400) == 1

    def test_without_keys_nothing_is_added_to_a_request(self, server, fs):
        fs.pipe_file("bkt/a", b"a")
        fs.cp_file("bkt/a", "bkt/b")
        fs.cat_file("bkt/b")
        assert ops(server) == ["upload", "rewrite", "download"]
        assert not [name for request in server.requests for name in request.headers if "encryption" in name.lower()]

    def test_a_name_may_change_its_key(self, keyed):
        for key in (NEW, None, OLD, NEW):
            put("bkt/a", str(key).encode(), key)
            assert "crc32c" in keyed.info("bkt/a")
            put("bkt/b", str(key).encode(), key)
            assert keyed.cat_file("bkt/b") == str(key).encode()

    def test_a_read_under_a_key_is_verified(self, server, keyed):
        put("bkt/a", b"secret", OLD)
        server.inject(Fault("flip", op="download", times=None))
        with pytest.raises(ChecksumError):
            keyed.cat_file("bkt/a")

    def test_following_an_object_under_a_key(self, keyed):
        put("bkt/log", b"one ", OLD)
        with keyed.open("bkt/log", follow=True) as file:
            assert file.read() == b"one "
            keyed.append("bkt/log", b"two")
            assert file.read() == b"two"

    @pytest.mark.parametrize(("key", "problem"), [(None, "no key was given"), (OTHER, "were given are wrong")])
    @pytest.mark.parametrize(
        "use",
        [
            GCSFileSystem.cat_file,
            read,
            region,
            lambda fs, path: fs.append(path, b"more"),
            lambda fs, path: fs.open(path, "r+b"),
            lambda fs, path: fs.cp_file(path, "bkt/b"),
            lambda fs, path: fs.merge("bkt/b", [path]),
        ],
    )
    def test_a_missing_or_wrong_key_says_which(self, server, key, problem, use):
        put("bkt/a", b"secret", OLD)
        with pytest.raises(PermissionError, match=problem) as caught:
            use(connect(encryption_key=key), "bkt/a")
        assert sha256(OLD) in str(caught.value)
        assert caught.value.filename == "gs://bkt/a"
        assert (server.names("bkt"), server.get("bkt/a")) == (["a"], b"secret")

    @pytest.mark.parametrize("key", [None, OTHER])
    def test_metadata_needs_no_key(self, server, key):
        put("bkt/a", b"secret", OLD)
        fs = connect(decryption_keys=key)
        fs.setxattrs("bkt/a", colour="red")
        fs.mv_file("bkt/a", "bkt/b")
        assert fs.info("bkt/b")["customerEncryption"]["keySha256"] == sha256(OLD)
        fs.rm("bkt/b")
        assert server.names("bkt") == []


class TestCopying:
    @pytest.mark.parametrize("method", ["cp_file", "copy", "mv_file", "mv"])
    @pytest.mark.parametrize("target", ["bkt/b", "far/b"])
    @pytest.mark.parametrize(
        ("before", "default", "after"),
        [(OLD, None, OLD), (OLD, NEW, NEW), (None, NEW, NEW), (OLD, KMS, KMS), (None, None, None)],
        ids=["kept", "rotated", "plain", "kms", "stays plain"],
    )
    def test_a_copy_never_drops_encryption(self, server, method, target, before, default, after, caplog):
        server.create_bucket("far", location="EU")
        put("bkt/a", b"secret", before)
        getattr(connect(encryption_key=default, decryption_keys=[OLD]), method)("bkt/a", target)
        assert (server.get(target), key_of(server, target)) == (b"secret", after)
        assert ("a" in server.names("bkt")) == method.startswith("c")
        assert not caplog.records

    def test_a_move_is_atomic_if_the_key_stays(self, server, keyed):
        put("bkt/d/a", b"secret", NEW)
        keyed.mv("bkt/d", "bkt/e", recursive=True)
        assert "move" in ops(server)
        assert "rewrite" not in ops(server)

    def test_moving_a_real_folder_applies_the_key(self, server, keyed):
        server.create_bucket("hns", hierarchicalNamespace={"enabled": True})
        server.put("hns/d/a", b"secret")
        keyed.mv("hns/d", "hns/e", recursive=True)
        assert (server.names("hns"), key_of(server, "hns/e/a")) == (["e/a"], NEW)

    def test_a_copy_onto_itself_rotates_the_key(self, server, keyed):
        connect(encryption_key=OLD).pipe_file("bkt/a", b"secret", metadata={"k": "v"})
        keyed.copy("bkt/a", "bkt/a")
        assert (key_of(server, "bkt/a"), keyed.info("bkt/a")["metadata"]) == (NEW, {"k": "v"})


class TestSecrecy:
    def test_no_key_reaches_a_log_repr_or_error(self, server, keyed, caplog):
        caplog.set_level(logging.DEBUG)
        put("bkt/a", b"secret", OTHER)
        with keyed.open("bkt/b", "wb") as writer, pytest.raises(PermissionError) as caught:
            keyed.cat_file("bkt/a")
        with keyed.open("bkt/b") as reader:
            shown = [keyed, writer, reader, keyed.info("bkt/b"), keyed._store.options, vars(keyed._store.client.keys)]
        text = repr(shown) + caplog.text + "".join(traceback.format_exception(caught.value))
        assert "upload 'gs://bkt/b'" in text
        assert not shows_a_key(text + keyed.url("bkt/b") + keyed.to_json(include_password=False))

    def test_a_proxys_page_that_quotes_the_key_is_redacted(self):
        def echo(request):
            return Reply(403, "".join(f"{name}: {value}\n" for name, value in request.headers.items()).encode())

        with serve(echo) as url, pytest.raises(PermissionError, match=r"(?i)encryption-key: \[hidden\]") as caught:
            connect(endpoint_url=url, encryption_key=NEW).cat_file("bkt/a")
        assert not shows_a_key(str(caught.value))

    def test_a_key_follows_no_redirect(self, server):
        with serve(lambda request: Reply(307, b"Moved", {"Location": server.url + request.path})) as url:
            fs = connect(endpoint_url=url, encryption_key=NEW)
            with pytest.raises(ConnectionError, match="redirect"):
                fs.cat_file("bkt/a")
        assert not server.requests

    def test_cache_dir_never_holds_an_object_with_a_key(self, tmp_path):
        put("bkt/a", b"secret", OLD)
        put("bkt/plain", b"public", None)
        fs = connect(decryption_keys=OLD, cache_dir=tmp_path)
        assert (region(fs, "bkt/a"), region(fs, "bkt/plain")) == (b"secret", b"public")
        assert fs.cat("bkt/a") == fs.open("bkt/a").read() == b"secret"
        assert b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()) == b"public"
        for read in (region, lambda fs, path: fs.open(path), lambda fs, path: fs.cat(path)):
            with pytest.raises(PermissionError):
                read(connect(cache_dir=tmp_path), "bkt/a")

    def test_json_without_passwords_cannot_make_a_filesystem_that_writes_plainly(self, keyed):
        with pytest.raises(ValueError, match="encryption_key"):
            fsspec.AbstractFileSystem.from_json(keyed.to_json(include_password=False))


class TestGivingKeys:
    @pytest.mark.parametrize("given", [f" {NEW}\r\n", NEW.encode(), base64.b64decode(NEW)], ids=["text", "b64", "raw"])
    def test_a_key_survives_pickle_and_json_in_every_form(self, server, given):
        put("bkt/old", b"old", OLD)
        fs = GCSFileSystem(encryption_key=given, decryption_keys=base64.b64decode(OLD))
        for twin in (pickle.loads(pickle.dumps(fs)), fsspec.AbstractFileSystem.from_json(fs.to_json())):
            twin.cp_file("bkt/old", "bkt/new")
            assert key_of(server, "bkt/new") == NEW
        assert GCSFileSystem(encryption_key=OLD) is not GCSFileSystem(encryption_key=NEW)

    @pytest.mark.parametrize(
        "options",
        [
            {"encryption_key": ""},
            {"encryption_key": NEW[:-2]},
            {"encryption_key": f"{NEW},{OLD}"},
            {"encryption_key": [NEW]},
            {"encryption_key": NEW + "é"},
            {"decryption_keys": [OLD, NEW[1:]]},
            {"key_store_path": NEW},
            {"encrypton_key": NEW},
        ],
        ids=range(8),
    )
    def test_a_bad_key_is_refused_and_not_shown(self, options):
        with pytest.raises((ValueError, TypeError), match=next(iter(options))) as caught:
            connect(**options)
        assert not shows_a_key("".join(traceback.format_exception(caught.value)))

    def test_a_key_for_one_call_is_refused(self, server, fs, keyed):
        with pytest.raises(TypeError, match="encryption_key"):
            fs.pipe_file("bkt/a", b"secret", encryption_key=NEW)
        assert not server.requests
        keyed.pipe_file("bkt/a", b"secret", encryption_key=NEW)  # as libraries repeat their storage_options

    @pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
    def test_gclouds_key_file(self, server, tmp_path, monkeypatch, encoding):
        text = f"# keys\r\nencryption_key: {NEW}\r\n\r\ndecryption_keys:\r\n- '{OLD}'\r\n- {KMS}\r\n-\r\n"
        (tmp_path / "keys.yaml").write_bytes(text.encode(encoding))
        put("bkt/a", b"secret", OLD)
        monkeypatch.setenv(VARIABLE, str(tmp_path / "keys.yaml"))
        connect(encryption_key=OTHER).cp_file("bkt/a", "bkt/b")
        pickled = pickle.dumps(connect())
        monkeypatch.delenv(VARIABLE)
        pickle.loads(pickled).cp_file("bkt/a", "bkt/c")
        assert (key_of(server, "bkt/b"), key_of(server, "bkt/c")) == (OTHER, NEW)
        assert not shows_a_key(pickled.decode("latin-1"))

    @pytest.mark.parametrize(
        "text",
        [None, "", NEW, f"encrypton_key: {NEW}", f"encryption_key: '{NEW}", f"encryption_key: {NEW[:-3]}"],
        ids=["absent", "empty", "bare", "misspelt", "broken", "short"],
    )
    def test_a_bad_key_file_is_named_and_not_quoted(self, tmp_path, text):
        if text is not None:
            (tmp_path / "keys.yaml").write_text(text)
        with pytest.raises(ValueError, match=r"keys\.yaml") as caught:
            connect(key_store_path=tmp_path / "keys.yaml")
        assert not shows_a_key("".join(traceback.format_exception(caught.value)) + repr(caught.value.__context__))
