"""Reads a tabular learner's state of format 1, which held each record as raw bytes.

The order and the types of these fields are frozen, since they describe files. The names are
today's.
"""

import numpy as np

from aso_ray.core.plan import Arrays
from aso_ray.workloads.tabular.arrays import by_field, prefixed, unprefixed

_GUESS = "model:f8 majority:f8 last_label:f8"
_FILTER = "inputs:i8 coupled:i8 prior:f8 process_noise:f8 noise:f8"
RECORDS = {
    "desk.task": "regression:? absent_is_zero:? outputs:i8 features:i8 rows:i8 "
    "labelled_rows:i8 label_mean:f8 label_variance:f8",
    "desk.features": "count:i8 average:f8 variance:f8 graded:? last:f8 moves:i8 median:f8 "
    "deviation:f8",
    "desk.guesses": _GUESS,
    "desk.tally.totals": "scored:i8 misses:f8 recent_miss:f8 log_loss:f8 majority_misses:f8 "
    "last_label_misses:f8",
    "desk.tally.baselines": _GUESS,
    "layers": "units:i8 tiles:i8 output:i8 source:i8 source_tiles:i8 bias:i8 head:i8 "
    "first_input:i8 end_input:i8",
    "stack.encoder.assigned": "inputs:i8",
    "stack.history.evidence": "agreement:f8 chance:f8 dependent:?",
    "stack.history.motions": "count:i8 last:f8 squared_change:f8",
    "stack.steady.state": _FILTER,
    "stack.agile.state": _FILTER,
    "stack.mixer.state": _FILTER,
    "stack.drift": "rows_since_drift:i8 average:f8 variance:f8 last_score:f8 correlation:f8 "
    "excess:f8 excess_rows:i8 alarms:i8",
    "stack.replay.cursor": "kept:i8 oldest:i8 end:i8",
    "stack.replay.lessons": "start:i8 length:i8 label:f8",
}
# Beginnings of names, replaced in this order.
RENAMED = {
    "desk.": "pipeline.",
    "pipeline.task": "pipeline.table",
    "pipeline.tally": "pipeline.scores",
    "pipeline.waiting": "pipeline.pending",
    "stack.absence.attendance": "stack.encoder.presence.pending",
    "stack.absence.lessons": "stack.encoder.presence.counts",
    "stack.absence.telling": "stack.encoder.presence.informative",
    "stack.absence": "stack.encoder.presence",
    "stack.averaging.paces": "stack.rmsprop.statistics",
    "stack.averaging": "stack.rmsprop",
    "stack.history": "stack.encoder.history",
    "stack.opinions": "stack.logits",
    "stack.replay.lessons": "stack.replay.rows",
}
# The axis of the mixer's experts, which have since been joined by one more.
EXPERTS_AXIS = {"stack.logits": 1, "stack.mixer.covariance": 0, "stack.mixer.gradient": 0}
CAPACITY = "features", "outputs", "inputs", "width", "replayed"
# The range of the values was not kept. It is taken as this many standard deviations either way.
HALF_RANGE = 3.0


def migrated(state: Arrays) -> Arrays:
    """The state by field name. One of a later format comes back as it is."""
    if "desk.task" not in state:
        return state
    state = by_field({name: _records(name, array) for name, array in state.items()})
    for old, new in RENAMED.items():
        state |= prefixed(new, {name: state.pop(old + name) for name in unprefixed(old, state)})
    sizes = dict(zip(CAPACITY, state.pop("capacity"), strict=True))
    sizes["pending"] = len(state["pipeline.arrivals"])
    state |= {f"capacity.{name}": np.array([size]) for name, size in sizes.items()}
    for name in state.keys() & EXPERTS_AXIS:
        axis = EXPERTS_AXIS[name]
        state[name] = np.insert(state[name], state[name].shape[axis], 0, axis)
    features, table = unprefixed("pipeline.features.", state), unprefixed("pipeline.table.", state)
    moments = features["count"], features["average"], features["variance"]
    state |= _moments("pipeline.features.", *moments)
    if table["regression"][0]:
        moments = table["labelled_rows"], table["label_mean"], table["label_variance"]
        state |= _moments("pipeline.label_moments.", *moments)
        released = state["pipeline.scores.released"] = state["pipeline.scores.released"].copy()
        released[0] = table["labelled_rows"][0]
    return state


def _records(name: str, array: np.ndarray) -> np.ndarray:
    if name not in RECORDS:
        return array
    dtype = np.dtype([tuple(field.split(":")) for field in RECORDS[name].split()], align=True)
    return np.ascontiguousarray(array).view(dtype).reshape(len(array))


def _moments(prefix: str, count: np.ndarray, average: np.ndarray, variance: np.ndarray) -> Arrays:
    reach = HALF_RANGE * np.sqrt(variance)
    fields = {"count": count, "weight": count, "average": average, "variance": variance}
    return prefixed(prefix, fields | {"low": average - reach, "high": average + reach})
