"""Chains that share an iteration's lanes. Only NVIDIA GPUs run that variant."""

import numpy as np
import pytest

from stanopencl.ir.schedule import ChainLoop
from stanopencl.ir.statements import walk_statements
from stanopencl.runtime.abi import Variant
from stanopencl.runtime.opencl.context import get_context
from tests.schedules import compile_text, create_model, get_kernels, plan_gradient

TEMPLATE = """
data {{ int N, K; matrix[N, K] X; array[N] int g; }}
parameters {{ vector[K] b; vector[50] u; real s; }}
model {{ u ~ normal(0, 2); for (n in 1:N) {{ {} }} }}"""
BATCHED = {
    "regression": "X[n] * b + u[g[n]] ~ normal(1, s);",
    "two sums": "target += sin(X[n] * b) * s + sum(square(X[n]' - b * s));",
}


def find_batch_size(body, column_count):
    plan = plan_gradient(compile_text(TEMPLATE.format(body)), {"N": 10**6, "K": column_count})
    return max(x.batch.size if x.batch else 1 for x in plan.entry_points)


def test_batch_is_limited_by_lanes_and_registers():
    sizes = [find_batch_size(BATCHED["regression"], count) for count in (5, 20, 100, 2000)]
    assert sizes == [1, 2, 4, 1]


def test_accumulators_are_reduced_in_the_chain_loop_that_declares_them():
    variants = (
        k.variants.get(Variant.BATCHED, ())
        for k in get_kernels(compile_text(TEMPLATE.format(BATCHED["two sums"])))
    )
    loops = [s for body in variants for s in walk_statements(body) if isinstance(s, ChainLoop)]
    assert loops and not any("accumulators" in a.name for s in loops for a in s.effects.reads)


def test_check_inside_a_lane_loop_prevents_batching():
    assert find_batch_size("for (k in 1:K) X[n, k] ~ normal(0, b[k] + X[n, k]);", 100) == 1


@pytest.mark.parametrize("column_count", [20, 99])
@pytest.mark.parametrize("name", BATCHED)
@pytest.mark.slow
def test_each_chain_of_a_batch_gives_its_own_bits(name, column_count):
    rng, row_count = np.random.default_rng(0), 100_003
    X, g = rng.normal(size=(row_count, column_count)), rng.integers(1, 51, row_count)
    points = rng.uniform(0.1, 0.2, (8, column_count + 51))
    points[5, -1] = -1  # rejected by the regression
    data = {"N": row_count, "K": column_count, "X": X, "g": g}
    with create_model(compile_text(TEMPLATE.format(BATCHED[name])), data) as model:
        entry_points = model.engine.get_executable("gradient").call.plan.entry_points
        assert any(x.batch for x in entry_points) == get_context().info.is_nvidia
        expected = np.column_stack(model.log_density_gradient(points[:7]))
        np.testing.assert_equal(np.column_stack(model.log_density_gradient(points))[:7], expected)
