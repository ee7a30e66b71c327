"""The features of each frame of some clips, from one learner or from the actors of a cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from aso_ray.cluster.layout import ClusterConfig
from aso_ray.cluster.placement import side_by_side
from aso_ray.core.errors import InputError
from aso_ray.streams.video import ledger
from aso_ray.streams.video.clip import Clip
from aso_ray.streams.video.stream import FrameStream, NoneReadable
from aso_ray.workloads.ssl.learner import SslLearner
from aso_ray.workloads.ssl.weights import arrays_of

BLOCK_BYTES = 2**25
# Each actor gets several shares of the clips, so that none waits long for the last.
SHARES_EACH, MOST_IN_A_SHARE = 4, 64
Features = Callable[[SslLearner, np.ndarray], np.ndarray]


class Embedded(NamedTuple):
    """Consecutive frames."""

    sources: list[str]
    numbers: list[int]
    """Each one's place among the kept frames of its source."""
    stamps: np.ndarray
    seconds: np.ndarray
    features: np.ndarray


def embedded(learner: SslLearner, features: Features, clips: Sequence[Clip]) -> Iterator[Embedded]:
    with closing(FrameStream(clips, {})) as stream:
        count = -(-BLOCK_BYTES // clips[0].format.dtype.itemsize)
        for sources, numbers, records in stream.located(count):
            stamps, seconds, pixels = (records[it].copy() for it in ("stamp", "seconds", "pixels"))
            yield Embedded(sources, numbers, stamps, seconds, features(learner, pixels))


def embedded_on(
    cluster: ClusterConfig, learner: SslLearner, features: Features, clips: Sequence[Clip]
) -> Iterator[Embedded]:
    """Each actor decodes its own files, so only their features cross the network."""
    replica = partial(_Replica, learner.config, weights=arrays_of(learner.calibrated.backbone))
    with side_by_side(cluster, replica, len(clips)) as (actors, population):
        here = ledger.fingerprint(clips[0])
        if any(it != here for it in population.deal(_fingerprint, [(clips[0],)] * actors)):
            raise InputError(
                f"footage: not every actor sees {clips[0].name}. Put it on a disk that they share, "
                "or in object storage"
            )
        size = min(-(-len(clips) // (SHARES_EACH * actors)), MOST_IN_A_SHARE)
        shares = ((features, clips[it : it + size]) for it in range(0, len(clips), size))
        for blocks in population.deal(_share, shares):
            yield from blocks


class _Replica(SslLearner):
    def warm_up(self) -> None:
        self.calibrate(np.empty(0))


def _fingerprint(_: SslLearner, clip: Clip) -> Any:
    return ledger.fingerprint(clip)


def _share(learner: SslLearner, features: Features, clips: Sequence[Clip]) -> list[Embedded]:
    try:
        return list(embedded(learner, features, clips))
    except NoneReadable:  # each has been warned of
        return []
