"""The settings of one filesystem: arguments first, then the environment, then defaults."""

from __future__ import annotations

import json
import os
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from stitchfs.options import bandwidth, checks, keys, table, values
from stitchfs.options.checks import AppendMode

USUAL_JOBS = 256
ParallelUploads = bool | Literal["always"]


@dataclass(frozen=True)
class _Unprinted:
    """A value that holds secrets."""

    value: Hashable = field(repr=False)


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

    @property
    def write_identity(self) -> Hashable:
        """Equal for two filesystems whose appends may share a commit, as one's requests can stand for the other's.

        It covers the options alone. What they lead to, such as a key file's contents, can differ.
        """
        chosen = {name: getattr(self, name) for name in _FIELDS if table.OPTIONS[name].separates_commits}
        if isinstance(self.token, Mapping):
            chosen["token"] = json.dumps(dict(self.token), sort_keys=True, default=repr)
        return _Unprinted(tuple(chosen.values()))

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Options:
        """Read the constructor's options. `unknown.review` sees to any other names."""
        taken = table.taken_by(table.CONSTRUCTOR)
        checked = {name: table.checked(name, value) for name, value in given.items() if name in taken}
        chosen = {name: value for name, value in checked.items() if value is not None}
        for name, option in table.OPTIONS.items():
            if option.alias_of and name in chosen:
                chosen.setdefault(option.alias_of, chosen[name])
            for variable in option.variables:
                if name not in chosen and (text := _variable(variable)):
                    chosen[name] = option.check(variable, text)
        if "flush_interval" in given and not checks.is_blank(given["flush_interval"]):
            chosen["flush_interval"] = checked["flush_interval"]  # where `None` is not the default
        if chosen.get("anon"):
            chosen["token"] = "anon"
        if rate := chosen.get("max_bandwidth", cls.max_bandwidth).down:
            # A small object arrives whole before a limit can slow it, so fewer are asked for at once.
            chosen.setdefault("batch_size", min(max(int(rate) // 2**17, 8), USUAL_JOBS))
        if (emulator := _variable("STORAGE_EMULATOR_HOST")) not in ("", "default"):
            chosen.setdefault("endpoint_url", values.endpoint("STORAGE_EMULATOR_HOST", emulator, scheme="http"))
            chosen.setdefault("token", "anon")
        return cls(**{name: chosen[name] for name in _FIELDS if name in chosen})


_FIELDS = [each.name for each in fields(Options) if each.name in table.OPTIONS]


def _variable(name: str) -> str:
    return checks.unquoted(os.environ.get(name, ""))
