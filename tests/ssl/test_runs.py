import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from aso_ray.core.errors import InputError, RunError
from aso_ray.training.saved import SavedRun
from aso_ray.workloads.torch_state import CPU, computes_in_bf16
from tests.ssl.progress import UNRELATED_FRAMES, losses_before_and_after
from tests.support import numbered_frames, train, untimed_metrics, write_video


def test_evaluation_comes_at_every_mark_and_changes_nothing(tmp_path):
    plain = train("demo", tmp_path / "plain")
    evaluated = train("demo", tmp_path / "evaluated", "evaluate.times=10")
    assert evaluated["weights_sha256"] == plain["weights_sha256"]
    lines = [
        line for line in untimed_metrics(tmp_path / "evaluated") if "eval/knn_accuracy" in line
    ]
    assert [line["eval/stream_share"] for line in lines] == [n / 10 for n in range(11)]
    assert evaluated["probe_accuracy"] == lines[-1]["eval/probe_accuracy"]
    assert evaluated["heldout_loss"] < evaluated["untrained_heldout_loss"]


def test_tensorboard_gets_every_curve(tmp_path):
    train("demo", tmp_path)
    board = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert set(board.Tags()["scalars"]) >= {
        *("train/loss", "train/embedding_spread", "candidates/loss_4"),
        *("kappa/chosen", "kappa/window_low", "kappa/window_high"),
        *("time/samples_per_second", "time/read_ms", "time/compute_ms", "time/exchange_ms"),
    }
    assert board.Histograms("kappa/histogram")[-1].histogram_value.num == 36


@pytest.mark.parametrize("loss", ["simclr", "barlow_twins"])
@pytest.mark.parametrize(
    "method", ["sgd", "adagrad", "mag", "fixed", "shuffled", "aso_long", "reservoir", "orthogonal"]
)
def test_every_method_trains_under_each_loss(tmp_path, method, loss):
    settings = f"method.name={method}", f"loss.name={loss}", "max_samples=299"
    if method == "mag":  # a step on two frames is mostly noise
        settings += "method.unit=8", "method.j_max=2"
    summary = train("demo", tmp_path, *UNRELATED_FRAMES, *settings)
    assert (summary["samples"], summary["failed_steps"]) == (299, 0)
    assert summary["steps"] > 3
    before, after = losses_before_and_after(tmp_path)
    assert after < 0.995 * before


@pytest.mark.parametrize("method", ["aso", "sgd"])
def test_a_run_that_diverges_ends_with_the_cause(tmp_path, method):
    with pytest.raises(RunError, match=r"not finite.*optim.rate"):
        train("demo", tmp_path, f"method.name={method}", "optim.rate=1e38")


def test_a_short_stream_is_refused_and_leaves_the_folder_free(tmp_path):
    video = write_video(tmp_path / "short.mp4", numbered_frames(5))
    with pytest.raises(InputError, match="5 samples, fewer than the 8"):
        train("demo", tmp_path / "run", f"data.path={video}")
    assert train("demo", tmp_path / "run", f"data.path={video}", "batch_size=4")["steps"] == 1


def test_saycam_trains_on_videos_and_probes_on_a_folder_per_class(tmp_path):
    write_video(tmp_path / "S" / "S_20130423_0600_01.mp4", numbered_frames(200))
    rng = np.random.default_rng(0)
    for label, level in (("ball", 30), ("cat", 200)):
        (tmp_path / "labeled" / label).mkdir(parents=True)
        for number in range(6):
            pixels = rng.integers(level, level + 40, (20, 20, 3), np.uint8)
            Image.fromarray(pixels).save(tmp_path / "labeled" / label / f"img_{number}.jpeg")
    summary = train(
        "saycam",
        tmp_path / "run",
        f"data.path={tmp_path / 'S'}",
        f"data.probe_path={tmp_path / 'labeled'}",
        *("model.name=small_cnn", "augment.size=16", "batch_size=8", "evaluate.times=1"),
    )
    assert (summary["samples"], summary["probe_accuracy"]) == (40, 1.0)


@pytest.mark.skipif(not computes_in_bf16(CPU), reason="this CPU has no bf16")
def test_a_cpu_steps_in_bf16_only_if_asked_and_much_as_in_float32(tmp_path):
    def weights(name, *settings):
        train(
            "demo",
            tmp_path / name,
            *UNRELATED_FRAMES,
            "method.name=sgd",
            "max_samples=8",
            *settings,
        )
        state = SavedRun(tmp_path / name, "ssl").checkpoint.parts["learner"]
        return np.concatenate([state[it].ravel() for it in sorted(state) if it.endswith(".weight")])

    start = weights("start", "optim.rate=1e-30")
    default, exact, rounded = (
        weights(it, f"precision={it}") - start for it in ("null", "float32", "bf16")
    )
    assert np.array_equal(default, exact)
    assert 1e-3 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < 0.3
