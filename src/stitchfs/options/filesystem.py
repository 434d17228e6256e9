"""The settings of one filesystem: arguments first, then the environment, then defaults."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from stitchfs import paths
from stitchfs.options import bandwidth, checks, keys
from stitchfs.options.checks import AppendMode

ACCESS_SCOPES = ("full_control", "read_write", "read_only")
USUAL_JOBS = 256
UNCLOSED = ("discard", "publish")
TOKEN_METHODS = ("anon", "cloud", "google_default")

# Options that code written for gcsfs passes, and that have nothing to govern here.
_IGNORED = frozenset({
    "auto_mkdir", "cache_options", "cache_timeout", "cache_type", "check_connection", "consistency",
    "default_block_size", "default_cache_type", "default_fill_cache", "fast_lro_polling", "finalize_on_close",
    "listings_expiry_time", "max_mrd_pool_cache_queue_size", "max_paths", "mrd_pool_cache_size",
    "parallel_upload_segment_size", "parallel_upload_threshold", "rcu_rapid_write", "secure_serialize",
    "session_kwargs", "use_listings_cache",
})  # fmt: skip
ParallelUploads = bool | Literal["always"]

_ALIASES = {"requests_timeout": "timeout", "parallel_upload": "parallel_uploads"}
_VARIABLES = {
    "project": "GCSFS_DEFAULT_PROJECT",
    "impersonate_service_account": "CLOUDSDK_AUTH_IMPERSONATE_SERVICE_ACCOUNT",
    "key_store_path": keys.KEY_STORE_VARIABLE,
    "append_mode": "GCS_APPEND_MODE",
    "read_cache_block_size_mb": "GCS_READ_CACHE_BLOCK_SIZE_MB",
    "read_cache_max_size_mb": "GCS_READ_CACHE_MAX_SIZE_MB",
    "read_cache_max_staleness": "GCS_READ_CACHE_MAX_STALENESS",
    "stat_cache_max_age": "GCS_STAT_CACHE_MAX_AGE",
    "stat_cache_max_entries": "GCS_STAT_CACHE_MAX_ENTRIES",
}
# The variables that stand in for options.
ENVIRONMENT = (
    *_VARIABLES.values(),
    "STORAGE_EMULATOR_HOST",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "GOOGLE_CLOUD_PROJECT",
    "GOOGLE_CLOUD_UNIVERSE_DOMAIN",
)


@dataclass(frozen=True)
class Options:
    project: str | None = None
    access: str = "full_control"
    token: Any = field(default=None, repr=False)
    endpoint_url: str | None = None
    requester_pays: bool | str = False
    default_location: str | None = None
    version_aware: bool = False
    timeout: float = 60.0
    concurrency: int = 16
    batch_size: int | None = None
    block_size: int = 5 * 2**20
    append_mode: AppendMode = AppendMode.REWRITE
    flush_interval: float | Literal["by mode"] | None = "by mode"
    write_behind: float = 0
    after_pending: bool = True  # ours: false only for the requests that publish what `write_behind` holds
    parallel_uploads: ParallelUploads = True
    keep_versions: bool = False
    temp_prefix: str = ""
    max_decoded_size: int = 2**30
    read_cache_block_size_mb: float = 64
    read_cache_max_size_mb: float = 0
    read_cache_max_staleness: float = 0
    stat_cache_max_age: float = 0
    stat_cache_max_entries: int = 1024
    cache_dir: str | None = None
    cache_dir_max_size_mb: float = 0
    impersonate_service_account: tuple[str, ...] = ()
    unclosed: str = "publish"
    encryption_key: keys.Encryption = None
    decryption_keys: tuple[keys.CustomerKey, ...] = ()
    key_store_path: str | None = None
    max_bandwidth: bandwidth.Rates = bandwidth.UNLIMITED

    @property
    def jobs(self) -> int:
        """How many objects to work on at once."""
        return self.batch_size or USUAL_JOBS

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Options:
        """Read the names in `NAMES`. The caller sees to any others."""
        chosen = {name: value for name, value in given.items() if name in NAMES and not _is_left_out(name, value)}
        for alias, name in _ALIASES.items():
            if alias in chosen:
                chosen.setdefault(name, chosen[alias])

        values = {name: check(name, chosen[name]) for name, check in _CHECKS.items() if name in chosen}
        for name, variable in _VARIABLES.items():
            if name not in values and (text := os.environ.get(variable, "").strip()):
                values[name] = _CHECKS[name](variable, text)
        if (interval := given.get("flush_interval", "")) != "" and checks.is_none(interval):
            values["flush_interval"] = None
        if checks.flag("anon", chosen.get("anon", False)):
            values["token"] = "anon"  # also over a token, which fsspec's configuration may have supplied
        if rate := values.get("max_bandwidth", cls.max_bandwidth).down:
            # A small object arrives whole before a limit can slow it, so fewer are asked for at once.
            values.setdefault("batch_size", min(max(int(rate) // 2**17, 8), USUAL_JOBS))
        emulator = os.environ.get("STORAGE_EMULATOR_HOST", "").strip()
        if emulator not in ("", "default"):
            values.setdefault("endpoint_url", _endpoint("STORAGE_EMULATOR_HOST", emulator, scheme="http"))
            values.setdefault("token", "anon")
        return cls(**values)


def _is_left_out(name: str, value: object) -> bool:
    # An empty token must not become another identity, nor an empty key no key. `none` is a fair name for a folder.
    return value is None if name in ("token", "encryption_key", "temp_prefix") else checks.is_none(value)


def _text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be text; got {checks.shown(value)}")
    return value.strip()


def _project(name: str, value: object) -> str:
    """An id, or a number."""
    return str(value) if type(checks.plain(value)) is int else _text(name, value)


def _endpoint(name: str, value: object, scheme: str = "https") -> str:
    url = _text(name, value).rstrip("/").removesuffix("/storage/v1")
    url = url if "://" in url else f"{scheme}://{url}"
    if not url.lower().startswith(("http://", "https://")) or not url.isascii() or len(url.split()) > 1:
        raise ValueError(f"{name} must be an http or https address; got {value!r}")
    return url


def _token(name: str, value: object) -> object:
    if isinstance(value, os.PathLike | Mapping) or hasattr(value, "refresh"):
        return value
    if not isinstance(value, str):
        raise TypeError(f"{name} must be text, a path, a dict or a Credentials object")
    method = value.strip().lower()
    if method in ("cache", "browser"):
        raise ValueError(
            f"token={method!r} is not supported: run `gcloud auth application-default login` and leave `token` out"
        )
    return method if method in TOKEN_METHODS else value.strip()


def _accounts(name: str, value: Any) -> tuple[str, ...]:
    """A delegation chain, in gcloud's order: the account that makes the requests comes last."""
    given = value.split(",") if isinstance(value, str) else value
    chain = tuple(str(account).strip() for account in (given if isinstance(given, Iterable) else [given]))
    if not all(re.fullmatch(r"[\w.+-]+@[\w.-]+|\d+", account, re.ASCII) for account in chain):
        raise ValueError(f"{name} must be a service account's address, or several with commas between them")
    return chain


def _payer(name: str, value: object) -> bool | str:
    return checks.flag(name, value) if checks.is_flag(value) else _project(name, value)


def check_parallel_uploads(name: str, value: object) -> ParallelUploads:
    chosen = checks.choice(name, str(value), ("true", "false", "always", "1", "0"))
    return "always" if chosen == "always" else checks.flag(name, chosen)


def _temp_prefix(name: str, value: object) -> str:
    prefix = _text(name, value)
    if "://" in prefix or len(prefix.encode()) > 900:
        raise ValueError(f"{name} must be a prefix inside the bucket, of at most 900 bytes, like 'team/'")
    return paths.checked("bucket", prefix).as_directory().key


_positive_integer = partial(checks.integer, positive=True)

_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "project": _project,
    "access": partial(checks.choice, valid=ACCESS_SCOPES),
    "token": _token,
    "impersonate_service_account": _accounts,
    "encryption_key": keys.encryption_key,
    "decryption_keys": keys.decryption_keys,
    "key_store_path": keys.key_store_path,
    "endpoint_url": _endpoint,
    "requester_pays": _payer,
    "default_location": _text,
    "version_aware": checks.flag,
    "timeout": partial(checks.seconds, positive=True),
    "concurrency": _positive_integer,
    "batch_size": checks.batch_size,
    "max_bandwidth": bandwidth.rates,
    "block_size": checks.integer,
    "append_mode": checks.append_mode,
    "flush_interval": checks.seconds,
    "write_behind": checks.seconds,
    "parallel_uploads": check_parallel_uploads,
    "keep_versions": checks.flag,
    "temp_prefix": _temp_prefix,
    "max_decoded_size": _positive_integer,
    "read_cache_block_size_mb": checks.number,
    "read_cache_max_size_mb": checks.number,
    "read_cache_max_staleness": checks.seconds,
    "stat_cache_max_age": checks.seconds,
    "stat_cache_max_entries": checks.integer,
    "cache_dir": lambda _, value: os.path.abspath(os.path.expanduser(value)),
    "cache_dir_max_size_mb": checks.number,
    "unclosed": partial(checks.choice, valid=UNCLOSED),
}
EFFECTIVE = frozenset({*_CHECKS, *_ALIASES, "anon", "asynchronous", "loop", "skip_instance_cache"})
NAMES = EFFECTIVE | _IGNORED
