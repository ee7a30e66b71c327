"""`fit` on actors."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch

import aso_ray
from aso_ray.cluster import actors
from aso_ray.cluster.layout import ClusterConfig, Layout
from aso_ray.cluster.startup import connect
from aso_ray.core.learner import LearnerSetup
from aso_ray.core.plan import Chain, Contest, Updates
from aso_ray.core.population import ReplicaLost
from aso_ray.core.rules import Rule
from aso_ray.store.metrics import read_metrics
from aso_ray.workloads.custom.workload import CustomWorkload, Task
from tests import own_models
from tests.own_models import EXACT, outcome, pairs
from tests.ssl.progress import UNRELATED_FRAMES
from tests.support import command, train, untimed, write_table

CPU = {"cluster.threads": 1, "cluster.gpus_per_actor": 0}
CONTESTS = CPU | {"method.rest": 4}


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


@pytest.mark.parametrize("replicas", [None, 3])
def test_actors_share_the_steps_and_the_config_repeats_them_without_any(
    cluster, tmp_path, replicas
):
    def fitted(name, settings):
        task = own_models.together(own_models.noisy(), *(each() for each in EXACT.values()))
        summary = aso_ray.fit(*task, pairs(2400), tmp_path / name, CPU | settings)
        return summary["replicas"], summary["weights_sha256"]

    placement = {"cluster.actors": 2, "cluster.address": cluster.address}
    count, weights = fitted("there", placement | {"method.replicas": replicas})
    saved = aso_ray.load_config(tmp_path / "there/config.yaml").training.method.replicas
    assert count == saved == (replicas or 2)
    assert fitted("here", {"method.replicas": saved}) == (count, weights)
    assert fitted("alone", {})[1] != weights
    lines = read_metrics(tmp_path / "there/metrics.jsonl")
    assert all(line[f"time/busy_actor_{n}"] > 0 for line in lines for n in (1, 2))


def test_replicas_that_computed_other_bits_start_a_contest_alike(cluster):
    def loss(model, batch):
        outputs = model(batch[0])
        if len(outputs) == 8:  # in the chain
            outputs = outputs + torch.distributed.get_rank()
        return (outputs - batch[1]).square().mean()

    config = aso_ray.load_config("custom").task
    workload = CustomWorkload(config, task=Task(own_models.small(), loss, pairs()))
    samples, slots, keys = workload.open_stream().read(8), np.arange(8), np.zeros(2, int)
    chain = Chain(slots, Updates.plain(slots[None], keys[:1]), np.array([8]), np.array([1]))
    twins = Contest(slots, Updates.plain(np.stack([slots[:4]] * 2), keys), np.array([1, 1]))
    with connect(cluster.address), closing(actors.ActorPopulation(ClusterConfig())) as population:
        setup = LearnerSetup(Rule(0.1), 8)
        population.start(Layout(2, 1, 0), workload.learner_factory(), setup, False)
        population.follow(samples, chain)()
        first, second = population.attempt(samples, twins).losses
    assert 0 < first == second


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


def test_a_users_own_objective_travels_to_actors_that_lack_its_file(cluster, tmp_path):
    """With one view of each frame, and a head of its own."""
    (tmp_path / "own.py").write_text(
        """
from typing import Literal
from torch import nn
from aso_ray.workloads.ssl.augment import draw
from aso_ray.workloads.ssl.config import OBJECTIVES, ObjectiveConfig
from aso_ray.workloads.ssl.objectives.base import Objective

class MeanColour(Objective):
    def __init__(self, backbone, features, model, config):
        super().__init__(backbone, features, model, config)
        self.head = nn.Linear(features, 3)

    def views(self, augment, frames, size, key):
        return draw(augment, frames, *size, key)

    def forward(self, views):
        return self.head(self.backbone(views)) - views.mean(dim=(2, 3))

    def loss(self, misses):
        return self.config.weight * misses.square().mean()

@OBJECTIVES.register
class MeanColourConfig(ObjectiveConfig):
    name: Literal["mean_colour"]
    weight: float = 1

    def build(self, backbone, features, model):
        return MeanColour(backbone, features, model, self)
"""
    )
    own = f"plugin_path={tmp_path}/own.py", "loss.name=mean_colour", "loss.weight=0.5"
    own += ("evaluate.times=1", "max_samples=160", *UNRELATED_FRAMES)
    here = train("demo", tmp_path / "here", *own)
    assert here["heldout_loss"] < 0.7 * here["untrained_heldout_loss"]
    actors = "cluster.actors=2", f"cluster.address={cluster.address}"
    assert untimed(train("demo", tmp_path / "there", *own, *actors)) == untimed(here)
    assert command("export", tmp_path / "there", "--out", tmp_path / "own.pt").returncode == 0


def test_a_tabular_model_from_a_users_file_gives_the_same_bits_on_actors(cluster, tmp_path):
    plugin = Path(__file__).parents[2] / "examples" / "own_table_model.py"
    own = f"data.path={write_table(tmp_path / 'table.csv', 240)}", f"plugin_path={plugin}"
    own += ("model.name=bag", "method.name=aso", "batch_size=4", "optim.rate=0.05")
    here = train("table", tmp_path / "here", *own)
    assert here["errors"] < 0.7 * here["majority_errors"]
    actors = "cluster.actors=2", f"cluster.address={cluster.address}"
    assert untimed(train("table", tmp_path / "there", *own, *actors)) == untimed(here)
