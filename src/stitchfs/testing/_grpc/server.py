"""The gRPC server, with a thread for each call.

It does not use `grpc.aio`, whose one poller would be shared with the event loops of the code under test.
"""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from stitchfs.testing._grpc import reads, status, unary, writes
from stitchfs.testing._grpc.call import Call
from stitchfs.testing._messages import ApiError, invalid
from stitchfs.testing._rules import zonal_refusal
from stitchfs.testing._service import Service
from stitchfs.testing._traffic import Traffic

_OPTIONS = (("grpc.max_receive_message_length", 4 * 2**20), ("grpc.so_reuseport", 1))


class _ThreadPerCall(ThreadPoolExecutor):
    """A pool would limit the number of open streams, and its threads would hold up the interpreter's exit."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()

        def run() -> None:
            future.set_result(function(*args, **kwargs))

        threading.Thread(target=run, name="stitchfs-emulator-call", daemon=True).start()
        return future


def serve(address: str, service: Service, traffic: Traffic) -> Callable[[], None]:
    """Listen, and return a function that drops every call and stops."""

    def streaming(run: Callable[[Call], Iterator[bytes]]) -> Any:
        def handle(messages: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
            call = Call(service, traffic, context)
            call.listen(messages)
            with _as_status(context):
                yield from run(call)

        return grpc.stream_stream_rpc_method_handler(handle)

    def single(run: Callable[[Call, bytes], bytes]) -> Any:
        def handle(message: bytes, context: grpc.ServicerContext) -> bytes:
            call = Call(service, traffic, context)
            time.sleep(service.settings.latency)
            with _as_status(context):
                return run(call, message)

        return grpc.unary_unary_rpc_method_handler(handle)

    def refusing(op: str) -> Any:
        def handle(messages: Iterator[bytes], context: grpc.ServicerContext) -> None:
            status.abort(context, zonal_refusal(op))

        return grpc.stream_unary_rpc_method_handler(handle)

    methods = {
        "BidiWriteObject": streaming(writes.write_object),
        "BidiReadObject": streaming(reads.read_object),
        "GetObject": single(unary.get_object),
        "DeleteObject": single(unary.delete_object),
        "MoveObject": single(unary.move_object),
        "WriteObject": refusing("upload"),
        "StartResumableWrite": refusing("start_upload"),
        "ComposeObject": refusing("compose"),
        "RewriteObject": refusing("rewrite"),
    }
    handler = grpc.method_handlers_generic_handler("google.storage.v2.Storage", methods)
    server = grpc.server(_ThreadPerCall(), [handler], options=_OPTIONS)
    server.add_insecure_port(address)
    server.start()

    def stop() -> None:
        server.stop(grace=None).wait()

    return stop


@contextmanager
def _as_status(context: grpc.ServicerContext) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        status.abort(context, error)
    except DecodeError as error:
        status.abort(context, invalid(f"The message cannot be parsed: {error}"))
    except ConnectionError:  # what a client makes of a lost connection
        status.abort(context, ApiError(503, "backendError", "Connection reset by peer"))
