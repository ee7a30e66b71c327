"""One gradient step on a flat vector.

`descend` uses only operators that NumPy, Numba and torch share, so it is written once for all
three. It never branches on a value, which would make the host wait for a GPU.
"""

from typing import Any, Literal, NamedTuple

from numba.extending import register_jitable
from pydantic import (
    Field,
    PositiveFloat,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from aso_ray.core.settings import Settings

# Positions in `totals`, the rule's running scalars.
STEPS, SQUARED_NORMS = 0, 1
TOTALS = 2

ADAM_EPSILON = 1e-8
TREND_DECAY = 0.9


class OptimConfig(Settings):
    name: Literal["sgd", "adamw"] = "sgd"
    """The update rule. Under `optim.rate=auto` the default is `adamw`."""
    rate: PositiveFloat | Literal["auto"] | None = None
    """Learning rate. With `auto`, `aso_long` finds it by races. Under `adagrad` and `mag` it
    multiplies their step size, and is 1 if unset."""
    average: bool | None = None
    """The result is an average of the weights, and not the last ones. Unset: under `auto`."""
    momentum: float | None = Field(None, ge=0, lt=1)
    """Momentum of `sgd` (0 if unset), or the first decay of `adamw` (0.9)."""
    weight_decay: float = Field(0.0, ge=0)
    """Decoupled weight decay."""
    radius: PositiveFloat | None = None
    """Project the weights onto the ball of this radius after each step."""

    @field_validator("rate", mode="wrap")
    @classmethod
    def _one_message(cls, rate: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        try:
            return validate(rate)
        except ValidationError:
            raise ValueError(f"expected auto or a number greater than 0, not {rate!r}") from None

    @model_validator(mode="before")
    @classmethod
    def _suit_auto(cls, section: Any) -> Any:
        if not isinstance(section, dict) or section.get("rate") != "auto":
            return section
        if section.get("average") is False:
            raise ValueError("optim.rate=auto needs the average. For the last weights, give a rate")
        return {"name": "adamw"} | section

    def rule(self, default_rate: float, adagrad: bool, orthogonal: bool = False) -> "Rule":
        adam = self.name == "adamw"
        default_momentum = 0.9 if adam else 0.0
        given = None if self.rate == "auto" else self.rate
        return Rule(
            rate=given or (1.0 if adagrad else default_rate),
            momentum=default_momentum if self.momentum is None else self.momentum,
            weight_decay=self.weight_decay,
            radius=self.radius or 0.0,
            adam=adam,
            adagrad=adagrad,
            orthogonal=orthogonal,
        )


class Rule(NamedTuple):
    """An optimiser's settings, in a form that compiled kernels accept."""

    rate: float
    momentum: float = 0.0
    weight_decay: float = 0.0
    radius: float = 0.0
    adam: bool = False
    adagrad: bool = False
    orthogonal: bool = False
    second_decay: float = 0.999

    @property
    def moment_count(self) -> int:
        """How many vectors of the weights' size the rule remembers."""
        return (2 if self.adam else int(self.momentum > 0)) + self.orthogonal

    @property
    def piecewise(self) -> bool:
        """Whether `descend` may be called on a vector's pieces, each with the same `totals`."""
        return not (self.adagrad or self.orthogonal or self.radius)


@register_jitable
def descend(rule: Rule, weights: Any, gradient: Any, moments: Any, totals: Any) -> None:
    """Step `weights` in place (equation 2 of Patel et al.), using `gradient` as scratch space.

    `moments` has `rule.moment_count` rows and `totals` has TOTALS entries; both start at zero.
    """
    rate = rule.rate
    if rule.orthogonal:
        _remove_trend(gradient, moments[len(moments) - 1])
    if rule.adagrad:
        # The scalar form, η_t = (Σ‖g_k‖²)^(-1/2), of Dorfman and Levy (2022).
        totals[SQUARED_NORMS] += gradient @ gradient
        rate = rate / (totals[SQUARED_NORMS] + 1e-30) ** 0.5
    if rule.adam:
        totals[STEPS] += 1
        _adam_direction(rule, gradient, moments[0], moments[1], totals[STEPS])
    elif rule.momentum > 0:
        velocity = moments[0]
        velocity *= rule.momentum
        velocity += gradient
        gradient[:] = velocity
    if rule.weight_decay > 0:
        weights *= 1 - rate * rule.weight_decay
    gradient *= rate
    weights -= gradient
    if rule.radius > 0:
        norm = (weights @ weights) ** 0.5
        larger = (norm + rule.radius + abs(norm - rule.radius)) / 2
        weights *= rule.radius / larger


@register_jitable
def _remove_trend(gradient: Any, trend: Any) -> None:
    """Subtract the gradient's projection on a moving average of past ones (Han et al., 2025)."""
    projection = (gradient @ trend) / (trend @ trend + 1e-30) * trend
    trend *= TREND_DECAY
    trend += (1 - TREND_DECAY) * gradient
    gradient -= projection


@register_jitable
def _adam_direction(rule: Rule, gradient: Any, mean: Any, square: Any, steps: Any) -> None:
    """Replace `gradient` by Adam's direction (Kingma and Ba, 2015)."""
    decay, second_decay = rule.momentum, rule.second_decay
    mean *= decay
    mean += (1 - decay) * gradient
    gradient *= gradient
    gradient *= 1 - second_decay
    square *= second_decay
    square += gradient
    spread = (square / (1 - second_decay**steps)) ** 0.5 + ADAM_EPSILON
    gradient[:] = mean / (1 - decay**steps) / spread
