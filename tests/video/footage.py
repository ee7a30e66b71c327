"""Making and reading small footage."""

from contextlib import closing

import av
import numpy as np

from aso_ray.streams.video.dataset import VideoConfig, find_dataset
from aso_ray.streams.video.stream import FrameStream

NOISE = np.random.default_rng(0).integers(0, 256, (150, 24, 32, 3), np.uint8)
B_FRAMES = {"b_strategy": "0", "sc_threshold": "0"}


def dataset(path, missing_ok=False, **options):
    config = VideoConfig(path=path, **{"width": 16, "height": 12} | options)
    return find_dataset(config, missing_ok=missing_ok)


def open_stream(path, **options):
    found = dataset(path, **options)
    return closing(FrameStream(found.stream, found.facts))


def read_all(path, **options):
    with open_stream(path, **options) as stream:
        return stream.read(10**6)


def damage(video, *numbers):
    """Overwrite the length that some packets of an H.264 or HEVC file start with."""
    with av.open(video) as container:
        packets = [bytes(packet) for packet in container.demux(video=0)]
    data = video.read_bytes()
    for number in numbers:
        assert data.count(packets[number]) == 1
        data = data.replace(packets[number], b"\xff" * 4 + packets[number][4:])
    video.write_bytes(data)
    return video
