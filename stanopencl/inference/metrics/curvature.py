"""Finds the directions of extreme curvature from Hessian-vector products."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from stanopencl.inference.metrics.fisher import compute_power, limit_scales
from stanopencl.inference.metrics.metric import Metric

_DIFFERENCE_STEP = 1e-4  # in whitened coordinates
_MIN_EIGENVALUE = 1e-6
_MIN_STEPS, _RANDOM_VECTORS = 8, 3
_MIN_VECTORS, _MAX_VECTORS, _MAX_BASIS_ELEMENTS = 40, 112, 2**20
_DIAGONAL_PROBES = 8
_MAX_RELATIVE_ERROR = 0.05
_MIN_SEVERE_SCORE = 4
_SCALE_RANGE = (1e-8, 1e4)  # which bounds the total gain of the searches
_MAX_SEARCH_ELEMENTS = 2**16  # the searches times the dimension, which bounds the host's work
_QUADRATURE_STEPS, _MAX_RESCALED_MEDIAN = 20, 0.5


@dataclass(frozen=True)
class RankLimits:
    ordinary: int
    extended: int  # applies if `ordinary` leaves out directions that are severely ill-scaled
    cost_per_rank: float  # relative to the time of a step


class Hessian:
    """The negative Hessian of the log density, averaged over `points`, by gradient differences."""

    def __init__(
        self, evaluate_gradients: Callable[[np.ndarray], np.ndarray], points: np.ndarray
    ) -> None:
        self._evaluate_gradients, self._points = evaluate_gradients, points
        self._gradients = evaluate_gradients(points)

    def multiply_vector(self, metric: Metric, vector: np.ndarray) -> np.ndarray:
        """Multiply in the coordinates that `metric` whitens.

        Raise `FloatingPointError` if the product is finite at none of the points.
        """
        step = _DIFFERENCE_STEP / np.abs(vector).max()
        shifted = self._evaluate_gradients(self._points + step * metric.map_vectors(vector))
        changes = np.subtract(self._gradients, shifted, out=shifted)
        if not np.isfinite(change := changes.mean(axis=0)).all():
            if not (is_finite := np.isfinite(changes).all(axis=1)).any():
                raise FloatingPointError("a Hessian-vector product is not finite")
            change = changes[is_finite].mean(axis=0)
        return metric.whiten_gradients(change) / step


def normalize_diagonal(hessian: Hessian, diagonal: Metric, rng: np.random.Generator) -> Metric:
    """Shrink `diagonal` to the conditional scales, by Hutchinson's estimate of the Hessian's.

    Then a ridge is one flat direction, and not also a stiff one for each parameter that it moves.
    """
    probes = rng.choice([-1.0, 1.0], (_DIAGONAL_PROBES, diagonal.dimension))
    estimates = np.array([probe * hessian.multiply_vector(diagonal, probe) for probe in probes])
    errors = estimates.std(axis=0) / np.sqrt(_DIAGONAL_PROBES)
    curvatures = np.maximum(np.maximum(estimates.mean(axis=0), errors), 1)
    return Metric.from_factor(diagonal.factor.diagonal() / np.sqrt(curvatures))


def normalize_spectrum(
    hessian: Hessian, base: Metric, gradients: np.ndarray, rng: np.random.Generator
) -> Metric:
    """Scale `base` up if the median eigenvalue is small, by Lanczos quadrature.

    Correlated predictors then give a few stiff directions, and not a flat one for each of the rest.
    """
    whitened = base.whiten_gradients(gradients)
    probe = rng.standard_normal((1, base.dimension))
    limit = min(_QUADRATURE_STEPS, base.dimension)
    *_, (curvatures, basis, _) = _iterate_lanczos(hessian, base, probe, limit, rng)
    # The Hessian of a density with kinks understates its curvature, and the gradients do not.
    curvatures = np.maximum(curvatures, (whitened @ basis.T).var(axis=0))
    median = np.quantile(curvatures, 0.5, weights=(basis @ probe[0]) ** 2, method="inverted_cdf")
    return Metric.from_factor(base.factor / median**0.5) if median < _MAX_RESCALED_MEDIAN else base


def _score_curvatures(eigenvalues: np.ndarray, dimension: int) -> np.ndarray:
    """Return scores that exceed 1 for the directions that are worth a term of their own.

    A flat direction slows mixing. A stiff one matters only if it limits the step size, which in
    high dimensions is small anyway.
    """
    return np.maximum(0.5 / eigenvalues, eigenvalues / max(2, 0.8 * dimension**0.25))


def add_low_rank(
    hessian: Hessian,
    base: Metric,
    guesses: np.ndarray,
    gradients: np.ndarray,
    limits: RankLimits,
    rng: np.random.Generator,
) -> Metric:
    """Add the extreme eigenpairs of the Hessian under `base`. `guesses` are near flat directions.

    A search finds only about one direction of a cluster of eigenvalues for each vector that it
    starts from. So searches repeat, each under the metric so far, until one gains little.
    """

    def extend_metric(metric: Metric, curvatures: np.ndarray, basis: np.ndarray) -> Metric:
        metric = metric.scale_directions(basis, curvatures**-0.5)
        metric = limit_scales(replace(metric, scales=metric.scales.clip(*_SCALE_RANGE)), gradients)
        is_full = len(_list_severe_scores(metric, gradients)) >= limits.ordinary
        return _truncate_rank(metric, limits.extended if is_full else limits.ordinary)

    metric, dimension = base, base.dimension
    limit = min(_MAX_VECTORS, dimension, max(_MAX_BASIS_ELEMENTS // dimension, _MIN_VECTORS))
    if limit < dimension and len(guesses):
        curvatures, basis, _ = next(_iterate_lanczos(hessian, base, guesses, len(guesses), rng))
        metric = extend_metric(base, curvatures, basis)
    scores = _list_severe_scores(metric, gradients)
    for _ in range(max(_MAX_SEARCH_ELEMENTS // dimension, 1)):
        metric = extend_metric(metric, *_search_extremes(hessian, metric, limit, rng))
        previous_scores, scores = scores, _list_severe_scores(metric, gradients)
        gain = np.log(scores).sum() - np.log(previous_scores).sum()
        if limit == dimension or not gain > _RANDOM_VECTORS * np.log(_MIN_SEVERE_SCORE):
            break
    if len(scores) < limits.extended:
        return metric
    # Severe directions remain, and the worst one that is left out sets a trajectory's length.
    ranks = np.arange(limits.ordinary, limits.extended + 1)
    costs = (1 + limits.cost_per_rank * ranks) * np.sqrt(scores[ranks - 1])
    return _truncate_rank(metric, ranks[costs.argmin()])


def _search_extremes(
    hessian: Hessian, metric: Metric, limit: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    block = rng.standard_normal((_RANDOM_VECTORS, metric.dimension))
    for curvatures, basis, errors in _iterate_lanczos(hessian, metric, block, limit, rng):
        kept = _select_extremes(curvatures, metric.dimension)
        extremes = curvatures[kept], basis[kept]
        if (errors < _MAX_RELATIVE_ERROR * curvatures)[kept].all():
            break
    return extremes


def _select_extremes(curvatures: np.ndarray, dimension: int) -> np.ndarray:
    scores = _score_curvatures(curvatures, dimension)
    return np.argsort(-scores)[: np.count_nonzero(scores > 1)]


def _truncate_rank(metric: Metric, max_rank: int) -> Metric:
    kept = _select_extremes(metric.scales**-2, metric.dimension)[:max_rank]
    return Metric(metric.factor, metric.basis[kept], metric.scales[kept])


def _list_severe_scores(metric: Metric, gradients: np.ndarray) -> np.ndarray:
    """Return the high scores on which a direction's scale and `gradients` agree, in its order."""
    variances = (gradients @ (metric.factor @ metric.basis.T)).var(axis=0)
    curvatures = np.median([metric.scales**-2, variances, np.ones(metric.rank)], axis=0)
    scores = _score_curvatures(curvatures, metric.dimension)
    return scores[scores > _MIN_SEVERE_SCORE]


def _iterate_lanczos(
    hessian: Hessian, metric: Metric, block: np.ndarray, limit: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Run block Lanczos iteration from `block`, up to `limit` vectors.

    At intervals, yield the absolute Ritz values, the Ritz vectors and the errors of the values.
    """
    vectors, products = np.empty((2, limit, metric.dimension))
    step = end = 0
    while end < limit:
        step, start, end = step + 1, end, min(end + len(block), limit)
        vectors[start:end] = _orthonormalize(block[: end - start], vectors[:start], rng)
        block = products[start:end]
        block[:] = [hessian.multiply_vector(metric, vector) for vector in vectors[start:end]]
        if end < limit and (step < _MIN_STEPS or step % 2):
            continue
        projected = vectors[:end] @ products[:end].T
        eigenvalues, rotation = np.linalg.eigh((projected + projected.T) / 2)
        curvatures = np.maximum(np.abs(eigenvalues), _MIN_EIGENVALUE)
        basis = rotation.T @ vectors[:end]
        residuals = rotation.T @ products[:end] - eigenvalues[:, None] * basis
        # An eigenvalue's error is the squared residual over the gap to the rest, which is near 1.
        yield curvatures, basis, (residuals**2).sum(axis=1) / np.maximum(curvatures, 1)


def _orthonormalize(block: np.ndarray, basis: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The noise continues the iteration past an invariant subspace."""
    block = block + 1e-6 * (1 + np.abs(block).max()) * (rng.random(block.shape) - 0.5)
    for _ in range(2):
        block -= block @ basis.T @ basis
        block = compute_power(block @ block.T, -0.5) @ block
    return block
