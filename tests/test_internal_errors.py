"""A bug in stanopencl is reported as one, and never as a property of the model."""

import pytest

from stanopencl import compiler
from stanopencl.frontend.parser import parse_text
from stanopencl.loader import load_text
from stanopencl.runtime.errors import InternalError, Rejection
from stanopencl.runtime.execution.executable import Executable
from stanopencl.runtime.execution.launches import Launches

PROGRAM = 'parameters { real a; } model { if (a > 1) reject("too large"); a ~ std_normal(); }'


def test_invalid_generated_code_does_not_fall_back(monkeypatch):
    monkeypatch.setattr(Launches, "render_source", lambda *_: "this is not OpenCL C")
    with pytest.raises(InternalError, match="a bug in stanopencl"):
        load_text(PROGRAM)


def test_unbounded_recursion_in_a_pass_is_not_called_deep_nesting(monkeypatch):
    def recurse(*arguments):
        return recurse(*arguments)

    monkeypatch.setattr(compiler, "decide_promotion", recurse)
    with pytest.raises(InternalError, match="RecursionError"):
        compiler.compile_program(parse_text(PROGRAM), "model.stan")


def test_deep_nesting_through_calls_is_a_blocker():
    nested = f"{'sin(' * 1500}{{}}{')' * 1500}"
    text = f"""functions {{ real f(real x) {{ return {nested.format("x")}; }} }}
        parameters {{ real a; }} model {{ target += {nested.format("f(a)")}; }}"""
    [blocker] = compiler.compile_program(parse_text(text), "model.stan").promotion.blockers
    assert "nests an expression over 2,500 deep" in blocker.reason


def test_kernels_that_disagree_on_a_check(monkeypatch):
    explain = Executable.explain_failure
    with load_text(PROGRAM, backend="opencl") as model:
        monkeypatch.setattr(Executable, "explain_failure", lambda *_: None)
        with pytest.raises(InternalError, match="diagnostic kernels"):
            model.log_density_gradient([2.0])
        # Kernels whose thresholds differ by rounding error still give the check's message.
        monkeypatch.setattr(
            Executable,
            "explain_failure",
            lambda self, x, options: explain(self, x - 1e-14, options),
        )
        with pytest.raises(Rejection, match="too large"):
            model.log_density_gradient([1 + 1e-15])
