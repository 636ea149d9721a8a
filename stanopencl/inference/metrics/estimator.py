"""Estimates a metric with the structure that suits the dimension and the number of draws."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from stanopencl.inference.metrics.blocks import add_blocks, find_correlated_pairs, list_joined_pairs
from stanopencl.inference.metrics.curvature import (
    Hessian,
    RankLimits,
    add_low_rank,
    normalize_diagonal,
    normalize_spectrum,
)
from stanopencl.inference.metrics.fisher import (
    MAX_EXTRAPOLATION,
    estimate_dense,
    refine_low_rank,
)
from stanopencl.inference.metrics.metric import Metric
from stanopencl.inference.nuts.window import Window, compute_moments

_MAX_DENSE_DIMENSION = 64
_MIN_DRAWS_PER_DIMENSION = 2  # for a dense estimate that needs no Hessian
_MIN_DENSE_CONDITION = 1.3  # of the ratio of a dense factor to the diagonal one
_MIN_BLOCK_DRAWS = 80
_MAX_HESSIAN_POINTS = 8
_PRIOR_DRAWS = 10  # the weight of the Hessian's estimate, beyond one draw for each direction
_SCALE_RANGE = (1e-100, 1e100)


class MetricEstimator:
    """Each estimate pools `chains` of `windows`. If it is not finite, the last metric remains."""

    def __init__(
        self,
        evaluate_gradients: Callable[[np.ndarray], np.ndarray],
        seed: int,
        rank_limits: RankLimits,
    ) -> None:
        self._evaluate_gradients, self._seed = evaluate_gradients, seed
        self._rank_limits = rank_limits

    def estimate_diagonal(self, windows: Sequence[Window], chains: Sequence[int]) -> Metric:
        moments, previous = compute_moments(windows, chains), windows[-1].get_metric(chains[0])
        variances = moments.variance.mean(axis=0)
        scales = (variances / moments.gradient_variance.mean(axis=0)) ** 0.25
        limits = MAX_EXTRAPOLATION * np.sqrt(np.maximum(variances, previous.compute_variances()))
        return _create_diagonal(np.minimum(scales, limits), previous)

    def estimate_structured(self, windows: Sequence[Window], chains: Sequence[int]) -> Metric:
        with suppress(FloatingPointError, np.linalg.LinAlgError):
            if (metric := self._estimate_structure(windows, chains)).is_finite:
                return metric
        return windows[-1].get_metric(chains[0])

    def _estimate_structure(self, windows: Sequence[Window], chains: Sequence[int]) -> Metric:
        diagonal, last = self.estimate_diagonal(windows, chains), windows[-1]
        dimension = diagonal.dimension
        centered = np.concatenate([w.samples[chain] for chain in chains for w in windows])
        by_chain = centered.reshape(len(chains), -1, 2 * dimension)
        by_chain -= by_chain.mean(axis=1, keepdims=True)
        points, gradients = np.hsplit(centered, 2)
        is_small = dimension <= _MAX_DENSE_DIMENSION
        if is_small and len(points) >= _MIN_DRAWS_PER_DIMENSION * dimension:
            return _simplify_dense(estimate_dense(points, gradients, diagonal, 1e-8), diagonal)

        rng = np.random.default_rng([self._seed, last.position.state["iteration"][0], chains[0]])
        # The latest draw of each chain; with several chains, also an earlier one.
        draws = [-1] if len(chains) == 1 and len(points) < _MIN_BLOCK_DRAWS else [-1, 0]
        hessian_points = np.array([last.points[chain, draw] for draw in draws for chain in chains])
        hessian = Hessian(self._evaluate_gradients, hessian_points[:_MAX_HESSIAN_POINTS])
        base = normalize_diagonal(hessian, diagonal, rng)
        previous = last.get_metric(chains[0])
        if not is_small and len(points) >= _MIN_BLOCK_DRAWS:
            # Each search misses a few of many pairs, and one is enough to slow the chains.
            pairs = np.vstack(
                [find_correlated_pairs(hessian, base, rng), list_joined_pairs(previous)]
            )
            base = add_blocks(base, pairs, gradients)
        base = normalize_spectrum(hessian, base, gradients, rng)
        flattest = previous.basis[np.argsort(-previous.scales)[: np.sum(previous.scales > 1)]]
        guesses = base.whiten_points(previous.map_vectors(flattest)) if len(flattest) else flattest
        prior = add_low_rank(hessian, base, guesses, gradients, self._rank_limits, rng)
        if is_small:
            return estimate_dense(points, gradients, prior, dimension / len(points))
        if not prior.rank and prior.row_width == 1:
            return diagonal
        return refine_low_rank(points, gradients, prior, (prior.rank + _PRIOR_DRAWS) / len(points))


def _create_diagonal(scales: np.ndarray, fallback: Metric) -> Metric:
    is_valid = (scales > _SCALE_RANGE[0]) & (scales < _SCALE_RANGE[1])
    return Metric.from_factor(np.where(is_valid, scales, np.sqrt(fallback.compute_variances())))


def _simplify_dense(dense: Metric, diagonal: Metric) -> Metric:
    """Return `diagonal` if it whitens `dense` nearly as well."""
    singular_values = np.linalg.svd(
        diagonal.whiten_points(dense.factor.T.toarray()), compute_uv=False
    )
    return diagonal if singular_values[0] < _MIN_DENSE_CONDITION * singular_values[-1] else dense
