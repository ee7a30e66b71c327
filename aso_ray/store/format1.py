"""The notes of a checkpoint of format 1, as today's. Learners and streams migrate their own."""

from typing import Any

from aso_ray.core.plan import Arrays


def upgrade(parts: dict[str, Arrays], notes: dict[str, Any]) -> None:
    _, notes["failed_in_a_row"], notes["failed_steps"] = parts.pop("trainer")["counters"].tolist()
    notes["end_losses"] = None, []
    notes["written"]["predicted_rows"] = int(parts["method"]["counters"][0])
