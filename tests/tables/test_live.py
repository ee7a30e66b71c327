import io
import os
import sys
from pathlib import Path

import pytest

from aso_ray.core.errors import InputError

PIPED = Path("-")


@pytest.fixture
def feed(monkeypatch):
    """The writing end of standard input. A read that waited for more would never return."""
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as source, os.fdopen(writing, "wb", buffering=0) as sink:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(source))
        yield sink


@pytest.mark.parametrize(
    ("header", "row", "bad"),
    [
        (b"a,y\n", b"%d,1\n", [b"1,2,3\n", b"x,1\n", b'1,"1\n', b"1,\xff\n"]),
        (b"", b'{"a": %d, "y": 1}\n', [b"{\n", b'{"a": "x", "y": 1}\n']),
        (b"", b"1 1:%d\n", [b"1 1\n", b"1 1:x\n"]),
    ],
    ids=["csv", "jsonl", "libsvm"],
)
def test_rows_come_as_they_arrive_and_bad_ones_are_counted(tables, feed, header, row, bad):
    feed.write(header + row % 1)
    stream = tables.open(PIPED)
    assert stream.length is None
    assert stream.read(stream.ready()).values.tolist() == [1]
    feed.write(b"".join(bad) + row % 2 + (row % 3)[:2])
    assert stream.read(stream.ready()).values.tolist() == [2]
    feed.write((row % 3)[2:])
    feed.close()
    assert stream.read(9).values.tolist() == [3]
    assert (stream.ready(), stream.facts()["malformed_rows"]) == (0, len(bad))


def test_a_resumed_feed_goes_on_with_what_arrives(tables, feed):
    feed.write(b"a,y\nred,up\nblue,down\n")
    stream = tables.open(PIPED)
    stream.read(2)
    feed.write(b"a,y\nblue,down\n")
    resumed = tables.open(PIPED)
    resumed.seek(stream.position())
    assert tables.arrays(resumed.read(1)) == [[0, 1], [1], [1], [1]]


def test_a_feed_cannot_be_shuffled(tables, feed):
    feed.write(b"1,0\n")
    with pytest.raises(InputError, match="cannot be shuffled"):
        tables.open(PIPED, shuffle=True)
