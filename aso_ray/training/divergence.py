"""Telling a run that has diverged from one whose data has become harder."""

import math
from collections.abc import Callable

import numpy as np

from aso_ray.core.errors import RunError
from aso_ray.core.plan import Floats

# Steps in a row whose loss is out of bounds, after which a run is given up.
PATIENCE = 20
# At the end there is no time to recover, but one batch may have no finite loss by chance.
PATIENCE_AT_END = 3


class DivergenceCheck:
    """A loss is out of bounds if it is not finite, or above the learner's `loss_ceiling`."""

    def __init__(self, failed_steps: int = 0, streak: int = 0) -> None:
        self.failed_steps = failed_steps
        """Those without a finite loss, which change nothing."""
        self.streak = streak
        self._last_loss = math.nan
        # A ceiling costs a pass, so it is asked for only when the loss is above the lowest so far.
        self._lowest_ceiling = math.inf

    def count(self, losses: Floats, last_ceiling: Callable[[], float]) -> None:
        finite, ceiling = np.isfinite(losses), self._lowest_ceiling
        self.failed_steps += int(np.count_nonzero(~finite))
        self._last_loss = float(losses[-1])
        if not self._last_loss <= ceiling < math.inf:
            asked = last_ceiling()
            if not math.isfinite(asked):  # no weights would do on this batch
                return
            if asked > 0:
                self._lowest_ceiling = min(self._lowest_ceiling, asked)
            ceiling = max(asked, self._lowest_ceiling)
        sound = np.flatnonzero(finite & (losses <= ceiling))
        self.streak = len(losses) - 1 - int(sound[-1]) if len(sound) else self.streak + len(losses)

    @property
    def exploding(self) -> bool:
        """The weights are not worth saving, unless they recover."""
        return self.streak >= (1 if math.isfinite(self._last_loss) else PATIENCE_AT_END)

    def require_sound(self, steps: int, ending: bool) -> None:
        if ending and 0 < steps == self.failed_steps:
            raise RunError("the loss was not finite in any step. Look for NaN in the samples")
        if self.streak >= PATIENCE or (ending and self.exploding):
            loss = f"{self._last_loss:.2g}" if math.isfinite(self._last_loss) else "not finite"
            raise RunError(
                f"the run has diverged: the loss was {loss} at step {steps:,}, and those weights "
                "are not saved. Lower optim.rate, or bound the weights with optim.radius"
            )
