"""The tabular models as river estimators. Needs river: `pip install '.[river]'`."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from river import base

from aso_ray.config import load_config
from aso_ray.core.learner import LearnerSetup
from aso_ray.streams.tables.vocabulary import Row, TaskName
from aso_ray.workloads.tabular.config import OdlWorkloadConfig
from aso_ray.workloads.tabular.feed import feed_for
from aso_ray.workloads.tabular.learner import Problem
from aso_ray.workloads.tabular.workload import build_learner, default_rate


class _Estimator:
    """Learns row by row, as the `table` preset does. Only learning makes a feature known.

    The block forms take a pandas frame or any iterable of rows, and answer in kind.
    """

    _task: TaskName

    def __init__(
        self, model: str = "stack", settings: Mapping[str, Any] | None = None, seed: int = 0
    ) -> None:
        """`settings` holds `model.*` and `optim.*` keys, such as {"model.layers": 3}."""
        self.model, self.settings, self.seed = model, settings, seed
        config = load_config("table", {"model.name": model, "seed": seed, **(settings or {})}).task
        assert isinstance(config, OdlWorkloadConfig)
        setup = LearnerSetup(config.optim.rule(default_rate(config), adagrad=False), slots=1)
        problem = Problem(regression=self._task == "regression", seed=seed)
        self._feed = feed_for(build_learner(config.model, problem, setup))

    def learn_one(self, x: Row, y: Any) -> None:
        self._feed.learn_one(x, y)

    def learn_many(self, X: Any, y: Iterable[Any]) -> None:
        """The same as `learn_one` on each row in turn."""
        self._feed.learn_many(_rows_of(X), y)

    def predict_one(self, x: Row, **_: Any) -> Any:
        values, _probabilities = self._feed.predict_one(x)
        return self._name(values.item())

    def predict_many(self, X: Any) -> Any:
        names = list(map(self._name, self._feed.predict_many(_rows_of(X)).values.tolist()))
        if not _is_frame(X):
            return names
        import pandas

        return pandas.Series(names, index=X.index)

    def _name(self, value: float) -> Any:
        return value


class Regressor(_Estimator, base.Regressor):
    """Predicts an amount with one of the tabular models."""

    _task: TaskName = "regression"


class Classifier(_Estimator, base.Classifier):
    """Predicts a class with one of the tabular models. Classes are learned as they come."""

    _task: TaskName = "classification"

    @property
    def _multiclass(self) -> bool:
        return True

    def predict_proba_one(self, x: Row, **_: Any) -> dict[Any, float]:
        _values, probabilities = self._feed.predict_one(x)
        return self._by_class(probabilities.tolist()[0])

    def predict_proba_many(self, X: Any) -> Any:
        probabilities = self._feed.predict_many(_rows_of(X)).probabilities
        chances = list(map(self._by_class, probabilities.tolist()))
        if not _is_frame(X):
            return chances
        import pandas

        return pandas.DataFrame(chances, index=X.index)

    def _by_class(self, probabilities: list[float]) -> dict[Any, float]:
        return dict(zip(self._feed.vocabulary.classes, probabilities, strict=False))

    def _name(self, value: float) -> Any:
        return None if math.isnan(value) else self._feed.vocabulary.classes[int(value)]


def _is_frame(block: Any) -> bool:
    return hasattr(block, "iloc")


def _rows_of(block: Any) -> Iterable[Row]:
    return block.to_dict("records") if _is_frame(block) else block
