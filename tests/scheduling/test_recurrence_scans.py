"""Scanned recurrences give the results of the serial loops, and fill a GPU's grid."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest

from stanopencl.analysis.serial import explain_serial_loops
from stanopencl.runtime.errors import FatalError, Rejection
from tests.schedules import compile_text, create_model, get_kernels, plan_gradient

TEMPLATE = """
data {{ int T, K, S; vector[T] y; vector[T] c; matrix[K, K] allowed; array[T] int g;
        matrix[S, T] Y; array[S] int lengths; }}
parameters {{ real a; vector[K] mu; matrix[K, K] B; vector[S] offsets; }}
model {{
  matrix[K, K] Gamma = allowed .* exp(B);
  for (k in 1:K) Gamma[k] /= sum(Gamma[k]);
  {}
}}"""
EMISSIONS = "matrix[K, T] e; for (t in 1:T) e[, t] = -square(y[t] - mu);"
RECURRENCES = {
    "previous element": """vector[T] h = a * y;
        for (t in 2:T) h[t] += c[t] * inv_logit(a) * 2 * (h[t - 1] - mu[1]);
        y ~ student_t(3, h, 2);""",
    "backward": """vector[T] h; h[T] = a;
        for (i in 1:T - 1) h[T - i] = c[i] * h[T - i + 1] * inv_logit(a) + mu[g[i]];
        y ~ normal(h, 2);""",
    "guarded lags": """vector[T] h;
        for (t in 1:T) {
          h[t] = y[t];
          if (t > 1) h[t] += tanh(a) * h[t - 1];
          if (t > 2) h[t] -= 0.2 * h[t - 2];
        }
        h ~ normal(mu[1], 2);""",
    "moving average": """vector[T] e;
        for (t in 1:T) {
          real m = a;
          for (k in 1:min(t - 1, K)) m += 0.3 * mu[k] * e[t - k];
          e[t] = y[t] - m;
        }
        e ~ normal(0, 2);""",
    "vector": """vector[K] x = mu;
        for (t in 1:T) { x = 0.9 * Gamma * x + mu * y[t]; y[t] ~ normal(x[1], 2); }
        target += x[K];""",
    "unset start": """real level;
        for (t in 1:T) { level = t == 1 ? a : c[t] * level * 0.5 + y[t]; level ~ normal(a, 2); }""",
    "square": """vector[T] s; s[1] = 1;
        for (t in 2:T) s[t] = sqrt(exp(a) + 0.2 * square(y[t - 1]) + inv_logit(a) * s[t - 1]^2);
        y ~ normal(0, s);""",
    "cascade": """real e = 0; real v = 1;
        for (t in 1:T) {
          v = exp(a) + 0.1 * e^2 + 0.5 * v;
          e = y[t] - tanh(mu[1]) * e;
          e ~ normal(0, sqrt(v));
        }""",
    "log_sum_exp": """real r = negative_infinity();
        for (t in 1:T) { r = log_sum_exp(r, a * y[t]); if (g[t] == 1) target += a * y[t] - r; }""",
    "maximum": """real wait = 0;
        for (t in 1:T) { wait = fmax(wait + y[t] - exp(a), mu[1]); y[t] ~ normal(wait, 2); }""",
    "max-plus": f"""{EMISSIONS} vector[K] best = mu;
        for (t in 1:T) {{
          vector[K] previous = best;
          for (k in 1:K) best[k] = max(previous + B[, k]) + e[k, t];
        }}
        target += best[1];""",
    "hmm_marginal": f"{EMISSIONS} target += hmm_marginal(e, Gamma, softmax(mu));",
    "scaled forward": f"""{EMISSIONS} vector[K] p = softmax(mu);
        for (t in 1:T) {{
          p = (Gamma' * p) .* exp(e[, t]);
          real total = sum(p);
          p /= total;
          target += log(total);
        }}""",
    "log forward": f"""{EMISSIONS} array[T, K] real f; array[K] real paths;
        for (k in 1:K) f[1, k] = e[k, 1];
        for (t in 2:T) for (k in 1:K) {{
          for (j in 1:K) paths[j] = f[t - 1, j] + B[j, k] + log(allowed[j, k]) + e[k, t];
          f[t, k] = log_sum_exp(paths);
        }}
        target += log_sum_exp(f[T]);""",
    "panel": """for (s in 1:S) {
          vector[2] value = [offsets[s], a]';
          real rate = inv_logit(offsets[s]);
          for (t in 1:T) {
            y[t] ~ normal(value[1] - value[2], 2);
            value[g[t]] += rate * (y[t] * s - value[g[t]]);
          }
          target += value[1];
        }""",
    "padded panel": """for (s in 1:S) {
          vector[T] h; h[1] = offsets[s];
          for (t in 2:lengths[s]) {
            h[t] = tanh(a) * h[t - 1] + Y[s, t];
            Y[s, t - 1] ~ normal(h[t], 2);
          }
        }""",
    "renewal panel": """for (s in 1:S) {
          vector[T] h; h[1:K] = exp(mu);
          for (t in K + 1:T) h[t] = 0.9 * dot_product(h[t - K:t - 1], Gamma[1]) + Y[s, t]^2;
          for (t in K + 1:T) Y[s, t] ~ normal(dot_product(h[t - K:t - 1], mu), exp(offsets[s]));
        }""",
}
# Their forward sweeps are serial in each series.
SERIAL_PANELS = {
    "Kalman filter": """for (s in 1:S) {
          vector[2] m = [offsets[s], a]';
          matrix[2, 2] P = identity_matrix(2);
          for (t in 1:T) {
            m = B[1:2, 1:2] * m;
            P = quad_form(P, B[1:2, 1:2]') + diag_matrix(exp(mu[1:2]));
            real variance = P[1, 1] + 1;
            vector[2] gain = P[, 1] / variance;
            Y[s, t] ~ normal(m[1], sqrt(variance));
            m += gain * (Y[s, t] - m[1]);
            P -= gain * gain' * variance;
          }
        }""",
    "whole history": """for (s in 1:S) {
          vector[T] h; h[1] = offsets[s];
          for (t in 2:T) h[t] = sin(dot_product(h[1:t - 1], reverse(c[1:t - 1])) * a / T) + y[t];
          for (t in 2:T) {
            real total = 0;
            for (j in 1:t - 1) total += h[j] * y[t - j];
            Y[s, t] ~ normal(total, 9);
          }
        }""",
}
NONLINEAR = {
    "square of the state": "h = a * h * h / (1 + h * h) + y[t]",
    "branch on the state": "h = h > 0 ? 0.5 * h + y[t] : a * y[t]",
    "root of a linear state": "h = sqrt(exp(a) + 0.5 * h + y[t]^2)",
    "scaled logarithm": "h = log_sum_exp(0.5 * h, a * y[t])",
    "quotient with an offset": "h = (h + exp(y[t])) / (1 + h * exp(a))",
}
LONG = {"T": 4096, "K": 4, "S": 4}
SCAN_PASSES = ("scan-recurrences", "replace-carried-elements", "snapshot-states", "pad-series")


@cache
def compile_body(body, disabled_passes=()):
    return compile_text(TEMPLATE.format(body), LONG, disabled_passes)


def make_data(T, K=3, S=3, **overrides):
    rng = np.random.default_rng(0)
    data = {"T": T, "K": K, "S": S, "y": rng.normal(size=T), "g": rng.integers(1, 3, T)}
    data |= {"Y": rng.normal(size=(S, T)), "lengths": [T, *rng.integers(1, T + 1, S - 1)]}
    coefficients = rng.choice([0, 1, 1.5, -0.7], T)
    return data | {"c": coefficients, "allowed": np.triu(np.ones((K, K)))} | overrides


def assert_same_gradient(body, data, point=None, rtol=1e-10):
    results = []
    for disabled_passes in ((), SCAN_PASSES):
        with create_model(compile_body(body, disabled_passes), data) as model:
            if point is None:
                point = np.random.default_rng(1).normal(0, 0.3, model.param_unc_num())
            results.append(np.append(*model.log_density_gradient(point)))
            repeated = np.append(*model.log_density_gradient(point))
            np.testing.assert_array_equal(repeated, results[-1])
    assert np.isfinite(results[1]).all()
    np.testing.assert_allclose(*results, rtol=rtol, atol=rtol * np.abs(results[1][1:]).max())


def find_serial_reasons(compilation):
    kernels = get_kernels(compilation)
    return [reason for kernel in kernels for _, reason in explain_serial_loops(kernel.loop)]


@pytest.mark.parametrize("name", RECURRENCES)
def test_recurrence_fills_the_grid_of_an_h100(name):
    sizes = {"T": 1_000_000, "K": 3, "S": 3}
    compilation = compile_body(RECURRENCES[name])
    configs = [c for c in plan_gradient(compilation, sizes).configs if c.kernel.extent]
    assert max(configs, key=lambda c: c.kernel.extent * c.kernel.work).group_count >= 132
    assert max(c.kernel.work for c in configs) < sizes["T"] // 10


@pytest.mark.parametrize("profiled_context", ["portable GPU profile"], indirect=True)
@pytest.mark.parametrize("name", RECURRENCES)
@pytest.mark.sampled(4)
def test_scan_gives_the_serial_result(name, profiled_context, request):
    if name == "renewal panel" and profiled_context.info.driver.startswith("3.1"):
        reason = "PoCL 3.1 doubles a sum that two lanes share; Oclgrind runs the kernels correctly"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=False))
    assert_same_gradient(RECURRENCES[name], make_data(2311))


@pytest.mark.parametrize("name", SERIAL_PANELS)
def test_all_but_the_recurrence_of_a_panel_fills_the_grid_of_an_h100(name):
    configs = plan_gradient(
        compile_body(SERIAL_PANELS[name]), {"T": 2000, "K": 3, "S": 300}
    ).configs
    is_serial = [c.kernel.extent == 300 and c.kernel.work > 2000 for c in configs]
    assert sum(is_serial) == (1 if name == "Kalman filter" else 2)
    assert max(c.group_count for c in configs) >= 132
    assert not any(c.spilled_arrays for c in configs)


@pytest.mark.slow
@pytest.mark.parametrize("profiled_context", ["portable GPU profile"], indirect=True)
@pytest.mark.parametrize("name", SERIAL_PANELS)
def test_distributed_panel_gives_the_serial_result(name, profiled_context):
    assert_same_gradient(SERIAL_PANELS[name], make_data(301))


def test_length_beyond_the_padding_fails_as_in_stan():
    with pytest.raises(FatalError, match="index 301 is out of range"):
        assert_same_gradient(RECURRENCES["padded panel"], make_data(300, lengths=[5, 310, 300]))


@pytest.mark.parametrize("size", [1, 1025, 1026, 1281, 1282, 20_001])
@pytest.mark.sampled(2)
def test_result_on_both_sides_of_the_chunk_sizes(size):
    assert_same_gradient(RECURRENCES["previous element"], make_data(size))


@pytest.mark.parametrize("name", NONLINEAR)
def test_only_the_adjoint_of_a_nonlinear_recurrence_is_scanned(name):
    body = f"real h = 1; for (t in 1:T) {{ {NONLINEAR[name]}; y[t] ~ normal(h, 2); }}"
    assert find_serial_reasons(compile_body(body)) == ["loop-carried dependence on `h`"]


@pytest.mark.parametrize("coefficient", [1.01, 2, 1e200])
def test_explosive_recurrence_stays_at_its_fixed_point(coefficient):
    body = """real h = mu[1];
        for (t in 1:T) { h = mu[1] + c[t] * (h - mu[1]); target += h * y[t]; }"""
    data = make_data(5000, c=np.full(5000, coefficient))
    with create_model(compile_body(body), data) as model:
        point = np.full(model.param_unc_num(), 0.3)
        assert model.log_density(point) == pytest.approx(0.3 * data["y"].sum(), rel=1e-12)


def test_unlikely_absorbing_state_keeps_its_scale():
    """In every chunk, the state that the chain cannot return to is far more likely."""
    body = """matrix[K, T] e; for (t in 1:T) e[, t] = -square(y[t] - mu - [0, 9, 18]');
        target += hmm_marginal(e, Gamma, [0, 0, 1]');"""
    with create_model(compile_body(body), data := make_data(3000)) as model:
        value = model.log_density(np.zeros(model.param_unc_num()))
    assert value == pytest.approx(-((data["y"] - 18) ** 2).sum(), rel=1e-12)


def test_first_failing_iteration_is_reported():
    body = 'real h = a; for (t in 1:T) { h = c[t] * h + 1; if (h > 1500) reject("step ", t); }'
    with (
        create_model(compile_body(body), make_data(4000, c=np.ones(4000))) as model,
        pytest.raises(Rejection, match="step 1501\\b"),
    ):
        model.log_density_gradient(np.zeros(model.param_unc_num()))


@pytest.mark.parametrize("hints", [{}, {"S": 128, "T": 16384, "K": 4}], ids=["compile", "load"])
def test_few_long_series_fill_the_grid_of_an_h100(hints):
    text = (Path(__file__).parents[2] / "models" / "hmm_panel.stan").read_text("utf-8")
    configs = plan_gradient(compile_text(text, hints), {"S": 100, "T": 10_000, "K": 4}).configs
    assert max(configs, key=lambda c: c.kernel.extent * c.kernel.work).group_count >= 132
    assert all(c.kernel.work < 10**6 and not c.spilled_arrays for c in configs)
