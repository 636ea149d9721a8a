"""The log density as the optimizer evaluates it, and the line search."""

from dataclasses import dataclass

import numpy as np

from stanopencl.runtime.model import Model

EPSILON = float(np.finfo(float).eps)
_BATCH_SIZE = 8  # Each point of a batch has its own copy of the model's scratch memory.
_MAX_TRIALS = 60
_MAX_RELATIVE_STEP = 5.0
_SUFFICIENT_INCREASE = 1e-4


@dataclass(frozen=True)
class Iterate:
    point: np.ndarray
    density: float
    gradient: np.ndarray

    @property
    def magnitudes(self) -> np.ndarray:
        return np.maximum(np.abs(self.point), 1)

    @property
    def rounding_error(self) -> float:
        """The smallest change of `density` that is not attributed to rounding."""
        return 64 * EPSILON * abs(self.density)

    def compute_relative_length(self, steps: np.ndarray) -> np.ndarray:
        """Return the largest ratio of an element of each of `steps` to its `magnitudes`."""
        return np.max(np.abs(steps) / self.magnitudes, axis=-1)


@dataclass
class Objective:
    """The log density, which is -inf at a point that is rejected or has a non-finite result."""

    model: Model
    jacobian: bool
    remaining_iterations: int
    evaluation_count: int = 0

    def evaluate_batch(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.evaluation_count += len(points)
        densities, gradients = np.empty(len(points)), np.empty(points.shape)
        for start in range(0, len(points), _BATCH_SIZE):
            rows = slice(start, start + _BATCH_SIZE)
            densities[rows], gradients[rows] = self.model.log_density_gradient(
                points[rows], jacobian=self.jacobian
            )
        finite = np.isfinite(densities) & (np.isfinite(gradients) & np.isfinite(points)).all(axis=1)
        densities[~finite], gradients[~finite] = -np.inf, np.nan
        return densities, gradients

    def evaluate_point(self, point: np.ndarray) -> Iterate:
        (density,), (gradient,) = self.evaluate_batch(point[None])
        return Iterate(point, float(density), gradient)

    def search_line(self, start: Iterate, step: np.ndarray, slope_ratio: float = 0.9) -> Iterate:
        """Return a point along `step` that meets the weak Wolfe conditions, by bisection.

        Failing that, return the last trial point that increased the density, or `start`. The
        slope decides where a change of density is below `rounding_error`. Unlike SciPy's line
        searches, it backtracks from a rejected point and accepts a step across a kink.
        """
        slope = start.gradient @ step
        if not 0 < slope < np.inf:
            return start
        best, lower, upper = start, 0.0, np.inf
        length = min(1.0, _MAX_RELATIVE_STEP / float(start.compute_relative_length(step)))
        for _ in range(_MAX_TRIALS):
            point = start.point + length * step
            if upper < np.inf and np.array_equal(point, best.point):
                break
            trial = self.evaluate_point(point)
            increase, trial_slope = trial.density - start.density, trial.gradient @ step
            if abs(increase) <= start.rounding_error:
                acceptable = trial_slope >= -slope_ratio * slope
            else:
                acceptable = increase >= _SUFFICIENT_INCREASE * length * slope
            if not acceptable:
                upper = length
            elif trial_slope <= slope_ratio * slope:
                return trial
            else:
                best, lower = trial, length
            if upper == np.inf:
                length *= 4
            else:
                length = (lower + upper) / 2 if lower else upper / 4
        return best if best.density > start.density else start
