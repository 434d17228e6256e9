"""Object bodies: ranges, checksum headers and gzip transcoding."""

import gzip
import re
import zlib
from email.utils import formatdate
from functools import lru_cache

from stitchfs.testing import _edge_cache as edge_cache
from stitchfs.testing import _rules as rules
from stitchfs.testing._content import Content
from stitchfs.testing._encryption import check_customer_key, customer_key
from stitchfs.testing._messages import ApiError, Reply, Request, invalid
from stitchfs.testing._model import Object
from stitchfs.testing._resources import etag
from stitchfs.testing._store import Store

_RANGE = re.compile(r"bytes=(\d{0,19})-(\d{0,19})", re.ASCII)
_SEVERAL_RANGES = re.compile(r"bytes=\d*-\d*(\s*,\s*\d*-\d*)+", re.ASCII)
_ACCEPTS_GZIP = re.compile(r"\bgzip\b(?!\s*;\s*q=0(\.0*)?\s*(,|$))")


def download(store: Store, request: Request) -> Reply:
    if "softDeleted" in request.query and request.flag("softDeleted"):
        raise invalid("A soft-deleted object cannot be downloaded.")
    obj, caching = find_media(store, request)
    tag = etag(obj)
    rules.check_preconditions(request.query, obj)
    rules.check_etag(request.headers, tag)
    return media_reply(request, obj, tag, caching)


def find_media(store: Store, request: Request) -> tuple[Object, dict[str, str]]:
    """The object that a download is served from, which may be stale, and the headers about caching."""
    bucket = store.enter(request, "objects.get", request.name)
    if cached := edge_cache.look_up(store, request):
        return cached.obj, {"Cache-Control": cached.cache_control, "Age": str(int(store.now() - cached.stored))}
    obj = bucket.find(request.name, request.number("generation"))
    return obj, {"Cache-Control": edge_cache.admit(store, request, obj)}


def media_reply(request: Request, obj: Object, tag: str, caching: dict[str, str]) -> Reply:
    check_customer_key(obj, customer_key(request.headers))
    size = obj.content.size
    headers = {
        "Content-Type": "application/octet-stream",
        **{header: obj.fields[key] for key, header in rules.HEADER_FIELDS.items() if key in obj.fields},
        **caching,
        "ETag": tag,
        "Last-Modified": _http_date(int(obj.created)),
        "x-goog-generation": str(obj.generation),
        "x-goog-metageneration": str(obj.metageneration),
        "x-goog-storage-class": obj.storage_class,
        "x-goog-stored-content-length": str(size),
        "x-goog-stored-content-encoding": obj.fields.get("contentEncoding", "identity"),
    }
    if _is_transcoded(request, obj):
        del headers["Content-Encoding"]
        headers |= checksum_header(obj, obj.md5)
        headers["x-guploader-response-body-transformations"] = "gunzipped"
        return Reply(200, gunzip(obj.content), headers, chunked=True)

    headers["Accept-Ranges"] = "bytes"
    span = _span(request.headers.get("range", ""), size)
    if span is None:
        headers |= checksum_header(obj, obj.md5)
        return Reply(200, obj.content, headers)
    start, end = span
    headers["Content-Range"] = f"bytes {start}-{max(end - 1, 0)}/{size}"
    if end - start == size:
        headers |= checksum_header(obj, None)
    return Reply(206, obj.content.slice(start, end), headers)


def checksum_header(obj: Object, md5: str | None) -> dict[str, str]:
    """Under a key, nothing promises this header."""
    return {} if obj.has_own_key else {"x-goog-hash": hashes(obj.content, md5)}


def hashes(content: Content, md5: str | None) -> str:
    return f"crc32c={content.crc32c_base64()}" + (f",md5={md5}" if md5 else "")


def gunzip(content: Content) -> Content:
    try:
        return Content([gzip.decompress(content.read())])
    except (OSError, EOFError, zlib.error):
        raise invalid("The content is marked as gzip, but cannot be decompressed.") from None


@lru_cache(maxsize=1024)
def _http_date(seconds: int) -> str:
    return formatdate(seconds, usegmt=True)


def _is_transcoded(request: Request, obj: Object) -> bool:
    if obj.fields.get("contentEncoding") != "gzip" or "no-transform" in obj.fields.get("cacheControl", ""):
        return False
    accepts_gzip = _ACCEPTS_GZIP.search(request.headers.get("accept-encoding", ""))
    return not accepts_gzip or obj.fields.get("contentType") == "application/gzip"


def _span(header: str, size: int) -> tuple[int, int] | None:
    """The start and exclusive end that a Range header asks for. A malformed one is ignored."""
    match = _RANGE.fullmatch(header)
    if not match:
        if _SEVERAL_RANGES.fullmatch(header):
            raise ApiError(501, "notImplemented", "Multiple ranges are not supported.")
        return None
    first, last = (int(group) if group else None for group in match.groups())
    if first is None:
        if last is None:
            return None
        if last > 0:
            return max(size - last, 0), size
    elif last is not None and last < first:
        return None
    elif first < size:
        return first, size if last is None else min(last + 1, size)
    message = "Request range not satisfiable"
    raise ApiError(416, "requestedRangeNotSatisfiable", message, {"Content-Range": f"bytes */{size}"})
