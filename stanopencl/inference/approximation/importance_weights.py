"""Pareto-smoothed importance weights (Vehtari et al., 2024), for one vector of ratios."""

import math

import numpy as np
from scipy.special import exprel, softmax

_MIN_TAIL_LENGTH = 5
_MIN_LOG_RATIO = math.log(np.finfo(float).tiny)
_PRIOR_SHAPE, _PRIOR_COUNT = 0.5, 10


def compute_smoothed_weights(log_ratios: np.ndarray) -> tuple[np.ndarray, float]:
    """Return weights that sum to 1, and Pareto k, which is NaN if the tail is too short to fit.

    `log_ratios` has a finite element, and may have -inf.
    """
    shifted, order = log_ratios - log_ratios.max(), np.argsort(log_ratios)
    tail_length = int(min(len(order) / 5, 3 * math.sqrt(len(order))))
    weights = np.exp(shifted)
    cutoff = math.exp(max(shifted[order[-tail_length - 1]], _MIN_LOG_RATIO))
    tail = order[weights[order] > cutoff]
    # Few ratios exceed the cutoff if they are all equal, or if the others underflow.
    shape = math.inf if tail_length >= _MIN_TAIL_LENGTH and cutoff < 0.5 else math.nan
    if len(tail) >= _MIN_TAIL_LENGTH:
        shape, scale = _fit_generalized_pareto(weights[tail] - cutoff)
        exponentials = -np.log1p(-(np.arange(len(tail)) + 0.5) / len(tail))
        quantiles = scale * exponentials * exprel(shape * exponentials)
        weights[tail] = np.minimum(cutoff + quantiles, 1)
    return weights / weights.sum(), shape


def _fit_generalized_pareto(excesses: np.ndarray) -> tuple[float, float]:
    """Return the shape and the scale for ascending `excesses` (Zhang and Stephens, 2009)."""
    count, grid_size = len(excesses), 30 + math.isqrt(len(excesses))
    quartile = excesses[int(count / 4 + 0.5) - 1]
    excesses = excesses / quartile
    grid = 1 / excesses[-1] + (1 - np.sqrt(grid_size / (np.arange(grid_size) + 0.5))) / 3
    shapes = np.log1p(-np.outer(grid, excesses)).mean(axis=1)
    log_likelihoods = np.nan_to_num(count * (np.log(-grid / shapes) - shapes - 1), nan=-np.inf)
    estimate = grid @ softmax(log_likelihoods)
    shape = float(np.log1p(-estimate * excesses).mean())
    regularized = (count * shape + _PRIOR_COUNT * _PRIOR_SHAPE) / (count + _PRIOR_COUNT)
    return regularized, -shape / estimate * quartile
