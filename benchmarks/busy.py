"""A thread that runs Python without a pause, as a parser or a training loop does."""

import threading
import time


class BusyThread:
    def __init__(self) -> None:
        self._turns = 0
        self._stopped = False
        threading.Thread(target=self._spin, daemon=True).start()
        self._since = time.perf_counter(), self._turns
        time.sleep(0.3)
        self._usual = self._rate()
        self._since = time.perf_counter(), self._turns

    def stop(self) -> float:
        """Its speed since it was made, as a share of its speed alone."""
        self._stopped = True
        return self._rate() / self._usual

    def _rate(self) -> float:
        return (self._turns - self._since[1]) / (time.perf_counter() - self._since[0])

    def _spin(self) -> None:
        while not self._stopped:
            sum(range(100))
            self._turns += 1
