"""Bytes that wait to be published, and the one timer that publishes them in the background."""

from __future__ import annotations

import atexit
import logging
import threading
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress

from stitchfs.errors import UnknownOutcomeError
from stitchfs.gcs.resources import ObjectInfo
from stitchfs.http.retry import Clock, jitter
from stitchfs.ops.write.drafts import Draft, Tail

logger = logging.getLogger("stitchfs")

THREAD_NAME = "stitchfs-flush"
_POLL_SECONDS = 0.05  # nothing wakes a thread when the main one ends
_PAUSE_AFTER_FAILURE = 1.0


class Backlog:
    """The sealed drafts of one object. Each is published once, oldest first, and is kept until it has been.

    Any thread may add to it without waiting for the network. `on_attempt` is told the error, or `None`, after each
    attempt. `on_abandon` is told when the background has had its last try.
    """

    def __init__(
        self,
        clock: Clock,
        on_attempt: Callable[[Exception | None], None] = lambda error: None,
        on_abandon: Callable[[Exception], None] | None = None,
    ) -> None:
        self.info: ObjectInfo | None = None  # the last generation known to hold our bytes
        self.size = 0
        self.failure: Exception | None = None  # of the background, until it is raised or mended
        self._clock = clock
        self._on_attempt = on_attempt
        self._on_abandon = on_abandon or _log_abandoned
        self._drafts: deque[Draft] = deque()
        self._started: Draft | None = None  # it has been tried, so it takes no more bytes
        self._due: Draft | None = None  # the background runs until this one is published
        self._state = threading.Condition(threading.RLock())
        self._publishing = threading.RLock()
        self._running = False
        self._hurry = False
        self._interval = self._not_before = 0.0

    @property
    def is_empty(self) -> bool:
        return not self._drafts

    @property
    def end(self) -> int:
        """The object's size once all is published, as far as we know."""
        with self._state:
            return self.size + (self.info.size if self.info else 0)

    def add(self, draft: Draft) -> None:
        with self._state:
            size, last = draft.size, self._drafts[-1] if self._drafts else None
            if last is not self._started and isinstance(last, Tail) and isinstance(draft, Tail) and last.suits(draft):
                last.absorb(draft)
            else:
                draft.sealed = True
                self._drafts.append(draft)
            self.size += size

    def schedule(self, interval: float) -> bool:
        """Have the background publish what is here, at most every `interval`. False if there can be no thread."""
        with self._state:
            self._interval, self._due = interval, self._drafts[-1] if self._drafts else None
            if self._due and not self._running:
                # Not a daemon: multiprocessing's workers wait for their threads, but run no exit hooks.
                thread = threading.Thread(target=self._run, name=THREAD_NAME, daemon=False)
                with suppress(RuntimeError):  # Python starts no threads while it shuts down
                    if not _exit_hook_has_run:
                        thread.start()
                        self._running = True
            return self._running or not self._due

    def drain(self) -> None:
        """Publish what is here, on this thread."""
        with self._publishing:
            for _ in range(len(self._drafts)):
                try:
                    self._publish_oldest()
                except Exception as error:
                    self._pause(max(self._interval, _PAUSE_AFTER_FAILURE))
                    self._on_attempt(error)
                    raise
                self._pause(self._interval)
                self._on_attempt(None)

    def wait(self) -> None:
        """Until the background has published what is due, now, or has failed to."""
        with self._state:
            self._hurry = True
            self._state.notify_all()
            while self._running:
                self._state.wait(_POLL_SECONDS)
            self._hurry = False

    def raise_failure(self) -> None:
        error, self.failure = self.failure, None
        if error:
            raise error

    def finish(self) -> None:
        """A last `drain`. What fails here is dropped, before the background can publish it after all."""
        with self._publishing:
            try:
                self.drain()
            finally:
                self.clear()

    def clear(self) -> None:
        """Drop whatever is not published."""
        with self._publishing, ExitStack() as stack, self._state:
            while self._drafts:
                stack.callback(self._pop().close)
            self._state.notify_all()

    def _publish(self, draft: Draft) -> ObjectInfo:
        return draft.publish()

    def _publish_oldest(self) -> None:
        with self._state:
            draft = self._started = self._drafts[0]
        info = self._publish(draft)
        with self._state:
            self.info = info
            self._pop()
        if not is_final(self.failure):
            self.failure = None
        draft.close()

    def _pop(self) -> Draft:
        with self._state:
            draft, self._started = self._drafts.popleft(), None
            self.size -= draft.size
            if self._due is draft:
                self._due = None
            return draft

    def _pause(self, seconds: float) -> None:
        # Writers that kept exactly to the service's one write a second would shut others out.
        self._not_before = self._clock.now() + (seconds and seconds * jitter(1, 1.25))

    def _is_early(self) -> bool:
        return self._clock.now() < self._not_before and not (self._hurry or exiting())

    def _run(self) -> None:
        while True:
            with self._state:
                while self._due and self._is_early():
                    self._state.wait(_POLL_SECONDS)
                if not self._due:
                    self._running = False
                    self._state.notify_all()
                    return
            with self._publishing:
                try:
                    if self._due and not self._is_early():  # a caller may have published meanwhile
                        self.drain()
                except Exception as error:
                    self.failure = error
                    if self._started and (self._hurry or exiting()):
                        self._due = None
                        self._on_abandon(error)


def is_final(error: Exception | None) -> bool:
    """Whether no later look can tell if the bytes were committed."""
    return isinstance(error, UnknownOutcomeError) and not error.__cause__


def exiting() -> bool:
    return not threading.main_thread().is_alive()


def _log_abandoned(error: Exception) -> None:
    logger.error("Flushed bytes were not published: %s", error)


_exit_hook_has_run = False


@atexit.register
def _join_threads() -> None:
    """Python does not wait for those that other exit hooks start."""
    global _exit_hook_has_run
    _exit_hook_has_run = True
    for thread in threading.enumerate():
        if thread.name == THREAD_NAME and thread.is_alive():
            thread.join()
