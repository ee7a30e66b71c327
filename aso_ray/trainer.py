"""The one training loop, for every method and workload: Algorithm 1 of Patel et al."""

import time
from collections.abc import Callable
from functools import partial

from aso_ray.divergence import DivergenceCheck
from aso_ray.methods.base import Method
from aso_ray.plan import Contest, best_of
from aso_ray.population import Population
from aso_ray.runs.tally import Tally
from aso_ray.signals import Stop
from aso_ray.streams.base import Samples, Stream

POLL_SECONDS = 0.1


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
        self.divergence = DivergenceCheck()
        self.ended = False

    def advance(self, until_samples: int, until_steps: int, until_time: float) -> Tally:
        """Train until either count is reached, the stream ends or fails, or a feed has run until
        `until_time`. `settle` must follow."""
        method, population, tally = self.method, self.population, Tally()
        while not self.ended and method.seen < until_samples and method.steps < until_steps:
            wanted = method.intake(until_samples - method.seen, until_steps - method.steps)
            try:
                samples = self._read(min(wanted, self.limit - method.seen), until_time)
            except Exception as error:  # raised once the steps so far are saved
                self.stop.fail(error)
                break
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
            self.ended = method.seen == self.limit
            tally.lap()
        return tally

    def settle(self, tally: Tally) -> None:
        """Wait for the steps of one `advance`, and give the run up if it has diverged."""
        tally.settle()
        if tally.last_step is not None:
            ceiling = partial(self.population.ask, "loss_ceiling", *tally.last_step)
            self.divergence.count(tally.losses(), ceiling)
        self.divergence.require_sound(self.method.steps, self.ended)

    def _read(self, wanted: int, until_time: float) -> Samples:
        """Nothing at the end, and while a feed is silent."""
        if self.stream.live and wanted > 0:
            while time.monotonic() < until_time and not self.stop.requested:
                if self.stream.wait(POLL_SECONDS):
                    break
            # What a feed has sent cannot be read again, so a stop lets it be learned first.
            if time.monotonic() >= until_time or self.stop.overdue or not self.stream.wait(0):
                return ()
        wanted = min(wanted, self.stream.ready()) if wanted > 0 else 0
        samples = self.stream.read(wanted) if wanted else ()
        self.ended = not len(samples)
        return samples
