"""Several streams of arrays as one."""

import logging
import sys
import time
from collections import deque
from typing import Any

import numpy as np

from aso_ray.core.errors import InputError, RunError
from aso_ray.streams.base import Position, Stream

log = logging.getLogger(__name__)

TURN = 8
POLL_SECONDS = 0.005


class Interleaved(Stream):
    """They take turns of a few samples. A feed with nothing to give passes, and one that fails is
    left out until a resume. Only when all have failed does this one."""

    def __init__(self, parts: dict[str, Stream], failed: dict[str, Exception]) -> None:
        """By names that are safe to show. Those that have `failed` could not be opened."""
        self._parts = parts
        self._failed: dict[str, Exception] = {}
        self._absent: dict[str, Position] = {}
        self._turns, self._left = deque(parts), TURN
        self.live = any(part.live for part in parts.values())
        for name, error in failed.items():
            self._fail(name, error)

    @property
    def length(self) -> int | None:  # type: ignore[override]
        return None if self.live else sum(part.length or 0 for part in self._parts.values())

    @property
    def repeatable(self) -> bool:  # type: ignore[override]
        return all(part.repeatable for part in self._parts.values())

    def wait(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not self._at_hand() and self._turns:
            if time.monotonic() >= deadline:
                return False
        return True

    def ready(self) -> int:
        self.wait(np.inf)
        if not self._turns and self._failed.keys() >= self._parts.keys():
            raise [*self._failed.values()][-1]
        return sys.maxsize if self._turns else 0

    def read(self, count: int) -> np.ndarray:
        blocks: list[np.ndarray] = []
        while count and (self._at_hand() if blocks else self.ready()):
            blocks.append(self._parts[self._turns[0]].read(min(count, self._left)))
            count, self._left = count - len(blocks[-1]), self._left - len(blocks[-1])
            if not self._left:
                self._pass()
        return np.concatenate(blocks) if blocks else np.empty(0)

    def position(self) -> Position:
        parts = {name: part.position() for name, part in self._parts.items()}
        return {"parts": self._absent | parts, "turn": [*self._turns][:1], "left": self._left}

    def seek(self, position: Position) -> None:
        """A part under a new name takes the place of one that is gone, as a folder that moved."""
        saved = dict(position["parts"])
        gone = [name for name in saved if name not in {*self._parts, *self._failed}]
        for name, part in self._parts.items():
            alike = (old for old in gone if old in saved and ("://" in old) == ("://" in name))
            if (old := name if name in saved else next(alike, None)) is not None:
                part.seek(saved.pop(old))
            if [old] == position["turn"]:
                self._turns.rotate(-self._turns.index(name))
                self._left = position["left"]
        self._absent = saved

    def is_at(self, position: Position) -> bool:
        saved, parts = position["parts"].values(), self._parts.values()
        return len(saved) == len(parts) and all(map(lambda it, at: it.is_at(at), parts, saved))

    def facts(self) -> dict[str, Any]:
        """Counts add up, and lists join."""
        facts: dict[str, Any] = {}
        for part in self._parts.values():
            for name, value in part.facts().items():
                facts[name] = facts[name] + value if name in facts else value
        return facts | ({"failed_sources": sorted(self._failed)} if self._failed else {})

    def passed_over(self) -> str:
        return max((part.passed_over() for part in self._parts.values()), default="")

    def close(self) -> None:
        for part in self._parts.values():
            part.close()

    def _at_hand(self) -> bool:
        """Passes the turn on to a part that has a sample, if any has."""
        for name in list(self._turns):
            part = self._parts[name]
            try:
                if part.live and not part.wait(POLL_SECONDS):
                    self._pass()
                    continue
                if part.ready():
                    return True
            except (InputError, RunError) as error:
                self._fail(name, error)
            self._pass()
            self._turns.pop()
        return False

    def _pass(self) -> None:
        self._turns.rotate(-1)
        self._left = TURN

    def _fail(self, name: str, error: Exception) -> None:
        log.warning("Going on without %s: %s", name, error)
        self._failed[name] = error
