"""`fit` on actors."""

import os

import numpy as np
import pytest
import torch

import aso_ray
from aso_ray.cluster import actors
from aso_ray.cluster.layout import ClusterConfig
from aso_ray.population import ReplicaLost
from tests import own_models
from tests.own_models import EXACT, outcome, pairs

CONTESTS = {"method.rest": 4, "cluster.threads": 1, "cluster.gpus_per_actor": 0}


def test_unusual_models_end_the_same_on_two_actors_as_on_none(cluster, tmp_path):
    def fitted(name, placement):
        task = own_models.together(own_models.noisy(), *(each() for each in EXACT.values()))
        settings = CONTESTS | {"method.batches": 2, "optim.rate": 0.003} | placement
        aso_ray.fit(*task, pairs(960), tmp_path / name, settings)
        task[0][0].eval()
        np.random.seed(0)
        return outcome(*task)

    there = fitted("there", {"cluster.actors": 2, "cluster.address": cluster.address})
    torch.testing.assert_close(there, fitted("here", {}), rtol=0, atol=0)


def test_replicas_that_compute_other_bits_start_each_contest_alike(cluster, tmp_path):
    def loss(model, batch):
        with (tmp_path / f"{os.getpid()}.log").open("a") as log:
            print(model.weight.sum().item(), file=log)
        return (model(batch[0]) - batch[1]).square().mean() * (1 + os.getpid() % 997 / 997)

    placement = {"cluster.actors": 2, "cluster.address": cluster.address}
    aso_ray.fit(torch.nn.Linear(3, 1), loss, pairs(960), tmp_path / "run", CONTESTS | placement)
    first, second = (path.read_text().split() for path in tmp_path.glob("*.log"))
    # An actor that tries two candidates comes back to the contest's start.
    starts = {
        weights
        for log in (first, second)
        for weights, later in zip(log, log[2:], strict=False)
        if weights == later
    }
    assert len(starts) > 1 and starts <= set(first) & set(second)


def test_all_of_a_steps_answers_share_one_deadline(monkeypatch):
    now = 0

    def wait(calls, timeout):
        """Each answer takes 4 s."""
        nonlocal now
        now += min(timeout, 4)
        return (calls[:1], calls[1:]) if timeout >= 4 else ([], calls)

    monkeypatch.setattr(actors, "time", type("Clock", (), {"monotonic": lambda: now}))
    monkeypatch.setattr(actors.ray, "wait", wait)
    monkeypatch.setattr(actors.ray, "get", str.upper)
    population = actors.ActorPopulation(ClusterConfig(hang_seconds=10))
    assert population._gather(["a", "b"]) == ["A", "B"]
    with pytest.raises(ReplicaLost, match="no answer in 10 s"):
        population._gather(["c", "d", "e"])
    assert now == 8 + 10
