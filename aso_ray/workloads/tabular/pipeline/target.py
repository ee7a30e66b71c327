"""What is known so far of the thing to predict, and the loss of a prediction.

A classifier has one output for each class that it has been told of, under a softmax and the cross
entropy. A regressor has one output, in standard deviations of the labels, under Huber's loss.
"""

import math

import numpy as np

from aso_ray.core.plan import Floats
from aso_ray.kernels.compiled import Record, fields, inlined, routine
from aso_ray.workloads.tabular.pipeline.moments import count_in, forget_outliers

# Smaller ones would breed subnormal floats, which are slow on many CPUs.
SMALLEST_SLOPE = 1e-10
# Labels that are mostly zero have long runs, so a repeat is weak evidence of a narrow range.
REPEATED_LABEL = 1 / 16

TABLE = fields(
    regression=np.bool_,
    absent_is_zero=np.bool_,
    simultaneous=np.bool_,  # with the next row, whose changes are then from the same values
    projecting=np.bool_,  # predictions stand in for labels, and nothing is learned from them
    outputs=np.int64,
    features=np.int64,
    rows=np.int64,
    labelled_rows=np.int64,  # how many labels the model has been given
    label_mean=np.float64,
    label_variance=np.float64,
    extra_weight=np.float64,  # by how much the rows' weights add up to more than their number
)


@inlined
def note_label(table: Record, moments: Record, label: float) -> bool:
    """Whether the label is to be learned from, which an outlier is not."""
    if table.regression:
        count_in(moments, label)
        if moments.outlying:
            return False
        forget_outliers(moments, label, REPEATED_LABEL)
        table.outputs, table.label_mean, table.label_variance = 1, moments.average, moments.variance
    else:
        table.outputs = max(table.outputs, int(label) + 1)
    table.labelled_rows += 1
    return True


@inlined
def standardized(table: Record, label: float) -> float:
    spread = math.sqrt(table.label_variance)
    return (label - table.label_mean) / spread if spread > 0 else 0.0


@inlined
def wanted(table: Record, label: float, output: int) -> float:
    """What a perfect prediction of `label` holds at `output`."""
    return standardized(table, label) if table.regression else 1.0 * (output == label)


@routine
def link(table: Record, outputs: Floats) -> None:
    """Turn raw outputs into a prediction, in place: a classifier's logits into probabilities."""
    if table.regression:
        return
    if table.outputs == 2:  # The same sums, without a branch that no CPU could predict.
        gap = outputs[1] - outputs[0]
        odds = math.exp(-abs(gap))
        outputs[int(gap > 0)], outputs[int(not gap > 0)] = 1 / (1 + odds), odds / (1 + odds)
        return
    largest, total = -math.inf, 0.0
    for output in range(table.outputs):
        largest = max(largest, outputs[output])
    for output in range(table.outputs):
        gap = outputs[output] - largest
        outputs[output] = math.exp(gap) if gap else 1.0
        total += outputs[output]
    for output in range(table.outputs):
        outputs[output] /= total


@inlined
def mix(weights: Floats, table: Record, experts: Floats, outputs: Floats) -> None:
    """A weighted sum of the rows of `experts`."""
    for output in range(table.outputs):
        total = 0.0
        for expert in range(len(experts)):
            total += weights[expert] * experts[expert, output]
        outputs[output] = total


@inlined
def loss_of(table: Record, prediction: Floats, label: float) -> float:
    if not table.regression:
        return -math.log(prediction[int(label)] + 1e-30)
    miss = abs(prediction[0] - standardized(table, label))
    return miss * miss / 2 if miss < 1 else miss - 0.5


@inlined
def slope_of(table: Record, prediction: Floats, label: float, output: int) -> float:
    """The derivative of `loss_of` by one raw output."""
    slope = clipped(prediction[output] - wanted(table, label, output), 1.0)
    return slope if abs(slope) > SMALLEST_SLOPE else 0.0


@inlined
def chance_loss(table: Record) -> float:
    """Stands for the loss of a batch without labels, which must not look like a good one."""
    return 0.5 if table.regression else math.log(max(table.outputs, 2))


@inlined
def clipped(value: float, bound: float) -> float:
    return min(max(value, -bound), bound)
