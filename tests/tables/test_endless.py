"""A stream that never stops bringing new names is read in bounded memory."""

import io
import json
import os
import sys

import numpy as np
import pytest

from aso_ray.core.errors import InputError
from aso_ray.streams.tables import draft, vocabulary
from aso_ray.streams.tables.cells import columns
from aso_ray.streams.tables.cells.spelling import stable_hash
from aso_ray.streams.tables.formats import jsonl, text
from aso_ray.streams.tables.vocabulary import Vocabulary

BUDGET, SLOTS = 50, 8
ENDLESS = {
    "categories": "a,b,y\n" + "".join(f"{it}-eu,u{it % 170},up\n" for it in range(600)),
    "keys": "".join(
        json.dumps({f"n{it}": it, f"m{it}": 1, f"w{it}": "red", "y": 1}) + "\n" for it in range(300)
    ),
    "indices": "".join(f"1 {2 * it + 1}:2 {2 * it + 2}:3\n" for it in range(600)),
}


@pytest.fixture
def tight(monkeypatch):
    monkeypatch.setattr(vocabulary, "SHARED_SLOTS", SLOTS)
    monkeypatch.setattr(columns, "MAX_KEYS", 20)
    monkeypatch.setattr(draft, "DRAFT_BYTES", 40 * draft.FEATURE_BYTES)


@pytest.fixture
def piped(tables, monkeypatch):
    """Opens a feed whose first block is `first`, and on which `rest` follows."""
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as source, os.fdopen(writing, "wb", buffering=0) as sink:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(source))

        def open_feed(first, rest, **keys):
            sink.write(first.encode())
            stream = tables.open(text.STANDARD_INPUT, **keys)
            sink.write(rest.encode())
            sink.close()
            return stream

        yield open_feed


@pytest.mark.parametrize("content", ENDLESS.values(), ids=ENDLESS)
def test_blocks_and_resuming_change_no_shared_slot(tables, tight, monkeypatch, content):
    path = tables.write(content)
    whole = tables.open(path, feature_budget=BUDGET).read(10**6)
    assert all(len(set(whole[it : it + 1].features)) == whole.sizes[it] for it in range(300))
    assert whole.sizes.min() > 0

    monkeypatch.setattr(text, "CHUNK_BYTES", 400)
    stream = tables.open(path, feature_budget=BUDGET)
    assert tables.arrays(stream.read(130)) == tables.arrays(whole[:130])
    resumed = tables.open(path, feature_budget=BUDGET)
    resumed.seek(json.loads(json.dumps(stream.position())))
    assert tables.arrays(resumed.read(10**6)) == tables.arrays(whole[130:])
    assert len(resumed.vocabulary.features) <= BUDGET + 2 * SLOTS
    assert len(resumed._reader.draft.features) < 150
    assert len(resumed.position()["schema"].get("columns", [])) <= 20


def test_a_full_column_leaves_room_for_others_in_a_later_run_too(tables, tight):
    parent = tables.open(ENDLESS["categories"], feature_budget=BUDGET)
    slot = f"(shared)={stable_hash('a=599-eu') % SLOTS}"
    assert slot in tables.named(parent)[-1][0]
    rows = tables.read("a,c,y\n599-eu,red,up\n", earlier=parent.position())
    assert rows == [({slot: 1, "c=red": 1}, "up")]


def test_plain_rows_share_the_slots_that_a_file_does(tables, tight):
    plain = Vocabulary("classification", BUDGET)
    rows = [{"a": f"{it}-eu", "b": f"u{it % 170}"} for it in range(600)]
    expected = tables.open(ENDLESS["categories"], feature_budget=BUDGET).read(600).features
    np.testing.assert_array_equal(plain.encode(rows).features, expected)
    np.testing.assert_array_equal(plain.encode(rows, grow=False).features, expected)


def test_long_categories_are_kept_short_and_apart(tables):
    stream = tables.open("a,y\n" + "".join(f"{'x' * 1200}{it % 50},up\n" for it in range(100)))
    assert stream.read(100).features.tolist() == list(range(50)) * 2
    saved = stream.position()["vocabulary"]
    assert len(json.dumps(saved)) < 50 * 80
    restored = Vocabulary("classification")
    restored.extend(saved)
    assert restored.entries({"a": "X" * 1200 + "7"}, grow=False) == ([7], [1])


def test_saved_names_keep_their_indices_whatever_the_budget_and_the_spelling():
    names = ["cafe\u0301", "caf\xe9", "x" * 99, *(f"c{it}" for it in range(99))]
    saved = {"features": [["a", name] for name in names], "classes": names}
    for _ in range(2):
        restored = Vocabulary("classification", BUDGET)
        restored.extend(saved)
        rows = restored.encode([{"a": name} for name in names], names)
        assert rows.features.tolist() == rows.labels.tolist() == list(range(len(names)))
        saved = restored.to_json()


def test_ever_new_json_keys_are_not_made_dense():
    lines = [json.dumps({f"key{it}": 1, "y": 0}) + "\n" for it in range(5000)]
    assert jsonl._split_with_arrow(text.Lines("".join(lines).encode(), 1, 0)) is None
    assert jsonl._split_with_arrow(text.Lines(lines[0].encode() * 5000, 1, 0)) is not None


def test_one_class_too_many_is_a_bad_row(tables, piped, monkeypatch):
    monkeypatch.setattr(vocabulary, "MAX_CLASSES", 3)
    first = tables.open("x,y\n1,a\n1,b\n1,c\n1,d\n")
    first.read(3)
    earlier = first.position()
    with pytest.raises(InputError, match=r"line 5: .*'d' is one more than 3 classes"):
        first.read(1)
    stream = piped("x,y\n1,e\n", "2,c\n", earlier=earlier)
    assert tables.named(stream) == [({"x": 2}, "c")]
    assert stream.facts()["malformed_rows"] == 1


def test_a_feed_s_producer_may_restart_with_its_header(tables, piped):
    stream = piped("a,y\nred,up\n", "a,y\nblue,down\n")
    assert tables.named(stream) == [({"a=red": 1}, "up"), ({"a=blue": 1}, "down")]


@pytest.mark.parametrize("rest", ["1,1\n1,2\n", "1,0.5\n"], ids=["counts", "fractions"])
def test_a_feed_of_amounts_that_starts_like_classes_asks_for_the_task(tables, piped, rest):
    with pytest.raises(InputError, match=r"standard input, line \d.*data.task"):
        tables.named(piped("a,y\n1,0\n", rest))


def test_a_feed_of_two_classes_needs_no_key_and_outlives_a_late_slip(tables, piped):
    stream = piped("a,y\n1,0\n", "1,1\n1,0\n" * 60 + "1,0.5\n1,1\n")
    assert len(tables.named(stream)) == 122
    assert (stream.vocabulary.classes, stream.facts()["malformed_rows"]) == (["0", "1"], 1)
