"""`optim.rate=auto`, the average of the weights, and replicas, through `fit`."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import aso_ray
from aso_ray.core.plan import NO_SLOT, Chain, Contest
from aso_ray.methods.aso_long import AsoLongConfig
from aso_ray.methods.base import MethodSetup
from aso_ray.methods.race import RateRaces, higher_lead
from aso_ray.store.metrics import read_metrics
from aso_ray.workloads.torch_learner import TorchLearner
from tests.runs.test_checkpoints import rewind
from tests.support import train, untimed, untimed_metrics

NOISE = 0.3


def waves(count=6000, seed=0):
    """No model has a squared error below NOISE²."""
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(count, 3))
    targets = np.sin(2 * inputs[:, :1]) + inputs[:, 1:2] + rng.normal(0, NOISE, (count, 1))
    return np.hstack([inputs, targets]).astype(np.float32)


def network(norm=False):
    torch.manual_seed(0)
    middle = nn.BatchNorm1d(32) if norm else nn.Identity()
    return nn.Sequential(nn.Linear(3, 32), middle, nn.ReLU(), nn.Linear(32, 1))


def squared(model, batch):
    return (model(batch[:, :3]) - batch[:, 3:]).square().mean()


def error(model):
    return squared(model.eval(), torch.from_numpy(waves(2000, seed=1))).item()


def fitted(out, settings=(), loss=squared, samples=None, model=None, **options):
    model = model or network()
    samples = waves() if samples is None else samples
    settings = {"cluster.threads": 1} | dict(settings)
    return model, aso_ray.fit(model, loss, samples, out, settings, **options)


@pytest.mark.parametrize("rule", ["adamw", "sgd"])
@pytest.mark.parametrize(("unit", "shift"), [(1, 0), (1e-3, 0), (1e3, -1e4)])
def test_it_finds_a_good_rate_whatever_the_losss_unit_and_sign(tmp_path, rule, unit, shift):
    def loss(model, batch):
        return unit * squared(model, batch) + shift

    model, summary = fitted(tmp_path, {"optim.name": rule}, loss)
    assert error(model) < 1.6 * NOISE**2
    assert summary["last_loss"] - shift < 0.2 * (summary["first_loss"] - shift)
    lines = read_metrics(tmp_path / "metrics.jsonl")
    assert 0.015 < summary["rate"] * (unit if rule == "sgd" else 1) < 0.15
    assert len({line["optim/rate"] for line in lines}) > 5
    assert 5 < sum("race/higher_rate_loss" in line for line in lines) < 14


def test_the_rate_comes_down_for_a_model_that_needs_it_low(tmp_path):
    samples = waves() * np.float32([1000, 1000, 1000, 1])
    model = nn.Linear(3, 1)
    model.weight.data = torch.tensor([[0, 1e-3, 0]])
    _, summary = fitted(tmp_path, samples=samples, model=model)
    assert summary["rate"] < read_metrics(tmp_path / "metrics.jsonl")[0]["optim/rate"] / 2


def test_a_race_in_which_all_diverge_lowers_the_rate():
    races = RateRaces()
    races.observe(np.full((2, 4), np.nan), 16)
    assert (races.gain, races.lives) == (0.25, 0)
    assert higher_lead(np.arange(4.0), np.array([0, 0, 0, np.inf])) == -1
    assert higher_lead(np.arange(4.0), np.arange(4.0) - 1) == 1


@pytest.mark.parametrize("damage", [50, np.nan])
def test_it_goes_back_after_a_step_that_ruins_the_weights(tmp_path, monkeypatch, damage):
    descend, steps = TorchLearner._descend, iter(range(10**6))

    def ruinous(learner):
        descend(learner)
        if next(steps) == 300:
            learner.weights += damage

    monkeypatch.setattr(TorchLearner, "_descend", ruinous)
    model, _ = fitted(tmp_path)
    assert error(model) < 1.6 * NOISE**2
    lines = read_metrics(tmp_path / "metrics.jsonl")
    assert max(line.get("train/loss", 0) for line in lines[-100:]) < 1


def test_wild_and_missing_samples_are_not_blamed_on_the_rate(tmp_path):
    samples = waves()
    samples[[2000, 4000], 3], samples[3000, 0] = (1e8, np.nan), 1e6
    model, summary = fitted(tmp_path / "wild", samples=samples)
    assert error(model) < 1.7 * NOISE**2
    assert summary["rate"] > fitted(tmp_path / "clean")[1]["rate"] / 4


@pytest.mark.parametrize("method", ["aso_long", "reservoir", "shuffled"])
def test_the_average_beats_the_last_weights(tmp_path, method):
    settings = {"method.name": method, "optim.name": "adamw", "optim.rate": 0.1}
    last, _ = fitted(tmp_path / "last", settings)
    mean, _ = fitted(tmp_path / "mean", settings | {"optim.average": True})
    assert error(mean) < 0.9 * error(last)


def test_the_average_has_statistics_of_its_own(tmp_path):
    settings = {"optim.name": "adamw", "optim.rate": 0.3, "optim.average": True}
    heldout = waves(2000, seed=1)
    mean, summary = fitted(tmp_path, settings, model=network(True), heldout=heldout)
    assert summary["heldout_loss"] == pytest.approx(error(mean), rel=1e-4)
    features = mean[0](torch.from_numpy(heldout[:, :3]))
    torch.testing.assert_close(mean[1].running_var, features.var(dim=0), rtol=0.15, atol=0)


@pytest.mark.parametrize(
    "own",
    [{}, {"method.replicas": 3}, {"method.aim": "track"}, {"method.memory": 128}],
    ids=str,
)
def test_a_run_that_is_resumed_or_extended_equals_an_undisturbed_one(tmp_path, own):
    def run(name, settings=(), **options):
        settings = own | {"checkpoint.every_steps": 25, "checkpoint.keep": 9} | dict(settings)
        return fitted(
            tmp_path / name, settings, samples=waves(2500), model=network(True), **options
        )

    summary, metrics = run("whole")[1], untimed_metrics(tmp_path / "whole")
    rewind(tmp_path / "whole", 2)
    assert untimed(run("whole", resume=True)[1]) == untimed(summary)
    assert untimed_metrics(tmp_path / "whole") == metrics
    run("parts", {"max_samples": 1111})
    assert untimed(run("parts", resume=True)[1]) == untimed(summary)


def test_replicas_learn_about_as_much_as_one(tmp_path):
    model, summary = fitted(tmp_path, {"method.replicas": 2})
    assert error(model) < 1.8 * NOISE**2
    assert summary["replicas"] == 2 and abs(summary["steps"] - 6000 / 24) < 17


@given(st.integers(1, 4), st.booleans(), st.integers(16, 60), st.randoms())
def test_plans_draw_only_on_stored_samples_however_the_stream_is_cut(lanes, track, slots, random):
    def batches(cut):
        aim, replicas = ("track", 1) if track else ("retain", lanes)
        config = AsoLongConfig(name="aso_long", aim=aim, replicas=replicas, memory=slots)
        method, held, drawn = config.build(MethodSetup(4, 0, auto_rate=True, averaged=True)), {}, []

        def ingest(first, store):
            kept = [(slot, first + n) for n, slot in enumerate(store.tolist()) if slot != NO_SLOT]
            assert len(dict(kept)) == len(kept)
            held.update(kept)

        while (first := method.seen) < 400:
            plan = method.propose(cut(min(method.intake(50, 50), 400 - first)))
            steps = len(plan.updates.keys)
            done = 0
            for index, end in enumerate(
                plan.arrived if isinstance(plan, Chain) else [None] * steps
            ):
                ingest(first + done, plan.store[done:end])
                done = len(plan.store[:end])
                drawn += [[held[slot] for slot in it] for _, it in plan.updates.terms(index)]
            ingest(first + done, plan.store[done:])
            if isinstance(plan, Contest):
                method.observe(plan, np.zeros((2, 4) if plan.steps > 1 else 4), 0)
        return drawn

    whole = batches(lambda count: count)
    assert len(whole) > 100 and batches(lambda count: random.randint(1, count)) == whole


def test_a_run_with_a_fixed_rate_keeps_it_when_the_default_resumes_it(tmp_path):
    whole = fitted(tmp_path / "whole", {"optim.rate": 0.02})[1]
    fitted(tmp_path / "parts", {"optim.rate": 0.02, "max_samples": 999})
    assert untimed(fitted(tmp_path / "parts", resume=True)[1]) == untimed(whole)
    assert whole["rate"] == 0.02


def test_video_is_raced_and_exports_its_average(tmp_path):
    settings = "method.name=aso_long", "optim.rate=auto", "evaluate.times=1", "data.generated=4"
    summary = train("demo", tmp_path / "run", *settings)
    assert summary["heldout_loss"] < summary["untrained_heldout_loss"] - 0.3
    assert aso_ray.probe(tmp_path / "run")["heldout_loss"] == pytest.approx(summary["heldout_loss"])


@pytest.mark.parametrize(
    ("preset", "settings", "message"),
    [
        ("demo", "optim.rate=auto", "needs method.name=aso_long"),
        ("demo", "optim.rate=fast", "optim.rate: expected auto or a number"),
        ("demo", "method.name=aso_long optim.rate=auto optim.average=false", "needs the average"),
        ("demo", "method.name=aso_long method.aim=track method.replicas=2", "method.replicas"),
        ("markov", "method.name=aso_long optim.rate=auto", "not for markov"),
        ("markov", "method.name=aso_long method.replicas=2", "not for markov"),
    ],
)
def test_what_cannot_be_raced_is_refused(tmp_path, preset, settings, message):
    with pytest.raises(aso_ray.InputError, match=message):
        train(preset, tmp_path, *settings.split())
