"""The tabular models as river estimators. Needs river: `pip install '.[river]'`."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from river import base

from aso_ray.config import load_config
from aso_ray.methods.base import MethodSetup
from aso_ray.methods.fixed import FixedRate
from aso_ray.streams.tables.rows import Rows
from aso_ray.streams.tables.vocabulary import Task, Vocabulary
from aso_ray.workloads.learner import LearnerSetup
from aso_ray.workloads.odl.config import OdlWorkloadConfig
from aso_ray.workloads.odl.table_learner import Predictions, Problem
from aso_ray.workloads.odl.workload import build_learner, default_rate

Row = Mapping[Any, Any]


class _Estimator:
    """Learns row by row, as the `table` preset does. Only learning makes a feature known.

    The block forms take a pandas frame or any iterable of rows, and answer in kind.
    """

    _task: Task

    def __init__(
        self, model: str = "stack", settings: Mapping[str, Any] | None = None, seed: int = 0
    ) -> None:
        """`settings` holds `model.*` and `optim.*` keys, such as {"model.layers": 3}."""
        self.model, self.settings, self.seed = model, settings, seed
        config = load_config("table", {"model.name": model, "seed": seed, **(settings or {})}).task
        assert isinstance(config, OdlWorkloadConfig)
        setup = LearnerSetup(config.optim.rule(default_rate(config), adagrad=False), slots=1)
        problem = Problem(regression=self._task == "regression", seed=seed)
        self._learner = build_learner(config.model, problem, setup)
        self._method = FixedRate(MethodSetup(batch_size=1, seed=seed), kappa=1)
        self._vocabulary = Vocabulary(self._task)

    def learn_one(self, x: Row, y: Any) -> None:
        self._learn(self._vocabulary.encode(x, y))

    def learn_many(self, X: Any, y: Iterable[Any]) -> None:
        """The same as `learn_one` on each row in turn."""
        pairs = list(zip(_rows_of(X), y, strict=True))
        self._learn(Rows.concatenate([self._vocabulary.encode(*pair) for pair in pairs]))

    def predict_one(self, x: Row, **_: Any) -> Any:
        return self._name(self._predict([x]).values[0])

    def predict_many(self, X: Any) -> Any:
        names = [self._name(value) for value in self._predict(_rows_of(X)).values]
        if not _is_frame(X):
            return names
        import pandas

        return pandas.Series(names, index=X.index)

    def _name(self, value: float) -> Any:
        return float(value)

    def _learn(self, rows: Rows) -> None:
        self._learner.follow(rows, self._method.propose(len(rows)))

    def _predict(self, rows: Iterable[Row]) -> Predictions:
        encoded = [self._vocabulary.encode(row, grow=False) for row in rows]
        return self._learner.predict(Rows.concatenate(encoded))


class Regressor(_Estimator, base.Regressor):
    _task: Task = "regression"


class Classifier(_Estimator, base.Classifier):
    _task: Task = "classification"

    @property
    def _multiclass(self) -> bool:
        return True

    def predict_proba_one(self, x: Row, **_: Any) -> dict[Any, float]:
        return self._by_class(self._predict([x]).probabilities[0])

    def predict_proba_many(self, X: Any) -> Any:
        chances = [self._by_class(row) for row in self._predict(_rows_of(X)).probabilities]
        if not _is_frame(X):
            return chances
        import pandas

        return pandas.DataFrame(chances, index=X.index)

    def _by_class(self, probabilities: np.ndarray) -> dict[Any, float]:
        return dict(zip(self._vocabulary.classes, probabilities.tolist(), strict=False))

    def _name(self, value: float) -> Any:
        return None if math.isnan(value) else self._vocabulary.classes[int(value)]


def _is_frame(block: Any) -> bool:
    return hasattr(block, "iloc")


def _rows_of(block: Any) -> Iterable[Row]:
    return block.to_dict("records") if _is_frame(block) else block
