"""A solver that cannot succeed rejects the point with Stan's message, and the next call works."""

from math import inf

import numpy as np
import pytest

from stanopencl.loader import load_text
from stanopencl.runtime.errors import FatalError, Rejection

FUNCTIONS = """
vector grow(real t, vector y, real rate) {
  if (rate == 7) reject("the rate is seven");
  return rate == 8 ? append_row(y, y) : rate * y .* y;
}
vector parabola(vector x, real height) { return x .* x + height; }
real power(real x, real xc, array[] real theta, array[] real x_r, array[] int x_i) {
  return x ^ theta[1];
}
"""
# Each call reads one parameter, which has the paired valid value unless a case changes it.
CALLS = {
    "rate": (
        -1,
        "for (s in 1:40) y[s] = ode_rk45(grow, [1]', 0, {1.0}, s == 30 ? rate : -1)[1, 1]",
    ),
    "start": (0, "target += ode_rk45_tol(grow, [1]', start, {1.0}, 1e-9, 1e-9, 60, -1.0)[1]"),
    "end": (2, "target += ode_rk45(grow, [1]', 0, {1, end}, -1.0)[2]"),
    "state": (0.5, "target += ode_bdf(grow, [state]', 0, {1.0}, 1.0)[1]"),
    "height": (-4, "target += solve_powell(parabola, [1]', height)"),
    "depth": (-4, "target += solve_newton_tol(parabola, [3]', 1e-9, 1e-9, 8, depth)"),
    "exponent": (1, "target += integrate_1d(power, 0, 1, {exponent}, x_r, x_i)"),
    "limit": (0, "target += integrate_1d(power, limit, 1, {1.0}, x_r, x_i)"),
}
VALID_POINT = {name: value for name, (value, _) in CALLS.items()}


@pytest.fixture(scope="module")
def model():
    text = f"""functions {{ {FUNCTIONS} }}
        transformed data {{ array[0] real x_r; array[0] int x_i; }}
        parameters {{ real {", ".join(CALLS)}; }}
        model {{
          vector[40] y;
          {" ".join(f"{call};" for _, call in CALLS.values())}
          y ~ lognormal(0, 1);
        }}"""
    with load_text(text, backend="opencl") as loaded:
        yield loaded


@pytest.mark.parametrize(
    ("name", "value", "error", "message"),
    [
        ("rate", 2, Rejection, "ode_rk45:  Failed to integrate to next output time (1) in less"),
        ("rate", inf, Rejection, "ode parameters and data is inf, but must be finite"),
        ("rate", 7, Rejection, "the rate is seven"),
        ("rate", 8, FatalError, "grow (2) and the state (1) must match in size"),
        ("start", -1e6, Rejection, "in less than max_num_steps steps"),
        ("start", 1, Rejection, "initial time is 1, but must be less than 1"),
        ("end", 0.5, Rejection, "times is not a valid sorted vector. The element at 2 is 0.5"),
        ("state", 2, Rejection, "The solver took mxstep internal steps but could not reach tout"),
        ("state", inf, Rejection, "ode_bdf: initial state[1] is inf, but must be finite"),
        ("height", 1, Rejection, "the norm of the algebraic function is 1 but should be lower"),
        ("depth", -1e20, Rejection, "maximum number of iterations (8) was exceeded in the solve."),
        ("exponent", -1, Rejection, "exceeds the given relative tolerance times norm of integral"),
        ("limit", 2, Rejection, "lower limit is 2, but must be less than or equal to 1"),
    ],
)
def test_failure_has_stans_message(model, name, value, error, message):
    valid = np.array(list(VALID_POINT.values()), float)
    expected = model.log_density_gradient(valid)[0]
    with pytest.raises(error) as caught:
        model.log_density_gradient(np.array(list((VALID_POINT | {name: value}).values()), float))
    assert message in str(caught.value)
    assert model.log_density_gradient(valid)[0] == expected
