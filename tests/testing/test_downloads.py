import gzip

import pytest

from tests.testing.plain_http import crc32c, object_path

DIGITS = b"0123456789"


@pytest.mark.parametrize("path", ["/download" + object_path("k"), object_path("k"), "/bkt/k"])
@pytest.mark.parametrize(
    ("data", "wanted", "status", "body", "content_range"),
    [
        (DIGITS, "2-4", 206, b"234", "2-4/10"),
        (DIGITS, "7-", 206, b"789", "7-9/10"),
        (DIGITS, "-2", 206, b"89", "8-9/10"),
        (DIGITS, "-20", 206, DIGITS, "0-9/10"),
        (DIGITS, "8-99", 206, b"89", "8-9/10"),
        (DIGITS, "10-", 416, None, "*/10"),
        (DIGITS, "5-2", 200, DIGITS, None),
        (DIGITS, "junk", 200, DIGITS, None),
        (DIGITS, "0-1,3-4", 501, None, None),
        (b"", "0-", 416, None, "*/0"),
        (b"", "0-0", 416, None, "*/0"),
        (b"", "-1", 206, b"", "0-0/0"),
    ],
)
def test_ranges(api, emu, path, data, wanted, status, body, content_range):
    generation = emu.put("bkt/k", data)["generation"]
    answer = api.request("GET", path, None, {"Range": f"bytes={wanted}"}, alt="media")
    assert answer.status == status
    assert answer.headers["Content-Range"] == (content_range and f"bytes {content_range}")
    if body is None:
        assert "x-goog-generation" not in answer.headers
        assert not answer.body.startswith(b"{")
    else:
        assert (answer.body, answer.headers["x-goog-generation"]) == (body, generation)


def test_only_whole_objects_have_a_hash(api, emu):
    md5 = emu.put("bkt/k", DIGITS)["md5Hash"]
    assert api.download("k").headers["x-goog-hash"] == f"crc32c={crc32c(DIGITS)},md5={md5}"
    assert api.download("k", {"Range": "bytes=0-"}).headers["x-goog-hash"] == f"crc32c={crc32c(DIGITS)}"
    assert "x-goog-hash" not in api.download("k", {"Range": "bytes=1-"}).headers


@pytest.mark.parametrize(
    ("fields", "accept", "decoded"),
    [
        ({}, "identity", True),
        ({}, "gzip;q=0", True),
        ({}, "br, gzip", False),
        ({"cacheControl": "no-transform"}, "identity", False),
        ({"contentType": "application/gzip"}, "gzip", True),
        ({"contentType": "application/gzip", "cacheControl": "no-transform"}, "gzip", False),
    ],
)
def test_gzip_transcoding(api, emu, fields, accept, decoded):
    packed = gzip.compress(DIGITS)
    emu.put("bkt/k", packed, contentEncoding="gzip", **fields)
    answer = api.download("k", {"Accept-Encoding": accept, "Range": "bytes=2-4"})
    seen = answer.status, answer.body, answer.headers["Content-Length"], answer.headers["Content-Encoding"]
    assert seen == ((200, DIGITS, None, None) if decoded else (206, packed[2:5], "3", "gzip"))
    assert answer.headers["x-goog-stored-content-length"] == str(len(packed))


@pytest.mark.parametrize("versioned", [False, True])
def test_an_overwritten_generation(api, emu, rebuild, versioned):
    rebuild(versioning={"enabled": versioned})
    old = emu.put("bkt/k", b"old")["generation"]
    emu.put("bkt/k", b"new")
    assert api.download("k", ifGenerationMatch=old).status == 412
    answer = api.download("k", generation=old)
    assert (answer.status, answer.body == b"old") == ((200, True) if versioned else (404, False))


def test_xml_head_and_conditions(api, emu):
    emu.put("bkt/a/b", DIGITS, metadata={"colour": "red"})
    head = api.request("HEAD", "/bkt/a%2Fb")
    assert (head.headers["Content-Length"], head.headers["x-goog-meta-colour"]) == ("10", "red")
    for header, value, status in [
        ("If-Match", '"other"', 412),
        ("If-Match", head.headers["ETag"], 200),
        ("If-None-Match", head.headers["ETag"], 304),
        ("If-Modified-Since", head.headers["Last-Modified"], 304),
    ]:
        assert api.request("GET", "/bkt/a/b", None, {header: value}).status == status
    assert api.request("GET", "/bkt/a/b?X-Goog-Date=20200101T000000Z&X-Goog-Expires=60").status == 400
    assert b"NoSuchKey" in api.request("GET", "/bkt/none").body


def test_the_error_of_a_download_is_html(api):
    assert api.download("<a>").body.endswith(b"bkt/&lt;a&gt;")
