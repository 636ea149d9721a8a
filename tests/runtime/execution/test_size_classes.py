"""Data sets of similar sizes share the kernels' source, and still get their own results."""

import numpy as np
import pytest
from scipy.special import expit

from stanopencl.runtime.execution.size_classes import get_class_members
from stanopencl.runtime.opencl.context import Context
from tests.devices import CPU, H100
from tests.inference.sampler import run_sampler
from tests.schedules import compile_text, create_model, plan_gradient

REGRESSION = """
data { int N, K, J; matrix[N, K] X; array[N] int g, y; }
parameters { vector[K] b; vector[J] u; }
model { u ~ std_normal(); y ~ bernoulli_logit(X * b + u[g]); }
generated quantities { vector[N] eta = X * b; }"""
PRIVATE_VECTOR = """
data { int N; matrix[9, N] X; } parameters { vector[N] b; }
model {
  for (i in 1:9) { vector[N] v = cumulative_sum(X[i]' .* b); target += sin(v)' * reverse(v); }
}"""


def create_data(row_count):
    rng, J = np.random.default_rng(row_count), 20 + row_count // 20
    X, g = rng.normal(size=(row_count, 3)), rng.integers(1, J + 1, row_count)
    return {"N": row_count, "K": 3, "J": J, "X": X, "g": g, "y": rng.integers(0, 2, row_count)}


def render_sources(sizes, device):
    compilation = compile_text(REGRESSION)
    plans = [plan_gradient(compilation, {"K": 3, "J": 50, "N": n}, device) for n in sizes]
    return {plan.linker.render_source(plan.code.source, 0, False) for plan in plans}


def test_class_contains_its_size():
    for size in (2, 256, 257, 4096, 4097, 2**16):
        typical, least, greatest = get_class_members(size)
        assert least <= size <= greatest and least < typical < greatest


@pytest.mark.parametrize("device", [H100, CPU], ids=["H100", "CPU"])
def test_only_a_small_problem_shares_its_source(device):
    assert len(render_sources([257, 317, 1024, 4096], device)) == 1
    assert len(render_sources([10**6, 10**6 + 1], device)) == 2


def test_later_fits_build_nothing(tmp_path, monkeypatch):
    (path := tmp_path / "model.stan").write_text(REGRESSION, encoding="utf-8")
    build, sources, counts = Context.build, set(), []

    def record_source(self, source, options=""):
        sources.add(source)
        return build(self, source, options)

    monkeypatch.setattr(Context, "build", record_source)
    for row_count in (317, 316, 1100, 3000):
        data = create_data(row_count)
        fit = run_sampler(path, data, metric="diag_e", iter_warmup=5, iter_sampling=2, chains=1)
        np.testing.assert_allclose(fit.stan_variable("eta"), fit.stan_variable("b") @ data["X"].T)
        counts.append(len(sources))
    assert counts[0] == counts[1] and counts[3] <= 2 * counts[0]


@pytest.mark.parametrize("row_count", [257, 4096])
def test_gradient_at_both_ends_of_a_class(row_count):
    data = create_data(row_count)
    point = np.random.default_rng(0).normal(size=3 + data["J"])
    residuals = data["y"] - expit(data["X"] @ point[:3] + point[2 + data["g"]])
    effects = np.bincount(data["g"] - 1, residuals, data["J"]) - point[3:]
    with create_model(compile_text(REGRESSION), data) as model:
        gradient = model.log_density_gradient(point)[1]
    np.testing.assert_allclose(gradient, np.append(residuals @ data["X"], effects), atol=1e-10)


def test_private_array_holds_the_greatest_size_of_its_class():
    plan = plan_gradient(compile_text(PRIVATE_VECTOR), {"N": 300}, CPU)
    assert (4096,) in (shape for config in plan.configs for shape in config.private_shapes.values())
