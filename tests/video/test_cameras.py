"""Idle frames, neighbours, several sources, and a watched folder."""

import json
import shutil
import stat
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

import aso_ray
from aso_ray import InputError
from aso_ray.streams.video import watched
from aso_ray.streams.video.change import changed_share, thumbnail
from aso_ray.streams.video.dataset import VideoConfig, find_dataset, open_footage
from tests.support import frame_numbers, numbered_frames, train, wait_for, write_video
from tests.test_live import camera

MIN_CHANGE = 0.005


def yard(second, walker=None, noise=6, scene=0, corner=(2, 2)):
    """A fixed camera's frame, with a clock, and maybe someone who fills 1.3% of it."""
    blocks = np.random.default_rng(scene).integers(60, 200, (6, 8, 3), np.uint8)
    picture = Image.fromarray(blocks).resize((128, 96), Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(picture)
    pen.text(corner, f"{second // 3600:02}:{second // 60 % 60:02}:{second % 60:02}", "white")
    if walker is not None:
        pen.rectangle((walker, 40, walker + 7, 59), "black")
    grain = np.random.default_rng(second).normal(0, noise, (96, 128, 1))
    return np.clip(np.asarray(picture) + grain, 0, 255).astype(np.uint8)


def footage(path, missing_ok=False, **options):
    config = VideoConfig(path=path, **{"width": 128, "height": 96} | options)
    return closing(open_footage(config, find_dataset(config, missing_ok=missing_ok), 64))


def walker_at(frames):
    return [int(frame[50].sum(axis=1).argmin()) // 8 for frame in frames]


@given(st.integers(0, 80000), st.integers(0, 10), st.integers(0, 75), st.sampled_from([1, 82]))
def test_noise_and_a_clock_are_no_change_and_a_walker_is(second, noise, left, top):
    before, after, visited = (
        thumbnail(yard(time, walker, noise, corner=(left, top)))
        for time, walker in ((second, None), (second + 4271, None), (second + 1, left))
    )
    assert changed_share(before, after) < MIN_CHANGE < changed_share(before, visited)


def test_idle_frames_are_counted_and_take_no_step(tmp_path):
    walk = {100 + step: 8 * step for step in range(15)}
    video = write_video(tmp_path / "a.mp4", [yard(n, walk.get(n)) for n in range(300)], "libx264")
    stored = f"data.path={video}", "data.width=128", "data.height=96"
    summary = train("demo", tmp_path / "run", *stored, f"data.min_change={MIN_CHANGE}")
    assert (summary["samples"], summary["idle_frames"], summary["steps"]) == (17, 283, 2)
    with pytest.raises(InputError, match=r"299 more showed nothing new, which data\.min_change=0"):
        train("demo", tmp_path / "still", *stored, "data.min_change=0.5")


def test_a_neighbour_is_a_recent_frame_of_the_same_scene_and_recording(tmp_path):
    scenes = [yard(0, 8 * n, scene=n // 10) for n in range(15)]
    for name in "ab":
        write_video(tmp_path / f"{name}.mp4", scenes, "libx264")
    with footage(tmp_path, neighbours=3) as stream:
        samples = stream.read(99)
    assert walker_at(samples[:, 0]) == [*range(15)] * 2
    gaps = np.subtract(walker_at(samples[:, 0]), walker_at(samples[:, 1]))
    assert np.flatnonzero(gaps == 0).tolist() == [0, 10, 15, 25]
    assert set(gaps) == {0, 1, 2, 3}


@pytest.fixture(scope="module")
def two_yards(tmp_path_factory):
    folders = [tmp_path_factory.mktemp("yard") for _ in range(2)]
    for scene, folder in enumerate(folders):
        for part in range(scene + 1):
            frames = [yard(n, 8 * (n // 2), scene=scene) for n in range(28)]
            write_video(folder / f"{part}.mp4", frames, "libx264")
    return folders


@settings(max_examples=15)
@given(st.lists(st.integers(1, 20), min_size=1, max_size=4))
def test_neither_the_sizes_of_reads_nor_a_resume_changes_the_samples(two_yards, counts):
    options = {"neighbours": 2, "min_change": MIN_CHANGE}
    with footage(two_yards, **options) as stream:
        whole, facts = stream.read(99), stream.facts()
    assert len(whole) == facts["idle_frames"] == 42
    blocks, position = [], None
    for count in [*counts, 99]:
        with footage(two_yards, **options) as stream:
            if position:
                stream.seek(position)
            blocks += list(stream.read(count))
            stream.ready()
            position = json.loads(json.dumps(stream.position()))
    np.testing.assert_array_equal(blocks, whole)
    assert stream.facts() == facts


def test_sources_take_turns_and_one_that_is_away_is_read_when_it_is_back(tmp_path):
    folders = [tmp_path / name for name in "ab"]
    for first, folder in zip((0, 30), folders, strict=True):
        write_video(folder / "1.mp4", numbered_frames(20, first))
    with footage(folders) as stream:
        assert frame_numbers(stream.read(18)) == [*range(8), *range(30, 38), 8, 9]
        position = stream.position()
    folders[1].rename(tmp_path / "away")
    with pytest.raises(InputError, match="does not exist"):
        footage(folders)
    with footage(folders, missing_ok=True) as stream:
        stream.seek(position)
        assert frame_numbers(stream.read(99)) == [*range(10, 20)]
        assert stream.facts()["failed_sources"] == [str(folders[1])]
        position = stream.position()
    with footage([folders[0], tmp_path / "away"]) as stream:
        stream.seek(position)
        assert frame_numbers(stream.read(99)) == [*range(38, 50)]


def test_a_dead_camera_stops_no_other_and_no_password_is_shown(tmp_path, caplog):
    with camera(1) as dying, camera(99) as sound:
        first, second = (url.replace("://", "://admin:hunter2@") for url in (dying, sound))
        settings = (
            f"data.path=[{first}/a, {second}/b]",
            "data.retry_seconds=0.2",
            "data.neighbours=1",
        )
        summary = train("demo", tmp_path / "run", *settings, "max_samples=240")
    assert (summary["samples"], summary["failed_sources"]) == (240, [dying])
    assert stat.S_IMODE((tmp_path / "run" / "config.yaml").stat().st_mode) == 0o600
    with pytest.raises(InputError, match=r"data\.path is \[http") as refusal:
        aso_ray.resume(tmp_path / "run", [f"data.path={first}"])
    with pytest.raises(InputError, match="no video comes from") as failure:
        train("demo", tmp_path / "none", *settings)
    assert "hunter2" not in f"{caplog.text}{summary}{refusal.value}{failure.value}"


def test_a_folder_with_brackets_in_its_name_is_no_list(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "[a, b]").mkdir()
    paths = [
        aso_ray.load_config("video", [f"data.path={it}"]).task.data.path
        for it in ("[a, b]", '[a,"b,c"]')
    ]
    assert paths == [tmp_path / "[a, b]", [tmp_path / "a", tmp_path / "b,c"]]


def test_a_watched_folder_gives_each_frame_once_as_files_come_grow_and_go(tmp_path, monkeypatch):
    monkeypatch.setattr(watched, "LOOK_SECONDS", 0.02)
    (folder := tmp_path / "camera").mkdir()

    def take(stream, count):
        numbers = []
        while len(numbers) < count:
            wait_for(lambda: stream.wait(0.1), 20)
            numbers += frame_numbers(stream.read(min(stream.ready(), count - len(numbers))))
        assert not stream.wait(0.3)
        return numbers

    def record(name, count, first):
        made = write_video(tmp_path / "a.ts", numbered_frames(count, first), "libx264")
        shutil.move(made, folder / name)

    with footage(folder, watch=True) as stream:
        assert not stream.wait(0.1)
        record("1.ts", 10, 0)
        assert take(stream, 10) == [*range(10)]
        record("1.ts", 15, 0)
        assert take(stream, 5) == [*range(10, 15)]
        (folder / "1.ts").rename(folder / "kept.ts")
        (folder / "2.ts").write_bytes(b"not yet a video")
        assert not stream.wait(0.3)
        record("2.ts", 5, 20)
        assert take(stream, 5) == [*range(20, 25)]
        position = stream.position()
    (folder / "kept.ts").unlink()
    record("0.ts", 5, 40)
    with footage(folder, watch=True) as stream:
        stream.seek(position)
        assert take(stream, 5) == [*range(40, 45)]
        assert stream.facts()["skipped_clips"] == 0


def test_a_run_learns_from_a_watched_folder(tmp_path):
    write_video(tmp_path / "camera" / "1.mp4", numbered_frames(50))
    settings = f"data.path={tmp_path / 'camera'}", "data.neighbours=2", "max_samples=40"
    summaries = [
        train("demo", tmp_path / watch, *settings, f"data.watch={watch}")
        for watch in ("true", "false")
    ]
    assert len({summary["weights_sha256"] for summary in summaries}) == 1
