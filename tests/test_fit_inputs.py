"""What `fit` takes besides a list of like samples and a loss that gives one number."""

import copy
import random
from collections import namedtuple
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.nn.utils.rnn import pack_sequence, pad_sequence
from torch.utils.data import DataLoader, Dataset, IterableDataset, default_collate

import aso_ray
from aso_ray import InputError
from aso_ray.core.learner import LearnerSetup
from aso_ray.core.plan import Updates
from aso_ray.core.rules import Rule
from aso_ray.store.checkpoints import CheckpointReader
from aso_ray.store.metrics import read_metrics
from aso_ray.workloads.custom.learner import CustomLearner
from aso_ray.workloads.custom.ragged import RaggedForm
from tests.runs.test_checkpoints import rewind
from tests.support import train, untimed_metrics
from tests.test_other_device import OneDevice

CPU = {"cluster.gpus_per_actor": 0, "cluster.threads": 1, "batch_size": 8, "optim.rate": 0.05}
SGD = CPU | {"method.name": "sgd"}
Pair = namedtuple("Pair", "steps label")


def points(count=160, seed=0):
    inputs = torch.randn(count, 3, generator=torch.Generator().manual_seed(seed))
    return [(x, int(x[0] > 0)) for x in inputs]


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 2))


def entropy(model, batch):
    return nn.functional.cross_entropy(model(batch[0]), batch[1])


def accuracy(model, batch):
    return (model(batch[0]).argmax(1) == batch[1]).float().mean()


def with_parts(model, batch):
    loss = entropy(model, batch)
    return {"twice": 2 * loss, "loss": loss, "size": len(batch[1]), "labels": batch[1]}


def sequences(count=160, seed=0):
    generator = torch.Generator().manual_seed(seed)
    for _ in range(count):
        steps = torch.randn(
            int(torch.randint(1, 7, (), generator=generator)), 2, generator=generator
        )
        yield Pair(steps, int(steps[-1, 0] > 0))


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.gru, self.head = nn.GRU(2, 6), nn.Linear(6, 2)

    def forward(self, packed):
        return self.head(self.gru(packed)[1][0])


def packed(samples):
    steps = pack_sequence([each.steps for each in samples], enforce_sorted=False)
    return steps, torch.tensor([each.label for each in samples])


def noisily_packed(samples):
    noise = torch.rand(()) + np.random.rand() + random.random()
    return packed([each._replace(steps=each.steps.double() + noise / 10) for each in samples])


def curve(folder, tag):
    lines = read_metrics(folder / "metrics.jsonl")
    return {line["samples"]: line[tag] for line in lines if tag in line}


class Indexed(Dataset):
    """Past its end it raises KeyError."""

    def __init__(self, samples):
        self.samples = dict(enumerate(samples))

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        return self.samples[index]


class Flowing(IterableDataset):
    def __init__(self, samples):
        self.samples = samples

    def __iter__(self):
        return iter(self.samples)


SOURCES = {
    "dataset": Indexed,
    "iterable dataset": Flowing,
    "iterator": iter,
    "loader": lambda samples: DataLoader(Indexed(samples), 5),
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_heldout_figures_are_those_of_all_samples_in_eval_mode(tmp_path, source):
    model, heldout = network(), points(21, seed=1)
    untrained = copy.deepcopy(model)
    summary = aso_ray.fit(
        *(model, with_parts, source(points()), tmp_path, SGD | {"evaluate.times": 4}),
        heldout=source(heldout),
        metrics={"accuracy": accuracy},
    )
    assert summary["samples"] == 160
    assert model.training
    whole = default_collate(heldout)
    for prefix, each in ("heldout", model.eval()), ("untrained_heldout", untrained.eval()):
        loss = entropy(each, whole).item()
        assert summary[f"{prefix}_loss"] == pytest.approx(loss, rel=1e-5)
        assert summary[f"{prefix}_twice"] == pytest.approx(2 * loss, rel=1e-5)
        assert summary[f"{prefix}_accuracy"] == pytest.approx(accuracy(each, whole).item())
    assert summary["heldout_loss"] < 0.7 * summary["untrained_heldout_loss"]
    marks = [0, 160] if source in (iter, Flowing) else [0, 40, 80, 120, 160]
    assert list(curve(tmp_path, "eval/heldout_accuracy")) == marks


def test_evaluating_leaves_the_training_as_it_was(tmp_path):
    def fitted(name, **options):
        model, calls = network(), torch.zeros(())
        model[2].eval()

        def counting(model, batch):
            batch[0].mul_(2)
            return entropy(model, batch) * (1 + calls.add_(1).item() / 100)

        def drawn():
            return ((x + torch.rand(()) + random.random(), y) for x, y in points())

        random.seed(0)
        settings = CPU | {"method.name": "aso", "max_samples": 160}
        heldout = DataLoader(Flowing(drawn()), 64) if options else None
        summary = aso_ray.fit(
            model, counting, drawn(), tmp_path / name, settings, heldout=heldout, **options
        )
        return summary["weights_sha256"], calls.item(), curve(tmp_path / name, "train/loss")

    def meddling(model, batch):
        model[0].weight.mul_(2)
        return batch[0].mean()

    assert fitted("with", metrics={"mean": meddling}) == fitted("without")
    assert len(set(curve(tmp_path / "with", "eval/heldout_mean").values())) == 1


def test_a_metric_that_fails_midway_loses_nothing(tmp_path):
    calls = []

    def failing(model, batch):
        calls.append(model[0].weight.mul_(2).sum().item())
        return 1 / (len(calls) < 3)

    def fitted(name, metric, **options):
        options |= {"heldout": points(8, seed=1), "metrics": {"own": metric}}
        return aso_ray.fit(network(), entropy, points(), tmp_path / name, SGD, **options)

    with pytest.raises(ZeroDivisionError, match="32 samples are saved"):
        fitted("failed", failing)
    resumed, whole = fitted("failed", accuracy, resume=True), fitted("whole", accuracy)
    for name in "weights_sha256", "heldout_own", "untrained_heldout_loss":
        assert resumed[name] == whole[name]


def test_heldout_samples_that_come_or_go_on_resuming_mislabel_nothing(tmp_path):
    def names(count, **options):
        summary = aso_ray.fit(network(), entropy, points()[:count], tmp_path, SGD, **options)
        return [name for name in summary if "heldout" in name]

    assert names(40) == []
    assert names(80, heldout=points(8), resume=True) == ["heldout_loss"]
    assert names(120, resume=True) == []


@pytest.mark.parametrize("method", ["sgd", "aso", "aso_long"])
def test_a_dicts_other_entries_are_curves_of_the_step_that_was_kept(tmp_path, method):
    settings = CPU | {"method.name": method}
    summary = aso_ray.fit(network(), with_parts, points(), tmp_path / "dict", settings)
    plain = aso_ray.fit(network(), entropy, points(), tmp_path / "plain", settings)
    assert summary["weights_sha256"] == plain["weights_sha256"]
    losses = curve(tmp_path / "dict", "train/loss")
    assert len(set(losses.values())) > 10
    # Where a line covers two steps, its loss is their mean.
    steps, twice = curve(tmp_path / "dict", "step"), curve(tmp_path / "dict", "train/twice")
    single = np.array([*steps])[np.diff([0, *steps.values()]) == 1]
    assert len(single) > 10
    assert [twice[at] for at in single] == [2 * losses[at] for at in single]
    assert set(curve(tmp_path / "dict", "train/size").values()) == {8}
    assert curve(tmp_path / "dict", "train/labels") == {}


@pytest.mark.parametrize(
    ("source", "collate"),
    [
        (iter, packed),
        (lambda samples: DataLoader(samples, 5), packed),
        (lambda samples: DataLoader(Indexed(samples), 5, collate_fn=packed), None),
        (lambda samples: DataLoader(Flowing(samples), 7, collate_fn=packed, num_workers=1), None),
    ],
)
def test_sequences_of_unlike_lengths_train_as_in_a_plain_loop(tmp_path, source, collate):
    model, plain, samples, heldout = Reader(), Reader(), [*sequences()], [*sequences(21, seed=1)]
    summary = aso_ray.fit(
        model, entropy, source(samples), tmp_path, SGD, heldout=source(heldout), collate=collate
    )
    optimiser = torch.optim.SGD(plain.parameters(), lr=0.05, momentum=0.9)
    for batch in DataLoader(samples, 8, collate_fn=packed):
        optimiser.zero_grad()
        entropy(plain, batch).backward()
        optimiser.step()
    torch.testing.assert_close(model.state_dict(), plain.state_dict())
    assert summary["heldout_loss"] == pytest.approx(entropy(plain, packed(heldout)).item(), 1e-5)


@pytest.mark.parametrize(
    "method", ["aso", "aso_long", "mag", "fixed", "reservoir", "shuffled", "adagrad", "orthogonal"]
)
def test_sequences_resume_exactly_under_every_method(tmp_path, method):
    def fitted(seed=0, **options):
        settings = CPU | {"method.name": method, "checkpoint.every_steps": 9, "checkpoint.keep": 99}
        options |= {"collate": noisily_packed, "heldout": sequences(40, seed=2)}
        samples = sequences(640, seed)
        return aso_ray.fit(Reader(), with_parts, samples, tmp_path, settings, **options)

    summary, lines = fitted(), untimed_metrics(tmp_path)
    assert summary["heldout_loss"] < summary["untrained_heldout_loss"]
    rewind(tmp_path, 3)
    with pytest.raises(InputError, match=r"not those that the run read|has changed"):
        fitted(seed=1, resume=True)
    assert fitted(resume=True)["weights_sha256"] == summary["weights_sha256"]
    assert untimed_metrics(tmp_path) == lines


def test_one_long_sequence_takes_room_only_while_it_is_held(tmp_path):
    samples = [Pair(torch.zeros(500, 2), 0), *sequences(159)]
    aso_ray.fit(Reader(), entropy, samples, tmp_path, SGD, collate=packed)
    reader = CheckpointReader(tmp_path / "checkpoints")
    reader.load()
    assert 0 < sum(contents["bytes"].nbytes for _, contents in reader.buffer()) < 500 * 2 * 4


def test_a_collated_step_with_figures_stays_on_its_device_and_waits_once(monkeypatch):
    def padded(samples):
        steps, labels = zip(*samples, strict=True)
        return pad_sequence(steps).sum(0), np.array(labels)

    reads, move, form = [], torch.Tensor.to, RaggedForm(padded)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    monkeypatch.setattr(torch.Tensor, "tolist", lambda tensor: reads.append(tensor) or [0.0, 0.0])
    # Nothing can be copied off the meta device.
    monkeypatch.setattr(
        torch.Tensor, "to", lambda t, *a, **k: t if "cpu" in a else move(t, *a, **k)
    )
    model, setup = nn.Linear(2, 2, device="meta"), LearnerSetup(Rule(0.1), 8, "meta")
    learner = CustomLearner(model, with_parts, {}, form, {}, 8, setup)
    with OneDevice() as trace:
        learner.ingest(form.pack([*map(form.keep, sequences(8))]), np.arange(8))
        learner.attempt(Updates.plain(np.arange(8)[None], np.array([1])), 0, None)
    assert len(reads) == 1
    assert trace.seen >= {"addmm", "fill_"}


@dataclass(frozen=True)
class Note:
    text: str
    weight: float


def test_collate_gets_a_sample_as_it_was_given():
    sample = {
        "z": Pair(torch.arange(6).view(2, 3).T, [1, 2.5, None, True]),
        3: (np.ones((0, 2), np.float16), np.int8(4), np.array(["é\n"]), b"\0\n"),
        "note": Note("a\nb", float("inf")),
        "tensor": torch.tensor(True),
    }
    form = RaggedForm(list)
    block = form.from_arrays(form.to_arrays(form.pack([form.keep(sample), form.keep("")])))
    assert repr(form.unpack(block)) == repr([sample, ""])


def test_collated_arrays_become_tensors_like_the_weights(tmp_path):
    def stacked(samples):
        rows = [[float(cell) for cell in text.split()] for text, _ in samples]
        return {0: np.array(rows), 1: np.array([label for _, label in samples])}

    texts = [(" ".join(map(repr, x.tolist())), y) for x, y in points()]
    summary = aso_ray.fit(network(), entropy, texts, tmp_path / "a", SGD, collate=stacked)
    plain = aso_ray.fit(network(), entropy, points(), tmp_path / "b", SGD)
    assert summary["weights_sha256"] == plain["weights_sha256"]


def test_a_loader_of_objects_that_cannot_be_saved_is_read_through_its_collate_fn(tmp_path):
    def stacked(samples):
        return default_collate([(np.array(image)[0], label) for image, label in samples])

    images = [(Image.fromarray(x[None].numpy()), y) for x, y in points()]
    loader = DataLoader(images, 5, collate_fn=stacked)
    summary = aso_ray.fit(network(), entropy, loader, tmp_path / "a", SGD, heldout=images)
    plain = aso_ray.fit(network(), entropy, points(), tmp_path / "b", SGD, heldout=points())
    for name in "weights_sha256", "heldout_loss":
        assert summary[name] == plain[name]


@pytest.mark.parametrize("begin", [iter, lambda loader: loader], ids=["taken apart", "collated"])
def test_a_loader_with_its_own_collate_fn_resumes_as_it_began(tmp_path, begin):
    loader = DataLoader(points(), 5, collate_fn=lambda samples: default_collate(samples))
    aso_ray.fit(network(), entropy, begin(loader), tmp_path / "a", CPU | {"max_samples": 80})
    resumed = aso_ray.fit(network(), entropy, loader, tmp_path / "a", CPU, resume=True)
    whole = aso_ray.fit(network(), entropy, points(), tmp_path / "b", CPU)
    assert resumed["weights_sha256"] == whole["weights_sha256"]


def test_a_files_task_gives_the_same_and_a_report_shows_its_metrics(tmp_path):
    (tmp_path / "own.py").write_text(
        """
from tests.test_fit_inputs import Reader, accuracy, entropy, packed, sequences

def task(extra="collate"):
    given = dict(model=Reader(), loss=entropy, samples=[*sequences()], heldout=sequences(21, 1))
    return given | {"metrics": {"accuracy": accuracy}, extra: packed}
"""
    )
    settings = f"code.path={tmp_path}/own.py", *(f"{key}={it}" for key, it in SGD.items())
    summary = train("custom", tmp_path / "runs" / "file", *settings)
    options = {"heldout": sequences(21, 1), "metrics": {"accuracy": accuracy}, "collate": packed}
    direct = aso_ray.fit(Reader(), entropy, sequences(), tmp_path / "direct", SGD, **options)
    assert summary["weights_sha256"] == direct["weights_sha256"]

    table = aso_ray.report([tmp_path / "runs"], tmp_path / "report")
    shown = dict(zip(table.header, table.rows()[0], strict=True))
    for name in "heldout_loss", "heldout_accuracy":
        assert float(shown[name]) == pytest.approx(direct[name], rel=0.01)
        assert (tmp_path / "report" / f"eval-{name}.png").exists()
    with pytest.raises(InputError, match=r"must return .*'collate_fn'"):
        train("custom", tmp_path / "typo", *settings, "code.options.extra=collate_fn")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"loss": lambda *_: {"total": torch.ones(())}}, r'an entry "loss".*total'),
        ({"loss": lambda *given: (entropy(*given), 1)}, "must return a tensor.*not tuple"),
        ({"samples": [*sequences()]}, "sample 2 has.*`collate`"),
        ({"samples": DataLoader([*sequences()], 8)}, "differ in shape.*`collate`"),
        ({"samples": [object()] * 9, "collate": list}, "not object"),
        ({"samples": points}, "a Dataset or a DataLoader, not function"),
        ({"collate": "pad"}, "collate: expected a function"),
        ({"heldout": []}, "heldout: there are no samples"),
        ({"heldout": sequences()}, "heldout: sample 2 has"),
        ({"metrics": {"accuracy": accuracy}}, "measured on `heldout`"),
        ({"heldout": points(), "metrics": [accuracy]}, "expected a dict"),
        ({"heldout": points(), "metrics": {"loss": accuracy}}, "is taken"),
        ({"heldout": points(), "metrics": {"own": lambda *_: None}}, "'own'.*not NoneType"),
    ],
)
def test_bad_input_is_named_and_leaves_the_folder_free(tmp_path, change, message):
    model = network()
    given = {"model": model, "loss": entropy, "samples": points(), "out": tmp_path}
    with pytest.raises(InputError, match=message):
        aso_ray.fit(**given | change, overrides=SGD)
    torch.testing.assert_close(model.state_dict(), network().state_dict())
    assert aso_ray.fit(**given, overrides=SGD)["steps"] == 20
