"""Each solver's value and gradient against Stan's at tight tolerances."""

from functools import lru_cache

import numpy as np
import pytest

from stanopencl.loader import load_text
from tests.solvers import cases
from tests.summaries import load_references


@lru_cache(maxsize=1)
def load_group_model(group):
    return load_text(cases.render_program(cases.GROUPS[group]), cases.DATA, backend="opencl")


@pytest.mark.parametrize(
    ("group", "index"),
    [
        pytest.param(group, index, id=case.name)
        for group, members in cases.GROUPS.items()
        for index, case in enumerate(members)
    ],
)
@pytest.mark.sampled(2, by="group")
def test_solver_matches_stan(group, index):
    case = cases.GROUPS[group][index]
    digest, *outcomes = load_references(cases.REFERENCES).get(case.name, [None])
    assert digest == case.digest, "run scripts/solver_references.py"
    for point, (expected_value, *expected_gradient) in zip(cases.POINTS, outcomes, strict=True):
        value, gradient = load_group_model(group).log_density_gradient([index, *point])
        assert value == pytest.approx(expected_value, rel=case.tolerance, abs=case.tolerance)
        scale = np.abs(expected_gradient).max()
        np.testing.assert_allclose(gradient, expected_gradient, 0, case.tolerance * scale)
