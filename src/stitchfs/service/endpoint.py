"""Where requests go and how they get there, as users of Google's SDK expect."""

import os
import urllib.request
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import certifi
import pycurl

from stitchfs.options import Options
from stitchfs.paths import ObjectPath
from stitchfs.service.auth import CredentialsError, Identity

_DEFAULT_URL = "https://storage.googleapis.com"
_MUTUAL_TLS_URL = "https://storage.mtls.googleapis.com"


@dataclass(frozen=True)
class Endpoint:
    url: str
    curl_settings: list[tuple[int, Any]] = field(repr=False)


def resolve(options: Options, identity: Identity) -> Endpoint:
    certificate = _client_certificate()
    url = options.endpoint_url or _sdk_client(identity).api_endpoint
    if certificate and url == _DEFAULT_URL and os.environ.get("GOOGLE_API_USE_MTLS_ENDPOINT") != "never":
        url = _MUTUAL_TLS_URL
    return Endpoint(url, [*_proxy(url), *_roots(url), *certificate])


def sign(identity: Identity, url: str, path: ObjectPath, expiration: timedelta, **options: Any) -> str:
    if not hasattr(identity.find().credentials, "sign_bytes") and "access_token" not in options:
        raise CredentialsError(
            f"Signing needs a service account's key or an impersonated account; this is {identity.source}"
        )
    blob = _sdk_client(identity).bucket(path.bucket).blob(path.key)
    defaults = {"version": "v4", "api_access_endpoint": url, "generation": path.generation}
    return str(blob.generate_signed_url(expiration=expiration, **{**defaults, **options}))


def _sdk_client(identity: Identity) -> Any:
    from google.auth.credentials import AnonymousCredentials
    from google.cloud.storage import Client

    try:
        return Client(project=None, credentials=identity.find().credentials or AnonymousCredentials())
    except ValueError as error:  # the credentials are from another universe
        raise CredentialsError(str(error)) from None


def _proxy(url: str) -> list[tuple[int, Any]]:
    # libcurl reads these variables too, but not in every spelling that `requests` does.
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.partition(":")[0].lower()) or proxies.get("all", "")
    return [(pycurl.PROXY, proxy), *([(pycurl.NOPROXY, proxies.get("no", ""))] if proxy else [])]


def _roots(url: str) -> list[tuple[int, Any]]:
    if not url.lower().startswith("https:"):
        return []
    roots = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE") or certifi.where()
    if os.path.isdir(roots):
        return [(pycurl.CAPATH, os.fsencode(roots)), (pycurl.CAINFO, None)]
    return [
        (pycurl.CAINFO, os.fsencode(roots)),
        (pycurl.CAPATH, None),
        (pycurl.PROXY_CAINFO, os.fsencode(roots)),
    ]


def _client_certificate() -> list[tuple[int, Any]]:
    if os.environ.get("GOOGLE_API_USE_CLIENT_CERTIFICATE", "").lower() != "true":
        return []
    from google.auth.transport import mtls

    if not mtls.has_default_client_cert_source():
        return []
    certificate, key = mtls.default_client_cert_source()()
    return [(pycurl.SSLCERT_BLOB, certificate), (pycurl.SSLKEY_BLOB, key)]
