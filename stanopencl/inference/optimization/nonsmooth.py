"""Optimization where there is no Hessian: at a kink, or on the boundary of the support."""

import numpy as np
from scipy.optimize import nnls
from scipy.sparse import diags_array

from stanopencl.inference.optimization.curvature import compute_dense_step
from stanopencl.inference.optimization.objective import Iterate, Objective
from stanopencl.inference.optimization.quasi_newton import run_quasi_newton

# Both are in standard deviations.
_SAMPLING_RADIUS = 1e-5
_SUBGRADIENT_TOLERANCE = 1e-3
_BOUNDARY_DISTANCE = 1e-9
_MAX_BOUNDARY_PROBES = 256


def maximize_nonsmooth(objective: Objective, current: Iterate) -> tuple[Iterate, bool]:
    """Run BFGS, which also converges at kinks. Return the result, and whether it is stationary."""
    # Differences over a whole standard deviation average over the kinks.
    basis = compute_dense_step(objective, current, np.eye(len(current.point)), 1.0).basis
    basis = basis / np.maximum(current.compute_relative_length(basis.T) / 1e6, 1)
    current = run_quasi_newton(
        objective, current, basis, objective.remaining_iterations, 1e-13, full_memory=True
    )
    gradients = [basis.T @ current.gradient]
    for _ in range(50 + 10 * len(current.point)):
        subgradient = _compute_shortest_combination(np.array(gradients))
        if (norm := np.linalg.norm(subgradient)) <= _SUBGRADIENT_TOLERANCE:
            return current, True
        step = basis @ subgradient * (_SAMPLING_RADIUS / norm)
        neighbor = objective.evaluate_point(current.point + step)
        gradients.append(basis.T @ neighbor.gradient)
        if not abs(neighbor.density - current.density) < _SUBGRADIENT_TOLERANCE:
            break
        if gradients[-1] @ subgradient > 0.9 * norm**2:
            return objective.search_line(neighbor, step), False
    return current, False


def _compute_shortest_combination(vectors: np.ndarray) -> np.ndarray:
    """Return the point of minimum norm in the convex hull of the rows of `vectors`."""
    matrix = np.vstack([vectors.T, np.ones(len(vectors))])
    try:
        weights = nnls(matrix, np.append(np.zeros(vectors.shape[1]), 1.0))[0]
    except (RuntimeError, ValueError):  # It reached its iteration limit, or a vector overflowed.
        return vectors[0]
    return weights @ vectors / weights.sum()


def maximize_along_boundary(objective: Objective, current: Iterate, min_increase: float) -> Iterate:
    """Hold fixed the coordinates whose gradient points out of the support, and move the others."""
    step = _BOUNDARY_DISTANCE * current.magnitudes * np.sign(current.gradient)
    free, groups = np.zeros(len(step)), [np.arange(len(step))]
    for _ in range(_MAX_BOUNDARY_PROBES):
        if not groups:
            break
        group, point = groups.pop(), current.point.copy()
        point[group] += step[group]
        if objective.evaluate_point(point).density > -np.inf:
            free[group] = 1
        elif len(group) > 1:
            groups += np.array_split(group, 2)
    return run_quasi_newton(objective, current, diags_array(free), 100, min_increase)
