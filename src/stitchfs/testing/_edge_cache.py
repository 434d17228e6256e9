"""The cache in front of public objects, which nothing invalidates."""

import re
from dataclasses import replace

from stitchfs.testing import _acls as acls
from stitchfs.testing._messages import Request
from stitchfs.testing._model import CachedObject, Object
from stitchfs.testing._store import Store

_LARGEST = 10 * 2**20
_DEFAULT_SECONDS = 3600
_FORBIDS_CACHING = re.compile(r"\b(?:private|no-cache|no-store)\b", re.IGNORECASE)
_MAX_AGE = re.compile(r"\bmax-age=(\d{1,19})", re.IGNORECASE | re.ASCII)


def look_up(store: Store, request: Request) -> CachedObject | None:
    """The copy that answers a download. The request's own Cache-Control has no say."""
    cached = store.edge_cache.get((request.bucket, request.name))
    return cached if cached and store.now() < cached.expires and not request.number("generation") else None


def admit(store: Store, request: Request, obj: Object) -> str:
    """Keep a copy of an object that is being downloaded, if the service would. Returns its Cache-Control."""
    own: str | None = obj.fields.get("cacheControl")
    if not _is_shared(store, obj):
        return own or "private, max-age=0"
    control = own or f"public, max-age={_DEFAULT_SECONDS}"
    if obj.content.size <= _LARGEST and not request.number("generation") and not _FORBIDS_CACHING.search(control):
        now, stated = store.now(), _MAX_AGE.search(control)
        expires = now + (int(stated[1]) if stated else _DEFAULT_SECONDS)
        store.edge_cache[obj.bucket.name, obj.name] = CachedObject(replace(obj), control, now, expires)
    return control


def _is_shared(store: Store, obj: Object) -> bool:
    public = store.access.is_public(obj.name) or acls.is_public(obj)
    return public and not obj.has_own_key and not obj.bucket.option("billing", "requesterPays")
