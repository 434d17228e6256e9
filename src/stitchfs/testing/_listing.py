"""Paged listing of objects."""

import base64
import heapq
import json
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from email.utils import formatdate
from itertools import groupby, islice

from stitchfs.testing._glob import compile_glob
from stitchfs.testing._messages import Json, Reply, Request, invalid, json_reply
from stitchfs.testing._model import Bucket, Object
from stitchfs.testing._resources import acl_viewer, hide_checksums, render
from stitchfs.testing._restore import open_soft_deleted
from stitchfs.testing._store import Store

_MAX_PAGE = 1000
# Entries are ordered by name and then generation. A prefix comes after any object of the same name.
_PREFIX_RANK = 1 << 63
_Position = tuple[str, int]


@dataclass
class Query:
    prefix: str = ""
    delimiter: str = ""
    start: str = ""
    end: str = ""
    glob: re.Pattern[str] | None = None
    versions: bool = False
    trailing_delimiter: bool = False
    folders: bool = False
    soft_deleted: bool = False


@dataclass
class Page:
    objects: list[Object]
    prefixes: list[str]
    token: str | None


def list_objects(store: Store, request: Request) -> Reply:
    query = _read_query(request)
    bucket = store.enter(request, "objects.list", query.prefix)
    if query.soft_deleted:
        open_soft_deleted(store, bucket)
    limit = page_limit(store, request.number("maxResults"))
    page = read_page(bucket, query, request.query.get("pageToken"), limit)
    wanted = None if request.fields is None or "*" in request.fields else request.fields
    items: list[Json] = []
    if wanted is None or "items" in wanted:
        items = render(page.objects, request.origin, wanted["items"] if wanted else None, acl_viewer(request))
        for obj, item in zip(page.objects, items, strict=True):
            if obj.has_own_key:
                hide_checksums(item)
    document = {
        "kind": "storage#objects",
        "nextPageToken": page.token,
        "prefixes": page.prefixes,
        "items": items,
    }
    reply = json_reply({key: value for key, value in document.items() if value and key in (wanted or document)})
    # Clients judge the objects' ages by it. Other replies keep the real time, since a client times its own requests by
    # those, and no real clock jumps in the middle of a call as `advance` can.
    reply.headers["Date"] = formatdate(store.now(), usegmt=True)
    return reply


def page_limit(store: Store, requested: int | None) -> int:
    return min(requested or _MAX_PAGE, store.settings.page_size, _MAX_PAGE)


def read_page(bucket: Bucket, query: Query, token: str | None, limit: int) -> Page:
    entries = list(islice(_entries(bucket, query, decode_token(token)), limit + 1))
    next_token = None
    if len(entries) > limit:
        entries.pop()
        last = entries[-1]
        next_token = encode_token((last, _PREFIX_RANK) if isinstance(last, str) else (last.name, last.generation))
    objects = [entry for entry in entries if not isinstance(entry, str)]
    return Page(objects, [entry for entry in entries if isinstance(entry, str)], next_token)


def encode_token(position: _Position) -> str:
    return base64.b64encode(json.dumps(position).encode()).decode()


def decode_token(token: str | None) -> _Position:
    try:
        name, rank = json.loads(base64.b64decode(token, validate=True)) if token else ("", 0)
        return str(name), int(rank)
    except (ValueError, TypeError):
        raise invalid("Invalid page token.") from None


def _read_query(request: Request) -> Query:
    get = request.query.get
    glob = get("matchGlob")
    query = Query(
        prefix=get("prefix", ""),
        delimiter=get("delimiter", ""),
        start=get("startOffset", ""),
        end=get("endOffset", ""),
        glob=compile_glob(glob) if glob else None,
        versions=request.flag("versions"),
        trailing_delimiter=request.flag("includeTrailingDelimiter"),
        folders=request.flag("includeFoldersAsPrefixes"),
        soft_deleted=request.flag("softDeleted"),
    )
    if query.glob and query.delimiter not in ("", "/"):
        raise invalid("With matchGlob, the delimiter must be '/' or absent.")
    if query.folders and query.delimiter != "/":
        raise invalid("includeFoldersAsPrefixes needs the delimiter '/'.")
    if query.soft_deleted and query.versions:
        raise invalid("softDeleted and versions cannot both be true.")
    return query


def _entries(bucket: Bucket, query: Query, after: _Position) -> Iterator[Object | str]:
    """Yield objects and prefixes in order, jumping over all that lies under each prefix."""
    prefix, delimiter, glob, end = query.prefix, query.delimiter, query.glob, query.end
    after_name, after_rank = after
    versions = bucket.soft_deleted.versions if query.soft_deleted else bucket.versions if query.versions else None
    cursor: str | None = max(prefix, query.start, after_name)
    while cursor is not None:
        names, cursor = _names(bucket, query, cursor), None
        for name in names:
            if not name.startswith(prefix) or (end and name >= end):
                return
            cut = name.find(delimiter, len(prefix)) if delimiter else -1
            rolled_up = name[: cut + len(delimiter)] if cut >= 0 else None
            is_item = rolled_up is None or (query.trailing_delimiter and rolled_up == name)
            if is_item and (glob is None or glob.fullmatch(name)):
                for obj in versions(name) if versions else (bucket.live.get(name),):
                    if obj and (name != after_name or (versions and obj.generation > after_rank)):
                        yield obj
            if rolled_up is not None:
                if (rolled_up, _PREFIX_RANK) > after and (glob is None or glob.fullmatch(rolled_up)):
                    yield rolled_up
                cursor = _first_name_past(rolled_up)
                break


def _names(bucket: Bucket, query: Query, start: str) -> Iterator[str]:
    if query.soft_deleted:
        return bucket.soft_deleted.names.starting_at(start)
    live = bucket.live_names.starting_at(start)
    others = []
    if query.versions and bucket.noncurrent:
        others.append(bucket.noncurrent_names.starting_at(start))
    if query.folders and bucket.folders:
        others.append(bucket.folder_names.starting_at(start))
    if query.folders and bucket.managed_folders:
        others.append(bucket.managed_folder_names.starting_at(start))
    return (name for name, _ in groupby(heapq.merge(live, *others))) if others else live


def _first_name_past(prefix: str) -> str | None:
    stem = prefix.rstrip(chr(sys.maxunicode))
    return stem[:-1] + chr(ord(stem[-1]) + 1) if stem else None
