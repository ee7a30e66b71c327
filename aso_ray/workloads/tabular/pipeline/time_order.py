"""Counts the rows that come after a later one."""

import numpy as np

from aso_ray.core.plan import Arrays, Floats


class TimeOrder:
    def __init__(self) -> None:
        self._latest, self.late_rows = -np.inf, 0

    def check(self, times: Floats | None) -> None:
        if times is not None:
            latest = np.fmax.accumulate(np.append(self._latest, times))
            self._latest = latest[-1]
            self.late_rows += int(np.count_nonzero(times < latest[:-1]))

    def counts(self) -> dict[str, int]:
        return {"out_of_order_rows": self.late_rows} if self.late_rows else {}

    def state(self) -> Arrays:
        return {"latest": np.array([self._latest]), "late_rows": np.array([self.late_rows])}

    def load_state(self, state: Arrays) -> None:
        if state:
            self._latest, self.late_rows = state["latest"].item(), state["late_rows"].item()
