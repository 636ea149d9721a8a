"""Newton steps from central differences of the gradient, with or without a dense Hessian."""

from dataclasses import dataclass, field

import numpy as np
from scipy.linalg import qr, solve_triangular
from scipy.sparse import diags_array

from stanopencl.inference.optimization.objective import Iterate, Objective
from stanopencl.inference.optimization.quasi_newton import Basis

MAX_DENSE_DIMENSION = 500
DIFFERENCE_STEP = 1e-3  # in standard deviations, and at most this fraction of `magnitudes`
_MAX_RESCALINGS = 8
_MAX_SHRINKS = 8
_MAX_PROBE_DIRECTIONS = 20
_MIN_EIGENVALUE = 1e-10
_MAX_ASYMMETRY = 0.1
_MAX_RELATIVE_SCALE = 1e6
_PRODUCTS_PER_ITERATION = 20
_SADDLE_SEARCH_PRODUCTS = 50
_RESIDUAL_REDUCTION = 1e-4


class RejectedNeighborError(Exception):
    """Every difference step along some direction ends at a rejected point."""


@dataclass
class NewtonStep:
    step: np.ndarray
    basis: Basis
    # Whether the gradient is linear over the difference steps. It is not across a kink.
    smooth: bool
    # False if conjugate gradients were truncated, so that `step` may be too short.
    solved: bool = True
    # Directions in which the log density is convex or nearly flat, which `step` cannot judge.
    probe_directions: list[np.ndarray] = field(default_factory=list)


def _compute_differences(
    objective: Objective, center: Iterate, steps: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Difference the gradient along each row of `steps`.

    Return for each row the factor by which it was shrunk to avoid a rejection, its product with the
    negative Hessian, and the second difference of the gradient.
    """
    factors, pending = np.ones((len(steps), 1)), np.arange(len(steps))
    forward, backward = np.empty(steps.shape), np.empty(steps.shape)
    for _ in range(_MAX_SHRINKS):
        offsets = factors[pending] * steps[pending]
        gradients = objective.evaluate_batch(center.point + np.vstack([offsets, -offsets]))[1]
        forward[pending], backward[pending] = np.split(gradients, 2)
        pending = np.flatnonzero(np.isnan(forward[:, 0]) | np.isnan(backward[:, 0]))
        if not len(pending):
            return factors, (backward - forward) / 2, forward + backward - 2 * center.gradient
        factors[pending] /= 16
    raise RejectedNeighborError


def compute_dense_step(
    objective: Objective, center: Iterate, basis: Basis, step_size: float = DIFFERENCE_STEP
) -> NewtonStep:
    """Difference the gradient along `basis`, and whiten `basis` by the resulting Hessian.

    Repeating this resolves condition numbers that differences along the axes cannot.
    """
    basis = basis if isinstance(basis, np.ndarray) else basis.toarray()
    for _ in range(_MAX_RESCALINGS):
        lengths = np.maximum(center.compute_relative_length(basis.T), 1)
        steps = step_size * basis.T / lengths[:, None]
        factors, products, second_differences = _compute_differences(objective, center, steps)
        steps *= factors
        hessian = steps @ products.T
        hessian = np.nan_to_num(hessian + hessian.T) / 2
        diagonal = np.abs(np.diag(hessian))
        # The lower bounds keep the step finite where the log density is linear or constant.
        scales = np.sqrt(np.maximum(diagonal, 1e-6 * np.abs(steps @ center.gradient) + 1e-30))
        eigenvalues, eigenvectors = np.linalg.eigh(hessian / np.outer(scales, scales))
        root = np.sqrt(np.maximum(np.abs(eigenvalues), _MIN_EIGENVALUE))[:, None] * eigenvectors.T
        # Pivoting keeps flat directions last, so that they are not mixed into the other columns.
        triangle, order = qr(root * scales, mode="r", pivoting=True, check_finite=False)
        basis = solve_triangular(triangle, steps[order], trans="T", check_finite=False).T
        ratios = np.abs(np.diag(triangle)) / step_size
        flat = center.compute_relative_length(basis.T) > 1
        too_short = (ratios < 0.1) & (factors[order, 0] == 1) & ~(flat & (lengths[order] > 1))
        if not (too_short | (ratios > 10)).any():
            break
    asymmetry = np.abs(np.sum(steps * second_differences, axis=1)).max() / step_size**2
    convex = (eigenvectors[:, eigenvalues < 0].T / scales) @ steps * step_size
    return NewtonStep(
        basis @ (basis.T @ center.gradient),
        basis,
        smooth=bool(asymmetry < _MAX_ASYMMETRY and ratios.max() <= 10),
        probe_directions=[
            *convex[:_MAX_PROBE_DIRECTIONS],
            *basis.T[flat][::-1][:_MAX_PROBE_DIRECTIONS],
        ],
    )


def _equilibrate_scales(
    objective: Objective, center: Iterate, scales: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, bool]:
    """Return scales that give the Hessian's rows about unit norm, and `NewtonStep.smooth`."""
    for _ in range(_MAX_RESCALINGS):
        bounded = np.minimum(scales, center.magnitudes)
        steps = DIFFERENCE_STEP * bounded * rng.choice([-1.0, 1.0], (4, len(scales)))
        factors, products, second_differences = _compute_differences(objective, center, steps)
        norms = np.sqrt(np.mean((products / factors) ** 2, axis=0)) * bounded / DIFFERENCE_STEP
        previous = scales
        scales = np.minimum(bounded / np.sqrt(norms), _MAX_RELATIVE_SCALE * center.magnitudes)
        scales = np.maximum(scales, 1e-6 * bounded)
        if np.abs(np.log(scales / previous)).max() < np.log(4):
            break
    asymmetry = np.abs(steps * second_differences).max() / DIFFERENCE_STEP**2
    return scales, bool(asymmetry < _MAX_ASYMMETRY)


def _run_conjugate_gradients(
    objective: Objective, center: Iterate, scales: np.ndarray, residual: np.ndarray, limit: int
) -> tuple[np.ndarray, bool, list[np.ndarray]]:
    """Solve the scaled Newton equations for `residual`, in at most `limit` products.

    Return the step, whether it ended before `limit`, and any direction that is not concave,
    which SciPy's `cg` does not report.
    """
    bounds = DIFFERENCE_STEP * np.minimum(scales, center.magnitudes)
    solution, direction = np.zeros_like(residual), residual
    squared_norm = initial_squared_norm = residual @ residual
    for index in range(limit):
        if squared_norm <= _RESIDUAL_REDUCTION**2 * initial_squared_norm:
            return solution, True, []
        if (index + 1) % _PRODUCTS_PER_ITERATION == 0:
            objective.remaining_iterations -= 1
        step = scales * direction
        length = 1 / np.linalg.norm(step / bounds)
        (factor,), (product,), _ = _compute_differences(objective, center, length * step[None])
        product = scales * product / (factor * length)
        if not (curvature := direction @ product) > 0:
            return solution if index else step, True, [length * step]
        solution = solution + squared_norm / curvature * step
        residual = residual - squared_norm / curvature * product
        previous_squared_norm, squared_norm = squared_norm, residual @ residual
        direction = residual + squared_norm / previous_squared_norm * direction
    return solution, False, []


def compute_matrix_free_step(
    objective: Objective, center: Iterate, basis: Basis, rng: np.random.Generator
) -> NewtonStep:
    """Take a Newton-CG step with diagonal scaling, in memory linear in the dimension."""
    scales, smooth = _equilibrate_scales(objective, center, basis.diagonal(), rng)
    # Half the remaining iterations, so that some are left to use the step.
    limit = _PRODUCTS_PER_ITERATION * (objective.remaining_iterations // 2 + 1)
    step, solved, directions = _run_conjugate_gradients(
        objective, center, scales, scales * center.gradient, limit if smooth else 20
    )
    # At a saddle point the gradient has no component along the convex directions.
    directions += _run_conjugate_gradients(
        objective, center, scales, rng.normal(size=len(scales)), _SADDLE_SEARCH_PRODUCTS
    )[2]
    flat = scales > 1e2 * center.magnitudes
    if flat.any():
        directions.append(flat * center.point)
        directions.append(flat * (center.point * center.gradient < 0) * center.point)
    return NewtonStep(step, diags_array(scales), smooth, solved, directions)
