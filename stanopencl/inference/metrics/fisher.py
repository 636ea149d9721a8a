"""Estimates metrics from draws and their gradients.

The estimate is the geometric mean of the draws' covariance and the inverse of the gradients'
covariance. It minimizes the Fisher divergence from a normal density (Seyboldt et al.), and is exact
for a normal posterior, even from draws that have not yet explored it.
"""

import numpy as np

from stanopencl.inference.metrics.metric import Metric

MAX_EXTRAPOLATION = 5  # of a scale, beyond both the prior's and the spread of the draws
# Of a scale times the gradients' deviation, which is 1 for a stationary normal density.
_MAX_SCALE_RATIO, _MAX_PLAUSIBLE_SCALE_RATIO = 4, 300
_MAX_RIDGE_RATIO = 3  # of the draws' variance to the estimate; more than this is drift


def compute_power(matrices: np.ndarray, exponent: float) -> np.ndarray:
    """Raise symmetric matrices, which are positive definite but for rounding, to a power."""
    values, vectors = np.linalg.eigh(matrices)
    values = np.maximum(values, 1e-15 * values[..., -1:])
    return (vectors * values[..., None, :] ** exponent) @ vectors.swapaxes(-1, -2)


def _estimate_covariance(points: np.ndarray, gradients: np.ndarray, shrinkage: float) -> np.ndarray:
    """Take centered draws as rows. Both covariances have `shrinkage` added to their diagonals."""
    identity = shrinkage * np.eye(points.shape[-1])
    covariance, precision = (
        rows.swapaxes(-1, -2) @ rows / rows.shape[-2] + identity for rows in (points, gradients)
    )
    root, inverse_root = compute_power(precision, 0.5), compute_power(precision, -0.5)
    mean = inverse_root @ compute_power(root @ covariance @ root, 0.5) @ inverse_root
    variances, rotation = np.linalg.eigh(mean)
    observed = (covariance @ rotation * rotation).sum(axis=0)
    variances = np.minimum(variances, MAX_EXTRAPOLATION**2 * np.maximum(observed, 1))
    return rotation * variances @ rotation.T


def limit_scales(metric: Metric, gradients: np.ndarray) -> Metric:
    """Limit the scales of flat directions by the spread of `gradients` along them.

    The Hessian of a density with kinks misses its curvature, and such a direction is dropped.
    """
    deviations = (gradients @ (metric.factor @ metric.basis.T)).std(axis=0)
    scales = np.minimum(metric.scales, np.maximum(_MAX_SCALE_RATIO / deviations, 1))
    is_kept = (metric.scales < 1) | (metric.scales * deviations < _MAX_PLAUSIBLE_SCALE_RATIO)
    return Metric(metric.factor, metric.basis[is_kept], scales[is_kept])


def estimate_dense(
    points: np.ndarray, gradients: np.ndarray, prior: Metric, shrinkage: float
) -> Metric:
    factor = prior.map_vectors(np.eye(prior.dimension)).T
    covariance = _estimate_covariance(prior.whiten_points(points), gradients @ factor, shrinkage)
    return Metric.from_factor(factor @ compute_power(covariance, 0.5))


def refine_low_rank(
    points: np.ndarray, gradients: np.ndarray, prior: Metric, shrinkage: float
) -> Metric:
    """Estimate the covariance within the subspace of `prior`, shrunk toward the prior's."""
    if not prior.rank:
        return prior
    coordinates = prior.project_points(points)
    forces = gradients @ (prior.factor @ prior.basis.T) * prior.scales
    covariance = _estimate_covariance(coordinates, forces, shrinkage)
    variances, rotation = np.linalg.eigh(covariance * np.outer(prior.scales, prior.scales))
    # A curved ridge is longer than its curvature implies.
    observed = (coordinates * prior.scales @ rotation).var(axis=0)
    variances = np.where(
        variances > 1, np.clip(observed, variances, _MAX_RIDGE_RATIO * variances), variances
    )
    return Metric(prior.factor, rotation.T @ prior.basis, np.sqrt(variances))
