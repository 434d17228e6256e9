"""Object calls that move no object data."""

from collections.abc import Sequence
from datetime import UTC, datetime

from stitchfs.gcs.bucket import Page
from stitchfs.gcs.json.api import Call, bucket_route, escape, object_route, once
from stitchfs.gcs.json.encryption import KeyedCalls
from stitchfs.gcs.resources import Destination, Json, ObjectInfo
from stitchfs.http.payload import Payload
from stitchfs.options.keys import CustomerKey
from stitchfs.paths import ObjectPath, is_temporary
from stitchfs.runtime.forking import delaying_forks

# A call is silent while it copies between locations or classes. This keeps that well short of a stall.
_BYTES_PER_REWRITE = 256 * 2**20


class ObjectCalls(KeyedCalls):
    async def stat(self, path: ObjectPath) -> ObjectInfo:
        return (await self.describe(path))[0]

    async def stat_with_date(self, path: ObjectPath) -> tuple[ObjectInfo, datetime | None]:
        with delaying_forks():
            from email.utils import parsedate  # the command starts faster without it

        info, response = await self.describe(path)
        date = parsedate(response.headers.get("date", ""))
        return info, datetime(*date[:6], tzinfo=UTC) if date else None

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
        return await self._object(self.encrypting(call, to))

    async def rewrite(self, source: ObjectPath, to: Destination) -> ObjectInfo:
        route = f"{object_route(source)}/rewriteTo/b/{self.name}/o/{escape(to.path.key)}"
        query = to.query(acl="destinationPredefinedAcl")
        query |= {"sourceGeneration": source.generation, "maxBytesRewrittenPerCall": _BYTES_PER_REWRITE}
        subject = f"{source} -> {to.path}"

        async def send(key: CustomerKey | None) -> ObjectInfo:
            call = Call("rewrite", "POST", route, subject, query, to.fields, attempts=to.attempts, slow=True)
            call.source_key = key
            # Given no key for the copy, the service would store it without one.
            call = self.encrypting(call, to, otherwise=key, kms="destinationKmsKeyName")
            while not (reply := await self.json(call)).get("done"):
                call.query = {**call.query, "rewriteToken": reply["rewriteToken"]}
            return self.client.keys.note(ObjectInfo(self.name, reply["resource"]))

        return await self.decrypting(source, send)

    async def move(self, source: ObjectInfo, to: Destination) -> ObjectInfo:
        route = f"{object_route(source.path)}/moveTo/o/{escape(to.path.key)}"
        query: Json = {"ifSourceGenerationMatch": source.generation, "ifGenerationMatch": to.if_generation}
        query["ifMetagenerationMatch"] = to.if_metageneration
        subject = to.path if is_temporary(source.key) else source.path
        return await self._object(Call("move", "POST", route, subject, query, Payload(), once(), attempts=to.attempts))

    async def _object(self, call: Call) -> ObjectInfo:
        return self.client.keys.note(ObjectInfo(self.name, await self.json(call)))
