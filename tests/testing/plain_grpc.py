"""A gRPC client with no retries, which sends exactly the messages that a test gives it."""

import queue

import grpc
import pytest
from google.cloud import _storage_v2 as stubs
from google.rpc.status_pb2 import Status

from tests.testing.plain_http import BUCKET

PATH = f"projects/_/buckets/{BUCKET}"


class Stream:
    def __init__(self, channel, verb, metadata):
        self._type, self._outbox = getattr(stubs, f"Bidi{verb}ObjectRequest"), queue.SimpleQueue()
        reply = getattr(stubs, f"Bidi{verb}ObjectResponse").pb()
        method = f"/google.storage.v2.Storage/Bidi{verb}Object"
        start = channel.stream_stream(method, self._type.serialize, reply.FromString)
        self.call = start(iter(self._outbox.get, None), metadata=metadata, timeout=30)

    def send(self, **fields):
        self._outbox.put(self._type(**fields))

    def ask(self, **fields):
        self.send(**fields)
        return next(self.call)

    def write(self, offset, data, flush=True, **fields):
        """Send data, and return the persisted size."""
        chunk = {"content": data, "crc32c": fields.pop("crc32c", None)}
        return self.ask(write_offset=offset, checksummed_data=chunk, flush=flush, state_lookup=True).persisted_size

    def request(self, *spans):
        self.send(read_ranges=[{"read_id": i, "read_offset": a, "read_length": n} for i, (a, n) in enumerate(spans)])

    def parts(self, *spans):
        self.request(*spans)
        left = len(spans)
        while left:
            for part in next(self.call).object_data_ranges:
                left -= part.range_end
                yield part

    def read(self, *spans):
        found = [b""] * len(spans)
        for part in self.parts(*spans):
            found[part.read_range.read_id] += part.checksummed_data.content
        return found

    def half_close(self):
        self._outbox.put(None)


class PlainGrpc:
    def __init__(self, address):
        self.channel = grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)])
        self.bearer = None
        self._streams = []

    def close(self):
        for stream in self._streams:
            stream.half_close()
        self.channel.close()

    def metadata(self, routing):
        headers = {"x-goog-request-params": routing, "authorization": self.bearer and f"Bearer {self.bearer}"}
        return [(key, value) for key, value in headers.items() if value]

    def stream(self, verb, routing=f"bucket={PATH}"):
        self._streams.append(Stream(self.channel, verb, self.metadata(routing)))
        return self._streams[-1]

    def open(self, verb, **first):
        """Open a stream, past the routine redirect. Its first reply is `opened`."""
        stream = self.stream(verb)
        try:
            stream.opened = stream.ask(**first)
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.ABORTED:
                raise
            token = detail(error, f"Bidi{verb}ObjectRedirectedError").routing_token
            stream = self.stream(verb, f"bucket={PATH}&routing_token={token}")
            stream.opened = stream.ask(**first)
        return stream

    def create(self, name="k", **spec):
        return self.open("Write", **creation(name, **spec))

    def append(self, generation, handle=None, first=(), **spec):
        spec |= {"bucket": PATH, "object_": "k", "generation": generation, "write_handle": handle}
        return self.open("Write", append_object_spec=spec, **dict(first))

    def take_over(self, stream, **spec):
        return self.append(stream.opened.resource.generation, **spec)

    def resume(self, stream, **options):
        return self.append(stream.opened.resource.generation, stream.opened.write_handle, **options)

    def reader(self, **spec):
        return self.open("Read", read_object_spec={"bucket": PATH, "object_": "k", **spec})

    def unary(self, method, message):
        call = self.channel.unary_unary(f"/google.storage.v2.Storage/{method}", type(message).serialize)
        return call(message, metadata=self.metadata(f"bucket={PATH}"), timeout=30)


def creation(name="k", **spec):
    return {"write_object_spec": {"resource": {"bucket": PATH, "name": name}, "appendable": True, **spec}}


def fails(code, text=""):
    return pytest.raises(grpc.RpcError, match=f"(?s)StatusCode.{code}.*{text}")


def detail(error, type_name):
    status = Status.FromString(dict(error.trailing_metadata())["grpc-status-details-bin"])
    message = getattr(stubs, type_name).pb()()
    assert status.details[0].Unpack(message)
    return message
