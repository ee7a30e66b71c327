"""Turning whatever would end a run into a request to stop, so that it can save first."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# How long a stopped run may go on with what a feed has already sent.
GRACE_SECONDS = 3


class Stop:
    def __init__(self) -> None:
        self.requested = False
        self.by_hand = False
        """It was Ctrl-C."""
        self.failure: Exception | None = None
        self._deadline = math.inf

    @property
    def overdue(self) -> bool:
        return time.monotonic() >= self._deadline

    def fail(self, error: Exception) -> None:
        """For a failure that leaves the model and its place in the stream whole."""
        self.requested, self.failure, self._deadline = True, self.failure or error, -math.inf

    def on_signal(self, number: int, frame: FrameType | None) -> None:
        if self.requested and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.requested, self.by_hand = True, number == signal.SIGINT
        self._deadline = min(self._deadline, time.monotonic() + GRACE_SECONDS)


@contextmanager
def deferred_stop() -> Iterator[Stop]:
    """A second Ctrl-C interrupts at once. Under `nohup`, a hang-up is still ignored."""
    stop, previous = Stop(), {}
    if threading.current_thread() is threading.main_thread():
        for number in STOP_SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                previous[number] = signal.signal(number, stop.on_signal)
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
