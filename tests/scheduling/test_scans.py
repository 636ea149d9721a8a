"""Long scans run in parallel, with the results of the serial loop."""

import numpy as np
import pytest

from stanopencl.runtime.errors import Rejection
from tests.schedules import compile_text, create_model

TEMPLATE = """
data {{ int N; vector[N] y; }}
parameters {{ {}[N] x; }}
transformed parameters {{ vector[N] z; {} }}
model {{ y ~ normal(z, 9); }}
"""
PROGRAMS = {
    "cumulative_sum": ("vector", "z = cumulative_sum(x);"),
    "ordered": ("ordered", "z = x / N;"),
    "simplex": ("simplex", "z = x * N;"),
    "sum_to_zero_vector": ("sum_to_zero_vector", "z = x;"),
    "softmax": ("vector", "z = softmax(x) * N;"),
    "read before and after": (
        "vector",
        "{ real s = 1; for (n in 1:N) { z[n] = s; s += x[n]; z[n] += s / 2; } z[1] += s; }",
    ),
    "a count": ("vector", "{ int k = 0; for (n in 1:N) { k += x[n] > 0; z[n] = k * x[n] / N; } }"),
}


def compile_scan(kind, body, disabled_passes=()):
    return compile_text(TEMPLATE.format(kind, body), disabled_passes=disabled_passes)


def create_sized_model(compilation, size):
    return create_model(compilation, {"N": size, "y": np.random.default_rng(0).normal(size=size)})


def evaluate_model(compilation, size):
    with create_sized_model(compilation, size) as model:
        point = np.random.default_rng(1).normal(0, 0.3, model.param_unc_num())
        return *model.log_density_gradient(point), model.param_constrain(point, include_tp=True)


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.sampled(4)
def test_chunks_give_the_serial_result(name):
    parallel = compile_scan(*PROGRAMS[name])
    serial = compile_scan(*PROGRAMS[name], disabled_passes=["recognize-scans"])
    assert "_chunks" in parallel.module and "_chunks" not in serial.module
    for size in (5, 150_001):
        for actual, expected in zip(
            evaluate_model(parallel, size), evaluate_model(serial, size), strict=True
        ):
            np.testing.assert_allclose(
                actual, expected, rtol=0, atol=1e-11 * np.abs(expected).max()
            )


@pytest.mark.parametrize("length", [3000, 100_000])
def test_zero_term_keeps_the_sum_at_chunk_boundaries(length):
    terms = np.random.default_rng(2).exponential(size=length) * (np.arange(length) % 2)
    with create_sized_model(compile_scan(*PROGRAMS["cumulative_sum"]), len(terms)) as model:
        sums = model.param_constrain(terms, include_tp=True)[len(terms) :]
    np.testing.assert_allclose(sums, terms.cumsum(), rtol=1e-13)
    assert (np.diff(sums)[1::2] == 0).all()


def test_first_failing_iteration_is_reported():
    body = '{ real s = 0; for (n in 1:N) { s += x[n]; z[n] = s; if (s > 300) reject("row ", n); } }'
    compilation = compile_scan("vector", body)
    with (
        create_sized_model(compilation, 1000) as model,
        pytest.raises(Rejection, match="row 301\\b"),
    ):
        model.log_density_gradient(np.ones(1000))
