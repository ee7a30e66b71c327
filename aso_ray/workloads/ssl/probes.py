"""How well frozen features tell classes apart."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from aso_ray.core.plan import Ints
from aso_ray.core.rules import TOTALS, Rule, descend

# The weight of ‖W‖²/2 against the summed loss.
LOGISTIC_PENALTY = 10.0
LOGISTIC_ITERATIONS = 200
FOLDS = 4
SGD_RULE, SGD_BATCH, SGD_CHECKS = Rule(rate=1e-2, momentum=0.9), 256, 25
NEIGHBOURS = 20
KNN_TEMPERATURE = 0.1
KNN_ROWS = 1024


class Examples(NamedTuple):
    features: np.ndarray
    labels: Ints


def logistic_hits(train: Examples, test: Examples) -> np.ndarray:
    return fit_logistic(train)(test.features).argmax(axis=1) == test.labels


def cross_validated(examples: Examples, even: bool = False) -> Ints:
    """Each example's class by a probe that has not seen it. A fold takes a run of each class, since
    neighbours in a listing are often cut from one recording."""
    folds = np.empty(len(examples.labels), int)
    for label in np.unique(examples.labels):
        members = np.flatnonzero(examples.labels == label)
        folds[members] = np.arange(len(members)) * FOLDS // len(members)
    guesses = np.full(len(folds), -1)
    for held in (folds == fold for fold in np.unique(folds) if folds.any()):
        probe = fit_logistic(Examples(*(part[~held] for part in examples)), even)
        guesses[held] = probe(examples.features[held]).argmax(axis=1)
    return guesses


def fit_logistic(train: Examples, even: bool = False) -> Callable[[np.ndarray], np.ndarray]:
    """L2-regularised multinomial regression on standardised features, fitted by L-BFGS. It gives
    logits. `even` draws the features' scales together, which few examples cannot tell apart."""
    mean, spread = train.features.mean(axis=0), train.features.std(axis=0) + 1e-6
    if even:
        spread = np.sqrt((spread**2 + np.mean(spread**2)) / 2)
    inputs = _with_bias((train.features - mean) / spread)
    shape = inputs.shape[1], train.labels.max() + 1
    penalty = LOGISTIC_PENALTY / len(inputs)

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(shape)
        loss, gradient = _cross_entropy(weights, inputs, train.labels)
        gradient[:-1] += penalty * weights[:-1]
        return loss + penalty / 2 * np.square(weights[:-1]).sum(), gradient.ravel()

    options = {"maxiter": LOGISTIC_ITERATIONS}
    fit = minimize(objective, np.zeros(shape).ravel(), method="L-BFGS-B", jac=True, options=options)
    return lambda features: _with_bias((features - mean) / spread) @ fit.x.reshape(shape)


def sgd_hits(train: Examples, test: Examples, iterations: int) -> list[np.ndarray]:
    """The probe of Patel et al.: the test examples that it gets right, along its training."""
    inputs, test_inputs = _with_bias(train.features), _with_bias(test.features)
    weights = np.zeros((inputs.shape[1], train.labels.max() + 1))
    moments, totals = np.zeros((1, weights.size)), np.zeros(TOTALS)
    rng, hits = np.random.default_rng(0), []
    for remaining in reversed(range(iterations)):
        batch = rng.choice(len(inputs), min(SGD_BATCH, len(inputs)), replace=False)
        _, gradient = _cross_entropy(weights, inputs[batch], train.labels[batch])
        descend(SGD_RULE, weights.reshape(-1), gradient.ravel(), moments, totals)
        if remaining % max(iterations // SGD_CHECKS, 1) == 0:
            hits.append((test_inputs @ weights).argmax(axis=1) == test.labels)
    return hits


def knn_accuracy(train: Examples, test: Examples) -> float:
    """The nearest neighbours by cosine vote, each with the weight exp(cosine / temperature)."""
    bank, queries = (
        side.features / (np.linalg.norm(side.features, axis=1, keepdims=True) + 1e-12)
        for side in (train, test)
    )
    count = min(NEIGHBOURS, len(bank))
    votes = np.zeros((len(queries), train.labels.max() + 1))
    for start in range(0, len(queries), KNN_ROWS):
        cosines = queries[start : start + KNN_ROWS] @ bank.T
        nearest = np.argpartition(-cosines, count - 1, axis=1)[:, :count]
        rows = np.arange(len(cosines))[:, None]
        weights = np.exp(cosines[rows, nearest] / KNN_TEMPERATURE)
        np.add.at(votes, (start + rows, train.labels[nearest]), weights)
    return float(np.mean(votes.argmax(axis=1) == test.labels))


def _cross_entropy(
    weights: np.ndarray, inputs: np.ndarray, labels: Ints
) -> tuple[float, np.ndarray]:
    rows = np.arange(len(inputs))
    logs = log_softmax(inputs @ weights, axis=1)
    errors = np.exp(logs)
    errors[rows, labels] -= 1
    return -logs[rows, labels].mean(), inputs.T @ errors / len(inputs)


def _with_bias(features: np.ndarray) -> np.ndarray:
    return np.column_stack([features, np.ones(len(features))])
