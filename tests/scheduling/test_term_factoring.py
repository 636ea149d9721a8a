"""Scatters whose terms are recomputed from sorted tables, against their formulas."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from stanopencl.runtime.opencl.context import get_context
from tests.schedules import compile_text, create_model, find_readers, plan_gradient

BILINEAR = """
data { int N, J, R; array[N] int a, b, is_used; array[N] vector[R] x; }
parameters { array[J] vector[R] U, V, W; }
model {
  for (n in 1:N) {
    if (is_used[n]) target += sin(dot_product(U[a[n]], V[b[n]]));
    target += cos(dot_product(W[a[n]], x[n]));
  }
}"""
SPARSE = """
data { int N, J, Z; vector[Z] w; array[Z] int v; array[N + 1] int u; }
parameters { vector[J] beta; }
model { target += sum(sin(csr_matrix_times_vector(N, J, w, v, u, beta))); }"""


def count_largest_scratch_array(plan):
    return max(np.prod(a.shape) for a in plan.program.arrays.values() if a.storage == "scratch")


@pytest.mark.parametrize(
    "hints, J, is_sorted",
    [({}, 900, False), ({"N": 2**20, "R": 16}, 5, False), ({"N": 2**20, "R": 16}, 900, True)],
)
def test_row_scatter_stores_only_its_scalar_factor(hints, J, is_sorted):
    rng, N, R = np.random.default_rng(J), 4001, 11
    (a, b), x = rng.integers(0, J - 1, (2, N)), rng.normal(size=(N, R))
    a, is_used, point = (
        np.sort(a) if is_sorted else a,
        rng.random(N) < 0.7,
        rng.normal(size=(3, J, R)),
    )
    (U, V, W), expected = point, np.zeros_like(point)
    first = (np.cos((U[a] * V[b]).sum(1)) * is_used)[:, None]
    np.add.at(expected[0], a, first * V[b])
    np.add.at(expected[1], b, first * U[a])
    np.add.at(expected[2], a, -np.sin((W[a] * x).sum(1))[:, None] * x)
    compilation, sizes = compile_text(BILINEAR, hints), {"N": N, "J": J, "R": R}
    data = sizes | {"a": a + 1, "b": b + 1, "is_used": is_used.astype(int), "x": x}
    with create_model(compilation, data) as model:
        gradient = model.log_density_gradient(point.ravel())[1]
    np.testing.assert_allclose(gradient, expected.ravel(), rtol=0, atol=1e-11)
    plan = plan_gradient(compilation, sizes | {"N": 10**6})
    assert count_largest_scratch_array(plan) <= 3 * 10**6


@pytest.mark.parametrize("max_parameter_size", [1024, 8 * 17], ids=["separate", "packed"])
def test_sparse_product_stores_no_terms(max_parameter_size, monkeypatch):
    profile = replace(get_context().profile, max_parameter_size=max_parameter_size)
    monkeypatch.setattr(get_context(), "profile", profile)
    rng = np.random.default_rng(0)
    X = sparse.random_array((2001, 7), density=0.4, format="csr", rng=rng)
    compilation, beta = compile_text(SPARSE), rng.normal(size=7)
    data = {"N": 2001, "J": 7, "Z": X.nnz, "w": X.data, "v": X.indices + 1, "u": X.indptr + 1}
    with create_model(compilation, data) as model:
        gradient = model.log_density_gradient(beta)[1]
    np.testing.assert_allclose(gradient, X.T @ np.cos(X @ beta), rtol=1e-12)
    plan = plan_gradient(compilation, {"N": 10**5, "J": 7, "Z": 10**7})
    assert count_largest_scratch_array(plan) <= 10**5


def test_rows_of_a_parameter_matrix_are_packed():
    text = """data { int N, J, R; array[N] int a, b; } parameters { matrix[J, R] U; }
        model { target += sum(sin(rows_dot_product(U[a], U[b]))); }"""
    compilation, rng = compile_text(text, {"N": 2**20, "J": 8, "R": 16}), np.random.default_rng(0)
    assert find_readers(compilation, "U_rows")
    (a, b), U, expected = rng.integers(0, 7, (2, 501)), rng.normal(size=(7, 9)), np.zeros((7, 9))
    factors = np.cos((U[a] * U[b]).sum(1))[:, None]
    np.add.at(expected, a, factors * U[b])
    np.add.at(expected, b, factors * U[a])
    with create_model(compilation, {"N": 501, "J": 7, "R": 9, "a": a + 1, "b": b + 1}) as model:
        gradient = model.log_density_gradient(U.ravel("F"))[1]
    np.testing.assert_allclose(gradient, expected.ravel("F"), rtol=0, atol=1e-11)
