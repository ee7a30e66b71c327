"""What the tabular models are measured against. Each peer predicts a row, then learns from it.

Rows are put in each peer's own form before its clock starts.
"""

import math
import time
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from aso_ray.streams.tables.rows import Rows


class Result(NamedTuple):
    errors: int
    rows_per_second: float


def river_forest(rows: Rows) -> Result:
    from river.forest import ARFClassifier

    return one_by_one(ARFClassifier(seed=0), rows)


def one_by_one(classifier: Any, rows: Rows) -> Result:
    """Any of river's classifiers, or ours in its form."""

    def is_wrong(features: dict[int, float], label: int) -> bool:
        guess = classifier.predict_one(features)
        classifier.learn_one(features, label)
        return guess != label

    return _timed(is_wrong, list(_as_dictionaries(rows)))


def vowpal_wabbit(rows: Rows) -> Result:
    """One call a row, since its learning pass also leaves the prediction that came before it."""
    from vowpalwabbit import Workspace

    workspace = Workspace("--nn 10 --loss_function logistic --quiet")

    def is_wrong(line: str, label: int) -> bool:
        example = workspace.parse(line)
        workspace.learn(example)
        guess = example.get_simplelabel_prediction() > 0
        workspace.finish_example(example)
        return guess != label

    lines = [
        (f"{2 * label - 1} | " + " ".join(f"f{i}:{x:.7g}" for i, x in features.items()), label)
        for features, label in _as_dictionaries(rows)
    ]
    return _timed(is_wrong, lines)


def eager_torch(rows: Rows, layers: int, width: int = 50) -> Result:
    """Hedge backprop with one backward pass, on inputs that are scaled ahead."""
    import torch
    from torch import nn

    torch.set_num_threads(1)
    torch.manual_seed(0)
    table = np.full((len(rows), rows.features.max() + 1), np.nan, np.float32)
    table[np.repeat(np.arange(len(rows)), rows.sizes), rows.features] = rows.values
    table = np.nan_to_num((table - np.nanmean(table, 0)) / np.nanstd(table, 0))
    sizes = [table.shape[1], *[width] * layers]
    hidden = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(sizes))
    heads = nn.ModuleList(nn.Linear(width, 2) for _ in hidden)
    optimizer = torch.optim.SGD([*hidden.parameters(), *heads.parameters()], 0.01, foreach=True)
    alphas = torch.full((layers,), 1 / layers)

    def is_wrong(inputs: torch.Tensor, label: int) -> bool:
        logits = []
        for layer, head in zip(hidden, heads, strict=True):
            inputs = layer(inputs).relu()
            logits.append(head(inputs))
        log_probabilities = torch.stack(logits).log_softmax(1)
        losses = -log_probabilities[:, label]
        optimizer.zero_grad()
        (alphas @ losses).backward()
        optimizer.step()
        with torch.no_grad():
            guess = int((alphas @ log_probabilities.exp()).argmax())
            alphas.mul_((math.log(0.99) * losses).exp()).clamp_(min=0.2 / layers).div_(alphas.sum())
        return guess != label

    labels = rows.labels.astype(int).tolist()
    return _timed(is_wrong, list(zip(torch.from_numpy(table), labels, strict=True)))


def _as_dictionaries(rows: Rows) -> Iterator[tuple[dict[int, float], int]]:
    features, values = rows.features.tolist(), rows.values.tolist()
    for (start, end), label in zip(pairwise(rows.first_entry), rows.labels, strict=True):
        yield dict(zip(features[start:end], values[start:end], strict=True)), int(label)


def _timed(is_wrong: Callable[[Any, int], bool], examples: list[tuple[Any, int]]) -> Result:
    began = time.perf_counter()
    errors = sum(is_wrong(inputs, label) for inputs, label in examples)
    return Result(errors, len(examples) / (time.perf_counter() - began))
