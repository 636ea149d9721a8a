"""A program's scalar arithmetic rounds after every operation, in the order written."""

from fractions import Fraction

import numpy as np
import pytest

from stanopencl.loader import load_text

COUNT = 3000  # enough for vectorized loops on a CPU
PROGRAM = """
functions {{ real times(real p, real q) {{ return p * q; }} }}
data {{ int N; vector[N] y, z; }}
parameters {{ vector[N] x; }}
transformed parameters {{ vector[N] actual; {} }}
model {{ for (n in 1:N) target += actual[n] == z[n] ? x[n] : 0; }}"""


def run_recurrence(x, y):
    state, states = 0.0, []
    for a, b in zip(x, y, strict=True):
        state = state + a * b + b + a * a
        states.append(state)
    return np.array(states)


def multiply_add_exactly(x, y):
    return np.array([float(Fraction(a) * Fraction(b) - 1) for a, b in zip(x, y, strict=True)])


CASES = {
    "for (n in 1:N) actual[n] = x[n] * y[n] - 1;": lambda x, y: x * y - 1,
    "for (n in 1:N) actual[n] = y[n] - square(x[n]) + x[n] ^ 2;": lambda x, y: y - x * x + x * x,
    "for (n in 1:N) actual[n] = fdim(times(x[n], y[n]), -9);": lambda x, y: x * y + 9,
    "actual = 0.1 * x + y .* x;": lambda x, y: 0.1 * x + y * x,
    "actual = y; for (n in 1:N) { actual[n] += x[n] * 3; actual[n] -= 0.1; }": (
        lambda x, y: y + x * 3 - 0.1
    ),
    "{ real s = 0; int n = 1; while (n <= N) { s = s + x[n] * y[n] + y[n]; s += x[n] * x[n];"
    " actual[n] = s; n += 1; } }": run_recurrence,
    "for (n in 1:N) actual[n] = fma(x[n], y[n], -1);": multiply_add_exactly,
}


@pytest.mark.parametrize("statement", CASES)
def test_arithmetic_is_not_contracted_or_reassociated(statement, profiled_context):
    x, y = np.random.default_rng(0).uniform(-2, 2, (2, COUNT))
    expected = CASES[statement](x, y)
    data = {"N": COUNT, "y": y, "z": expected}
    with load_text(PROGRAM.format(statement), data, backend="opencl") as model:
        np.testing.assert_array_equal(model.param_constrain(x, include_tp=True)[COUNT:], expected)
        np.testing.assert_array_equal(model.log_density_gradient(x)[1], 1)


def test_fma_on_data_rounds_once():
    text = """transformed data { real d = fma(10, 0.1, -1); }
        parameters { real a; } model { target += d; }"""
    with load_text(text, backend="opencl") as model:
        assert model.log_density([0.0]) == 2.0**-54
