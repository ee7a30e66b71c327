"""The speed of the tabular models. "In memory" is the kernel alone, on rows already read."""

import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import pandas

import aso_ray
from aso_ray.core.learner import LearnerSetup
from aso_ray.methods.base import MethodSetup
from aso_ray.methods.fixed import FixedRate
from aso_ray.river import Classifier
from benchmarks.bench import Bench, isolated
from benchmarks.interfaces import INTERFACES, api, cli, command_seconds, runs
from benchmarks.table_inputs import Table, dense, elec, magic04, sparse
from benchmarks.table_peers import Result, eager_torch, one_by_one, river_forest, vowpal_wabbit

UNIT = "rows/s"
API_ONLY = {"API": api}
LARGE, SPARSE_ROWS = 300_000, 50_000
# The slower contenders get a table's first rows. The forest is at its fastest there.
FOREST_ROWS, WABBIT_ROWS, TORCH_ROWS, DICT_ROWS, RESNET_ROWS = 3000, 20_000, 1000, 20_000, 500


def rate_of(work: Callable[[], Any], count: int) -> float:
    began = time.perf_counter()
    work()
    return count / (time.perf_counter() - began)


def fresh_learner(table: Table, model: str, *settings: str, device: str = "cpu") -> Any:
    workload = table.workload(model, *settings)
    with closing(workload.open_stream()):
        rule = workload.config.optim.rule(workload.default_rate, adagrad=False)
        learner = workload.learner_factory()(LearnerSetup(rule, slots=1, device=device))
    learner.warm_up()
    return learner


def pace_of(learner: Any, rows: Any) -> float:
    chain = FixedRate(MethodSetup(batch_size=1, seed=0), kappa=1).propose(len(rows))
    return rate_of(partial(learner.follow, rows, chain), len(rows))


def in_memory(table: Table, model: str) -> Callable[[], float]:
    return lambda: pace_of(fresh_learner(table, model), table.rows)


def peer(contender: Callable[..., Result], *arguments: Any) -> Callable[[], float]:
    return lambda: contender(*arguments).rows_per_second


def stack(bench: Bench) -> None:
    tables = [
        (magic04(bench.data), {"API": api, "CLI": cli}),
        (elec(bench.data), API_ONLY),
        (dense(bench.scratch, LARGE, 10), API_ONLY),
        (dense(bench.scratch, LARGE // 3, 28), API_ONLY),
    ]
    for table, through in tables:
        ours = runs(bench, table.preset, table.settings("stack"), through)
        others = {
            "river's forest": peer(river_forest, table.rows[:FOREST_ROWS]),
            "VW --nn 10": peer(vowpal_wabbit, table.rows[:WABBIT_ROWS]),
        }
        ours = {"in memory": in_memory(table, "stack"), **ours}
        bench.compare(f"`stack`, {table.name}", UNIT, ours, others)


def table_files(bench: Bench) -> None:
    """From the file to the summary, beside the kernel."""
    small, large = magic04(bench.data), dense(bench.scratch, LARGE, 10)
    cases = [("stack", small, API_ONLY), ("odl", small, API_ONLY)]
    cases += [("stack", large, API_ONLY), ("odl", large, INTERFACES)]
    # Reading shows most beside the quickest model. `sparse` has `stack` on LIBSVM.
    cases += [("odl", dense(bench.scratch, LARGE, 10, it), API_ONLY) for it in ("parquet", "jsonl")]
    cases += [("odl", sparse(bench.scratch, SPARSE_ROWS, 300), API_ONLY)]
    for model, table, through in cases:
        ours = runs(bench, table.preset, table.settings(model), through)
        floor = {"in memory": in_memory(table, model)}
        bench.compare(f"`{model}`, {table.name}", UNIT, ours, floor)


def predict(bench: Bench) -> None:
    """The API's time includes opening the run, and the command's its whole start-up."""
    for table in elec(bench.data), dense(bench.scratch, LARGE, 10):
        run, rows, learner = bench.new_folder(), table.rows, fresh_learner(table, "stack")
        aso_ray.run(aso_ray.load_config(table.preset, table.settings("stack")), run)
        pace_of(learner, rows)
        learner.predict(rows[:1])

        def through_api(run=run, table=table) -> None:
            aso_ray.predict(run, table.path, bench.new_folder() / "out.csv")

        def through_cli(run=run, table=table) -> None:
            command_seconds("predict", run, table.path, "--out", bench.new_folder() / "out.csv")

        ours = {
            "API": partial(rate_of, through_api, len(rows)),
            "whole command": partial(rate_of, through_cli, len(rows)),
        }
        floor = {"in memory": partial(rate_of, partial(learner.predict, rows), len(rows))}
        bench.compare(f"`predict`, {table.name}", UNIT, ours, floor)


def in_river(bench: Bench) -> None:
    """`predict_one` and then `learn_one` on each row; `learn_many` and `predict_many` alone."""
    for table in magic04(bench.data), dense(bench.scratch, DICT_ROWS, 28):
        rows = table.rows
        one_by_one(Classifier(), rows[:10])  # Loads the kernels.
        others = {
            "river's forest": peer(river_forest, rows[:FOREST_ROWS]),
            "eager torch, 6×50": peer(isolated, eager_torch, rows[:TORCH_ROWS], 6),
        }
        ours = {"`stack`": lambda rows=rows: one_by_one(Classifier(), rows).rows_per_second}
        bench.compare(f"One by one, {table.name}", UNIT, ours, others)
    table = dense(bench.scratch, LARGE // 3, 10)
    frame, trained = pandas.read_csv(table.path), Classifier()
    labels = frame.pop("label")
    trained.learn_many(frame, labels)
    ours = {
        "`learn_many`": lambda: rate_of(
            partial(Classifier().learn_many, frame, labels), len(frame)
        ),
        "`predict_many`": partial(rate_of, partial(trained.predict_many, frame), len(frame)),
    }
    floor = {"learning in memory": in_memory(table, "stack")}
    bench.compare(f"A pandas frame, {len(frame):,} × 10", UNIT, ours, floor)


def sparse_rows(bench: Bench) -> None:
    """One pass, so the time includes making room for each new feature."""
    tables = {width: sparse(bench.scratch, SPARSE_ROWS, width) for width in (300, 10_000, 100_000)}

    def from_file(table: Table, model: str) -> Callable[[], float]:
        return runs(bench, table.preset, table.settings(model), API_ONLY)["API"]

    for where, contender in ("in memory", in_memory), ("from LIBSVM", from_file):
        rates = {f"{width:,} features": contender(it, "stack") for width, it in tables.items()}
        narrowest = {"300 features": rates.pop("300 features")}
        bench.compare(f"`stack`, 30 present, {where}", UNIT, rates, narrowest)


def resnet_rate(table: Table, device: str) -> float:
    learner = fresh_learner(table, "set_resnet", "model.subsets=32", device=device)
    with learner.in_use():
        pace_of(learner, table.rows[:100])  # Claims memory and loads the device's kernels.
        return pace_of(learner, table.rows[100 : 100 + RESNET_ROWS])


def set_resnet(bench: Bench) -> None:
    cpu = {"CPU": partial(isolated, resnet_rate, magic04(bench.data), "cpu")}
    bench.compare("`set_resnet`, 32 subsets", UNIT, cpu)


PARTS = {
    "stack": stack,
    "table-files": table_files,
    "predict": predict,
    "river": in_river,
    "sparse": sparse_rows,
    "set-resnet": set_resnet,
}
