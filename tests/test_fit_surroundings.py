"""A user's model and process are left as they were given, but for the training."""

import copy
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import aso_ray
from aso_ray import InputError, RunError
from aso_ray.workloads.custom import tensors
from tests import own_models
from tests.own_models import EXACT, outcome, pairs, plain_loop, small, squared
from tests.runs.test_checkpoints import rewind
from tests.support import numbered_frames, train, write_video

SGD = {"method.name": "sgd", "cluster.gpus_per_actor": 0}
# Each step is tried and scored, and its batch is that of `sgd`.
LONE_CANDIDATE = SGD | {"method.name": "aso", "method.window": 1, "method.kappa_max": 1}


@pytest.mark.parametrize("method", [SGD, LONE_CANDIDATE], ids=["steps", "contests"])
@pytest.mark.parametrize("name", EXACT)
def test_an_unusual_model_ends_as_in_a_plain_loop(tmp_path, name, method):
    (model, loss), plain = EXACT[name](), EXACT[name]()
    aso_ray.fit(model, loss, pairs(), tmp_path, method | {"optim.weight_decay": 0.5})
    plain_loop(*plain, pairs(), decay=0.5)
    assert [m.training for m in model.modules()] == [m.training for m in plain[0].modules()]
    torch.testing.assert_close(outcome(model, loss), outcome(*plain))


def test_tensors_outside_the_state_dict_are_resumed(tmp_path):
    def fitted(**options):
        task = own_models.together(own_models.teacher("closure"), own_models.assigned_state())
        settings = {"method.name": "aso", "checkpoint.every_steps": 3, "checkpoint.keep": 9}
        aso_ray.fit(*task, pairs(), tmp_path, settings, **options)
        return outcome(*task)

    whole = fitted()
    rewind(tmp_path, 1)
    torch.testing.assert_close(fitted(resume=True), whole, rtol=0, atol=0)


def test_a_change_that_cannot_be_undone_is_refused(tmp_path, monkeypatch):
    def growing(model, batch):
        model.queue = torch.cat([model.queue, batch[1]])
        return squared(model, batch)

    model = small()
    model.register_buffer("queue", torch.zeros(0, 1))
    with pytest.raises(InputError, match=r"model.queue must stay a tensor of shape \(0, 1\)"):
        aso_ray.fit(model, growing, pairs(), tmp_path, SGD)
    assert model.queue.shape == (0, 1)

    def filling(model, batch):
        model.queue = batch[1]
        return squared(model, batch)

    model.queue = None
    with pytest.raises(InputError, match="the buffer queue is None at first"):
        aso_ray.fit(model, filling, pairs(), tmp_path, SGD)

    monkeypatch.setattr(tensors, "MOST_BYTES", 8)
    bank = torch.zeros(3)
    with pytest.raises(InputError, match=r"loss.bank changes.*make it a buffer"):
        aso_ray.fit(small(), lambda *a: squared(*a) + bank.add_(1)[0], pairs(), tmp_path, SGD)


def test_a_lazy_module_is_explained(tmp_path):
    with pytest.raises(InputError, match="call the model on a batch first"):
        aso_ray.fit(nn.LazyLinear(1), squared, pairs(), tmp_path)


def test_a_float64_model_and_its_samples_keep_their_bits(tmp_path):
    def loss(model, batch):
        return squared(model, (batch[0] - 1.7e9, batch[1]))

    samples = [(x + 1.7e9, y) for x, y in pairs(dtype=torch.float64)]
    model, plain = small().double(), small().double()
    aso_ray.fit(model, loss, samples, tmp_path, SGD)
    plain_loop(plain, loss, samples)
    torch.testing.assert_close(model.state_dict(), plain.state_dict(), rtol=0, atol=1e-12)


def test_samples_that_float32_rounds_are_reported_once(tmp_path, caplog):
    samples = [(*pair, 1.7e9 + second) for second, pair in enumerate(pairs())]
    aso_ray.fit(small(), squared, samples, tmp_path, SGD)
    assert caplog.text.count("model.double()") == 1


def test_a_bf16_model_is_trained_in_float32_and_stays_bf16(tmp_path):
    model = small(nn.BatchNorm1d(4)).bfloat16()
    plain = copy.deepcopy(model).float()
    aso_ray.fit(model, squared, pairs(), tmp_path, SGD)
    plain_loop(plain, squared, pairs())
    torch.testing.assert_close(model.state_dict(), plain.bfloat16().state_dict())


@pytest.mark.parametrize(
    "source",
    [
        lambda samples: DataLoader(samples, 100),
        lambda samples: iter(DataLoader(samples, 7)),
        lambda samples: DataLoader(samples, batch_size=None),
    ],
)
def test_a_data_loaders_samples_are_used(tmp_path, source):
    model, plain = small(), small()
    summary = aso_ray.fit(model, squared, source(pairs()), tmp_path, SGD)
    plain_loop(plain, squared, pairs())
    assert (summary["samples"], summary["steps"]) == (320, 10)
    torch.testing.assert_close(model.state_dict(), plain.state_dict())


def process_state():
    generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()
    cudnn = torch.backends.cudnn
    flags = torch.get_num_threads(), cudnn.benchmark, cudnn.deterministic
    return *generators, random.getstate(), *flags


def test_the_callers_generators_and_settings_are_kept(tmp_path, request):
    threads = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(threads))
    task, samples = own_models.noisy(), pairs()
    torch.set_num_threads(3)
    fit = aso_ray.fit  # imported now, since importing rich draws once from `random`
    before = process_state()
    fit(*task, samples, tmp_path / "fit", {"cluster.threads": 1})
    assert process_state() == before
    train("demo", tmp_path / "run", "max_samples=32", "evaluate.times=1")
    aso_ray.probe(tmp_path / "run")
    video = write_video(tmp_path / "clip.mp4", numbered_frames(3))
    aso_ray.embed(tmp_path / "run", video, tmp_path / "features.csv")
    aso_ray.export(tmp_path / "run", tmp_path / "backbone.pt")
    assert process_state() == before


def test_samples_that_draw_from_torchs_generator_do_not_repeat(tmp_path):
    drawn = []

    def samples():
        for _ in range(96):
            drawn.append(torch.randn(3))
            yield drawn[-1], torch.zeros(1)

    model = small(nn.Dropout(0.2))
    state = torch.get_rng_state()
    aso_ray.fit(model, squared, samples(), tmp_path, SGD)
    torch.set_rng_state(state)
    assert all(torch.equal(each, torch.randn(3)) for each in drawn)


@pytest.mark.parametrize(("good_steps", "kept_steps"), [(2, 0), (7, 6)])
def test_after_a_failure_the_model_has_its_last_good_weights(tmp_path, good_steps, kept_steps):
    samples = pairs()
    samples[32 * good_steps :] = [(x, y * torch.nan) for x, y in pairs(32 * 25)]

    def failing(model, batch):
        if batch[1].isnan().any():
            model[0].weight.data.fill_(torch.nan)
            raise FloatingPointError
        return squared(model, batch)

    model, plain = small(), small()
    with pytest.raises(FloatingPointError):
        aso_ray.fit(model, failing, samples, tmp_path, SGD | {"checkpoint.every_steps": 3})
    plain_loop(plain, squared, samples[: 32 * kept_steps])
    torch.testing.assert_close(model.state_dict(), plain.state_dict())


def test_a_run_that_diverges_leaves_the_model_as_it_came(tmp_path):
    model = small()
    with pytest.raises(RunError):
        aso_ray.fit(model, squared, pairs(3200), tmp_path, SGD | {"optim.rate": 100})
    torch.testing.assert_close(model.state_dict(), small().state_dict(), rtol=0, atol=0)


def test_a_refused_folder_does_not_lend_its_weights(tmp_path):
    aso_ray.fit(small(), squared, pairs(), tmp_path, SGD)
    model = small()
    with pytest.raises(InputError, match="already holds a run"):
        aso_ray.fit(model, squared, pairs(), tmp_path, SGD)
    torch.testing.assert_close(model.state_dict(), small().state_dict(), rtol=0, atol=0)


@pytest.mark.skipif(torch.cuda.is_available(), reason="torch can use this machine's GPU")
def test_a_gpu_that_torch_cannot_use_is_explained(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(InputError, match=r"cannot use this machine's GPU.*gpus_per_actor=0"):
        aso_ray.fit(small(), squared, pairs(), tmp_path)
    assert aso_ray.fit(small(), squared, pairs(), tmp_path, SGD)["steps"] == 10
