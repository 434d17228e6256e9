"""Signing in, paying, trusting and keeping secrets, against token servers and proxies on loopback."""

import base64
import hashlib
import json
import logging
import os
import ssl
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs, urlsplit

import pytest
import trustme
from cryptography import x509
from google.auth import credentials, exceptions, jwt
from google.cloud import storage
from google.oauth2 import service_account

from stitchfs.testing import Fault
from tests.network import Authority, Reply, forward, json_reply, proxy, secure_server, serve
from tests.platforms import needs_release
from tests.support import MiB, connect, noise, ops, temporaries

LARGE = noise(17 * MiB)
KEY = trustme.CA(key_type=trustme.KeyType.RSA)


@pytest.fixture(autouse=True)
def _no_settings_of_this_machine(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("GOOGLE_", "CLOUDSDK_")) or name.upper().endswith(("_PROXY", "_CA_BUNDLE")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))


class Issuer:
    """A token endpoint. The local server honours each token that it gives."""

    def __init__(self, server):
        self.server = server
        self.tokens, self.claims, self.failures = [], [], []
        self.lifetime = 3600
        self.answering = threading.Event()
        self.answering.set()

    def __call__(self, request):
        self.answering.wait()
        if self.failures:
            return self.failures.pop(0)
        assertion = parse_qs(request.body.decode())["assertion"][0]
        self.claims.append(jwt.decode(assertion, certs=KEY.cert_pem.bytes()))
        self.tokens.append(token := f"s3cret-{len(self.tokens)}")
        self.server.grant(token, "*")
        return json_reply({"access_token": token, "expires_in": self.lifetime})


def account(token_url):
    return {
        "type": "service_account",
        "project_id": "proj",
        "client_email": "robot@example.invalid",
        "private_key": KEY.private_key_pem.bytes().decode(),
        "token_uri": token_url,
    }


@pytest.fixture
def issuer(server, tmp_path):
    server.put("bkt/a", b"a")
    server.grant("nobody", [])
    issuer = Issuer(server)
    with serve(issuer) as url:
        issuer.account, issuer.file = account(url), tmp_path / "key.json"
        issuer.file.write_text(json.dumps(issuer.account))
        yield issuer
        issuer.answering.set()


@pytest.fixture
def discovering(server, monkeypatch):
    """Connects as to the real service, where credentials are looked for."""
    monkeypatch.delenv("STORAGE_EMULATOR_HOST")
    return lambda **options: connect(endpoint_url=server.url, **options)


@pytest.fixture
def authority(tmp_path, monkeypatch):
    authority = Authority(tmp_path)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", authority.bundle)
    return authority


def read_on_eight_threads(fs):
    together = threading.Barrier(8)

    def read(_):
        together.wait()
        return fs.cat_file("bkt/a")

    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(read, range(8)))


# Finding credentials


@pytest.mark.parametrize("route", ["variable", "gcloud", "path", "dict", "object"])
def test_a_service_account_signs_in(issuer, discovering, monkeypatch, route):
    if route == "variable":
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(issuer.file))
    if route == "gcloud":
        issuer.file.rename(issuer.file.with_name("application_default_credentials.json"))
    given = service_account.Credentials.from_service_account_info(issuer.account)
    fs = discovering(token={"path": str(issuer.file), "dict": issuer.account, "object": given}.get(route))

    fs.append("bkt/a", b"b")
    assert (fs.cat_file("bkt/a"), fs.project) == (b"ab", "proj")
    (claims,) = issuer.claims
    assert claims["iss"] == "robot@example.invalid"
    assert claims["scope"] == "https://www.googleapis.com/auth/devstorage.full_control"


@pytest.mark.parametrize(
    "text",
    [
        *["{", "", "[]", "7", "{}", '{"type": "other"}', None],
        json.dumps({**account("http://127.0.0.1:1"), "private_key": "s3cret"}),
        json.dumps({**account("http://127.0.0.1:1"), "private_key": None}),
        json.dumps({"type": "external_account", "credential_source": "s3cret"}),
    ],
    ids=lambda text: str(text)[:20],
)
@pytest.mark.parametrize("route", ["variable", "token"])
def test_a_broken_credentials_file_is_named_and_no_request_is_made(
    server, discovering, tmp_path, monkeypatch, text, route
):
    file = tmp_path / "broken.json"
    if text is not None:
        file.write_text(text)
    if route == "variable":
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(file))

    with pytest.raises(PermissionError, match="broken.json") as caught:
        discovering(token=str(file) if route == "token" else None).cat_file("bkt/a")
    assert "s3cret" not in shown(caught.value)
    assert not server.requests


def test_broken_gcloud_credentials_do_not_become_anonymous(server, discovering, tmp_path):
    (tmp_path / "application_default_credentials.json").write_text("{")
    with pytest.raises(PermissionError, match="application_default_credentials.json"):
        discovering().cat_file("bkt/a")
    assert not server.requests


def test_with_no_credentials_public_objects_are_read(server, discovering):
    server.put("bkt/a", b"a")
    assert discovering().cat_file("bkt/a") == b"a"
    assert "Authorization" not in server.requests[0].headers


@pytest.mark.parametrize(("known", "status"), [("another", 401), (None, 403)])
@pytest.mark.parametrize("call", [("cat_file", "bkt/a"), ("ls", "bkt"), ("rm", ["bkt/a", "bkt/b"])], ids=str)
def test_with_no_credentials_a_denial_says_how_to_log_in(server, discovering, known, status, call):
    server.grant(known, [])
    advice = f"HTTP {status}.*no credentials were found.*gcloud auth application-default login"
    with pytest.raises(PermissionError, match=advice):
        getattr(discovering(), call[0])(call[1])


def test_google_default_requires_credentials(server, discovering):
    with pytest.raises(PermissionError, match="default credentials"):
        discovering(token="google_default").cat_file("bkt/a")
    assert not server.requests


def test_anon_and_the_emulator_variable_look_for_no_credentials(server, monkeypatch):
    server.put("bkt/a", b"a")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", "missing.json")
    assert connect().cat_file("bkt/a") == b"a"
    monkeypatch.delenv("STORAGE_EMULATOR_HOST")
    assert connect(endpoint_url=server.url, token="anon").cat_file("bkt/a") == b"a"


# Refreshing


@pytest.mark.parametrize("noticed_by", ["the service", "the client"])
def test_a_token_that_expires_under_eight_threads_is_refreshed_once(server, issuer, noticed_by):
    fs = connect(token=issuer.account)
    assert read_on_eight_threads(fs) == [b"a"] * 8
    assert len(issuer.tokens) == 1

    server.revoke(issuer.tokens[0])
    if noticed_by == "the client":
        fs.credentials.credentials.expiry = datetime(2000, 1, 1)
    assert read_on_eight_threads(fs) == [b"a"] * 8
    assert len(issuer.tokens) == 2


def test_a_short_lived_token_is_not_refreshed_for_each_request(issuer):
    issuer.lifetime = 120
    assert read_on_eight_threads(connect(token=issuer.account)) == [b"a"] * 8
    assert len(issuer.tokens) == 1


@pytest.mark.parametrize("op", ["upload", "compose", "batch", "start_upload"])
def test_a_token_may_expire_at_any_step_of_a_write(server, issuer, op):
    fs = connect(token=issuer.account, parallel_uploads=op != "start_upload")
    server.before(op, lambda: server.revoke(issuer.tokens[0]))
    fs.pipe_file("bkt/f", LARGE)
    assert (server.get("bkt/f") == LARGE, temporaries(server), len(issuer.tokens)) == (True, [], 2)


@pytest.mark.parametrize("deleted_first", [0, 1])
def test_a_token_may_expire_inside_a_batch(server, issuer, deleted_first):
    server.put("bkt/b", b"b")
    server.inject(Fault("status", op="delete", status=401, skip=deleted_first, times=2))
    connect(token=issuer.account).rm(["bkt/a", "bkt/b"])
    assert (server.names("bkt"), len(issuer.tokens)) == ([], 2)


def test_a_fixed_token_that_has_expired_fails_at_once_and_says_why(server):
    server.put("bkt/a", b"a")
    server.grant("s3cret", "*", expires_in=3600)
    fs = connect(token="s3cret")
    assert fs.cat_file("bkt/a") == b"a"

    server.advance(3601)
    with pytest.raises(PermissionError, match="has expired or is invalid, and cannot be refreshed"):
        fs.cat_file("bkt/a")
    assert ops(server) == ["download"] * 2


def test_a_new_token_that_is_refused_too_ends_the_call(server, issuer):
    server.inject(Fault("status", status=401, times=None))
    with pytest.raises(PermissionError, match="key.json"):
        connect(token=issuer.file).cat_file("bkt/a")
    assert len(issuer.tokens) == 2


def test_a_revoked_key_fails_at_once_with_the_reason(server, issuer):
    issuer.failures = [json_reply({"error": "invalid_grant", "error_description": "Key is disabled"}, 400)]
    with pytest.raises(PermissionError, match="key.json.*Key is disabled"):
        connect(token=issuer.file).cat_file("bkt/a")
    assert not server.requests


class Machine(credentials.Scoped, credentials.Credentials):
    """Behaves as the metadata server's credentials do: no key, and no name until the first refresh."""

    requires_scopes = False

    def __init__(self, scopes=("storage",)):
        super().__init__()
        self.service_account_email, self.outages, self._scopes = "default", 0, scopes

    def with_scopes(self, scopes, default_scopes=None):
        twin = Machine(scopes)
        twin._universe_domain = self._universe_domain
        return twin

    def refresh(self, request):
        if self.outages:
            self.outages -= 1
            raise exceptions.RefreshError("no answer") from exceptions.TransportError()
        self.service_account_email, self.token = "machine@example.invalid", self._scopes[0].rpartition("/")[2]


def test_a_metadata_server_that_has_answered_before_is_waited_for(server):
    server.put("bkt/a", b"a")
    fs = connect(token=(machine := Machine()))
    machine.outages = 1
    with pytest.raises(PermissionError, match="no answer"):
        fs.cat_file("bkt/a")
    assert fs.cat_file("bkt/a") == b"a"

    machine.outages = 2
    server.inject(Fault("status", status=401))
    server.inject(Fault("status", status=401, times=2))
    assert fs.cat_file("bkt/a") == b"a"


def test_a_token_server_that_never_answers_costs_one_timeout_however_many_wait(issuer):
    issuer.answering.clear()
    fs = connect(token=issuer.account, timeout=0.5)
    with ThreadPoolExecutor(32) as pool:
        reads = [pool.submit(fs.cat_file, "bkt/a") for _ in range(32)]
        # One after another, they would take 16 s.
        errors = [read.exception(timeout=8) for read in reversed(reads)]
        assert all(isinstance(error, TimeoutError) and "Cannot refresh" in str(error) for error in errors)


# Requester pays

CALLS = {
    "cat": lambda fs: fs.cat_file("paid/d/a"),
    "info": lambda fs: fs.info("paid/d/a"),
    "exists": lambda fs: fs.exists("paid/d/none"),
    "ls": lambda fs: fs.ls("paid"),
    "glob": lambda fs: fs.glob("paid/**/a"),
    "pipe": lambda fs: fs.pipe_file("paid/f", b"f"),
    "parts": lambda fs: fs.pipe_file("paid/f", LARGE),
    "session": lambda fs: fs.pipe_file("paid/f", LARGE, parallel_uploads=False),
    "rewrite": lambda fs: fs.append("paid/d/a", b"+", append_mode="rewrite"),
    "compose": lambda fs: fs.append("paid/d/a", b"+", append_mode="compose"),
    "copy": lambda fs: fs.cp_file("paid/d/a", "bkt/a"),
    "move": lambda fs: fs.mv("paid/d", "paid/e", recursive=True),
    "merge": lambda fs: fs.merge("paid/f", ["paid/d/a", "paid/d/b"]),
    "setxattrs": lambda fs: fs.setxattrs("paid/d/a", colour="red"),
    "mkdir": lambda fs: fs.mkdir("paid/e"),
    "rm": lambda fs: fs.rm("paid/d/a"),
    "batch": lambda fs: fs.rm(["paid/d/a", "paid/d/b"]),
    "sweep": lambda fs: fs.sweep("paid"),
    "bucket": lambda fs: fs.make_bucket_requester_pays("paid", False),
}


@pytest.fixture
def paid(server):
    server.create_bucket("paid", billing={"requesterPays": True})
    for name in "ab":
        server.put(f"paid/d/{name}", b"x")


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_every_call_bills_the_project(server, paid, call):
    call(connect(requester_pays="payer"))
    assert {request.query["userProject"] for request in server.requests} == {"payer"}
    assert not temporaries(server, "paid")


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_without_a_billing_project_every_call_names_the_option(fs, paid, call):
    with pytest.raises(PermissionError, match="requester_pays="):
        call(fs)


def test_requester_pays_true_bills_the_project_of_the_credentials(server, paid, issuer):
    assert connect(token=issuer.account, requester_pays=True).cat_file("paid/d/a") == b"x"
    assert server.requests[0].query["userProject"] == "proj"
    with pytest.raises(ValueError, match="No project is set to pay"):
        connect(requester_pays=True).cat_file("paid/d/a")


# TLS and proxies


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
def test_data_moves_over_verified_tls(tmp_path, monkeypatch, variable):
    monkeypatch.setenv(variable, (authority := Authority(tmp_path)).bundle)
    with secure_server(authority.context()) as server:
        fs = connect(endpoint_url=server.url, token="s3cret")
        for parallel in (True, False):
            fs.pipe_file("bkt/f", LARGE, parallel_uploads=parallel)
            assert fs.cat_file("bkt/f") == LARGE


def test_roots_may_be_a_directory(authority, monkeypatch, tmp_path):
    (folder := tmp_path / "roots").mkdir()
    # OpenSSL finds a root by a hash of its subject, and trustme's subjects have no fixed one.
    authority.ca.cert_pem.write_to_path(folder / f"{subject_hash(authority.ca)}.0")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(folder))
    with secure_server(authority.context()) as server:
        assert connect(endpoint_url=server.url, token="anon").cat_file("bkt/a") == b"a"


def subject_hash(ca):
    subject = x509.load_pem_x509_certificate(ca.cert_pem.bytes()).subject
    lowered = x509.Name(x509.NameAttribute(part.oid, part.value.lower()) for part in subject).public_bytes()
    return hashlib.sha1(lowered[2:]).digest()[3::-1].hex()


@pytest.mark.parametrize("flaw", ["unknown root", "another name", "expired", "missing bundle"])
def test_a_bad_certificate_is_refused_before_anything_is_sent(authority, monkeypatch, flaw):
    past = {"not_after": datetime.now(UTC) - timedelta(days=1)} if flaw == "expired" else {}
    context = authority.context("other.test" if flaw == "another name" else "127.0.0.1", **past)
    if flaw == "unknown root":
        monkeypatch.delenv("REQUESTS_CA_BUNDLE")
    if flaw == "missing bundle":
        os.remove(authority.bundle)

    with secure_server(context) as server:
        fs = connect(endpoint_url=server.url, token="s3cret")
        with pytest.raises(ConnectionError, match="(?i)certificate|roots.pem"):
            fs.cat_file("bkt/a")
        assert (server.requests, fs.metrics["retries"]) == ([], 0)


def test_a_bad_certificate_of_the_token_server_is_refused_at_once(server, authority):
    issuer, context = Issuer(server), authority.context("other.test")
    with serve(issuer, context) as url, pytest.raises(PermissionError, match="CERTIFICATE_VERIFY_FAILED"):
        connect(token=account(url)).cat_file("bkt/a")
    assert not issuer.tokens


@needs_release("google-auth", 2, 63)
@pytest.mark.parametrize("setting", ["true", None, "false"])
def test_a_workload_certificate_is_presented_when_the_sdk_would(authority, tmp_path, monkeypatch, setting):
    mine, files = authority.ca.issue_cert("client.test"), {name: str(tmp_path / name) for name in ("cert", "key")}
    mine.cert_chain_pems[0].write_to_path(files["cert"])
    mine.private_key_pem.write_to_path(files["key"])
    workload = {f"{name}_path": file for name, file in files.items()}
    (config := tmp_path / "config.json").write_text(json.dumps({"cert_configs": {"workload": workload}}))
    monkeypatch.setenv("GOOGLE_API_CERTIFICATE_CONFIG", str(config))
    if setting:
        monkeypatch.setenv("GOOGLE_API_USE_CLIENT_CERTIFICATE", setting)
    context = authority.context()
    context.verify_mode = ssl.CERT_REQUIRED
    authority.ca.configure_trust(context)

    with secure_server(context) as server:
        if setting == "false":
            with pytest.raises(TimeoutError):
                connect(endpoint_url=server.url, token=Machine(), timeout=0.2).cat_file("bkt/a")
        else:
            assert connect(endpoint_url=server.url, token=Machine()).cat_file("bkt/a") == b"a"


@pytest.mark.parametrize("variable", ["HTTPS_PROXY", "https_proxy", "ALL_PROXY"])
def test_requests_go_through_the_proxy(authority, monkeypatch, variable):
    asked, authorization = [], "Basic " + base64.b64encode(b"me:p@ss").decode()
    with secure_server(authority.context("storage.test")) as server, proxy(server.url, asked, authorization) as url:
        monkeypatch.setenv(variable, url.replace("//", "//me:p%40ss@"))
        fs = connect(endpoint_url="https://storage.test", token="anon")
        fs.append("bkt/a", b"b")
        assert fs.cat_file("bkt/a") == b"ab"
    assert set(asked) == {"storage.test:443"}


def test_plain_http_goes_through_http_proxy_in_capitals(server, monkeypatch):
    server.put("bkt/a", b"a")
    with serve(lambda request: forward(request, server.url)) as url:
        monkeypatch.setenv("HTTP_PROXY", url)
        assert connect(endpoint_url="http://storage.test").cat_file("bkt/a") == b"a"


@pytest.mark.parametrize("exempt", ["localhost", "other.test, localhost:{port}", "*"])
def test_no_proxy_exempts_a_host(authority, monkeypatch, exempt):
    asked = []
    with secure_server(authority.context("localhost")) as server, proxy(server.url, asked) as url:
        port = urlsplit(server.url).port
        monkeypatch.setenv("HTTPS_PROXY", url)
        monkeypatch.setenv("NO_PROXY", exempt.format(port=port))
        assert connect(endpoint_url=f"https://localhost:{port}", token="anon").cat_file("bkt/a") == b"a"
    assert not asked


@pytest.mark.parametrize("ending", ["", ":x"], ids=["refuses", "malformed"])
def test_a_proxy_that_cannot_work_fails_at_once_and_keeps_its_password(server, monkeypatch, ending):
    with proxy(server.url, []) as url:
        monkeypatch.setenv("HTTPS_PROXY", url.replace("//", "//me:s3cret@") + ending)
        with pytest.raises(ConnectionError, match="407|proxy") as caught:
            connect(endpoint_url="https://storage.test", timeout=5).cat_file("bkt/a")
    assert "s3cret" not in shown(caught.value)


# Signed URLs


@pytest.mark.parametrize("option", ["credentials", "client"])
def test_sign_takes_other_credentials(fs, server, option):
    key = service_account.Credentials.from_service_account_info(account("http://127.0.0.1:1"))
    given = {"credentials": None, "client": None, option: key if option == "credentials" else storage.Client("p", key)}
    url = fs.sign("bkt/a", **given)
    assert url.startswith(f"{server.url}/bkt/a?")
    assert parse_qs(urlsplit(url).query)["X-Goog-Credential"][0].startswith("robot@example.invalid/")


def test_sign_takes_a_host_of_the_bucket(issuer):
    url = connect(token=issuer.account).sign("bkt/a", bucket_bound_hostname="cdn.test", scheme="https")
    assert url.startswith("https://cdn.test/a?")


@needs_release("google-cloud-storage", 3, 18)
@pytest.mark.parametrize("allowed", [True, False])
def test_an_account_without_a_key_signs_through_iam(server, authority, monkeypatch, allowed):
    def iam(request):
        calls.append((request.path, request.headers["authorization"]))
        return json_reply({"signedBlob": "q80="}) if allowed else Reply(403, b"signBlob denied")

    calls, machine = [], Machine()
    machine._universe_domain = "cloud.test"
    monkeypatch.setenv("GOOGLE_CLOUD_UNIVERSE_DOMAIN", "cloud.test")
    with serve(iam, authority.context("iamcredentials.cloud.test")) as iam_url, proxy(iam_url, []) as url:
        monkeypatch.setenv("HTTPS_PROXY", url)
        if allowed:
            assert connect(token=machine).sign("bkt/a").endswith("X-Goog-Signature=abcd")
        else:
            with pytest.raises(PermissionError, match="signBlob denied"):
                connect(token=machine).sign("bkt/a")
    route = "/v1/projects/-/serviceAccounts/machine@example.invalid:signBlob?alt=json"
    assert calls == [(route, "Bearer cloud-platform")]


# Secrets


def shown(error):
    return repr(error) + "".join(traceback.format_exception(error, limit=0))


@pytest.mark.parametrize("fixed", [True, False], ids=["access token", "key"])
@pytest.mark.parametrize("status", [400, 401, 403, 410, 503, None])
def test_no_token_key_or_session_reaches_a_message_log_or_repr(server, issuer, caplog, fixed, status):
    def gateway(request):
        if request.method != "PUT":
            return forward(request, server.url)
        sessions.append(parse_qs(urlsplit(request.path).query)["upload_id"][0])
        if status is None:
            raise ConnectionError
        return Reply(status, f"Cannot {request.path} with {request.headers['authorization']}".encode())

    sessions = []
    server.grant("s3cret", "*")
    caplog.set_level(logging.DEBUG)
    with serve(gateway) as url:
        fs = connect(endpoint_url=url, token="s3cret" if fixed else issuer.account, parallel_uploads=False)
        file = fs.open("bkt/f", "wb", timeout=1 if status in (503, None) else 60)
        with pytest.raises(OSError, match="gs://bkt/f") as caught, file:
            file.write(LARGE)

    text = "\n".join([shown(caught.value), caplog.text, repr(fs), repr(file), repr(fs.credentials), repr(fs.metrics)])
    assert sessions
    assert status in (None, 410) or "Bearer [hidden]" in text
    assert "upload_chunk" in text
    for secret in ["s3cret", issuer.account["private_key"].splitlines()[1], *sessions]:
        assert secret not in text
