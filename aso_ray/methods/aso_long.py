"""ASO with a long reach at close to SGD's cost.

It differs from the published method in four ways. A memory that thins with age replaces the FIFO
buffer. The drop rates are a ladder of powers. All candidates are scored on one batch, chosen by the
user's aim. And the population runs only now and then; the steps between follow the present rate.
"""

import math
from typing import Literal

import numpy as np
from pydantic import Field, PositiveInt

from aso_ray.core.errors import InputError
from aso_ray.core.plan import Arrays, Chain, Contest, Floats, Ints, Plan, Updates
from aso_ray.kernels.jit import jit
from aso_ray.kernels.randomness import derive
from aso_ray.methods.base import METHODS, Method, MethodConfig, MethodSetup, update_keys
from aso_ray.methods.ladder import WINDOW, Ladder
from aso_ray.methods.memory import Memory, admit, recall

KAPPA_FACTOR = 4
# Rungs below κ = 1, each with twice the step of the one above: a still shorter memory. One step
# ahead, a larger step looks better right up to where a deep network diverges, so they are few.
QUICK_RUNGS = 2
WHOLE_STREAM = 30  # a rung that no stream outgrows
REPLAY = {"retain": 4 / 3, "track": 1}
REST = {"retain": 48, "track": 16}
MEMORY_BATCHES, FEWEST_SLOTS = 50, 3200
LARGEST_MEMORY = 10**8


@METHODS.register
class AsoLongConfig(MethodConfig):
    name: Literal["aso_long"]
    """Ours: a long reach at close to SGD's cost."""
    aim: Literal["retain", "track"] = "retain"
    """Do well on the whole stream so far, or on what comes next."""
    memory: int | None = Field(None, ge=1, le=LARGEST_MEMORY)
    """Samples held. Unset: 50 batches, and at least 3,200."""
    replay: float | None = Field(None, ge=1, le=100)
    """Samples trained on for each new one. Unset: 4/3 to retain, 1 to track."""
    tilt: float = Field(1.5, ge=1, le=4)
    """Ages are drawn as reach × uniform^`tilt`. Above 1, new samples catch up with old ones."""
    rest: int | None = Field(None, ge=3)
    """The fewest steps between contests. Unset: 48 to retain, 16 to track."""
    batches: PositiveInt = 1
    """Each step sums the gradients of this many batches, which as many actors share out."""

    def build(self, setup: MethodSetup) -> Method:
        return AsoLong(self, setup)


class AsoLong(Method):
    def __init__(self, config: AsoLongConfig, setup: MethodSetup) -> None:
        self.batch_size = setup.batch_size
        self.size = config.batches * setup.batch_size
        """The samples that one step trains on."""
        slots = config.memory or default_memory(self.size)
        super().__init__(setup._replace(batch_size=self.size), slots)
        if slots < 4 * self.size:
            raise InputError(f"method.memory: needs at least four steps' samples, {4 * self.size}")
        self.config = config
        self.width, self.usual_width = max(WINDOW, config.batches), config.batches
        self.tracking = config.aim == "track"
        self.take = math.ceil(self.size / (config.replay or REPLAY[config.aim]))
        # With momentum, one step shows too little of what a larger one does.
        self.quick_rungs = QUICK_RUNGS if self.tracking and setup.plain_steps else 0
        home = self.quick_rungs if self.tracking else WHOLE_STREAM
        self.ladder = Ladder(home, config.rest or REST[config.aim])
        fresh = self.size + self.take if self.tracking else self.take
        self.memory = Memory.empty(slots, fresh, derive(setup.seed, -2))

    def intake(self, samples: int, steps: int) -> int:
        if self.steps == self.ladder.next_contest:
            # A tracking contest also takes the next step's samples, to be judged on.
            return self.moment_of(self.steps + self.tracking) - self.seen
        before_contest = self.moment_of(self.ladder.next_contest - 1) - self.seen
        return min(super().intake(samples, steps), before_contest)

    def propose(self, count: int) -> Plan:
        due = self.steps == self.ladder.next_contest
        return self._contest(count) if due and count == self.intake(1, 1) else self._chain(count)

    def observe(self, contest: Contest, scores: Floats, winner: int | None) -> None:
        self.ladder.observe(self._window, scores, self.steps - 1)

    def gauges(self) -> dict[str, float]:
        gain = 2.0 ** max(self.quick_rungs - self.ladder.rung, 0)
        return {"kappa/step_gain": gain, "kappa/rest_steps": self.ladder.rest}

    def state(self) -> Arrays:
        memory = {name: getattr(self.memory, name) for name in ("starts", "slots", "counts")}
        return super().state() | self.ladder.state() | memory

    def load_state(self, state: Arrays) -> None:
        super().load_state(state)
        self.ladder.load_state(state)
        for name in ("starts", "slots", "counts"):
            getattr(self.memory, name)[:] = state[name]

    def _chain(self, count: int) -> Chain:
        moments = self.moments_within(count)[: self.ladder.next_contest - self.steps]
        rungs = np.full(len(moments), self.ladder.rung)
        keys = update_keys(self.setup.seed, self.steps, len(moments), 1)
        arrived = np.maximum(moments - self.seen, 0)
        store, updates, kappas = self._draw(count, arrived, moments, rungs, keys)
        self.steps += len(moments)
        return Chain(store, updates, arrived, kappas)

    def _contest(self, count: int) -> Contest:
        now = self.moment_of(self.steps)
        reaching_all = int(rungs_to_reach(np.array(now), self.size))
        self._window = self.ladder.window(self.quick_rungs + max(reaching_all, WINDOW - 1))
        # One key for all, so that the candidates differ in their rung and not in their luck.
        key, judge_key = update_keys(self.setup.seed, self.steps, 1, 2)
        arrived, moments, keys = (np.full(WINDOW, value) for value in (count, now, key))
        store, updates, kappas = self._draw(count, arrived, moments, self._window, keys)

        judge = np.empty((1, self.batch_size), np.int64)
        reach = self.batch_size if self.tracking else self.seen
        recall(self.memory, judge[0], self.seen, reach, 1.0, derive(judge_key, -1))
        self.steps += 1
        return Contest(store, updates, kappas, Updates.plain(judge, np.array([judge_key])))

    def _draw(
        self, count: int, arrived: Ints, moments: Ints, rungs: Ints, keys: Ints
    ) -> tuple[Ints, Updates, Ints]:
        """Admit `count` samples, and draw each update once its share of them has `arrived`."""
        above, batches = rungs - self.quick_rungs, self.config.batches
        kappas = KAPPA_FACTOR ** np.clip(above, 0, rungs_to_reach(moments, self.size))
        drawn = np.empty((len(rungs), self.size), np.int64)
        store = _admit_and_recall(
            self.memory, count, drawn, arrived, moments, kappas * self.size, self.config.tilt, keys
        )
        self.seen += count
        # Dealt out like cards, so that each batch spans the whole reach.
        slots = drawn.reshape(-1, self.batch_size, batches).transpose(0, 2, 1).ravel()
        weights = np.repeat(2.0 ** np.maximum(-above, 0), batches)
        bounds = np.arange(len(weights) + 1)
        updates = Updates(slots, bounds * self.batch_size, weights, bounds[::batches].copy(), keys)
        return store, updates, kappas


def rungs_to_reach(samples: Ints, size: int) -> Ints:
    """The lowest power of KAPPA_FACTOR at which a batch of `size` spans so many samples."""
    return np.ceil(np.log2(samples / size) / math.log2(KAPPA_FACTOR)).astype(np.int64)


def default_memory(batch_size: int) -> int:
    return max(MEMORY_BATCHES * batch_size, FEWEST_SLOTS)


@jit()
def _admit_and_recall(
    memory: Memory,
    count: int,
    batches: Ints,
    arrived: Ints,
    moments: Ints,
    reaches: Ints,
    tilt: float,
    keys: Ints,
) -> Ints:
    store, admitted = np.empty(count, np.int64), 0
    for row in range(len(batches) + 1):
        while admitted < (arrived[row] if row < len(batches) else count):
            store[admitted] = admit(memory)
            admitted += 1
        if row < len(batches):
            recall(memory, batches[row], moments[row], reaches[row], tilt, derive(keys[row], -1))
    return store
