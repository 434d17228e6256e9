"""Where requests go and how they get there, as users of Google's SDK expect."""

import math
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any
from urllib.parse import urlencode, urlsplit

import pycurl

from stitchfs.gcs.auth import Identity
from stitchfs.gcs.credentials import CredentialsError, refresh
from stitchfs.gcs.refusals import redacted
from stitchfs.http.messages import Transient
from stitchfs.options import Options
from stitchfs.paths import ObjectPath
from stitchfs.runtime.forking import delaying_forks

LONGEST_V4_SIGNATURE = timedelta(days=7)

_DEFAULT_URL = "https://storage.googleapis.com"
_MUTUAL_TLS_URL = "https://storage.mtls.googleapis.com"
_REDIRECTIONS = ("STORAGE_EMULATOR_HOST", "API_ENDPOINT_OVERRIDE", "GOOGLE_CLOUD_UNIVERSE_DOMAIN")
_SIGNING_TIMEOUT = 30.0
_RELOAD_SECONDS = 2.0

CurlSettings = list[tuple[int, Any]]


class Endpoint:
    """The service's address, and how libcurl reaches it. It follows a client certificate that is rotated."""

    def __init__(self, url: str, certificate: CurlSettings, *, is_google: bool) -> None:
        self.url = url
        self.is_google = is_google  # the real service, in any universe domain
        self._route = [*_proxy(url), *_trust(url)]
        self._settings = self._route + certificate
        self._reload_at = time.monotonic() + _RELOAD_SECONDS if certificate else math.inf

    def curl_settings(self) -> CurlSettings:
        """The same list until the certificate changes."""
        return self._settings

    def claim_reload(self) -> bool:
        """True every few seconds, for the one request that is to reload the certificate. Others go on meanwhile."""
        if (now := time.monotonic()) < self._reload_at:
            return False
        self._reload_at = now + _RELOAD_SECONDS
        return True

    def reload_certificate(self) -> None:
        started = time.monotonic()
        with suppress(CredentialsError):  # halfway through a rotation, the old one has to serve
            if (settings := self._route + _load_certificate()) != self._settings:
                self._settings = settings
        self._reload_at += 100 * (time.monotonic() - started)  # a device's comes from a slow command


@delaying_forks()
def resolve(options: Options, identity: Identity) -> Endpoint:
    url = options.endpoint_url or _implied_url(identity.find().credentials)
    certificate = _client_certificate(identity) if url.lower().startswith("https:") else []
    mutual = os.environ.get("GOOGLE_API_USE_MTLS_ENDPOINT", "auto")
    if url == _DEFAULT_URL and (mutual == "always" or (certificate and mutual != "never")):
        url = _MUTUAL_TLS_URL
    return Endpoint(url, certificate, is_google=_is_google(url, identity))


def sign(identity: Identity, url: str, path: ObjectPath, expiration: timedelta, **given: Any) -> str:
    options: dict[str, Any] = {"version": "v4"}
    options |= {name: value for name, value in given.items() if value is not None}
    client = options.get("client")
    # A client has no public name for its credentials. Should the private one go, the SDK signs unaided.
    own = getattr(client, "_credentials", None) if client else identity.found().credentials
    credentials = options.get("credentials") or own
    if (credentials or not client) and not (hasattr(credentials, "sign_bytes") or "access_token" in options):
        source = "the credentials given" if client or "credentials" in options else identity.source
        options |= _for_iam(credentials, options.get("service_account_email"), source)
    if not (options.get("virtual_hosted_style") or options.get("bucket_bound_hostname")):  # the SDK takes only one
        options.setdefault("api_access_endpoint", url)
    blob = (client or _sdk_client(credentials)).bucket(path.bucket).blob(path.key)
    query, unsigned = options.get("query_parameters", {}), ""
    if "userProject" not in query and (payer := identity.billing_project()):
        if options["version"] == "v4":
            options["query_parameters"] = {**query, "userProject": payer}
        else:  # for version 2, the SDK would put the name in lower case
            unsigned = "&" + urlencode({"userProject": payer})
    with _google_auth("Cannot sign"):
        return str(blob.generate_signed_url(expiration=expiration, generation=path.generation, **options)) + unsigned


def _for_iam(credentials: Any, account: str | None, source: str) -> dict[str, str]:
    """The options with which the SDK asks IAM to sign, for a service account whose key is not here."""
    with delaying_forks():
        from google.auth.credentials import Scoped

    if credentials is None or not (account or getattr(credentials, "service_account_email", None)):
        raise CredentialsError(f"Signing needs a service account; this is {source}")
    if isinstance(credentials, Scoped):  # IAM refuses a token that is only for storage
        credentials = credentials.with_scopes(["https://www.googleapis.com/auth/cloud-platform"])
    if isinstance(credentials, Scoped) or not credentials.valid:
        try:
            refresh(credentials, source, _SIGNING_TIMEOUT)  # which also learns the name of a machine's account
        except Transient as fault:
            raise CredentialsError(str(fault)) from None
    return {"service_account_email": account or credentials.service_account_email, "access_token": credentials.token}


def _implied_url(credentials: Any) -> str:
    """The SDK's choice. Loading it takes longer than a short command's requests, so it is asked only if in doubt."""
    if not any(map(os.environ.get, _REDIRECTIONS)):
        if credentials is None:
            return _DEFAULT_URL
        with _google_auth("Cannot use the credentials"):
            if getattr(credentials, "universe_domain", None) == "googleapis.com":
                return _DEFAULT_URL
    client = _sdk_client(credentials)
    # The SDK takes STORAGE_EMULATOR_HOST=default, which means no emulator, for an address.
    url = str(client.api_endpoint).rstrip("/")
    return url if "://" in url else f"https://storage.{client.universe_domain}"


def _is_google(url: str, identity: Identity) -> bool:
    address = urlsplit(url)
    if address.scheme != "https" or not (host := address.hostname):
        return False
    if host.endswith(".googleapis.com") or host == f"storage.{os.environ.get('GOOGLE_CLOUD_UNIVERSE_DOMAIN')}".lower():
        return True
    if not host.startswith("storage.") or (credentials := identity.find().credentials) is None:
        return False
    with _google_auth("Cannot use the credentials"):
        return host == f"storage.{getattr(credentials, 'universe_domain', None)}"


def _sdk_client(credentials: Any) -> Any:
    with delaying_forks():
        from google.auth.credentials import AnonymousCredentials
        from google.cloud.storage import Client

    with _google_auth("Cannot use the credentials"):
        try:
            return Client(project=None, credentials=credentials or AnonymousCredentials())
        except ValueError as error:  # they are from another universe
            raise CredentialsError(str(error)) from None


@contextmanager
def _google_auth(failing: str) -> Iterator[None]:
    with delaying_forks():
        from google.auth.exceptions import GoogleAuthError

    try:
        yield
    except GoogleAuthError as error:
        raise CredentialsError(redacted(f"{failing}: {error}")) from None


def _proxy(url: str) -> CurlSettings:
    proxy = None
    # libcurl reads these variables too, but not as the SDK does. macOS and Windows have settings too.
    if sys.platform in ("darwin", "win32") or any(name.lower().endswith("_proxy") for name in os.environ):
        from requests.utils import get_environ_proxies, select_proxy

        proxy = select_proxy(url, get_environ_proxies(url))
    return [(pycurl.PROXY, proxy), (pycurl.NOPROXY, "")] if proxy else [(pycurl.PROXY, "")]


def _trust(url: str) -> CurlSettings:
    """A plain endpoint needs roots too, as its proxy or a redirect may use TLS."""
    import certifi

    plain = not url.lower().startswith("https:")
    roots = os.fsencode(os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE") or certifi.where())
    folder, file = (roots, None) if os.path.isdir(roots) else (None, roots)
    return [
        # No folder must also mean none of libcurl's own. The TLS of Windows has none, and refuses the option.
        *([(pycurl.CAPATH, folder)] if folder or sys.platform != "win32" else []),
        (pycurl.SSL_OPTIONS, pycurl.SSLOPT_NO_REVOKE),  # only Windows would ask, and it fails where it cannot
        (pycurl.CAINFO, file),
        (pycurl.PROXY_CAPATH if folder else pycurl.PROXY_CAINFO, roots),
        (pycurl.REDIR_PROTOCOLS, pycurl.PROTO_HTTPS | plain * pycurl.PROTO_HTTP),
    ]


def _client_certificate(identity: Identity) -> CurlSettings:
    asked = os.environ.get("GOOGLE_API_USE_CLIENT_CERTIFICATE", "").lower() == "true"
    if not asked and identity.find().credentials is None:
        return []
    from google.auth.transport import mtls

    with _google_auth("Cannot load the client certificate"):
        # Recent versions of google-auth turn it on unasked where a workload has a certificate.
        wanted = asked or getattr(mtls, "should_use_client_cert", bool)()
        return _load_certificate() if wanted and mtls.has_default_client_cert_source() else []


def _load_certificate() -> CurlSettings:
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import load_pem_private_key
    from google.auth.transport import mtls

    with _google_auth("Cannot load the client certificate"):
        certificate, key = mtls.default_client_cert_source()()
    with suppress(ValueError, TypeError):
        if x509.load_pem_x509_certificate(certificate).public_key() == load_pem_private_key(key, None).public_key():
            return [(pycurl.SSLCERT_BLOB, certificate), (pycurl.SSLKEY_BLOB, key)]
    raise CredentialsError("Cannot load the client certificate: it does not go with its key")
