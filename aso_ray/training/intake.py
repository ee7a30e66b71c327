"""Reading a stream for the loop: up to a limit, by the clock if it is live, and never raising."""

import sys
import time

from aso_ray.core.plan import Samples
from aso_ray.streams.base import Stream
from aso_ray.training.signals import Stop

POLL_SECONDS = 0.1


class Intake:
    def __init__(self, stream: Stream, limit: int | None, seen: int, stop: Stop) -> None:
        self._stream, self._stop = stream, stop
        self._left = (limit or sys.maxsize) - seen
        self.ended = self._left <= 0

    @property
    def over(self) -> bool:
        """What a feed has sent cannot be read again, so a stop lets it be learned first."""
        stop, stream = self._stop, self._stream
        return self.ended or (
            stop.requested and (stop.overdue or not (stream.live and stream.wait(0)))
        )

    def read(self, count: int, deadline: float) -> Samples:
        """Nothing at the end, after a failure, and from a feed once the deadline has passed."""
        stream = self._stream
        try:
            if self.ended or (stream.live and not self._wait(deadline)):
                return ()
            count = min(count, self._left, stream.ready())
            samples = stream.read(count) if count else ()
        except Exception as error:  # raised once the steps so far are saved
            self._stop.fail(error)
            return ()
        self._left -= len(samples)
        self.ended = not len(samples) or not self._left
        return samples

    def _wait(self, deadline: float) -> bool:
        while time.monotonic() < deadline and not self.over:
            if self._stream.wait(POLL_SECONDS):
                return True
        return False
