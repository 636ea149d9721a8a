"""A serial loop around large statements launches grids, and gives the results of one work-item."""

from functools import cache

import numpy as np
import pytest

from stanopencl import cost_model
from stanopencl.explain import collect_facts, format_explanation
from stanopencl.runtime.description import Sizes
from stanopencl.runtime.errors import Rejection
from stanopencl.runtime.execution import sampler_schedule
from stanopencl.runtime.modules import execute_module
from tests.devices import CPU, H100
from tests.schedules import compile_text, create_model, evaluate_gradient, plan_gradient

TEMPLATE = """
data {{ int N, T; matrix[N, N] W; array[T] vector[N] y; }}
parameters {{ vector[N] start; real a; }}
model {{
  vector[N] x = start;
  {}
}}"""
BODIES = {
    "product": "for (t in 1:T) { x = tanh(a * (W * x) + start); y[t] ~ normal(x, 2); }",
    "stored states": """array[T + 1] vector[N] h; h[1] = x;
        for (t in 1:T) h[t + 1] = t == 2 ? h[t] : sin(W * h[t]) * a;
        for (t in 1:T) y[t] ~ normal(h[t + 1], 2);""",
    "stencil with substeps": """for (t in 1:T) {
          for (k in 1:T % 3 + 1) {
            vector[N] v = x;
            for (n in 2:N - 1) v[n] += a * (x[n - 1] - 2 * x[n] + x[n + 1]);
            x = tanh(v) * (1 + mean(v));
          }
          if (x[1] > 0) y[t] ~ normal(x, 2);
        }""",
}


@cache
def compile_body(body, disabled_passes=()):
    return compile_text(TEMPLATE.format(body), {"N": 2**19, "T": 8}, disabled_passes)


def make_data(N, T):
    rng = np.random.default_rng(0)
    return {"N": N, "T": T, "W": rng.normal(size=(N, N)) / N, "y": rng.normal(size=(T, N))}


@pytest.mark.parametrize("name", BODIES)
def test_large_statements_fill_the_grid_of_an_h100(name):
    size = 400_000 if name.startswith("stencil") else 4000
    plan = plan_gradient(compile_body(BODIES[name]), {"N": size, "T": 50})
    repeated = [config for config in plan.configs if config.kernel.host_loops]
    assert max(repeated, key=lambda c: c.kernel.extent * c.kernel.work).group_count >= 132
    assert all(c.kernel.work < 20 * size and not c.spilled_arrays for c in plan.configs)


@pytest.mark.parametrize("name", BODIES)
@pytest.mark.parametrize("trip_count", [5, 0])
@pytest.mark.sampled(6)
def test_host_loop_gives_the_serial_result(name, trip_count):
    actual, expected = (
        evaluate_gradient(compile_body(BODIES[name], disabled), make_data(37, trip_count))
        for disabled in ((), ("extract-host-loops",))
    )
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=1e-12)


def test_sizes_select_the_host_loop_without_hints():
    compilation = compile_text(TEMPLATE.format(BODIES["product"]))
    for size in (8, 4000):
        configs = plan_gradient(compilation, {"N": size, "T": 50}).configs
        is_large = size**2 > cost_model.MIN_HOST_LOOP_WORK
        assert any(config.kernel.host_loops for config in configs) == is_large
        assert max(config.kernel.work for config in configs) < cost_model.MIN_HOST_LOOP_WORK


@pytest.mark.slow
def test_first_failing_iteration_is_reported():
    body = "for (t in 1:T) { x = exp(x - x) * (3 - t) + sum(x) * 0; y[t] ~ normal(a, x); }"
    with (
        create_model(compile_body(body), make_data(9, 6)) as model,
        pytest.raises(Rejection, match=r"\[1\] is 0\b"),
    ):
        model.log_density_gradient(np.zeros(10))


def test_explanation_names_the_carried_variable():
    text = format_explanation(collect_facts(compile_body(BODIES["product"])))
    assert "launched in each iteration of model.stan:6: loop-carried dependence on `x`" in text


def test_recurrence_that_is_serial_throughout_selects_the_cpu(monkeypatch):
    body = "real h = a; for (t in 1:T) { h = sin(h) + y[t, 1]; h ~ normal(a, 2); }"
    compilation = compile_text(TEMPLATE.format(body), {"N": 1, "T": 2**17})
    text = format_explanation(collect_facts(compilation))
    assert "serial: loop-carried dependence on `h`" in text
    assert "the device with the lower estimated time" in text
    monkeypatch.setattr(sampler_schedule, "list_devices", lambda: [H100, CPU])
    describe = execute_module(compilation.module).StanModel._get_programs()["gradient"]
    device, _ = sampler_schedule.choose_fastest_device(describe, Sizes(N=1, T=100_000), 2, 4)
    assert device is CPU
