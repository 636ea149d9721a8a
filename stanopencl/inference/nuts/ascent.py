"""Moves an initial point from the far tails, where NUTS takes tiny steps, toward the posterior."""

import numpy as np
from scipy import sparse

from stanopencl.inference.optimization.objective import Objective

_MAX_ROUNDS, _ITERATIONS_PER_ROUND = 10, 30
_MARGIN = 8  # times the gap


def ascend_density(objective: Objective, point: np.ndarray) -> np.ndarray:
    """Run L-BFGS, only while it gains much more than the gap between a mode and typical draws.

    Return the first iterate within a margin of the last. The mode of a hierarchical model can be
    far from its draws, or not exist, and NUTS is slow to leave the neck of a funnel.
    """
    from stanopencl.inference.optimization.quasi_newton import run_quasi_newton  # slow to import

    path, gap = [objective.evaluate_point(point)], len(point) / 2 + 5
    for _ in range(_MAX_ROUNDS):
        start, objective.remaining_iterations = path[-1], _ITERATIONS_PER_ROUND
        basis = sparse.diags_array((1 + np.abs(start.gradient)) ** -0.25)
        end = run_quasi_newton(objective, start, basis, _ITERATIONS_PER_ROUND, gap, path=path)
        path = [iterate for iterate in path if iterate.density >= end.density - _MARGIN * gap]
        if not end.density - start.density > _MARGIN * gap:
            break
    return path[0].point
