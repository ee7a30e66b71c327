"""The sole right to write to a folder where there are no locks, as in object storage.

A claimant writes a marker and then lists the folder, so of two at least one sees the other. The
holder keeps rewriting its marker. No two clocks are compared.
"""

import logging
import threading
import time
import uuid
from contextlib import suppress
from typing import Any, Self

from aso_ray.core.errors import InputError, RunError
from aso_ray.core.objects import AnyPath, ObjectPath, Outage

log = logging.getLogger(__name__)

RENEW_SECONDS, LAPSE_SECONDS = 3.0, 20.0


class Lease:
    def __init__(self, folder: AnyPath) -> None:
        self._folder, self._marker = folder, folder / f".lock-{uuid.uuid4().hex}"
        self._renewed = time.monotonic()
        self._at_once: dict[str, Any] = {"wait": False} if isinstance(folder, ObjectPath) else {}
        self._ended = threading.Event()
        self._lost = False
        self._renewing = threading.Thread(target=self._keep_renewing, daemon=True)

    def __enter__(self) -> Self:
        left = self._left_by_the_dead()
        self._renewed = time.monotonic()
        self._marker.touch()
        if (found := self._others()) and found != left:
            self._marker.unlink()
            raise self._in_use()
        for marker in found:
            marker.unlink()
        self._renewing.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._renewing.join(RENEW_SECONDS)
        with suppress(Outage, OSError):  # it lapses by itself
            self._marker.unlink(**self._at_once)

    def require(self) -> None:
        """Call before each write. Raises Outage while the right is in doubt."""
        if self._lost:
            raise RunError(f"{self._folder}: another run took this folder while we were cut off")
        if time.monotonic() - self._renewed > LAPSE_SECONDS / 2:
            raise Outage(f"{self._folder} does not answer")

    def _keep_renewing(self) -> None:
        while not self._lost and not self._ended.wait(RENEW_SECONDS):
            with suppress(Outage, InputError, OSError):
                self._renew()

    def _renew(self) -> None:
        if not self._marker.exists():
            self._lost = True
            return
        began = time.monotonic()
        self._marker.touch(**self._at_once)
        if time.monotonic() - self._renewed > LAPSE_SECONDS:  # a claimant may have been just ahead
            self._lost = bool(self._others())
        self._renewed = began

    def _left_by_the_dead(self) -> dict[AnyPath, int]:
        if first := self._others():
            log.info("Waiting up to %g s to see if a run is using %s", LAPSE_SECONDS, self._folder)
        deadline = time.monotonic() + LAPSE_SECONDS
        while first and time.monotonic() < deadline:
            time.sleep(1)
            if (now := self._others()) and now != first:
                raise self._in_use()
            first = now
        return first

    def _others(self) -> dict[AnyPath, int]:
        markers = (it for it in self._folder.glob(".lock-*") if it != self._marker)
        return {marker: marker.stat().st_mtime_ns for marker in markers}

    def _in_use(self) -> InputError:
        return InputError(f"{self._folder}: a live run is using this folder")
