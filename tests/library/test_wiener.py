"""The full diffusion model against a finer quadrature, where Stan's own is inaccurate or wrong."""

import numpy as np
import pytest
from scipy.special import logsumexp

from stanopencl.loader import load_text

ARGUMENTS = "p[2], p[3], p[4], p[5], p[6], p[7], p[8]"
CALLS = (
    f"wiener_lpdf(p[1] | {ARGUMENTS})",
    f"wiener_lcdf_unnorm(p[1], {ARGUMENTS})",
    f"wiener_lccdf_unnorm(p[1], {ARGUMENTS})",
)


def compute_log_density(t, a, d, v, sv):
    """Return the log density of the decision time `t`, from `d` times `a` below the boundary."""
    x, k = t / a**2, np.arange(-6, 7)[:, None, None]
    with np.errstate(all="ignore"):
        images = (d + 2 * k) * np.exp((d**2 - (d + 2 * k) ** 2) / (2 * x))
        modes = k * np.exp(np.pi**2 * (1 - k**2) * x / 2) * np.sin(k * np.pi * d)
        small = np.log(images.sum(0)) - d**2 / (2 * x) - 1.5 * np.log(x) - np.log(2 * np.pi) / 2
        large = np.log(np.pi * modes[7:].sum(0)) - np.pi**2 * x / 2
    spread = 1 + sv**2 * t
    drift = ((sv * a * d) ** 2 + 2 * a * v * d - v**2 * t) / (2 * spread) - np.log(spread) / 2
    return drift - 2 * np.log(a) + np.where(x < 0.4, small, large)


def make_tanh_sinh_rule(step):
    u = np.arange(-3.6, 3.6, step)
    nodes, complements = (1 / (1 + np.exp(sign * np.pi * np.sinh(u))) for sign in (-1, 1))
    return nodes, step * np.pi * np.cosh(u) * nodes * complements


def compute_expected(call_index, y, a, t0, w, v, sv, sw, st0):
    def integrate_density(start, end, get_weight):
        if end <= start:
            return -np.inf
        (times, time_weights), (biases, bias_weights) = map(make_tanh_sinh_rule, (1 / 64, 1 / 16))
        t = start + (end - start) * times[:, None]
        weights = (end - start) * time_weights[:, None] * bias_weights * np.abs(get_weight(t)) / st0
        return logsumexp(compute_log_density(t, a, 1 - w + sw * (biases - 0.5), v, sv), b=weights)

    longest, shortest = y - t0, max(0, y - t0 - st0)
    pieces = (
        [(shortest, longest, lambda t: 1)],
        [(shortest, longest, lambda t: longest - t), (0, shortest, lambda t: st0)],
        [
            (shortest, longest, lambda t: t - shortest),
            (longest, longest + 30 * a**2, lambda t: longest - shortest),
        ],
    )
    return logsumexp([integrate_density(*piece) for piece in pieces[call_index]])


@pytest.mark.slow
@pytest.mark.parametrize("call_index", range(len(CALLS)))
def test_value_and_gradient_match_a_finer_quadrature(call_index):
    rng, step = np.random.default_rng(call_index), 1e-5
    text = f"parameters {{ vector[8] p; }} model {{ target += {CALLS[call_index]}; }}"
    with load_text(text, backend="opencl") as model:
        for _ in range(50):
            t, a, sv, st0 = np.exp(rng.uniform(*np.log([[5e-3, 0.3, 0.01, 1e-3], [8, 6, 4, 1]])))
            w, v = rng.uniform(0.05, 0.95), rng.normal(0, 4)
            sw = rng.uniform(0, 1.998) * min(w, 1 - w)
            point = np.array([0.3 + t, a, 0.3, w, v, sv, sw, st0])
            direction = rng.normal(size=8) * [t, a, t, 0.01 * w, v, sv, 0.01 * sw, st0]
            value, gradient = model.log_density_gradient(point)
            before, expected, after = (
                compute_expected(call_index, *(point + n * step * direction)) for n in (-1, 0, 1)
            )
            assert value == pytest.approx(expected, abs=1e-9), point
            scale = max(1, np.abs(gradient * direction).max())
            slope = (after - before) / (2 * step)
            assert gradient @ direction == pytest.approx(slope, abs=1e-7 * scale), point
