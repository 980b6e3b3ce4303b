"""Many small least-squares problems at once, with NaN for a missing value."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

# Keeps a problem with too few values solvable. Ridges are relative to the Gram matrix, so they have no unit.
TINY_RIDGE = 1e-9
# Sweeps of coordinate descent for one non-negative solution; each starts from the last solution.
DESCENT_SWEEPS = 20

Floats = NDArray[np.float64]
# From the Gram matrices, the right-hand sides and a first guess, to the solutions.
Solver = Callable[[Floats, Floats, Floats], Floats]


def normal_equations(basis: Floats, values: Floats, weights: Floats | None = None) -> tuple[Floats, Floats]:
    """For each row of `values`, the Gram matrix and right-hand side of fitting it as `basis @ x`.

    `basis` is (values, rank) where all rows share it, and (rows, values, rank) where each has its own.
    """
    weights = np.isfinite(values) * (1.0 if weights is None else weights)
    weighted = weights * np.nan_to_num(values)
    rank = basis.shape[-1]
    if basis.ndim == 2:
        products = (basis[:, :, None] * basis[:, None, :]).reshape(-1, rank * rank)
        return (weights @ products).reshape(-1, rank, rank), weighted @ basis
    return (basis.mT * weights[:, None, :]) @ basis, (weighted[:, None, :] @ basis)[:, 0]


def with_ridge(gram: Floats, ridge: float) -> Floats:
    rank = gram.shape[-1]
    scale = float(np.trace(gram, axis1=1, axis2=2).mean()) / rank or 1.0
    return gram + max(ridge, TINY_RIDGE) * scale * np.eye(rank)


def solve_free(gram: Floats, right: Floats, start: Floats) -> Floats:
    return np.asarray(np.linalg.solve(gram, right[..., None])[..., 0], dtype=np.float64)


def solve_non_negative(gram: Floats, right: Floats, start: Floats) -> Floats:
    solution = start.copy()
    for _ in range(DESCENT_SWEEPS):
        for axis in range(solution.shape[1]):
            slope = np.einsum("ij,ij->i", gram[:, axis], solution) - right[:, axis]
            solution[:, axis] = np.maximum(solution[:, axis] - slope / gram[:, axis, axis], 0)
    return solution
