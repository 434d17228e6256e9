"""The fsspec adapter. It parses arguments and delegates; each module holds one group of methods."""

from fsspec import FSMap

from stitchfs.filesystem.asynchronous import AsyncMethods
from stitchfs.filesystem.compatibility import CompatibilityMethods


class GCSFileSystem(AsyncMethods, CompatibilityMethods):
    """Google Cloud Storage as an fsspec filesystem.

    Making one sends no request. The options most often wanted are below; `docs/configuration.md` has all.

    token: `None` for the default credentials, `"anon"`, a key file's path, a dict, a google-auth
        `Credentials` object or an access token.
    append_mode: `"rewrite"` (the default), `"compose"`, `"auto"` or `"group"`. Also `GCS_APPEND_MODE`.
    requester_pays: the project to bill, or `True` for `project`.
    timeout: the longest time without progress, retries included, in seconds (60).
    endpoint_url: another server than Google's. Also `STORAGE_EMULATOR_HOST`.
    """

    __module__ = "stitchfs"  # pickles and JSON name the class by it


def GCSMap(root: str, gcs: GCSFileSystem | None = None, check: bool = False, create: bool = False) -> FSMap:
    """gcsfs's spelling of `gcs.get_mapper(root)`. Without `gcs`, the filesystem made last is used."""
    return (gcs or GCSFileSystem.current()).get_mapper(root, check=check, create=create)
