"""The vectorization rule over scalar definitions, and tails that feed other functions."""

from itertools import product
from math import inf, nan

import mpmath as mp

from tests.library.table import Case

SHAPES = ["real", "vector[3]", "row_vector[3]", "array[3] real"]
VALUES = {"y": [0.3, 1.9, 0.8], "mu": [-0.4, 0.6, 2.2], "sigma": [1.7, 0.5, 0.9]}


def select_value(shape, values):
    return values if "[" in shape else values[0]


def make_normal_case(function, shapes):
    arguments = ", ".join(f"{shape} {name}" for shape, name in zip(shapes, VALUES, strict=True))
    point = [
        select_value(shape, values) for shape, values in zip(shapes, VALUES.values(), strict=True)
    ]
    negative = [*point[:2], select_value(shapes[2], [-1 + 2 * ("[" in shapes[2]), -1, 1])]
    return Case(f"{function}(y | mu, sigma)", arguments, [point], [negative], labels=True)


def make_truncation_case(name, rest, values, low, lower_tail):
    """The log probability of an interval, one or both of whose bounds are infinite."""
    arguments = f"data real low, data real high, {', '.join(f'real {x}' for x in rest)}"
    high_side, low_side = (f"{name}_lcdf({x} | {', '.join(rest)})" for x in ("high", "low"))

    def compute_exact(a, b, *rest):
        return mp.log(
            (1 if b == inf else lower_tail(b, *rest)) - (a > low and lower_tail(a, *rest))
        )

    points = [(a, b, *values) for a, b in [(0.5, 2), (low, 2), (0.5, inf), (low, inf)]]
    return Case(f"log_diff_exp({high_side}, {low_side})", arguments, points, exact=compute_exact)


def make_out_of_support_case(name, arguments, point):
    """A component with no density there adds nothing to a mixture's gradient."""
    return Case(f"log_sum_exp({name}_lpdf(y | a, b), a * b)", f"data real y, {arguments}", [point])


# A Latin square: each shape in each position, and beside each other shape.
MIXED = [(SHAPES[i], SHAPES[j], SHAPES[(i + j) % 4]) for i, j in product(range(4), repeat=2)]
COUNTS = [4, 0, 2]

CASES = [
    *(make_normal_case("normal_lupdf", shapes) for shapes in MIXED),
    *(
        make_normal_case(f"logistic_{kind}", s)
        for kind in ("cdf", "lcdf", "lccdf")
        for s in MIXED[1::4]
    ),
    make_normal_case("normal_lupdf", ["data vector[3]", "vector[3]", "data real"]),
    make_normal_case("lognormal_lupdf", ["data array[3] real", "real", "data row_vector[3]"]),
    make_normal_case("cauchy_lupdf", ["data vector[3]", "data real", "data vector[3]"]),
    Case("normal_lupdf(x | x, s)", "vector[3] x, real s", [(VALUES["y"], 1.7)]),
    Case("normal_lupdf(y | mu, 1)", "vector[3] y, vector[2] mu", [([1, 2, 3], [1, 2])]),
    Case("normal_lupdf(y | mu, s)", "vector[0] y, real mu, real s", [([], 1, 2)]),
    Case("logistic_cdf(y | mu, s)", "vector[0] y, real mu, real s", [([], 1, 2)]),
    Case("gamma_lupdf(n | a, 2)", "array[3] int n, real a", [([4, 1, 2], 1.5), (COUNTS, 1.5)]),
    Case(
        "uniform_lupdf(y | a, b)",
        "data vector[3] y, real a, vector[3] b",
        [(VALUES["y"], -1, [2, 3, 4])],
        [(VALUES["y"], -1, [2, 1, 4]), (VALUES["y"], -1, [2, 3, -2])],
        labels=True,
    ),
    *(
        Case(
            "binomial_logit_lupmf(n | N, x)",
            f"{n} n, {N} N, {x} x",
            [(select_value(n, COUNTS), select_value(N, [7, 5, 4]), select_value(x, VALUES["mu"]))],
            [(select_value(n, COUNTS), select_value(N, [7, 5, 4]), select_value(x, [nan, nan, 1]))],
            labels=True,
        )
        for (n, N), x in zip(product(["array[3] int", "int"], repeat=2), SHAPES, strict=True)
    ),
    Case(
        "bernoulli_lupmf(n | p)",
        "array[3] int n, real p",
        [([1, 0, 1], 0.3)],
        [([1, 1, 1], 1), ([0, 0, 0], 0), ([1, 0, 2], 0.3)],
        labels=True,
    ),
    *(
        Case(f"mix({name}(x))", f"{shape} x", [(values,)], [(odd,)])
        for name in ("log1p", "log1p_exp", "lgamma")
        for shape, values, odd in [
            *((shape, VALUES["y"], [1, -2.5, 0.5]) for shape in SHAPES[1:]),
            ("matrix[2, 3]", [VALUES["y"], VALUES["mu"]], [VALUES["y"], [1, 2, -3.5]]),
            ("array[2] vector[3]", [VALUES["y"], VALUES["mu"]], [VALUES["y"], [1, 2, -3.5]]),
            ("array[3] int", [4, 1, 2], [1, -2, 3]),
        ]
    ),
    *(
        Case(
            f"mix({name}(a, b))",
            f"{a} a, {b} b",
            [(select_value(a, VALUES["y"]), select_value(b, VALUES["sigma"]))],
        )
        for name in ("pow", "lbeta", "log_sum_exp")
        for shape in SHAPES[1:]
        for a, b in [(shape, shape), (shape, "real"), ("real", shape)]
    ),
    make_truncation_case("normal", ["mu", "s"], (0.3, 1.7), -inf, mp.ncdf),
    make_truncation_case(
        "cauchy", ["mu", "s"], (0.3, 1.7), -inf, lambda y, m, s: mp.atan2(s, m - y) / mp.pi
    ),
    make_truncation_case(
        "gumbel", ["mu", "s"], (0.3, 1.7), -inf, lambda y, m, s: mp.exp(-mp.exp((m - y) / s))
    ),
    make_truncation_case(
        "lognormal", ["mu", "s"], (0.3, 1.7), 0, lambda y, m, s: mp.ncdf(mp.log(y), m, s)
    ),
    make_truncation_case("exponential", ["b"], (1.7,), 0, lambda y, b: -mp.expm1(-b * y)),
    make_truncation_case(
        "weibull", ["a", "s"], (0.3, 1.7), 0, lambda y, a, s: -mp.expm1(-((y / s) ** a))
    ),
    make_truncation_case(
        "gamma", ["a", "b"], (2.3, 1.7), 0, lambda y, a, b: mp.gammainc(a, 0, b * y, True)
    ),
    make_truncation_case(
        "inv_gamma", ["a", "b"], (2.3, 1.7), 0, lambda y, a, b: mp.gammainc(a, b / y, inf, True)
    ),
    make_truncation_case(
        "student_t",
        ["nu", "mu", "s"],
        (3.5, 0.3, 1.7),
        -inf,
        lambda y, nu, m, s: (
            1 - mp.betainc(nu / 2, 0.5, 0, nu / (nu + ((y - m) / s) ** 2), True) / 2
        ),
    ),
    *(
        make_out_of_support_case(name, "real a, real b", (y, 1.3, 1.7))
        for name, y in [("weibull", -1), ("lognormal", 0), ("inv_gamma", 0), ("pareto", 0)]
    ),
]
