"""Keys pasted in the wrong place, who pays for a signed URL, rotated certificates, and impersonation."""

import base64
import json
import logging
import ssl
import subprocess
import sys
import threading
from concurrent.futures import Future
from functools import partial
from urllib.parse import parse_qs, urlsplit

import pytest

from stitchfs.gcs import endpoint
from stitchfs.gcs.grpc import channels
from tests.gcs.test_auth import (  # noqa: F401 - fixtures
    Machine,
    _no_settings_of_this_machine,
    account,
    authority,
    discovering,
    issuer,
    shown,
)
from tests.interrupts import Sweep
from tests.network import Authority, json_reply, proxy, secure_server, serve
from tests.platforms import needs_release
from tests.support import connect, ops

# ruff: noqa: F811 - the fixtures above are arguments below

ACCOUNT = account("http://127.0.0.1:1")
JSON, PEM = json.dumps(ACCOUNT), ACCOUNT["private_key"]
PASTED = {
    "json": JSON,
    "indented": json.dumps(ACCOUNT, indent=2).replace("\n", "\r\n"),
    "bom": "\ufeff" + JSON,
    "quoted": f"'{JSON}'",
    "encoded twice": json.dumps(JSON),
    "python": repr(ACCOUNT),
    "quotes eaten": JSON.replace('"', ""),
    "base64": base64.b64encode(JSON.encode()).decode(),
    "wrapped base64": base64.encodebytes(json.dumps(ACCOUNT, indent=2).encode()).decode(),
    "pem": PEM,
    "escaped pem": PEM.replace("\n", r"\n"),
    "base64 pem": base64.b64encode(PEM.encode()).decode(),
    "bare pem": "".join(PEM.splitlines()[1:-1]),
    "login": json.dumps({"refresh_token": "s3cret-" * 4}),
}


def command(*arguments):
    return subprocess.run([sys.executable, "-m", "stitchfs", *arguments], capture_output=True, text=True)


def shows_any(secret, text):
    return any(secret[at : at + 20] in text for at in range(len(secret) - 20))


@pytest.mark.parametrize("key", PASTED.values(), ids=PASTED)
@pytest.mark.parametrize("setting", ["GOOGLE_APPLICATION_CREDENTIALS", "token"])
def test_a_key_in_place_of_its_path_is_neither_shown_nor_sent(server, discovering, monkeypatch, caplog, key, setting):
    caplog.set_level(logging.DEBUG)
    if setting != "token":
        monkeypatch.setenv(setting, key)
    fs = discovering(token=key if setting == "token" else None)
    with pytest.raises(PermissionError, match=f"{setting}.* a key itself") as caught:
        fs.cat_file("bkt/a")
    assert not shows_any(key, shown(caught.value) + caplog.text + repr(fs) + repr(fs.credentials))
    assert not server.requests


def test_doctor_shows_none_of_a_pasted_key(server, discovering, monkeypatch):
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", JSON)
    done = command("doctor", "--endpoint-url", server.url, "gs://bkt")
    assert (done.returncode, "a key itself" in done.stdout) == (1, True)
    assert not shows_any(JSON, done.stdout + done.stderr)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps({**ACCOUNT, "private_key": PEM.replace("\n", r"\n")}), "escaped twice"),
        (json.dumps({**ACCOUNT, "private_key": PEM[:-200]}), "Cannot use"),
        (json.dumps({**ACCOUNT, "type": PEM}), "where none belongs"),
        (json.dumps(JSON), "not a JSON object"),
        (PASTED["base64"], "not valid JSON"),
        (PEM, "not valid JSON"),
    ],
    ids=["escaped", "cut", "misplaced", "encoded twice", "base64", "pem"],
)
def test_a_damaged_key_file_is_explained_and_not_shown(discovering, tmp_path, text, cause):
    (file := tmp_path / "key.json").write_text(text)
    with pytest.raises(PermissionError, match=cause) as caught:
        discovering(token=file).cat_file("bkt/a")
    assert not shows_any(PEM, shown(caught.value))


@pytest.mark.parametrize("spelling", ['"{}"', "\ufeff{}\r"])
def test_a_path_and_a_key_work_as_an_editor_saves_them(issuer, discovering, monkeypatch, spelling):
    issuer.file.write_text(json.dumps(issuer.account), encoding="utf-8-sig")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", spelling.format(issuer.file))
    assert discovering().cat_file("bkt/a") == b"a"


@pytest.mark.parametrize(("payer", "billed"), [("payer", ["payer"]), (True, ["proj"]), (False, None)])
@pytest.mark.parametrize("version", ["v2", "v4"])
def test_a_signed_url_names_who_pays(server, payer, billed, version):
    url = connect(token=ACCOUNT, requester_pays=payer).sign("bkt/a", version=version, query_parameters={"x": "y"})
    query = parse_qs(urlsplit(url).query)
    assert (query.get("userProject"), query["x"]) == (billed, ["y"])


def test_the_command_signs_who_pays(server, discovering, issuer, monkeypatch):
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(issuer.file))
    done = command("sign", "--endpoint-url", server.url, "--billing-project", "payer", "gs://bkt/a")
    assert "&userProject=payer&X-Goog-Signature=" in done.stdout


@needs_release("google-auth", 2, 63)
def test_a_rotated_client_certificate_is_picked_up(authority, tmp_path, monkeypatch):
    def rotate(name):
        new = authority.ca.issue_cert(name)
        new.cert_chain_pems[0].write_to_path(tmp_path / "cert")
        yield
        new.private_key_pem.write_to_path(tmp_path / "key")

    def answer(request):
        return json_reply({"name": "a", "size": "1", "generation": "1"})

    class Noting(ssl.SSLSocket):
        def do_handshake(self, *args):
            super().do_handshake(*args)
            presented.append(self.getpeercert()["subjectAltName"][0][1])

    workload = {f"{name}_path": str(tmp_path / name) for name in ("cert", "key")}
    (config := tmp_path / "config.json").write_text(json.dumps({"cert_configs": {"workload": workload}}))
    monkeypatch.setenv("GOOGLE_API_CERTIFICATE_CONFIG", str(config))
    monkeypatch.setenv("GOOGLE_API_USE_CLIENT_CERTIFICATE", "true")
    monkeypatch.setattr(endpoint, "_RELOAD_SECONDS", -3600)
    presented, context = [], authority.context()
    context.verify_mode, context.sslsocket_class = ssl.CERT_REQUIRED, Noting
    authority.ca.configure_trust(context)

    list(rotate("old.test"))
    with serve(answer, context) as url:
        fs, rotation = connect(endpoint_url=url, token="anon"), rotate("new.test")
        for _ in ("before", "with only the certificate replaced", "after"):
            assert fs.size("bkt/a.txt") == 1
            next(rotation, None)
    assert presented == ["old.test", "old.test", "new.test"]


# Impersonation


class Iam:
    """IAM's token and signing calls. The local server honours each token that it gives."""

    def __init__(self, server):
        self.server, self.calls, self.failures = server, [], []

    def __call__(self, request):
        self.calls.append((request.path.rpartition("/")[2], request.headers["authorization"], json.loads(request.body)))
        if self.failures:
            status = self.failures.pop(0)
            return json_reply({"error": {"code": status, "message": "getAccessToken failed"}}, status)
        self.server.grant(token := f"borrowed-{len(self.calls)}", "*")
        return json_reply({"accessToken": token, "expireTime": "2999-01-01T00:00:00Z", "signedBlob": "q80="})


@pytest.fixture
def iam(server, issuer, authority, monkeypatch):
    """The proxy leads IAM's name to loopback."""
    iam = Iam(server)
    with serve(iam, authority.context("iamcredentials.googleapis.com")) as url, proxy(url, []) as proxy_url:
        monkeypatch.setenv("HTTPS_PROXY", proxy_url)
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(issuer.file))
        yield iam


@pytest.mark.parametrize("chain", ["one@p.test, two@p.test", ["one@p.test", "two@p.test"], None], ids=str)
def test_the_last_account_of_a_chain_makes_the_requests(server, iam, discovering, monkeypatch, chain):
    monkeypatch.setenv("CLOUDSDK_AUTH_IMPERSONATE_SERVICE_ACCOUNT", "x@p.test" if chain else "one@p.test,two@p.test")
    assert discovering(impersonate_service_account=chain, access="read_only").cat_file("bkt/a") == b"a"
    ((call, bearer, body),) = iam.calls
    assert (call, bearer) == ("two@p.test:generateAccessToken", "Bearer s3cret-0")
    assert body["delegates"] == ["projects/-/serviceAccounts/one@p.test"]
    assert body["scope"] == ["https://www.googleapis.com/auth/devstorage.read_only"]
    assert server.requests[0].headers["Authorization"] == "Bearer borrowed-1"


def test_an_access_token_may_impersonate_and_iam_is_retried(iam, discovering):
    iam.failures = [503]
    assert discovering(token="mine", impersonate_service_account="one@p.test").cat_file("bkt/a") == b"a"
    assert [bearer for _, bearer, _ in iam.calls] == ["Bearer mine"] * 2


def test_refused_impersonation_never_falls_back(server, iam, discovering, monkeypatch):
    iam.failures = [403]
    with pytest.raises(PermissionError, match="impersonating one@p.test.*getAccessToken failed"):
        discovering(impersonate_service_account="one@p.test").cat_file("bkt/a")
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS")
    with pytest.raises(PermissionError, match="needs credentials"):
        discovering(impersonate_service_account="one@p.test").cat_file("bkt/a")
    assert not server.requests


@pytest.mark.parametrize("chain", ["a@p.test/../b", "a@p.test b@p.test", ",", JSON], ids=lambda text: text[:20])
def test_what_is_no_account_is_refused_and_not_shown(chain):
    with pytest.raises(ValueError, match="impersonate_service_account") as caught:
        connect(impersonate_service_account=chain)
    assert not shows_any(PEM, str(caught.value))


def test_the_command_signs_as_the_account_and_doctor_names_it(server, iam, discovering):
    flags = ["--endpoint-url", server.url, "--impersonate-service-account", "one@p.test,two@p.test"]
    query = parse_qs(urlsplit(command("sign", *flags, "gs://bkt/a").stdout.strip()).query)
    assert (query["X-Goog-Credential"][0].split("/")[0], query["X-Goog-Signature"]) == ("two@p.test", ["abcd"])
    ((call, bearer, body),) = iam.calls
    assert (call, bearer, len(body["delegates"])) == ("two@p.test:signBlob", "Bearer s3cret-0", 1)
    assert "impersonating one@p.test, then two@p.test" in command("doctor", *flags).stdout


@pytest.mark.parametrize("zonal", [False, True])
@pytest.mark.parametrize(
    "call",
    [
        ("pipe", "data/a", b"new"),
        ("append", "data/a", b"new"),
        ("rm", ["data/a", "data/c"]),
        ("mv", "data/a", "data/c"),
    ],
    ids=str,
)
def test_read_only_access_holds_for_credentials_that_take_no_scope(server, zonal, call):
    if zonal:
        pytest.importorskip("grpc")
    server.create_bucket("data", **{"locationType": "zone"} if zonal else {})
    server.put("data/a", b"old", **{"finalized": False} if zonal else {})
    server.grant("mine", "*")
    fs = connect(token="mine", access="read_only")
    with pytest.raises(PermissionError, match="access='read_only'"):
        getattr(fs, call[0])(*call[1:])
    assert (server.names("data"), fs.cat("data/a")) == (["a"], b"old")


# Compute Engine, and other universe domains


@needs_release("google-auth", 2, 44)
def test_the_metadata_server_is_reached_over_mutual_tls(server, tmp_path, monkeypatch):
    def metadata(request):
        if "/token" in request.path:
            return json_reply({"access_token": "machine", "expires_in": 3600})
        return json_reply({"email": "machine@p.test", "scopes": []})

    from google.auth.compute_engine import _metadata, _mtls

    machine = Authority(tmp_path)
    machine.ca.issue_cert("machine.test").private_key_and_cert_chain_pem.write_to_path(tmp_path / "client.key")
    context = machine.context()
    context.verify_mode = ssl.CERT_REQUIRED
    machine.ca.configure_trust(context)
    server.grant("machine", "*")
    with serve(metadata, context) as url:
        # google-auth has no settings for these, which are fixed on a real machine.
        (files,) = _mtls.should_use_mds_mtls.__defaults__
        for config in (files, *_mtls.MdsMtlsAdapter.__init__.__defaults__):
            monkeypatch.setattr(config, "ca_cert_path", machine.bundle)
            monkeypatch.setattr(config, "client_combined_cert_path", tmp_path / "client.key")
        monkeypatch.setattr(_metadata, "_GCE_METADATA_HOST", urlsplit(url).netloc)
        monkeypatch.setattr(_metadata, "_GCE_DEFAULT_MDS_HOSTS", [urlsplit(url).netloc])
        monkeypatch.setenv("GCE_METADATA_MTLS_MODE", "default")
        connect(token="cloud", timeout=5).pipe("bkt/a", b"a")
    assert server.requests[0].headers["Authorization"] == "Bearer machine"


@pytest.mark.parametrize("named_by", ["variable", "credentials"])
def test_another_universe_domain_is_no_emulator(server, authority, monkeypatch, named_by):
    monkeypatch.delenv("STORAGE_EMULATOR_HOST")
    options = {"token": (machine := Machine())}
    machine._universe_domain = "cloud.test"
    if named_by == "variable":
        monkeypatch.setenv("GOOGLE_CLOUD_UNIVERSE_DOMAIN", "cloud.test")
    else:
        options["endpoint_url"] = "https://storage.cloud.test"
    with secure_server(authority.context("storage.cloud.test")) as far, proxy(far.url, []) as url:
        monkeypatch.setenv("HTTPS_PROXY", url)
        fs = connect(**options)
        assert (fs.cat("bkt/a"), fs.on_google) == (b"a", True)
        for call in (lambda: fs.ls(""), lambda: fs.mkdir("new-bucket")):
            with pytest.raises(ValueError, match="needs a project"):
                call()
        assert not {"list_buckets", "create_bucket"} & set(ops(far))

    route = channels.route_to(fs._store.client.endpoint)
    assert (route.target, route.secure, route.proxy) == ("dns:///storage.cloud.test", True, url)


# Ctrl-C


@pytest.mark.parametrize(
    "call",
    [lambda fs: fs.project, lambda fs: fs.url("bkt/a"), lambda fs: fs.credentials.maybe_refresh()],
    ids=["project", "url", "refresh"],
)
def test_an_interrupted_sign_in_holds_up_no_other_thread(server, call):
    server.put("bkt/a", b"a")
    for _ in (sweep := Sweep()):
        fs = connect(token=Machine(), project="p", requester_pays=True, timeout=10)
        sweep.interrupt(partial(call, fs))
        assert in_thread_of_its_own(partial(fs.cat_file, "bkt/a")) == b"a"


def in_thread_of_its_own(call):
    result = Future()
    threading.Thread(target=lambda: result.set_result(call()), daemon=True).start()
    return result.result(timeout=20)
