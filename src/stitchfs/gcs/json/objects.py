"""Object calls that move no object data."""

from collections.abc import Sequence
from datetime import UTC, datetime

from stitchfs.gcs.bucket import Page
from stitchfs.gcs.json.api import Api, Call, bucket_route, escape, object_route, once, parse_json
from stitchfs.gcs.resources import Destination, Json, ObjectInfo
from stitchfs.http.payload import Payload
from stitchfs.paths import ObjectPath

# A call is silent while it copies between locations or classes. This keeps that well short of a stall.
_BYTES_PER_REWRITE = 256 * 2**20


class ObjectCalls(Api):
    async def stat(self, path: ObjectPath) -> ObjectInfo:
        return await self._object(_stat(path))

    async def stat_with_date(self, path: ObjectPath) -> tuple[ObjectInfo, datetime | None]:
        from email.utils import parsedate  # the command starts faster without it

        response = await self.send(_stat(path))
        date = parsedate(response.headers.get("date", ""))
        return ObjectInfo(self.name, parse_json(response, path)), datetime(*date[:6], tzinfo=UTC) if date else None

    async def list_page(self, prefix: ObjectPath, query: Json) -> Page:
        query = {"prefix": prefix.key or None, "prettyPrint": False, **query}
        page = await self.json(Call("list", "GET", f"{bucket_route(self.name)}/o", prefix, query, slow=True))
        items = [ObjectInfo(self.name, item) for item in page.get("items") or ()]
        return Page(items, page.get("prefixes") or [], page.get("nextPageToken") or None)

    async def patch(self, path: ObjectPath, fields: Json) -> ObjectInfo:
        query = {"generation": path.generation}
        return await self._object(Call("patch", "PATCH", object_route(path), path, query, fields, once()))

    async def compose(self, to: Destination, sources: Sequence[ObjectInfo], *, delete_sources: bool) -> ObjectInfo:
        body: Json = {
            "destination": to.fields,
            "sourceObjects": [{"name": source.key, "generation": source.generation} for source in sources],
        }
        if delete_sources:
            body["deleteSourceObjects"] = True  # the service reads it here, not in the query
        route, query = f"{object_route(to.path)}/compose", to.query(acl="destinationPredefinedAcl")
        call = Call("compose", "POST", route, to.path, query, body, attempts=to.attempts, linger=to.temporary)
        return await self._object(call)

    async def rewrite(self, source: ObjectPath, to: Destination) -> ObjectInfo:
        route = f"{object_route(source)}/rewriteTo/b/{self.name}/o/{escape(to.path.key)}"
        query = to.query(acl="destinationPredefinedAcl", kms="destinationKmsKeyName")
        query |= {"sourceGeneration": source.generation, "maxBytesRewrittenPerCall": _BYTES_PER_REWRITE}
        call = Call(
            "rewrite", "POST", route, f"{source} -> {to.path}", query, to.fields, attempts=to.attempts, slow=True
        )
        while not (reply := await self.json(call)).get("done"):
            query["rewriteToken"] = reply["rewriteToken"]
        return ObjectInfo(self.name, reply["resource"])

    async def move(self, source: ObjectInfo, to: Destination) -> ObjectInfo:
        route = f"{object_route(source.path)}/moveTo/o/{escape(to.path.key)}"
        query = {"ifSourceGenerationMatch": source.generation, "ifGenerationMatch": to.if_generation}
        return await self._object(
            Call("move", "POST", route, source.path, query, Payload(), once(), attempts=to.attempts)
        )

    async def _object(self, call: Call) -> ObjectInfo:
        return ObjectInfo(self.name, await self.json(call))


def _stat(path: ObjectPath) -> Call:
    return Call("stat", "GET", object_route(path), path, {"generation": path.generation})
