"""Iterations that the lanes of a sub-group or a work-group share, against their formulas."""

from functools import cache

import numpy as np
import pytest
from scipy.special import expit, logsumexp, softmax

from stanopencl.frontend.parser import parse_text
from tests import summaries
from tests.models.cases import MODELS
from tests.schedules import compile_text, get_kernels

PRIVATE_ARRAYS = """
data { int N, K, M; vector[N] y; }
parameters { vector[K] mu; vector[M] extra; }
model {
  for (n in 1:N) {
    vector[K] terms;
    real minimum = positive_infinity();
    for (k in 1:K) terms[k] = y[n] * mu[k] + (k <= M ? extra[k] : 0);
    for (k in 1:K) minimum = fmin(minimum, y[n] * k);
    target += log_sum_exp(terms) + minimum * mu[1];
  }
}"""


@cache
def compile_without_hints(text):
    return summaries.compile_module(parse_text(text))


@pytest.mark.parametrize(
    "N, K", [(70_001, 100), (40_003, 20), (40_003, 30), (20_000, 200), (700, 1501), (3, 7001)]
)
def test_regression_gradient_is_independent_of_the_batch(N, K):
    rng = np.random.default_rng(K)
    X, y = rng.normal(size=(N, K)), rng.integers(0, 2, N)
    points = rng.normal(0, K**-0.5, (3, K + 1))
    residuals = y - expit(points[:, :1] + points[:, 1:] @ X.T)
    expected = np.column_stack([residuals.sum(1) - points[:, 0] / 4, residuals @ X - points[:, 1:]])
    module = compile_without_hints((MODELS / "logistic_glm.stan").read_text())
    with module.StanModel({"N": N, "K": K, "X": X, "y": y}, backend="opencl") as model:
        unbatched = np.array([np.append(*model.log_density_gradient(point)) for point in points])
        np.testing.assert_array_equal(
            np.column_stack(model.log_density_gradient(points)), unbatched
        )
    np.testing.assert_allclose(unbatched[:, 1:], expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("N, K, M", [(9, 1, 0), (9001, 5, 5), (9001, 50, 3), (301, 900, 70)])
def test_private_arrays_and_min_max_reductions(N, K, M):
    rng = np.random.default_rng(K)
    y, point = rng.normal(size=N), rng.normal(size=K + M)
    terms = np.outer(y, point[:K]) + np.pad(point[K:], (0, K - M))
    weights, minimum = softmax(terms, axis=1), np.minimum(y, K * y).sum()
    expected = np.append(y @ weights + minimum * (np.arange(K) == 0), weights.sum(0)[:M])
    with compile_without_hints(PRIVATE_ARRAYS).StanModel(
        {"N": N, "K": K, "M": M, "y": y}, backend="opencl"
    ) as model:
        value, gradient = model.log_density_gradient(point)
    assert value == pytest.approx(logsumexp(terms, axis=1).sum() + minimum * point[0], rel=1e-12)
    np.testing.assert_allclose(gradient, expected, rtol=0, atol=1e-9)


def test_private_arrays_of_a_mixture_are_distributed_over_lanes():
    kernels = get_kernels(compile_text((MODELS / "mixture.stan").read_text()))
    likelihood = max(kernels, key=lambda kernel: len(kernel.partials))
    layouts = [layout for array, layout in likelihood.privates.items() if array.shape]
    assert len(layouts) == 4 and all(layouts)
