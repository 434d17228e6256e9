"""Requests, replies and errors as plain values, apart from any HTTP library."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from stitchfs.testing._content import EMPTY, Content

Json = dict[str, Any]
# A parsed `fields=` parameter, or the schema that it is checked against. None stands for a whole value.
Selection = Mapping[str, "Selection | None"]

GRPC = "GRPC"  # the method of a request that is a gRPC message
JSON_TYPE = "application/json; charset=UTF-8"


class ApiError(Exception):
    """A refusal, with the service's status and reason."""

    def __init__(self, status: int, reason: str, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.reason, self.message, self.headers = status, reason, message, headers or {}


def invalid(message: str) -> ApiError:
    return ApiError(400, "invalid", message)


def not_found(message: str) -> ApiError:
    return ApiError(404, "notFound", message)


def conflict(message: str) -> ApiError:
    return ApiError(409, "conflict", message)


def integer(value: object, label: str) -> int:
    """Read a 64-bit count, which the API takes as a number or as a string."""
    text = str(value)
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise invalid(f"Invalid value for {label}: {value!r}")
    return int(text)


def json_object(text: bytes) -> Json:
    try:
        document = json.loads(text) if text.strip() else None
    except ValueError as error:
        raise ApiError(400, "parseError", f"The body is not JSON: {error}") from None
    if not isinstance(document, dict | None):
        raise ApiError(400, "parseError", "The body is not a JSON object.")
    return document or {}


@dataclass(frozen=True, slots=True)
class Caller:
    entity: str  # as an ACL names it
    grants: tuple[tuple[str, str], ...]  # each a pattern of permissions, and the prefix on which they are held

    def may(self, permission: str, name: str) -> bool:
        return any(name.startswith(prefix) and fnmatchcase(permission, pattern) for pattern, prefix in self.grants)


ANYONE = Caller("user-owner", (("*", ""),))  # every caller, until the first grant


@dataclass(slots=True)
class Request:
    method: str
    origin: str
    headers: Mapping[str, str]  # under lower-case names
    body: Content  # of a multipart upload, only the media
    query: dict[str, str] = field(default_factory=dict)
    op: str = "unknown"
    bucket: str = ""
    name: str = ""  # of a copy or move, the destination
    source_bucket: str = ""
    source_name: str = ""
    fields: Selection | None = None
    metadata: Json | None = None  # the first part of a multipart upload
    media_type: str | None = None
    keep: int | None = None  # set by a fault: how many bytes of a resumable chunk persist
    caller: Caller = ANYONE

    def json(self) -> Json:
        return json_object(self.body.read())

    def number(self, parameter: str) -> int | None:
        value = self.query.get(parameter)
        return None if value is None else integer(value, parameter)

    def flag(self, parameter: str) -> bool:
        value = self.query.get(parameter, "false").lower()
        if value not in ("true", "false"):
            raise invalid(f"Invalid value for {parameter}: {value!r}")
        return value == "true"


@dataclass(slots=True)
class Reply:
    status: int = 200
    body: Content = EMPTY
    headers: dict[str, str] = field(default_factory=dict)
    chunked: bool = False


def json_reply(document: Json, status: int = 200) -> Reply:
    text = json.dumps(document, separators=(",", ":"), check_circular=False)
    return text_reply(text, JSON_TYPE, status)


def text_reply(text: str, content_type: str, status: int = 200) -> Reply:
    return Reply(status, Content([text.encode(errors="replace")]), {"Content-Type": content_type})
