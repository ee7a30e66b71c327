import json

import numpy as np
import pytest

from aso_ray.core.errors import InputError
from aso_ray.streams.tables.rows import Rows

pytestmark = pytest.mark.usefixtures("small_blocks")

SETTINGS = [
    {},
    {"shuffle": True, "missingness": {"p": 0.6}},
    {"shuffled": True, "limit": 120},
    {"missingness": {"pattern": "vanishing", "p": 0.9, "base": 1}},
]
KINDS = ["csv", "csv.gz", "jsonl", "arff", "parquet"]


def stored(position):
    return json.loads(json.dumps(position))


@pytest.mark.parametrize("keys", SETTINGS, ids=str)
def test_read_sizes_change_nothing_and_nothing_looks_ahead(tables, keys):
    path = tables.save(tables.records(150), "csv")
    whole = tables.open(path, **keys).read(999)
    stream = tables.open(path, **keys)
    base = list(range(len(stream.vocabulary.features)))
    assert len(base) == keys.get("missingness", {}).get("base", 0)
    pieces = [stream.read(size) for size in np.random.default_rng(0).integers(1, 9, 150).tolist()]
    assert tables.arrays(Rows.concatenate(pieces)) == tables.arrays(whole)
    classes = whole.labels[~np.isnan(whole.labels)].tolist()
    for indices in (base + whole.features.tolist(), classes):
        assert list(dict.fromkeys(indices)) == list(range(len(set(indices))))


@pytest.mark.parametrize("keys", SETTINGS, ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_resuming_anywhere_gives_the_same_rows(tables, kind, keys):
    path = tables.save(tables.records(150), kind)
    for stop in (0, 1, 64, 101, 150):
        stream, resumed = tables.open(path, **keys), tables.open(path, **keys)
        stream.read(stop)
        stream.ready()
        resumed.seek(stored(stream.position()))
        assert tables.arrays(resumed.read(999)) == tables.arrays(stream.read(999))
        assert resumed.position() == stream.position()


def test_resuming_libsvm(tables):
    path = tables.write("".join(f"{row % 2} {row // 9 + 1}:{row}\n" for row in range(150)))
    stream, resumed = (tables.open(path, missingness={"p": 0.5}) for _ in range(2))
    stream.read(77)
    resumed.seek(stored(stream.position()))
    assert tables.arrays(resumed.read(999)) == tables.arrays(stream.read(999))


@pytest.mark.parametrize("kind", KINDS)
def test_appended_data_is_accepted_and_changed_data_is_not(tables, kind):
    records = tables.records(150)
    path = tables.save(records[:100], kind)
    stream = tables.open(path)
    stream.read(999)
    position = stored(stream.position())

    resumed = tables.open(tables.save(records, kind, path))
    resumed.seek(position)
    assert tables.arrays(resumed.read(999)) == tables.arrays(tables.open(path).read(999)[100:])

    for changed in (records[:99], [*records[:50], records[50] | {"count": 777}, *records[51:]]):
        with pytest.raises(InputError, match="has changed"):
            tables.open(tables.save(changed, kind, path)).seek(position)


def test_a_shuffled_table_may_not_grow(tables):
    stream = tables.open(tables.save(tables.records(50), "csv"), shuffle=True)
    stream.read(5)
    with pytest.raises(InputError, match="has changed"):
        tables.open(tables.save(tables.records(60), "csv"), shuffle=True).seek(stream.position())


def test_the_position_knows_only_the_rows_handed_out(tables):
    stream = tables.open("a,y\nred,up\nblue,down\n")
    stream.read(1)
    vocabulary = stream.position()["vocabulary"]
    assert (vocabulary["features"], vocabulary["classes"]) == ([["a", "red"]], ["up"])


def test_shuffling(tables):
    path = tables.write("a,y\n" + "".join(f"{row},0\n" for row in range(200)))

    def order(**keys):
        return [features["a"] for features, _ in tables.read(path, **keys)]

    assert order() == sorted(order(shuffle=True)) == list(range(200))
    assert order(shuffle=True) != order(shuffle=True, seed=1)
    assert order(shuffle=True, limit=20) == order(shuffle=True)[:20]
    assert order(shuffled=True, limit=20) != sorted(order(shuffled=True, limit=20)) == order()[:20]


def test_a_later_record_brings_a_label(tables):
    rows = tables.open("key,a,y\nx7,1,\n12,2,\nx7,,up\n", id="key").read(9)
    assert rows.sizes.tolist() == [1, 1, 0]
    assert np.isnan(rows.labels).tolist() == [True, True, False]
    assert rows.ids[0] == rows.ids[2] != rows.ids[1] == 12


def test_another_table_takes_over_the_names(tables):
    first = tables.open("a,b,y\n1,red,up\n2,blue,down\n")
    first.read(9)
    earlier = stored(first.position())
    unlabelled = tables.open("b,a\nblue,5\n", earlier=earlier).read(9)
    assert tables.arrays(unlabelled) == [[0, 2], [0, 2], [5, 1], [-1]]
    assert tables.open("y,a\ndown,5\n", earlier=earlier).read(9).labels.tolist() == [1]


def test_the_position_is_not_that_of_the_block_read_ahead(tables):
    path = tables.write('{"a": 1, "y": 0}\n' * 30 + '{"late": 1, "y": 0}\n' * 90)
    stream = tables.open(path)
    stream.read(5)
    stream.close()  # Waits for the next block.
    position = stream.position()
    assert (position["place"]["line"], position["schema"]["columns"]) == (5, [["a", "number"]])
