"""A run folder holds all that it needs, and reads later tables as it read its own."""

import csv
import shutil

import numpy as np
import pytest
import yaml

import aso_ray
from aso_ray import InputError
from aso_ray.api.sweeping import _assign_folders
from aso_ray.config.grid import load_grid
from tests.support import train, untimed, write_table


def write(path, *lines):
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def amounts(count, seed=0):
    """Lines of a, b and y = 10a − 5b."""
    rows = np.random.default_rng(seed).normal(size=(count, 2)).round(2)
    return [f"{a},{b},{10 * a - 5 * b:.2f}" for a, b in rows]


def predicted(run, path, *overrides):
    out = path.with_suffix(".out")
    out.unlink(missing_ok=True)
    aso_ray.predict(run, path, out, overrides)
    return [row["prediction"] for row in csv.DictReader(out.read_text().splitlines())]


@pytest.fixture
def run(tmp_path):
    train("table", tmp_path / "run", f"data.path={write(tmp_path / 'a', 'a,b,y', *amounts(300))}")
    return tmp_path / "run"


@pytest.mark.parametrize(
    "lines",
    [["A, B ,y", "1,-1,0"], ["b,a", "-1,1"], ["1,-1,0"], ["1,-1"], ['{"B": -1, "a": 1}']],
    ids=["case", "order", "no header", "no header or label", "jsonl"],
)
def test_predict_finds_the_columns(tmp_path, run, lines):
    [expected] = predicted(run, write(tmp_path / "clean", "a,b,y", "1,-1,0"))
    assert predicted(run, write(tmp_path / "new", *lines)) == [expected]
    assert float(expected) == pytest.approx(15, abs=1)


def test_absent_and_unknown_columns_are_named(tmp_path, run, caplog):
    predicted(run, write(tmp_path / "new", "a,c", "1,2"))
    assert "count as missing: b" in caplog.text and "has not seen: c" in caplog.text
    with pytest.raises(InputError, match=r"none of the run's .*\(a, b\). Its columns are foo, bar"):
        predicted(run, write(tmp_path / "new", "foo,bar", "1,2"))


def test_a_lone_column_of_doubtful_dates_is_read_as_in_training(tmp_path):
    days = (np.datetime64("2023-01-01") + np.arange(372)).tolist()
    lines = [f"{day:%d/%m/%Y},{100.5 + 50 * (day.weekday() == 6)}" for day in days[:365]]
    train("table", tmp_path / "run", f"data.path={write(tmp_path / 'a', 'date,y', *lines)}")
    week = write(tmp_path / "new", "date", *(f"{day:%d/%m/%Y}" for day in days[365:]))
    forecasts = list(map(float, predicted(tmp_path / "run", week)))
    assert (len(forecasts), np.argmax(forecasts)) == (7, 6)
    american = write(tmp_path / "new", "date", *(f"{day:%m/%d/%Y}" for day in days[365:]))
    assert (
        list(map(float, predicted(tmp_path / "run", american, "data.day_first=false"))) == forecasts
    )


def test_a_doubtful_decimal_mark_is_that_of_training(tmp_path):
    lines = [line.replace(",", ";").replace(".", ",") for line in amounts(300)]
    train("table", tmp_path / "run", f"data.path={write(tmp_path / 'a', 'a;b;y', *lines)}")
    [forecast] = predicted(tmp_path / "run", write(tmp_path / "new", "a;b", "1,000;0"))
    assert float(forecast) == pytest.approx(10, abs=1)


def test_zeros_that_training_filled_in_are_filled_in_for_predict(tmp_path):
    ones = np.random.default_rng(0).random((600, 3)) < 0.5
    lines = [
        " ".join([f"{row[0]:d}", *(f"{n + 1}:1" for n in np.flatnonzero(row))]) for row in ones
    ]
    table = write(tmp_path / "a", "1 1:1", *lines)
    train("table", tmp_path / "run", f"data.path={table}", "data.missingness.p=0.7")
    for name, line in (("sparse", "0 2:1"), ("dense", "0 1:0 2:1 3:0")):
        aso_ray.predict(tmp_path / "run", write(tmp_path / name, line), tmp_path / f"{name}.csv")
    assert (tmp_path / "sparse.csv").read_text() == (tmp_path / "dense.csv").read_text()


def test_a_child_inherits_how_data_is_read_and_outlives_its_parent(tmp_path):
    def table(name, seed):
        lines = [f"{line.rpartition(',')[2]},{line}" for line in amounts(200, seed)]
        lines[::9] = ["0,1,1,-200"] * len(lines[::9])
        return f"data.path={write(tmp_path / name, 'leak,a,b,y', *lines)}"

    reading = "data.missing_markers=-200", "data.ignore=1", "labels.delay=2"
    train("table", tmp_path / "parent", table("first", 0), *reading)
    child = table("second", 1), f"from_path={tmp_path}/parent"
    told = train("table", tmp_path / "told", *child, *reading)
    assert (told["features"], told["scored_rows"]) == (2, 177)
    assert untimed(train("table", tmp_path / "child", *child)) == untimed(told)
    assert train("table", tmp_path / "leaky", *child, "data.ignore=[]")["features"] == 3
    swept = [*child, "seed=0,1", "cluster.actors=0"]
    assert _assign_folders(load_grid("table", swept), tmp_path)[0] == tmp_path / "child"

    shutil.rmtree(tmp_path / "parent")
    assert untimed(train("table", tmp_path / "child", *child, resume=True)) == untimed(told)
    # The first column is left out by its name, wherever it is now.
    [forecast] = predicted(tmp_path / "child", write(tmp_path / "new", "a,b", "1,-1"))
    assert float(forecast) == pytest.approx(15, abs=2)


def test_a_finished_run_learns_from_appended_rows_of_a_table_that_has_moved(tmp_path, run):
    more = write(tmp_path / "moved", "a,b,y", *amounts(300), *amounts(50, seed=1))
    (tmp_path / "a").unlink()
    whole = train("table", tmp_path / "whole", f"data.path={more}")
    assert untimed(aso_ray.resume(run, [f"data.path={more}"])) == untimed(whole)
    config = (run / "config.yaml").read_text()
    other = write(tmp_path / "other", "a,b,y", *amounts(400, seed=2))
    with pytest.raises(InputError, match=r"has changed.*--from"):
        aso_ray.resume(run, [f"data.path={other}"])
    assert (run / "config.yaml").read_text() == config
    assert untimed(aso_ray.resume(run)) == untimed(whole)


def test_a_last_line_that_was_still_being_written_does_not_end_the_run(tmp_path):
    text = "\n".join(["a,b,y", *amounts(100)]) + "\n"
    cut = text.index("\n", 900) - 1
    (tmp_path / "log").write_text(text[:cut])
    first = train("table", tmp_path / "run", f"data.path={tmp_path}/log")
    (tmp_path / "log").write_text(text)
    assert first["samples"] < aso_ray.resume(tmp_path / "run")["samples"] == 100


def test_max_samples_can_be_raised(tmp_path):
    table = f"data.path={write_table(tmp_path / 'rows.csv', 200)}"
    train("table", tmp_path / "run", table, "max_samples=50")
    summary = aso_ray.resume(tmp_path / "run", ["max_samples=null"])
    assert untimed(summary) == untimed(train("table", tmp_path / "whole", table))


def test_a_key_added_since_a_run_was_written_does_not_lock_it_out(tmp_path, run):
    config = yaml.safe_load((run / "config.yaml").read_text())
    del config["labels"]["max_waiting"], config["optim"]["weight_decay"]
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    table = f"data.path={tmp_path}/a"
    assert train("table", tmp_path / "child", table, f"from_path={run}")["mae"] < 1
    train("table", tmp_path / "newer", table, "seed=1")
    [group] = aso_ray.report([run, tmp_path / "newer"], tmp_path / "report").groups
    assert len(group.runs) == 2


def test_a_report_tells_placements_apart_from_seeds(tmp_path):
    for seed in (0, 1):
        train("markov", tmp_path / f"0-{seed}", f"seed={seed}")
        shutil.copytree(tmp_path / f"0-{seed}", tmp_path / f"2-{seed}")
        config = tmp_path / f"2-{seed}" / "config.yaml"
        config.write_text(config.read_text().replace("actors: 0", "actors: 2"))
    rows = aso_ray.report([tmp_path], tmp_path / "report").rows()
    assert [row[:2] for row in rows] == [["0", "2"], ["2", "2"]]
    mixed = aso_ray.report([tmp_path / "0-0", tmp_path / "2-1"], tmp_path / "report")
    assert len(mixed.groups) == 1
