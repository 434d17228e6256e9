"""Object calls that move no object data."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate

from stitchfs.gcs.json.api import Api, Attempts, Call, Json, once, parse_json
from stitchfs.gcs.resources import Destination, ObjectInfo, bucket_route, escape, object_route
from stitchfs.http.payload import Payload
from stitchfs.paths import ObjectPath

MAX_COMPOSE_SOURCES = 32

# A call is silent while it copies between locations or classes. This keeps that well short of a stall.
_BYTES_PER_REWRITE = 256 * 2**20


@dataclass(frozen=True, slots=True)
class Page:
    items: list[ObjectInfo]
    prefixes: list[str]
    token: str | None


def stat(api: Api, path: ObjectPath) -> ObjectInfo:
    return ObjectInfo(path.bucket, api.json(_stat(path)))


def stat_with_date(api: Api, path: ObjectPath) -> tuple[ObjectInfo, datetime | None]:
    """Also the time of the reply by the service's clock, rounded down to a second."""
    response = api.send(_stat(path))
    date = parsedate(response.headers.get("date", ""))
    return ObjectInfo(path.bucket, parse_json(response, path)), datetime(*date[:6], tzinfo=UTC) if date else None


def _stat(path: ObjectPath) -> Call:
    return Call("stat", "GET", object_route(path), path, {"generation": path.generation})


def stat_if_exists(api: Api, path: ObjectPath) -> ObjectInfo | None:
    try:
        return stat(api, path)
    except FileNotFoundError:
        return None


def list_page(api: Api, prefix: ObjectPath, query: Json) -> Page:
    route = f"{bucket_route(prefix.bucket)}/o"
    query = {"prefix": prefix.key or None, "prettyPrint": False, **query}
    page = api.json(Call("list", "GET", route, prefix, query, stall=api.slow_stall))
    items = [ObjectInfo(prefix.bucket, item) for item in page.get("items") or ()]
    return Page(items, page.get("prefixes") or [], page.get("nextPageToken") or None)


def patch(api: Api, path: ObjectPath, fields: Json) -> ObjectInfo:
    call = Call("patch", "PATCH", object_route(path), path, {"generation": path.generation}, fields, once())
    return ObjectInfo(path.bucket, api.json(call))


def delete(api: Api, path: ObjectPath, if_generation: int | None = None, attempts: Attempts | None = None) -> None:
    query = {"generation": path.generation, "ifGenerationMatch": if_generation}
    call = Call("delete", "DELETE", object_route(path), path, query, headers=once(), attempts=attempts)
    call.repeatable = any(query.values())
    api.send(call)


def compose(api: Api, to: Destination, sources: Sequence[ObjectInfo], *, delete_sources: bool) -> ObjectInfo:
    body: Json = {
        "destination": to.fields,
        "sourceObjects": [{"name": source.key, "generation": source.generation} for source in sources],
    }
    if delete_sources:
        body["deleteSourceObjects"] = True  # the service reads it here, not in the query
    route, query = f"{object_route(to.path)}/compose", to.query(acl="destinationPredefinedAcl")
    call = Call("compose", "POST", route, to.path, query, body, attempts=to.attempts, linger=to.temporary)
    return ObjectInfo(to.path.bucket, api.json(call))


def rewrite(api: Api, source: ObjectPath, to: Destination) -> ObjectInfo:
    """Copy inside the service. With no `fields`, the source's are kept; with any, all are replaced."""
    route = f"{object_route(source)}/rewriteTo/b/{to.path.bucket}/o/{escape(to.path.key)}"
    query = to.query(acl="destinationPredefinedAcl", kms="destinationKmsKeyName")
    query |= {"sourceGeneration": source.generation, "maxBytesRewrittenPerCall": _BYTES_PER_REWRITE}
    subject = f"{source} -> {to.path}"
    while True:
        reply = api.json(
            Call("rewrite", "POST", route, subject, query, to.fields, attempts=to.attempts, stall=api.slow_stall)
        )
        if reply.get("done"):
            return ObjectInfo(to.path.bucket, reply["resource"])
        query["rewriteToken"] = reply["rewriteToken"]


def move(api: Api, source: ObjectInfo, to: Destination) -> ObjectInfo:
    """Rename atomically, within one bucket."""
    route = f"{object_route(source.path)}/moveTo/o/{escape(to.path.key)}"
    query = {"ifSourceGenerationMatch": source.generation, "ifGenerationMatch": to.if_generation}
    call = Call("move", "POST", route, source.path, query, Payload(), once(), attempts=to.attempts)
    return ObjectInfo(to.path.bucket, api.json(call))
