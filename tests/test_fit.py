import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import aso_ray
from aso_ray import InputError
from tests.runs.test_checkpoints import rewind
from tests.support import train

EXAMPLE = Path(__file__).parents[1] / "examples" / "own_model.py"


def samples(count=320, seed=0):
    for x in np.random.default_rng(seed).normal(size=(count, 3)):
        yield {"x": x, "extra": (int(x[0] > 0), [1.0, 2.0])}


def loss(model, batch):
    return nn.functional.cross_entropy(model(batch["x"]), batch["extra"][0])


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 16), nn.BatchNorm1d(16), nn.Dropout(0.1), nn.Linear(16, 2))


def test_sgd_equals_a_plain_torch_loop(tmp_path):
    model = nn.Linear(3, 2)
    plain = copy.deepcopy(model)
    aso_ray.fit(model, loss, samples(), tmp_path, {"method.name": "sgd", "optim.rate": 0.1})
    optimiser = torch.optim.SGD(plain.parameters(), lr=0.1, momentum=0.9)
    for batch in torch.utils.data.DataLoader(list(samples()), 32):
        optimiser.zero_grad()
        loss(plain, batch | {"x": batch["x"].float()}).backward()
        optimiser.step()
    torch.testing.assert_close(model.state_dict(), plain.state_dict())


def test_a_generator_resumes_exactly_and_other_samples_are_refused(tmp_path):
    settings = {"method.name": "aso", "checkpoint.every_steps": 3, "checkpoint.keep": 9}
    summary = aso_ray.fit(network(), loss, samples(), tmp_path, settings)
    rewind(tmp_path, 1)
    with pytest.raises(InputError, match="not those that the run read"):
        aso_ray.fit(network(), loss, samples(seed=1), tmp_path, settings, resume=True)
    resumed = aso_ray.fit(network(), loss, samples(), tmp_path, settings, resume=True)
    assert resumed["weights_sha256"] == summary["weights_sha256"]


@pytest.mark.parametrize(
    ("bad", "message"),
    [([], "no samples"), (["text"], "not str"), ([np.zeros(3), np.zeros(4)], "sample 2 has")],
)
def test_samples_that_cannot_be_batched_are_named(tmp_path, bad, message):
    with pytest.raises(InputError, match=message):
        aso_ray.fit(network(), loss, bad, tmp_path)


def test_running_out_of_device_memory_says_what_to_change(tmp_path):
    def exhausting(model, batch):
        raise torch.OutOfMemoryError("CUDA out of memory")

    with pytest.raises(aso_ray.RunError, match=r"GPU is out of memory. Lower batch_size"):
        aso_ray.fit(network(), exhausting, samples(), tmp_path)


def test_a_config_names_a_file_and_runs_it_on_an_actor(tmp_path):
    settings = f"code.path={EXAMPLE}", "method.name=aso", "max_samples=320"
    here = train("custom", tmp_path / "a", *settings)
    there = train("custom", tmp_path / "b", *settings, "cluster.actors=1")
    assert here["weights_sha256"] == there["weights_sha256"]
