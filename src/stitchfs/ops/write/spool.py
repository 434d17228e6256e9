"""Bytes kept until they are published, because a conflict means sending them again."""

from stitchfs.crc32c import Bytes
from stitchfs.http.payload import FileSpan, Payload
from stitchfs.ops.read.targets import TemporaryTarget
from stitchfs.runtime.budget import Account

_MOST_IN_MEMORY = 8 * 2**20
_STEP = 256 * 1024


class Spool:
    """In memory while few, and in an unnamed file after that."""

    def __init__(self) -> None:
        self.size = 0
        self._memory = bytearray()  # the bytes after those in the file
        self._disk: TemporaryTarget | None = None
        self._account = Account()

    def write(self, data: Bytes) -> None:
        """All of `data` is kept, or none."""
        wanted = len(self._memory) + len(data)
        if wanted > self._account.held:
            if wanted > max(_STEP, min(_MOST_IN_MEMORY, self._account.limit)):
                self._spill(data)
                return
            self._account.add(wanted + _STEP // 8 - self._account.held)
        self._memory += data
        self.size += len(data)

    def keep(self, data: bytes) -> None:
        """As `write`, for bytes that were taken earlier and so cannot be refused."""
        self._memory += data
        self.size += len(data)
        self._account.hold(max(self._account.held, len(self._memory)))

    def payload(self) -> Payload:
        on_disk = [FileSpan(self._disk.file.fileno(), "", 0, self.size - len(self._memory))] if self._disk else []
        return Payload([*on_disk, bytes(self._memory)])

    def close(self) -> None:
        if self._disk:
            self._disk.file.close()
        self._memory = bytearray()
        self._account.add(-self._account.held)

    def _spill(self, data: Bytes) -> None:
        target = self._disk = self._disk or TemporaryTarget()
        target.write(self.size - len(self._memory), self._memory)
        target.write(self.size, data)
        self._memory = bytearray()
        self.size += len(data)
