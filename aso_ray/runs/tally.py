"""What happened in a stretch of steps, boiled down to one line of metrics."""

import math
import time
from typing import Any

import numpy as np

from aso_ray.plan import Chain, Contest, Floats, Ints, Updates
from aso_ray.population import Later, Outcome


class Tally:
    """What it says of losses and time holds once it is settled."""

    def __init__(self) -> None:
        self._seconds = dict.fromkeys(("read", "plan", "compute"), 0.0)
        self._clock = time.perf_counter()
        self._filled: list[Ints] = []
        self._losses: list[Any] = []
        self._kappas: list[Any] = []
        self._last_contest: tuple[Ints, Floats] | None = None
        self.running: list[Later[Outcome]] = []
        """The chains that have not been waited for."""
        self.gauges: dict[str, float] | None = None
        """The learner's, if the last plan brought them."""
        self.last_step: tuple[Updates, int] | None = None

    def lap(self, phase: str | None = None) -> None:
        """Charge the time since the last lap to `phase`, if any."""
        now = time.perf_counter()
        if phase is not None:
            self._seconds[phase] += now - self._clock
        self._clock = now

    def phases(self, elapsed: float) -> dict[str, float]:
        """What the rest leaves of `elapsed` went on calls and the broadcast."""
        return self._seconds | {"exchange": max(elapsed - sum(self._seconds.values()), 0)}

    def add_chain(self, chain: Chain, outcome: Later[Outcome]) -> None:
        self._filled.append(chain.store)
        self._kappas.append(chain.kappas)
        self.running.append(outcome)
        if len(chain.arrived):
            self.last_step = chain.updates, len(chain.arrived) - 1

    def settle(self) -> None:
        while self.running:
            losses, _, seconds, self.gauges = self.running.pop(0)()
            self._losses.append(losses)
            self._seconds["compute"] += seconds

    def add_contest(self, contest: Contest, outcome: Outcome, winner: int | None) -> None:
        self.settle()
        losses, scores, seconds, self.gauges = outcome
        assert scores is not None
        self._seconds["compute"] += seconds
        self._filled.append(contest.store)
        self._last_contest = contest.kappas, scores
        self.last_step = contest.updates, winner or 0
        if winner is None:
            self._losses.append([math.nan])
        else:
            self._losses.append(losses[winner : winner + 1])
            self._kappas.append(contest.kappas[winner : winner + 1])

    def filled_slots(self) -> Ints:
        return np.concatenate([np.empty(0, np.int64), *self._filled])

    def losses(self) -> Floats:
        """Each step's loss before it was taken."""
        return np.concatenate([np.empty(0), *self._losses])

    def kappa_counts(self) -> dict[int, int]:
        steps = np.concatenate([np.empty(0, np.int64), *self._kappas])
        kappas, counts = np.unique(steps, return_counts=True)
        return dict(zip(kappas.tolist(), counts.tolist(), strict=True))

    def scalars(self) -> dict[str, float]:
        """Means over the stretch; the window and the candidates are those of its last contest."""
        scalars = {}
        losses = self.losses()
        if len(finite := losses[np.isfinite(losses)]):
            scalars["train/loss"] = float(finite.mean())
        if self._kappas and len(kappas := np.concatenate(self._kappas)):
            scalars["kappa/chosen"] = float(kappas.mean())
        if self._last_contest is not None:
            window, scores = self._last_contest
            scalars["kappa/window_low"] = float(window.min())
            scalars["kappa/window_high"] = float(window.max())
            for place, score in enumerate(scores.tolist(), start=1):
                scalars[f"candidates/loss_{place}"] = score
        return scalars
