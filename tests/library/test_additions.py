"""Stan 2.40's additions, which an older CmdStan cannot check, against equivalent expressions."""

import numpy as np
import pytest

from stanopencl.frontend.checker import check_program
from stanopencl.frontend.parser import parse_file
from stanopencl.loader import load_text
from tests.library.additions import EQUIVALENTS, SETUP

POINT = [0.3, -0.8, 1.1, 0.5, -0.2, 0.9]


@pytest.fixture(scope="module")
def model():
    """Return a model whose density is the device's difference plus 1,000 times the host's."""
    differences = [f"{actual} - ({expected})" for actual, expected in EQUIVALENTS.items()]
    on_host = f"{SETUP} on_host = {{{', '.join(differences)}}};"
    branches = "\n".join(
        f"if (chosen == {k}) target += {difference} + 1000 * on_host[{k + 1}];"
        for k, difference in enumerate(differences)
    )
    text = f"""
        transformed data {{
          array[{len(differences)}] real on_host;
          {{ vector[6] p = {POINT}'; {on_host} }}
        }}
        parameters {{ real chosen; vector[6] p; }}
        model {{ {SETUP} {branches} }}"""
    with load_text(text, backend="opencl") as loaded:
        yield loaded


@pytest.mark.parametrize(("index", "expression"), list(enumerate(EQUIVALENTS)))
def test_addition_equals_its_equivalent(model, index, expression):
    value, gradient = model.log_density_gradient([index, *POINT])
    np.testing.assert_allclose([value, *gradient], 0, atol=1e-10, err_msg=expression)


def test_poisson_binomial_draws_follow_the_mass_function():
    with load_text("generated quantities { int k = poisson_binomial_rng([0.1, 0.7]); }") as model:
        draws = model.param_constrain(np.empty((4000, 0)), include_gq=True, rng=model.new_rng(1))
    frequencies = np.bincount(draws.ravel().astype(int)) / len(draws)
    np.testing.assert_allclose(frequencies, [0.27, 0.66, 0.07], atol=0.025)


def test_functions_file_is_included_once(tmp_path):
    (tmp_path / "one.stanfunctions").write_text("real one() { return 1; }")
    (tmp_path / "model.stan").write_text("functions {\n" + "#include one.stanfunctions\n" * 2 + "}")
    assert len(check_program(parse_file(tmp_path / "model.stan")).functions) == 1
