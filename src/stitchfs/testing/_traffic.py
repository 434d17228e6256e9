"""What the HTTP and gRPC sides share: the log, the counters, and the errors of callbacks."""

from collections.abc import Callable, Mapping

from stitchfs.testing._faults import Fault
from stitchfs.testing._messages import Request
from stitchfs.testing._record import Record


class Traffic:
    def __init__(self, log: list[Record] | None) -> None:
        self.requests = self.bytes_in = self.bytes_out = 0
        self.callback_errors: list[BaseException] = []
        self._log = log

    def arrive(self, request: Request, headers: Mapping[str, str], size: int, fault: Fault | None, port: int) -> Record:
        record = Record(request.op, request.method, request.bucket, request.name, request.query, headers)
        record.bytes_in, record.fault, record.client_port = size, fault.kind if fault else None, port
        self.requests += 1
        self.bytes_in += size
        if self._log is not None:
            self._log.append(record)
        return record

    def count_sent(self, record: Record, size: int) -> None:
        record.bytes_out += size
        self.bytes_out += size

    def call(self, callback: Callable[[], object]) -> None:
        try:
            callback()
        except BaseException as error:  # pytest's failures are not Exceptions
            self.callback_errors.append(error)
