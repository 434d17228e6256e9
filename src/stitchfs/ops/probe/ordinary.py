"""Probes of uploads and compose, which only a bucket that is not zonal takes."""

import gzip
import random
from contextlib import suppress

from stitchfs import crc32c
from stitchfs.crc32c import Bytes
from stitchfs.errors import ChecksumError, ConflictError
from stitchfs.gcs.bucket import CHUNK_ALIGNMENT
from stitchfs.gcs.json.api import Call, bucket_route, once
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.http.payload import Payload
from stitchfs.ops.probe.trial import Probe, Trial, expect, refused


class _Cut(Exception):
    pass


class _CutShort(Payload):
    """Its second half never comes. The engine asks for that only once some of the first has left."""

    def slice(self, start: int, end: int | None = None) -> Payload:
        return self

    def read(self, start: int, size: int) -> list[Bytes]:
        if start >= self.size // 2:
            raise _Cut
        return Payload(self.pieces).read(start, size)


class _Damaged(Payload):
    async def checksum(self) -> int:
        return self.crc ^ 1


async def gzip_range(trial: Trial) -> None:
    stored = gzip.compress(b"text " * 100)
    info = await trial.put(stored, fields={"contentEncoding": "gzip", "contentType": "text/plain"})
    reply = await trial.download(info.pinned, "Range: bytes=4-11", "Accept-Encoding: gzip")
    expect(reply.body == stored[4:12], f"a range of 8 stored bytes gave {len(reply.body)} others")


async def resent_upload(trial: Trial) -> str:
    to, route = trial.to(if_generation=0), f"/upload{bucket_route(trial.bucket.name)}/o"
    query, headers = {"uploadType": "media", "name": to.path.key, **to.query()}, ("Content-Type: text/plain", *once())
    call = Call("upload", "POST", route, to.path, query, Payload([b"first"]), headers, (), to.attempts, linger=True)
    first = ObjectInfo(to.path.bucket, await trial.bucket.json(call := trial.bucket.encrypting(call, to)))
    try:
        await trial.bucket.send(call)
        remark = "with its idempotency token, the resend got the first reply"
    except ConflictError:
        remark = "despite its idempotency token, the resend got 412"
    await refused("an upload for a free name, onto a taken one", trial.put(b"second", if_generation=0), ConflictError)
    expect((await trial.bucket.stat(to.path)).generation == first.generation, "a later upload replaced the object")
    return remark


async def upload_checksum(trial: Trial) -> None:
    to, damaged = trial.to(), _Damaged([b"damaged"])
    await refused("an upload with a wrong CRC32C", trial.bucket.insert(to, damaged), ChecksumError)
    session = await trial.bucket.open_session(to)
    await refused("a session with a wrong CRC32C", session.finish(damaged, 0, await damaged.checksum()), ChecksumError)
    expect(await trial.get(to.path) is None, "a refused upload made an object")


async def session_precondition(trial: Trial) -> None:
    session, late = await trial.bucket.open_session(trial.to(if_generation=0)), Payload([b"late"])
    first = await trial.put(b"first")
    await refused("the last chunk, after another took the name,", session.finish(late, 0, late.crc), ConflictError)
    expect(await trial.get(first.path) == b"first", "the refused upload replaced the object")


async def cut_chunk(trial: Trial) -> None:
    data = Payload([random.randbytes(2**20) for _ in range(8)])
    session = await trial.bucket.open_session(trial.to())
    with suppress(_Cut):
        await session.send(_CutShort(data.chunks()), 0)
    expect((await session.finish(data, 0, data.crc)).holds(data.size, data.crc), "the object has other bytes")


async def resent_chunk(trial: Trial) -> None:
    to, data = trial.to(), Payload([bytes(CHUNK_ALIGNMENT), b"end"])
    session = await trial.bucket.open_session(to)
    await session.send(data.slice(0, CHUNK_ALIGNMENT), 0)
    # From the start again, as by a writer that did not hear how much was kept.
    span = f"Content-Range: bytes 0-{data.size - 1}/{data.size}"
    resend = Call("upload_chunk", "PUT", session.url, to.path, body=data, headers=[span], linger=True)
    made = ObjectInfo(to.path.bucket, await trial.bucket.json(resend))
    expect(made.holds(data.size, data.crc), "the bytes that were sent twice were not ignored")
    again = await (await trial.bucket.open_session(to, session.url)).finish(data, 0, data.crc)
    expect(again.generation == made.generation, "the finished session made another generation")


async def compose_append(trial: Trial) -> str | None:
    base = await trial.put(b"base", fields={"metadata": {"old": "1"}})
    tail = await trial.put(b"tail", "tail")
    fields = {"contentType": "text/plain", "cacheControl": "no-store", "metadata": {"new": "2"}}
    to = trial.to(fields=fields, if_generation=base.generation, if_metageneration=base.metageneration)
    made = await trial.bucket.stat((await trial.bucket.compose(to, [base, tail], delete_sources=True)).pinned)
    expect(made.holds(8, crc32c.extend(0, b"basetail")), "the result has not the CRC32C of its sources joined")
    for name, value in fields.items():
        expect(made.resource.get(name) == value, f"the result has not the {name} that was sent")
    resend = trial.bucket.compose(to, [base, tail], delete_sources=True)
    await refused("the same compose again", resend, ConflictError, FileNotFoundError)
    expect(await trial.get(base.path) == b"basetail", "the resend changed the object")
    return "deleteSourceObjects was ignored, which stitchfs allows for" if await trial.get(tail.path) else None


async def refused_compose(trial: Trial) -> None:
    base, tail = await trial.put(b"base"), await trial.put(b"tail", "tail")
    for field, to in {
        "generation": trial.to(if_generation=base.generation + 1),
        "metageneration": trial.to(if_generation=base.generation, if_metageneration=(base.metageneration or 1) + 1),
    }.items():
        compose = trial.bucket.compose(to, [base, tail], delete_sources=True)
        await refused(f"a compose onto another {field}", compose, ConflictError)
        expect([await trial.get(base.path), await trial.get(tail.path)] == [b"base", b"tail"], "it changed a source")


PROBES = [
    Probe("gzip-range", "A range of a gzip-encoded object is of its stored bytes", gzip_range),
    Probe("resent-upload", "An upload with a precondition commits once, and its 412 is in known words", resent_upload),
    Probe("upload-checksum", "An upload with a wrong CRC32C is refused, in known words", upload_checksum),
    Probe("session-precondition", "A session's precondition is tested when it finishes", session_precondition),
    Probe("cut-chunk", "After a cut chunk, a session goes on from what it says that it holds", cut_chunk),
    Probe("resent-chunk", "A session ignores bytes that it holds, and once finished gives its object", resent_chunk),
    Probe("compose-append", "A compose joins the CRC32Cs, sets the fields, and happens once", compose_append),
    Probe("refused-compose", "A compose whose precondition fails deletes no source", refused_compose),
]
