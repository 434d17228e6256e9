import pytest

from tests.testing.plain_http import BUCKET, QUANTUM, crc32c

A, B = b"a" * QUANTUM, b"b" * QUANTUM


@pytest.mark.parametrize(
    "name", ["a//b", "a/../b", "/a", "a/", "%", "%2F", "a+b c", "?x#y", "a/compose", "é" * 512, "\U0010ffff"]
)
def test_names_are_kept_exactly(api, emu, name):
    assert api.upload(name, b"data").json["name"] == name
    assert emu.names(BUCKET) == [name]
    assert api.download(name).body == b"data"
    assert api.move(name, "z" + name[1:]).status == 200


@pytest.mark.parametrize("name", ["", ".", "..", "a\nb", "a\rb", "é" * 513, ".well-known/acme-challenge/x"])
def test_illegal_names(api, emu, name):
    assert api.upload(name).status == 400
    assert emu.names(BUCKET) == []


def test_raw_paths_are_not_normalised(api, emu):
    emu.put("bkt/a/../b//c+d", b"data")
    assert api.request("GET", "/bkt/a/../b//c+d").body == b"data"
    assert api.request("GET", "/storage/v1/b/bkt/o/a%2F..%2Fb%2F%2Fc+d").status == 200
    assert api.request("GET", "/storage/v1/b/bkt/o/a/../b//c+d").status == 404
    assert api.request("GET", "/storage/v1/b/bkt/o/%FF").status == 400


@pytest.mark.parametrize("newline", [b"\r\n", b"\n"])
@pytest.mark.parametrize("data", [b"", b"\r\n", b"\n\nx\r", A + B + b"\r\n"], ids=len)
def test_multipart_keeps_the_media_exactly(api, emu, data, newline):
    resource = api.multipart({"name": "k", "crc32c": crc32c(data)}, data, newline).json
    assert (emu.get("bkt/k"), resource["contentType"]) == (data, "text/x-part")


@pytest.mark.parametrize(
    ("resource", "data"),
    [
        ({"crc32c": crc32c(b"other")}, b"data"),
        ({"md5Hash": "1B2M2Y8AsgTpgAmY7PhCfg=="}, b"data"),
        ({"metadata": {"k": "v" * 8192}}, b"data"),
        ({"metadata": {"k": 1}}, b"data"),
        ({"contentType": "a\r\nb: c"}, b"data"),
        ({"storageClass": "WARM"}, b"data"),
        ({"customTime": "yesterday"}, b"data"),
        ({}, b"the boundary\r\n--edge\r\nis in here"),
    ],
)
def test_bad_multipart_uploads(api, emu, resource, data):
    assert api.multipart({"name": "k", **resource}, data).status == 400
    assert emu.names(BUCKET) == []


def test_chunked_transfer_encoding(api, emu):
    assert api.upload("media", iter([A, b"z"]), {"X-Goog-Hash": f"crc32c={crc32c(A + b'z')}"}).status == 200
    assert api.request("PUT", api.start("resumable"), iter([A, b"z"])).status == 200
    assert emu.get("bkt/media") == emu.get("bkt/resumable") == A + b"z"


def test_resumable_protocol(api, emu):
    session = api.start("k")
    nothing = api.chunk(session, 0, b"")
    assert (nothing.status, nothing.headers["Range"]) == (308, None)
    assert api.chunk(session, 0, b"too short").status == 400
    assert api.chunk(session, QUANTUM, B).status == 400
    assert api.chunk(session, 0, A).headers["Range"] == f"bytes=0-{QUANTUM - 1}"
    assert api.chunk(session, 0, B + B).headers["Range"] == f"bytes=0-{2 * QUANTUM - 1}"
    assert emu.names(BUCKET) == []

    whole = A + B + b"end"
    done = api.chunk(session, 2 * QUANTUM, b"end", len(whole), {"X-Goog-Hash": f"crc32c={crc32c(whole)}"})
    assert emu.get("bkt/k") == whole
    assert api.chunk(session, 0, b"").json == api.request("DELETE", session).json == done.json


def test_an_unaligned_chunk_is_kept_down_to_a_multiple_of_256_kib(api, emu):
    session = api.start("k")
    answer = api.chunk(session, 0, A + b"odd")
    assert (answer.status, answer.headers["Range"]) == (308, f"bytes=0-{QUANTUM - 1}")
    assert api.chunk(session, QUANTUM + 3, b"end", QUANTUM + 6).status == 400
    assert api.chunk(session, QUANTUM, b"end", QUANTUM + 3).status == 200
    assert emu.get("bkt/k") == A + b"end"


def test_content_range_must_match_the_body(api):
    session = api.start("k")
    for header in ("bytes 0-9/10", "bytes */3", "0-2/3", "bytes 0-2/2"):
        assert api.request("PUT", session, b"abc", {"Content-Range": header}).status == 400


def test_the_final_hash_covers_the_whole_object(api, emu):
    session = api.start("k")
    api.chunk(session, 0, A)
    assert api.chunk(session, QUANTUM, b"z", QUANTUM + 1, {"X-Goog-Hash": f"crc32c={crc32c(b'z')}"}).status == 400
    assert api.chunk(session, 0, b"", QUANTUM + 1).status == 400
    assert emu.names(BUCKET) == []


def test_preconditions_are_enforced_at_the_last_chunk(api, emu):
    session = api.start("k", ifGenerationMatch=0)
    emu.put("bkt/k", b"theirs")
    assert api.chunk(session, 0, A).status == 308
    assert api.chunk(session, 0, b"", QUANTUM).status == 412
    assert emu.get("bkt/k") == b"theirs"


def test_cancelled_and_old_sessions(api, emu):
    session = api.start("k")
    assert api.request("DELETE", session).status == api.chunk(session, 0, b"z", 1).status == 499
    emu.advance(8 * 24 * 3600)
    assert api.chunk(session, 0, b"").status == 404


def test_a_rate_limited_last_chunk_can_be_sent_again(api, emu):
    emu.write_interval = 60
    api.upload("k")
    session = api.start("k")
    assert api.chunk(session, 0, b"z", 1).status == 429
    emu.advance(60)
    assert api.chunk(session, 0, b"z", 1).status == 200
    assert emu.get("bkt/k") == b"z"


def test_xml_multipart_rules(api, emu):
    upload_id = api.request("POST", "/bkt/k?uploads").body.split(b"UploadId>")[1][:-2].decode()
    tags = {n: api.request("PUT", "/bkt/k", A, uploadId=upload_id, partNumber=n).headers["ETag"] for n in (1, 2)}

    def finish(parts):
        listed = "".join(f"<Part><PartNumber>{n}</PartNumber><ETag>{tag}</ETag></Part>" for n, tag in parts)
        return api.request("POST", "/bkt/k", f"<Complete>{listed}</Complete>", uploadId=upload_id)

    assert b"EntityTooSmall" in finish(tags.items()).body
    assert b"InvalidPart" in finish([(1, "wrong")]).body
    assert finish([(2, tags[2])]).headers["x-goog-hash"] == f"crc32c={crc32c(A)}"
    assert emu.get("bkt/k") == A


def test_the_media_and_the_metadata_must_agree_on_the_content_type(api):
    assert api.multipart({"name": "k", "contentType": "text/plain"}, b"").status == 400
    assert api.multipart({"name": "k", "contentType": "Text/X-Part; charset=utf-8"}, b"").status == 200
