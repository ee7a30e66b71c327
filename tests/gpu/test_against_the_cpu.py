"""Each workload computes on a GPU what it does on the CPU."""

import csv

import numpy as np
import pyarrow.parquet
import pytest
import torch

import aso_ray
from aso_ray.training.saved import SavedRun
from aso_ray.workloads.ssl import augment
from aso_ray.workloads.ssl.config import AugmentConfig
from tests import own_models
from tests.own_models import EXACT, outcome, pairs, plain_loop, small, squared
from tests.pretrained import CNN, VIT, adapting, published
from tests.ssl.progress import UNRELATED_FRAMES, losses_before_and_after
from tests.support import train, untimed_metrics, write_table, write_video

pytestmark = pytest.mark.gpu

CPU, GPU = "cluster.gpus_per_actor=0", "cluster.gpus_per_actor=1"


def weights(run):
    state = SavedRun(run, "ssl").checkpoint.parts["learner"]
    names = [name for name in state if name.endswith((".weight", ".bias"))]
    return np.concatenate([state[name].ravel() for name in sorted(names)])


def distance(ours, exact):
    return np.linalg.norm(ours - exact) / np.linalg.norm(exact)


def gpu_allocations():
    return torch.cuda.memory_stats().get("allocation.all.allocated", 0)


def test_views():
    frames = torch.randint(256, (5, 36, 50, 3), generator=torch.Generator().manual_seed(0)).byte()
    draws = augment.draw(AugmentConfig(blur=0.5), 10, 36, 50, key=0)
    exact = augment.Renderer(24, torch.from_numpy).render(frames, draws)
    renderer = augment.Renderer(24, lambda array: torch.from_numpy(array).cuda())
    assert distance(renderer.render(frames.cuda(), draws).cpu().numpy(), exact.numpy()) < 1e-5


@pytest.mark.usefixtures("without_tf32")
@pytest.mark.parametrize("loss", ["simclr", "barlow_twins", "byol"])
@pytest.mark.parametrize(
    ("model", "method"),
    [("small_cnn", "aso"), ("small_cnn", "mag"), ("small_cnn", "aso_long"), ("resnet18", "sgd")],
)
def test_video_steps_in_float32(tmp_path, model, method, loss):
    settings = [f"model.name={model}", f"method.name={method}", f"loss.name={loss}"]
    settings += [*UNRELATED_FRAMES, "augment.size=40", "batch_size=16", "max_samples=64"]
    for name, device, rate in ("start", CPU, 1e-30), ("cpu", CPU, 1e-5), ("gpu", GPU, 1e-5):
        train("demo", tmp_path / name, *settings, device, f"optim.rate={rate}", "precision=float32")
    start, cpu, gpu = (weights(tmp_path / name) for name in ("start", "cpu", "gpu"))
    assert distance(gpu - start, cpu - start) < 0.05
    for ours, exact in zip(*(untimed_metrics(tmp_path / n) for n in ("gpu", "cpu")), strict=True):
        assert ours.pop("kappa_counts") == exact.pop("kappa_counts")
        assert ours == pytest.approx(exact, rel=1e-2)


@pytest.mark.parametrize("loss", ["simclr", "barlow_twins"])
@pytest.mark.parametrize("method", ["aso", "aso_long"])
def test_video_learns_in_bf16_by_default(tmp_path, method, loss):
    settings = *UNRELATED_FRAMES, f"method.name={method}", f"loss.name={loss}", GPU
    default = train("demo", tmp_path / "default", *settings)
    before, after = losses_before_and_after(tmp_path / "default")
    assert after < 0.995 * before
    for precision in "bf16", "float32":
        other = train("demo", tmp_path / precision, *settings, f"precision={precision}")
        assert (other["weights_sha256"] == default["weights_sha256"]) == (precision == "bf16")


def test_races_find_about_the_rate_that_they_find_on_the_cpu(tmp_path):
    settings = "method.name=aso_long", "optim.rate=auto", "evaluate.times=1"
    cpu, gpu = (train("demo", tmp_path / device, *settings, device) for device in (CPU, GPU))
    assert 1 / 4 < gpu["rate"] / cpu["rate"] < 4
    assert gpu["heldout_loss"] < gpu["untrained_heldout_loss"] - 0.3
    assert gpu["heldout_loss"] == pytest.approx(cpu["heldout_loss"], rel=0.1)


@pytest.mark.parametrize(
    ("model", "loss"),
    [(CNN, []), (VIT, []), (CNN, ["loss.name=distil", f"loss.teacher={VIT}"])],
    ids=str,
)
def test_a_pretrained_model_adapts_as_on_the_cpu(tmp_path, model, loss):
    published(VIT)
    settings = adapting(model, *loss, "data.generated=2", "evaluate.times=1")
    cpu, gpu = (train("video", tmp_path / device, *settings, device) for device in (CPU, GPU))
    assert gpu["untrained_heldout_loss"] == pytest.approx(cpu["untrained_heldout_loss"], rel=0.03)
    assert gpu["last_loss"] < gpu["first_loss"]
    assert gpu["last_loss"] == pytest.approx(cpu["last_loss"], rel=0.25)


@pytest.mark.usefixtures("without_tf32")
def test_export_embed_and_probe(tmp_path, monkeypatch):
    run = tmp_path / "run"
    train("demo", run, GPU, "data.generated=4", "max_samples=400", "evaluate.times=1")
    noise = np.random.default_rng(0).integers(256, size=(12, 32, 48, 3), dtype=np.uint8)
    video = write_video(tmp_path / "clip.mp4", noise)

    def results(name):
        aso_ray.export(run, tmp_path / f"{name}.pt")
        aso_ray.embed(run, video, tmp_path / f"{name}.parquet")
        features = pyarrow.parquet.read_table(tmp_path / f"{name}.parquet")["features"]
        return (
            torch.load(tmp_path / f"{name}.pt"),
            np.stack(features.to_pylist()),
            aso_ray.probe(run),
        )

    before = gpu_allocations()
    gpu = results("gpu")
    assert gpu_allocations() > before
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    cpu = results("cpu")
    torch.testing.assert_close(gpu[0], cpu[0], rtol=1e-3, atol=1e-4)
    assert distance(gpu[1], cpu[1]) < 0.03
    assert gpu[2]["heldout_loss"] == pytest.approx(cpu[2]["heldout_loss"], rel=0.01)
    assert gpu[2]["knn_accuracy"] == pytest.approx(cpu[2]["knn_accuracy"], abs=0.15)


@pytest.mark.parametrize("extra", ["model.attention_heads=0", "model.attention_heads=2"])
def test_set_resnet(tmp_path, extra):
    table = write_table(tmp_path / "rows.csv", 150)
    settings = f"data.path={table}", "model.name=set_resnet", "optim.rate=0.003", extra

    def predictions(name, device):
        before = gpu_allocations()
        train("table", tmp_path / name, *settings, device)
        trained = gpu_allocations()
        aso_ray.predict(tmp_path / name, table, tmp_path / f"{name}.csv")
        assert (trained > before) == (gpu_allocations() > trained) == (device == GPU)
        with (tmp_path / f"{name}.csv").open() as file:
            return np.array([float(row["probability"]) for row in csv.DictReader(file)])

    cpu = predictions("cpu", CPU)
    assert cpu.std() > 0.02
    np.testing.assert_allclose(predictions("gpu", GPU), cpu, atol=5e-3)


@pytest.mark.usefixtures("without_tf32")
@pytest.mark.parametrize("name", EXACT)
def test_a_users_model_ends_as_in_a_plain_loop_on_the_cpu(tmp_path, name):
    task, plain = EXACT[name](), EXACT[name]()
    contests = ["method.name=aso", "method.window=1", "method.kappa_max=1"]
    aso_ray.fit(*task, pairs(), tmp_path, [*contests, GPU])
    plain_loop(*plain, pairs())
    torch.testing.assert_close(outcome(*task), outcome(*plain), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("precision", "dtype"), [("null", torch.float32), ("bf16", torch.bfloat16)]
)
def test_a_users_model_gets_bf16_only_if_asked(tmp_path, precision, dtype):
    model, seen = small(), set()
    model.register_forward_hook(lambda _, __, out: seen.add((out.device.type, out.dtype)))
    aso_ray.fit(model, squared, pairs(), tmp_path, [f"precision={precision}"])
    assert seen == {("cuda", dtype)}


@pytest.mark.parametrize("device", [CPU, GPU])
def test_a_model_on_the_gpu_stays_there_and_its_generator_is_kept(tmp_path, device):
    model, loss = own_models.noisy()
    before, state = model.cuda()[0].weight.clone(), torch.cuda.get_rng_state()
    aso_ray.fit(model, loss, pairs(), tmp_path, [device])
    assert torch.equal(torch.cuda.get_rng_state(), state)
    assert model[0].weight.is_cuda and not torch.equal(model[0].weight, before)
