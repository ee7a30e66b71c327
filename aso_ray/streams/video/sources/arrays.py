"""Frames that Python code yields as arrays."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice, takewhile

import av
import numpy as np

from aso_ray.core.errors import InputError
from aso_ray.streams.video.dataset import VideoConfig
from aso_ray.streams.video.live import Connection, FeedSource


class FrameSource(FeedSource):
    """A subclass has a `name`, its keys and `frames`, and goes into VIDEO_SOURCES."""

    @abstractmethod
    def frames(self) -> Iterable[np.ndarray]:
        """Unless it is `live`, each call gives the same from the first on, and maybe more."""

    @contextmanager
    def connect(self, data: VideoConfig, wanted: Callable[..., bool]) -> Iterator[Connection]:
        kept = islice(takewhile(wanted, self.frames()), 0, None, data.stride)
        yield Connection(not self.live, map(self._as_frame, map(np.asarray, kept)))

    def _as_frame(self, pixels: np.ndarray) -> av.VideoFrame:
        if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
            found = f"{pixels.dtype} of shape {pixels.shape}"
            raise InputError(f"data.source: {self.name} gave {found}, not uint8 (height, width, 3)")
        return av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
