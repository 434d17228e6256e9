"""Every option: who takes it, how its value is checked, and where else it can be set.

The constructor, the methods, the command and each source of configuration all go by this table.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from stitchfs.options import bandwidth, checks, keys, values, writing

ACCESS_SCOPES = ("full_control", "read_write", "read_only")
UNCLOSED = ("discard", "publish")

# The places that take options: the constructor, and the methods by name.
CONSTRUCTOR = "GCSFileSystem"
_FS = {CONSTRUCTOR}
_OPEN = {"open"}
_READS = {"cat", "cat_file", "cat_ranges", "get", "get_file", "open", "open_region"}
_WRITES = {"append", "copy", "cp_file", "merge", "mv", "mv_file", "open", "pipe", "put", "put_file", "touch", "update"}
_BULK = {"copy", "get", "mv", "put"}
_LISTS = {"du", "exists", "expand_path", "find", "glob", "info", "ls", "scan", "walk"}
_MKDIR = {"mkdir"}
# These can overwrite, delete or publish. So can `open`, in a mode that writes.
CHANGING_METHODS = frozenset((_WRITES - _OPEN) | _MKDIR | {"get", "get_file", "restore", "rm", "rm_file"})
_METHODS = _READS | _LISTS | CHANGING_METHODS
_ANYWHERE = _FS | _METHODS


def _as_given(name: str, value: Any) -> Any:
    """For a value that needs no check, or whose meaning depends on the method."""
    return value


def _only_none(value: object) -> bool:
    return value is None


def _none_but_not_blank(value: object) -> bool:
    """An unset shell variable gives blank text. That must be refused, and not turn a safeguard off."""
    return checks.is_none(value) and not checks.is_blank(value)


@dataclass(frozen=True)
class Option:
    places: Collection[str]
    check: Callable[[str, Any], Any] = _as_given
    # Ignoring it could lose or expose data, so even a call that only reads refuses a name that resembles it.
    safeguard: bool = False
    is_left_out: Callable[[Any], bool] = checks.is_none
    variables: tuple[str, ...] = ()
    gcloud: str = ""  # the property of gcloud's configuration
    flag: str = ""  # the command's name for it, where that differs
    alias_of: str = ""
    mistaken_as: tuple[str, ...] = ()  # what other tools call it
    separates_commits: bool = True  # appends share a commit only if their filesystems agree on it
    has_effect: bool = True


_safeguard = partial(Option, safeguard=True)
_never_blank = partial(_safeguard, is_left_out=_none_but_not_blank)
_field = partial(_safeguard, _WRITES, is_left_out=_only_none)
_tuning = partial(Option, separates_commits=False)
_harmless = partial(Option, _ANYWHERE, has_effect=False)
_positive_integer = partial(checks.integer, positive=True)
_timeout = partial(checks.seconds, positive=True)

# What fsspec, gcsfs's users and other libraries pass. Any call accepts these, and nothing else that it does not know.
_HARMLESS = """
    auto_mkdir batchsize buffering cache_options cache_timeout cache_type check_connection chunk_size chunksize
    consistency default_block_size default_cache_type default_fill_cache fast_lro_polling fill_cache finalize_on_close
    listings_expiry_time max_concurrency max_mrd_pool_cache_queue_size max_paths max_prefetch_size mrd_pool_cache_size
    parallel_upload_segment_size parallel_upload_threshold rcu_rapid_write secure_serialize size update_cache
    use_experimental_adaptive_prefetching use_listings_cache
"""

OPTIONS: dict[str, Option] = {
    # Who makes the requests, where they go, and who pays.
    "token": _safeguard(_FS, values.token, is_left_out=_only_none, mistaken_as=("credential", "credentials")),
    "anon": _safeguard(_ANYWHERE, checks.flag, flag="anonymous", mistaken_as=("skip_signature",)),
    "access": _safeguard(_FS, partial(checks.choice, valid=ACCESS_SCOPES), mistaken_as=("read_only", "scopes")),
    "impersonate_service_account": _never_blank(
        _FS, values.accounts, gcloud="auth/impersonate_service_account", mistaken_as=("impersonate",)
    ),
    "endpoint_url": _safeguard(_FS, values.endpoint),
    "project": Option(_FS, values.project, variables=("GCSFS_DEFAULT_PROJECT", "GOOGLE_CLOUD_PROJECT")),
    "requester_pays": _safeguard(_FS, values.payer, flag="billing_project", mistaken_as=("user_project",)),
    # Keys.
    "encryption_key": _never_blank(_FS, keys.encryption_key),
    "decryption_keys": Option(_FS, keys.decryption_keys),
    "key_store_path": _never_blank(_FS, keys.key_store_path, gcloud="storage/key_store_path"),
    # Speed and patience.
    "timeout": Option(_ANYWHERE, _timeout),
    "requests_timeout": Option(_FS, _timeout, alias_of="timeout"),
    "max_bandwidth": Option(_FS, bandwidth.rates, flag="bwlimit"),
    "concurrency": _tuning(_ANYWHERE, _positive_integer),
    "batch_size": _tuning(_ANYWHERE, checks.batch_size),
    "block_size": _tuning(_ANYWHERE, values.block_size),
    # How writes are made. `WriteOptions` carries each writer's own choice of the first three.
    "append_mode": _tuning(_FS | _WRITES, checks.append_mode, variables=("GCS_APPEND_MODE",)),
    "parallel_uploads": _tuning(_FS | _WRITES, values.parallel_uploads),
    "keep_versions": _tuning(_FS | _WRITES, checks.flag, safeguard=True),
    "parallel_upload": _tuning(_FS, values.parallel_uploads, alias_of="parallel_uploads"),
    "flush_interval": _tuning(_FS | _OPEN, checks.seconds),
    "write_behind": _tuning(_FS, checks.seconds),
    "unclosed": _tuning(_FS | _OPEN, partial(checks.choice, valid=UNCLOSED), safeguard=True),
    "temp_prefix": Option(_FS, values.temp_prefix, is_left_out=_only_none),
    # Reading, and the caches.
    "version_aware": _tuning(_FS, checks.flag, safeguard=True),
    "max_decoded_size": _tuning(_FS, _positive_integer),
    "read_cache_block_size_mb": _tuning(_FS, checks.number, variables=("GCS_READ_CACHE_BLOCK_SIZE_MB",)),
    "read_cache_max_size_mb": _tuning(_FS, checks.number, variables=("GCS_READ_CACHE_MAX_SIZE_MB",)),
    "read_cache_max_staleness": _tuning(_FS, checks.seconds, variables=("GCS_READ_CACHE_MAX_STALENESS",)),
    "stat_cache_max_age": _tuning(_FS, checks.seconds, variables=("GCS_STAT_CACHE_MAX_AGE",)),
    "stat_cache_max_entries": _tuning(_FS, checks.integer, variables=("GCS_STAT_CACHE_MAX_ENTRIES",)),
    "cache_dir": _tuning(_FS, values.folder),
    "cache_dir_max_size_mb": _tuning(_FS, checks.number),
    # fsspec's own.
    "asynchronous": Option(_FS, checks.truth),
    "loop": Option(_FS),
    "skip_instance_cache": Option(_FS, checks.truth),
    # The object that a call writes.
    **{name: _field(writing.header_text) for name in writing.FIXED_KEYS},
    "fixed_key_metadata": _field(),
    "metadata": _field(),
    "storage_class": _safeguard(_WRITES, partial(checks.choice, valid=writing.STORAGE_CLASSES)),
    "kms_key_name": _never_blank(_WRITES, keys.kms_key_name),
    "acl": _never_blank(_WRITES | _MKDIR, writing.predefined_acl, mistaken_as=("predefined_acl",)),
    "if_generation_match": _safeguard(
        (_WRITES - {"update"}) | {"rm", "rm_file"}, checks.integer, is_left_out=_only_none
    ),
    "mode": Option((_WRITES - {"append", "merge", "open", "update"}) | _BULK | _MKDIR, is_left_out=_only_none),
    # The bytes that a call reads.
    "generation": _never_blank(_READS | {"copy", "cp_file", "rm_file"}, checks.integer),
    "raw": _safeguard(_READS | _WRITES, checks.truth),
    "start": Option({"cat"}, is_left_out=_only_none),
    "end": Option({"cat"}, is_left_out=_only_none),
    # Open files.
    "autocommit": _safeguard(_OPEN, checks.truth),
    "follow": _safeguard(_FS | _OPEN, checks.truth),
    "cursor": _safeguard(_FS | _OPEN, values.cursor, is_left_out=_only_none),
    **{name: Option(_OPEN, is_left_out=_only_none) for name in ("compression", "encoding", "errors", "newline")},
    # Listings.
    "detail": Option({"glob", "walk"}, checks.truth),
    "withdirs": Option({"glob"}, checks.truth),
    "versions": Option({"glob"}, checks.truth),
    "soft_deleted": _safeguard({"find", "ls"}, checks.truth),
    "max_results": Option({"ls"}, checks.integer),
    "refresh": Option(_METHODS, checks.truth),
    # Many files at once.
    "maxdepth": _safeguard(_BULK | {"du", "expand_path", "find", "glob", "rm", "walk"}),
    "callback": Option(_METHODS, is_left_out=_only_none),
    "client": _safeguard(_BULK, is_left_out=_only_none),
    "gzip": Option({"put"}),
    "ignore_symlinks": _safeguard({"put"}, checks.truth),
    "manifest": Option(_BULK, is_left_out=_only_none),
    "on_error": Option(_BULK | {"find"}),
    "preserve_posix": Option(_BULK, checks.truth),
    "skip_newer": _safeguard(_BULK, checks.truth),
    # Directories and buckets.
    "exist_ok": Option(_MKDIR, checks.truth),
    "default_acl": _never_blank(_MKDIR, writing.predefined_acl),
    "default_location": _tuning(_FS, values.text),
    "location": Option(_MKDIR, values.text),
    "placement": Option(_MKDIR),
    "iam_configuration": Option(_MKDIR),
    "enable_hierarchical_namespace": Option(_MKDIR, checks.truth),
    "enable_object_retention": Option(_MKDIR, checks.truth),
    "enable_versioning": Option(_MKDIR, checks.truth),
    # Accepted, with no effect.
    **{name: _harmless() for name in _HARMLESS.split()},
    "client_kwargs": _harmless(values.http_settings),
    "session_kwargs": _harmless(values.http_settings),
}


@cache
def taken_by(place: str) -> frozenset[str]:
    return frozenset(name for name, option in OPTIONS.items() if place in option.places)


def checked(name: str, value: Any, source: str = "") -> Any:
    """The value in its usual form, or `None` if it was left out. Messages call it `source`, if that is given."""
    option = OPTIONS[name]
    return None if option.is_left_out(value) else option.check(source or name, value)
