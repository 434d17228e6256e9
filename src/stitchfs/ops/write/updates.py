"""Changing an object in place: staged in a local file, and committed only over the generation it began as."""

from __future__ import annotations

import errno
import os
import tempfile
from dataclasses import replace
from datetime import UTC, datetime

from stitchfs.errors import ConflictError, failure
from stitchfs.gcs.json import objects
from stitchfs.gcs.resources import Destination
from stitchfs.http.payload import FileSpan, Payload
from stitchfs.ops.namespace import tree
from stitchfs.ops.read.snapshot import Snapshot
from stitchfs.ops.read.targets import FileTarget
from stitchfs.ops.store import Store
from stitchfs.ops.write import append_policy, destinations, upload
from stitchfs.options import WriteOptions
from stitchfs.paths import ObjectPath


class Staging:
    def __init__(self, store: Store, path: ObjectPath, options: WriteOptions, mode: str) -> None:
        """`mode` is `r`, `w`, `a` or `x`, as in front of the `+`."""
        self._store = store
        self._path = destinations.writable(path)
        self._options = options
        self.info = base = objects.stat_if_exists(store.api, path)
        self._inherit = mode in "ra"
        if base is None and mode == "r":
            raise tree.not_found(path)
        if options.if_generation_match not in (None, base.generation if base else 0):
            raise destinations.conflict(Destination(path, if_generation=options.if_generation_match))
        if base and self._inherit and base.gzip and not options.raw:
            cause = "The object is gzip-encoded, so it can be updated only as stored bytes, with raw=True"
            raise failure(OSError, path, cause, errno.ENOTSUP)
        self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - `discard` closes it
        try:
            if base and self._inherit:
                Snapshot.of(store, base).fill(FileTarget(self.file.fileno()).write)
        except BaseException:
            self.file.close()
            raise
        self.changed = not (base and self._inherit)

    def sync(self) -> None:
        if not self.changed:
            return
        base, options = self.info, self._options
        if base and self._inherit:
            options = replace(
                options,
                fields=append_policy.carried_over(base, dict(options.fields), datetime.now(UTC)),
                kms_key_name=options.kms_key_name or base.kms_key_name,
                if_metageneration_match=base.metageneration,
            )
        options = replace(options, if_generation_match=base.generation if base else 0)
        descriptor = self.file.fileno()
        payload = Payload([FileSpan(descriptor, str(self._path), 0, os.fstat(descriptor).st_size)])
        try:
            self.info = upload.from_payload(self._store, self._path, options, payload)
        except FileExistsError:
            if self._options.if_generation_match == 0:
                raise
            raise failure(ConflictError, self._path, "Another writer created the object meanwhile") from None
        self.changed, self._inherit = False, True

    def close(self) -> None:
        with self.file:
            self.sync()

    def discard(self) -> None:
        self.file.close()
