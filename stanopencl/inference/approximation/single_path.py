"""One path of Pathfinder (Zhang et al., 2022): the best normal approximation along L-BFGS."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.optimize import LbfgsInvHessProduct

from stanopencl.inference.optimization.convergence import Tolerances
from stanopencl.inference.optimization.objective import EPSILON, Iterate, Objective
from stanopencl.inference.optimization.quasi_newton import LimitedMemoryBFGS
from stanopencl.runtime.model import Model

_MAX_CURVATURE = 1e12
_MIN_GRADIENT = 1e-6


@dataclass(frozen=True)
class PathOptions:
    init_alpha: float
    tolerances: Tolerances
    history_size: int
    max_lbfgs_iters: int
    num_elbo_draws: int


class LowRankNormal:
    """A normal distribution whose covariance is an L-BFGS estimate of the inverse Hessian.

    After scaling by `variances`, the updates act only on the span of the history's vectors.
    """

    def __init__(
        self, center: Iterate, variances: np.ndarray, steps: np.ndarray, changes: np.ndarray
    ) -> None:
        self._scales = np.sqrt(variances)
        steps, changes = steps / self._scales, changes * self._scales
        self._basis = np.linalg.qr(np.vstack([steps, changes]).T).Q
        covariance = LbfgsInvHessProduct(steps @ self._basis, changes @ self._basis).todense()
        factor, identity = np.linalg.cholesky(covariance), np.eye(len(covariance))
        self._correction = factor - identity
        gradient = self._scales * center.gradient
        step = gradient + self._basis @ ((covariance - identity) @ (gradient @ self._basis))
        self.mean = center.point + self._scales * step
        self._log_normalizer = (
            np.log(self._scales).sum()
            + np.log(np.diag(factor)).sum()
            + len(variances) * math.log(2 * math.pi) / 2
        )

    def draw_points(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return `count` points, and the log density of this distribution at each."""
        noise = rng.standard_normal((count, len(self.mean)))
        densities = -np.einsum("ij,ij->i", noise, noise) / 2 - self._log_normalizer
        noise += noise @ self._basis @ self._correction.T @ self._basis.T
        return self.mean + self._scales * noise, densities


@dataclass
class PathResult:
    normal: LowRankNormal | None = None  # None if no iterate has a finite ELBO
    elbo: float = -math.inf
    iteration_count: int = 0


def evaluate_densities(model: Model, points: np.ndarray) -> np.ndarray:
    """Return the log density with its constants, or -inf where that is not finite."""
    densities = np.asarray(model.log_density(points, propto=False))
    return np.where(np.isfinite(densities), densities, -np.inf)


def follow_path(
    model: Model, start: np.ndarray, options: PathOptions, rng: np.random.Generator
) -> PathResult:
    """Return the approximation with the highest ELBO. Each estimate is one batch of densities."""
    result, variances = PathResult(), np.ones(len(start))
    inverse_hessian = LimitedMemoryBFGS(options.history_size)
    for iterate in _iterate_lbfgs(Objective(model, True, 0), start, inverse_hessian, options):
        result.iteration_count += 1
        if not inverse_hessian.history:
            continue
        steps, changes = map(np.array, zip(*inverse_hessian.history, strict=True))
        variances = _update_variances(variances, steps[-1], changes[-1])
        try:
            normal = LowRankNormal(iterate, variances, steps, changes)
        except np.linalg.LinAlgError:
            continue  # Rounding made the covariance indefinite, so this iterate has no ELBO.
        points, densities = normal.draw_points(rng, options.num_elbo_draws)
        elbo = float(np.mean(evaluate_densities(model, points) - densities))
        if result.elbo < elbo < math.inf:
            result.normal, result.elbo = normal, elbo
    return result


def _update_variances(variances: np.ndarray, step: np.ndarray, change: np.ndarray) -> np.ndarray:
    """Apply the scaled diagonal BFGS update of Gilbert and Lemaréchal (1989)."""
    curvature, scaled_step = step @ change, step / variances
    if change @ change > _MAX_CURVATURE * curvature:
        return variances
    remainder = 1 / variances - scaled_step**2 / (step @ scaled_step)
    updated = curvature / (change @ (variances * change) * remainder + change**2)
    return updated if np.all((updated > 0) & (updated < np.inf)) else variances


def _iterate_lbfgs(
    objective: Objective,
    start: np.ndarray,
    inverse_hessian: LimitedMemoryBFGS,
    options: PathOptions,
) -> Iterator[Iterate]:
    """Yield each iterate after updating `inverse_hessian`, until one of Stan's tests is met."""
    current = objective.evaluate_point(start)
    if np.linalg.norm(current.gradient) < _MIN_GRADIENT:  # No step would measure the curvature.
        current = objective.evaluate_point(start + options.init_alpha)
    direction, tolerances = options.init_alpha * current.gradient, options.tolerances
    for _ in range(options.max_lbfgs_iters):
        previous, current = current, objective.search_line(current, direction)
        if current is previous:
            return
        step, change = current.point - previous.point, previous.gradient - current.gradient
        if 0 < step @ change < np.inf:
            inverse_hessian.update(step, change)
        yield current
        direction = inverse_hessian.dot(current.gradient)
        resolution = EPSILON * max(abs(current.density), 1)
        increase = current.density - previous.density
        if (
            increase < max(tolerances.tol_obj, tolerances.tol_rel_obj * resolution)
            or np.linalg.norm(current.gradient) < tolerances.tol_grad
            or direction @ current.gradient < tolerances.tol_rel_grad * resolution
            or np.linalg.norm(step) < tolerances.tol_param
        ):
            return
