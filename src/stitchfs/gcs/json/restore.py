"""Restoring a soft-deleted generation."""

from stitchfs.gcs.json.api import Api, Call, object_route, once
from stitchfs.gcs.resources import Destination, ObjectInfo
from stitchfs.http.payload import Payload


class RestoreCalls(Api):
    async def restore(self, source: ObjectInfo, to: Destination) -> ObjectInfo:
        query = {
            "generation": source.generation,
            "restoreToken": source.resource.get("restoreToken"),  # in a hierarchical bucket, the two can be ambiguous
            "ifGenerationMatch": to.if_generation,
        }
        route = f"{object_route(source.path)}/restore"
        call = Call("restore", "POST", route, to.path, query, Payload(), once(), attempts=to.attempts, slow=True)
        return ObjectInfo(self.name, await self.json(call))
