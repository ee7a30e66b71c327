"""How races move the learning rate, and when the next one is due.

A lane at half the rate and one at twice the rate take the same batches from one state. A smaller
step always looks better a few steps ahead (Wu et al., 2018), so they are judged by the average of
their weights, in which its lesser noise counts for little.
"""

import numpy as np

from aso_ray.core.plan import Arrays, Floats

LANES = np.array([0.5, 2.0])
JUDGE_BATCHES = 4
FIRST_RACE = 8
# The rate climbs from its low start in short races, back to back, until it meets its ceiling or
# has lost this often: one loss may be luck. Moves are in octaves.
CLIMBING_LIVES = 3
CLIMBING_STEPS, STEPS = 8, 12
CLIMBING_MOVE, MOVE = 1.5, 0.7
# A lead of this many standard errors is plain, and moves the rate all the way.
PLAIN_LEAD = 2.5
# A lead that is slight beside the spread of the batches' losses is luck, however steady.
LEAST_ERROR = 0.02
# The wait for the next race, as a share of the steps so far.
REST, LONGEST_REST = 0.35, 1000
# A new model gains from a high rate for some steps and is harmed by it for good, which no race can
# see. So the gain has a ceiling, which grows by this much with each step.
FIRST_CEILING, WARM_UP = 7, 0.11
# Nor can a race see all that a pretrained model forgets. Its rate never climbs, and may only fall.
FIRST_GENTLE_RACE = 256


class RateRaces:
    def __init__(self, gentle: bool = False) -> None:
        self.gain, self._gentle = 1.0, gentle
        self.next_race, self.lives = (
            (FIRST_GENTLE_RACE, 0) if gentle else (FIRST_RACE, CLIMBING_LIVES)
        )

    @property
    def steps(self) -> int:
        return CLIMBING_STEPS if self.lives else STEPS

    def observe(self, scores: Floats, step: int) -> None:
        lead = higher_lead(*scores)
        ceiling = 1.0 if self._gentle else FIRST_CEILING + WARM_UP * step
        if not np.isfinite(scores).all(axis=1).any():  # both lanes were too high
            self.gain, self.lives = self.gain * float(LANES[0]) ** 2, 0
        elif self.lives and lead > 0:
            self.gain *= 2**CLIMBING_MOVE
        else:
            self.gain, self.lives = self.gain * 2 ** (lead * MOVE), max(self.lives - 1, 0)
        if self.gain >= ceiling:
            self.gain, self.lives = ceiling, 0
        self.next_race = step if self.lives else step + min(int(REST * step), LONGEST_REST)

    def state(self) -> Arrays:
        return {"races": np.array([self.gain, self.next_race, self.lives])}

    def load_state(self, state: Arrays) -> None:
        self.gain, next_race, lives = state["races"].tolist()
        self.next_race, self.lives = int(next_race), int(lives)


def higher_lead(lower: Floats, higher: Floats) -> float:
    """From -1 to 1, by a paired test, so that neither the loss's unit nor its sign matters."""
    with np.errstate(all="ignore"):
        gains = lower - higher
        error = gains.std(ddof=1) / len(gains) ** 0.5 + LEAST_ERROR * lower.std(ddof=1)
        lead = gains.mean() / error / PLAIN_LEAD
    if np.isnan(lead):
        return 0.0 if np.isfinite(higher).all() else -1.0
    return float(np.clip(lead, -1, 1))
