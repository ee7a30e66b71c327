import numpy as np
import pytest

from aso_ray.streams.tables.formats import text

ROWS, COLUMNS, BASE = 1000, 22, 2
TABLE = ("1," * COLUMNS + "0\n") * ROWS


def presence(tables, content=TABLE, seed=0, **missingness):
    rows = tables.read(content, seed=seed, missingness={"base": BASE, **missingness})
    there = np.array([[str(it + 1) in features for it in range(COLUMNS)] for features, _ in rows])
    assert there[:, :BASE].all()
    return there[:, BASE:]


def test_random_depends_on_seed_row_and_column_only(tables, monkeypatch):
    there = presence(tables, p=0.7)
    assert there.mean(axis=0) == pytest.approx(0.7, abs=0.06)
    assert np.abs(np.corrcoef(there.T) - np.eye(COLUMNS - BASE)).max() < 0.15
    assert (there != presence(tables, seed=1, p=0.7)).any()
    monkeypatch.setattr(text, "CHUNK_BYTES", 3000)
    assert (there == presence(tables, p=0.7)).all()


def test_trapezoidal_adds_a_tenth_in_each_tenth(tables):
    expected = np.arange(COLUMNS - BASE) < 2 * (np.arange(ROWS)[:, None] // 100 + 1)
    assert (presence(tables, pattern="trapezoidal") == expected).all()


def test_vanishing_columns_come_and_go_once(tables):
    there = presence(tables, pattern="vanishing")
    changes = np.diff(there, axis=0, prepend=False, append=False)
    assert (changes.sum(axis=0) == 2).all()
    assert ((there.mean(axis=0) >= 0.249) & (there.mean(axis=0) <= 0.501)).all()


def test_libsvm_zeros_are_filled_in_before_hiding(tables, monkeypatch):
    monkeypatch.setattr(text, "CHUNK_BYTES", 3000)
    sparse = "1 5:3\n" * (ROWS - 1) + f"1 {COLUMNS}:1\n"
    assert (presence(tables, sparse, p=0.7) == presence(tables, p=0.7)).all()
    stream = tables.open("1 2:3\n1 4:1\n", missingness={"p": 0, "base": 3})
    assert not stream.absent_is_zero
    assert list(map(str, stream.vocabulary.features)) == ["1", "2", "3"]
    assert tables.named(stream, 1) == [({"1": 0, "2": 3, "3": 0}, "1")]
