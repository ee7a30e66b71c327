import csv
import pickle

import pandas
import pytest

import aso_ray
from aso_ray import InputError
from aso_ray.river import Classifier, Regressor
from tests.runs.test_checkpoints import rewind
from tests.support import train, write_table

MODELS = ["ogd", "odl", "aux_drop", "set_odl", "set_resnet", "stack"]


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.fixture
def halves(tmp_path):
    header, *lines = write_table(tmp_path / "all.csv", 400).read_text().splitlines(keepends=True)
    for name, part in (("first", lines[:200]), ("second", lines[200:])):
        (tmp_path / f"{name}.csv").write_text("".join([header, *part]))
    return [f"data.path={tmp_path / name}.csv" for name in ("all", "first", "second")]


def test_a_run_writes_each_prediction_once_also_across_a_resume(tmp_path, halves):
    run = tmp_path / "run"
    every = "checkpoint.every_steps=50", "checkpoint.keep=9"
    summary = train("table", run, halves[0], "predictions=true", *every)
    rows = read_rows(run / "predictions.csv")
    assert [int(row["row"]) for row in rows] == list(range(1, 401))
    assert sum(row["prediction"] != row["label"] for row in rows) == summary["errors"]
    rewind(run, 2)
    aso_ray.resume(run)
    assert read_rows(run / "predictions.csv") == rows


def test_going_on_with_the_next_file_equals_one_run_over_both(tmp_path, halves):
    whole, first = (train("table", tmp_path / str(n), halves[n], "model.name=odl") for n in (0, 1))
    second = train("table", tmp_path / "2", halves[2], "model.name=odl", f"from_path={tmp_path}/1")
    assert second["weights_sha256"] == whole["weights_sha256"]
    assert first["errors"] + second["errors"] == whole["errors"]
    with pytest.raises(InputError, match=r"model\.name"):
        train("table", tmp_path / "3", halves[2], f"from_path={tmp_path}/1")


def test_predict_goes_by_column_names_and_needs_no_labels(tmp_path, halves):
    train("table", tmp_path / "run", halves[1])
    frame = pandas.read_csv(tmp_path / "second.csv")
    frame[["c", "b", "a"]].to_csv(tmp_path / "bare.csv", index=False)
    for name in ("second", "bare"):
        aso_ray.predict(tmp_path / "run", tmp_path / f"{name}.csv", tmp_path / f"{name}.out")
    labelled, bare = (
        {int(row["line"]): row["prediction"] for row in read_rows(tmp_path / f"{name}.out")}
        for name in ("second", "bare")
    )
    assert len(bare) == len(frame.dropna(how="all", subset=["a", "b", "c"]))
    assert bare.items() <= labelled.items()
    assert sum(frame["label"][line - 2] == guess for line, guess in bare.items()) > 160


@pytest.mark.parametrize("model", MODELS)
def test_river_forms_agree_with_each_other_and_with_a_run(tmp_path, model):
    table = write_table(tmp_path / "rows.csv", 120)
    X = pandas.read_csv(table)
    y = X.pop("label")
    one, many, errors = Classifier(model), Classifier(model).clone(), 0
    for x, label in zip(X.to_dict("records"), y, strict=True):
        one.predict_one({"never learned": 1.0, **x})
        errors += one.predict_one(x) != label
        one.learn_one(x, label)
    many.learn_many(X, y)

    assert (
        errors
        == train("table", tmp_path / "run", f"data.path={table}", f"model.name={model}")["errors"]
    )
    x = X.iloc[0].to_dict()
    assert many.predict_proba_many(X).iloc[0].to_dict() == pytest.approx(one.predict_proba_one(x))
    assert sum(one.predict_proba_one(x).values()) == pytest.approx(1)
    assert many.predict_many(X)[0] == one.predict_many([x])[0] == one.predict_one(x)


def test_a_river_regressor_learns_and_survives_pickling():
    model = Regressor()
    for step in range(300):
        model.learn_one({"x": step * 7 % 11}, 3 * (step * 7 % 11))
        if step == 150:
            model = pickle.loads(pickle.dumps(model))
    assert model.predict_one({"x": 5}) == pytest.approx(15, abs=1)
