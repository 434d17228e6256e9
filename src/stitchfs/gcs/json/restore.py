"""Restoring a soft-deleted generation."""

from stitchfs.errors import failure
from stitchfs.gcs.json.api import Api, Call, object_route
from stitchfs.gcs.resources import Destination, ObjectInfo
from stitchfs.http.payload import Payload


class RestoreCalls(Api):
    async def restore(self, source: ObjectInfo, to: Destination) -> ObjectInfo:
        await self.wait_for_appends(to.path)
        query = {
            "generation": source.generation,
            "restoreToken": source.resource.get("restoreToken"),  # in a hierarchical bucket, the two can be ambiguous
            "ifGenerationMatch": to.if_generation,  # all that keeps a resend from restoring again
            "copySourceAcl": True if to.acl else None,  # which uniform access refuses
        }
        route = f"{object_route(source.path)}/restore"
        call = Call("restore", "POST", route, to.path, query, Payload(), attempts=to.attempts, slow=True)
        try:
            return to.result(await self.json(call))
        except PermissionError as error:
            if not to.acl:
                raise
            cause = f"{error.strerror}; restoring an object with its ACL needs storage.objects.setIamPolicy"
            raise failure(PermissionError, to.path, cause) from None
