"""The wire format of a batch: HTTP messages inside a multipart body."""

import secrets
from dataclasses import dataclass
from http.client import responses

from stitchfs.testing._content import Content
from stitchfs.testing._messages import Reply, Request, invalid
from stitchfs.testing._mime import split_headers, split_parts

_MAX_CALLS = 100
_MAX_BYTES = 10_000_000


@dataclass
class Call:
    content_id: str | None
    target: str
    request: Request


def read_calls(batch: Request) -> list[Call]:
    if batch.body.size >= _MAX_BYTES:
        raise invalid("A batch must be smaller than 10 MB.")
    parts = split_parts(batch.headers.get("content-type", ""), batch.body.read())
    if not 1 <= len(parts) <= _MAX_CALLS:
        raise invalid(f"A batch takes from 1 to {_MAX_CALLS} calls, but got {len(parts)}.")
    inherited = {name: value for name, value in batch.headers.items() if not name.startswith("content-")}
    calls = []
    for part in parts:
        envelope, message = split_headers(part)
        line, _, rest = message.lstrip().partition(b"\n")
        words = line.decode(errors="replace").split()
        if len(words) not in (2, 3) or (len(words) == 3 and not words[2].startswith("HTTP/")):
            raise invalid("A part of the batch is not an HTTP request.")
        headers, body = split_headers(rest)
        request = Request(words[0], batch.origin, inherited | headers, Content([body]), dict(batch.query))
        calls.append(Call(envelope.get("content-id"), words[1], request))
    return calls


def write_replies(calls: list[Call], replies: list[Reply]) -> Reply:
    boundary = f"batch_{secrets.token_hex(12)}"
    pieces = []
    for call, reply in zip(calls, replies, strict=True):
        lines = [f"--{boundary}", "Content-Type: application/http"]
        if call.content_id is not None:
            lines.append(f"Content-ID: <response-{call.content_id.strip('<>')}>")
        lines += ["", f"HTTP/1.1 {reply.status} {responses.get(reply.status, 'Error')}"]
        lines += [f"{name}: {value}" for name, value in reply.headers.items()]
        lines += [f"Content-Length: {reply.body.size}", "", ""]
        pieces += ["\r\n".join(lines).encode(), reply.body.read(), b"\r\n"]
    body = b"".join([*pieces, f"--{boundary}--\r\n".encode()])
    return Reply(200, Content([body]), {"Content-Type": f"multipart/mixed; boundary={boundary}"})
