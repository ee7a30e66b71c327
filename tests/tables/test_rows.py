import json
import pickle
from dataclasses import replace
from datetime import date, datetime, time
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from aso_ray.core.errors import InputError
from aso_ray.streams.tables.rows import Rows
from aso_ray.streams.tables.vocabulary import Vocabulary


def test_slicing_taking_and_joining_agree(tables):
    vocabulary = Vocabulary("classification")
    singles = [
        replace(vocabulary.encode([it], [it.pop("kind")]), ids=np.array([row]))
        for row, it in enumerate(tables.records(30))
    ]
    rows = pickle.loads(pickle.dumps(Rows.concatenate(singles)))
    picked = np.random.default_rng(0).integers(30, size=50).tolist()
    for chosen, block in [(picked, rows.take(picked)), (range(7, 19), rows[7:19]), ([], rows[9:3])]:
        expected = Rows.concatenate([singles[row] for row in chosen])
        assert tables.arrays(block) == tables.arrays(expected)
        assert block.ids.tolist() == list(chosen)


def test_plain_rows_are_encoded_as_a_file_is(tables):
    records = [
        {name: record[name] for name in ("colour", "count", "size", "kind")}
        for record in tables.records(60)
    ]
    stream = tables.open(tables.save(records, "csv"))
    rows = stream.read(60)
    vocabulary = Vocabulary("classification")
    encoded = vocabulary.encode(records, [it.pop("kind") for it in records])
    assert tables.arrays(encoded) == tables.arrays(rows)
    saved = json.loads(json.dumps(vocabulary.to_json()))
    restored = Vocabulary("classification")
    restored.extend(saved)
    assert restored.features == stream.vocabulary.features


def test_a_small_signal_on_a_large_offset_keeps_its_digits(tables):
    assert tables.read("at,y\n1700000001,up\n") == [({"at": 1_700_000_001}, "up")]
    assert Vocabulary("regression").encode([{"at": 1_700_000_001}]).values[0] == 1_700_000_001


@pytest.mark.parametrize("value", [1e300, 10**400, [1]], ids=lambda it: type(it).__name__)
def test_a_plain_row_needs_finite_numbers(value):
    with pytest.raises(InputError, match=r"size.*not a finite number"):
        Vocabulary("regression").encode([{"size": 1.0}, {"size": value}])


def named(vocabulary, row, grow=True):
    features, values = vocabulary.entries(row, grow)
    return {str(vocabulary.features[it]): value for it, value in zip(features, values, strict=True)}


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        (datetime(2024, 3, 15, 18), "2024-03-15 18:00"),
        (pd.Timestamp("2024-03-15 18:00", tz="Asia/Tokyo"), "2024-03-15 18:00"),
        (np.datetime64("2024-03-15T18:00:00.000000000"), "2024-03-15 18:00"),
        (date(2024, 3, 15), "2024-03-15"),
        (time(18, 30), "18:30"),
        (Decimal("3.5"), "3.5"),
        (np.int8(3), "3"),
        (True, "true"),
        *[(it, it) for it in ("3.5", " $5 ", "1e3", "15.03.2024", "2024-03", "Red", "NA", "-")],
        *[(it, "") for it in (pd.NA, pd.NaT, None, np.nan, np.inf, Decimal("NaN"))],
    ],
    ids=repr,
)
def test_a_value_is_read_as_its_cell_is(tables, value, cell):
    ((expected, _),) = tables.read(f"a,b,y\n{cell},2,up\n")
    assert named(Vocabulary("regression"), {"a": value, "b": 2}) == pytest.approx(expected)


def test_text_follows_the_kind_of_its_column():
    vocabulary = Vocabulary("regression")
    named(vocabulary, {"size": "XL", "on": "13/02/2024"})
    assert named(vocabulary, {"size": "8"}) == {"size=8": 1}
    assert named(vocabulary, {"on": "01/02/2024"}) == named(vocabulary, {"on": date(2024, 2, 1)})
    with pytest.raises(InputError, match=r"new: '01/02/2024'.*pass a date"):
        named(vocabulary, {"new": "01/02/2024"})


def test_amounts_from_python():
    labels = (
        Vocabulary("regression").encode([{}] * 5, ["3.5", Decimal(2), True, "NA", pd.NA]).labels
    )
    np.testing.assert_array_equal(labels, [3.5, 2, 1, np.nan, np.nan])
    with pytest.raises(InputError, match="not a finite number"):
        Vocabulary("regression").label_number(np.inf)


@pytest.mark.parametrize("last", [0.5, "red"])
def test_the_order_of_keys_changes_nothing(last):
    row = {"x10": 3.0, "x2": 2.0, 1: 1.0, "z": last}
    forwards, backwards = Vocabulary("regression"), Vocabulary("regression")
    for _ in range(3):
        entries = forwards.entries(row, grow=True)
        assert entries == backwards.entries(dict(reversed(row.items())), grow=True)
        assert (entries[0], entries[1][:3]) == ([0, 1, 2, 3], [1, 2, 3])
