"""Every case matches CmdStan's result, or fails where CmdStan fails."""

import json
from functools import cache

import numpy as np
import pytest

from stanopencl.runtime.errors import DataError
from tests.host import cases
from tests.host.running import compile_prepare

DRAW_COUNT = 1500


@cache
def load_cases(name):
    return compile_prepare(cases.program(name)), json.loads(
        (cases.HERE / f"{name}.json").read_text()
    )


def run_case(name, case, repeats):
    """Return the actual and the expected result of `case`, or two Nones if both sides fail."""
    prepare, references = load_cases(name)
    data = {"which": cases.cases(name).index(case), "repeats": repeats}
    if references[case] is None:
        with pytest.raises(DataError, match=r"^model\.stan:\d+: "):
            prepare(data)
        return None, None
    return prepare(data)["out"], references[case]


@pytest.mark.parametrize(
    "name, case", [(name, case) for name in cases.FILES[:-1] for case in cases.cases(name)]
)
def test_value_matches_cmdstan(name, case):
    out, expected = run_case(name, case, cases.WIDTH)
    if expected is not None:
        np.testing.assert_allclose(cases.unpadded(out), expected, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("case", cases.cases("draws"))
def test_distribution_matches_cmdstan(case):
    out, expected = run_case("draws", case, DRAW_COUNT)
    for point, probability in expected or ():
        standard_error = np.sqrt(probability * (1 - probability) * (1 / DRAW_COUNT + 1 / 20_000))
        assert abs(np.mean(out <= point) - probability) <= 4 * standard_error
