import json

import numpy as np
import pytest

from stanopencl.loader import load_text
from stanopencl.runtime.errors import Rejection
from tests.library import constraints

STAN = json.loads(constraints.REFERENCES.read_text())


@pytest.mark.parametrize(
    ("name", "index"),
    [(name, i) for name, (_, sets) in constraints.PARAMETERS.items() for i in range(len(sets))],
)
@pytest.mark.sampled(4)
def test_parameters_match_stan(name, index):
    text, data_sets = constraints.PARAMETERS[name]
    actual = constraints.evaluate_model(load_text(text, data_sets[index], backend="opencl"))
    for key, expected in STAN[f"{name} {index}"].items():
        if key.endswith("names"):
            assert actual[key] == expected
        else:
            np.testing.assert_allclose(actual[key], expected, rtol=1e-9, atol=1e-10, err_msg=key)


@pytest.fixture(scope="module")
def checking_model():
    return load_text(constraints.CHECKING_PROGRAM, {}, backend="opencl")


@pytest.mark.parametrize("name", constraints.CHECKED)
def test_transformed_parameters_are_checked_as_in_stan(checking_model, name):
    messages = constraints.collect_rejections(checking_model, name)
    assert list(map(bool, messages)) == STAN["rejected"][name]
    assert all(name in message for message in messages if message)


@pytest.fixture(scope="module")
def small_model():
    text = """
    parameters { real<lower=-1, upper=3> a; simplex[2] b; cholesky_factor_corr[2] c; }
    """
    return load_text(text, {}, backend="opencl")


@pytest.mark.parametrize("x", [-750.0, -40.0, 0.0, 40.0, 750.0])
def test_jacobians_are_exact_in_the_tails(small_model, x):
    def compute_logistic_lpdf(u):
        return -np.logaddexp(0, u) - np.logaddexp(0, -u)

    root = np.sqrt(2)
    value, gradient = small_model.log_density_gradient(np.full(3, x))
    expected = (
        np.log(16 * root)
        + compute_logistic_lpdf(x)
        + compute_logistic_lpdf(root * x)
        + compute_logistic_lpdf(2 * x)
    )
    assert value == pytest.approx(expected, rel=1e-12)
    slopes = [-np.tanh(x / 2), -root * np.tanh(x / root), -2 * np.tanh(x)]
    np.testing.assert_allclose(gradient, slopes, rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize(
    "values",
    [[3.5, 0.5, 0.5, 1, 0, 0, 1], [0, 0.5, 0.6, 1, 0, 0, 1], [0, 0.5, 0.5, 1, 1.5, 0, 1]],
)
def test_unconstraining_a_value_outside_its_type_is_rejected(small_model, values):
    with pytest.raises(Rejection):
        small_model.param_unconstrain(np.array(values, float))
