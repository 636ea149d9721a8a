"""A program whose functions a C++ header defines."""

import pytest

import stanopencl
from stanopencl.frontend.source import StanError

PROGRAM = """
functions { real triple(real x); }
data { int uses_header; }
parameters { real a; }
model { target += uses_header ? triple(a) : a; }
"""
HEADER = """
#include <ostream>
namespace external_model_namespace {
template <typename T> T triple(const T& x, std::ostream*) { return 3 * x; }
}
"""


@pytest.fixture
def paths(tmp_path):
    (tmp_path / "external.stan").write_text(PROGRAM)
    (tmp_path / "external.hpp").write_text(HEADER)
    return tmp_path / "external.stan", tmp_path / "external.hpp"


def test_undefined_function_needs_a_header(paths):
    with pytest.raises(StanError, match="pass user_header"):
        stanopencl.load(paths[0], {"uses_header": 0})


@pytest.mark.parametrize(("flag", "backend", "slope"), [(0, "opencl", 1), (1, "stan", 3)])
@pytest.mark.slow
def test_header_is_compiled_only_if_a_call_is_reachable(paths, flag, backend, slope):
    with stanopencl.load(paths[0], {"uses_header": flag}, user_header=paths[1]) as model:
        assert model.backend == backend
        assert model.log_density_gradient([2.0]) == (2 * slope, [slope])
