"""What happened in a stretch of steps, boiled down to one line of metrics."""

import math
import time
from typing import Any

import numpy as np

from aso_ray.plan import Chain, Contest, Floats, Ints

PHASES = ("read", "plan", "compute", "exchange")


class Tally:
    def __init__(self) -> None:
        self.seconds = dict.fromkeys(PHASES, 0.0)
        self._clock = time.perf_counter()
        self._filled: list[Ints] = []
        self._losses: list[Any] = []
        self._kappas: list[Any] = []
        self._last_contest: tuple[Ints, Floats] | None = None

    @property
    def age(self) -> float:
        return sum(self.seconds.values())

    def lap(self, phase: str) -> None:
        """Charge the time since the last lap to `phase`."""
        now = time.perf_counter()
        self.seconds[phase] += now - self._clock
        self._clock = now

    def lap_population(self, worked: float) -> None:
        """Whatever the busiest replica did not work went on calls and the broadcast."""
        self.lap("exchange")
        self.seconds["exchange"] -= worked
        self.seconds["compute"] += worked

    def add_chain(self, chain: Chain, losses: Floats) -> None:
        self._filled.append(chain.store)
        self._losses.append(losses)
        self._kappas.append(chain.kappas)

    def add_contest(
        self, contest: Contest, losses: Floats, scores: Floats, winner: int | None
    ) -> None:
        self._filled.append(contest.store)
        self._last_contest = contest.kappas, scores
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
