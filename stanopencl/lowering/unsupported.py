"""Diagnostics for the functions that the OpenCL backend does not implement."""

import re

_DIAGNOSTICS = (
    (
        r"dae.*",
        "differential-algebraic solvers are not implemented for the OpenCL backend",
        "the ODE functions and the algebraic solvers are promoted",
    ),
    (
        r"laplace_.*",
        "the embedded Laplace approximation is not implemented for the OpenCL backend",
        None,
    ),
)

COMPLEX_REASON = "complex numbers are not implemented for the OpenCL backend"
COMPLEX_ADVICE = "keep the real and imaginary parts in two real variables"


def describe_unsupported(name: str) -> tuple[str, str | None]:
    """Return why the function `name` is unsupported, and a workaround if one is known."""
    for pattern, reason, advice in _DIAGNOSTICS:
        if re.fullmatch(pattern, name):
            return f"`{name}`: {reason}", advice
    return f"`{name}` is not implemented for the OpenCL backend with these arguments", None
