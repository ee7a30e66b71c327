"""Measuring a backbone on fixed frames. The driver holds them, and a replica runs the model."""

import logging
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from threadpoolctl import threadpool_limits

from aso_ray.errors import InputError
from aso_ray.streams.video.clip import Clip, UnreadableClip
from aso_ray.streams.video.dataset import VideoDataset
from aso_ray.streams.video.stream import decoding_threads
from aso_ray.workloads.base import Ask
from aso_ray.workloads.ssl import probes
from aso_ray.workloads.ssl.config import EvaluateConfig

log = logging.getLogger(__name__)

CALIBRATION_FRAMES, CALIBRATION_CLIPS = 1024, 256
HELDOUT_FRAMES, HELDOUT_CLIPS = 2048, 512
# The held-out loss of a contrastive model grows with the batch, so this is the same in every run.
HELDOUT_BATCH = 64
SHIPMENT_BYTES = 2**26


class FrameBank:
    """The same number of frames from each of some clips, in a temporary file."""

    def __init__(self, clips: Sequence[Clip], count: int, consecutive: bool) -> None:
        def pick(clip: Clip) -> np.ndarray | None:
            try:
                return clip.pick(count, consecutive)
            except UnreadableClip as problem:
                log.warning("Leaving %s out of the evaluation: %s", clip.name, problem)
                return None

        self.clips: list[Clip] = []
        with tempfile.TemporaryFile() as file, ThreadPoolExecutor(decoding_threads()) as pool:
            for clip, pixels in zip(clips, pool.map(pick, clips), strict=True):
                if pixels is not None:
                    self.clips.append(clip)
                    file.write(pixels.tobytes())
            if not self.clips:
                raise InputError(f"no clip to evaluate on is readable, such as {clips[0].name}")
            file.flush()
            frame_shape = clips[0].format.dtype["pixels"].shape
            self.frames = np.memmap(file, np.uint8, "r").reshape(-1, *frame_shape)

    def clip_features(self, ask: Ask) -> np.ndarray:
        """Each clip's mean over its frames."""
        shipments = np.array_split(self.frames, -(-self.frames.nbytes // SHIPMENT_BYTES))
        features = np.concatenate([ask("features", np.array(part)) for part in shipments])
        return features.reshape(len(self.clips), -1, features.shape[1]).mean(axis=1)


class Evaluation:
    """Its frames depend on the data alone, so every seed and method meets the same ones."""

    def __init__(self, config: EvaluateConfig, dataset: VideoDataset) -> None:
        self._config = config
        self._heldout = None
        if dataset.heldout:
            self._heldout = _mixed(dataset.heldout, HELDOUT_FRAMES, HELDOUT_CLIPS)
        self._probe_sides = []
        for clips in filter(None, (dataset.probe_train, dataset.probe_test)):
            count = _longest(clips, config.clip_frames)
            self._probe_sides.append(FrameBank(clips, count, config.consecutive))

    def measure(self, ask: Ask) -> dict[str, float]:
        """Of a learner that has been calibrated."""
        results = {}
        if self._heldout is not None:
            batches = np.array_split(self._heldout, max(len(self._heldout) // HELDOUT_BATCH, 1))
            losses = [ask("heldout_loss", batch, key) for key, batch in enumerate(batches)]
            results["heldout_loss"] = float(np.mean(losses))
        if self._probe_sides:
            results |= self._probe(ask)
        return results

    def _probe(self, ask: Ask) -> dict[str, float]:
        labels = sorted({str(clip.label) for side in self._probe_sides for clip in side.clips})
        train, test = (
            probes.Examples(
                np.nan_to_num(side.clip_features(ask)),
                np.searchsorted(labels, [str(clip.label) for clip in side.clips]),
            )
            for side in self._probe_sides
        )
        # The products are small, and idle BLAS threads would spin on the actors' cores.
        with threadpool_limits(1, "blas"):
            if self._config.probe == "sgd":
                accuracies = probes.sgd_accuracies(train, test, self._config.probe_iterations)
            else:
                accuracies = [probes.logistic_accuracy(train, test)]
            return {
                "probe_accuracy": accuracies[-1],
                "probe_accuracy_best": max(accuracies),
                "knn_accuracy": probes.knn_accuracy(train, test),
            }


def calibration_frames(clips: Sequence[Clip]) -> np.ndarray:
    return _mixed(clips, CALIBRATION_FRAMES, CALIBRATION_CLIPS)


def _mixed(clips: Sequence[Clip], frames: int, most_clips: int) -> np.ndarray:
    """Up to `frames` frames from all over the clips, in a fixed random order."""
    chosen = clips[:: -(-len(clips) // most_clips)]
    per_clip = _longest(chosen, -(-frames // len(chosen)))
    bank = FrameBank(chosen, per_clip, False).frames
    count = min(len(bank), frames)
    whole_batches = count - count % HELDOUT_BATCH or count
    return np.array(bank[np.random.default_rng(0).permutation(len(bank))[:whole_batches]])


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
