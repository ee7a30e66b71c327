"""What a classifier says besides its class; weights, corrections, and what columns are worth."""

import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import aso_ray
from aso_ray.streams.tables.rows import NO_ID
from aso_ray.workloads.tabular.pipeline.late_labels import NOT_PENDING, ByClock, MatchById
from tests.support import command
from tests.tabular.tables import as_rows, learner_of, teach
from tests.tabular.test_forecasts import forecast as learn
from tests.tabular.test_forecasts import sales


def claims(count=4000):
    random = np.random.default_rng(0)
    risk, other = random.normal(size=(2, count)).round(3)
    fraud = random.random(count) < 1 / (1 + np.exp(3 - 1.5 * risk))
    columns = {"claim": [f"c{it}" for it in range(count)], "risk": risk, "other": other}
    return pandas.DataFrame(columns | {"verdict": np.where(fraud, "fraud", "fine")})


def test_the_ranking_figures_are_scikit_learns_and_a_threshold_decides(tmp_path):
    chosen = "data.id=claim", "outputs.positive=Fraud", "outputs.threshold=0.2"
    summary, found = learn(tmp_path, claims(), *chosen)
    truth, chance = found["label"] == "fraud", found["probability_fraud"].fillna(0)
    assert summary["auc"] == pytest.approx(metrics.roc_auc_score(truth, chance), abs=1e-3)
    assert summary["auc"] > 0.8 and summary["calibration_error"] < 0.02
    average = metrics.average_precision_score(truth, chance)
    assert summary["average_precision"] == pytest.approx(average, abs=5e-3)
    assert (found["prediction"] == "fraud").equals(chance >= 0.2)
    assert summary["recall"] == pytest.approx(metrics.recall_score(truth, chance >= 0.2), abs=0.02)
    assert summary["precision"] == pytest.approx(truth[chance >= 0.2].mean(), abs=0.02)
    np.testing.assert_allclose((chance + found["probability_fine"])[1:], 1, atol=2e-6)
    assert found["claim"].tolist() == claims()["claim"].tolist()
    assert learn(tmp_path / "plain", claims(), "data.id=claim")[0]["positive_class"] == "fraud"
    with pytest.raises(aso_ray.InputError, match="'fruad' is not among the classes"):
        learn(tmp_path / "slip", claims(), "outputs.positive=fruad")


def test_carried_cells_stay_text(tmp_path):
    notes = ["=SUM(A1)", 'a, "b"\nc', "NA", "007"]
    frame = claims(40).assign(row=notes * 10)[["risk", "row", "verdict"]]
    learn(tmp_path, frame, "data.carry=row", "data.ignore=row")
    found = pandas.read_csv(tmp_path / "run/predictions.csv", dtype=str, keep_default_na=False)
    assert found["input_row"].tolist() == ["'=SUM(A1)", *notes[1:]] * 10
    assert list(found)[:5] == ["row", "line", "prediction", "probability", "label"]


@pytest.mark.parametrize("model", ["stack", "odl", "set_resnet"])
def test_a_row_counts_by_its_weight_in_any_unit(model):
    random = np.random.default_rng(0)
    labels = random.random(1200) < 0.5
    labels[0] = False
    rows, shares = as_rows(random.normal(size=(1200, 1)), labels), []
    for weights in 1 + 8 * labels, 1000 * (9 - 8 * labels):
        rows.weights = weights.astype(float)
        teach(learner := learner_of(model), rows)
        shares.append(learner.predictions().probabilities[800:, 1].mean())
    assert shares == pytest.approx([0.9, 0.1], abs=0.07)


def test_a_row_of_no_weight_is_scored_and_teaches_nothing(tmp_path):
    frame = sales(40).assign(weight=np.arange(240) % 5)
    altered = frame.assign(sold=frame["sold"].where(frame["weight"] > 0, 7))
    keys = "data.target=sold", "data.weight=weight", "data.key=store"
    (summary, one), (_, other) = (
        learn(tmp_path / "a", frame, *keys),
        learn(tmp_path / "b", altered, *keys),
    )
    assert one["prediction"].equals(other["prediction"]) and summary["scored_rows"] == 240


def test_a_corrected_label_replaces_the_first_in_the_scores_and_in_its_series(tmp_path):
    frame = pandas.DataFrame({"id": range(60), "x": 1.5, "y": 10.5 + np.arange(60) % 3})
    again = pandas.DataFrame({"id": [59, 59, 60], "x": [None, None, 1.5], "y": [14.5, 14.5, 14.5]})
    summary, found = learn(tmp_path, pandas.concat([frame, again]), "data.id=id")
    assert (summary["corrected_labels"], summary["scored_rows"]) == (1, 61)
    truth = np.append(frame["y"][:59], [14.5, 14.5])
    assert summary["mae"] == pytest.approx(np.abs(found["prediction"].dropna() - truth).mean())
    assert summary["series_last_mae"] == pytest.approx(np.abs(np.diff(truth, prepend=0)).mean())


RECORDS = st.tuples(
    st.sampled_from([NO_ID, *range(6)]), st.sampled_from([np.nan, 0, 1]), st.booleans()
)


@given(st.lists(RECORDS, min_size=1, max_size=60), st.integers(0, 3), st.booleans())
def test_no_row_loses_its_place_before_it_is_released(records, delay, by_clock):
    def scheduler():
        return (ByClock if by_clock else MatchById)(delay, 3, 2)

    labels, owners, held = scheduler(), {}, set()
    for number, (name, label, has_features) in enumerate(records):
        rows = as_rows(np.array([[1.0 if has_features else np.nan]]), [label], [name])
        rows.times = np.array([number // 2], float)
        entered, answered, released = (int(it[0]) for it in labels.schedule(rows)[:3])
        if entered != NOT_PENDING:
            assert entered not in held and entered < 3 + 2 + 2 * delay + 4
            owners[entered] = name
        if answered != NOT_PENDING:
            assert owners[answered] == name
            held.add(answered)
        if released != NOT_PENDING:
            held.remove(released)
        state, labels = labels.state(), scheduler()
        labels.load_state(state)


def test_neighbours_carry_many_classes_with_late_labels(tmp_path):
    random = np.random.default_rng(0)
    centres, chosen = random.normal(size=(200, 6)), random.integers(200, size=4000)
    frame = pandas.DataFrame(centres[chosen] + 0.12 * random.normal(size=(4000, 6))).add_prefix("x")
    frame["kind"] = [f"kind {it % 40}" for it in chosen]
    _, found = learn(tmp_path, frame, "labels.delay=200")
    assert (found["prediction"] != found["label"])[2000:].mean() < 0.03


def test_explain_tells_what_counts_now_from_what_once_did(tmp_path):
    random, count = np.random.default_rng(0), 4000
    frame = pandas.DataFrame(
        random.normal(size=(count, 3)).round(3), columns=["old", "new", "=idle"]
    )
    frame["day"] = pandas.date_range("2020-01-01", periods=count, freq="h")
    frame["shop"], frame["note"] = random.choice(["a", "b"], count), "x"
    cause = np.where(np.arange(count) < 0.6 * count, frame["old"], frame["new"])
    frame["y"] = 5 * cause + 2 * (frame["shop"] == "a") + random.normal(size=count)
    learn(tmp_path, frame, "data.ignore=note")
    result = command("explain", tmp_path / "run")
    assert result.returncode == 0 and "2 categories" in result.stdout, result.stderr
    found = pandas.read_csv(tmp_path / "run/explain.csv", index_col="column")
    assert list(found.index[:3]) == ["old", "new", "shop"]
    assert found.loc["new", "worth_lately"] > 2 > 0.3 > found.loc["old", "worth_lately"]
    assert abs(found.loc["'=idle", "worth"]) < 0.05
    reading = ["date; the clock", "left out", "the label (regression)"]
    assert found.loc[["day", "note", "y"], "read_as"].tolist() == reading
    assert (tmp_path / "run/explain.png").read_bytes().startswith(b"\x89PNG")
