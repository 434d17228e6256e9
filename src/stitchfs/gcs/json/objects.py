"""Object calls that move no object data."""

from collections.abc import Sequence
from datetime import datetime

from stitchfs.errors import UnknownOutcomeError, failure
from stitchfs.gcs.bucket import Page
from stitchfs.gcs.json.api import Call, bucket_route, escape, object_route, once, parse_json
from stitchfs.gcs.json.encryption import KeyedCalls
from stitchfs.gcs.resources import Destination, Json, ObjectInfo, reply_time
from stitchfs.http.payload import Payload
from stitchfs.options.keys import CustomerKey
from stitchfs.paths import ObjectPath, is_temporary

# A call is silent while it copies between locations or classes. This keeps that well short of a stall.
_BYTES_PER_REWRITE = 256 * 2**20


class ObjectCalls(KeyedCalls):
    async def stat(self, path: ObjectPath) -> ObjectInfo:
        return (await self.describe(path))[0]

    async def stat_with_date(self, path: ObjectPath) -> tuple[ObjectInfo, datetime | None]:
        info, response = await self.describe(path)
        return info, reply_time(response.headers.get("date", ""))

    async def list_page(self, prefix: ObjectPath, query: Json) -> Page:
        await self.wait_for_appends(under=prefix, lists=True)
        query = {"prefix": prefix.key or None, "prettyPrint": False, **query}
        if query.get("versions") or query.get("softDeleted"):
            query["projection"] = "full"
        response = await self.send(Call("list", "GET", f"{bucket_route(self.name)}/o", prefix, query, slow=True))
        page, date = parse_json(response, prefix), response.headers.get("date", "")
        items = [ObjectInfo(self.name, item) for item in page.get("items") or ()]
        return Page(items, page.get("prefixes") or [], page.get("nextPageToken") or None, date)

    async def patch(self, path: ObjectPath, fields: Json) -> ObjectInfo:
        await self.wait_for_appends(path)
        query = {"generation": path.generation}
        return await self._object(Call("patch", "PATCH", object_route(path), path, query, fields, once()))

    async def compose(
        self, to: Destination, sources: Sequence[ObjectInfo], *, delete_sources: bool, live_only: bool = False
    ) -> ObjectInfo:
        await self.wait_for_appends(to.path)
        body: Json = {
            "destination": _without_contexts(to),
            "sourceObjects": [_source(source, live_only) for source in sources],
        }
        if delete_sources:
            body["deleteSourceObjects"] = True  # the service reads it here, not in the query
        route, query = f"{object_route(to.path)}/compose", to.query(acl="destinationPredefinedAcl")
        call = Call("compose", "POST", route, to.path, query, body, attempts=to.attempts, linger=to.temporary)
        return self.client.keys.note(to.result(await self.json(self.encrypting(call, to))))

    async def rewrite(self, source: ObjectPath, to: Destination) -> ObjectInfo:
        await self.wait_for_appends(source, to.path)
        route = f"{object_route(source)}/rewriteTo/b/{self.name}/o/{escape(to.path.key)}"
        query = to.query(acl="destinationPredefinedAcl")
        query |= {"sourceGeneration": source.generation, "maxBytesRewrittenPerCall": _BYTES_PER_REWRITE}
        subject, body = f"{source} -> {to.path}", _without_contexts(to)

        async def send(key: CustomerKey | None) -> ObjectInfo:
            call = Call("rewrite", "POST", route, subject, query, body, attempts=to.attempts, slow=True)
            call.source_key = key
            # Given no key for the copy, the service would store it without one.
            call = self.encrypting(call, to, otherwise=key, kms="destinationKmsKeyName")
            while not (reply := await self.json(call)).get("done"):
                call.query = {**call.query, "rewriteToken": reply["rewriteToken"]}
            return self.client.keys.note(to.result(reply["resource"]))

        return await self.decrypting(source, send)

    async def move(self, source: ObjectInfo, to: Destination) -> ObjectInfo:
        await self.wait_for_appends(source.path, to.path)
        route = f"{object_route(source.path)}/moveTo/o/{escape(to.path.key)}"
        query: Json = {"ifSourceGenerationMatch": source.generation, "ifGenerationMatch": to.if_generation}
        query["ifMetagenerationMatch"] = to.if_metageneration
        subject = to.path if is_temporary(source.key) else source.path
        call = Call("move", "POST", route, subject, query, Payload(), once(), attempts=to.attempts)
        try:
            return await self._object(call)
        except PermissionError as denial:
            # The service also answers 403 when the source is missing, as it is after a move whose reply was lost.
            try:
                await self.describe(source.path)
            except FileNotFoundError as missing:
                raise failure(FileNotFoundError, subject, str(missing.strerror)) from None
            except PermissionError:
                if to.attempts.maybe_committed:
                    cause = f"The move got no clear reply and may have taken effect. Last error: {denial.strerror}"
                    raise failure(UnknownOutcomeError, subject, cause) from None
            raise

    async def _object(self, call: Call) -> ObjectInfo:
        return self.client.keys.note(ObjectInfo(self.name, await self.json(call)))


def _source(info: ObjectInfo, live_only: bool) -> Json:
    if live_only:
        return {"name": info.key, "objectPreconditions": {"ifGenerationMatch": info.generation}}
    return {"name": info.key, "generation": info.generation}


def _without_contexts(to: Destination) -> Json:
    """Compose and rewrite keep their sources' contexts, and sending any needs another permission."""
    return {name: value for name, value in to.resource().items() if name != "contexts"}
