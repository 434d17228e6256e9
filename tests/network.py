"""What stands between a client and the local server: certificates, token servers, gateways and proxies."""

import http.client
import json
import select
import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import trustme

from stitchfs.testing import Emulator


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: bytes


@dataclass
class Reply:
    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)


def json_reply(document, status=200):
    return Reply(status, json.dumps(document).encode(), {"Content-Type": "application/json"})


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Quiet(BaseHTTPRequestHandler):
    def handle(self):
        with suppress(ConnectionError):  # either side may hang up on purpose
            super().handle()

    def log_message(self, *args):
        pass


@contextmanager
def _serving(handler, context=None):
    with _Server(("127.0.0.1", 0), handler) as server:
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"{'https' if context else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def serve(answer, context=None):
    """A server that gives `answer(request)`. Entering it gives its URL."""

    class Handler(_Quiet):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            headers = {name.lower(): value for name, value in self.headers.items()}
            reply = answer(Request(self.command, self.path, headers, body))
            self.send_response(reply.status)
            for name, value in {**reply.headers, "Content-Length": len(reply.body)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply.body)

        do_POST = do_PUT = do_DELETE = do_GET

    return _serving(Handler, context)


def forward(request, url):
    """The reply of the server at `url`, as a gateway fetches it."""
    connection = http.client.HTTPConnection(urlsplit(url).netloc)
    try:
        connection.request(request.method, request.path, request.body, request.headers)
        reply = connection.getresponse()
        headers = {name: value for name, value in reply.getheaders() if name != "Content-Length"}
        return Reply(reply.status, reply.read(), headers)
    finally:
        connection.close()


def proxy(url, asked, authorization=None):
    """Tunnels to `url` whatever host is named, and notes the names in `asked`."""

    class Handler(_Quiet):
        def do_CONNECT(self):
            asked.append(self.path)
            allowed = self.headers.get("Proxy-Authorization") == authorization
            self.send_response(200 if allowed else 407)
            self.end_headers()
            with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as far, suppress(OSError):
                other = {self.connection: far, far: self.connection}
                while allowed and (data := (near := select.select(list(other), [], [])[0][0]).recv(2**16)):
                    other[near].sendall(data)

    return _serving(Handler)


class Authority:
    """A certificate authority whose root is in the file `bundle`."""

    def __init__(self, folder):
        self.ca = trustme.CA()
        self.bundle = str(folder / "roots.pem")
        self.ca.cert_pem.write_to_path(self.bundle)

    def context(self, name="127.0.0.1", **options):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.ca.issue_cert(name, **options).configure_cert(context)
        return context


@contextmanager
def secure_server(context):
    """The local server over TLS, with `bkt/a`."""
    with Emulator(ssl_context=context) as server:
        server.create_bucket("bkt")
        server.put("bkt/a", b"a")
        yield server
