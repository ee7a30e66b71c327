"""A learner's part in `optim.rate=auto`: the rate's scale, and safety between races."""

import statistics
from collections.abc import Callable

import numpy as np
from torch import Tensor

# Whatever the loss's unit, the first step moves the weights by about this share of their size,
# divided by the number of layers, whose changes add up.
FIRST_STEP = 0.03
# Adam forgets a large gradient sooner than usual, so that the rate means the same throughout.
SECOND_DECAY = 0.99
# A race's judge leans this far from the average to the last weights, which show harm first.
JUDGE_LEAN = 0.3
# Weights that start at zero say nothing of their size.
SMALLEST_SIZE = 0.01
# A gradient is cut down to this many times the recent ones' norm.
CLIP, NORM_STEPS = 2, 10
# A loss this many mean deviations above the recent ones is a spike.
SPIKE, LOSS_STEPS = 20, 64
# Positions in `AutoRate.state`.
SCALE, STEPS, NORM, LOSS, DEVIATION = range(5)


class AutoRate:
    def __init__(self) -> None:
        self.state = np.zeros(5)

    @property
    def scale(self) -> float:
        """The rate at a gain of 1. It is 0 until the first gradient."""
        return float(self.state[SCALE])

    def start(self, parameters: list[Tensor], adam: bool, gradient_norm: float) -> None:
        """The size is the middle matrix's, since embeddings and gains are far larger than most."""
        matrices = [each for each in parameters if each.ndim > 1] or parameters
        sizes = [each.detach().square().mean().sqrt().item() for each in matrices if each.numel()]
        size = max(statistics.median(sizes), SMALLEST_SIZE)
        # Adam moves each weight by about the rate, and SGD by its gradient times the rate.
        per_rate = 1 if adam else gradient_norm / sum(each.numel() for each in parameters) ** 0.5
        self.state[SCALE] = FIRST_STEP * size / len(matrices) / per_rate

    def went_wrong(self, loss: float, loss_of_average: Callable[[], float]) -> bool:
        """Whether the loss has a spike that the averaged weights are spared, which data that is
        hard or broken would give them too. If so, the rate is halved."""
        _, steps, _, usual, deviation = self.state.tolist()
        if not steps or loss - usual <= SPIKE * deviation:
            return False
        rise = loss - usual if loss == loss else np.inf
        if not abs(loss_of_average() - usual) < rise / 4:
            return False
        self.state[SCALE] /= 2
        return True

    def clip(self, gradient: Tensor, norm: float, loss: float) -> None:
        """Also takes the step into the recent norms and losses."""
        scale, steps, usual_norm, usual, deviation = self.state.tolist()
        if norm > CLIP * usual_norm > 0:
            gradient *= CLIP * usual_norm / norm
            norm = CLIP * usual_norm
        steps += 1
        usual_norm += (norm - usual_norm) / min(steps, NORM_STEPS)
        change = loss - usual
        if deviation:  # bounded, so that a loss which explodes outruns it
            change = max(min(change, 3 * deviation), -3 * deviation)
        usual += change / min(steps, LOSS_STEPS)
        if steps > 1:
            deviation += (abs(change) - deviation) / min(steps - 1, LOSS_STEPS)
        self.state[:] = scale, steps, usual_norm, usual, deviation
