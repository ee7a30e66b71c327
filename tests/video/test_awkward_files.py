"""Damage costs only the damaged part, and odd timestamps nothing."""

import errno

import av
import numpy as np
import pytest
from PIL import Image

from aso_ray.core.errors import InputError
from aso_ray.streams.video import decoding
from aso_ray.streams.video.cache import FrameCache
from aso_ray.streams.video.clip import Cursor, FrameFormat, Pick
from aso_ray.streams.video.decoding import VideoFile
from aso_ray.streams.video.packets import Track, thin
from tests.support import frame_numbers, numbered_frames, write_video
from tests.video.footage import B_FRAMES, NOISE, damage, dataset, open_stream, read_all


@pytest.mark.parametrize(("threaded_pixels", "last"), [(0, 120), (10**9, 149)])
def test_damaged_packets_cost_their_own_frames(
    tmp_path, monkeypatch, caplog, threaded_pixels, last
):
    monkeypatch.setattr(decoding, "THREADED_PIXELS", threaded_pixels)
    video = damage(write_video(tmp_path / "a.mp4", NOISE, "libx264"), 8, 100, last)
    with open_stream(video) as first, open_stream(video) as second:
        first.read(50)
        assert first.facts() == {"skipped_clips": 0, "damaged_frames": 1}
        second.seek(first.position())
        rest = first.read(999)
        assert len(rest) == 97
        np.testing.assert_array_equal(second.read(999), rest)
        assert first.facts() == second.facts() == {"skipped_clips": 0, "damaged_frames": 3}
    assert "damaged frames of a.mp4" in caplog.text


@pytest.mark.parametrize(
    ("name", "start"), [("a.h264", 0), ("a.avi", 0), ("a.asf", 0), ("a.mkv", 100)]
)
def test_frames_are_timed_where_timestamps_are_absent_shuffled_or_late(tmp_path, name, start):
    video = write_video(
        tmp_path / name, numbered_frames(60), "libx264", rate=30, start=start, **B_FRAMES
    )
    with av.open(video) as container:
        assert av.video.frame.PictureType.B in {f.pict_type for f in container.decode(video=0)}
    expected = list(range(0, 60, 6))
    for count in range(11):
        with open_stream(video, fps=5) as first, open_stream(video, fps=5) as second:
            assert frame_numbers(first.read(count)) == expected[:count]
            second.seek(first.position())
            assert frame_numbers(second.read(99)) == expected[count:]
            assert second.facts() == {"skipped_clips": 0}
            assert second.length == pytest.approx(10, abs=1)
    [chunk] = dataset(video).stream[0].chunks()
    np.testing.assert_allclose(chunk["seconds"], np.arange(60) / 30, atol=1e-3)


def test_the_frames_that_hevc_gives_up_after_damage_are_counted(tmp_path):
    options = {"x265-params": "log-level=0:keyint=30:scenecut=0:bframes=0"}
    with open_stream(damage(write_video(tmp_path / "a.mp4", NOISE, "libx265", **options), 40)) as s:
        assert len(s.read(999)) == 130
        assert s.facts() == {"skipped_clips": 0, "damaged_frames": 20}


def test_evaluation_uses_what_is_whole_of_a_clip(tmp_path):
    video = write_video(tmp_path / "a.avi", NOISE)
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 3])
    readable = read_all(video)
    for options in ({}, {"cache": tmp_path / "cache"}):
        [picked] = dataset(video, **options).stream[0].pick(Pick(4))
        np.testing.assert_array_equal(picked, readable[Pick(4).indices(len(readable))])

    (images := tmp_path / "images").mkdir()
    for number, frame in enumerate(numbered_frames(3)):
        Image.fromarray(frame).save(images / f"{number}.png")
    (images / "1.png").write_text("broken")
    assert frame_numbers(dataset(images).stream[0].pick(Pick(3))[0]) == [0, 2, 2]


def test_a_cache_that_fails_costs_no_frames(tmp_path, monkeypatch):
    def full(self):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(FrameCache, "_used", full)
    video = write_video(tmp_path / "a.mp4", numbered_frames(9))
    assert frame_numbers(read_all(video, cache=tmp_path / "cache")) == list(range(9))


def test_a_failure_comes_after_the_frames_before_it(tmp_path, monkeypatch):
    for first, name in enumerate("ab"):
        write_video(tmp_path / f"{name}.mp4", numbered_frames(3, 3 * first))
    found = dataset(tmp_path)
    monkeypatch.setattr(found.stream[1], "chunks", lambda after: 1 / 0)
    monkeypatch.setattr("tests.video.footage.dataset", lambda path: found)
    with open_stream(tmp_path) as stream:
        assert frame_numbers(stream.read(9)) == [0, 1, 2]
        with pytest.raises(ZeroDivisionError):
            stream.read(9)
        position = stream.position()
    monkeypatch.undo()
    with open_stream(tmp_path) as stream:
        stream.seek(position)
        assert frame_numbers(stream.read(9)) == [3, 4, 5]


def test_a_url_in_a_manifest_is_refused_without_its_password(tmp_path):
    (tmp_path / "list.txt").write_text("rtsp://admin:hunter2@127.0.0.1/hunter2\n")
    for missing_ok in (False, True):
        with pytest.raises(InputError, match=r"line 1: rtsp://127.0.0.1 is a URL") as raised:
            dataset(tmp_path / "list.txt", missing_ok)
        assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(("ending", "fps"), [("mp4", 5), ("mkv", 7), ("ts", 2), ("avi", 5)])
def test_frames_that_are_not_kept_may_go_undecoded_and_change_nothing(tmp_path, ending, fps):
    scene = np.random.default_rng(0).integers(256, size=(12, 60, 3), dtype=np.uint8)
    scene = scene.repeat(4, axis=0).repeat(4, axis=1)
    path = write_video(tmp_path / f"a.{ending}", [scene[:, n : n + 64] for n in range(150)], "h264")
    form = FrameFormat(64, 48, fps=fps)

    def kept(hint):
        with av.open(str(path)) as container:
            track = Track(container, hint)
            decoded = list(track.decode_whole(track.packets()))
            pictures = [
                (it.stamp, it.frame.to_ndarray().tobytes()) for it in thin(iter(decoded), form)
            ]
            return pictures, len(decoded), track.take_damage()

    (exact, all_frames, _), (ours, fewer, damaged) = kept(None), kept(fps)
    assert (ours, damaged, all_frames) == (exact, 0, 150)
    assert fewer == 150 if ending == "avi" else fewer < 130
    clip = VideoFile("a", form, None, path)
    whole = np.concatenate(list(clip.chunks()))
    rest = np.concatenate(list(clip.chunks(Cursor(7, int(whole["stamp"][6])))))
    assert rest.tobytes() == whole[7:].tobytes()
