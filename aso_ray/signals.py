"""Turning Ctrl-C and SIGTERM into a request to stop, so that a run can save first."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class _Woken(BaseException):
    pass


class Stop:
    def __init__(self) -> None:
        self.requested = False
        self._waiting = False

    def wait_for(self, blocking_call: Callable[[], int]) -> int | None:
        """The call's result, or None if a stop is asked for first. A feed may stay silent."""
        try:
            self._waiting = True
            result = None if self.requested else blocking_call()
            self._waiting = False
        except _Woken:
            return None
        return result

    def request(self, number: int, frame: FrameType | None) -> None:
        if self.requested and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.requested = True
        if self._waiting:
            self._waiting = False
            raise _Woken


@contextmanager
def deferred_stop() -> Iterator[Stop]:
    """A second Ctrl-C interrupts at once."""
    stop, in_main_thread = Stop(), threading.current_thread() is threading.main_thread()
    previous = {each: signal.signal(each, stop.request) for each in STOP_SIGNALS if in_main_thread}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
