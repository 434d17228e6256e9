"""Giving a plan's small uploads their first attempt from the thread that runs the plan."""

from __future__ import annotations

from contextlib import ExitStack, suppress
from dataclasses import replace

from stitchfs.gcs.json.first_attempts import Volley, open_volley
from stitchfs.http.payload import Payload
from stitchfs.http.transport import Response
from stitchfs.ops.local_files import typed_like
from stitchfs.ops.small_objects import LARGEST_WRITE, SmallWrite
from stitchfs.transfer import mtimes
from stitchfs.transfer.backends.cloud import Cloud, path_of, with_mtime
from stitchfs.transfer.backends.local import LOCAL
from stitchfs.transfer.job import Job
from stitchfs.transfer.plan.steps import Copy
from stitchfs.transfer.run.pace import Pace

_LEFT_TO_THREADS = 8  # the first few, so that a small job uses the connections that are already open


class Sender:
    """One volley for the whole run. Threads take the new files while a reply is late, and for good after trouble."""

    def __init__(self, job: Job, width: int) -> None:
        self._job = job
        self._width = width
        self._seen = 0
        self._disk = Pace()
        self._stack = ExitStack()
        self._volley: Volley[Copy] | None = None

    def __len__(self) -> int:
        return len(self._volley) if self._volley is not None else 0

    def takes(self, step: Copy) -> bool:
        """If it does, the step comes back from `landed` with an `upload`, and is still to be carried out."""
        if not (isinstance(cloud := step.destination_backend, Cloud) and self._is_small_upload(step) and self._disk):
            return False
        self._seen += 1
        with suppress(OSError, ValueError):  # the step meets it again, and reports it
            if self._seen == _LEFT_TO_THREADS + 1:
                self._volley = self._stack.enter_context(open_volley(cloud.store.api, self._width, _settles))
            if self._volley is not None and not self._volley.lags and self._volley.has_room():
                upload = self._upload(cloud, step)
                self._volley.add(replace(step, upload=upload), upload.call)  # a copy, since a plan may keep its steps
                return True
        return False

    def landed(self, wait_ms: int) -> list[Copy]:
        return [step for step, _ in self._volley.turn(wait_ms)] if self._volley else []

    def close(self) -> None:
        with self._stack:
            for step in self._volley.abandon() if self._volley else ():
                _settles(step, None)  # it may have landed, so what is cached of it must go

    def _upload(self, cloud: Cloud, step: Copy) -> SmallWrite:
        options = with_mtime(self._job.write, mtimes.to_keep(self._job, step.item))
        with self._disk:
            content = LOCAL.read_as_listed(step.item)
        path = path_of(step.name)
        return SmallWrite(cloud.store, path, Payload([content]), typed_like(step.item.name, path, options))

    def _is_small_upload(self, step: Copy) -> bool:
        size, job = step.item.size, self._job
        plain = not (step.existing or job.append or job.dry_run or job.streamed_sources)
        return plain and step.source_backend == LOCAL and size is not None and size <= LARGEST_WRITE


def _settles(step: Copy, response: Response | None) -> bool:
    with suppress(OSError):  # a reply that is not JSON
        return step.upload is not None and step.upload.settled_by(response)
    return False
