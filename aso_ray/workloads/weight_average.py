"""The polynomial-decay average of a run's weights (Shamir and Zhang, 2013)."""

import numpy as np
from torch import Tensor

# Step t gets a share of about this over t, so the average covers the last tenth of a run.
POWER = 9


class WeightAverage:
    """Weights join it only once their loss has been seen, so it is a safe place to go back to."""

    def __init__(self, weights: Tensor, most_steps: float) -> None:
        self.weights = weights.clone()
        self.steps = np.zeros(1)
        self._least_share = 1 / most_steps

    def add(self, weights: Tensor) -> None:
        self.weights.lerp_(weights, self._share())
        self.steps += 1

    def including(self, weights: Tensor, lean: float = 0) -> Tensor:
        return self.weights.lerp(weights, lean + (1 - lean) * self._share())

    def _share(self) -> float:
        return max(POWER / (float(self.steps[0]) + POWER), self._least_share)
