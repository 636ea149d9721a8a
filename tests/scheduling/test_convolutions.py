"""The adjoint of a convolution is gathered, whichever way its window is written."""

import numpy as np
import pytest

from tests.schedules import compile_text, evaluate_gradient, plan_gradient

TEMPLATE = """
data {{ int T, L; vector[T] y; }}
parameters {{ vector[T + L] x; vector[L] w; }}
model {{
  for (t in 1:T) {{
    real total = 0;
    {}
    y[t] ~ normal(tanh(total), 2);
  }}
}}"""
WINDOWS = {
    "shortened lags": "for (l in 1:min(t - 1, L)) total += x[t - l] * w[l];",
    "segment": "total = dot_product(segment(x, t, L), w);",
    "clipped start": "for (j in max(1, t - L):t - 1) total += sin(x[j]) * w[1];",
    "conditional": "if (y[t] > 0) for (l in 1:L) if (t > l) total += x[t - l] * w[l];",
}
HINTS = {"T": 2**19, "L": 32}


@pytest.mark.parametrize("name", WINDOWS)
def test_convolution_fills_the_grid_without_stored_terms(name):
    compilation = compile_text(TEMPLATE.format(WINDOWS[name]), HINTS)
    plan = plan_gradient(compilation, {"T": 400_000, "L": 30})
    assert not compilation.programs[0].segment_indices
    assert not any(config.spilled_arrays for config in plan.configs)
    assert max(plan.configs, key=lambda c: c.kernel.extent * c.kernel.work).group_count >= 132


@pytest.mark.parametrize("name", WINDOWS)
@pytest.mark.parametrize("sizes", [(70, 9), (5, 9), (20, 1)], ids=str)
@pytest.mark.sampled(12)
def test_gather_gives_the_result_of_the_scatter(name, sizes):
    data = {"T": sizes[0], "L": sizes[1], "y": np.random.default_rng(0).normal(size=sizes[0])}
    actual, expected = (
        evaluate_gradient(compile_text(TEMPLATE.format(WINDOWS[name]), HINTS, disabled), data)
        for disabled in ((), ("gather-pair-terms",))
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-11, atol=1e-14)
