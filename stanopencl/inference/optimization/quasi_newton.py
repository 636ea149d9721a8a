"""Preconditioned BFGS and L-BFGS iterations."""

from collections import deque
from typing import TypeAlias

import numpy as np
from scipy.optimize import BFGS, LbfgsInvHessProduct
from scipy.sparse import sparray

from stanopencl.inference.optimization.objective import Iterate, Objective

# A matrix whose columns span the search space, scaled to about one standard deviation each.
Basis: TypeAlias = np.ndarray | sparray

_HISTORY_SIZE = 10
_MAX_STALLED_ITERATIONS = 3


class LimitedMemoryBFGS:
    """An inverse Hessian with the `update` and `dot` of SciPy's `BFGS`."""

    def __init__(self, history_size: int = _HISTORY_SIZE) -> None:
        self.history: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=history_size)

    def update(self, step: np.ndarray, gradient_change: np.ndarray) -> None:
        self.history.append((step, gradient_change))

    def dot(self, gradient: np.ndarray) -> np.ndarray:
        if not self.history:
            return gradient / max(float(np.linalg.norm(gradient)), 1.0)
        steps, changes = map(np.array, zip(*self.history, strict=True))
        scale = (steps[-1] @ changes[-1]) / (changes[-1] @ changes[-1])
        return LbfgsInvHessProduct(steps / scale, changes).matvec(gradient) * scale


def run_quasi_newton(
    objective: Objective,
    current: Iterate,
    basis: Basis,
    max_iterations: int,
    min_increase: float,
    full_memory: bool = False,
    path: list[Iterate] | None = None,
) -> Iterate:
    """Iterate until the density repeatedly increases by no more than `min_increase`.

    Each new iterate is appended to `path`.
    """
    inverse_hessian = LimitedMemoryBFGS()
    if full_memory:
        inverse_hessian = BFGS(min_curvature=0, init_scale=1.0)
        inverse_hessian.initialize(basis.shape[1], "inv_hess")
    gradient, stalled_count = basis.T @ current.gradient, 0
    for _ in range(min(max_iterations, objective.remaining_iterations)):
        direction = inverse_hessian.dot(gradient)
        step = basis @ direction
        previous, current = current, objective.search_line(current, step)
        if current is previous:
            break
        if path is not None:
            path.append(current)
        objective.remaining_iterations -= 1
        stalled = current.density - previous.density <= max(min_increase, current.rounding_error)
        stalled_count = stalled_count + 1 if stalled else 0
        if stalled_count == _MAX_STALLED_ITERATIONS:
            break
        length = ((current.point - previous.point) @ step) / (step @ step)
        previous_gradient, gradient = gradient, basis.T @ current.gradient
        if 0 < length * direction @ (change := previous_gradient - gradient) < np.inf:
            inverse_hessian.update(length * direction, change)
    return current
