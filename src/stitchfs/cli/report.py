"""Telling the user what became of each file, and of them all."""

from __future__ import annotations

import errno
import sys
import time
from collections import Counter

from stitchfs.cli import output
from stitchfs.cli.name_list import NameList
from stitchfs.cli.process import OutputFailed
from stitchfs.cli.session import Session
from stitchfs.errors import failure
from stitchfs.transfer.plan.gcloud_rules import needs_recursion
from stitchfs.transfer.plan.steps import NOT_A_FILE, SAME, Result, Status, failed

_VERBS = {
    Status.COPIED: "copy",
    Status.MOVED: "move",
    Status.APPENDED: "append",
    Status.DELETED: "delete",
    Status.RESTORED: "restore",
    Status.UPDATED: "update",
    Status.CREATED: "create",
    Status.MATCHED: "match",
}
_DIFFERENCES = (Status.DIFFERENT, Status.MISSING, Status.EXTRA)
_WITHOUT_SIZE = (Status.DELETED, Status.UPDATED, Status.CREATED)


class Report:
    """Prints each result as it comes, and adds them up for the progress lines and the summary."""

    def __init__(
        self,
        session: Session,
        *,
        as_json: bool,
        dry_run: bool,
        verbose: bool = False,
        listed: NameList | None = None,
        noun: str = "file",
    ) -> None:
        self.bytes_so_far = 0  # including those of unfinished files, if somebody counts them
        self._listed = listed or NameList()
        self._session = session
        self._as_json = as_json
        self._dry_run = dry_run
        self._lists = verbose or dry_run
        self._noun = noun
        self._counts = Counter[Status]()
        self._size = 0
        self._folders = 0
        self._started = time.monotonic()
        session.show_progress(self._progress)

    @property
    def prints_results(self) -> bool:
        return self._as_json or self._lists

    @property
    def differences(self) -> int:
        return sum(self._counts[status] for status in _DIFFERENCES)

    def add(self, result: Result) -> None:
        result = _for_the_command(result)
        if isinstance(result.error, OutputFailed):
            raise result.error
        if result.status in _VERBS and result.is_folder:
            self._folders += result.status is not Status.DELETED
        elif result.source or result.destination:
            self._counts[result.status] += 1
        self._size += result.size
        if result.error:
            self._session.fail(result.error, result.source)
            if suspicion := self._listed.suspicion(result.source):
                output.say(f"note: {suspicion}")
        elif result.status is Status.IGNORED:
            output.say(f"warning: {f'skipped {result.source}: ' if result.source else ''}{result.reason}")
        if self._as_json and (result.source or result.destination):
            self._print_json(result)
        elif result.status in _DIFFERENCES:
            output.emit(f"{result.status} {result.destination}")
        elif self._lists and result.status in _VERBS:
            verb = f"would {_VERBS[result.status]}" if self._dry_run else result.status
            names = [result.source if result.status is not Status.MATCHED else None, result.destination]
            output.emit(f"{verb} {' -> '.join(filter(None, names))}")
        else:
            return
        sys.stdout.flush()  # whoever reads may be waiting for this file

    def fail(self, error: Exception, name: object) -> None:
        self.add(failed(error, name))

    def summarise(self, *, interrupted: bool = False) -> None:
        self._session.end_progress()
        if self._session.quiet:
            return
        seconds, line = time.monotonic() - self._started, self._totals() or f"no {self._noun}s"
        if not self._dry_run:
            line += f" in {seconds:.1f} s"
            line += (
                f", {output.size(self._size / seconds)}/s" if self._size and not self._counts[Status.MATCHED] else ""
            )
        output.say(f"Interrupted: {line}" if interrupted else line[0].upper() + line[1:])

    def _progress(self) -> str:
        unfinished = f"; {output.size(self.bytes_so_far)} processed so far" if self.bytes_so_far else ""
        return (self._totals() or f"no {self._noun} is finished yet") + unfinished

    def _totals(self) -> str:
        parts = []
        for status, verb in _VERBS.items():
            if count := self._counts[status]:
                size = "" if status in _WITHOUT_SIZE else f" ({output.size(self._size)})"
                parts.append(
                    f"{f'would {verb}' if self._dry_run else status} {output.counted(count, self._noun)}{size}"
                )
        parts += [output.counted(self._folders, "folder")] if self._folders else []
        others: dict[str, int] = {status: self._counts[status] for status in (*_DIFFERENCES, Status.UNCHANGED)}
        others |= {
            "skipped": self._counts[Status.SKIPPED] + self._counts[Status.IGNORED],
            "failed": self._session.failures,
        }
        return ", ".join(parts + [f"{count:,} {word}" for word, count in others.items() if count])

    def _print_json(self, result: Result) -> None:
        record: dict[str, object] = {
            "status": result.status,
            "source": result.source,
            "destination": result.destination,
            "bytes": result.size,
        }
        if result.error:
            record |= {"error": type(result.error).__name__, "reason": output.explain(result.error)}
        elif result.reason:
            record["reason"] = result.reason
        output.emit_json(record | {"dry_run": True} if self._dry_run else record)


def _for_the_command(result: Result) -> Result:
    """The command reports as failures two things that fsspec skips silently."""
    if result.reason == NOT_A_FILE:
        return failed(needs_recursion(str(result.source)), result.source, result.destination)
    if result.reason == SAME:
        error = failure(OSError, result.source, "The source and the destination are the same", errno.EINVAL)
        return failed(error, result.source, result.destination)
    return result
