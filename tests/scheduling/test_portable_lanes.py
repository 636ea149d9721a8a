"""A GPU's lane schedules, run through local memory on whichever device is present."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from stanopencl.cost_model import create_device_profile
from stanopencl.loader import load_text
from stanopencl.runtime.abi import Variant
from stanopencl.runtime.opencl.context import Context, get_context
from tests.devices import PORTABLE_GPU

ROW_SUMS = """
data { int N, K; matrix[N, K] X; }
parameters { vector[K] beta; }
model { for (n in 1:N) target += log_sum_exp(X[n]' .* beta); }
"""
RAGGED_BRANCHES = """
data { int N, K; matrix[N, K] X; array[N] int length; }
parameters { vector[K] beta; }
model {
  for (n in 1:N) {
    if (X[n, 1] * beta[1] > 0) {
      real total = 0;
      for (k in 1:length[n]) total += X[n, k] * beta[1];
      target += sin(total);
    } else {
      target += cos(X[n] * beta);
    }
  }
}
"""


@pytest.fixture(autouse=True)
def portable_profile(monkeypatch):
    info = replace(PORTABLE_GPU, compute_units=2, max_work_group_size=64, max_parameter_size=1024)
    monkeypatch.setattr(get_context(), "profile", create_device_profile(info))


def evaluate_with_lanes(text, data, beta):
    """Return the density followed by its gradient, and the largest lane count."""
    with load_text(text, data, backend="opencl") as model:
        configs = model.engine.get_executable("gradient").call.plan.configs
        lane_count = max(c.lane_count for c in configs if c.variant is Variant.UNIFORM)
        return np.append(*model.log_density_gradient(beta)), lane_count


def evaluate_row_sums(row_count, column_count):
    rng = np.random.default_rng(1)
    X, beta = rng.normal(size=(row_count, column_count)), rng.normal(size=column_count)
    expected = np.append(logsumexp(X * beta, 1).sum(), (softmax(X * beta, 1) * X).sum(0))
    data = {"N": row_count, "K": column_count, "X": X}
    return expected, *evaluate_with_lanes(ROW_SUMS, data, beta)


@pytest.mark.parametrize(
    "row_count, column_count, expected_lane_count", [(1001, 30, 4), (301, 333, 32), (3, 2001, 64)]
)
def test_lane_reductions_match_their_formula(row_count, column_count, expected_lane_count):
    expected, actual, lane_count = evaluate_row_sums(row_count, column_count)
    assert lane_count == expected_lane_count
    np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-12)


def test_lane_reductions_under_divergent_control_flow():
    rng = np.random.default_rng(2)
    X, beta, length = rng.normal(size=(203, 70)), rng.normal(size=70), rng.integers(0, 71, 203)
    is_positive, row_sums = X[:, 0] * beta[0] > 0, (X * (np.arange(70) < length[:, None])).sum(1)
    gradient = -(np.sin(X @ beta) * ~is_positive) @ X
    gradient[0] += (np.cos(row_sums * beta[0]) * row_sums)[is_positive].sum()
    density = np.where(is_positive, np.sin(row_sums * beta[0]), np.cos(X @ beta)).sum()
    data = {"N": 203, "K": 70, "X": X, "length": length}
    actual, _ = evaluate_with_lanes(RAGGED_BRANCHES, data, beta)
    np.testing.assert_allclose(actual, np.append(density, gradient), rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize(
    "statements",
    [
        "barrier(CLK_LOCAL_MEM_FENCE);\n  shared[get_local_id(0)] = x;",
        "shared[get_local_id(0)] = x;\n  barrier(CLK_LOCAL_MEM_FENCE);",
    ],
    ids=["before the store", "after the store"],
)
def test_a_missing_barrier_changes_the_result(statements, monkeypatch):
    """The tests above can detect a race, because PoCL runs work-items serially between barriers."""
    if get_context().info.kind != "cpu":
        pytest.skip("on a GPU a race need not change the result")
    build = Context.build

    def build_without_barrier(self, source, options=""):
        assert statements in source
        return build(self, source.replace(statements, "shared[get_local_id(0)] = x;"), options)

    monkeypatch.setattr(Context, "build", build_without_barrier)
    expected, actual, _ = evaluate_row_sums(1001, 30)
    assert not np.allclose(actual, expected)
