"""Fixed frames of many clips, decoded once and kept in temporary files."""

import logging
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from aso_ray.core.errors import InputError
from aso_ray.streams.video.clip import Clip, Pick, UnreadableClip
from aso_ray.streams.video.stream import decoding_threads

log = logging.getLogger(__name__)


class Order(NamedTuple):
    """The same number of frames from each of some clips: `frames`, if any clip has as many."""

    clips: Sequence[Clip]
    frames: int
    consecutive: bool = False


class FrameBank(NamedTuple):
    clips: list[Clip]
    """Those that could be read."""
    frames: np.ndarray


def fill_banks(orders: dict[str, Order]) -> dict[str, FrameBank]:
    """A clip that several orders name is decoded once, at its place in the first of them."""
    wanted: dict[Clip, dict[str, Pick]] = {}
    for name, order in orders.items():
        pick = Pick(_longest(order.clips, order.frames), order.consecutive)
        for clip in order.clips:
            wanted.setdefault(clip, {})[name] = pick

    def read(clip: Clip) -> dict[str, np.ndarray]:
        try:
            return dict(zip(wanted[clip], clip.pick(*wanted[clip].values()), strict=True))
        except UnreadableClip as problem:
            log.warning("Leaving %s out of the evaluation: %s", clip.name, problem)
            return {}

    readable: dict[str, list[Clip]] = {name: [] for name in orders}
    banks = {}
    with ExitStack() as stack, ThreadPoolExecutor(decoding_threads()) as pool:
        files = {name: stack.enter_context(tempfile.TemporaryFile()) for name in orders}
        for clip, found in zip(wanted, pool.map(read, wanted), strict=True):
            for name, pixels in found.items():
                readable[name].append(clip)
                files[name].write(pixels.tobytes())
        for name, file in files.items():
            first = orders[name].clips[0]
            if not readable[name]:
                raise InputError(f"no clip to evaluate on is readable, such as {first.name}")
            file.flush()
            frames = np.memmap(file, np.uint8, "r").reshape(-1, *first.format.dtype["pixels"].shape)
            banks[name] = FrameBank(readable[name], frames)
    return banks


def _longest(clips: Sequence[Clip], enough: int) -> int:
    """The most frames that a clip has, looking no further once one has `enough`."""
    longest = 1
    for clip in clips:
        try:
            longest = max(longest, clip.count())
        except UnreadableClip:
            continue
        if longest >= enough:
            return enough
    return longest
