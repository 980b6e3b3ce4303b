"""The prediction and the SGD step, the same on one machine and on many.

    prediction(i, j) = mean + a_i + b_j + u_i . v_j

The loss of an edge is its weight times a robust (or squared) loss of its error, plus 1/n_i of its row's
ridge and 1/n_j of its column's, where n is the number of edges. Each id has its own step, which shrinks
with the gradients that it has seen (AdaGrad): a site with a million edges and a client with five both
learn at a fitting rate.

An id's state is one row of floats: its factors, padded with zeros to whole lanes, then the slots below.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dmfpeer.fit.compiled import compiled
from dmfpeer.fit.lanes import LANES, load, multiply_add, repeat, store, total
from dmfpeer.fit.scales import Scale
from dmfpeer.model.loss import robust_weight

Block = NDArray[np.float32]
# A row for each edge: the row id, the column id, then the bits of two floats, the value and the weight.
Edges = NDArray[np.int32]

# A tuple's length is part of its type. Passing a row's length that way compiles the loops for that length.
Shape = tuple[int, ...]

# Edges that go through the step's stages together.
BATCH = 32
BIAS, GRADIENTS, INVERSE_DEGREE, SLOTS = 0, 1, 2, 4
# Factors start here, well below the targets' spread of 1, so that the strongest patterns form first.
INITIAL_SIZE = 0.05
INITIAL_GRADIENTS = 1.0
# A bias has the whole error to itself, and needs a smaller step than a factor.
BIAS_STEP = 0.5
# The ridge pulls toward this and not 0, because arithmetic on denormal floats is many times slower.
NEAR_ZERO = 1e-12
# A target's leading 12 bits look up its tolerance: within 2%, and far cheaper than a power.
_TOLERANCE_SHIFT = 20

_robust_weight = compiled(robust_weight)


class Step(NamedTuple):
    """One model's settings for a pass.

    Errors well beyond `sqrt(variance)` count as outliers. `convex` blends a Student-t loss (0), under which
    their pull fades, with a pseudo-Huber loss (1), under which it levels off.
    """

    size: float
    variance: float
    bias_ridge: float
    top_ridge: float
    convex: float
    ridge: Block


def padded(rank: int) -> int:
    return -(-rank // LANES) * LANES


def new_block(degrees: NDArray[np.int64], rank: int, rng: np.random.Generator) -> Block:
    width = padded(rank)
    block = np.zeros((len(degrees), width + SLOTS), np.float32)
    block[:, :rank] = INITIAL_SIZE * rng.standard_normal((len(degrees), rank), np.float32)
    block[:, width + GRADIENTS] = INITIAL_GRADIENTS
    block[:, width + INVERSE_DEGREE] = 1 / degrees
    return block


def learned(block: Block, rank: int) -> Block:
    """What a saved model keeps of a block: each id's bias, then its factors."""
    return block[:, [padded(rank) + BIAS, *range(rank)]]


def squared_tolerances(scale: Scale) -> Block:
    leading = np.arange(1 << (32 - _TOLERANCE_SHIFT), dtype=np.uint32) << _TOLERANCE_SHIFT
    middles = (leading | 1 << (_TOLERANCE_SHIFT - 1)).view(np.float32)
    return np.square(scale.tolerance(np.where(np.isfinite(middles), middles, 0))).astype(np.float32)


def predict(edges: Edges, rows: Block, columns: Block, mean: float) -> Block:
    return _predict(edges, rows.ravel(), columns.ravel(), _shape(rows), np.float32(mean))


def update(edges: Edges, rows: Block, columns: Block, mean: float, tolerances: Block, step: Step) -> None:
    """One SGD step for each edge, in place. It takes no lock: threads may share a block (Hogwild)."""
    size, variance, bias_ridge, top_ridge, convex, center = np.array([*step[:-1], mean], np.float32)
    us, vs, shape = rows.ravel(), columns.ravel(), _shape(rows)
    _update(
        edges, us, vs, shape, center, tolerances, size, variance, bias_ridge, top_ridge, convex, step.ridge
    )


def prepare(block: Block) -> None:
    """Compile the step for blocks of this width now, so that the first pass's timing is of learning."""
    nothing = np.empty(0, np.float32)
    update(np.empty((0, 4), np.int32), block, block, 0, nothing, Step(0, 1, 1, 1, 1, nothing))


def _shape(block: Block) -> Shape:
    return (0,) * int(block.shape[1] // SLOTS)


@compiled
def _deviation(us: Block, i: int, vs: Block, j: int, width: int) -> np.float32:
    """The prediction less the mean, for the ids that start at `i` and `j` of two flat blocks."""
    products = repeat(np.float32(0))
    for k in range(0, width, LANES):
        products = multiply_add(load(us, i + k), load(vs, j + k), products)
    deviation: np.float32 = total(products) + (
        us[np.uintp(i + width + BIAS)] + vs[np.uintp(j + width + BIAS)]
    )
    return deviation


@compiled
def _predict(edges: Edges, us: Block, vs: Block, shape: Shape, mean: np.float32) -> Block:
    stride = len(shape) * SLOTS
    predicted = np.empty(len(edges), np.float32)
    for e in range(len(edges)):
        predicted[e] = mean + _deviation(us, edges[e, 0] * stride, vs, edges[e, 1] * stride, stride - SLOTS)
    return predicted


@compiled
def _update(
    edges: Edges,
    us: Block,
    vs: Block,
    shape: Shape,
    mean: np.float32,
    tolerances: Block,
    size: np.float32,
    variance: np.float32,
    bias_ridge: np.float32,
    top_ridge: np.float32,
    convex: np.float32,
    ridges: Block,
) -> None:
    """An edge's step is one long chain of dependent arithmetic. Taking a few edges through each stage
    together lets the processor overlap them, at the price of gradients that are a few edges stale."""
    stride = len(shape) * SLOTS
    width = stride - SLOTS
    ids, numbers = edges.ravel(), edges.view(np.float32).ravel()
    # The ridge may pull a factor to zero in one step, but never past it.
    most = np.float32(1) / top_ridge
    gradients, leeways = np.zeros(BATCH, np.float32), np.ones(BATCH, np.float32)
    weights = np.zeros(BATCH, np.float32)
    rates, shrinks = np.ones(2 * BATCH, np.float32), np.zeros(2 * BATCH, np.float32)
    zero, one, offset = repeat(np.float32(0)), repeat(np.float32(1)), repeat(np.float32(-NEAR_ZERO))
    for start in range(0, len(edges), BATCH):
        count = min(BATCH, len(edges) - start)
        for e in range(count):
            at = 4 * (start + e)
            i, j = ids[np.uintp(at)] * stride, ids[np.uintp(at + 1)] * stride
            gradients[e] = _deviation(us, i, vs, j, width) + (mean - numbers[np.uintp(at + 2)])
            leeways[e] = tolerances[np.uint32(ids[np.uintp(at + 2)]) >> np.uint32(_TOLERANCE_SHIFT)]
            weights[e] = numbers[np.uintp(at + 3)]
        for e in range(BATCH):
            student = variance * np.float32(_robust_weight(gradients[e], variance * leeways[e]))
            huber = np.sqrt(student / leeways[e])
            gradients[e] *= weights[e] * (student + convex * (huber - student))
        for e in range(count):
            at = 4 * (start + e)
            i, j = ids[np.uintp(at)] * stride + width, ids[np.uintp(at + 1)] * stride + width
            square = gradients[e] * gradients[e]
            rates[e] = us[np.uintp(i + GRADIENTS)] = us[np.uintp(i + GRADIENTS)] + square
            rates[BATCH + e] = vs[np.uintp(j + GRADIENTS)] = vs[np.uintp(j + GRADIENTS)] + square
            shrinks[e], shrinks[BATCH + e] = (
                us[np.uintp(i + INVERSE_DEGREE)],
                vs[np.uintp(j + INVERSE_DEGREE)],
            )
        for side in (0, BATCH):
            for e in range(BATCH):
                rate = size / np.sqrt(abs(rates[side + e]))
                rates[side + e], shrinks[side + e] = (
                    -rate * gradients[e],
                    -min(rate * shrinks[side + e], most),
                )
        for e in range(count):
            at = 4 * (start + e)
            i, j = ids[np.uintp(at)] * stride, ids[np.uintp(at + 1)] * stride
            u_move, u_shrink, v_move, v_shrink = rates[e], shrinks[e], rates[BATCH + e], shrinks[BATCH + e]
            for k in range(0, width, LANES):
                u, v, ridge = load(us, i + k), load(vs, j + k), load(ridges, k)
                u_pull = multiply_add(ridge, multiply_add(u, one, offset), zero)
                v_pull = multiply_add(ridge, multiply_add(v, one, offset), zero)
                store(us, i + k, multiply_add(repeat(u_move), v, multiply_add(repeat(u_shrink), u_pull, u)))
                store(vs, j + k, multiply_add(repeat(v_move), u, multiply_add(repeat(v_shrink), v_pull, v)))
            a, b = np.uintp(i + width + BIAS), np.uintp(j + width + BIAS)
            us[a] += np.float32(BIAS_STEP) * (u_move + u_shrink * bias_ridge * us[a])
            vs[b] += np.float32(BIAS_STEP) * (v_move + v_shrink * bias_ridge * vs[b])
