"""The tabular models as river estimators. Needs river: `pip install '.[river]'`."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import pandas
from river import base

from aso_ray.config import Config, load_config
from aso_ray.core.learner import LearnerSetup
from aso_ray.streams.tables.vocabulary import Row
from aso_ray.workloads.tabular.config import LabelsConfig, OdlWorkloadConfig
from aso_ray.workloads.tabular.feed import Feed
from aso_ray.workloads.tabular.learner import Problem


class _Estimator:
    """Learns row by row, as the `table` preset does. Only learning makes a feature known.

    The block forms take a pandas frame or any iterable of rows, and answer in kind.
    """

    _regression = False

    def __init__(
        self, model: str = "stack", settings: Mapping[str, Any] | None = None, seed: int = 0
    ) -> None:
        """`settings` holds `model.*` and `optim.*` keys, such as {"model.layers": 3}."""
        self.model, self.settings, self.seed = model, settings, seed
        overrides = {"model.name": model, "seed": seed, **(settings or {})}
        self._config = load_config("table", overrides).to_dict()
        self._feed = self._new_feed()

    def __getstate__(self) -> dict[str, Any]:
        """A copy is built from the config, which runs any plugin, and is then filled."""
        return vars(self) | {"_feed": self._feed.state()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._feed = self._new_feed(state["_feed"])

    def _new_feed(self, state: dict[str, Any] | None = None) -> Feed:
        config = Config.from_dict(self._config).task
        assert isinstance(config, OdlWorkloadConfig)
        setup = LearnerSetup(config.optim.rule(config.default_rate, adagrad=False), slots=1)
        labels, forecast = LabelsConfig(correctable=0), config.model.forecast
        problem = Problem(self._regression, False, True, labels, self.seed, forecast)
        return Feed(config.model.learner(problem, setup), state)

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
        return pandas.Series(names, X.index) if isinstance(X, pandas.DataFrame) else names

    def _name(self, value: float) -> Any:
        return value


class Regressor(_Estimator, base.Regressor):
    """Predicts an amount with one of the tabular models."""

    _regression = True


class Classifier(_Estimator, base.Classifier):
    """Predicts a class with one of the tabular models. Classes are learned as they come."""

    _multiclass = True

    def predict_proba_one(self, x: Row, **_: Any) -> dict[Any, float]:
        _values, probabilities = self._feed.predict_one(x)
        return self._by_class(probabilities.tolist()[0])

    def predict_proba_many(self, X: Any) -> Any:
        probabilities = self._feed.predict_many(_rows_of(X)).probabilities
        chances = list(map(self._by_class, probabilities.tolist()))
        return pandas.DataFrame(chances, X.index) if isinstance(X, pandas.DataFrame) else chances

    def _by_class(self, probabilities: list[float]) -> dict[Any, float]:
        return dict(zip(self._feed.vocabulary.classes, probabilities, strict=False))

    def _name(self, value: float) -> Any:
        return None if math.isnan(value) else self._feed.vocabulary.classes[int(value)]


def _rows_of(block: Any) -> Iterable[Row]:
    return block.to_dict("records") if isinstance(block, pandas.DataFrame) else block
