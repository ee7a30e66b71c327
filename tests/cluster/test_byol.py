import numpy as np
import torch
from lightly.loss import NegativeCosineSimilarity

from aso_ray.store.archive import read_archive
from aso_ray.store.checkpoints import saved_states
from tests.ssl.progress import UNRELATED_FRAMES, objective
from tests.support import train, untimed_metrics

BYOL = "loss.name=byol", *UNRELATED_FRAMES


def test_the_loss_is_lightlys_between_each_view_and_its_twin():
    predictions, targets = torch.randn(2, 12, 5, generator=torch.Generator().manual_seed(0))
    criterion = NegativeCosineSimilarity()
    both = criterion(predictions[0::2], targets[1::2]) + criterion(predictions[1::2], targets[0::2])
    ours = objective("loss.name=byol", "model.name=small_cnn").loss((predictions, targets))
    torch.testing.assert_close(ours, 2 + both)


def test_it_learns_and_its_teacher_follows_the_winners_alone(tmp_path):
    train("demo", tmp_path, *BYOL, "max_samples=296", "checkpoint.every_steps=1")
    before, after = (read_archive(path)[0] for path in saved_states(tmp_path / "checkpoints"))
    teacher, student = "learner/weights.teacher.0.0.weight", "learner/weights.backbone.0.weight"
    moved, expected = after[teacher] - before[teacher], 0.01 * (after[student] - before[teacher])
    assert np.abs(expected).max() > 1e-5
    np.testing.assert_allclose(moved, expected, atol=1e-7)
    lines = untimed_metrics(tmp_path)
    assert lines[-1]["train/loss"] < 0.7 * lines[0]["train/loss"]
    assert lines[-1]["train/embedding_spread"] > 0.5


def test_two_actors_give_the_bits_of_none(cluster, tmp_path):
    here = train("demo", tmp_path / "here", *BYOL, "max_samples=80")
    actors = "cluster.actors=2", f"cluster.address={cluster.address}"
    there = train("demo", tmp_path / "there", *BYOL, "max_samples=80", *actors)
    assert there["weights_sha256"] == here["weights_sha256"]
