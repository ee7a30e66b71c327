"""Starting from a timm model, adapting it, learning from a teacher, and the verdict."""

from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cosine

import aso_ray
from aso_ray import InputError
from aso_ray.api.video.backbone import open_backbone
from aso_ray.streams.video.clip import FrameFormat
from aso_ray.streams.video.sources.generated import generated_clips
from aso_ray.training.saved import SavedRun
from aso_ray.workloads.ssl import probes, verdict
from aso_ray.workloads.ssl.teacher import Teacher
from tests.pretrained import CNN, SMALL, VIT, adapting, published
from tests.runs.test_checkpoints import rewind
from tests.support import command, untimed, untimed_metrics

MADE_UP = "data.generated=2", "data.stride=2"
DISTIL = "loss.name=distil", f"loss.teacher={VIT}"


def run(out, settings, **options):
    return aso_ray.run(aso_ray.load_config("video", [*MADE_UP, *settings]), out, **options)


def exported(folder):
    aso_ray.export(folder, folder / "model.pt")
    return torch.load(folder / "model.pt")


@pytest.mark.parametrize("name", [CNN, VIT])
def test_the_untrained_figures_are_those_of_the_model_as_published(tmp_path, name):
    summary = run(tmp_path, adapting(name, "evaluate.times=1", "max_samples=64"))
    alone = aso_ray.probe(name, ["data.path=null", *MADE_UP, *SMALL])
    for figure in "probe_accuracy", "knn_accuracy", verdict.SCORE:
        assert summary[f"untrained_{figure}"] == alone[figure]
    assert "heldout_loss" not in alone
    last = summary.get("last_heldout_loss", summary["heldout_loss"])
    assert last < summary["untrained_heldout_loss"]


def test_adapting_keeps_the_statistics_and_the_anchor_holds_the_features(tmp_path):
    first, drifts = published(CNN).state_dict(), []
    frames = np.stack(
        [next(it.chunks())["pixels"][0] for it in generated_clips(2, FrameFormat(32, 32))]
    )

    def features_of(backbone):
        return backbone.features(backbone.learner, frames)

    before = features_of(open_backbone(CNN, SMALL))
    for anchor in 0, 100:
        out = tmp_path / str(anchor)
        fast = "optim.name=adamw", "optim.rate=0.003", "evaluate.times=0", f"adapt.anchor={anchor}"
        run(out, adapting(CNN, *fast))
        weights = exported(out)
        assert all(torch.equal(weights[name], first[name]) for name in first if "running" in name)
        after = features_of(open_backbone(out))
        drifts.append(np.mean(list(map(cosine, before, after))))
    assert 0 < drifts[1] < drifts[0] / 2  # not to 0: the anchor sees a larger picture


@pytest.mark.parametrize("objective", [(), DISTIL], ids=["anchored", "distilled"])
def test_a_teacher_sees_each_frame_once_and_a_resume_needs_no_weights(
    tmp_path, monkeypatch, objective
):
    published(VIT)
    look, seen = Teacher.look, Counter()
    monkeypatch.setattr(Teacher, "look", lambda *it: seen.update({it[0]: len(it[1])}) or look(*it))
    saving = "checkpoint.every_steps=10", "checkpoint.keep=9", "evaluate.times=0"
    whole = run(tmp_path, adapting(CNN, *objective, *saving))
    assert len(seen) == 1 + bool(objective)  # the anchor is one too
    assert all(whole["samples"] - 60 < count <= whole["samples"] + 2 for count in seen.values())
    assert len({line["optim/rate"] for line in untimed_metrics(tmp_path)}) == 1
    assert whole["last_loss"] < 0.9 * whole["first_loss"]
    rewind(tmp_path, 1)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    assert untimed(aso_ray.resume(tmp_path)) == untimed(whole)


def test_a_student_from_scratch_learns_its_teachers_features(tmp_path):
    published(VIT)
    settings = ["model.name=small_cnn", *SMALL, *DISTIL, "evaluate.times=1", "data.generated=6"]
    summary = run(tmp_path, [*settings, "evaluate.keep_best=false"])
    assert summary["heldout_loss"] < 0.6 * summary["untrained_heldout_loss"]
    assert aso_ray.probe(tmp_path)["heldout_loss"] == pytest.approx(summary["heldout_loss"])


def test_another_objective_goes_on_from_the_backbone_with_the_first_anchor(tmp_path):
    run(tmp_path / "a", adapting(CNN, "evaluate.times=0", "max_samples=64"))
    still = "loss.name=barlow_twins", "optim.rate=1e-20", "max_samples=16", "evaluate.times=0"
    run(tmp_path / "b", adapting(CNN, *still, f"from_path={tmp_path / 'a'}"))
    a, b = (SavedRun(tmp_path / name, "ssl").checkpoint.parts["learner"] for name in "ab")
    first = published(CNN).conv1[0].weight.detach().numpy()
    np.testing.assert_array_equal(b["anchor.conv1.0.weight"], first)
    learned = "weights.backbone.conv1.0.weight"
    np.testing.assert_allclose(b[learned], a[learned], atol=1e-7)
    assert np.abs(a[learned] - first).max() > 1e-5


def test_without_a_network_the_message_names_the_way_to_start_from_scratch(tmp_path):
    result = command("run", "video", "data.generated=1", "--out", tmp_path / "run")
    assert result.returncode == 2
    announcement, message = result.stderr.splitlines()
    assert announcement.startswith("Downloading timm/resnet18.a1_in1k")
    assert message.endswith("To start from scratch, give model.name=resnet18")
    with pytest.raises(InputError, match=r"model\.name: .* timm/resnet18\.a1_in1k"):
        run(tmp_path / "run", ["model.name=timm/resnet18.a1_in1kk"])
    with pytest.raises(InputError, match=r"loss\.teacher: timm has no model"):
        run(tmp_path / "run", ["model.name=small_cnn", "loss.name=distil", "loss.teacher=timm/x"])


def test_a_run_that_does_harm_keeps_the_model_that_it_began_with(tmp_path):
    harmful = "optim.rate=0.01", "optim.radius=1e-9", "evaluate.times=2"
    summary = run(tmp_path, adapting(CNN, *harmful, "data.generated=12", "data.stride=8"))
    assert summary["kept_model"] == "untrained"
    assert summary["probe_accuracy"] == summary["untrained_probe_accuracy"]
    assert summary["last_probe_accuracy"] < summary["probe_accuracy"]
    assert f"{summary['last_probe_accuracy']:.1%}" in summary["verdict"]
    for name, value in exported(tmp_path).items():
        assert name.startswith("fc.") or torch.equal(value, published(CNN).state_dict()[name])


def test_a_run_without_the_recipe_goes_on_without_it(tmp_path):
    plain = ["data.min_change=0", "data.neighbours=0", "adapt.anchor=0", "optim.rate=0.01"]
    first = run(tmp_path / "a", ["model.name=small_cnn", *SMALL, *plain, "max_samples=16"])
    assert run(tmp_path / "a", [*SMALL, "max_samples=32"], resume=True)["steps"] > first["steps"]
    run(tmp_path / "b", [*SMALL, "max_samples=16", f"from_path={tmp_path / 'a'}"])
    for name in "ab":
        assert SavedRun(tmp_path / name, "ssl").config.task.model.name == "small_cnn"


def test_the_choice_never_looks_at_the_test_side():
    scores = [0.5, 0.7, 0.7, 0.6]
    evaluations = [
        {verdict.SCORE: score, "probe_accuracy": 0.9 - score, "knn_accuracy": place}
        for place, score in enumerate(scores)
    ]
    summary = verdict.summary_of(evaluations, keep_best=True)
    assert (summary["kept_model"], summary["knn_accuracy"]) == ("evaluation 2", 2)
    assert verdict.summary_of(evaluations, keep_best=False)["knn_accuracy"] == 3
    assert "data.probe_path" in verdict.summary_of([{"heldout_loss": 1}], True)["verdict"]


@given(st.integers(20, 400), st.floats(0.02, 0.3), st.floats(0.02, 0.3))
def test_the_interval_covers_the_true_gain(clips, gained, lost):
    draws = np.random.default_rng(0).random((200, clips))
    found = [verdict.paired_gain(each < lost, each > 1 - gained) for each in draws]
    errors = np.array([abs(it["probe_gain"] - (gained - lost)) for it in found])
    margins = np.array([it["probe_gain_margin"] for it in found])
    assert np.mean(errors <= margins) > 0.88 > np.mean(errors <= margins / 5)


def test_cross_validation_is_not_fooled_by_what_the_probe_can_memorise():
    rng, labels = np.random.default_rng(0), np.arange(80) % 2
    noise = rng.normal(size=(80, 200))
    for signal, low, high in (0, 0.25, 0.7), (1, 0.95, 1):
        examples = probes.Examples(noise + signal * labels[:, None], labels)
        assert low <= np.mean(probes.cross_validated(examples) == labels) <= high
