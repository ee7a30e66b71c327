"""How each column was read, and what it is worth: permutation importance (Breiman, 2001).

A model is as it is only at its place in the stream. So the table is learned again, and now and
then a row is first predicted with each column's value in turn taken from an earlier row.
"""

import re
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from aso_ray.api.tables.scoring import opened
from aso_ray.core.errors import InputError
from aso_ray.core.files import atomic_writer, csv_lines
from aso_ray.core.plan import Floats, Ints
from aso_ray.core.settings import local_path
from aso_ray.methods.base import MethodSetup
from aso_ray.methods.fixed import FixedRate
from aso_ray.reports.plots import STYLE
from aso_ray.streams.tables.config import TableConfig
from aso_ray.streams.tables.rows import Rows, first_entries
from aso_ray.streams.tables.stream import TableStream
from aso_ray.training.saved import SavedRun
from aso_ray.workloads.tabular.config import OdlWorkloadConfig
from aso_ray.workloads.tabular.learner import TableLearner
from aso_ray.workloads.tabular.pipeline.scores import SMALLEST_PROBABILITY

TRIALS, RECENT_SHARE, WARM_UP_SHARE = 1500, 0.1, 0.05
DONORS, MOST_COLUMNS, PLOTTED = 500, 300, 30
BLOCK_ROWS = 10_000
UNNAMED = -2  # the column of a feature that is never replaced
KINDS = {
    "day_first": "date",
    "month_first": "date, month first",
    "time": "time of day",
    "mixed": "numbers and categories",
    "text": "words",
    None: "always empty",
}
CYCLE = re.compile(r" \((day|week|year) (co)?sine\)$")


def explain(
    run: str | Path, table: str | Path | None = None, out: str | Path | None = None
) -> list[dict[str, Any]]:
    """Write `explain.csv` and `explain.png` into `out`, or else the run's folder. Returns the rows,
    the most valuable column first."""
    saved = SavedRun(run, "odl")
    if table is None and _data(saved).live:
        raise InputError(f"{run}: its feed cannot be read again. Give a table of such rows")
    columns = _as_read(saved)
    worths = _worths(saved, table, [it["column"] for it in columns if it.pop("is_input")])
    for it in columns:
        it["worth"], it["worth_lately"], it["margin"] = worths.get(it["column"], [None] * 3)
    columns.sort(key=lambda it: np.inf if it["worth"] is None else -it["worth"])
    folder = local_path(out or run, "--out")
    folder.mkdir(parents=True, exist_ok=True)
    with atomic_writer(folder / "explain.csv") as file:
        file.write(csv_lines([columns[0], *(it.values() for it in columns)]))
    with atomic_writer(folder / "explain.png") as file, matplotlib.rc_context(STYLE):
        _plot([it for it in columns if it["worth"] is not None][:PLOTTED]).savefig(file, dpi=110)
    return columns


def _data(saved: SavedRun) -> TableConfig:
    assert isinstance(saved.config.task, OdlWorkloadConfig)
    return saved.config.task.data


def _as_read(saved: SavedRun) -> list[dict[str, Any]]:
    position, data = saved.checkpoint.notes["position"], _data(saved)
    schema, features = position["schema"], position["vocabulary"]["features"]
    categories = Counter(column for column, category in features if category is not None)
    inputs = dict(schema.get("columns") or ((name, "number") for name, _ in features))
    kinds = {name: KINDS.get(kind, kind) for name, kind in inputs.items()}
    for name in [name for name, kind in inputs.items() if kind == "category"]:
        kinds[name] = f"{categories[name]:,} categories"
    kinds[schema["target"]] = f"the label ({schema['task']})"
    roles = {"the id": [data.id], "the weight": [data.weight], "the key": data.key}
    for role, names in (roles | {"the clock": [schema.get("time")]}).items():
        for name in filter(None, names):
            name = schema.get("numbered", {}).get(str(name), name)
            kinds[name] = f"{kinds[name]}; {role}" if name in kinds else role
    return [
        {"column": name, "read_as": kinds.get(name, "left out"), "is_input": name in inputs}
        for name in dict.fromkeys([*schema.get("names", []), *kinds])
    ]


def _worths(saved: SavedRun, table: str | Path | None, names: list[str]) -> dict[str, list[float]]:
    """The share by which the loss rises: overall, lately, and the former's 95% margin."""
    as_learned = {"data.shuffle": table is None and _data(saved).shuffle}
    workload, learner = opened(saved.folder.path, table, as_learned, trained=False)
    with closing(workload.open_stream()) as stream:
        if stream.live:
            raise InputError("explain reads its table twice, so it cannot be a pipe")
        length = sum(iter(lambda: len(stream.read(BLOCK_ROWS)), 0))
    overall, lately = (
        np.linspace(share * length, length - 1, TRIALS).astype(int)
        for share in (WARM_UP_SHARE, 1 - RECENT_SHARE)
    )
    names = names[:MOST_COLUMNS]
    with closing(workload.open_stream()) as stream, learner.in_use():
        trials = _trials(stream, learner, np.union1d(overall, lately), names)
    if not trials:
        raise InputError("explain needs rows that have their label beside their features")
    rises = []
    for chosen in overall, lately:
        losses = np.array(
            [trials[row] for row in np.unique(chosen) if row in trials] or [*trials.values()]
        )
        rises.append((losses[:, 1:] - losses[:, :1]) / (losses[:, 0].mean() + 1e-300))
    margin = 1.96 * rises[0].std(axis=0) / len(rises[0]) ** 0.5
    figures = np.column_stack([*(each.mean(axis=0) for each in rises), margin]).round(4)
    return dict(zip(names, figures.tolist(), strict=True))


def _trials(
    stream: TableStream, learner: TableLearner, chosen: Ints, names: list[str]
) -> dict[int, Floats]:
    """For each chosen row that has a label: its loss, and that with each column replaced."""
    method = FixedRate(MethodSetup(batch_size=1, seed=learner.problem.seed), kappa=1)
    random, places = np.random.default_rng(0), {name: place for place, name in enumerate(names)}
    donors: list[Rows] = []
    column_of, trials = np.empty(0, int), {}
    for number in chosen.tolist():
        while count := min(number - method.seen, BLOCK_ROWS):
            learner.follow(rows := stream.read(count), method.propose(count))
            donors = [*donors[-DONORS:], rows.take(random.integers(count, size=1))]
        row = stream.read(1)
        if new := stream.vocabulary.features[len(column_of) :]:
            found = [
                places.get(it.column, places.get(CYCLE.sub("", it.column), UNNAMED)) for it in new
            ]
            column_of = np.append(column_of, found)
        if len(row.features):
            if donors and not np.isnan(label := row.labels[0]):
                variants = _variants(
                    row, donors[random.integers(len(donors))], column_of, len(names)
                )
                if (losses := _losses(learner, variants, label)) is not None:
                    trials[number] = losses
            donors.append(row)
        learner.follow(row, method.propose(1))
    return trials


def _variants(row: Rows, donor: Rows, column_of: Ints, columns: int) -> Rows:
    """The row, and then a copy for each column, which has the donor's entries of that."""
    both, replaced = Rows.concatenate([row, donor]), np.arange(-1, columns)[:, None]
    is_own = np.arange(len(both.features)) < len(row.features)
    taken = (column_of[both.features] == replaced) != is_own
    entries = np.nonzero(taken)[1]
    return replace(
        row.take([0] * len(taken)),
        first_entry=first_entries(taken.sum(axis=1)),
        features=both.features[entries],
        values=both.values[entries],
    )


def _losses(learner: TableLearner, rows: Rows, label: float) -> Floats | None:
    values, probabilities, _ = learner.predict(rows)
    if learner.problem.regression:
        return np.abs(values - label)
    if label >= probabilities.shape[1]:
        return None
    return -np.log(probabilities[:, int(label)].clip(SMALLEST_PROBABILITY))


def _plot(columns: list[dict[str, Any]]) -> Figure:
    figure = Figure(figsize=(7, 1.2 + 0.32 * len(columns)), layout="constrained")
    axes, places = figure.subplots(), -np.arange(len(columns))
    overall, lately, margin = (
        [100 * it[key] for it in columns] for key in ("worth", "worth_lately", "margin")
    )
    axes.barh(places + 0.2, overall, 0.4, xerr=margin, label="overall")
    axes.barh(places - 0.2, lately, 0.4, label=f"the last {RECENT_SHARE:.0%} of the rows")
    axes.set_yticks(places, [it["column"][:40] for it in columns])
    axes.set_xlabel("rise in the loss with another row's value (%)")
    axes.legend(loc="lower right")
    return figure
