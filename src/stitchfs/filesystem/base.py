"""Construction, paths, and the options that every method shares."""

from __future__ import annotations

import asyncio
import os
import sys
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack

from fsspec.asyn import get_loop
from fsspec.implementations.local import make_path_posix
from fsspec.spec import AbstractFileSystem
from fsspec.utils import stringify_path

from stitchfs import paths
from stitchfs.filesystem import empty_directories, keywords
from stitchfs.filesystem.instances import CredentialsHandle, Instances, as_json
from stitchfs.filesystem.transactions import Transactional
from stitchfs.gcs.client import Client
from stitchfs.metrics import Metrics
from stitchfs.ops.store import Store
from stitchfs.options import Options, WriteOptions, checks, table, unknown
from stitchfs.options.filesystem import USUAL_JOBS
from stitchfs.options.keys import CustomerKey
from stitchfs.options.values import TOKEN_METHODS
from stitchfs.paths import ObjectPath, PathLike
from stitchfs.runtime.tasks import block_on
from stitchfs.transfer.backends.base import Location
from stitchfs.transfer.backends.cloud import Cloud
from stitchfs.transfer.backends.local import check_local

# gcsfs's positional arguments, in its order.
_POSITIONAL = (
    "project", "access", "token", "block_size", "consistency", "cache_timeout", "secure_serialize",
    "check_connection", "requests_timeout", "requester_pays", "asynchronous", "session_kwargs", "loop",
    "timeout", "endpoint_url", "default_location", "version_aware", "cache_type",
)  # fmt: skip


class Base(Transactional, metaclass=Instances):
    protocol = paths.PROTOCOLS
    mirror_sync_methods = False  # `operations` makes both kinds of method
    _extra_tokenize_attributes = ("_environment",)

    def __init__(self, *args: Any, **named: Unpack[keywords.Constructor]) -> None:
        if len(args) > len(_POSITIONAL) or named.keys() & _POSITIONAL[: len(args)]:
            raise TypeError("GCSFileSystem got too many arguments, or one of them twice")
        options: dict[str, Any] = {**dict(zip(_POSITIONAL, args, strict=False)), **named}
        for warning in unknown.review(options, table.CONSTRUCTOR):
            warnings.warn(warning, stacklevel=4)
        if isinstance(token := options.get("token"), CredentialsHandle):
            options["token"] = token.credentials
        self._store = Store(Options.parse(options))
        self._empty_directories = empty_directories.at(self._store.options.endpoint_url)
        self._loop = options.get("loop")
        self.asynchronous = bool(options.get("asynchronous"))
        self.batch_size = self._store.options.batch_size
        AbstractFileSystem.__init__(self)  # the async base would start an event loop, which we do not need

    if not TYPE_CHECKING:  # a checker would take this to allow any attribute

        def __setattr__(self, name, value):
            """An assigned key or identity would be ignored. A subclass's constructor may use such names for itself."""
            option = table.OPTIONS.get(name)
            is_fixed = option and option.safeguard and not hasattr(type(self), name)
            if is_fixed and table.CONSTRUCTOR in option.places and "storage_options" in vars(self):
                raise AttributeError(f"{name} cannot be assigned: make another filesystem with {name}=")
            super().__setattr__(name, value)

    @property
    def loop(self) -> asyncio.AbstractEventLoop | None:
        return self._loop or (None if self.asynchronous else get_loop())

    @property
    def fsid(self) -> str:
        endpoint = self._store.options.endpoint_url
        return f"gcs:{endpoint}" if endpoint else "gcs"

    @property
    def version_aware(self) -> bool:
        return self._store.options.version_aware

    @version_aware.setter
    def version_aware(self, value: bool) -> None:
        self._change("version_aware", value)

    @property
    def requester_pays(self) -> bool | str:
        return self._store.options.requester_pays

    @requester_pays.setter
    def requester_pays(self, value: bool | str) -> None:
        self._change("requester_pays", value)

    @property
    def append_mode(self) -> keywords.AppendModeName:
        return self._store.options.append_mode.value

    @property
    def metrics(self) -> Metrics:
        return self._store.client.metrics

    @property
    def project(self) -> str | None:
        return self._prepared_client().project

    @property
    def base(self) -> str:
        return f"{self._prepared_client().url}/storage/v1/"

    @property
    def batch_url_base(self) -> str:
        return f"{self._prepared_client().url}/batch/storage/v1"

    @property
    def on_google(self) -> bool:
        return self._prepared_client().endpoint.is_google

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(each) for each in path]
        return paths.strip_scheme(path).rstrip("/")

    @staticmethod
    def _get_kwargs_from_urls(path: str) -> dict[str, Any]:
        _, generation = paths.split_generation(path)
        return {"version_aware": True} if (generation or 0) >= paths.SMALLEST_GENERATION else {}

    def split_path(self, path: PathLike) -> tuple[str, str, str | None]:
        """Bucket, key, and generation (only if `version_aware`)."""
        parsed = self._store.parse(path)
        return parsed.bucket, parsed.key, None if parsed.generation is None else str(parsed.generation)

    @classmethod
    def _split_path(cls, path: PathLike, version_aware: bool = False) -> tuple[str, str, str | None]:
        """`split_path` without a filesystem. It is private to gcsfs, but DVC calls it."""
        bucket, _, key = paths.strip_scheme(path).partition("/")
        key, generation = paths.split_generation(key) if version_aware else (key, None)
        return bucket, key, None if generation is None else str(generation)

    def invalidate_cache(self, path: PathLike | None = None) -> None:
        """Drop what the opt-in caches hold about a path and all under it, or about everything."""
        parsed = self._store.parse(path or "")
        self._store.forget(parsed)
        self._store.forget(parsed.as_directory())

    def to_dict(self, *, include_password: bool = True) -> dict[str, Any]:
        """As fsspec's, for every value that an option can have. The passwords here are `token` and the keys."""
        options = self._store.options

        def saved(name: str, value: Any) -> Any:
            if name == "encryption_key" and isinstance(key := options.encryption_key, CustomerKey):
                return key.secret if include_password else "[hidden]"  # `None` would make a copy that writes plainly
            if name == "decryption_keys":
                return [each.secret for each in options.decryption_keys] if include_password else None
            secret = name == "token" and options.token not in TOKEN_METHODS
            return None if name in ("loop", "session_kwargs") or (secret and not include_password) else as_json(value)

        return {
            "cls": f"{type(self).__module__}:{type(self).__name__}",
            "protocol": paths.PROTOCOLS[0],
            "args": [saved(name, value) for name, value in zip(_POSITIONAL, self.storage_args, strict=False)],
            **{name: saved(name, value) for name, value in self.storage_options.items()},
        }

    def _prepared_client(self) -> Client:
        block_on(self._store.client.prepare())
        return self._store.client

    def _store_for(self, method: str, given: Any, *, writing: bool = False) -> Store:
        """Check one call's options and tidy them in place. Returns the store with its timeout and concurrency."""
        if not given:
            return self._store
        taken, strict = table.taken_by(method), writing or method in table.CHANGING_METHODS
        others = {name: given.pop(name) for name in list(given) if name not in taken}
        others = {name: value for name, value in others.items() if not self._was_made_with(name, value)}
        for warning in unknown.review(others, method, strict=strict):
            warnings.warn(warning, stacklevel=_callers_level())
        given.update({name: table.checked(name, value) for name, value in given.items()})
        if strict and given.get("anon") and self._store.options.token != "anon":
            raise TypeError(f"{method}() cannot change the identity: pass anon= to GCSFileSystem()")
        return self._store.tuned(given.get("timeout"), given.get("concurrency"))

    def _change(self, name: str, value: object) -> None:
        """Assign an option, also for the copies that pickles and JSON make."""
        self._store.change(replace(self._store.options, **{name: getattr(Options.parse({name: value}), name)}))
        self.storage_options = {
            **dict(zip(_POSITIONAL, self.storage_args, strict=False)),
            **self.storage_options,
            name: value,
        }
        self.storage_args = ()

    def _was_made_with(self, name: str, value: Any) -> bool:
        """Some libraries hand their `storage_options` to every call as well."""
        own = self.storage_options.get(name)
        return value is getattr(own, "credentials", own) or (type(value) is type(own) and (value == own) is True)

    def _chosen_jobs(self, given: Mapping[str, Any]) -> int | None:
        chosen = given.get("batch_size") or self.batch_size
        return checks.batch_size("batch_size", chosen) if chosen else None

    def _jobs(self, given: Mapping[str, Any]) -> int:
        return self._chosen_jobs(given) or USUAL_JOBS

    def _file(self, path: PathLike, generation: Any = None) -> ObjectPath:
        return self._store.parse(path, generation).as_file()

    def _write_options(self, given: Mapping[str, Any], mode: str = "overwrite") -> WriteOptions:
        options = WriteOptions.parse(self._store.options, given)
        if checks.choice("mode", mode, ("overwrite", "create")) == "overwrite":
            return options
        if options.if_generation_match:
            raise ValueError("A file that must be new cannot also match a generation")
        return replace(options, if_generation_match=0)


def _callers_level() -> int:
    """The `stacklevel` of the nearest code that is not ours."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith("stitchfs."):
        frame, level = frame.f_back, level + 1
    return level


def in_bucket(store: Store, *names: PathLike) -> list[Location]:
    cloud = Cloud(store)
    return [Location(cloud, paths.strip_scheme(name)) for name in names]


def local_path(path: PathLike, *, is_source: bool = False) -> str:
    name = stringify_path(path).removeprefix("file://").removeprefix("local://")
    check_local(name, is_source=is_source)
    return str(make_path_posix(name))


def is_list(path: Any) -> bool:
    """Any collection or iterator counts. An array of no dimensions is one value."""
    return isinstance(path, Iterable) and not isinstance(path, str | os.PathLike) and getattr(path, "ndim", 1) != 0


def as_list(path: Any) -> list[Any]:
    return [checks.plain(each) for each in (path if is_list(path) else [path])]
