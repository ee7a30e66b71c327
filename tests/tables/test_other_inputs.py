"""Daily files, workbooks, frames and free text."""

import numpy as np
import pandas
import polars
import pyarrow as pa
import pytest

import aso_ray
from aso_ray import InputError
from tests.support import train
from tests.tabular.test_forecasts import forecast, sales

KEYS = "predictions=true", "data.key=store", "data.target=sold"


def said(run):
    return pandas.read_csv(run / "predictions.csv")["prediction"].tolist()


@pytest.fixture
def expected(tmp_path):
    return forecast(tmp_path / "whole", sales(12), *KEYS)[1]["prediction"].tolist()


def write_days(folder, days):
    folder.mkdir(exist_ok=True)
    for day in days:
        rows, path = sales(12)[6 * day : 6 * day + 6], folder / f"day-{day}.csv"
        if day % 3 == 2:  # as another program would save it
            rows[rows.columns[::-1]].to_csv(path, index=False, sep=";", encoding="utf-8-sig")
        else:
            path.write_text(
                rows.to_csv(index=False).rstrip() if day == 4 else rows.to_csv(index=False)
            )


@pytest.mark.parametrize("pattern", ["", "/day-*.csv"])
def test_daily_files_are_one_table_that_goes_on_as_days_come(tmp_path, expected, pattern):
    days, run = tmp_path / "days", tmp_path / "run"
    write_days(days, range(5))
    for name in "._day-1.csv", "notes.pdf":
        (days / name).write_bytes(b"\0\1")
    train("table", run, f"data.path={days}{pattern}", *KEYS)
    for new in range(5, 7), range(7, 12):
        write_days(days, new)
        aso_ray.resume(run)
    assert said(run) == expected
    (days / "day-3.csv").write_text((days / "day-3.csv").read_text().replace("store 1", "store 9"))
    with pytest.raises(InputError, match="the data has changed"):
        aso_ray.resume(run)


def test_a_fault_names_its_own_file_and_line(tmp_path):
    write_days(days := tmp_path / "days", range(4))
    (days / "day-3.csv").write_text(
        (days / "day-3.csv").read_text() + "2024-01-05,store 1,0.5,lots\n"
    )
    with pytest.raises(InputError, match=r"day-3\.csv, line 8: the label 'sold': 'lots'"):
        train("table", tmp_path / "a", f"data.path={days}", *KEYS)
    (days / "day-3.csv").write_text("store,town,size\nstore 1,Bath,5\n")
    with pytest.raises(InputError, match=r"day-3\.csv: has other columns than .*day-0\.csv"):
        train("table", tmp_path / "b", f"data.path={days}", *KEYS)
    with pytest.raises(InputError, match="has no table"):
        train("table", tmp_path / "c", f"data.path={days}/week-*.csv")


def test_a_sheet_with_a_title_and_real_dates_reads_as_the_csv(tmp_path, expected):
    frame, path = sales(12), tmp_path / "book.xlsx"
    with pandas.ExcelWriter(path) as book:
        pandas.DataFrame({"About": ["nothing"]}).to_excel(book, sheet_name="Cover")
        dated = frame.assign(date=pandas.to_datetime(frame["date"]))
        dated.to_excel(book, sheet_name="2024", index=False, startrow=2)
        book.sheets["2024"]["A1"] = "Sales by store"
    train("table", tmp_path / "run", f"data.path={path}", "data.sheet=2024", *KEYS)
    assert said(tmp_path / "run") == expected
    with pytest.raises(InputError, match=r"data\.sheet: .* has only Cover, 2024"):
        train("table", tmp_path / "other", f"data.path={path}", "data.sheet=Sales")


@pytest.mark.parametrize("kind", [pandas.DataFrame, polars.from_pandas, pa.Table.from_pandas])
def test_a_frame_is_learned_resumed_and_predicted_in_kind(tmp_path, expected, kind):
    frame, run = sales(12), tmp_path / "run"
    train("table", run, *KEYS, data=kind(frame[:30]))
    train("table", run, *KEYS, data=kind(frame), resume=True)
    with pytest.raises(InputError, match="already holds a run"):
        train("table", run, *KEYS, data=kind(frame[:9]))
    assert said(run) == expected and aso_ray.resume(run)["samples"] == 72

    future = sales(13)[-6:].drop(columns="sold").reset_index(drop=True)
    future.to_csv(tmp_path / "future.csv", index=False)
    aso_ray.predict(run, tmp_path / "future.csv", tmp_path / "found.csv")
    found = aso_ray.predict(run, kind(future))
    assert type(found) is type(kind(future))
    from_file = pandas.read_csv(tmp_path / "found.csv")["prediction"]
    np.testing.assert_allclose(pa.table(found)["prediction"], from_file)


def test_free_text_is_read_word_by_word(tmp_path):
    random = np.random.default_rng(0)
    words = [" ".join(f"w{it}" for it in random.integers(300, size=6)) for _ in range(1500)]
    urgent = random.random(1500) < 0.5
    text = [
        f"{it}, {'BROKEN!' if now else 'thanks'}" for it, now in zip(words, urgent, strict=True)
    ]
    summary, _ = forecast(tmp_path, pandas.DataFrame({"ticket": text, "urgent": urgent}))
    assert summary["errors"] < 100 and summary["features"] <= 302
    new = pandas.DataFrame({"ticket": ["it is broken", "many thanks", ""]}, index=[7, 8, 9])
    found = aso_ray.predict(tmp_path / "run", new)["prediction"]
    assert found.to_dict() == {7: True, 8: False, 9: None}
