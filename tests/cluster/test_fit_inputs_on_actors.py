"""Collated samples, held-out figures and a loss's dict, on actors."""

import pytest
import torch

import aso_ray
from aso_ray.store.checkpoints import saved_samples
from tests.own_models import pairs, small, squared
from tests.support import untimed_metrics
from tests.test_fit_inputs import CPU, Reader, accuracy, noisily_packed, sequences, with_parts


@pytest.mark.parametrize("method", [{"method.name": "aso"}, {"method.batches": 2}])
def test_sequences_and_figures_are_the_same_on_two_actors(cluster, tmp_path, method):
    def fitted(name, placement):
        summary = aso_ray.fit(
            *(Reader(), with_parts, [*sequences()], tmp_path / name, CPU | method | placement),
            heldout=sequences(21, seed=1),
            metrics={"accuracy": accuracy},
            collate=noisily_packed,
        )
        assert summary["heldout_loss"] < summary["untrained_heldout_loss"]
        return summary["weights_sha256"], untimed_metrics(tmp_path / name)

    actors = {"cluster.actors": 2, "cluster.address": cluster.address}
    assert fitted("there", actors) == fitted("here", {})


def test_an_evaluation_that_fails_on_every_actor_still_saves_the_run(cluster, tmp_path):
    def failing(model, batch):
        if not torch.equal(model[0].weight, first):
            raise ArithmeticError("no such figure")
        return 0.0

    first = small()[0].weight.detach()
    settings = CPU | {"cluster.actors": 2, "cluster.address": cluster.address, "batch_size": 4}
    with pytest.raises(ArithmeticError) as raised:
        aso_ray.fit(
            *(small(), squared, pairs(), tmp_path, settings),
            heldout=pairs(),
            metrics={"failing": failing},
        )
    assert saved_samples(tmp_path / "checkpoints") > 0
    assert "samples are saved" in raised.value.__notes__[-1]
