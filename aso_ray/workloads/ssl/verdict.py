"""Which of a run's models to keep, and what can be said of it beside the one it began with."""

from typing import Any

import numpy as np

Results = dict[str, float]
SCORE = "cross_validated_accuracy"
NO_LABELS = (
    "Without labels, the losses show that the model has learned to tell these frames apart, and "
    "not that it is better at your task. To find out, give data.probe_path a folder of a few clips "
    "for each class"
)


def paired_gain(before: np.ndarray, after: np.ndarray) -> Results:
    """From each test clip's hit or miss. The margin is that of a 95% interval, with half a change
    each way added so that few clips cannot make it look certain (Agresti and Min, 2005)."""
    count = len(before) + 2
    gained, lost = (after > before).sum() + 0.5, (after < before).sum() + 0.5
    margin = 1.96 * np.sqrt(gained + lost - (gained - lost) ** 2 / count) / count
    return {"probe_gain": float(after.mean() - before.mean()), "probe_gain_margin": float(margin)}


def best_place(evaluations: list[Results]) -> int:
    """The last of those with the best score on the training labels."""
    return max(reversed(range(len(evaluations))), key=lambda n: evaluations[n].get(SCORE, -1))


def summary_of(evaluations: list[Results], keep_best: bool) -> dict[str, Any]:
    """The figures are those of the model that is kept."""
    if not evaluations:
        return {"verdict": NO_LABELS}
    last = len(evaluations) - 1
    place = best_place(evaluations) if keep_best else last
    start, kept = evaluations[0], evaluations[place]
    summary: dict[str, Any] = kept | {
        f"untrained_{name}": value
        for name, value in start.items()
        if not name.startswith(("probe_accuracy_best", "probe_gain"))
    }
    if "probe_accuracy" not in kept.keys() & start.keys():
        return summary | {"verdict": NO_LABELS}
    which = {0: "untrained", last: "last"}.get(place, f"evaluation {place}")
    if place != last:
        summary |= {f"last_{name}": value for name, value in evaluations[last].items()}
    return summary | {"kept_model": which, "verdict": _in_words(start, evaluations, place)}


def _in_words(start: Results, evaluations: list[Results], place: int) -> str:
    after = evaluations[place or -1]
    lines = [f"{'':6}before   after"]
    for label, name in ("probe", "probe_accuracy"), ("kNN", "knn_accuracy"):
        lines.append(f"{label:6}{start[name]:6.1%}  {after[name]:6.1%}")
    if "probe_gain" in after:
        gain, margin = 100 * after["probe_gain"], 100 * after["probe_gain_margin"]
        sense = "better" if gain > margin else "worse" if gain < -margin else "too close to call"
        lines.append(f"The probe differs by {gain:+.1f} ± {margin:.1f} points (95%): {sense}.")
    if place != len(evaluations) - 1:
        kept = f"that of evaluation {place}" if place else "the one that the run began with"
        lines.append(f"The model kept is {kept}, which did best on the training labels.")
    return "\n".join(lines)
