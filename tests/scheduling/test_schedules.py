"""Counts the kernels that read a model's data, and the arrays that they store."""

from pathlib import Path

import numpy as np
import pytest

import stanopencl
from stanopencl.ir.statements import For, walk_statements
from stanopencl.loader import load_text
from tests.schedules import compile_text, find_readers, get_kernels

TEMPLATE = """
functions {{
  real term_lpdf(real y, real mu) {{ return y > 0 ? normal_lupdf(y | mu, 1) : -square(mu); }}
  real part(array[] real ys, int first, int last, matrix X, vector b) {{
    return normal_lpdf(ys | X[first:last] * b, 1);
  }}
}}
data {{ int<lower=0> N, K; matrix[N, K] X; array[N] real y; }}
parameters {{ vector[K] b; }}
model {{ {} }}
"""


@pytest.mark.parametrize(
    "body",
    [
        "y ~ normal(X * b, 1);",
        "for (n in 1:N) y[n] ~ normal(X[n] * b, 1);",
        "for (n in 1:N) y[n] ~ term(dot_product(X[n], b));",
        "vector[N] mu = X * b; for (n in 1:N) if (y[n] > 0) mu[n] += 1; y ~ normal(mu, 1);",
        "to_vector(y) ~ normal_id_glm(X, 0, b, 1);",
        "target += reduce_sum(part, y, 1, X, b);",
    ],
)
def test_a_likelihood_and_its_gradient_take_one_parallel_kernel(body):
    readers = find_readers(compile_text(TEMPLATE.format(body)), "X", "y")
    assert [kernel.is_parallel for kernel in readers] == [True]
    stored = [a for a in readers[0].arrays if a.storage == "local" and a.shape]
    assert stored == []


def assert_lanes_share_all_inner_loops(text):
    for kernel in get_kernels(compile_text(text)):
        inner_loops = {s for s in walk_statements(kernel.loop.body) if isinstance(s, For)}
        assert inner_loops == set(kernel.lanes.loops)


GP = (Path(__file__).parents[2] / "models" / "gp.stan").read_text()
PRIORS = "rho ~ inv_gamma(5, 5); alpha ~ std_normal(); sigma ~ std_normal();"


@pytest.mark.parametrize(
    "body",
    [
        GP[GP.index("model {") + 7 : GP.rindex("}")],
        PRIORS + "y ~ multi_normal(rep_vector(0, N),"
        " add_diag(gp_exp_quad_cov(x, alpha, rho), square(sigma)));",
        PRIORS
        + """
        matrix[N, N] K;
        for (i in 1:N) {
          K[i, i] = square(alpha) + square(sigma);
          for (j in i + 1:N) {
            K[i, j] = square(alpha) * exp(-0.5 * square((x[i] - x[j]) / rho));
            K[j, i] = K[i, j];
          }
        }
        y ~ multi_normal_cholesky(rep_vector(0, N), cholesky_decompose(K));""",
        PRIORS
        + """
        matrix[N, N] K;
        for (i in 1:N) for (j in 1:N) K[i, j] = alpha^2 * exp(-0.5 * ((x[i] - x[j]) / rho)^2);
        for (i in 1:N) K[i, i] += square(sigma);
        y ~ multi_normal(rep_vector(0, N), K);""",
    ],
)
@pytest.mark.sampled(3)
def test_a_gaussian_process_takes_four_matrices_however_it_is_written(body):
    n = 300
    data = {"N": n, "x": np.linspace(-9, 9, n), "y": np.sin(np.arange(n))}
    model = load_text(f"{GP[: GP.index('model {')]}model {{{body}}}", data, backend="opencl")
    assert model.engine.executables["gradient"].call.scratch_bytes <= 4 * 8 * n * n
    assert_lanes_share_all_inner_loops(f"{GP[: GP.index('model {')]}model {{{body}}}")
    original = stanopencl.load(Path(__file__).parents[2] / "models" / "gp.stan", data)
    actual, expected = (m.log_density_gradient([0.1, 0.2, -0.3])[1] for m in (model, original))
    np.testing.assert_allclose(actual, expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("change", "message"), [("K[2, 70] += a;", "not symmetric"), ("K[70, 70] -= a;", "definite")]
)
def test_a_large_covariance_is_checked_as_in_stan(change, message):
    model = load_text(
        f"""parameters {{ real a; }}
        model {{
          matrix[90, 90] K = identity_matrix(90);
          {change}
          rep_vector(a, 90) ~ multi_normal(rep_vector(0, 90), K);
        }}""",
        backend="opencl",
    )
    with pytest.raises(RuntimeError, match=message):
        model.log_density_gradient([2.0])
    assert model.log_density([[2.0], [0.0]]).tolist() == [-np.inf, 0]
