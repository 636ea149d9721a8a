"""Scatters with indices from the data run in parallel, and the last write still wins."""

import numpy as np
import pytest

from stanopencl.analysis.work import WorkEstimator
from tests.schedules import compile_text, evaluate_gradient, get_kernels

TEMPLATE = """
data {{ int N, M; array[M] int row, column; matrix[N, 3] X; vector[N] y; }}
parameters {{ vector[M] u; vector[3] b; matrix[M, 3] V; }}
model {{ vector[N] mu = y * b[1]; matrix[N, 3] Z = X; {} mu ~ student_t(3, Z * b, 2); }}
"""
BODIES = {
    "a vector": "mu[row] = u;",
    "twice": "mu[row] = u; target += dot_self(mu); mu[column] = exp(u);",
    "compound": "mu[row] .*= u;",
    "elements": "for (m in 1:M) Z[row[m], column[m]] = u[m];",
    "two writes": "for (m in 1:M) { mu[row[m]] = u[m]; mu[column[m]] = V[m, 1]; }",
    "rows": "Z[row] = V;",
    "two arrays": """for (m in 1:M) {
        real s = exp(V[m] * b); mu[row[m]] = s; Z[row[m], 2] = s * u[m]; target += -s;
    }""",
}


def compile_body(body, disabled_passes=()):
    return compile_text(TEMPLATE.format(body), disabled_passes=disabled_passes)


def evaluate_with_sizes(compilation, n, m, shift=0):
    rng = np.random.default_rng(0)
    data = {"N": n, "M": m, "X": rng.normal(size=(n, 3)), "y": rng.normal(size=n)}
    data |= {"row": 1 + shift + rng.integers(0, max(n, 1), m), "column": rng.integers(1, 4, m)}
    return evaluate_gradient(compilation, data)


def has_serial_scatter(compilation):
    loops = (kernel.loop for kernel in get_kernels(compilation) if not kernel.is_parallel)
    return any("M" in repr(WorkEstimator(loop, {}).estimate_work(loop.body)) for loop in loops)


@pytest.mark.parametrize("name", BODIES)
@pytest.mark.sampled(4)
def test_the_result_is_the_serial_one(name):
    parallel = compile_body(BODIES[name])
    serial = compile_body(BODIES[name], ["invert-scatters"])
    assert has_serial_scatter(serial) and not has_serial_scatter(parallel)
    for sizes in ((900, 1100), (4, 0)):  # some elements are written often, and some never
        np.testing.assert_allclose(
            evaluate_with_sizes(parallel, *sizes), evaluate_with_sizes(serial, *sizes), rtol=1e-11
        )


def test_a_loop_that_reads_what_it_assigns_stays_serial():
    assert has_serial_scatter(compile_body("for (m in 1:M) mu[row[m]] = mu[column[m]] * u[m];"))


@pytest.mark.parametrize("n", [0, 5])
def test_an_index_out_of_range_is_an_error(n):
    with pytest.raises(RuntimeError, match="index"):
        evaluate_with_sizes(compile_body(BODIES["a vector"]), n, 50, shift=1)
