"""Requests have the shape that the service documents, and replies are understood in each shape they can take."""

import json
import socket
import threading
from urllib.parse import urlsplit

import pytest

from stitchfs import ObjectChangedError
from stitchfs.testing import Fault
from tests.network import Reply, forward, serve
from tests.support import MiB, connect, noise, ops

LARGE = noise(17 * MiB)


def only(server, op):
    (request,) = [request for request in server.requests if request.op == op]
    return request


def test_calls_that_take_no_body_send_an_empty_one(fs, server):
    server.create_bucket(
        "tree",
        hierarchicalNamespace={"enabled": True},
        iamConfiguration={"uniformBucketLevelAccess": {"enabled": True}},
    )
    server.put("tree/d/a", b"a")
    fs.mv_file("tree/d/a", "tree/d/b")
    fs.mv("tree/d", "tree/e", recursive=True)
    file = fs.open("bkt/f", "wb", parallel_uploads=False)
    file.write(LARGE)
    file.discard()

    for op in ("move", "rename_folder", "cancel_upload"):
        headers = only(server, op).headers
        assert (headers["Content-Length"], headers.get("Content-Type")) == ("0", None)


def test_uploads_state_their_length_and_wait_for_no_100_continue(fs, server):
    fs.pipe({"bkt/small": b"a", "bkt/medium": LARGE[: 2 * MiB], "bkt/large": LARGE}, parallel_uploads=False)
    for request in server.requests:
        assert int(request.headers["Content-Length"]) >= request.bytes_in
        assert not {"Expect", "Transfer-Encoding"} & set(request.headers)


def test_a_stalled_copy_is_sent_again(server):
    server.put("bkt/a", b"a")
    server.inject(Fault("stall", op="rewrite"))
    connect(speed=30).cp_file("bkt/a", "bkt/b")
    assert (server.get("bkt/b"), ops(server)) == (b"a", ["rewrite", "rewrite"])


def test_one_call_of_a_copy_is_asked_to_move_a_bounded_amount(fs, server):
    server.put("bkt/a", b"abcdef", storageClass="NEARLINE")
    fs.cp_file("bkt/a", "bkt/b")
    assert [request.query["maxBytesRewrittenPerCall"] for request in server.requests] == [str(256 * MiB)] * 2


@pytest.mark.parametrize(("op", "seconds"), [("rewrite", 50), ("list", 25)])
def test_a_call_that_is_always_slow_gets_longer_until_it_ends(server, op, seconds):
    server.put("bkt/a", b"a")
    server.inject(Fault("stall", op=op, seconds=seconds / 100, times=None))
    fs = connect(speed=100, timeout=1000)
    fs.cp_file("bkt/a", "bkt/b")
    assert fs.ls("bkt") == ["bkt/a", "bkt/b"]


@pytest.mark.parametrize("name", ["requester pays.txt", "the specified bucket does not exist"])
@pytest.mark.parametrize("method", ["cat_file", "info"])
def test_a_name_that_an_error_quotes_does_not_change_its_meaning(fs, name, method):
    with pytest.raises(FileNotFoundError, match="No such file"):
        getattr(fs, method)(f"bkt/{name}")


def test_the_html_error_of_a_download_is_shown_as_text():
    denial = Reply(403, b"Permission &#39;storage.objects.get&#39; denied")
    with serve(lambda request: denial) as url, pytest.raises(PermissionError, match="'storage.objects.get' denied"):
        connect(endpoint_url=url, token="anon").cat_file("bkt/a")


def test_a_read_follows_a_redirect_and_keeps_its_token_from_the_other_host(server):
    server.put("bkt/a", b"abcdef")
    with serve(lambda request: Reply(307, b"Moved", {"Location": server.url + request.path})) as url:
        assert connect(endpoint_url=url, token="s3cret").cat_file("bkt/a", 1, 3) == b"bc"
    assert "Authorization" not in only(server, "download").headers


@pytest.mark.parametrize("location", ["/again", "file:///dev/null"])
def test_a_redirect_that_leads_nowhere_fails_at_once(location):
    with serve(lambda request: Reply(302, headers={"Location": location})) as url, pytest.raises(ConnectionError):
        connect(endpoint_url=url, token="anon").cat_file("bkt/a")


def test_an_upload_session_may_have_a_relative_address(server):
    def gateway(request):
        reply = forward(request, server.url)
        if location := reply.headers.get("Location"):
            reply.headers["Location"] = urlsplit(location)._replace(scheme="", netloc="").geturl()
        return reply

    with serve(gateway) as url:
        connect(endpoint_url=url, requester_pays="payer").pipe_file("bkt/f", LARGE, parallel_uploads=False)
    assert server.get("bkt/f") == LARGE


def test_a_read_keeps_to_one_generation_where_replies_do_not_name_it(server):
    def gateway(request):
        reply = forward(request, server.url)
        reply.headers = {name: value for name, value in reply.headers.items() if not name.startswith("x-goog-")}
        return reply

    server.put("bkt/f", LARGE)
    with serve(gateway) as url:
        fs = connect(endpoint_url=url)
        assert fs.cat_file("bkt/f") == LARGE
        with fs.open("bkt/f") as file:
            server.put("bkt/f", bytes(len(LARGE)))
            with pytest.raises(ObjectChangedError):
                file.read_at(9 * MiB, 1)


@pytest.mark.parametrize("status", [404, 405, 501])
def test_deletes_go_one_by_one_where_there_are_no_batches(server, status):
    for name in "abc":
        server.put(f"bkt/{name}", b"")
    server.inject(Fault("status", op="batch", status=status, times=None))
    connect().rm(["bkt/a", "bkt/b"])
    assert server.names("bkt") == ["c"]


def test_a_batch_whose_replies_are_lost_does_not_report_its_own_deletions_as_missing(server):
    def gateway(request):
        reply = forward(request, server.url)
        return Reply() if request.method == "POST" and ops(server).count("batch") == 1 else reply

    for name in "abc":
        server.put(f"bkt/{name}", b"")
    with serve(gateway) as url:
        connect(endpoint_url=url).rm(["bkt/a", "bkt/b"])
    assert server.names("bkt") == ["c"]


def test_a_refusal_that_comes_before_the_body_has_left_is_reported():
    body = json.dumps({"error": {"message": "Not yours"}}).encode()

    def refuse(listener):
        with listener.accept()[0] as connection:
            connection.recv(1024)
            connection.sendall(b"HTTP/1.1 403 Forbidden\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
            finished.wait()

    finished = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=refuse, args=[listener], daemon=True).start()
        fs = connect(endpoint_url=f"http://127.0.0.1:{listener.getsockname()[1]}", token="anon", timeout=10)
        try:
            with pytest.raises(PermissionError, match="Not yours"):
                fs.pipe_file("bkt/f", LARGE[: 16 * MiB])
        finally:
            finished.set()


@pytest.mark.parametrize("value", ["default", " "])
def test_a_variable_that_names_no_emulator_is_not_taken_for_an_address(monkeypatch, value):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", value)
    assert connect(token="anon").base == "https://storage.googleapis.com/storage/v1/"
