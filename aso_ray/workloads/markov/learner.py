"""A linear model on the Markov stream, and its exact risk."""

from typing import Any

import numpy as np

from aso_ray.core.learner import STANDARD_CEILING, Learner, LearnerSetup
from aso_ray.core.plan import Arrays, Chain, Floats, Ints, Updates
from aso_ray.core.rules import TOTALS
from aso_ray.streams.markov import MarkovConfig, draw_problem
from aso_ray.workloads.markov import kernels


class MarkovLearner(Learner):
    def __init__(self, data: MarkovConfig, seed: int, length: int, setup: LearnerSetup) -> None:
        designs, truths = draw_problem(data, seed)
        # The chain spends half of its time in each state, whose risk is (w − w_s)ᵀ H_s (w − w_s).
        if data.fresh_design:
            curvatures = np.stack([np.eye(data.dimension)] * 2)
        else:
            curvatures = np.einsum("sci,scj->sij", designs, designs, dtype=float) / data.outputs
        curvature = curvatures.mean(axis=0)
        pull = np.einsum("sij,sj->i", curvatures, truths) / 2
        optimum = np.linalg.lstsq(curvature, pull)[0]
        gaps = optimum - truths
        self.least_risk = np.einsum("si,sij,sj->", gaps, curvatures, gaps) / 2 + data.noise_variance
        self.model = kernels.Regression(
            stepped=np.zeros(data.dimension * (1 + setup.rule.moment_count) + TOTALS),
            buffer=np.zeros((setup.slots, data.sample_size), np.float32),
            designs=designs,
            curvature=curvature,
            optimum=optimum,
            sums=np.zeros(kernels.SUMS),
            half_length=length // 2,
            rule=setup.rule,
        )

    def ingest(self, samples: np.ndarray, store: Ints) -> None:
        kernels.ingest(self.model, samples, store)

    def step(self, updates: Updates, index: int) -> float:
        return kernels.step(self.model, updates, index)

    def score(self, updates: Updates, index: int) -> float:
        return kernels.score(self.model, updates, index)

    def attempt(self, updates: Updates, index: int, judge: Updates | None) -> tuple[float, float]:
        if judge is not None:
            return super().attempt(updates, index, judge)
        return kernels.attempt(self.model, updates, index)

    def loss_ceiling(self, updates: Updates, index: int) -> float:
        return STANDARD_CEILING * max(self.least_risk, 1)

    def follow(self, samples: np.ndarray, chain: Chain) -> Floats:
        return kernels.follow(self.model, samples, chain.store, chain.updates, chain.arrived)

    def stepped_state(self) -> list[Any]:
        return [self.model.stepped]

    def state(self) -> Arrays:
        weights, optimiser = np.split(self.model.stepped.copy(), [len(self.model.optimum)])
        return {"weights": weights, "optimiser": optimiser, "sums": self.model.sums.copy()}

    def load_state(self, state: Arrays) -> None:
        self.model.stepped[:] = np.concatenate([state["weights"], state["optimiser"]])
        self.model.sums[:] = state["sums"]

    def continue_from(self, state: Arrays) -> None:
        self.model.stepped[: len(state["weights"])] = state["weights"]

    def read_slots(self, slots: Ints) -> Arrays:
        return {"samples": self.model.buffer[slots]}

    def write_slots(self, slots: Ints, contents: Arrays) -> None:
        self.model.buffer[slots] = contents["samples"]

    def gauges(self) -> dict[str, float]:
        excess = kernels.excess_risk(self.model)
        return {
            "risk/excess": excess,
            "risk/stationary_mse": excess + self.least_risk,
            "risk/incoming_mse": self.model.sums[kernels.RECENT_LOSS],
        }

    def results(self) -> dict[str, float]:
        sums = self.model.sums
        return {
            "excess_risk": sums[kernels.LATE_RISK] / sums[kernels.LATE_SAMPLES],
            "incoming_mse": sums[kernels.LATE_LOSS] / sums[kernels.LATE_SAMPLES],
            "stream_mse": sums[kernels.TOTAL_LOSS] / sums[kernels.SEEN],
            "last_mse": kernels.excess_risk(self.model) + self.least_risk,
            "last_incoming_mse": sums[kernels.INCOMING_LOSS],
        }

    def warm_up(self) -> None:
        state, slot = self.state(), np.zeros(1, np.int64)
        sample, updates = self.model.buffer[:1].copy(), Updates.plain(slot[None], slot)
        self.follow(sample, Chain(slot, updates, slot + 1, slot + 1))
        self.ingest(sample, slot)
        self.attempt(updates, 0, None)
        self.attempt(updates, 0, updates)
        self.gauges()
        self.load_state(state)
