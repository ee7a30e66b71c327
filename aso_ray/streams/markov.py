"""The two-state regression of Patel et al., section 5.1: y = X_s w_s + ε, with s a Markov chain."""

import math

import numpy as np
from pydantic import Field, PositiveInt

from aso_ray.core.settings import Settings
from aso_ray.streams.base import Position
from aso_ray.streams.chunked import ChunkedStream

CHUNK_NUMBERS = 2**20
PROBLEM, SWITCHES, NOISE = range(3)


class MarkovConfig(Settings):
    switch_probability: float = Field(1e-4, gt=0, lt=1)
    """p: the chance that the state changes between two samples."""
    later_switch_probability: float | None = Field(None, gt=0, lt=1)
    """p in the second half of the stream, if it is to change."""
    length: PositiveInt = 1_000_000
    """T: samples in the stream."""
    dimension: PositiveInt = 100
    """d: the size of w."""
    outputs: PositiveInt = 250
    """c: the size of y."""
    noise_variance: float = Field(1e-3, ge=0)
    """The variance of each entry of ε."""
    fresh_design: bool = False
    """Draw X anew for each sample, instead of once for each state. Far slower."""

    @property
    def sample_size(self) -> int:
        """A sample is one row of numbers: its state, y, and then X if that is its own."""
        return 1 + self.outputs * (1 + self.dimension * self.fresh_design)


def draw_problem(config: MarkovConfig, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each state's X, standard normal, and its w, of unit length."""
    rng = np.random.default_rng([seed, PROBLEM])
    designs = rng.standard_normal((2, config.outputs, config.dimension), np.float32)
    truths = rng.standard_normal((2, config.dimension), np.float32)
    return designs, truths / np.linalg.norm(truths, axis=1, keepdims=True)


def mixing_time(switch_probability: float, distance: float = 0.25) -> int:
    """Equation 4: after t steps the chain is |1 − 2p|^t / 2 from its stationary distribution."""
    decay = abs(1 - 2 * switch_probability)
    return max(1, math.ceil(math.log(2 * distance) / math.log(decay))) if decay else 1


class MarkovStream(ChunkedStream):
    """Each chunk is drawn from (seed, its number), so a position needs no generator state."""

    length: int

    def __init__(self, config: MarkovConfig, seed: int) -> None:
        super().__init__(np.empty((0, config.sample_size), np.float32))
        self.length = config.length
        self._config, self._seed = config, seed
        self._designs, self._truths = draw_problem(config, seed)
        self._chunk_size = max(1, CHUNK_NUMBERS // config.sample_size)
        self._number = -1
        self._state_before = self._state = seed % 2

    def next_chunk(self) -> np.ndarray | None:
        config, number = self._config, self._number + 1
        size = min(self._chunk_size, self.length - number * self._chunk_size)
        if size <= 0:
            return None
        draws = np.random.default_rng([self._seed, SWITCHES, number]).random(size)
        early = number * self._chunk_size + np.arange(size) < self.length // 2
        later = config.later_switch_probability or config.switch_probability
        switches = draws < np.where(early, config.switch_probability, later)
        states = (self._state + np.cumsum(switches)) % 2
        self._number, self._state_before, self._state = number, self._state, int(states[-1])

        rng = np.random.default_rng([self._seed, NOISE, number])
        samples = rng.standard_normal((size, config.sample_size), np.float32)
        samples[:, 0] = states
        targets = samples[:, 1 : 1 + config.outputs]
        targets *= math.sqrt(config.noise_variance)
        if config.fresh_design:
            designs = samples[:, 1 + config.outputs :].reshape(size, config.outputs, -1)
            targets += np.einsum("ncd,nd->nc", designs, self._truths[states])
        else:
            targets += np.einsum("scd,sd->sc", self._designs, self._truths)[states]
        return samples

    def position(self) -> Position:
        return {"chunk": max(self._number, 0), "state": self._state_before, "taken": self.taken}

    def seek(self, position: Position) -> None:
        self._number, self._state = position["chunk"] - 1, position["state"]
        chunk = self.next_chunk()
        assert chunk is not None
        self.chunk, self.taken = chunk, position["taken"]
