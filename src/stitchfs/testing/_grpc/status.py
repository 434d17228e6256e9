"""Refusals as gRPC statuses. Inside the server they carry the JSON API's codes, as the log does."""

from typing import NoReturn

import grpc
from google.rpc.status_pb2 import Status
from grpc import StatusCode

from stitchfs.testing._grpc.protos import Message
from stitchfs.testing._messages import ApiError

_REDIRECT = 307
_CODES = {
    304: StatusCode.FAILED_PRECONDITION,
    _REDIRECT: StatusCode.ABORTED,
    400: StatusCode.INVALID_ARGUMENT,
    401: StatusCode.UNAUTHENTICATED,
    403: StatusCode.PERMISSION_DENIED,
    404: StatusCode.NOT_FOUND,
    408: StatusCode.DEADLINE_EXCEEDED,
    409: StatusCode.ABORTED,
    410: StatusCode.NOT_FOUND,
    412: StatusCode.FAILED_PRECONDITION,
    416: StatusCode.OUT_OF_RANGE,
    429: StatusCode.RESOURCE_EXHAUSTED,
    499: StatusCode.CANCELLED,
    500: StatusCode.INTERNAL,
    501: StatusCode.UNIMPLEMENTED,
    502: StatusCode.UNAVAILABLE,
    503: StatusCode.UNAVAILABLE,
    504: StatusCode.DEADLINE_EXCEEDED,
}


class DetailedError(ApiError):
    """A refusal with a message in the status's details."""

    def __init__(self, status: int, message: str, detail: Message) -> None:
        super().__init__(status, "", message)
        self.detail = detail


def redirect(detail: Message) -> ApiError:
    return DetailedError(_REDIRECT, "The stream was redirected. Open it again with the routing token.", detail)


def failed_precondition(message: str) -> ApiError:
    return ApiError(412, "conditionNotMet", message)


def out_of_range(message: str) -> ApiError:
    return ApiError(416, "requestedRangeNotSatisfiable", message)


def abort(context: grpc.ServicerContext, error: ApiError) -> NoReturn:
    code = _CODES.get(error.status, StatusCode.UNKNOWN)
    if isinstance(error, DetailedError):
        status = Status(code=code.value[0], message=error.message)
        status.details.add().Pack(error.detail)
        context.set_trailing_metadata((("grpc-status-details-bin", status.SerializeToString()),))
    context.abort(code, error.message)
    raise AssertionError("abort always raises")
