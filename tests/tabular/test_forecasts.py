"""Series, seasons, horizons and intervals, on generated sales."""

import numpy as np
import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import aso_ray
from aso_ray import InputError
from aso_ray.workloads.tabular.config import LabelsConfig
from aso_ray.workloads.tabular.forecast import series, trees
from tests.runs.test_checkpoints import rewind
from tests.support import train, untimed
from tests.tabular.tables import as_rows, assert_same_state, learner_of, teach


def sales(days=200, stores=6, seed=0):
    """Each store has its own size and its own week."""
    random = np.random.default_rng(seed)
    day, store = np.divmod(np.arange(days * stores), stores)
    usual = (20 * 1.7 ** np.arange(stores))[store] * random.uniform(0.3, 2, (stores, 7))[
        store, day % 7
    ]
    return pandas.DataFrame(
        {
            "date": (pandas.Timestamp("2024-01-01") + pandas.to_timedelta(day, "D")).astype(str),
            "store": [f"store {it}" for it in store],
            "noise": random.normal(size=len(day)).round(3),
            "sold": (usual * random.normal(1, 0.05, len(day))).round(2),
        }
    )


def forecast(folder, frame, *overrides):
    folder.mkdir(exist_ok=True)
    frame.to_csv(path := folder / "table.csv", index=False)
    summary = train("table", folder / "run", f"data.path={path}", "predictions=true", *overrides)
    return summary, pandas.read_csv(folder / "run/predictions.csv")


def late_error(predictions):
    return (
        (predictions["prediction"] - predictions["label"]).abs().tail(len(predictions) // 2).mean()
    )


def test_it_beats_each_series_own_last_week_despite_gaps_and_repeats(tmp_path):
    whole = sales()
    frame = whole.sample(frac=1.1, replace=True, random_state=0).sort_index()
    summary, predictions = forecast(tmp_path, frame, "data.key=store", "labels.delay=3d")
    assert (summary["series"], summary["seasons"]) == (6, [7, 364])
    assert summary["mae"] < summary["seasonal_mae"] < summary["series_last_mae"] / 1.5
    assert late_error(predictions) < 0.08 * frame["sold"].mean()
    assert summary["mae"] == pytest.approx(
        (predictions.prediction - predictions.label).abs().mean()
    )
    assert summary["rmse"] ** 2 == pytest.approx(
        ((predictions.prediction - predictions.label) ** 2).mean()
    )
    assert (
        predictions[["date", "store"]].values.tolist() == frame[["date", "store"]].values.tolist()
    )


@pytest.mark.parametrize("period", [5, 37])
def test_it_finds_a_season_without_a_clock_and_none_in_a_random_walk(tmp_path, period):
    random = np.random.default_rng(period)
    frame = pandas.DataFrame(
        {"x": random.normal(size=2000), "y": random.normal(size=2000).cumsum()}
    )
    assert forecast(tmp_path / "walk", frame)[0]["seasons"] == []
    frame["y"] = frame["y"] / 20 + np.resize(random.normal(size=period), len(frame))
    summary, predictions = forecast(tmp_path / "seasonal", frame)
    assert period in summary["seasons"]
    assert late_error(predictions) < 0.1


def test_months_are_a_clock(tmp_path):
    months = pandas.period_range("1990-01", periods=300, freq="M")
    amounts = np.random.default_rng(0).uniform(1, 9, 13)[months.month] + 0.01 * np.arange(300)
    frame = pandas.DataFrame({"month": months.astype(str), "y": amounts})
    summary, predictions = forecast(tmp_path, frame.drop(range(5, 300, 17)), "labels.delay=2mo")
    assert summary["seasons"] == [12] and late_error(predictions) < 0.15


@settings(max_examples=8)
@given(st.integers(0, 599), st.sampled_from([1, 3, 10]), st.booleans())
def test_no_label_within_the_horizon_changes_a_prediction(tmp_path_factory, row, days, by_store):
    frame = sales(100).sample(frac=0.9, random_state=row).sort_index().reset_index(drop=True)
    frame = frame.sort_values("store", kind="stable") if by_store else frame
    row = frame.iloc[min(row, len(frame) - 1)]
    ahead = (pandas.to_datetime(frame["date"]) - pandas.Timestamp(row["date"])).dt.days
    # Sorted by store, a row has seen the future of the stores before it, which the run reports.
    own = (frame["store"] == row["store"]) | (not by_store)
    altered = frame.assign(sold=frame["sold"].where(~(own & (ahead > -days)), frame["sold"] * 1.5))
    keys = "data.key=store", f"labels.delay={days}d"
    (summary, one), (_, other) = (
        forecast(tmp_path_factory.mktemp("run"), it, *keys) for it in (frame, altered)
    )
    said = ["prediction", "lower", "upper"]
    sealed = (own & (ahead <= 0)).to_numpy()
    pandas.testing.assert_frame_equal(
        one.loc[sealed, said], other.loc[sealed, said], check_exact=True
    )
    if (following := (own & (ahead > 0) & (ahead < 7)).to_numpy()).sum() > 3:
        assert (one.prediction != other.prediction)[following].any()
    assert ("out_of_order_rows" in summary) == by_store


def test_a_label_counts_as_soon_as_its_horizon_has_passed(tmp_path):
    frame = sales(30)
    summary, _ = forecast(tmp_path, frame, "data.key=store", "labels.delay=48h")
    known = frame.groupby("store")["sold"].shift(2).fillna(0)
    assert summary["series_last_mae"] == pytest.approx((frame["sold"] - known).abs().mean())


@pytest.mark.parametrize("delay", [0, 100])
def test_the_interval_keeps_its_coverage_when_the_noise_changes(tmp_path, delay):
    random, count = np.random.default_rng(0), 9000
    x, noise = random.normal(size=count), np.repeat([1, 6, 0.3], count // 3)
    frame = pandas.DataFrame({"x": x, "y": 10 * x + noise * random.standard_t(5, count)})
    summary, found = forecast(
        tmp_path, frame, f"labels.delay={delay}", "outputs.quantiles=0.25,0.99"
    )
    covered = found["label"].between(found["lower"], found["upper"])[found["lower"].notna()]
    assert summary["coverage"] == pytest.approx(covered.mean()) == pytest.approx(0.9, abs=0.02)
    widths = (found["upper"] - found["lower"]).to_numpy().reshape(3, -1)[:, 2000:].mean(axis=1)
    np.testing.assert_allclose(widths, 4.03 * noise[:: count // 3], rtol=0.5)
    assert (found["label"] < found["quantile_0.25"]).mean() == pytest.approx(0.25, abs=0.03)
    assert (found["label"] < found["quantile_0.99"]).mean() == pytest.approx(0.98, abs=0.018)


def test_a_label_that_has_never_been_negative_is_never_forecast_so(tmp_path):
    x = np.random.default_rng(0).normal(size=1500)
    frame = pandas.DataFrame({"x": x, "y": (30 * x).clip(0).round(1)})
    assert forecast(tmp_path / "plain", frame, "model.forecast=false")[1]["prediction"].min() < 0
    assert forecast(tmp_path / "sales", frame)[1][["prediction", "lower"]].min().tolist() == [0, 0]
    assert forecast(tmp_path / "signed", frame.assign(y=30 * x))[1]["prediction"].min() < -30


@pytest.mark.parametrize("place", [0, 700])
def test_a_wild_label_and_a_wild_date_do_no_lasting_harm(tmp_path, place):
    frame = sales(400)
    clean = late_error(forecast(tmp_path / "clean", frame, "data.key=store")[1])
    frame.loc[place, "sold"], frame.loc[place + 50, "date"] = 1e12, "2099-01-01"
    assert late_error(forecast(tmp_path / "wild", frame, "data.key=store")[1]) < 1.2 * clean


def test_a_resumed_run_forecasts_as_an_undisturbed_one(tmp_path):
    saving = "checkpoint.every_steps=333", "checkpoint.keep=9"
    summary, expected = forecast(tmp_path, sales(), "data.key=store", "labels.delay=1w", *saving)
    rewind(tmp_path / "run", 1)
    assert untimed(aso_ray.resume(tmp_path / "run")) == untimed(summary)
    pandas.testing.assert_frame_equal(pandas.read_csv(tmp_path / "run/predictions.csv"), expected)


def test_predict_forecasts_the_days_to_come_from_the_newest_labels(tmp_path):
    frame = sales()
    frame.loc[frame.index[-6 * 14 :], "sold"] *= 1.5
    past, future = frame[: -6 * 7], frame[-6 * 7 :]
    forecast(tmp_path, past, "data.key=store", "labels.delay=7d")
    found = aso_ray.predict(
        tmp_path / "run", future.drop(columns="sold"), None, ["outputs.quantiles=0.5"]
    )
    assert found.index.equals(future.index) and found["store"].equals(future["store"])
    _, in_the_run = forecast(tmp_path / "whole", frame, "data.key=store", "labels.delay=7d")
    np.testing.assert_allclose(found["prediction"][:6], in_the_run["prediction"][-42:-36], rtol=0.1)
    assert (found["prediction"] / future["sold"]).median() > 1.1 / 1.5  # it has seen the rise
    assert found["quantile_0.5"].between(found["lower"], found["upper"]).all()
    with pytest.raises(InputError, match="lacks the run's time or key: store"):
        aso_ray.predict(tmp_path / "run", future.drop(columns="store"))


@pytest.mark.parametrize("clock", [["date"], []])
def test_predict_goes_on_past_the_horizon_from_its_own_forecasts(tmp_path, clock):
    frame = sales(221)[[*clock, "store", "noise", "sold"]]
    forecast(tmp_path, frame[:1200], "data.key=store")
    found = aso_ray.predict(tmp_path / "run", frame[1200:].drop(columns="sold"))
    assert (found["prediction"] - frame["sold"]).abs().mean() < 0.08 * frame["sold"].mean()


def test_the_interval_does_not_grow_where_the_past_tells_nothing(tmp_path):
    x, noise = np.random.default_rng(0).normal(size=(2, 2200))
    days = pandas.date_range("2020-01-01", periods=2200, freq="s")
    frame = pandas.DataFrame({"when": days, "x": x, "y": 5 * x + noise})
    forecast(tmp_path, frame[:2000])
    found = aso_ray.predict(tmp_path / "run", frame[2000:])
    assert (found["upper"] - found["lower"]).mean() == pytest.approx(3.3, rel=0.3)


@settings(max_examples=5)
@given(st.lists(st.integers(1, 1199), max_size=4), st.sampled_from([0, 9, "2d"]))
def test_neither_the_cut_into_blocks_nor_predicting_changes_anything(cuts, delay):
    frame = sales()
    rows = as_rows(frame[["noise"]].to_numpy(), frame["sold"])
    rows.times, rows.keys = np.arange(len(rows)) // 6 * 86400.0, np.arange(len(rows)) % 6
    problem = {"regression": True, "forecast": True, "labels": LabelsConfig(delay=delay)}
    whole, cut = learner_of("stack", **problem), learner_of("stack", **problem)
    expected, bounds = teach(whole, rows), sorted({0, *cuts, len(rows)})
    for start, end in zip(bounds, bounds[1:], strict=False):  # noqa: RUF007
        cut.predict(rows[:50])
        np.testing.assert_array_equal(teach(cut, rows[start:end], start), expected[start:end])
    assert_same_state(cut.state(), whole.state())


def test_the_series_share_a_fixed_number_of_cells():
    table, shapes = series.empty_series(1, series.SHORTEST_RING), set()
    table.clock.longest = 10**6
    for _ in range(40):
        table.clock.series = len(table.records)
        count, ring = series.wanted_shape(table)
        shapes.add((count, ring))
        cells = np.broadcast_to(table.cells[:1, :1], (count, ring))
        table = table._replace(cells=cells, records=np.broadcast_to(table.records[:1], count))
    assert max(count * ring for count, ring in shapes) == series.MOST_CELLS
    assert (count, ring) == (series.MOST_SERIES, series.SHORTEST_RING)


def test_the_trees_learn_an_interaction_and_route_absent_values():
    random = np.random.default_rng(0)
    inputs = random.normal(size=(4000, 6)).astype(np.float32)
    inputs[::3, 2] = trees.ABSENT
    misses = (inputs[:, 0] > 0) * (inputs[:, 1] > 0.5) - 2.0 * (inputs[:, 2] == trees.ABSENT)
    boosting = trees.empty_boosting(3000, 6)
    for row, miss in zip(inputs[:3000], misses, strict=False):
        trees.keep(boosting, row, miss, 1.0)
    trees.refit(boosting, random)
    said = [trees.correction(boosting, row) for row in inputs[3000:]]
    assert np.abs(said - misses[3000:]).mean() < 0.25 * np.abs(misses - np.median(misses)).mean()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["labels.delay=2d", "data.ignore=date"], "a duration needs a clock"),
        (["labels.delay=soon"], "a duration such as 24h"),
        (["data.time=store"], "neither dates nor numbers"),
        (["data.key=shop"], "data.key: .* has no column 'shop'"),
        (["data.key=sold"], "the label 'sold' is also"),
        (["data.weight=noise"], "the weight 'noise': .* is not 0 or more"),
        (["outputs.quantiles=1.5"], "outputs.quantiles"),
        (["outputs.positive=yes"], "the label is an amount"),
    ],
)
def test_what_does_not_fit_is_named(tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        forecast(tmp_path, sales(40), *overrides)
