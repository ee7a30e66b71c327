"""The trainer against Algorithm 1 written out slowly, with a whole model copied per candidate."""

import copy
from collections import deque

import numpy as np
import pytest
import torch
from lightly.loss import NTXentLoss

import aso_ray
from aso_ray.methods.base import update_keys
from aso_ray.methods.fifo import draw_batches
from aso_ray.store.archive import read_archive
from aso_ray.store.checkpoints import saved_states
from aso_ray.workloads.ssl.augment import Renderer, draw
from aso_ray.workloads.ssl.cpu.banded import banded_product
from aso_ray.workloads.ssl.models import build_backbone
from aso_ray.workloads.ssl.workload import SslWorkload
from tests.support import TINY_SSL, train, untimed_metrics

STEPS, SIZE, WIDTH, KAPPA_MAX, RATE = 8, 8, 3, 6, 0.002
SETTINGS = [f"max_samples={STEPS * SIZE}", f"method.window={WIDTH}", f"optim.rate={RATE}"]
SETTINGS += [f"method.kappa_max={KAPPA_MAX}"]


def literal_aso(config):
    torch.manual_seed(config.seed)
    model = config.loss.build(*build_backbone(config.model.name, 16), config.model)
    optimiser = torch.optim.SGD(model.parameters(), lr=RATE, momentum=0.9)
    criterion, renderer = (
        NTXentLoss(temperature=0.2),
        Renderer(16, torch.from_numpy, banded_product),
    )
    stream, buffer = SslWorkload(config).open_stream(), deque(maxlen=SIZE * KAPPA_MAX)
    window, history = list(range(1, WIDTH + 1)), []

    def loss(network, views):
        projections = network(views)
        return criterion(projections[0::2], projections[1::2])

    for step in range(STEPS):
        buffer.extend(stream.read(SIZE))
        population = {}
        for kappa, key in zip(window, update_keys(config.seed, step, 1, WIDTH), strict=True):
            held = len(buffer)
            [chosen] = draw_batches(*np.array([[held], [kappa], [key]]), SIZE, held, False)
            frames = torch.from_numpy(np.stack([buffer[index] for index in chosen]))
            views = renderer.render(frames, draw(config.augment, 2 * SIZE, 16, 20, key))
            candidate, stepper = copy.deepcopy((model, optimiser))
            stepper.zero_grad()
            loss(candidate, views).backward()
            stepper.step()
            score = loss(copy.deepcopy(candidate), views).item()
            population[kappa] = score, candidate, stepper
        winner = min(window, key=lambda kappa: population[kappa][0])
        history.append((winner, [population[kappa][0] for kappa in window]))
        _, model, optimiser = population[winner]
        lowest = min(max(winner - WIDTH // 2, 1), KAPPA_MAX - WIDTH + 1)
        window = list(range(lowest, lowest + WIDTH))
    stream.close()
    return model, history


def test_the_trainer_is_algorithm_1(tmp_path):
    train("demo", tmp_path, *SETTINGS)
    model, history = literal_aso(aso_ray.load_config("demo", TINY_SSL + SETTINGS).task)

    assert len({winner for winner, _ in history}) > 2
    for line, (winner, scores) in zip(untimed_metrics(tmp_path), history, strict=True):
        assert line["kappa/chosen"] == winner
        assert [line[f"candidates/loss_{n}"] for n in (1, 2, 3)] == pytest.approx(scores, abs=2e-3)
    saved, _ = read_archive(saved_states(tmp_path / "checkpoints")[-1])
    for name, value in model.state_dict().items():
        np.testing.assert_allclose(saved[f"learner/weights.{name}"], value, atol=1e-3, err_msg=name)


def test_a_window_of_one_rate_is_that_fixed_rate(tmp_path):
    """So neither the snapshot nor the scoring pass leaves a trace."""
    contest = train("demo", tmp_path / "a", "method.window=1", "method.kappa_max=1")
    chain = train("demo", tmp_path / "b", "method.name=sgd")
    assert contest["weights_sha256"] == chain["weights_sha256"]
