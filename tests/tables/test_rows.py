import json
import pickle
from dataclasses import replace

import numpy as np
import pytest

from aso_ray.errors import InputError
from aso_ray.streams.tables import vocabulary as limits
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
        assert block.is_category.tolist() == expected.is_category.tolist()
        assert block.ids.tolist() == list(chosen)


def test_plain_rows_are_encoded_as_a_file_is(tables):
    records = tables.records(60)
    stream = tables.open(tables.save(records, "csv"))
    rows = stream.read(60)
    vocabulary = Vocabulary("classification")
    encoded = vocabulary.encode(records, [it.pop("kind") for it in records])
    assert tables.arrays(encoded) == tables.arrays(rows)
    assert encoded.is_category.tolist() == rows.is_category.tolist()
    saved = json.loads(json.dumps(vocabulary.to_json()))
    restored = Vocabulary("classification")
    restored.extend(saved)
    assert restored.features == stream.vocabulary.features


def test_a_small_signal_on_a_large_offset_keeps_its_digits(tables):
    assert tables.read("at,y\n1700000001,up\n") == [({"at": 1_700_000_001}, "up")]
    assert Vocabulary("regression").encode([{"at": 1_700_000_001}]).values[0] == 1_700_000_001


@pytest.mark.parametrize(
    "value", [float("inf"), 1e300, 10**400, [1]], ids=lambda it: type(it).__name__
)
def test_a_plain_row_needs_finite_numbers(value):
    with pytest.raises(InputError, match=r"size.*not a finite number"):
        Vocabulary("regression").encode([{"size": 1.0}, {"size": value}])


@pytest.mark.parametrize("what", ["features", "categories", "classes"])
def test_limits(tables, monkeypatch, what):
    monkeypatch.setattr(limits, f"MAX_{what.upper()}", 3)
    with pytest.raises(InputError, match=f"more than 3 {what}"):
        tables.read(tables.save(tables.records(200), "csv"))
