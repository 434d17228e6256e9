"""Bucket calls, managed folders, and the folders of buckets with a hierarchical namespace."""

from stitchfs.errors import Refused, UnknownOutcomeError, failure
from stitchfs.gcs.json.api import Api, Call, bucket_route, escape, parse_json
from stitchfs.gcs.resources import Attempts, Json
from stitchfs.http.payload import Payload
from stitchfs.options.spelling import spelled
from stitchfs.paths import ObjectPath

# A bucket without uniform access has none, and answers 412. Other servers do not know the call.
_NO_MANAGED_FOLDERS = (400, 404, 405, 412, 501)


class BucketCalls(Api):
    async def settings(self) -> Json:
        return await self.json(Call("get_bucket", "GET", bucket_route(self.name), ObjectPath(self.name)))

    async def layout(self) -> Json:
        route = f"{bucket_route(self.name)}/storageLayout"
        return await self.json(Call("storage_layout", "GET", route, ObjectPath(self.name)))

    async def list_buckets(self) -> list[str]:
        query = {"project": await self._project()}
        return await self._names(Call("list_buckets", "GET", "/storage/v1/b", "gs://", query))

    async def create(self, fields: Json, query: Json) -> None:
        query, fields = {"project": await self._project(), **query}, {**fields, "name": self.name}
        await self._create(Call("create_bucket", "POST", "/storage/v1/b", ObjectPath(self.name), query, fields))

    async def update(self, fields: Json) -> None:
        await self.send(Call("patch_bucket", "PATCH", bucket_route(self.name), ObjectPath(self.name), body=fields))

    async def remove(self) -> None:
        await self._remove(Call("delete_bucket", "DELETE", bucket_route(self.name), ObjectPath(self.name)))

    async def get_folder(self, folder: ObjectPath) -> Json:
        return await self.json(Call("get_folder", "GET", self._folder_route(folder), folder))

    async def list_folders(self, under: ObjectPath, *, managed: bool = False) -> list[ObjectPath]:
        operation, expected = ("list_managed_folders", _NO_MANAGED_FOLDERS) if managed else ("list_folders", ())
        call = Call(operation, "GET", self._folders(managed), under, {"prefix": under.key or None}, expected=expected)
        return [ObjectPath(self.name, name) for name in await self._names(call)]

    async def create_folder(self, folder: ObjectPath) -> None:
        query, body = {"recursive": True}, {"name": folder.key}
        await self._create(Call("create_folder", "POST", self._folders(False), folder, query, body))

    async def delete_folder(self, folder: ObjectPath, *, managed: bool = False) -> None:
        operation = "delete_managed_folder" if managed else "delete_folder"
        await self._remove(Call(operation, "DELETE", self._folder_route(folder, managed), folder))

    async def rename_folder(self, source: ObjectPath, target: ObjectPath, attempts: Attempts) -> None:
        await self.wait_for_appends(under=source)
        await self.wait_for_appends(under=target)
        route = f"{self._folder_route(source)}/renameTo/folders/{escape(target.key)}"
        operation = await self.json(Call("rename_folder", "POST", route, source, body=Payload(), attempts=attempts))
        route = f"{bucket_route(self.name)}/operations/{escape(operation['name'].rpartition('/')[2])}"
        pause = 0.05
        while not operation.get("done"):
            await self.client.clock.sleep(pause)
            pause = min(pause * 2, 2)
            try:
                operation = await self.json(Call("get_operation", "GET", route, source))
            except OSError as error:
                cause = f"The rename began, but its end cannot be seen ({error.strerror})"
                raise failure(UnknownOutcomeError, source, cause) from error
        if "error" in operation:
            raise failure(OSError, source, f"The rename failed: {operation['error'].get('message')}")

    def _folders(self, managed: bool) -> str:
        return f"{bucket_route(self.name)}/{'managedFolders' if managed else 'folders'}"

    def _folder_route(self, folder: ObjectPath, managed: bool = False) -> str:
        return f"{self._folders(managed)}/{escape(folder.key)}"

    async def _project(self) -> str:
        await self.client.prepare()
        if project := self.client.project:
            return project
        if self.client.endpoint.is_google:
            how = f"pass {spelled('project')}, or set GOOGLE_CLOUD_PROJECT"
            raise ValueError(f"Listing or making buckets needs a project: {how}")
        return "none"  # emulators want one, but any will do

    async def _names(self, call: Call) -> list[str]:
        names: list[str] = []
        while True:
            reply = await self.send(call)
            page = {} if reply.status in call.expected else parse_json(reply, call.subject)
            names += [item["name"] for item in page.get("items") or ()]
            if not page.get("nextPageToken"):
                return names
            call.query = {**call.query, "pageToken": page["nextPageToken"]}

    async def _create(self, call: Call) -> None:
        """Folders and buckets hold nothing that could tell ours from another's, so either will do."""
        call.attempts = Attempts()
        try:
            await self.send(call)
        except Refused as error:
            if error.status != 409:
                raise
            if not call.attempts.maybe_committed:
                raise failure(FileExistsError, call.subject, str(error.strerror)) from None

    async def _remove(self, call: Call) -> None:
        call.attempts = Attempts()
        try:
            await self.send(call)
        except FileNotFoundError:
            if not call.attempts.maybe_committed:
                raise
