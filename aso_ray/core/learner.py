"""The half of a workload that holds a model. There is one for each replica."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from aso_ray.core.plan import Arrays, Chain, Floats, Ints, Samples, Updates
from aso_ray.core.rules import Rule

# For a loss in nats or standard deviations.
STANDARD_CEILING = 1e6


class LearnerSetup(NamedTuple):
    """What a learner needs to know beyond its workload's config."""

    rule: Rule
    slots: int
    """The size of the buffer."""
    device: str = "cpu"
    threads: int = 1
    bf16: bool = False
    """Whether the passes on a GPU run in it."""
    auto_rate: bool = False
    """The learner finds the rate's scale, and the plans' gains are multiples of that."""
    average_steps: float = 0
    """The result is an average of the weights over at most so many steps; 0 for the last ones."""
    contests: bool = True
    """Candidates will be scored."""


class Team(NamedTuple):
    """The replicas that follow a chain together, and this one's place among them."""

    rank: int
    size: int
    broadcast: Callable[[list[Any], int], None]
    """Overwrites arrays or tensors with those of the replica of that rank."""


class Learner(ABC):
    """A model, its optimiser and its copy of the buffer.

    Two learners that are built alike and given the same calls hold the same bits.
    """

    team: Team | None = None
    """Where set, `step` may share the batches of one update out among the team."""
    peers: Team | None = None
    """All the replicas of a run on several actors. `catch_up` may share its work among them."""
    gain: float = 1.0
    """Multiplies the learning rate. Only a workload that is `raceable` gets any but 1."""

    @abstractmethod
    def ingest(self, samples: Samples, store: Ints) -> None:
        """See new samples, once and outside any candidate, and keep them in the slots `store`."""

    def catch_up(self) -> None:  # noqa: B027
        """Work on new samples that can wait until a step needs it. Every replica is called."""

    @abstractmethod
    def step(self, updates: Updates, index: int) -> float:
        """Apply one update and return the loss before it. A loss that is not finite changes
        nothing."""

    @abstractmethod
    def score(self, updates: Updates, index: int) -> float:
        """The loss of one update under the present weights, with the randomness that `step` gives
        it. Changes nothing."""

    def attempt(self, updates: Updates, index: int, judge: Updates | None) -> tuple[float, float]:
        """Step, then score: the loss before and after. The caller undoes a loser."""
        loss = self.step(updates, index)
        return loss, self.score(updates, index) if judge is None else self.score(judge, 0)

    def judge(self, judge: Updates) -> Floats:
        """The `score` of each update, under the weights that would be the run's result."""
        return np.array([self.score(judge, index) for index in range(len(judge.keys))])

    def loss_ceiling(self, updates: Updates, index: int) -> float:
        """A loss that only diverged weights would have on that update. Changes nothing."""
        return STANDARD_CEILING

    def follow(self, samples: Samples, chain: Chain) -> Floats:
        """Run a chain and return each step's loss. Compiled learners do this in one call."""
        losses = np.empty(len(chain.arrived))
        start = 0
        for index, end in enumerate(chain.arrived):
            self.ingest(samples[start:end], chain.store[start:end])
            self.catch_up()
            losses[index] = self.step(chain.updates, index)
            start = end
        if start < len(samples):
            self.ingest(samples[start:], chain.store[start:])
        return losses

    @abstractmethod
    def stepped_state(self) -> list[Any]:
        """Live views of everything that `step` can change, as a few flat NumPy arrays or tensors.

        They are copied to undo a loser, and overwritten to adopt a winner. Only `ingest` may
        resize them.
        """

    def base_rate(self) -> float:
        """The learning rate at a gain of 1."""
        raise NotImplementedError

    def averaged_state(self) -> list[Any]:
        """The leading parts of `stepped_state`, which a round averages. The rest are lane 0's."""
        raise NotImplementedError

    @abstractmethod
    def state(self) -> Arrays:
        """Everything but the buffer. The entries named `weights*` make up `weights_sha256`."""

    @abstractmethod
    def load_state(self, state: Arrays) -> None:
        """Make a fresh learner equal to the one whose `state` this is."""

    def continue_from(self, state: Arrays) -> None:
        """Start a new run from the `state` that another one ended with."""
        self.load_state(state)

    @abstractmethod
    def read_slots(self, slots: Ints) -> Arrays:
        """The contents of some slots of the buffer."""

    @abstractmethod
    def write_slots(self, slots: Ints, contents: Arrays) -> None:
        """Put back what `read_slots` returned. Called after `load_state`."""

    def gauges(self) -> dict[str, float]:
        """Curves for TensorBoard, named `group/name`. Cheap, and changes nothing."""
        return {}

    def in_use(self) -> AbstractContextManager[None]:
        """Sets the process up for this learner, and afterwards leaves it as it was found."""
        return nullcontext()

    def warm_up(self) -> None:  # noqa: B027
        """Compile or load kernels before the clock starts, leaving no trace."""
