"""The primitives that the IR itself constructs and folds."""

from collections.abc import Callable
from typing import Any

from stanopencl.ir.expressions import apply_operator
from stanopencl.library.primitive import Primitive


def _define_operator(
    name: str, spelling: str, numpy: str, derivative: Callable[..., Any] | None, cost: int = 1
) -> Primitive:
    """Define a primitive that has the same `spelling` for scalars and SIMD vectors."""
    return Primitive(name, spelling.count("{"), spelling, numpy, derivative, cost, spelling)


def _define_predicate(name: str, spelling: str, numpy: str) -> Primitive:
    """Define a predicate. Its SIMD spelling is negated, because OpenCL's vector true is -1."""
    return Primitive(name, spelling.count("{"), spelling, f"1 * {numpy}", simd=f"-({spelling})")


ARITHMETIC = (
    _define_operator("add", "{0} + {1}", "{0} + {1}", lambda a, b, y: (1.0, 1.0)),
    _define_operator("subtract", "{0} - {1}", "{0} - {1}", lambda a, b, y: (1.0, -1.0)),
    _define_operator("multiply", "{0} * {1}", "{0} * {1}", lambda a, b, y: (b, a)),
    _define_operator("rounded_multiply", "{0} * {1}", "{0} * {1}", lambda a, b, y: (b, a)),
    _define_operator(
        "raw_fma", "fma({0}, {1}, {2})", "host.fma({0}, {1}, {2})", lambda a, b, c, y: (b, a, 1.0)
    ),
    _define_operator("minus", "-{0}", "-{0}", lambda a, y: (-1.0,)),
    _define_operator(
        "divide",
        "{0} / {1}",
        "np.divide({0}, {1})",
        lambda a, b, y: (apply_operator("inv", b), -(y * apply_operator("inv", b))),
        cost=10,
    ),
    _define_operator("inv", "1.0 / {0}", "np.divide(1.0, {0})", lambda a, y: (-(y * y),), cost=10),
    # Stop-gradient: the argument's value with no derivative, for a shift that cancels.
    Primitive("constant", 1, "{0}", "{0}", cost=0),
    # The value of the first argument with the derivative of the second, which is not evaluated.
    Primitive("with_derivative", 2, "{0}", "{0}", lambda a, b, y: (None, 1.0), cost=0),
    # A hash of the two arguments to a pseudorandom number between 0 and 1.
    Primitive("scramble", 2, "stan_scramble({0}, {1})", "", cost=8),
    Primitive(
        "select", 3, "{0} ? {1} : {2}", "np.where({0}, {1}, {2})", simd="{0} != 0 ? {1} : {2}"
    ),
    Primitive("to_real", 1, "(double){0}", "np.float64({0})", simd="TO_REAL_VECTOR({0})"),
    Primitive("raw_to_int", 1, "convert_int_sat({0})", "np.int64({0})"),
    Primitive("quotient", 2, "stan_quotient({0}, {1})", "host.quotient({0}, {1})", cost=4),
    Primitive("remainder", 2, "stan_remainder({0}, {1})", "host.remainder({0}, {1})", cost=4),
    _define_operator("int_min", "min({0}, {1})", "np.minimum({0}, {1})", None),
    _define_operator("int_max", "max({0}, {1})", "np.maximum({0}, {1})", None),
    Primitive("safe", 2, "stan_safe({0}, {1})", "np.where(0 <= {0} < {1}, {0}, 0)"),
    _define_predicate("logical_lt", "{0} < {1}", "({0} < {1})"),
    _define_predicate("logical_lte", "{0} <= {1}", "({0} <= {1})"),
    _define_predicate("logical_eq", "{0} == {1}", "({0} == {1})"),
    _define_predicate("logical_neq", "{0} != {1}", "({0} != {1})"),
    _define_predicate("logical_and", "{0} && {1}", "np.logical_and({0}, {1})"),
    _define_predicate("logical_or", "{0} || {1}", "np.logical_or({0}, {1})"),
    _define_predicate("logical_negation", "!{0}", "({0} == 0)"),
    _define_predicate("is_nan", "isnan({0})", "np.isnan({0})"),
    _define_predicate("is_inf", "isinf({0})", "np.isinf({0})"),
)
