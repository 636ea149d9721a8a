"""Gaussian process covariance functions, vectorized over all pairs of points."""

from typing import Any

import numpy as np

from stanopencl.runtime.host import rules
from stanopencl.runtime.host.rules import Array


def _get_point_matrices(function: str, point_sets: tuple[Array, ...]) -> tuple[Array, Array]:
    """Return the one or two `point_sets` as two matrices with one point per row."""
    for x in point_sets:
        rules.check_not_nan(function, "x", x)
    a, b = (x if x.ndim == 2 else x[:, None] for x in (point_sets[0], point_sets[-1]))
    if not (len(a) and len(b)):
        return a[:, :0], b[:, :0]
    rules.check_same_size(function, "size of a point of x1", a.shape[1], "of x2", b.shape[1])
    return a, b


def _compute_squared_distances(
    function: str, point_sets: tuple[Array, ...], sigma: float, scale: Any
) -> Array:
    rules.check_positive(function, "magnitude", sigma)
    rules.check_positive(function, "length scale", scale)
    a, b = _get_point_matrices(function, point_sets)
    if np.ndim(scale) and len(a) and len(b):
        rules.check_same_size(function, "size of a point", a.shape[1], "length scales", len(scale))
    squares = np.zeros((len(a), len(b)))
    for k in range(a.shape[1]):
        squares += np.square((a[:, k, None] - b[:, k]) / (scale[k] if np.ndim(scale) else scale))
    return squares


def _compute_distances(
    function: str, point_sets: tuple[Array, ...], sigma: float, scale: Any
) -> Array:
    rules.check_positive_finite(function, "magnitude", sigma)
    rules.check_positive_finite(function, "length scale", scale)
    return np.sqrt(_compute_squared_distances(function, point_sets, sigma, scale))


def gp_exp_quad_cov(*arguments: Any) -> Array:
    sigma, scale = arguments[-2:]
    squares = _compute_squared_distances("gp_exp_quad_cov", arguments[:-2], sigma, scale)
    return sigma * sigma * np.exp(-0.5 * squares)


def gp_exponential_cov(*arguments: Any) -> Array:
    sigma, scale = arguments[-2:]
    return (
        sigma
        * sigma
        * np.exp(-_compute_distances("gp_exponential_cov", arguments[:-2], sigma, scale))
    )


def gp_matern32_cov(*arguments: Any) -> Array:
    sigma, scale = arguments[-2:]
    r = np.sqrt(3) * _compute_distances("gp_matern32_cov", arguments[:-2], sigma, scale)
    return sigma * sigma * (1 + r) * np.exp(-r)


def gp_matern52_cov(*arguments: Any) -> Array:
    sigma, scale = arguments[-2:]
    r = np.sqrt(5) * _compute_distances("gp_matern52_cov", arguments[:-2], sigma, scale)
    return sigma * sigma * (1 + r + r * r / 3) * np.exp(-r)


def gp_periodic_cov(*arguments: Any) -> Array:
    sigma, scale, period = arguments[-3:]
    rules.check_positive("gp_periodic_cov", "length scale", scale)
    rules.check_positive("gp_periodic_cov", "period", period)
    r = np.sqrt(_compute_squared_distances("gp_periodic_cov", arguments[:-3], sigma, 1.0))
    return sigma * sigma * np.exp(-2 * np.square(np.sin(np.pi * r / period) / scale))


def gp_dot_prod_cov(*arguments: Any) -> Array:
    sigma = arguments[-1]
    rules.check_nonnegative("gp_dot_prod_cov", "sigma", sigma)
    for value in arguments:
        rules.check_finite("gp_dot_prod_cov", "argument", value)
    a, b = _get_point_matrices("gp_dot_prod_cov", arguments[:-1])
    return sigma * sigma + a @ b.T
