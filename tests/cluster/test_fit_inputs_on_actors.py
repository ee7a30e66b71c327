"""Collated samples, held-out figures and a loss's dict, on actors."""

import pytest

import aso_ray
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
