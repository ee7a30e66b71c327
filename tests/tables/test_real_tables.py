"""Public tables, from the folder `tables` under ASO_RAY_DATA."""

import os
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.skipif("ASO_RAY_DATA" not in os.environ, reason="ASO_RAY_DATA is not set")


def path_of(name):
    return Path(os.environ["ASO_RAY_DATA"], "tables", name)


@pytest.mark.parametrize(
    ("name", "count", "features", "minority"),
    [
        ("german.data-numeric", 1000, 24, 300),
        ("svmguide3.txt", 1243, 22, 296),
        ("magic04.data", 19020, 10, 6688),
        ("a8a.txt", 32561, 123, 7841),
        ("higgs.csv", 10984, 28, 5163),
        ("elec.csv", 45312, 6, 19237),
        ("electricity.arff", 45312, 14, 19237),
        ("occupancy.txt", 2665, 11, 972),
    ],
)
def test_classification_tables(tables, name, count, features, minority):
    stream = tables.open(path_of(name))
    classes = np.bincount(stream.read(10**6).labels.astype(int))
    assert sorted(classes) == [minority, count - minority]
    assert len(stream.vocabulary.features) == features


def test_values_equal_numpy_s(tables):
    expected = np.loadtxt(path_of("higgs.csv"), delimiter=",", skiprows=1)[:, :-1]
    values = tables.open(path_of("higgs.csv")).read(10**6).values
    assert (values == expected.ravel()).all()


def test_bike_rentals_add_up(tables):
    rows = tables.read(path_of("bike-hour.csv"))
    assert len(rows) == 17379
    assert all(row["casual"] + row["registered"] == label for row, label in rows)


def test_air_quality(tables):
    stream = tables.open(path_of("AirQualityUCI.csv"), missing_markers=-200)
    rows = stream.read(10**6)
    assert (len(rows), rows.labels[0], rows.values[8]) == (9357, 0.7578, 2.6)
    assert rows.values.min() > -200
    assert all(feature.category is None for feature in stream.vocabulary.features)
