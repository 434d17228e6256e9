"""The rules of writing to an appendable object."""

import secrets
from typing import Self

from stitchfs.testing import _rules as rules
from stitchfs.testing._access import denied
from stitchfs.testing._appendable import Appendable
from stitchfs.testing._content import EMPTY, Content
from stitchfs.testing._drafts import draft_requested
from stitchfs.testing._grpc.status import failed_precondition, out_of_range
from stitchfs.testing._messages import Json, Request, invalid, not_found
from stitchfs.testing._model import Bucket, Object
from stitchfs.testing._store import Store

_UNASKED_FLUSH_SECONDS = 15
_FENCED = "A different writer has become the exclusive writer of this object."
_FINALIZED = "The object has already been finalized."


class Appender:
    """One stream's hold on an object. Bytes that it has not flushed are seen by nobody, and are lost with it."""

    def __init__(self, store: Store, obj: Object, state: Appendable) -> None:
        self.obj, self._store, self._state = obj, store, state
        self._writer = state.writer
        self._end = obj.content.size  # of what this stream has received
        self._unflushed: list[Content] = []
        self._flush_due = 0.0

    @classmethod
    def create(cls, store: Store, bucket: Bucket, request: Request, resource: Json, acl: str) -> Self:
        """Replace any object of that name with an empty one, at once."""
        draft = draft_requested(bucket, request, resource, acl=acl, kms_key=resource.get("kmsKey"))
        store.check_write(bucket, request.name, request.query, store.may_overwrite(request))
        draft.appendable = Appendable(store.now)
        return cls(store, store.write(bucket, draft, EMPTY, None), draft.appendable)

    @classmethod
    def take_over(cls, store: Store, obj: Object, request: Request) -> Self:
        """Become the only writer, whatever the object's length."""
        if not store.may_overwrite(request):
            raise denied("storage.objects.delete")
        rules.check_preconditions(request.query, obj)
        if obj.appendable is None or obj.finalized is not None:
            raise failed_precondition(_FINALIZED)
        obj.bucket.check_unlocked(obj.name)
        store.check_rate(obj.bucket, obj.name, "write")
        store.note_change(obj.bucket, obj.name, "write")
        obj.appendable.writer += 1
        return cls(store, obj, obj.appendable)

    @classmethod
    def resume(cls, store: Store, obj: Object, handle: bytes, finishing: bool) -> Self:
        """Carry on as the handle's writer. This does not fence another stream that has the same handle."""
        if obj.appendable is None or not handle.startswith(b"write/%d/" % obj.generation):
            raise invalid("The write handle is not one of this object.")
        if not handle.startswith(b"write/%d/%d/" % (obj.generation, obj.appendable.writer)):
            raise failed_precondition(_FENCED)
        if obj.finalized is not None and not finishing:
            raise failed_precondition(_FINALIZED)
        return cls(store, obj, obj.appendable)

    def new_handle(self) -> bytes:
        return b"write/%d/%d/" % (self.obj.generation, self._writer) + secrets.token_bytes(8)

    def write(self, offset: int, data: Content) -> None:
        """Take bytes at an absolute offset. Those that the object has already are skipped, and not compared."""
        self._check_writer()
        if offset < 0:
            raise invalid(f"The write offset must not be negative, but is {offset}.")
        if self.obj.content.size > self._end:  # another stream with this handle has got ahead
            self._end, self._unflushed = self.obj.content.size, []
        if offset > self._end:
            raise out_of_range(f"The write offset {offset} is past the {self._end} bytes received.")
        if fresh := data.slice(self._end - offset):
            if self.obj.finalized is not None:
                raise failed_precondition(_FINALIZED)
            if not self._unflushed:
                self._flush_due = self._store.now() + _UNASKED_FLUSH_SECONDS
            self._unflushed.append(fresh)
            self._end += fresh.size
        if self._store.now() >= self._flush_due:
            self.flush()

    def flush(self) -> None:
        if not self._unflushed:
            return
        if self.obj.finalized is not None:
            raise failed_precondition(_FINALIZED)
        stored, unflushed = self.obj.content, Content.join(self._unflushed)
        self._state.note_growth(stored)
        self.obj.content = Content.join([stored, unflushed.slice(stored.size - (self._end - unflushed.size))])
        self._unflushed = []

    def finalize(self, crc32c: int | None) -> None:
        """After a wrong checksum the object keeps the bytes, and stays appendable."""
        self.flush()
        if crc32c not in (None, actual := self.obj.content.crc32c):
            raise invalid(f"Provided CRC32C {crc32c} doesn't match calculated CRC32C {actual}.")
        if self._state.finalized is None:
            self._state.finalized = self.obj.updated = self._store.now()

    def close(self) -> None:
        self._check_writer()
        self._state.note_close()

    def _check_writer(self) -> None:
        obj = self.obj
        live = self._store.bucket(obj.bucket.name).live.get(obj.name)
        if live is None:
            raise not_found(f"No such object: {obj.bucket.name}/{obj.name}")
        if live is not obj or self._state.writer != self._writer:
            raise failed_precondition(_FENCED)
