"""What programs written for gcsfs do beyond fsspec's interface."""

import asyncio
import io
import pickle

import pytest

from stitchfs import GCSFileSystem
from stitchfs.ops.write.upload import ONE_REQUEST_SIZE
from tests.support import connect


@pytest.mark.parametrize("mode", ["wb", "w", "xb"])
def test_an_empty_file_whose_name_ends_in_a_slash_is_a_marker(server, fs, mode):
    with fs.open("bkt/d/", mode) as file:
        file.write(b"" if "b" in mode else "")
        assert server.names("bkt") == []

    assert server.names("bkt") == ["d/"]
    assert fs.ls("bkt/d") == []
    fs.open("bkt/d/", "wb").close()
    with pytest.raises(FileExistsError):
        fs.open("bkt/d/", "xb").close()


def test_a_marker_takes_no_bytes(server, fs):
    file = fs.open("bkt/d/", "wb")
    with pytest.raises(IsADirectoryError, match="gs://bkt/d/"):
        file.write(b"lost")
    file.close()

    for path, mode in [("bkt/d/", "ab"), ("bkt/d/", "w+b"), ("bkt/d/", "rb"), ("bkt/", "wb")]:
        with pytest.raises(IsADirectoryError):
            fs.open(path, mode)
    assert server.names("bkt") == []


def test_a_marker_waits_for_its_transaction(server, fs):
    with pytest.raises(KeyError), fs.transaction:
        fs.open("bkt/dropped/", "wb").close()
        raise KeyError
    with fs.transaction:
        fs.open("bkt/kept/", "wb").close()

    assert server.names("bkt") == ["kept/"]


@pytest.mark.parametrize("mode", ["wb", "w+b"])
def test_a_forced_flush_publishes(server, fs, mode):
    with fs.open("bkt/a", mode) as file:
        file.write(b"a")
        file.flush(force=True)
        assert server.get("bkt/a") == b"a"


@pytest.mark.parametrize("mode", ["wb", "xb"])
def test_a_new_files_fields_can_be_assigned_until_its_upload_begins(server, fs, mode):
    with fs.open("bkt/a", mode, metadata={"old": "1"}, cache_control="no-store") as file:
        file.write(b"a")
        file.metadata, file.content_type = {"new": "2"}, "text/csv"
        assert (file.metadata, file.content_type) == ({"new": "2"}, "text/csv")
        file.sync()
        with pytest.raises(io.UnsupportedOperation, match="pass them to open"):
            file.metadata = {"late": "3"}
        file.write(b"b")

    info = fs.info("bkt/a")
    assert (info["metadata"], info["contentType"], info["cacheControl"]) == ({"new": "2"}, "text/csv", "no-store")
    assert server.get("bkt/a") == b"ab"


def test_fields_cannot_be_assigned_once_a_stream_has_begun(fs):
    with fs.open("bkt/a", "wb") as file:
        file.write(bytes(ONE_REQUEST_SIZE + 1))
        with pytest.raises(io.UnsupportedOperation):
            file.content_type = "text/csv"


def test_version_aware_can_be_assigned(server):
    server.create_bucket("old", versioning={"enabled": True})
    first = server.put("old/a", b"first")["generation"]
    server.put("old/a", b"second")
    fs = GCSFileSystem("project", "read_only", "anon", None, None, None, None, None, 30)
    assert not fs.exists(f"old/a#{first}")

    fs.version_aware = True

    for each in (fs, pickle.loads(pickle.dumps(fs)), GCSFileSystem.from_json(fs.to_json())):
        assert (each.cat(f"old/a#{first}"), each.project) == (b"first", "project")
    assert fs.metrics["requests"] > 1


def test_requester_pays_can_be_assigned(server, fs):
    server.put("bkt/a", b"a")
    payers = []
    for fs.requester_pays in ("payer", "false"):
        fs.cat_file("bkt/a")
        payers.append(server.requests[-1].query.get("userProject"))

    assert payers == ["payer", None]
    with pytest.raises(TypeError, match="requester_pays"):
        fs.requester_pays = ["payer"]


def test_the_session_can_be_opened_and_closed(server):
    async def main():
        fs = GCSFileSystem(asynchronous=True)
        session = await fs._set_session()
        await fs._pipe_file("bkt/a", b"a")
        await session.close()
        assert fs.session.closed

        fs._session = None
        assert not fs.session.closed
        GCSFileSystem.close_session(fs.loop, fs._session, fs.asynchronous)
        assert fs.session.closed
        return await fs._cat_file("bkt/a")

    assert asyncio.run(main()) == b"a"


def test_a_subclass_that_wraps_gcsfs_requests_still_works(server):
    class Logged(GCSFileSystem):
        async def _call(self, method, path, *args, **kwargs):
            return await super()._call(method, path, *args, **kwargs)

    Logged().pipe("bkt/a", b"a")
    assert server.get("bkt/a") == b"a"


def test_refresh_goes_past_the_stat_cache(server):
    fs = connect(stat_cache_max_age=600)
    server.put("bkt/a", b"1")
    fs.info("bkt/a")

    server.put("bkt/a", b"22")
    assert [fs.info("bkt/a", refresh=refresh)["size"] for refresh in (False, True)] == [1, 2]
    server.put("bkt/a", b"333")
    assert fs.ls("bkt/a", detail=True, refresh=True)[0]["size"] == 3
    server.delete("bkt/a")
    assert not fs.exists("bkt/a", refresh=True)


def test_max_results_ends_a_listing_early(server, fs):
    for name in ["", *(f"{number:02}" for number in range(60))]:
        server.put(f"bkt/d/{name}", b"")
    server.page_size = 2

    assert fs.ls("bkt/d", max_results=3) == ["bkt/d/00", "bkt/d/01", "bkt/d/02"]
    assert len(server.requests) < 10
    assert len(fs.ls("bkt/d", max_results=100)) == len(fs.ls("bkt/d", max_results=None)) == 60


def test_a_move_to_a_generation_is_refused_before_any_request(server):
    with pytest.raises(ValueError, match="generation"):
        connect(version_aware=True).mv_file("bkt/a", "bkt/b#1700000000000000")
    assert server.requests == []


def test_another_universe_is_googles_too(server, fs, monkeypatch):
    assert (fs.on_google, fs.batch_url_base) == (False, f"{server.url}/batch/storage/v1")
    monkeypatch.delenv("STORAGE_EMULATOR_HOST")
    monkeypatch.setenv("GOOGLE_CLOUD_UNIVERSE_DOMAIN", "universe.invalid")

    assert GCSFileSystem(token="anon").on_google  # which sends no request
