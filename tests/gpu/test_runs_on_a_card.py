"""Actors, sweeps, resuming and failures, on one GPU."""

import os
import subprocess
import sys
import textwrap

import pytest
import torch

import aso_ray
from tests.cluster.faults import outcome
from tests.own_models import pairs, small, squared
from tests.runs.test_checkpoints import rewind
from tests.support import command, train

pytestmark = pytest.mark.gpu

RESNET = "model.name=resnet18", "augment.size=40", "checkpoint.every_steps=12", "checkpoint.keep=9"
LONG = "method.name=aso_long", "method.rest=4", "method.replicas=1"
RACED = "method.name=aso_long", "optim.rate=auto", "method.replicas=2"


@pytest.mark.parametrize(
    "method", [["method.name=aso"], LONG, [*LONG, "method.batches=2"], RACED], ids=str
)
def test_two_actors_on_one_card_give_the_bits_of_none(tmp_path, method):
    settings = *RESNET, *method, "evaluate.times=1"
    train("demo", tmp_path / "none", *settings)
    train("demo", tmp_path / "two", *settings, "cluster.actors=2", "cluster.gpus_per_actor=0.5")
    assert outcome(tmp_path / "two") == outcome(tmp_path / "none")


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="NCCL needs a card for each actor")
@pytest.mark.parametrize("method", [LONG, RACED], ids=str)
def test_two_actors_on_two_cards_give_the_bits_of_none(tmp_path, method):
    train("demo", tmp_path / "none", *RESNET, *method)
    train(
        "demo", tmp_path / "two", *RESNET, *method, "cluster.actors=2", "cluster.gpus_per_actor=1"
    )
    assert outcome(tmp_path / "two") == outcome(tmp_path / "none")


@pytest.mark.parametrize("method", [["method.name=aso"], LONG, RACED], ids=str)
def test_a_resumed_run_has_the_bits_of_an_undisturbed_one(tmp_path, method):
    train("demo", tmp_path, *RESNET, *method)
    whole = outcome(tmp_path)
    rewind(tmp_path, 1)
    aso_ray.resume(tmp_path)
    assert outcome(tmp_path) == whole


def test_a_run_moves_between_the_gpu_and_the_cpu(tmp_path):
    settings = ["method.name=sgd", "checkpoint.every_steps=4", "checkpoint.keep=9"]
    whole, moved = small(), small()
    aso_ray.fit(whole, squared, pairs(), tmp_path, settings)
    rewind(tmp_path, 1)
    settings.append("cluster.gpus_per_actor=0")
    aso_ray.fit(moved, squared, pairs(), tmp_path, settings, resume=True)
    torch.testing.assert_close(moved.state_dict(), whole.state_dict())


def test_each_run_of_a_sweep_has_a_fresh_process_and_one_card(tmp_path):
    code = """
        import os, pathlib, torch
        def task():
            def loss(model, batch):
                notes = f"{batch.device.type} {torch.cuda.device_count()}"
                pathlib.Path(__file__).with_name(f"{os.getpid()}.seen").write_text(notes)
                return model(batch).square().mean()
            return torch.nn.Linear(3, 1), loss, torch.randn(64, 3)
    """
    (tmp_path / "task.py").write_text(textwrap.dedent(code))
    axes = f"code.path={tmp_path / 'task.py'}", "seed=0,1"
    result = command("sweep", "custom", *axes, "--out", tmp_path / "sweep")
    assert result.returncode == 0, result.stderr
    assert [path.read_text() for path in tmp_path.glob("*.seen")] == ["cuda 1"] * 2


@pytest.mark.parametrize("actors", [0, 1])
def test_running_out_of_memory_says_what_to_change(tmp_path, actors):
    def loss(model, batch):
        return model(batch[0]).sum() + batch[0].new_empty(2**40).sum()

    model = small()
    with pytest.raises(aso_ray.RunError, match=r"GPU is out of memory. Lower batch_size"):
        aso_ray.fit(model, loss, pairs(), tmp_path, {"cluster.actors": actors})
    torch.testing.assert_close(model.state_dict(), small().state_dict(), rtol=0, atol=0)


def test_a_card_without_kernels_is_explained(tmp_path):
    """These switches make the driver pass over all of torch's kernels, as on a card too old."""
    unsuited = os.environ | {"CUDA_FORCE_PTX_JIT": "1", "CUDA_DISABLE_PTX_JIT": "1"}
    result = command("run", "demo", "evaluate.times=0", "--out", tmp_path, env=unsuited)
    assert (result.returncode, "Traceback" in result.stderr) == (2, False), result.stderr
    assert "cannot use this machine's GPU" in result.stderr


def test_check_tries_the_card():
    result = command("check")
    assert result.returncode == 0, result.stdout + result.stderr
    assert torch.cuda.get_device_name() in result.stdout and "GPU each" in result.stdout


def nccl_ranks(folder, size):
    """What each rank prints. All are on the first card."""
    code = f"""
        import sys, numpy, torch
        from aso_ray.cluster.broadcast import broadcast, join_group
        join_group({str(folder / "store")!r}, "127.0.0.1", int(sys.argv[1]), {size}, True, 60)
        state = [torch.arange(3, device="cuda"), numpy.ones(())]
        broadcast(state, 0)
        print(torch.distributed.get_backend(), [part.tolist() for part in state])
    """
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    ranks = [
        subprocess.Popen([sys.executable, "-c", textwrap.dedent(code), str(rank)], **options)
        for rank in range(size)
    ]
    return [rank.communicate(timeout=120)[0] for rank in ranks]


def test_nccl_starts(tmp_path):
    assert "nccl [[0, 1, 2], 1.0]" in nccl_ranks(tmp_path, 1)[0]


def test_nccls_refusal_comes_at_the_start_and_keeps_its_text(tmp_path):
    for output in nccl_ranks(tmp_path, 2):
        assert "ReplicaLost: the actors could not reach each other: NCCL" in output
        assert "Duplicate GPU" in output
