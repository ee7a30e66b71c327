"""Boosted trees (Friedman, 2001) that predict what a blend misses, under Huber's loss.

They are refitted on the latest rows now and then, and are trusted as far as they have been right.
All have one depth, so that a row is predicted within the compiled loop, from three flat arrays.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aso_ray.core.plan import Floats, Ints
from aso_ray.kernels.compiled import Record, fields, inlined, record
from aso_ray.kernels.jit import jit

TREES, DEPTH, BINS = 48, 5, 32
LEAVES = 2**DEPTH
RATE, LEAF_PENALTY, COLUMN_SHARE = 0.2, 20, 0.3
HUBER_BOUND = 3  # in usual misses
FEWEST_ROWS, MOST_ROWS, SORTED_ROWS = 500, 2**15, 1024
ABSENT = np.float32(-3e38)
TRUST_MEMORY, DOUBT = 2000, 5.0

BOOSTING = fields(
    rows=np.int64,
    cursor=np.int64,
    trees=np.int64,
    agreement=np.float64,  # of the trees with the misses
    power=np.float64,
    doubt=np.float64,
)
Singles = NDArray[np.float32]


class Boosting(NamedTuple):
    state: Record
    inputs: Singles
    """A ring of rows, with their `misses` and `weights`."""
    misses: Floats
    weights: Floats
    columns: NDArray[np.int32]
    """For each tree and node. Node n has the children 2n and 2n + 1, and the root is 1."""
    thresholds: Singles
    leaves: Floats


def empty_boosting(rows: int, width: int) -> Boosting:
    nodes = TREES, LEAVES
    stored = np.zeros((rows, width), np.float32), np.zeros(rows), np.zeros(rows)
    trees = np.zeros(nodes, np.int32), np.zeros(nodes, np.float32), np.zeros(nodes)
    return Boosting(record(BOOSTING), *stored, *trees)


def with_room(boosting: Boosting, more: int) -> Boosting:
    state, held = boosting.state, len(boosting.misses)
    if (extra := min(state.rows + more, MOST_ROWS) - held) <= 0:
        return boosting
    state.cursor = state.rows
    misses, weights = (np.pad(each, (0, extra)) for each in (boosting.misses, boosting.weights))
    inputs = np.pad(boosting.inputs, ((0, extra), (0, 0)))
    return boosting._replace(inputs=inputs, misses=misses, weights=weights)


@inlined
def correction(boosting: Boosting, inputs: Singles) -> float:
    total = 0.0
    for tree in range(boosting.state.trees):
        node = 1
        for _ in range(DEPTH):
            node = 2 * node + (
                inputs[boosting.columns[tree, node]] > boosting.thresholds[tree, node]
            )
        total += boosting.leaves[tree, node - LEAVES]
    return total


@inlined
def trust(state: Record) -> float:
    return min(state.agreement / (state.power + state.doubt), 1.0) if state.agreement > 0 else 0.0


@inlined
def judge(state: Record, said: float, miss: float, scale: float, independence: float) -> None:
    """The slope of the misses on what the trees said, reweighted towards the absolute error."""
    size = max(abs(miss - trust(state) * said), scale / 2)
    if size > 0:
        state.agreement += said * miss / size - state.agreement / TRUST_MEMORY
        state.power += said * said / size - state.power / TRUST_MEMORY
        state.doubt = DOUBT * scale / independence


@inlined
def keep(boosting: Boosting, inputs: Singles, miss: float, weight: float) -> None:
    state = boosting.state
    place = state.cursor % len(boosting.misses)
    for column in range(len(inputs)):
        boosting.inputs[place, column] = inputs[column]
    boosting.misses[place], boosting.weights[place] = miss, weight
    state.cursor, state.rows = place + 1, max(state.rows, place + 1)


def refit(boosting: Boosting, random: np.random.Generator) -> None:
    if (rows := boosting.state.rows) < FEWEST_ROWS:
        return
    inputs, misses = boosting.inputs[:rows], boosting.misses[:rows]
    ordered = np.sort(inputs[random.integers(rows, size=SORTED_ROWS)].T)
    if not len(varied := np.flatnonzero(ordered[:, 0] < ordered[:, -1])):
        return
    edges = np.array([_edges(ordered[column]) for column in varied])
    count = max(round(COLUMN_SHARE * len(varied)), 1)
    offered = np.sort(random.random((TREES, len(varied))).argsort()[:, :count])
    halves = random.permutation(rows)
    for half in np.split(halves, [rows // 2]):
        half.sort()
    bound = HUBER_BOUND * float(max(np.median(np.abs(misses)), np.abs(misses).mean() / 2))
    bins = _binned(inputs, halves, varied, edges)
    columns, cuts, leaves = _boost(bins, misses[halves], boosting.weights[halves], bound, offered)
    boosting.columns[:], boosting.thresholds[:] = varied[columns], edges[columns, cuts]
    boosting.leaves[:], boosting.state.trees = leaves, TREES


def _edges(ordered: Singles) -> Singles:
    """A bin holds the values up to its edge. Few distinct values get a bin each."""
    distinct = np.unique(ordered)
    edges = distinct if len(distinct) < BINS else np.unique(ordered[:: len(ordered) // BINS][1:])
    return np.append(edges, np.full(BINS - len(edges), np.inf, np.float32))


@jit(nogil=True)
def _binned(inputs: Singles, order: Ints, columns: Ints, edges: Singles) -> NDArray[np.uint8]:
    bins = np.empty((len(order), len(columns)), np.uint8)
    for row in range(len(order)):
        for place in range(len(columns)):
            value, below = inputs[order[row], columns[place]], 0
            for edge in range(BINS):
                below += value > edges[place, edge]
            bins[row, place] = below
    return bins


@jit(nogil=True, error_model="numpy")
def _boost(
    bins: NDArray[np.uint8], misses: Floats, weights: Floats, bound: float, offered: Ints
) -> tuple[Ints, Ints, Floats]:
    """The trees take turns on the two halves of the rows, and each chooses among some columns."""
    columns, cuts = np.zeros((TREES, LEAVES), np.int64), np.zeros((TREES, LEAVES), np.int64)
    leaves, nodes = np.zeros((TREES, LEAVES)), np.zeros(len(misses), np.uint32)
    sums = np.zeros((LEAVES, offered.shape[1], BINS, 2))
    for tree in range(TREES):
        start, end = tree % 2 * len(misses) // 2, (tree % 2 + 1) * len(misses) // 2
        for row in range(len(nodes)):
            nodes[row] = 1
        for depth in range(DEPTH):
            _add_up(bins, misses, weights, bound, offered[tree], nodes, start, end, depth, sums)
            for node in range(2**depth, 2 ** (depth + 1)):
                place, cut, left, right = _best_split(sums[node])
                columns[tree, node], cuts[tree, node] = offered[tree, place], cut
                leaves[tree, 2 * node % LEAVES], leaves[tree, (2 * node + 1) % LEAVES] = left, right
            for row in range(len(nodes)):
                at = nodes[row]
                nodes[row] = 2 * at + (bins[row, np.uint32(columns[tree, at])] > cuts[tree, at])
        for row in range(len(nodes)):
            misses[row] -= leaves[tree, nodes[row] - LEAVES]
    return columns, cuts, leaves


@jit(nogil=True)
def _add_up(
    bins: NDArray[np.uint8],
    misses: Floats,
    weights: Floats,
    bound: float,
    offered: Ints,
    nodes: NDArray[np.uint32],
    start: int,
    end: int,
    depth: int,
    sums: Floats,
) -> None:
    """The slopes and weights in each bin of each node of a level. An even node has what its parent
    has beyond its sibling."""
    flat = sums.reshape(LEAVES, -1)
    for node in range(2**depth, 2 ** (depth + 1)):
        for place in range(flat.shape[1]):
            flat[node, place] = 0.0
    for row in range(np.uint64(start), np.uint64(end)):
        if nodes[row] & 1:
            weight, own = weights[row], sums[nodes[row]]
            slope = weight * min(max(misses[row], -bound), bound)
            for place in range(len(offered)):
                found = bins[row, np.uint64(offered[place])]
                own[place, found, 0] += slope
                own[place, found, 1] += weight
    for node in range(max(2**depth, 2), 2 ** (depth + 1), 2):
        for place in range(flat.shape[1]):
            flat[node, place] = flat[node // 2, place] - flat[node + 1, place]


@inlined
def _best_split(sums: Floats) -> tuple[int, int, float, float]:
    """Its column and bin, and the two leaves' values. With the last bin, all rows go left."""
    slope = weight = 0.0
    for cut in range(BINS):
        slope, weight = slope + sums[0, cut, 0], weight + sums[0, cut, 1]
    whole = slope / (weight + LEAF_PENALTY)
    most, best = slope * whole, (0, BINS - 1, RATE * whole, 0.0)
    for place in range(len(sums) if weight > LEAF_PENALTY else 0):
        below = held = 0.0
        for cut in range(BINS - 1):
            below, held = below + sums[place, cut, 0], held + sums[place, cut, 1]
            left = below / (held + LEAF_PENALTY)
            right = (slope - below) / (weight - held + LEAF_PENALTY)
            gain = below * left + (slope - below) * right
            if gain > most * (1 + 1e-9):
                most, best = gain, (place, cut, RATE * left, RATE * right)
    return best
