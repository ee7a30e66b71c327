"""The one training loop, for every method and workload: Algorithm 1 of Patel et al."""

from collections.abc import Callable

import numpy as np

from aso_ray.errors import RunError
from aso_ray.methods.base import Method
from aso_ray.plan import Arrays, Contest, best_of
from aso_ray.population import Population
from aso_ray.runs.tally import Tally
from aso_ray.signals import Stop
from aso_ray.streams.base import Samples, Stream

# Steps in a row without a finite loss, after which a run is given up.
PATIENCE = 20
# A slow feed gets its metrics and checkpoints by the clock.
LIVE_SECONDS = 5


class Trainer:
    def __init__(
        self, stream: Stream, method: Method, population: Population, limit: int, stop: Stop
    ) -> None:
        self.stream = stream
        self.method = method
        self.population = population
        self.limit = limit
        self.stop = stop
        self.after_ingest: Callable[[Samples], None] = lambda samples: None
        self.ended = False
        self.failed_in_a_row = 0
        self.failed_steps = 0

    def advance(self, until_samples: int, until_steps: int) -> Tally:
        """Train until either count is reached or the stream ends. `settle` must follow."""
        method, population, tally = self.method, self.population, Tally()
        while not self.ended and method.seen < until_samples and method.steps < until_steps:
            wanted = method.intake(until_samples - method.seen, until_steps - method.steps)
            if self.stream.live:
                ready = None if tally.age > LIVE_SECONDS else self.stop.wait_for(self.stream.ready)
                if ready is None:
                    break
                wanted = min(wanted, max(ready, 1))
            samples = self.stream.read(min(wanted, self.limit - method.seen))
            self.ended = len(samples) < wanted or method.seen + wanted == self.limit
            tally.lap("read")
            if not len(samples):
                break

            plan = method.propose(len(samples))
            tally.lap("plan")

            if isinstance(plan, Contest):
                outcome = population.attempt(samples, plan)
                assert outcome.scores is not None
                winner = best_of(outcome.scores.tolist())
                population.adopt(winner)
                method.observe(plan, outcome.scores, winner)
                tally.add_contest(plan, outcome, winner)
            else:
                tally.add_chain(plan, population.follow(samples, plan))
            self.after_ingest(samples)
            if self.stream.live:  # or the feed's backlog would move to the actors
                tally.settle()
            tally.lap()
        return tally

    def settle(self, tally: Tally) -> None:
        """Wait for the steps of one `advance`, and give the run up if it has diverged."""
        tally.settle()
        losses = tally.losses()
        finite = np.flatnonzero(np.isfinite(losses))
        self.failed_steps += len(losses) - len(finite)
        if len(finite):
            self.failed_in_a_row = len(losses) - 1 - int(finite[-1])
        else:
            self.failed_in_a_row += len(losses)
        never_stepped = self.ended and 0 < self.method.steps == self.failed_steps
        if self.failed_in_a_row >= PATIENCE or never_stepped:
            raise RunError(
                f"the loss was not finite in the last {self.failed_in_a_row} steps, up to step "
                f"{self.method.steps}. Lower optim.rate, or bound the weights with optim.radius"
            )

    def state(self) -> Arrays:
        return {"counters": np.array([self.ended, self.failed_in_a_row, self.failed_steps])}

    def load_state(self, state: Arrays) -> None:
        ended, self.failed_in_a_row, self.failed_steps = state["counters"].tolist()
        self.ended = bool(ended)
