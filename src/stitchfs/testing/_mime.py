"""Multipart bodies. Google's own clients end their lines with either CRLF or LF."""

import re

from stitchfs.testing._content import Content
from stitchfs.testing._messages import Json, invalid, json_object

_BOUNDARY = re.compile(r"""boundary=(["']?)([^"';]+)\1""", re.IGNORECASE)
_BLANK_LINE = re.compile(rb"(?:\A|\n)\r?\n")
# A larger upload is searched for boundaries only at its ends.
_SEARCHED_WHOLE = 256 * 1024
_HEAD, _TAIL = 64 * 1024, 1024


def split_headers(part: bytes) -> tuple[dict[str, str], bytes]:
    """Separate a block of headers, returned under lower-case names, from what follows it."""
    head, *rest = _BLANK_LINE.split(part, maxsplit=1)
    lines = (line.partition(":") for line in head.decode(errors="replace").split("\n"))
    return {name.strip().lower(): value.strip() for name, colon, value in lines if colon}, b"".join(rest)


def split_parts(content_type: str, body: bytes) -> list[bytes]:
    delimiter = re.escape(_delimiter(content_type))
    inside, *epilogue = re.split(rb"\r?\n" + delimiter + rb"--", body, maxsplit=1)
    if not epilogue:
        raise invalid("The multipart body has no closing boundary.")
    return re.split(rb"(?:\A|\r?\n)" + delimiter + rb"[ \t]*\r?\n", inside)[1:]


def split_upload(content_type: str, body: Content) -> tuple[Json, str | None, Content]:
    """The metadata, media type and media of a multipart upload. The media is not copied."""
    delimiter = _delimiter(content_type)
    head = body.read(0, body.size if body.size <= _SEARCHED_WHOLE else _HEAD)
    _, _, rest = head.partition(delimiter)
    newline = b"\r\n" if rest.startswith(b"\r\n") else b"\n"
    first, found, second = rest.removeprefix(newline).partition(newline + delimiter + newline)
    if not found:
        raise invalid("A multipart upload needs a metadata part and a media part.")
    media_headers, media_head = split_headers(second)
    start = len(head) - len(media_head)

    tail_start = max(start, body.size - _TAIL)
    closing = body.read(tail_start).rfind(newline + delimiter + b"--")
    if closing < 0:
        raise invalid("The multipart body has no closing boundary.")
    end = tail_start + closing
    if head.find(newline + delimiter, start, end) >= 0:
        raise invalid("A multipart upload has exactly two parts, but the boundary occurs in its media.")
    return json_object(split_headers(first)[1]), media_headers.get("content-type"), body.slice(start, end)


def _delimiter(content_type: str) -> bytes:
    match = _BOUNDARY.search(content_type)
    if not match or not content_type.lower().startswith("multipart/"):
        raise invalid("The Content-Type must be multipart, with a boundary.")
    return b"--" + match[2].strip().encode(errors="replace")
