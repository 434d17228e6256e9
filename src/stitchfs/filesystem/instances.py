"""Making fsspec's instance cache and its cloning through JSON safe for our options."""

from __future__ import annotations

import os
import weakref
from collections.abc import Mapping
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Any, TypeVar

from stitchfs.filesystem.inherited import Cached
from stitchfs.gcs import gcloud
from stitchfs.old_pickles import _handle_for  # noqa: F401
from stitchfs.options import checks, table
from stitchfs.settings import with_configured

_FileSystem = TypeVar("_FileSystem")
_HANDLE_PREFIX = "credentials-object:"
# The variables that decide what a filesystem does.
ENVIRONMENT = (
    *(variable for option in table.OPTIONS.values() for variable in option.variables),
    *gcloud.VARIABLES.values(),
    "CLOUDSDK_ACTIVE_CONFIG_NAME",
    "CLOUDSDK_CONFIG",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "GOOGLE_CLOUD_UNIVERSE_DOMAIN",
    "STORAGE_EMULATOR_HOST",
)


class CredentialsHandle(str):
    """A Credentials object, as text that names it within this process.

    fsspec tells instances apart by the text of their options, and zarr clones them through JSON.
    This survives both without spelling out a secret. Pickled, it is a dict of that text and the object itself.
    """

    credentials: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, ({str(self): self.credentials},)


_handles: weakref.WeakValueDictionary[str | int, CredentialsHandle] = weakref.WeakValueDictionary()


def _handle_of(credentials: Any, text: str | None = None) -> CredentialsHandle:
    if (handle := _handles.get(text or id(credentials))) is None:
        handle = CredentialsHandle(text or _HANDLE_PREFIX + os.urandom(16).hex())
        handle.credentials = credentials
        _handles[str(handle)] = _handles[id(credentials)] = handle
    return handle


def _as_handle(token: Any) -> Any:
    if type(token) is str and token.startswith(_HANDLE_PREFIX):
        if (handle := _handles.get(token)) is None:
            raise ValueError("A Credentials object does not travel between processes as JSON: use pickle")
        return handle
    if type(token) is dict and len(token) == 1 and str(text := next(iter(token))).startswith(_HANDLE_PREFIX):
        return _handle_of(token[text], text)
    return _handle_of(token) if hasattr(token, "refresh") else token


def as_json(option: Any) -> Any:
    option = checks.plain(option)
    if isinstance(option, Decimal | Fraction):
        return float(option)
    if isinstance(option, timedelta):
        return option.total_seconds()
    if isinstance(option, os.PathLike):
        return os.fspath(option)
    return dict(option) if isinstance(option, Mapping) else option


class Instances(Cached):
    def __call__(cls: type[_FileSystem], *args: Any, **options: Any) -> _FileSystem:
        # What is configured becomes an argument, so a pickle takes its key and identity to a worker that lacks them.
        options = with_configured(options)
        for name in options.keys() & {"asynchronous", "skip_instance_cache"}:  # fsspec reads these itself
            options[name] = checks.truth(name, options[name])
        if options.get("cursor") is not None:  # from `fsspec.open`. fsspec would keep an instance for each one
            options["skip_instance_cache"] = True
        if "token" in options:
            options["token"] = _as_handle(options["token"])
        made: _FileSystem = Cached.__call__(cls, *map(_as_handle, args), **options)
        return made

    @property
    def _environment(cls) -> tuple[str | None, ...]:
        """Part of the cache's key, so that a changed variable is not answered with an old instance."""
        return tuple(map(os.environ.get, ENVIRONMENT))
