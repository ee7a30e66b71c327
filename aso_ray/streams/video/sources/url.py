"""A camera, or any URL that PyAV opens."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, pairwise, takewhile
from typing import Literal

import av

from aso_ray.streams.video.clip import UnreadableClip
from aso_ray.streams.video.dataset import VIDEO_SOURCES, VideoConfig
from aso_ray.streams.video.live import Connection, FeedSource
from aso_ray.streams.video.packets import Track, thin

SILENCE_SECONDS = 10.0
# After this many damaged packets in a row, a camera's connection counts as broken.
HOPELESS_PACKETS = 1000
# Formats whose size is that of a playlist or of one picture, and not of the video.
ENDLESS_FORMATS = ("hls", "dash", "sdp", "mpjpeg", "image2", "_pipe")


@VIDEO_SOURCES.register
class UrlSource(FeedSource):
    name: Literal["url"]
    """The URL in `data.path`. One whose video has a duration or a size is a recording."""
    reads_path = True

    @classmethod
    def claims(cls, path: object) -> bool:
        return isinstance(path, str)

    @contextmanager
    def connect(self, data: VideoConfig, wanted: Callable[..., bool]) -> Iterator[Connection]:
        url = str(data.path)
        # UDP does not get through NAT or into a container, and tears frames where it does.
        options = {"rtsp_flags": "prefer_tcp"} if url.lower().startswith("rtsp") else {}
        with av.open(url, container_options=options, timeout=SILENCE_SECONDS) as container:
            track = Track(container)
            sized = bool(container.size) and not container.format.name.endswith(ENDLESS_FORMATS)
            if recording := sized or bool(container.duration):
                # A packet waits for the next, so that the piece of one at a cut is never decoded.
                pairs = pairwise(chain(container.demux(track.stream), [None]))
                decoded = track.decode_whole(packet for packet, _ in takewhile(wanted, pairs))
            else:
                packets = takewhile(wanted, track.packets())
                hopeful = takewhile(lambda _: track.damaged_in_a_row < HOPELESS_PACKETS, packets)
                decoded = track.decode(hopeful)
            frames = (each.frame for each in thin(decoded, data.frame_format))
            yield Connection(recording, frames, track.pixel_aspect, track.take_damage)
        if not recording:
            raise UnreadableClip("it ended")
