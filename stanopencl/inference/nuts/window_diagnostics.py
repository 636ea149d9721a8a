"""Measures, from short windows of warmup, whether the chains have converged and how they mix."""

from collections.abc import Sequence

import numpy as np

from stanopencl.inference.nuts.window import Window, compute_moments

# In standard deviations of the log density, or of a parameter.
_MAX_DRIFT, _MAX_DENSITY_RANGE, _MAX_SEPARATION = 3, 5, 5
_MIN_LOG_MASS_RATIO = 15
# Faster mixing of the means is antithetic, and does not help quantiles or variances.
_TIME_RANGE = (0.6, 1e6)


def _estimate_density_deviation(previous: Window, window: Window) -> float:
    deviations = np.minimum(*(w.get_statistic("lp__").std(axis=1) for w in (previous, window)))
    return max((window.origins.shape[1] / 2) ** 0.5 + 1, float(np.median(deviations)))


def is_stationary(previous: Window, window: Window, is_presumed: bool) -> bool:
    """Return whether every chain moves, and its log density has stopped rising.

    With `is_presumed`, a larger change is attributed to chance, as heavy tails require.
    """
    before, densities = previous.get_statistic("lp__"), window.get_statistic("lp__")
    means, limit = (
        densities.mean(axis=1),
        _MAX_DRIFT * _estimate_density_deviation(previous, window),
    )
    drifts = means - before[:, previous.length // 2 :].mean(axis=1)
    is_level = (drifts < limit) & (means - densities.min(axis=1) < 2 * limit)
    is_level |= is_presumed & (drifts < 3 * limit)
    return bool((is_level & (window.latest_points != window.origins).any(axis=1)).all())


def have_chains_met(previous: Window, window: Window) -> bool:
    """Return whether the chains are near enough to each other to share a metric."""
    moments = compute_moments([window], range(len(window.origins)))
    is_near = moments.mean.var(axis=0) < _MAX_SEPARATION**2 * moments.variance.mean(axis=0)
    density_range = np.ptp(window.get_statistic("lp__").mean(axis=1))
    limit = _MAX_DENSITY_RANGE * _estimate_density_deviation(previous, window)
    return bool(is_near.all() and density_range < limit)


def find_trapped_chains(history: Sequence[Window]) -> tuple[list[int], int]:
    """Return the chains in modes of negligible mass, and a chain in the dominant mode.

    A mode's log mass is its mean log density plus its entropy. The variances of the draws bound the
    entropy from above, and those of the gradients from below.
    """
    moments = compute_moments(history, range(len(history[0].origins)))
    densities = np.hstack([window.get_statistic("lp__") for window in history]).mean(axis=1)
    upper = densities + 0.5 * np.log(moments.variance).sum(axis=1)
    lower = np.nan_to_num(
        densities - 0.5 * np.log(moments.gradient_variance).sum(axis=1), posinf=-np.inf, nan=-np.inf
    )
    margin = _MIN_LOG_MASS_RATIO + moments.mean.shape[1]  # short windows underestimate variances
    return np.flatnonzero(upper < lower.max() - margin).tolist(), int(lower.argmax())


def estimate_autocorrelation_time(window: Window, history: Sequence[Window]) -> float:
    """Return that of the slowest parameter, from its jumps in `window`, as for an AR(1) process.

    `history` gives the variances. They are within each chain unless the chains share a metric.
    """
    chains = range(len(window.origins))
    moments, jumps = (
        compute_moments(history, chains),
        compute_moments([window], chains).squared_jump,
    )
    variance = moments.total_variance if len(window.metrics) == 1 else moments.variance.mean(axis=0)
    times = np.nan_to_num(4 * variance / jumps.mean(axis=0) - 1, nan=_TIME_RANGE[1])
    return float(np.clip(times.max(), *_TIME_RANGE))


def count_divergences(windows: Sequence[Window]) -> int:
    """Count those at a step size that is not above the window's final one by much."""
    count = 0
    for window in windows:
        limits = 1.3 * np.exp(window.position.state["mean_log_step"])[:, None]
        is_typical = window.get_statistic("stepsize__") < limits
        count += int(window.get_statistic("divergent__")[is_typical].sum())
    return count


def estimate_non_normality(window: Window) -> float:
    """Return the Fisher divergence, for each dimension, from the normal of the window's metric."""
    total = 0.0
    for chain, (points, gradients) in enumerate(zip(window.points, window.gradients, strict=True)):
        metric = window.get_metric(chain)
        residuals = metric.whiten_points(points) + metric.whiten_gradients(gradients)
        total += residuals.var(axis=0).mean()
    return total / len(window.points)
