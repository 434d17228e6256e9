"""What is released must keep working, so a name joins these lists only on purpose, and never leaves."""

import asyncio
import io
import logging

import pytest
from fsspec.asyn import AsyncFileSystem

import stitchfs
import stitchfs.testing
from stitchfs.filesystem.instances import ENVIRONMENT
from stitchfs.options import table


def names(text):
    return set(text.split())


def added(thing, base=object):
    return {name for name in set(dir(thing)) - set(dir(base)) if not name.startswith("_")}


@pytest.mark.parametrize(
    ("module", "expected"),
    [
        (
            stitchfs,
            """ChecksumError ConflictError GCSFileSystem GCSMap LogHandler ObjectChangedError RandomAccessFile
            ReadOnlyRegion Refused UnknownOutcomeError UpdatableFile WritableFile __version__ replace_gcsfs""",
        ),
        (stitchfs.testing, "Emulator Fault"),
    ],
    ids=["stitchfs", "testing"],
)
def test_exports(module, expected):
    assert set(module.__all__) == names(expected)
    assert all(hasattr(module, name) for name in module.__all__)


def test_every_error_is_an_oserror():
    assert all(issubclass(getattr(stitchfs, name), OSError) for name in stitchfs.__all__ if name.endswith("Error"))


def test_the_filesystem(fs):
    assert added(fs, AsyncFileSystem(asynchronous=True)) == names("""
        append append_mode base buckets credentials getxattr make_bucket_requester_pays merge metrics mv_file on_google
        open_region project requester_pays setxattrs split_path sweep url version_aware
        drain restore scan update batch_url_base close_session session
    """)
    assert added(fs.session) == names("close closed")
    assert added(fs.credentials) == names("credentials maybe_refresh project")
    assert stitchfs.GCSFileSystem.protocol == ("gs", "gcs", "stitchfs")


def test_the_coroutines(fs):
    ours = {
        name
        for name in set(dir(fs)) - set(dir(AsyncFileSystem))
        if asyncio.iscoroutinefunction(getattr(type(fs), name, None))
        if hasattr(fs, name[1:]) or name == "_set_session"  # the others are private
    }
    assert ours == names("""
        _append _getxattr _make_bucket_requester_pays _merge _mv _open_region _rmdir _setxattrs _sweep _touch
        _drain _update
        _restore _set_session
    """)


EVERY_FILE = "blocksize bucket content_type details fs full_name generation info key loc metadata mode name path url"


@pytest.mark.parametrize(
    ("mode", "kind", "expected"),
    [
        ("rb", "RandomAccessFile", "cache cursor peek read_at size"),
        ("wb", "WritableFile", "autocommit commit discard flush_interval sync"),
        ("r+b", "UpdatableFile", "autocommit commit discard peek size sync"),
    ],
)
def test_the_files(server, fs, mode, kind, expected):
    server.put("bkt/a", b"a")

    with fs.open("bkt/a", mode) as file:
        assert type(file) is getattr(stitchfs, kind)
        assert added(file, io.BufferedIOBase) == names(EVERY_FILE) | names(expected)


def test_a_region(server, fs):
    server.put("bkt/a", b"a")

    assert added(fs.open_region("bkt/a")) == names("close closed data local_path path")


def test_the_log_handler():
    assert added(stitchfs.LogHandler, logging.Handler) == {"dropped"}


def test_the_metrics(fs):
    assert added(fs.metrics) == names("counters latency reset")
    assert set(fs.metrics.counters) == names("""
        appends_by_compose appends_by_native appends_by_rewrite
        block_cache_hits block_cache_misses bytes_received bytes_sent conflicts
        hedges region_cache_hits region_cache_misses requests retries stat_cache_hits stat_cache_misses
    """)


def test_the_local_server(server):
    assert added(server) == names("""
        advance bandwidth before clear_faults create_bucket delete environ get grant inject latency md5 names
        notifications page_size put requests reset revoke start stat stop url write_interval
    """)
    assert added(stitchfs.testing.Fault("cut")) == names(
        "after kind message name op probability reason seconds skip status times"
    )


def test_the_options():
    effective = names("""
        cursor follow
        access anon append_mode asynchronous batch_size block_size cache_dir concurrency default_location endpoint_url
        decryption_keys encryption_key cache_dir_max_size_mb impersonate_service_account key_store_path
        max_bandwidth write_behind
        flush_interval keep_versions loop max_decoded_size parallel_upload parallel_uploads project
        read_cache_block_size_mb read_cache_max_size_mb read_cache_max_staleness requester_pays requests_timeout
        skip_instance_cache stat_cache_max_age stat_cache_max_entries temp_prefix timeout token unclosed version_aware
    """)
    ignored = names("""
        auto_mkdir cache_options cache_timeout cache_type check_connection consistency default_block_size
        default_cache_type default_fill_cache fast_lro_polling finalize_on_close listings_expiry_time
        max_mrd_pool_cache_queue_size max_paths mrd_pool_cache_size parallel_upload_segment_size
        parallel_upload_threshold rcu_rapid_write secure_serialize session_kwargs use_listings_cache
    """)
    taken = table.taken_by(table.CONSTRUCTOR)
    assert {name for name in taken if table.OPTIONS[name].has_effect} == effective
    assert ignored <= taken


def test_the_options_of_a_write():
    assert table.taken_by("append") - table.taken_by("restore") == names("""
        acl append_mode cache_control content_disposition content_encoding content_language content_type custom_time
        fixed_key_metadata if_generation_match keep_versions kms_key_name metadata parallel_uploads raw storage_class
    """)


def test_the_variables():
    assert set(ENVIRONMENT) == names("""
        CLOUDSDK_ACTIVE_CONFIG_NAME CLOUDSDK_CONFIG
        CLOUDSDK_AUTH_ACCESS_TOKEN CLOUDSDK_AUTH_ACCESS_TOKEN_FILE CLOUDSDK_AUTH_CREDENTIAL_FILE_OVERRIDE
        CLOUDSDK_AUTH_IMPERSONATE_SERVICE_ACCOUNT CLOUDSDK_STORAGE_KEY_STORE_PATH
        GCSFS_DEFAULT_PROJECT GCS_APPEND_MODE GCS_READ_CACHE_BLOCK_SIZE_MB GCS_READ_CACHE_MAX_SIZE_MB
        GCS_READ_CACHE_MAX_STALENESS GCS_STAT_CACHE_MAX_AGE GCS_STAT_CACHE_MAX_ENTRIES GOOGLE_APPLICATION_CREDENTIALS
        GOOGLE_CLOUD_PROJECT GOOGLE_CLOUD_UNIVERSE_DOMAIN STORAGE_EMULATOR_HOST
    """)
