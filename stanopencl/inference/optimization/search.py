"""The mode of a model's density, by L-BFGS and Newton steps."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import stanio
from scipy.sparse import eye_array
from threadpoolctl import threadpool_limits

from stanopencl.inference.inits import Inits, convert_to_inits
from stanopencl.inference.optimization.convergence import Termination, Tolerances
from stanopencl.inference.optimization.curvature import (
    MAX_DENSE_DIMENSION,
    RejectedNeighborError,
    compute_dense_step,
    compute_matrix_free_step,
)
from stanopencl.inference.optimization.nonsmooth import maximize_along_boundary, maximize_nonsmooth
from stanopencl.inference.optimization.objective import Iterate, Objective
from stanopencl.inference.optimization.quasi_newton import run_quasi_newton
from stanopencl.inference.output.writer import select_columns
from stanopencl.inference.settings import check_integer
from stanopencl.runtime.model import Model

_ITERATIONS_PER_NEWTON_STEP = 100
_MAX_STALLED_ROUNDS = 3
# Changes of log density: one that rounding may cause, and one that it may not.
_NEGLIGIBLE_CHANGE = 1e-8
_SIGNIFICANT_CHANGE = 1e-3
# The predicted increase that is accepted once rounding prevents any further progress.
_STALLED_TOLERANCE = 1e-6

_NOT_STATIONARY = (
    "no step increases the density, but the point is not a verified mode: the density may be "
    "unbounded, discontinuous or not differentiable there"
)
_ON_SUPPORT_BOUNDARY = (
    "the density increases up to points that are rejected or overflow: it may be unbounded, "
    "or a parameter may need a constraint in its declaration"
)


@dataclass(frozen=True)
class Optimum:
    """`columns` are `lp__` and then the model's values."""

    columns: tuple[str, ...]
    optimized_params_np: np.ndarray
    converged: bool
    message: str
    seed: int
    backend: str
    jacobian: bool | None = None  # None in a pickle from 0.1.0

    @property
    def optimized_params_dict(self) -> dict[str, float]:
        return dict(zip(self.columns, self.optimized_params_np.tolist(), strict=True))

    def stan_variable(self, var: str) -> np.ndarray:
        select_columns(self.columns, [var])
        variable = stanio.parse_header(",".join(self.columns))[var]
        return variable.extract_reshape(self.optimized_params_np)

    def create_inits(self, seed: int | None = None, chains: int = 4) -> Inits:
        """Return the mode as `inits` for `chains` chains. `seed` is cmdstanpy's, and is unused."""
        rows = np.tile(self.optimized_params_np, (check_integer("chains", chains, 1), 1))
        return convert_to_inits(self.columns, rows)


class SearchResult(NamedTuple):
    iterate: Iterate
    termination: Termination
    message: str


def maximize_density(
    model: Model, start: np.ndarray, jacobian: bool, iterations: int, tolerances: Tolerances
) -> SearchResult:
    objective = Objective(model, jacobian, iterations)
    # BLAS threads spin between calls, and take the cores from the OpenCL device or CmdStan.
    with threadpool_limits(1, "blas"), np.errstate(all="ignore"):
        current = objective.evaluate_point(start)
        if not len(start):
            return SearchResult(current, Termination.TOL_GRAD, "there are no parameters")
        return _search_mode(objective, current, tolerances)


def _search_mode(objective: Objective, current: Iterate, tolerances: Tolerances) -> SearchResult:
    iteration_limit, dense = (
        objective.remaining_iterations,
        len(current.point) <= MAX_DENSE_DIMENSION,
    )
    basis, rng, stalled_count = eye_array(len(current.point)), np.random.default_rng(0), 0
    while objective.remaining_iterations > 0:
        initial, failure = current, _NOT_STATIONARY
        threshold, _ = tolerances.compute_threshold(0.0)
        current = run_quasi_newton(
            objective, current, basis, _ITERATIONS_PER_NEWTON_STEP, threshold
        )
        if objective.remaining_iterations <= 0:
            break
        objective.remaining_iterations -= 1
        try:
            if dense:
                newton = compute_dense_step(objective, current, basis)
            else:
                newton = compute_matrix_free_step(objective, current, basis, rng)
            basis, predicted_increase = newton.basis, abs(current.gradient @ newton.step) / 2
            threshold, termination = tolerances.compute_threshold(current.density)
            message = f"the Newton step is within {termination.name.lower()}"
            if stalled_count and threshold < predicted_increase <= _STALLED_TOLERANCE:
                threshold, termination = _STALLED_TOLERANCE, Termination.TOL_REL_OBJ
                message = "the Newton step is within the rounding error of the density"
            stationary = newton.smooth and newton.solved and predicted_increase <= threshold
            current = objective.search_line(current, newton.step)
            if dense and not stationary and (stalled_count or not newton.smooth):
                current, stationary = maximize_nonsmooth(objective, current)
                termination, message = Termination.TOL_GRAD, "zero is a subgradient"
            if stationary:
                min_increase = max(threshold, _NEGLIGIBLE_CHANGE, current.rounding_error)
                escaped = _escape_saddle(objective, current, newton.probe_directions, min_increase)
                if escaped is current:
                    if name := _find_divergent_parameter(
                        objective, current, newton.probe_directions
                    ):
                        termination = Termination.FAILED
                        message = f"the density has no maximum at a finite value of {name}"
                    return SearchResult(current, termination, message)
                current = escaped
        except RejectedNeighborError:
            current = maximize_along_boundary(objective, current, threshold)
            basis, failure = eye_array(len(current.point)), _ON_SUPPORT_BOUNDARY
        stalled = current.density - initial.density <= _NEGLIGIBLE_CHANGE + current.rounding_error
        stalled_count = stalled_count + 1 if stalled else 0
        if stalled_count > _MAX_STALLED_ROUNDS:
            return SearchResult(current, Termination.FAILED, failure)
    message = f"the limit of {iteration_limit} iterations was reached"
    return SearchResult(current, Termination.ITERATION_LIMIT, message)


def _escape_saddle(
    objective: Objective, current: Iterate, directions: list[np.ndarray], min_increase: float
) -> Iterate:
    """Return a point along one of `directions` with a higher density, or else `current`."""
    for direction in directions:
        step = direction / max(1e3 * float(current.compute_relative_length(direction)), 1.0)
        for signed_step in (step, -step):
            # The slope at `current` is zero, so the line search starts one step away.
            trial = objective.search_line(
                objective.evaluate_point(current.point + signed_step), signed_step
            )
            if trial.density - current.density > min_increase:
                return trial
    return current


def _find_divergent_parameter(
    objective: Objective, current: Iterate, directions: list[np.ndarray]
) -> str | None:
    """Return the name of a parameter that tends to infinity as the density nears its supremum.

    The density then decreases on one side of `current` only. The same holds for a mode on a
    declared bound, but there the constrained values have a limit.
    """
    model = objective.model
    for direction in (current.point, *directions):
        step = direction / current.compute_relative_length(direction)
        points = current.point + np.array([step, -step])
        decreases = current.density - objective.evaluate_batch(points)[0]
        if decreases.min() < _NEGLIGIBLE_CHANGE and decreases.max() > _SIGNIFICANT_CHANGE:
            near, far = model.param_constrain([current.point, points[decreases.argmin()]])
            growth = np.abs(far) / np.maximum(np.abs(near), 1)
            if growth.max() > 1.5:
                return model.param_names()[growth.argmax()]
    return None
