"""Measuring a backbone on fixed frames. The driver holds them, and the replicas share the work."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from threadpoolctl import threadpool_limits

from aso_ray.core.population import Population
from aso_ray.streams.video.clip import Clip
from aso_ray.streams.video.dataset import VideoDataset
from aso_ray.workloads.ssl import probes
from aso_ray.workloads.ssl.config import EvaluateConfig
from aso_ray.workloads.ssl.frame_banks import FrameBank, Order, fill_banks
from aso_ray.workloads.ssl.learner import SslLearner
from aso_ray.workloads.ssl.verdict import SCORE

CALIBRATION_FRAMES, CALIBRATION_CLIPS = 1024, 256
HELDOUT_FRAMES, HELDOUT_CLIPS = 2048, 512
# The held-out loss of a contrastive model grows with the batch, so this is the same in every run.
HELDOUT_BATCH = 64
SHIPMENT_FRAMES = 256


class Evaluation:
    """Its frames depend on the data alone, so every seed and method meets the same ones."""

    def __init__(
        self, config: EvaluateConfig, dataset: VideoDataset, calibrate_on: Sequence[Clip] = ()
    ) -> None:
        self._config = config
        orders = {
            "train": Order(dataset.probe_train, config.clip_frames, config.consecutive),
            "test": Order(dataset.probe_test, config.clip_frames, config.consecutive),
            "heldout": _all_over(dataset.heldout, HELDOUT_FRAMES, HELDOUT_CLIPS),
            "calibration": _all_over(calibrate_on, CALIBRATION_FRAMES, CALIBRATION_CLIPS),
        }
        banks = fill_banks({name: order for name, order in orders.items() if order.clips})
        self._probe_sides = [banks[name] for name in ("train", "test") if name in banks]
        self.hits = np.empty(0, bool)
        """Which test clips the probe got right in the last measurement."""
        self._heldout = _mixed(banks["heldout"], HELDOUT_FRAMES) if dataset.heldout else None
        self._calibration = (
            _mixed(banks["calibration"], CALIBRATION_FRAMES) if calibrate_on else None
        )

    def measure(self, population: Population) -> dict[str, float]:
        """Without clips to calibrate on, the learners must have been calibrated."""
        if self._calibration is not None:
            cast(SslLearner, population.every).calibrate(self._calibration)
        results = {}
        if self._heldout is not None:
            batches = np.array_split(self._heldout, max(len(self._heldout) // HELDOUT_BATCH, 1))
            keyed = ((batch, key) for key, batch in enumerate(batches))
            losses = list(population.deal(SslLearner.heldout_loss, keyed))
            results["heldout_loss"] = float(np.mean(losses))
        return results | self._probe(population) if self._probe_sides else results

    def _probe(self, population: Population) -> dict[str, float]:
        labels = sorted({str(clip.label) for side in self._probe_sides for clip in side.clips})
        train, test = (
            probes.Examples(
                np.nan_to_num(_clip_features(side, population)),
                np.searchsorted(labels, [str(clip.label) for clip in side.clips]),
            )
            for side in self._probe_sides
        )
        # The products are small, and idle BLAS threads would spin on the actors' cores.
        with threadpool_limits(1, "blas"):
            if self._config.probe == "sgd":
                hits = probes.sgd_hits(train, test, self._config.probe_iterations)
            else:
                hits = [probes.logistic_hits(train, test)]
            self.hits = hits[-1]
            results = {
                "probe_accuracy": float(self.hits.mean()),
                "probe_accuracy_best": float(max(each.mean() for each in hits)),
                "knn_accuracy": probes.knn_accuracy(train, test),
            }
            if self._config.keep_best:
                results[SCORE] = float(np.mean(probes.cross_validated(train) == train.labels))
        return results


def calibration_frames(clips: Sequence[Clip]) -> np.ndarray:
    order = _all_over(clips, CALIBRATION_FRAMES, CALIBRATION_CLIPS)
    return _mixed(fill_banks({"calibration": order})["calibration"], CALIBRATION_FRAMES)


def _all_over(clips: Sequence[Clip], frames: int, most_clips: int) -> Order:
    chosen = clips[:: -(-len(clips) // most_clips) or 1]
    return Order(chosen, -(-frames // max(len(chosen), 1)))


def _mixed(bank: FrameBank, frames: int) -> np.ndarray:
    """Up to `frames` of a bank's, in a fixed random order."""
    count = min(len(bank.frames), frames)
    whole_batches = count - count % HELDOUT_BATCH or count
    chosen = np.random.default_rng(0).permutation(len(bank.frames))[:whole_batches]
    return np.array(bank.frames[chosen])


def _clip_features(bank: FrameBank, population: Population) -> np.ndarray:
    """Each clip's mean over its frames."""
    starts = range(0, len(bank.frames), SHIPMENT_FRAMES)
    shipments = ((np.array(bank.frames[it : it + SHIPMENT_FRAMES]),) for it in starts)
    features = np.concatenate(list(population.deal(SslLearner.features, shipments)))
    return features.reshape(len(bank.clips), -1, features.shape[1]).mean(axis=1)
