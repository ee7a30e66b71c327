"""Where `aso_long` stands on its ladder of drop rates, and when it next tries the others."""

import numpy as np

from aso_ray.core.plan import Arrays, Floats, Ints

# A rung's lead is the sum of its paired gains over the present one, divided by their root sum of
# squares: about a standard normal where the two are equally good.
# A long run has thousands of contests, so leaving home takes a lead that chance does not give.
LEAD_TO_LEAVE, LEAD_TO_RETURN, LAG_TO_REST = 3.5, 1.5, 1.0
FORGETTING = 0.97
LONGEST_REST = 8  # in units of the shortest
WINDOW = 4


class Ladder:
    """Rungs are numbered from the shortest memory to the longest."""

    def __init__(self, home: int, shortest_rest: int) -> None:
        self._shortest_rest = shortest_rest
        self.home = self.rung = home
        self.rest = self.next_contest = shortest_rest
        self._gains, self._squares = np.zeros((2, 64))

    def window(self, top: int) -> Ints:
        """The present rung, home, and the nearest others. From home a run can always get back in
        one move, even across rungs that are equally bad."""
        nearest = sorted(range(top + 1), key=lambda rung: abs(rung - self.rung))
        rungs = dict.fromkeys([min(self.rung, top), min(self.home, top), *nearest])
        return np.array(list(rungs)[:WINDOW])

    def observe(self, window: Ints, scores: Floats, step: int) -> None:
        """Move to a rung that plainly leads; rest longer while all the others plainly lag."""
        rivals, gains = window[1:], scores[0] - scores[1:]
        gains[~np.isfinite(gains)] = 0
        self._gains[rivals] = FORGETTING * self._gains[rivals] + gains
        self._squares[rivals] = FORGETTING**2 * self._squares[rivals] + gains**2
        leads = self._gains[rivals] / np.sqrt(self._squares[rivals] + 1e-300)
        homeward = abs(rivals - self.home) < abs(window[0] - self.home)
        margins = leads - np.where(homeward, LEAD_TO_RETURN, LEAD_TO_LEAVE)
        if margins.max() > 0:
            rung = int(rivals[margins.argmax()])
            self.rung = self.home if rung == min(self.home, window.max()) else rung
            self._gains[:] = self._squares[:] = 0
        in_doubt = leads.max() > -LAG_TO_REST
        longer = min(2 * self.rest, LONGEST_REST * self._shortest_rest)
        self.rest = self._shortest_rest if in_doubt else longer
        self.next_contest = step + self.rest

    def state(self) -> Arrays:
        place = np.array([self.rung, self.rest, self.next_contest])
        return {"place": place, "evidence": np.array([self._gains, self._squares])}

    def load_state(self, state: Arrays) -> None:
        self.rung, self.rest, self.next_contest = state["place"].tolist()
        self._gains, self._squares = state["evidence"].copy()
