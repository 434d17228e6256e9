"""Encryption keys on the wire, and finding the one that an object takes."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TypeVar

from stitchfs.errors import Refused
from stitchfs.gcs.json.api import Api, Call, object_route, parse_json
from stitchfs.gcs.keyring import customer_key
from stitchfs.gcs.resources import Destination, ObjectInfo
from stitchfs.http.messages import Response
from stitchfs.options.keys import CustomerKey, Encryption
from stitchfs.paths import ObjectPath

_Result = TypeVar("_Result")

_GUESSES = 4  # a second is enough, unless the object is replaced meanwhile


class KeyedCalls(Api):
    def encrypting(self, call: Call, to: Destination, otherwise: Encryption = None, kms: str = "kmsKeyName") -> Call:
        """`call`, with the key for the object that it makes. Every call that makes one goes through here."""
        encryption = to.encryption or self.client.keys.default or otherwise
        if key := customer_key(encryption):
            to.attempts.key_sha256 = key.sha256
            return replace(call, key=key)
        return replace(call, query={**call.query, kms: encryption}) if encryption else call

    async def decrypting(self, path: ObjectPath, send: Callable[[CustomerKey | None], Awaitable[_Result]]) -> _Result:
        """Call `send` with the key that opens `path`."""
        keys = self.client.keys
        key = keys.guess(path)
        for _ in range(_GUESSES - 1):
            try:
                return await send(key)
            except Refused as error:
                if not _is_about_the_key(error):
                    raise
            info = (await self._stat(path, None))[0]
            key = keys.require(keys.note(info, unexpected=True))
        return await send(key)

    async def describe(self, path: ObjectPath) -> tuple[ObjectInfo, Response]:
        """A stat needs no key, but shows checksums only with the right one."""
        keys = self.client.keys
        if not keys.held:
            return await self._stat(path, None)
        key, refused = keys.guess(path), False
        for _ in range(_GUESSES):
            try:
                info, response = await self._stat(path, key)
            except Refused as error:
                if not _is_about_the_key(error):
                    raise
                key, refused = None, True
                continue
            right = keys.find(info)
            keys.note(info, unexpected=refused or right != key)
            if right == key:
                return info, response
            key = right
        return await self._stat(path, None)

    async def _stat(self, path: ObjectPath, key: CustomerKey | None) -> tuple[ObjectInfo, Response]:
        await self.wait_for_appends(path)
        query = {"generation": path.generation, "projection": "full"}
        response = await self.send(Call("stat", "GET", object_route(path), path, query, key=key))
        return ObjectInfo(path.bucket, parse_json(response, path)), response


def _is_about_the_key(error: Refused) -> bool:
    """By the text, since a download's error has no reason."""
    return error.status == 400 and "encrypt" in str(error.strerror).lower()
