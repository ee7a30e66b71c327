"""ASO with a long reach at close to SGD's cost.

It differs from the published method in five ways. A memory that thins with age replaces the FIFO
buffer. The drop rates are a ladder of powers. Candidates are scored on shared batches, chosen by
the user's aim, and may race for the learning rate. The population runs only now and then. And in
between, each actor may train a replica of its own.
"""

import math
from typing import Literal, Self

import numpy as np
from pydantic import Field, PositiveInt

from aso_ray.core.errors import InputError
from aso_ray.core.plan import NO_SLOT, Arrays, Chain, Contest, Floats, Ints, Plan, Round, Updates
from aso_ray.kernels.jit import jit
from aso_ray.kernels.randomness import derive
from aso_ray.methods.base import METHODS, Method, MethodConfig, MethodSetup, update_keys
from aso_ray.methods.ladder import WINDOW, Ladder
from aso_ray.methods.memory import Memory, admit, recall
from aso_ray.methods.race import JUDGE_BATCHES, LANES, RateRaces

KAPPA_FACTOR = 4
# Rungs below κ = 1, each with twice the step of the one above: a still shorter memory. One step
# ahead, a larger step looks better right up to where a deep network diverges, so they are few.
QUICK_RUNGS = 2
WHOLE_STREAM = 30  # a rung that no stream outgrows
REPLAY = {"retain": 4 / 3, "track": 1}
REST = {"retain": 48, "track": 16}
MEMORY_BATCHES, FEWEST_SLOTS = 50, 3200
LARGEST_MEMORY = 10**8
NEVER = 2**40
ROUND_POWER = 0.5
TRACKING_AVERAGE_STEPS = 16
# A round trains on what the memory holds at its start, so it is kept short beside the run so far.
LONGEST_ROUND, ROUND_SHARE = 8, 1 / 8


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
    """The fewest steps between contests for κ. Unset: 16 to track, and 48 to retain, where an
    average of the weights or of replicas keeps to the longest reach instead."""
    batches: PositiveInt = 1
    """Each step sums the gradients of this many batches, which as many actors share out."""
    replicas: int | None = Field(None, ge=1, le=1024)
    """To retain, so many copies of a video model or your own share the steps, and are averaged now
    and then. Unset: one for each actor that the run starts with."""

    def shared_among(self, actors: int) -> Self:
        shares = self.aim == "retain" and self.batches == 1
        return self.model_copy(update={"replicas": self.replicas or (actors if shares else 1)})

    def build(self, setup: MethodSetup) -> Method:
        return AsoLong(self, setup)


class AsoLong(Method):
    races = True

    def __init__(self, config: AsoLongConfig, setup: MethodSetup) -> None:
        self.batch_size = setup.batch_size
        self.size = config.batches * setup.batch_size
        """The samples that one step trains on."""
        slots = config.memory or default_memory(self.size)
        super().__init__(setup._replace(batch_size=self.size), slots)
        if slots < 4 * self.size:
            raise InputError(f"method.memory: needs at least four steps' samples, {4 * self.size}")
        self.config, self.replicas = config, config.replicas or 1
        self.tracking = config.aim == "track"
        if self.tracking and self.replicas > 1:
            raise InputError("method.replicas: tracking takes each step on the newest samples")
        self.usual_width = max(config.batches, self.replicas)
        self.width = max(WINDOW, self.usual_width)
        self.take = math.ceil(self.size / (config.replay or REPLAY[config.aim]))
        if self.tracking:
            self.average_steps = TRACKING_AVERAGE_STEPS
        self.rates = RateRaces(setup.gentle)
        if not setup.auto_rate:
            self.rates.next_race = NEVER
        # With momentum, one step shows too little of what a larger one does.
        quick = self.tracking and setup.plain_steps and not setup.auto_rate
        self.quick_rungs = QUICK_RUNGS if quick else 0
        home = self.quick_rungs if self.tracking else WHOLE_STREAM
        contested = self.tracking or (self.replicas == 1 and not setup.averaged)
        self.ladder = Ladder(home, config.rest or (REST[config.aim] if contested else NEVER))
        fresh = self.size + self.take if self.tracking else self.take
        self.memory = Memory.empty(slots, fresh, derive(setup.seed, -2))

    @property
    def gain(self) -> float:
        # The replicas' average has less noise than one of them, and bears a larger step.
        return self.rates.gain * self.replicas**ROUND_POWER

    def intake(self, samples: int, steps: int) -> int:
        if self._next_event <= self.steps:
            return max(self.moment_of(self.steps + self._steps_awaited) - self.seen, 1)
        before_event = self.moment_of(self._next_event - 1) - self.seen
        return max(
            min(super().intake(samples, steps), before_event),
            self.moment_of(self.steps) - self.seen,
            1,
        )

    def propose(self, count: int) -> Plan:
        if self._next_event > self.steps or count < self.intake(1, 1):
            return self._chain(count)
        if self.steps >= self.rates.next_race:
            return self._race(count)
        return (
            self._contest(count) if self.steps >= self.ladder.next_contest else self._round(count)
        )

    def observe(self, contest: Contest, scores: Floats, winner: int | None) -> None:
        if contest.steps > 1:
            self.rates.observe(scores, self.steps)
        else:
            self.ladder.observe(self._window, scores, self.steps - 1)

    def gauges(self) -> dict[str, float]:
        if self.ladder.rest == NEVER:
            return {}
        gain = 2.0 ** max(self.quick_rungs - self.ladder.rung, 0)
        return {"kappa/step_gain": gain, "kappa/rest_steps": self.ladder.rest}

    def state(self) -> Arrays:
        memory = {name: getattr(self.memory, name) for name in ("starts", "slots", "counts")}
        rates = self.rates.state() if self.setup.auto_rate else {}
        return super().state() | self.ladder.state() | memory | rates

    def load_state(self, state: Arrays) -> None:
        super().load_state(state)
        self.ladder.load_state(state)
        if self.setup.auto_rate:
            self.rates.load_state(state)
        for name in ("starts", "slots", "counts"):
            getattr(self.memory, name)[:] = state[name]

    @property
    def _next_event(self) -> int:
        """The next step that is no part of a chain."""
        return 0 if self.replicas > 1 else min(self.ladder.next_contest, self.rates.next_race)

    @property
    def _steps_awaited(self) -> int:
        """To track, candidates step on new samples and are judged on newer ones. To retain, they
        draw on the memory, and the stream catches up afterwards."""
        racing = self.steps >= self.rates.next_race
        return self.tracking * (self.rates.steps - 1 + JUDGE_BATCHES if racing else 1)

    def _chain(self, count: int) -> Chain:
        moments = self.moments_within(count)[: max(self._next_event - self.steps, 0)]
        keys = update_keys(self.setup.seed, self.steps, len(moments), 1)
        arrived = np.maximum(moments - self.seen, 0)
        store, updates, kappas = self._draw(count, arrived, moments, self.ladder.rung, keys)
        self.steps += len(moments)
        return Chain(store, updates, arrived, kappas, self.rates.gain)

    def _round(self, count: int) -> Round:
        lanes = self.replicas
        steps = lanes * int(np.clip(ROUND_SHARE * self.steps / lanes, 1, LONGEST_ROUND))
        keys = update_keys(self.setup.seed, self.steps, steps, 1)
        store, updates, kappas = self._draw(count, count, self.seen + count, self.ladder.rung, keys)
        self.steps += steps
        return Round(store, updates, kappas, lanes, self.gain)

    def _race(self, count: int) -> Contest:
        steps = self.rates.steps
        # The same keys for each lane, so that they differ in their rate and not in their luck.
        keys, judge_keys = update_keys(self.setup.seed, self.steps, steps, 2).reshape(-1, 2).T
        moments = self.moment_of(self.steps) + self.tracking * self.take * np.arange(steps)
        store, updates, kappas = self._draw(
            count, count, np.tile(moments, len(LANES)), self.ladder.rung, np.tile(keys, len(LANES))
        )
        self.steps += steps
        judge = self._judge(judge_keys[:JUDGE_BATCHES])
        return Contest(store, updates, kappas[::steps], judge, self.rates.gain * LANES)

    def _contest(self, count: int) -> Contest:
        now = self.moment_of(self.steps)
        reaching_all = int(rungs_to_reach(np.array(now), self.size))
        self._window = self.ladder.window(self.quick_rungs + max(reaching_all, WINDOW - 1))
        # One key for all, so that the candidates differ in their rung and not in their luck.
        keys = update_keys(self.setup.seed, self.steps, 1, 2)
        store, updates, kappas = self._draw(count, count, now, self._window, keys[[0] * WINDOW])
        self.steps += 1
        return Contest(
            store, updates, kappas, self._judge(keys[1:]), np.full(WINDOW, self.rates.gain)
        )

    def _judge(self, keys: Ints) -> Updates:
        batches = np.empty((len(keys), self.batch_size), np.int64)
        reach = self.batch_size * len(keys) if self.tracking else self.seen
        for batch, key in zip(batches, keys, strict=True):
            recall(self.memory, batch, self.seen, reach, 1.0, derive(key, -1))
        return Updates.plain(batches, keys.copy())

    def _draw(
        self, count: int, arrived: Ints | int, moments: Ints | int, rungs: Ints | int, keys: Ints
    ) -> tuple[Ints, Updates, Ints]:
        """Admit `count` samples, and draw each update once its share of them has `arrived`."""
        arrived, moments, rungs = (np.full(len(keys), each) for each in (arrived, moments, rungs))
        above, batches = rungs - self.quick_rungs, self.config.batches
        kappas = KAPPA_FACTOR ** np.clip(above, 0, rungs_to_reach(moments, self.size))
        drawn = np.empty((len(rungs), self.size), np.int64)
        store = _admit_and_recall(
            self.memory, count, drawn, arrived, moments, kappas * self.size, self.config.tilt, keys
        )
        if (block := arrived[0] if len(keys) else count) > self.memory.fresh:
            _keep_last_of_each_slot(store[:block])
        self.seen += count
        # Dealt out like cards, so that each batch spans the whole reach.
        slots = drawn.reshape(-1, self.batch_size, batches).transpose(0, 2, 1).ravel()
        weights = np.repeat(2.0 ** np.maximum(-above, 0), batches)
        bounds = np.arange(len(weights) + 1)
        updates = Updates(slots, bounds * self.batch_size, weights, bounds[::batches].copy(), keys)
        return store, updates, kappas


def _keep_last_of_each_slot(store: Ints) -> None:
    """A block is written at once, and may outlast some of its own samples."""
    slots, from_end = np.unique(store[::-1], return_index=True)
    store[:] = NO_SLOT
    store[-1 - from_end] = slots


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
