"""A client with no retries, decoding or URL clean-up, to see exactly what the server does."""

import base64
import http.client
import json
from dataclasses import dataclass
from urllib.parse import quote, urlencode, urlsplit

import google_crc32c

BUCKET = "bkt"
QUANTUM = 256 * 1024


def crc32c(data):
    return base64.b64encode(google_crc32c.value(data).to_bytes(4)).decode()


def object_path(name, bucket=BUCKET):
    return f"/storage/v1/b/{bucket}/o/{quote(name, safe='')}"


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def error(self):
        return self.status, self.json["error"]["errors"][0]["reason"]

    @property
    def message(self):
        return self.json["error"]["message"]


class PlainHttp:
    def __init__(self, url):
        self.address = urlsplit(url).netloc
        self.headers = {}

    def send(self, method, path, body=None, headers=None, timeout=10, **query):
        """Send a request on a new connection, and return the connection."""
        connection = http.client.HTTPConnection(self.address, timeout=timeout)
        body = json.dumps(body) if isinstance(body, dict) else body
        target = f"{path}?{urlencode(query)}" if query else path
        connection.request(method, target, body, self.headers | (headers or {}))
        return connection

    def request(self, *args, **kwargs):
        connection = self.send(*args, **kwargs)
        try:
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())
        finally:
            connection.close()

    def stat(self, name, **query):
        return self.request("GET", object_path(name), **query)

    def download(self, name, headers=None, **query):
        return self.request("GET", "/download" + object_path(name), None, headers, alt="media", **query)

    def list(self, **query):
        return self.request("GET", f"/storage/v1/b/{BUCKET}/o", **query)

    def patch(self, name, body, **query):
        return self.request("PATCH", object_path(name), body, **query)

    def delete(self, name, **query):
        return self.request("DELETE", object_path(name), **query)

    def _upload(self, kind, body, headers, **query):
        return self.request("POST", f"/upload/storage/v1/b/{BUCKET}/o", body, headers, uploadType=kind, **query)

    def upload(self, name, data=b"new", headers=None, **query):
        return self._upload("media", data, headers, name=name, **query)

    def multipart(self, resource, data, newline=b"\r\n", **query):
        lines = [b"--edge", b"Content-Type: application/json", b"", json.dumps(resource).encode()]
        lines += [b"--edge", b"Content-Type: text/x-part", b"", data, b"--edge--"]
        headers = {"Content-Type": 'multipart/related; boundary="edge"'}
        return self._upload("multipart", newline.join(lines), headers, **query)

    def start(self, name, resource=None, **query):
        """Begin a resumable upload, and return the session's path."""
        location = self._upload("resumable", resource, None, name=name, **query).headers["Location"]
        return location.removeprefix(f"http://{self.address}")

    def chunk(self, session, offset, data, total="*", headers=None):
        span = f"{offset}-{offset + len(data) - 1}" if data else "*"
        return self.request("PUT", session, data, {"Content-Range": f"bytes {span}/{total}", **(headers or {})})

    def resumable(self, name, data=b"new", **query):
        return self.chunk(self.start(name, **query), 0, data, len(data))

    def compose(self, name, sources, body=None, **query):
        entries = [{"name": source} if isinstance(source, str) else source for source in sources]
        document = {"sourceObjects": entries, **(body or {})}
        return self.request("POST", object_path(name) + "/compose", document, **query)

    def rewrite(self, source, name, body=None, verb="rewriteTo", **query):
        return self.request("POST", f"{object_path(source)}/{verb}/b/{BUCKET}/o/{name}", body, **query)

    def move(self, source, name, **query):
        return self.request("POST", f"{object_path(source)}/moveTo/o/{quote(name, safe='')}", **query)

    def restore(self, name, **query):
        return self.request("POST", object_path(name) + "/restore", **query)

    def batch(self, calls):
        parts = [
            f"--edge\r\nContent-Type: application/http\r\nContent-ID: <{index}>\r\n\r\n{call} HTTP/1.1\r\n\r\n\r\n"
            for index, call in enumerate(calls)
        ]
        headers = {"Content-Type": "multipart/mixed; boundary=edge"}
        return self.request("POST", "/batch/storage/v1", "".join(parts) + "--edge--\r\n", headers)
