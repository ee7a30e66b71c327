import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from aso_ray.core.errors import InputError
from aso_ray.streams.video.clip import CHUNK_FRAMES, Clip, Pick
from aso_ray.streams.video.packets import Track
from aso_ray.streams.video.stream import CHUNKS_AHEAD
from tests.support import frame_numbers, numbered_frames, write_video
from tests.video.footage import NOISE, dataset, open_stream, read_all


@pytest.fixture(scope="module")
def footage(tmp_path_factory):
    folder = tmp_path_factory.mktemp("footage")
    write_video(folder / "a1.mp4", NOISE, "libx264")
    write_video(folder / "a2.avi", NOISE[::-1])
    write_video(folder / "a3.mkv", NOISE[20:90], "libx264")
    write_video(folder / "a4.ts", NOISE[:70], "mpeg2video")
    write_video(folder / "a5.h264", NOISE[:70], "libx264")
    return folder


def test_clips_play_in_natural_order_without_strays(tmp_path):
    for first, name in enumerate(["clip9.MP4", "Clip10.avi", "day2/a: b.mov", "day10/a.mp4"]):
        write_video(tmp_path / name, numbered_frames(3, 3 * first))
    for stray in ("notes.txt", "._clip9.MP4", "Thumbs.db", "cover.jpg"):
        (tmp_path / stray).write_text("not a video")
    assert frame_numbers(read_all(tmp_path)) == list(range(12))


def test_a_manifest_sets_the_order(tmp_path):
    write_video(tmp_path / "a.mp4", numbered_frames(2))
    write_video(tmp_path / "b c.mp4", numbered_frames(2, 10))
    (tmp_path / "order.txt").write_bytes(b"\xef\xbb\xbfb c.mp4\r\n\r\n# first\r\na.mp4\r\n")
    assert frame_numbers(read_all(tmp_path / "order.txt")) == [10, 11, 0, 1]
    (tmp_path / "order.txt").write_text("a.mp4\nc.mp4\n")
    with pytest.raises(InputError, match="line 2"):
        read_all(tmp_path / "order.txt")


def test_images_stream_in_numeric_order_whatever_their_mode(tmp_path):
    for number, frame in enumerate(numbered_frames(12)):
        image = Image.fromarray(frame).convert(["RGB", "L", "RGBA"][number % 3])
        image.save(tmp_path / f"frame{number}.PNG")
    Image.fromarray(np.full((9, 9), 48 << 8, np.uint16)).save(tmp_path / "frame12.png")
    (tmp_path / "frame5b.png").write_text("broken")
    with open_stream(tmp_path) as stream:
        assert frame_numbers(stream.read(99)) == list(range(13))
        assert stream.facts()["skipped_clips"] == 1


def test_frames_are_kept_by_timestamp_and_stride(tmp_path):
    video = write_video(tmp_path / "a.mp4", numbered_frames(50))
    assert frame_numbers(read_all(video, fps=5)) == list(range(0, 50, 5))
    assert frame_numbers(read_all(video, fps=5, stride=2)) == list(range(0, 50, 10))
    assert len(read_all(video, fps=100)) == 50


@pytest.mark.parametrize(
    ("codec", "pixels"), [("ffv1", "gray"), ("ffv1", "bgra"), ("ffv1", "yuv420p10le")]
)
def test_grey_alpha_and_deep_video_become_rgb(tmp_path, codec, pixels):
    video = write_video(tmp_path / "a.mkv", numbered_frames(5, 20), codec, pixels)
    assert frame_numbers(read_all(video)) == list(range(20, 25))


def test_a_size_change_mid_stream_is_absorbed(tmp_path):
    parts = [
        write_video(tmp_path / "part.h264", numbered_frames(4, first, size), "libx264").read_bytes()
        for first, size in ((10, (24, 32)), (14, (64, 48)))
    ]
    (tmp_path / "part.h264").write_bytes(b"".join(parts))
    assert frame_numbers(read_all(tmp_path)) == list(range(10, 18))


def test_pixel_aspect_is_applied_before_the_crop(tmp_path):
    frames = np.zeros((2, 32, 32, 3), np.uint8)
    frames[:, :, 8:24] = 255  # once stretched, this band is the centre square
    video = write_video(tmp_path / "a.mp4", frames, aspect=2)
    assert read_all(video, width=16, height=16).mean() > 240


def test_unreadable_and_truncated_clips_are_named_and_skipped(tmp_path, caplog):
    write_video(tmp_path / "3.mp4", numbered_frames(4))
    (tmp_path / "1.mp4").write_bytes(b"")
    whole = write_video(tmp_path / "2.avi", NOISE).read_bytes()
    (tmp_path / "2.avi").write_bytes(whole[: len(whole) // 3])
    with open_stream(tmp_path) as stream:
        assert frame_numbers(stream.read(999))[-4:] == [0, 1, 2, 3]
        assert stream.facts() == {"skipped_clips": 2, "skipped_clip_names": ["1.mp4", "2.avi"]}
    assert "2.avi" in caplog.text


def test_nothing_to_read_is_an_error(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        read_all(tmp_path / "nowhere")
    with pytest.raises(InputError, match="no videos"):
        read_all(tmp_path)
    (tmp_path / "a.mp4").write_text("text")
    with pytest.raises(InputError, match=r"no video is readable\. a\.mp4"):
        read_all(tmp_path)


@settings(max_examples=25)
@given(st.integers(0, 520), st.sampled_from([{}, {"stride": 3}, {"fps": 7, "stride": 2}]))
def test_a_stream_goes_on_from_any_position(footage, count, options):
    with open_stream(footage, **options) as first, open_stream(footage, **options) as second:
        first.read(count // (1 + 4 * bool(options)))
        second.seek(first.position())
        assert second.position() == first.position()
        assert np.array_equal(second.read(999), first.read(999))
        assert first.facts() == second.facts() == {"skipped_clips": 0}


@pytest.fixture
def decoded(monkeypatch):
    """The timestamps of all frames that get decoded."""
    stamps, decode = [], Track.decode

    def counting(*arguments):
        for frame in decode(*arguments):
            stamps.append(frame.stamp)
            yield frame

    monkeypatch.setattr(Track, "decode", counting)
    return stamps


def test_decoding_stays_a_bounded_distance_ahead_and_resume_seeks(tmp_path, decoded):
    video = write_video(tmp_path / "long.mp4", numbered_frames(2000))
    with open_stream(video) as stream:
        stream.read(1)
        time.sleep(0.5)
        assert len(decoded) <= (CHUNKS_AHEAD + 2) * CHUNK_FRAMES
        stream.read(1949)
        position = stream.position()
    decoded.clear()
    with open_stream(video) as stream:
        stream.seek(position)
        assert len(stream.read(99)) == 50
    assert len(decoded) < 100
    assert dataset(video).stream[0].pick(Pick(5))[0].shape == (5, 12, 16, 3)


def test_the_cache_gives_the_same_frames_within_its_bound(footage, tmp_path, decoded):
    plain = read_all(footage)
    for gigabytes, most_bytes in ((1, 10**9), (1e-4, 10**5)):
        options = {"cache": tmp_path / "cache", "cache_gigabytes": gigabytes}
        assert np.array_equal(read_all(footage, **options), plain)
        decoded.clear()
        assert np.array_equal(read_all(footage, **options), plain)
        assert bool(decoded) == (gigabytes < 1)
        assert 0 < sum(file.stat().st_size for file in options["cache"].iterdir()) <= most_bytes
        shutil.rmtree(options["cache"])


def test_ucf101_follows_its_lists_and_counts_absent_clips(tmp_path):
    names = [
        f"{c}/v_{c}_g{group:02d}_c01.avi" for c in ("Archery", "Bowling") for group in range(1, 9)
    ]
    for name in names[:8]:
        write_video(tmp_path / "UCF-101" / name, numbered_frames(2))
    (lists := tmp_path / "ucfTrainTestlist").mkdir()
    (lists / "trainlist01.txt").write_text("".join(f"{n} 1\r\n" for n in names if "g01" not in n))
    (lists / "testlist01.txt").write_text("".join(f"{n}\r\n" for n in names if "g01" in n))

    found = dataset(tmp_path)
    assert [clip.name for clip in found.stream] == names[1:8]
    assert [(clip.name, clip.label) for clip in found.probe_test] == [(names[0], "Archery")]
    assert found.facts == {"absent_clips": 8}
    tuning = dataset(tmp_path, validation=True)
    assert [clip.name for clip in tuning.heldout + tuning.stream] == names[1:8]
    with pytest.raises(InputError, match="trainlist02"):
        dataset(tmp_path, split=2)


@pytest.mark.skipif("ASO_RAY_DATA" not in os.environ, reason="needs real videos")
def test_awkward_real_videos():
    videos = Path(os.environ["ASO_RAY_DATA"]) / "videos"
    with open_stream(videos) as stream:
        assert len(stream.read(999)) == stream.length == 323
        assert stream.facts()["skipped_clip_names"] == ["count-english-audio.mp4"]


def test_rotation_is_applied(tmp_path):
    frames = np.zeros((2, 24, 32, 3), np.uint8)
    frames[:, :, 16:] = 255  # the right half, which a quarter turn anticlockwise puts on top
    [frame, _] = read_all(write_video(tmp_path / "a.mp4", frames, turn=90), width=12, height=16)
    assert frame[:7].mean() > 240 and frame[9:].mean() < 15


@pytest.mark.parametrize("header_is_off_by", [0, 1, 7, -7])
def test_picked_frames_are_those_of_the_whole_clip(tmp_path, monkeypatch, header_is_off_by):
    write_video(tmp_path / "clip.mp4", [np.full((12, 16, 3), 6 * n, np.uint8) for n in range(40)])
    [clip] = dataset(tmp_path).stream
    monkeypatch.setattr(clip, "count", lambda: 40 + header_is_off_by)
    picks = Pick(6), Pick(4, consecutive=True), Pick(50)
    for quick, plain in zip(clip.pick(*picks), Clip.pick(clip, *picks), strict=True):
        np.testing.assert_array_equal(quick, plain)
