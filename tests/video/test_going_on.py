"""A stream goes on with what it has not seen, whatever has happened to the footage."""

import json
import shutil
import zlib
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from aso_ray.core.errors import InputError
from aso_ray.streams.shuffled import ShuffledStream
from aso_ray.streams.video import ledger
from aso_ray.streams.video.clip import NO_STAMP, FrameFormat
from aso_ray.streams.video.decoding import file_fingerprint
from aso_ray.streams.video.sources.generated import generated_clips
from aso_ray.streams.video.stream import FrameStream
from tests.support import frame_numbers, numbered_frames, write_video
from tests.video.footage import NOISE, open_stream, read_all


class Reader:
    """Each call is a new stream that goes on from the last, as a resume is."""

    def __init__(self, position=None, **options):
        self.position, self.options = position, options

    def frames(self, path, count=999):
        with open_stream(path, **self.options) as stream:
            if self.position:
                stream.seek(self.position)
            frames = stream.read(count)
            self.position = json.loads(json.dumps(stream.position()))
            self.length, self.facts = stream.length, stream.facts()
        return frames

    def __call__(self, path, count=999):
        return frame_numbers(self.frames(path, count))


def clip(path, first, count=3):
    return write_video(path, numbered_frames(count, first))


def images(folder, numbers):
    folder.mkdir(exist_ok=True)
    for number in numbers:
        Image.fromarray(numbered_frames(1, number)[0]).save(folder / f"{number}.bmp")


def test_clips_come_go_and_move(tmp_path):
    read, here = Reader(), tmp_path / "here"
    for name, first in (("cam1/1.mp4", 0), ("cam2/1.mp4", 3), ("cam2/2.mp4", 6)):
        clip(here / name, first)
    assert read(here, 4) == [0, 1, 2, 3]
    (here / "cam1/1.mp4").rename(tmp_path / "away.mp4")
    clip(here / "cam1/2.mp4", 20)
    assert read(here) == [20, 21, 22, 4, 5, 6, 7, 8]
    assert read.length == 12
    assert read(here) == []

    shutil.copytree(here, tmp_path / "there" / "site", copy_function=shutil.copyfile)
    (tmp_path / "away.mp4").rename(tmp_path / "there" / "back.mp4")
    clip(tmp_path / "there" / "new.mp4", 30)
    assert read(tmp_path / "there") == [30, 31, 32]
    assert read.length == 15


def test_a_copy_and_other_footage_under_an_old_name_are_new(tmp_path, caplog):
    read = Reader()
    clip(tmp_path / "b.mp4", 0)
    assert read(tmp_path, 2) == [0, 1]
    clip(tmp_path / "a.mp4", 0)
    assert read(tmp_path) == [0, 1, 2, 2]
    clip(tmp_path / "a.mp4", 9, count=5)
    assert read(tmp_path) == [9, 10, 11, 12, 13]
    assert "a.mp4 is not what the run read" in caplog.text


@pytest.mark.parametrize("name", ["a.ts", "a.m4v", "a.mkv", "a.avi", "a.mp4"])
def test_a_clip_that_has_grown_goes_on_from_its_old_end(tmp_path, name):
    """Some are only appended to, and some get their header written again."""
    read = Reader()
    write_video(tmp_path / name, NOISE[:30])
    clip(tmp_path / "b.mp4", 0)
    before = read.frames(tmp_path)[:-3]
    whole = read_all(write_video(tmp_path / name, NOISE[:70]))
    np.testing.assert_array_equal(np.concatenate([before, read.frames(tmp_path)]), whole)
    assert read.length == 73


def test_a_clip_that_was_still_being_written_is_read_later(tmp_path):
    read = Reader()
    clip(tmp_path / "a.mp4", 0)
    data = clip(tmp_path / "b.mp4", 3).read_bytes()
    (tmp_path / "b.mp4").write_bytes(data[: data.index(b"moov")])
    assert (read(tmp_path), read.facts["skipped_clips"]) == ([0, 1, 2], 1)
    (tmp_path / "b.mp4").write_bytes(data)
    assert (read(tmp_path), read.facts["skipped_clips"]) == ([3, 4, 5], 0)


def test_a_manifest_may_repeat_grow_and_outlive_its_files(tmp_path):
    read, manifest = Reader(missing_ok=True), tmp_path / "list.txt"
    for first, name in enumerate("abc"):
        clip(tmp_path / f"{name}.mp4", 3 * first)
    manifest.write_text("a.mp4\nb.mp4\nb.mp4\n")
    assert read(manifest, 7) == [0, 1, 2, 3, 4, 5, 3]
    (tmp_path / "a.mp4").unlink()
    manifest.write_text("a.mp4\nb.mp4\nb.mp4\nc.mp4\n")
    assert read(manifest) == [4, 5, 6, 7, 8]


def test_images_come_go_and_move(tmp_path):
    read, folder = Reader(), tmp_path / "a"
    images(folder, [1, 2, 4, 5, 6])
    assert read(folder, 3) == [1, 2, 4]
    (folder / "1.bmp").unlink()
    images(folder, [3, 7])
    assert read(folder, 2) == [3, 5]
    assert read(folder) == [6, 7]
    assert read.length == 7
    moved = folder.rename(tmp_path / "b")
    shutil.copyfile(moved / "7.bmp", moved / "2.bmp")
    assert read(moved) == [7]
    assert read(moved) == []


def test_the_stride_over_images_keeps_its_beat_when_the_oldest_goes(tmp_path):
    read = Reader(stride=3)
    images(tmp_path, range(8))
    assert read(tmp_path) == [0, 3, 6]
    (tmp_path / "0.bmp").unlink()
    images(tmp_path, range(8, 14))
    assert read(tmp_path) == [9, 12]


def test_a_position_is_small_and_forgets_the_oldest_absent_clips(monkeypatch):
    monkeypatch.setattr(ledger, "MOST_ABSENT", 100)
    clips = generated_clips(50, FrameFormat(8, 8, stride=48))
    with closing(FrameStream(clips, {})) as first, closing(FrameStream(clips[-1:], {})) as second:
        first.read(999)
        assert len(json.dumps(first.position())) < 40 * len(clips)
        second.seek(first.position())
        kept = ledger.unpack(second.position()["clips"])
    assert [entry.name for entry in kept] == [each.name for each in clips[-101:]]
    assert second.length == 300


def listed(clips, cursor):
    return {"clips": clips, "cursor": cursor, "skipped": {}}


def test_positions_of_the_first_version_go_on(tmp_path):
    first, raw = clip(tmp_path / "a.mp4", 40), tmp_path / "b.h264"
    write_video(raw, numbered_frames(30), "libx264")
    clips = [[path.name, file_fingerprint(path)] for path in (first, raw)]
    first.unlink()
    assert Reader(listed(clips, [12, NO_STAMP]), fps=5)(tmp_path) == [15, 20, 25]

    images(folder := tmp_path / "images", range(6))
    names = "".join(f"'{n}.bmp'{(folder / '0.bmp').stat().st_size}" for n in (0, 2, 4))
    position = listed([[".", [3, zlib.crc32(names.encode())]]], [2, 1])
    images(folder, range(6, 9))
    assert Reader(position, stride=2)(folder) == [4, 6, 8]
    (folder / "0.bmp").unlink()
    with pytest.raises(InputError, match="not those that the run read"):
        Reader(position, stride=2)(folder)


def test_a_shuffled_stream_follows_moved_data_and_refuses_other_data(tmp_path):
    def shuffled(path):
        with open_stream(path) as source:
            return closing(ShuffledStream(source, None, 0))

    video = clip(tmp_path / "a.mp4", 0, count=9)
    with shuffled(tmp_path) as stream:
        stream.read(4)
        position, rest = stream.position(), frame_numbers(stream.read(9))
    first_version = {"read": 4, "source": listed([["a.mp4", file_fingerprint(video)]], [9, 4096])}
    video.rename(tmp_path / "b.mp4")
    for each in (position, first_version):
        with shuffled(tmp_path) as stream:
            stream.seek(each)
            assert frame_numbers(stream.read(9)) == rest
    clip(tmp_path / "b.mp4", 1, count=9)
    for each in (position, first_version):
        with shuffled(tmp_path) as stream, pytest.raises(InputError, match="shuffled order"):
            stream.seek(each)
