"""Forecasts beside LightGBM's refits and CapyMOA's stream learners, for errors and CPU time.

python -m benchmarks.forecasts FOLDER [TABLE ...] [--stream-rows 20000]

The peers get the columns, the calendar, the last 4 known labels of the row's series, and lags that
were chosen for each table. CapyMOA needs Java, and is so slow that it gets the first rows alone.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import lightgbm
import numpy as np
import pandas

import aso_ray
from benchmarks.bench import print_header, print_row

REFIT_GROWTH, FIRST_FIT, TREES = 1.08, 100, 100
RESIDUALS = 1000


class Task(NamedTuple):
    file: str
    label: str
    delay: int = 0
    lags: tuple[int, ...] = ()
    """In rows of a series, for the peers alone."""
    ignore: str = ""
    key: str = ""
    dates: tuple[str, str] | None = None
    """The column and its format, for the peers alone."""

    def settings(self) -> dict[str, Any]:
        given = {"target": self.label, "ignore": self.ignore, "key": self.key}
        return {f"data.{n}": it for n, it in given.items() if it} | {"labels.delay": self.delay}


ISO = "ISO8601"
VICTORIA = Task(
    "victoria-demand.csv.gz", "Demand", 0, (48, 49, 336, 337), "Date", "", ("Time", ISO)
)
TASKS = {
    "bike": Task("bike-hour.csv", "cnt", 0, (24, 168), "instant,dteday,casual,registered"),
    "metro": Task(
        "metro-traffic.csv.gz", "traffic_volume", 24, (48, 168), dates=("date_time", ISO)
    ),
    "victoria": VICTORIA,
    "victoria-48": VICTORIA._replace(delay=48, lags=(96, 336, 672)),
    "beijing": Task("beijing-pm25.csv.gz", "pm2.5", 24, (48,), "No"),
    "store-demand": Task(
        "store-demand.csv.gz",
        "units_sold",
        0,
        (52,),
        "record_ID",
        "store_id,sku_id",
        ("week", "%d/%m/%y"),
    ),
    "walmart": Task(
        "walmart.csv.gz", "Weekly_Sales", 179, (52, 56), "", "Store", ("Date", "%d-%m-%Y")
    ),
    "elec": Task("elec.csv", "class", 0, (48, 336)),
}


def ours(folder: Path, task: Task, rows: int | None = None) -> tuple[dict, pandas.DataFrame, float]:
    settings = {"data.path": str(folder / task.file), "max_samples": rows, "predictions": True}
    with tempfile.TemporaryDirectory() as out:
        began = time.process_time()
        summary = aso_ray.run(aso_ray.load_config("table", settings | task.settings()), out)
        return summary, pandas.read_csv(Path(out, "predictions.csv")), time.process_time() - began


def peers_table(folder: Path, task: Task) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Inputs, labels, and the last known label. Text becomes codes."""
    table = pandas.read_csv(folder / task.file).dropna(how="all")
    table = table.drop(columns=task.ignore.split(",") if task.ignore else [])
    if task.dates:
        when = pandas.to_datetime(table.pop(task.dates[0]), format=task.dates[1]).dt
        table["hour"] = when.hour + when.minute / 60
        table["weekday"], table["day"] = when.day_of_week, when.day_of_year
    table = table.apply(lambda it: it if it.dtype.kind in "if" else pandas.factorize(it)[0])
    series = table.groupby(task.key.split(",")).ngroup() if task.key else np.zeros(len(table))
    labels = table.pop(task.label)
    first = task.delay // len(set(series)) + 1
    for lag in *range(first, first + 4), *task.lags:
        table[f"lag {lag}"] = labels.groupby(series).shift(lag)
    last = labels.groupby(series).ffill().groupby(series).shift(first).fillna(0)
    return table.to_numpy(float), labels.to_numpy(float), last.to_numpy(float, copy=True)


def refits(
    inputs: np.ndarray, labels: np.ndarray, said: np.ndarray, delay: int, classes: bool
) -> None:
    """On all labelled rows so far, each time that they have grown by 8%."""
    settings = {"objective": "binary" if classes else "l2", "num_threads": 1, "verbose": -1}
    known = FIRST_FIT
    while known + delay < len(labels):
        rows, following = np.flatnonzero(~np.isnan(labels[:known])), int(known * REFIT_GROWTH)
        model = lightgbm.train(settings, lightgbm.Dataset(inputs[rows], labels[rows]), TREES)
        ahead = slice(known + delay, following + delay)
        said[ahead], known = model.predict(inputs[ahead], num_threads=1), following


def moa(
    inputs: np.ndarray, labels: np.ndarray, said: np.ndarray, delay: int, classes: bool
) -> None:
    from capymoa.classifier import StreamingRandomPatches
    from capymoa.regressor import StreamingGradientBoostedRegression
    from capymoa.stream import NumpyStream

    kind = "categorical" if classes else "numeric"
    targets = labels.astype(int) if classes else np.nan_to_num(labels)
    stream = NumpyStream(np.nan_to_num(inputs), targets, target_type=kind)
    build = StreamingRandomPatches if classes else StreamingGradientBoostedRegression
    model, rows = build(schema=stream.get_schema()), list(stream)
    for place, row in enumerate(rows):
        said[place] = model.predict(row) or 0
        if place >= delay and not np.isnan(labels[place - delay]):
            model.train(rows[place - delay])


def peer(
    learn: Any, folder: Path, task: Task, classes: bool, rows: int | None
) -> tuple[float, float]:
    began = time.process_time()
    inputs, labels, said = (each[:rows] for each in peers_table(folder, task))
    learn(inputs, labels, said, task.delay, classes)
    error = np.sum(said.round() != labels) if classes else np.nanmean(np.abs(said - labels))
    return float(error), time.process_time() - began


def running_quantile_score(predictions: pandas.DataFrame, delay: int) -> float:
    """The interval score of our own forecasts with the quantiles of their last known residuals."""
    misses = predictions["label"] - predictions["prediction"]
    recent = misses.shift(delay + 1).rolling(RESIDUALS, min_periods=5)
    lower, upper = recent.quantile(0.05), recent.quantile(0.95)
    return (upper - lower + 20 * np.maximum(lower - misses, misses - upper).clip(lower=0)).mean()


def compare(folder: Path, name: str, stream_rows: int) -> None:
    task = TASKS[name]
    ours(folder, task, 1000)  # compiles
    summary, predictions, seconds = ours(folder, task)
    classes = summary["task"] == "classification"
    error = "errors" if classes else "mae"
    cells = [(summary[error], seconds), peer(refits, folder, task, classes, None)]
    if stream_rows:
        first, _, seconds = ours(folder, task, stream_rows)
        cells += [(first[error], seconds), peer(moa, folder, task, classes, stream_rows)]
    timed = [f"{figure:,.5g} ({seconds:.1f} s)" for figure, seconds in cells]
    figures = [
        summary.get(it) for it in ("series_last_mae", "seasonal_mae", "coverage", "interval_score")
    ]
    figures.append(None if classes else running_quantile_score(predictions, task.delay))
    print_row(name, *timed[:2], *("" if it is None else f"{it:,.4g}" for it in figures), *timed[2:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tables", nargs="*", help=f"of {', '.join(TASKS)} (default: all)")
    parser.add_argument("--stream-rows", type=int, default=20_000, help="0 leaves CapyMOA out")
    options = parser.parse_args()
    print_header(
        *("Table", "Ours", "LightGBM", "Last", "Seasonal", "Coverage", "Interval score"),
        *("Of a running quantile", "Ours, first rows", "SGBR or SRP, first rows"),
    )
    for name in options.tables or TASKS:
        compare(options.folder, name, options.stream_rows)


if __name__ == "__main__":
    main()
