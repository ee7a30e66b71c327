"""Sources of a user's own. Most are the manual's examples, as it prints them."""

import csv
import os
import re
import sqlite3
import threading
from contextlib import closing
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
import pytest

import aso_ray
from aso_ray import InputError, load_config
from aso_ray.cluster.local import LocalCluster
from aso_ray.store.folder import RunFolder
from aso_ray.streams.tables.config import TableConfig
from aso_ray.streams.tables.formats.dicts import RowSource
from aso_ray.streams.tables.stream import open_table
from aso_ray.streams.tables.vocabulary import Vocabulary
from aso_ray.streams.video.dataset import VideoConfig
from aso_ray.streams.video.live import FrameSource, LiveStream
from tests.runs.test_checkpoints import EVERY, rewind
from tests.support import (
    TINY_SSL,
    command,
    numbered_frames,
    train,
    untimed,
    wait_for,
    write_table,
    write_video,
)

DOCS = Path(__file__).parents[1] / "docs"
FRAMES = np.random.default_rng(0).integers(0, 256, (400, 16, 20, 3), np.uint8)
FAST = "method.name=sgd", "compiled_layers=false"


def example(page, folder):
    section = (DOCS / page).read_text(encoding="utf-8").partition("## A source of your own")[2]
    (folder / "own.py").write_text(re.search(r"```python\n(.*?)```", section, re.DOTALL)[1])
    return f"plugin_path={folder}/own.py"


def write_database(path, table):
    with table.open() as file, closing(sqlite3.connect(path)) as database, database:
        database.execute("drop table if exists sales")
        database.execute("create table sales (a real, b real, c real, label text)")
        rows = [[cell or None for cell in row] for row in csv.reader(file)][1:]
        database.executemany("insert into sales values (?, ?, ?, ?)", rows)


def sqlite(folder):
    """Each gives a preset, the source's keys, and those of the same data in a file."""
    table = write_table(folder / "sales.csv", 300)
    write_database(folder / "shop.db", table)
    keys = "data.source.name=sqlite", f"data.source.path={folder}/shop.db"
    own = [example("table-files.md", folder), *keys, "data.source.table=sales"]
    return "table", own, [f"data.path={table}"]


def npy(folder):
    np.save(folder / "frames.npy", FRAMES)
    video = write_video(folder / "frames.nut", FRAMES, "rawvideo", "rgb24")
    keys = "data.source.name=npy", f"data.source.path={folder}/frames.npy"
    return "demo", [example("video.md", folder), *keys, *FAST], [f"data.path={video}", *FAST]


def oldest_first(folder):
    for age, name in enumerate("ab"):
        os.utime(write_video(folder / f"{name}.mp4", FRAMES[age::2]), (9 - age, 9 - age))
    (folder / "list.txt").write_text("b.mp4\na.mp4\n")
    keys = "data.source.name=oldest_first", f"data.path={folder}"
    own = [example("video.md", folder), *keys, *FAST]
    return "demo", own, [f"data.path={folder}/list.txt", *FAST]


class Listed(RowSource):
    name: Literal["listed"] = "listed"
    given: ClassVar = ()

    def rows(self):
        return type(self).given()


def open_rows(rows, live=False, **keys):
    source = type("Own", (Listed,), {"given": rows, "live": live})()
    return closing(open_table(TableConfig(**keys).model_copy(update={"source": source}), 0))


def open_frames(frames, live=False, **keys):
    source = type("Own", (FrameSource,), {"frames": lambda _: frames(), "live": live})(name="own")
    return closing(LiveStream(source, VideoConfig(generated=1, width=32, height=24, **keys), 4))


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster() as started:
        started.add_node()
        started.add_node()
        yield started


@pytest.mark.parametrize("source", [sqlite, npy, oldest_first])
def test_it_teaches_what_a_file_does_and_resumes_exactly(tmp_path, source):
    preset, own, file = source(tmp_path)
    summary = train(preset, tmp_path / "own", *own, *EVERY)
    assert summary["weights_sha256"] == train(preset, tmp_path / "file", *file)["weights_sha256"]
    rewind(tmp_path / "own", 2)
    resumed = command("resume", tmp_path / "own")
    assert resumed.returncode == 0, resumed.stderr
    assert untimed(RunFolder(tmp_path / "own").read_summary()) == untimed(summary)


@pytest.mark.parametrize("source", [sqlite, npy])
def test_it_feeds_actors_in_a_job(cluster, tmp_path, source):
    preset, own, file = source(tmp_path)
    contest = "method.name=aso", "batch_size=8", *(["model.name=ogd"] if source is sqlite else [])
    own, file = [*own, *contest], [*file, *contest]
    where = "cluster.actors=2", "--address", cluster.jobs_url, "--out", tmp_path / "job"
    result = command("submit", preset, *(TINY_SSL if preset == "demo" else ()), *own, *where)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Using 2 actors" in result.stdout
    expected = train(preset, tmp_path / "file", *file)["weights_sha256"]
    assert RunFolder(tmp_path / "job").read_summary()["weights_sha256"] == expected


def test_rows_may_grow_and_may_not_change(tmp_path):
    _, own, _ = sqlite(tmp_path)
    train("table", tmp_path / "run", *own)
    longer = write_table(tmp_path / "longer.csv", 40, seed=1)
    longer.write_text((tmp_path / "sales.csv").read_text() + longer.read_text().partition("\n")[2])
    write_database(tmp_path / "shop.db", longer)
    expected = train("table", tmp_path / "file", f"data.path={longer}")
    assert aso_ray.resume(tmp_path / "run")["weights_sha256"] == expected["weights_sha256"]
    write_database(tmp_path / "shop.db", write_table(tmp_path / "other.csv", 400, seed=2))
    with pytest.raises(InputError, match="the source sqlite: the data has changed"):
        aso_ray.resume(tmp_path / "run")


def test_its_keys_are_checked_like_any_other(tmp_path):
    _, own, file = sqlite(tmp_path)
    for keys, message in [
        ([*own, "data.source.tabel=x"], "data.source.tabel: unknown key. Did you mean"),
        (own[:-1], "data.source.table: needs a value"),
        ([*own, *file], "the source sqlite reads no data.path"),
        (["data.source.name=libsvm"], "the source libsvm needs data.path"),
        (["data.source.name=sqlight"], "data.source.name: expected one of 'arff'"),
    ]:
        with pytest.raises(InputError, match=message):
            load_config("table", keys)


def test_a_built_in_source_can_be_named(tmp_path):
    (tmp_path / "rows").write_text('{"a": 1, "b": 0}\n{"a": 2, "b": 1}\n')
    config = TableConfig(path=tmp_path / "rows", source={"name": "jsonl"})
    with closing(open_table(config, 0)) as stream:
        assert stream.read(9).values.tolist() == [1, 2]
    with pytest.raises(InputError, match="has no @data line"):
        open_table(TableConfig(path=tmp_path / "rows", source={"name": "arff"}), 0)


def test_values_are_read_as_the_estimators_read_them():
    row = {
        "a": np.float32(0.1),
        "b": np.int64(7),
        "c": Decimal("2.5"),
        "d": datetime(2024, 3, 15, 18, 30),
        "e": timedelta(minutes=2),
        "f": np.timedelta64(3, "s"),
        "g": np.True_,
        "h": float("nan"),
        "i": np.datetime64("2024-03-15T18:30:00.000000000"),
    }
    expected = Vocabulary("regression")
    values = expected.encode([row]).values
    with open_rows(lambda: [row | {"y": 0.5}]) as stream:
        np.testing.assert_array_equal(stream.read(1).values, values)
        assert stream.vocabulary.features == expected.features
    assert len(values) == 18


def test_a_live_source_s_rows_come_as_it_gives_them():
    go_on = threading.Event()

    def rows():
        yield {"a": 1, "y": "up"}
        go_on.wait(60)
        yield from [{"a": "12 kg", "y": "up"}, {"a": 2, "y": "down"}]
        raise ConnectionError("the broker has gone")

    with open_rows(rows, live=True) as stream:
        assert (stream.read(1).values.tolist(), stream.wait(0.2)) == ([1], False)
        go_on.set()
        assert stream.read(1).values.tolist() == [2]
        with pytest.raises(ConnectionError, match="the broker has gone"):
            stream.read(1)
        position = stream.position()
    with open_rows(lambda: [{"a": 3, "y": "down"}], live=True) as resumed:
        resumed.seek(position)
        rest = resumed.read(9)
        assert (rest.values.tolist(), rest.labels.tolist()) == ([3], [1])
        assert resumed.facts()["malformed_rows"] == 1


def test_a_bad_row_is_named_by_its_number():
    rows = [{"a": 1, "y": "up"}] * 4 + [{"a": "12 kg", "y": "up"}]
    with open_rows(lambda: rows) as stream:
        assert len(stream.read(4)) == 4
        with pytest.raises(InputError, match="the source listed, row 5: column 'a'"):
            stream.read(1)


def test_a_live_source_s_oldest_frames_are_dropped():
    with open_frames(lambda: numbered_frames(20), live=True, stride=2) as stream:
        stream.wait(0)
        wait_for(lambda: stream.facts()["dropped_frames"] == 6)
        np.testing.assert_array_equal(stream.read(9), numbered_frames(20)[12::2])
        assert stream.ready() == 0


def test_frames_go_on_after_an_os_error_and_come_once_each():
    failures = [ConnectionResetError()]

    def frames():
        yield from numbered_frames(5)
        if failures:
            raise failures.pop()
        yield from numbered_frames(4, first=5)

    with open_frames(frames) as stream:
        read = np.concatenate([stream.read(1) for _ in range(12)])
        np.testing.assert_array_equal(read, numbered_frames(9))
        assert stream.facts()["reconnections"] == 1


def test_frames_of_another_shape_are_refused():
    with (
        open_frames(lambda: np.zeros((2, 3, 24, 32), np.float32)) as stream,
        pytest.raises(InputError, match=r"own gave float32 of shape \(3, 24, 32\)"),
    ):
        stream.read(1)
