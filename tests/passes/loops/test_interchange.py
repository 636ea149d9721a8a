"""Interchanging a short loop with a long inner one keeps the results and fills the device."""

from pathlib import Path

import numpy as np
import pytest

from stanopencl.analysis.hints import estimate_size
from tests.schedules import compile_text, create_model, evaluate_gradient, find_readers

TEMPLATE = """
data {{ int S, N, K; array[S] matrix[N, K] X; array[S] vector[N] y; array[S] int on; }}
parameters {{ array[S] vector[K] b; vector[S] a; array[S] vector[N] u; }}
model {{ {} }}
"""
BODIES = {
    "predictor": """vector[N] mu = y[1];
        for (s in 1:S) { mu += X[s] * (a[s] * cumulative_sum(b[s])); b[s] ~ std_normal(); }
        mu ~ normal(0, 3);""",
    "outcomes": "for (s in 1:S) y[s] ~ normal(X[s] * b[s], exp(a[s]));",
    "branch": "for (s in 1:S) if (on[s]) y[s] ~ normal(X[s] * b[s], 1); else a[s] ~ std_normal();",
    "layers": """vector[N] z = y[1];
        for (s in 1:S) z = tanh(z * a[s] + X[s] * b[s]);
        z ~ std_normal();""",
    "normalized": """for (s in 1:S) {
          vector[N] eta = X[s] * b[s];
          target += dot_product(y[s], eta - log_sum_exp(eta));
        }""",
    "carried": """real scale = 1;
        for (s in 1:S) { real total = dot_self(X[s] * b[s] * scale); scale = 1 + total / N; }
        target += scale;""",
    "shifted": """vector[N] z = y[1];
        for (s in 1:S) for (n in 1:N - S) z[n + s] += a[s] * sin(z[n + s]) * y[s, n];
        z ~ std_normal();""",
    "scan": "for (s in 1:S) y[s] ~ normal(cumulative_sum(u[s]) * a[s], 10 + max(u[s]));",
}
SHORT_OUTER_LOOP = {"S": 4, "N": 2**20, "K": 8}
SMALL_GRID = {"S": 64, "N": 4096, "K": 8}


def evaluate_body(body, hints, S, N, K):
    rng = np.random.default_rng(0)
    data = {"X": rng.normal(size=(S, N, K)), "y": rng.normal(size=(S, N)), "on": np.arange(S) % 2}
    compilation = compile_text(TEMPLATE.format(body), hints)
    return evaluate_gradient(compilation, data | {"S": S, "N": N, "K": K})


@pytest.mark.parametrize("name", BODIES)
@pytest.mark.sampled(4)
def test_result_is_that_of_the_source_loop_order(name):
    sizes = (3, 2501, 9)
    expected = evaluate_body(BODIES[name], {"S": 2**20, "N": 4, "K": 4}, *sizes)
    for hints in (SHORT_OUTER_LOOP, SMALL_GRID, {}):
        actual = evaluate_body(BODIES[name], hints, *sizes)
        np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("name", ["predictor", "outcomes", "branch", "normalized"])
def test_long_loop_becomes_the_grid(name):
    readers = find_readers(compile_text(TEMPLATE.format(BODIES[name]), SHORT_OUTER_LOOP), "X")
    assert (
        min(estimate_size(kernel.loop.extent, SHORT_OUTER_LOOP) for kernel in readers)
        == SHORT_OUTER_LOOP["N"]
    )


def test_additive_model_takes_one_kernel_without_hints():
    path = Path(__file__).parents[3] / "benchmarks" / "further" / "splines.stan"
    [kernel] = find_readers(compile_text(path.read_text()), "B")
    assert estimate_size(kernel.loop.extent, SHORT_OUTER_LOOP) == SHORT_OUTER_LOOP["N"]


def test_lanes_share_the_long_loop_of_a_small_grid():
    [kernel] = find_readers(compile_text(TEMPLATE.format(BODIES["outcomes"]), SMALL_GRID), "X")
    assert SMALL_GRID["N"] in {
        estimate_size(loop.extent, SMALL_GRID) for loop in kernel.lanes.loops
    }


@pytest.mark.parametrize("name", ["outcomes", "scan"])
@pytest.mark.parametrize("S, N, is_small_grid", [(3, 2000, True), (2000, 3, False)])
def test_sizes_select_the_version_without_hints(name, S, N, is_small_grid):
    data = {"S": S, "N": N, "K": 2, "X": np.ones((S, N, 2)), "y": np.ones((S, N)), "on": [1] * S}
    with create_model(compile_text(TEMPLATE.format(BODIES[name])), data) as model:
        steps = model.engine.get_executable("gradient").call.plan.code.steps
    assert {step.enabled for step in steps if step.version_of} == {is_small_grid}
