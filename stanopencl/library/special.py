"""The scalar functions that are implemented in OpenCL C, with their derivatives."""

import math
from collections.abc import Callable
from dataclasses import replace

from stanopencl.ir.expressions import (
    Expr,
    Operand,
    apply_operator,
    make_equal,
    make_select,
    walk_subexpressions,
)
from stanopencl.library.primitive import Primitive

Partials = tuple[Operand | None, ...]

_ITERATIVE_COST = 1000  # the cost of a series, a continued fraction or a quadrature
_SQRT_TAU = math.sqrt(math.tau)


def _make_reciprocal(x: Operand) -> Expr:
    return apply_operator("inv", x)


def _make_exp(x: Operand) -> Expr:
    return apply_operator("exp", x)


def _make_inv_sqrt(x: Operand) -> Expr:
    return _make_reciprocal(apply_operator("sqrt", x))


def _define_builtin(
    name: str, numpy: str, differentiate: Callable[[Expr, Expr], Operand] | None, cost: int = 30
) -> Primitive:
    """Define a unary OpenCL built-in. `differentiate` maps (argument, result) to the derivative."""
    derivative = (lambda x, y: (differentiate(x, y),)) if differentiate else None
    spelling = f"{name.removeprefix('raw_')}({{0}})"
    return Primitive(name, 1, spelling, f"{numpy}({{0}})", derivative, cost, spelling)


def _define_helper(
    name: str,
    arity: int,
    cost: int,
    numpy: str | None = None,
    derivative: Callable[..., Partials] | None = None,
) -> Primitive:
    """Define a function of templates/special. `numpy` defaults to `host.special.NAME(...)`."""
    arguments = ", ".join(f"{{{position}}}" for position in range(arity))
    spelling = name.removeprefix("raw_")
    opencl, host = f"stan_{spelling}({arguments})", f"host.special.{spelling}({arguments})"
    return Primitive(name, arity, opencl, numpy or host, derivative, cost)


def _define_derivative_helper(name: str, arity: int, cost: int) -> Primitive:
    """Define a helper that only derivatives call, and that therefore needs no NumPy spelling."""
    return Primitive(name, arity, _define_helper(name, arity, cost).opencl, "", cost=cost)


def _differentiate_pow(x: Expr, power: Expr, y: Expr) -> Partials:
    if power.op == "const" and power.leaf in (0, 1, 2, 3, 4):
        return power * apply_operator("pow", x, power - 1.0) if power.leaf else 0.0, None
    # At x = 0, Stan defines both partials as 0 unless the power is 1.
    at_zero = make_equal(x, 0)
    by_x = make_select(at_zero, make_equal(power, 1), power * y * _make_reciprocal(x))
    return by_x, make_select(at_zero, 0.0, y * apply_operator("log", x))


def _differentiate_min_max(a: Expr, b: Expr, y: Expr) -> Partials:
    """Differentiate `fmin` or `fmax`. On a tie Stan differentiates `b`, unless `b` is data."""
    reals = walk_subexpressions(b, within=lambda x: x.kind == "real")
    if all(x.leaf.storage in ("data", "table") for x in reals if x.op == "load"):
        return make_equal(a, y), ~make_equal(a, y)
    return ~make_equal(b, y), make_equal(b, y)


def _differentiate_atan2(a: Expr, b: Expr, y: Expr) -> Partials:
    scale = _make_reciprocal(a * a + b * b)
    return b * scale, -(a * scale)


def _define_iterative(
    name: str, arity: int, differentiable_count: int
) -> tuple[Primitive, Primitive]:
    """Define a helper and `NAME_slope`, its partial by the argument whose index is passed last.

    Only the first `differentiable_count` arguments have a partial derivative.
    """

    def compute_partials(*arguments_and_value: Expr) -> Partials:
        arguments = arguments_and_value[:-1]
        partials = (
            apply_operator(f"{name}_slope", *arguments, index)
            for index in range(differentiable_count)
        )
        return *partials, *[None] * (arity - differentiable_count)

    return _define_helper(
        name, arity, _ITERATIVE_COST, None, compute_partials
    ), _define_derivative_helper(f"{name}_slope", arity + 1, _ITERATIVE_COST)


def _differentiate_inv_inc_beta(a: Expr, b: Expr, p: Expr, logit: Expr) -> Partials:
    """Differentiate `logit_inv_inc_beta` implicitly, through the smaller tail."""
    upper = p > 0.5
    tail = make_select(upper, b, a), make_select(upper, a, b), make_select(upper, -logit, logit)
    by_first, by_second, by_logit = (
        apply_operator("log_inc_beta_slope", *tail, k) for k in range(3)
    )
    scale = _make_reciprocal(by_logit)
    by_a, by_b = make_select(upper, by_second, -by_first), make_select(upper, by_first, -by_second)
    return by_a * scale, by_b * scale, scale / make_select(upper, 1.0 - p, p)


def _differentiate_owens_t(h: Expr, a: Expr, y: Expr) -> Partials:
    one_plus_square = 1.0 + a * a
    by_h = (
        _make_exp(-0.5 * h * h) * apply_operator("erf", math.sqrt(0.5) * a * h) * (-0.5 / _SQRT_TAU)
    )
    return by_h, _make_exp(-0.5 * h * h * one_plus_square) / (math.tau * one_plus_square)


def _differentiate_log_skew_phi(z: Expr, alpha: Expr, y: Expr) -> Partials:
    one_plus_square = 1.0 + alpha * alpha
    by_z = 2 / _SQRT_TAU * _make_exp(apply_operator("log_Phi", alpha * z) - 0.5 * z * z - y)
    return by_z, -_make_exp(-0.5 * z * z * one_plus_square - y) / (math.pi * one_plus_square)


def _differentiate_log_von_mises_arc(low: Expr, high: Expr, kappa: Expr, y: Expr) -> Partials:
    def evaluate_integrand(t: Expr) -> Expr:
        return _make_exp(
            -2.0 * kappa * apply_operator("sin", 0.5 * t) * apply_operator("sin", 0.5 * t) - y
        )

    return (
        -evaluate_integrand(low),
        evaluate_integrand(high),
        apply_operator("log_von_mises_arc_slope", low, high, kappa),
    )


def _define_bessel(name: str, scipy: str, lower_weight: float, upper_weight: float) -> Primitive:
    """Define an integer-order Bessel function; its derivative weights orders n - 1 and n + 1."""

    def compute_partials(n: Expr, x: Expr, y: Expr) -> Partials:
        return None, lower_weight * apply_operator(
            name, n - 1.0, x
        ) + upper_weight * apply_operator(name, n + 1.0, x)

    return _define_helper(
        name, 2, _ITERATIVE_COST, f"special.{scipy}({{0}}, {{1}})", compute_partials
    )


_ELEMENTARY = (
    _define_builtin("exp", "np.exp", lambda x, y: y),
    _define_builtin("exp2", "np.exp2", lambda x, y: math.log(2) * y),
    _define_builtin("expm1", "np.expm1", lambda x, y: _make_exp(x)),
    _define_builtin("log", "np.log", lambda x, y: _make_reciprocal(x)),
    _define_builtin("log2", "np.log2", lambda x, y: math.log2(math.e) * _make_reciprocal(x)),
    _define_builtin("log10", "np.log10", lambda x, y: math.log10(math.e) * _make_reciprocal(x)),
    replace(
        _define_builtin("raw_log1p", "np.log1p", lambda x, y: _make_reciprocal(1.0 + x)),
        opencl="stan_log1p({0})",
    ),
    _define_builtin(
        "sqrt",
        "np.sqrt",
        lambda x, y: make_select(make_equal(y, 0), 0.0, 0.5 * _make_reciprocal(y)),
        10,
    ),
    _define_builtin("cbrt", "np.cbrt", lambda x, y: _make_reciprocal(3.0 * y * y)),
    _define_builtin(
        "fabs", "np.fabs", lambda x, y: make_select(x > 0, 1.0, make_select(x < 0, -1.0, y)), 1
    ),
    _define_builtin("sin", "np.sin", lambda x, y: apply_operator("cos", x)),
    _define_builtin("cos", "np.cos", lambda x, y: -apply_operator("sin", x)),
    _define_builtin("tan", "np.tan", lambda x, y: 1.0 + y * y),
    _define_builtin("asin", "np.arcsin", lambda x, y: _make_inv_sqrt((1.0 - x) * (1.0 + x))),
    _define_builtin("acos", "np.arccos", lambda x, y: -_make_inv_sqrt((1.0 - x) * (1.0 + x))),
    _define_builtin("atan", "np.arctan", lambda x, y: _make_reciprocal(1.0 + x * x)),
    _define_builtin("sinh", "np.sinh", lambda x, y: apply_operator("cosh", x)),
    _define_builtin("cosh", "np.cosh", lambda x, y: apply_operator("sinh", x)),
    _define_builtin(
        "tanh",
        "np.tanh",
        lambda x, y: _make_reciprocal(apply_operator("cosh", x) * apply_operator("cosh", x)),
    ),
    _define_builtin(
        "asinh", "np.arcsinh", lambda x, y: _make_reciprocal(apply_operator("hypot", x, 1.0))
    ),
    _define_builtin("raw_acosh", "np.arccosh", lambda x, y: _make_inv_sqrt((x - 1.0) * (x + 1.0))),
    _define_builtin(
        "raw_atanh", "np.arctanh", lambda x, y: _make_reciprocal((1.0 - x) * (1.0 + x))
    ),
    _define_builtin("floor", "np.floor", None, 1),
    _define_builtin("ceil", "np.ceil", None, 1),
    _define_builtin("trunc", "np.trunc", None, 1),
    _define_builtin("round", "host.special.round_away", None, 2),
    _define_helper("pow", 2, 80, "np.float_power({0}, {1})", _differentiate_pow),
    *(
        Primitive(call[:4], 2, call, f"np.{call}", _differentiate_min_max, simd=call)
        for call in ("fmax({0}, {1})", "fmin({0}, {1})")
    ),
    Primitive("atan2", 2, "atan2({0}, {1})", "np.arctan2({0}, {1})", _differentiate_atan2, 50),
    Primitive(
        "hypot",
        2,
        "hypot({0}, {1})",
        "np.hypot({0}, {1})",
        lambda a, b, y: (a * _make_reciprocal(y), b * _make_reciprocal(y)),
        cost=20,
    ),
    Primitive(
        "fmod",
        2,
        "fmod({0}, {1})",
        "np.fmod({0}, {1})",
        lambda a, b, y: (1.0, -apply_operator("trunc", a / b)),
        cost=30,
    ),
    Primitive(
        "ldexp",
        2,
        "ldexp({0}, convert_int_sat({1}))",
        "np.ldexp({0}, np.int64({1}))",
        lambda x, n, y: (apply_operator("ldexp", 1.0, n), None),
        cost=4,
    ),
    _define_helper(
        "log1m_exp",
        1,
        60,
        derivative=lambda x, y: (-_make_reciprocal(apply_operator("expm1", -x)),),
    ),
)

_GAMMA = (
    _define_builtin("lgamma", "host.special.lgamma", lambda x, y: apply_operator("digamma", x), 80),
    _define_builtin(
        "raw_tgamma", "special.gamma", lambda x, y: y * apply_operator("digamma", x), 100
    ),
    _define_helper("digamma", 1, 70, derivative=lambda x, y: (apply_operator("trigamma", x),)),
    _define_helper(
        "trigamma", 1, 100, derivative=lambda x, y: (apply_operator("trigamma_slope", x),)
    ),
    _define_derivative_helper("trigamma_slope", 1, 100),
    _define_helper(
        "lgamma_from",
        2,
        80,
        derivative=lambda x, n, y: (
            apply_operator("digamma_from", x, n),
            apply_operator("digamma", x + n),
        ),
    ),
    _define_derivative_helper("digamma_from", 2, 70),
    _define_helper(
        "raw_rising_factorial",
        2,
        100,
        "special.poch({0}, {1})",
        lambda x, n, y: (apply_operator("rising_factorial_slope", x, n), None),
    ),
    _define_derivative_helper("rising_factorial_slope", 2, 100),
    *_define_iterative("log_gamma_tail", 3, differentiable_count=2),
    *_define_iterative("log_inc_beta", 3, differentiable_count=3),
    _define_helper(
        "logit_inv_inc_beta", 3, 10 * _ITERATIVE_COST, derivative=_differentiate_inv_inc_beta
    ),
)

_NORMAL = (
    _define_builtin(
        "erf", "special.erf", lambda x, y: 2 / math.sqrt(math.pi) * _make_exp(-(x * x)), 50
    ),
    _define_builtin(
        "erfc", "special.erfc", lambda x, y: -2 / math.sqrt(math.pi) * _make_exp(-(x * x)), 60
    ),
    _define_helper(
        "log_Phi",
        1,
        100,
        "special.log_ndtr({0})",
        lambda x, y: (apply_operator("log_Phi_slope", x, y),),
    ),
    _define_derivative_helper("log_Phi_slope", 2, 40),
    _define_helper(
        "log_mills", 1, 60, derivative=lambda x, y: (apply_operator("log_mills_slope", x),)
    ),
    _define_derivative_helper("log_mills_slope", 1, 40),
    _define_helper(
        "raw_inv_Phi",
        1,
        300,
        "special.ndtri({0})",
        lambda p, y: (_SQRT_TAU * _make_exp(0.5 * y * y),),
    ),
    _define_helper(
        "raw_std_normal_log_qf",
        1,
        300,
        "special.ndtri_exp({0})",
        lambda log_p, y: (_make_reciprocal(apply_operator("log_Phi_slope", y, log_p)),),
    ),
    _define_helper(
        "owens_t", 2, _ITERATIVE_COST, "special.owens_t({0}, {1})", _differentiate_owens_t
    ),
    _define_helper("log_skew_Phi", 2, 5 * _ITERATIVE_COST, derivative=_differentiate_log_skew_phi),
)

_OTHERS = (
    _define_bessel("bessel_j", "jv", 0.5, -0.5),
    _define_bessel("bessel_y", "yv", 0.5, -0.5),
    _define_bessel("bessel_i", "iv", 0.5, 0.5),
    _define_bessel("bessel_k", "kv", -0.5, -0.5),
    *_define_iterative("log_bessel_i", 2, differentiable_count=2),
    _define_helper(
        "log_von_mises_arc", 3, 5 * _ITERATIVE_COST, derivative=_differentiate_log_von_mises_arc
    ),
    _define_derivative_helper("log_von_mises_arc_slope", 3, 5 * _ITERATIVE_COST),
    *_define_iterative("sum_series", 7, differentiable_count=6),
    *_define_iterative("sum_log_series", 7, differentiable_count=6),
    _define_helper(
        "lambert_w",
        2,
        300,
        derivative=lambda x, branch, y: (
            make_select(make_equal(x, 0), 1.0, y / (1.0 + y) / x),
            None,
        ),
    ),
)

SPECIAL: tuple[Primitive, ...] = (*_ELEMENTARY, *_GAMMA, *_NORMAL, *_OTHERS)

# The relative error of Stan's derivative, for the functions where it is approximate.
APPROXIMATE_IN_STAN: dict[str, float] = {
    **dict.fromkeys(("normal_lcdf", "std_normal_lcdf", "gamma_q", "inc_beta"), 1e-4),
    **dict.fromkeys(("wiener_lpdf", "wiener_lcdf_unnorm", "wiener_lccdf_unnorm"), 1e-4),
    **dict.fromkeys(("digamma", "trigamma", "hypergeometric_2F1"), 1e-6),
    # Beyond a logit of 20, Stan gives the derivative's exponentially small term the wrong sign.
    **dict.fromkeys(("bernoulli_logit_lpmf", "bernoulli_logit_glm_lpmf"), 1e-7),
    **{
        f"{family}_{kind}": error
        for families, error in (
            ("gamma inv_gamma chi_square inv_chi_square scaled_inv_chi_square", 1e-4),
            ("beta beta_proportion student_t neg_binomial neg_binomial_2", 1e-6),
            ("beta_neg_binomial", 1e-2),
        )
        for family in families.split()
        for kind in ("cdf", "lcdf", "lccdf")
    },
}

# By name prefix, the relative difference to expect between two solvers at default tolerances.
SOLVER_DIFFERENCES: dict[str, float] = {
    **dict.fromkeys(("ode_", "integrate_ode"), 1e-3),
    **dict.fromkeys(("solve_", "algebra_solver"), 1e-5),
    "integrate_1d": 1e-6,
}
