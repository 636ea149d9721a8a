"""Scalar functions."""

from math import e, inf, nan

import mpmath as mp

from tests.library.exact import (
    compute_beta_tails,
    compute_gamma_tails,
    compute_inv_logit,
    compute_log1m_exp,
    compute_log_Phi,
    find_root,
)
from tests.library.table import Case

FAR = [40, -40, 710, -710, 750, -750]
NON_FINITE = [inf, -inf, nan]


def make_unary_case(name, points, edges=NON_FINITE, exact=None, **options):
    rows = [(x,) for x in points], [(x,) for x in edges]
    return Case(f"{name}(x)", "real x", *rows, exact, **options)


def make_call_case(name, kinds, points, edges=(), exact=None, **options):
    """`kinds` has r for each parameter, d for real data and i for an int."""
    names = "abcd"[: len(kinds)]
    types = {"r": "real", "d": "data real", "i": "int"}
    arguments = ", ".join(f"{types[kind]} {x}" for kind, x in zip(kinds, names, strict=True))
    return Case(f"{name}({', '.join(names)})", arguments, points, edges, exact, **options)


def make_grid(firsts, seconds):
    return [(a, b) for a in firsts for b in seconds]


def compute_normal_quantile(log_p):
    if log_p > -0.5:
        return -compute_normal_quantile(compute_log1m_exp(log_p))
    return find_root(lambda x: compute_log_Phi(x) - log_p, -mp.sqrt(-2 * log_p) - 1, 1)


def compute_inv_inc_beta(a, b, p):
    def compute_excess(logit):
        lower, upper = compute_beta_tails(a, b, compute_inv_logit(logit), compute_inv_logit(-logit))
        return mp.log(lower / upper) - mp.log(p / (1 - p))

    middle, radius = mp.log(a / b), mp.sqrt(1 / a + 1 / b)
    while compute_excess(middle - radius) > 0 or compute_excess(middle + radius) < 0:
        radius *= 2
    return compute_inv_logit(find_root(compute_excess, middle - radius, middle + radius))


@mp.workdps(80)
def compute_owens_t(h, a):
    cuts = [0, *(x for x in (0.25, 1, 4, 30, 1000) if x < abs(a)), abs(a)]
    area = mp.quad(lambda x: mp.exp(-((h * x) ** 2) / 2) / (1 + x * x), cuts)
    return mp.sign(a) * mp.exp(-h * h / 2) * area / (2 * mp.pi)


def compute_log_gamma(x):
    return mp.re(mp.loggamma(x))


def compute_lbeta(a, b):
    return compute_log_gamma(a) + compute_log_gamma(b) - compute_log_gamma(a + b)


CONSTANTS = ["pi", "e", "sqrt2", "log2", "log10", "machine_precision"]
CONSTANTS += ["not_a_number", "positive_infinity", "negative_infinity"]
POWERS = ["0", "1", "2", "3", "4", "0.5", "-0.5", "-1", "-2", "1.5"]
TIES = [(1.5, -2), (-2, 1.5), (0, 0), (2, 2), (nan, 1), (1, nan), (inf, 1), (1, -inf), (nan, nan)]
INT_PAIRS = [(3, 7), (7, 3), (-2, -2), (0, -5)]
GAMMA_TAILS = [
    (2.5, 1.7),
    *make_grid([1e-9, 0.02, 0.9, 1, 3, 12.5, 170], [1e-20, 0.3, 1.01, 1.95, 9, 180, 600]),
    *make_grid([1e4], [9500, 1e4, 10001.5, 10400]),
    (1e6, 1.001e6),
]
BESSEL = [(1, 2.5), *make_grid([0, 1, 2, -3, 30], [1e-5, 0.7, 12, 24.9, 25.1, 80, 600]), (200, 150)]

CASES = [
    *(Case(f"{name}()", "", [()]) for name in CONSTANTS),
    make_unary_case("exp", [0.3, 0, 700, -700], [710, -750, *NON_FINITE]),
    make_unary_case("exp2", [0.3, -1000], [1024, *NON_FINITE]),
    make_unary_case("expm1", [0.3, 1e-20, -40, 700], [710, *NON_FINITE], mp.expm1),
    *(
        make_unary_case(name, [0.3, 1, 1e-300, 1e300], [0, -1, *NON_FINITE])
        for name in ("log", "log2", "log10")
    ),
    make_unary_case("log1p", [0.3, 1e-20, -0.999, 1e300], [-1, -1.5, *NON_FINITE]),
    make_unary_case("log1m", [0.3, 1e-20, 0.999, -1e300], [1, 1.5, *NON_FINITE]),
    *(
        make_unary_case(name, [0.3, 1e-100, 1e100], [0, -8, *NON_FINITE])
        for name in ("sqrt", "cbrt", "inv_sqrt")
    ),
    *(
        make_unary_case(name, [0.3, -2, 1e-90], [0, *NON_FINITE])
        for name in ("abs", "square", "inv", "inv_square")
    ),
    *(
        make_unary_case(name, [0.3, 0, -40, 1e10])
        for name in ("sin", "cos", "tan", "atan", "asinh")
    ),
    *(
        make_unary_case(name, [0.3, 0, -0.99], [1, -1, 1.5, *NON_FINITE])
        for name in ("asin", "acos", "atanh")
    ),
    *(make_unary_case(name, [0.3, 0, -40, 700], [750, *NON_FINITE]) for name in ("sinh", "cosh")),
    make_unary_case("tanh", [0.3, 0, -15, 20], [750, -750, *NON_FINITE], mp.tanh),
    make_unary_case("acosh", [1.3, 1e100], [1, 0.5, *NON_FINITE]),
    *(
        make_unary_case(name, [0.3, 0, 0.5, -0.5, 2.5, -2.5, 0.49999999999999994, -7, 1e17])
        for name in ("floor", "ceil", "trunc", "round", "step", "int_step", "is_nan", "is_inf")
    ),
    make_call_case("to_int", "d", [(2.7,), (-2.7,), (2147483647.0,)], [(3e9,), (-3e9,), (nan,)]),
    *(make_call_case(name, "i", [(3,), (0,), (-4,)]) for name in ("abs", "int_step", "to_int")),
    *(make_call_case(name, "ii", INT_PAIRS) for name in ("min", "max", "pow")),
    *(
        make_call_case(name, kinds, TIES)
        for name in ("fmin", "fmax")
        for kinds in ("rr", "rd", "dr")
    ),
    make_call_case("fdim", "rr", TIES),
    make_call_case("fma", "rrr", [(0.3, -2, 5), (0, 0, 0)], [(inf, 0, 1)]),
    make_call_case(
        "fmod", "rr", [(7.3, 2), (-7.3, 2), (7.3, -2.1), (1, 3)], [(1, 0), (inf, 2), (nan, 1)]
    ),
    make_call_case("hypot", "rr", [(3, -4), (1e200, 1e200), (0, 2)], [(0, 0), (inf, 1), (nan, 1)]),
    make_call_case(
        "atan2", "rr", [(3, -4), (-1, 2), (0, -2), (1, 0)], [(0, 0), (inf, 1), (1, nan)]
    ),
    make_call_case("ldexp", "ri", [(0.3, 4), (-2, -10), (0, 3)], [(1, 2000), (nan, 1)]),
    make_call_case("squared_distance", "rr", [(0.3, -2)], [(inf, 1), (1, nan)]),
    make_call_case(
        "pow", "rr", [(1.3, 2.7), (3, 2), (3, 0), (3, -1), (-2, 3)], make_grid([0, -2], [0, 2, 0.5])
    ),
    make_call_case(
        "pow", "rd", [(1.3, 2.7)], make_grid([0, -2, 1.7, inf], [0, 1, 2, 0.5, -0.5, -1, -2, 2.5])
    ),
    make_call_case("pow", "dr", [(1.3, 2.7)], [(0, 2), (0, 0), (1, nan)]),
    make_call_case("pow", "ri", [(1.3, 5), (-1.3, -3), (0, 1), (0, 0), (0, 3)]),
    *(Case(f"pow(x, {power})", "real x", [(1.3,)], [(0,), (-2,)]) for power in POWERS),
    make_call_case("lmultiply", "rr", [(0.3, 2), (0, 2)], [(0, 0), (1, 0), (1, -1), (nan, 1)]),
    make_unary_case(
        "logit", [0.3, 1e-300, 1 - 1e-12], [0.5, 0, 1, -1, 2, nan], lambda p: mp.log(p / (1 - p))
    ),
    make_unary_case(
        "inv_logit", [0.3, 0, -3, -40, 40, -700], [710, 750, -750, *NON_FINITE], compute_inv_logit
    ),
    make_unary_case("log1p_exp", [0.3, 0, -3, *FAR], exact=lambda x: mp.log1p(mp.exp(x))),
    make_unary_case("log_inv_logit", [0.3, 0, -3, *FAR], exact=lambda x: -mp.log1p(mp.exp(-x))),
    make_unary_case("log1m_inv_logit", [0.3, 0, -3, *FAR], exact=lambda x: -mp.log1p(mp.exp(x))),
    make_unary_case(
        "log1m_exp", [-0.3, -1e-20, -3, -40, -710], [0, 1, *NON_FINITE], compute_log1m_exp
    ),
    make_unary_case("inv_cloglog", [0.3, 0, 3, *FAR], exact=lambda x: -mp.expm1(-mp.exp(x))),
    make_call_case(
        "log_sum_exp",
        "rr",
        [(0.3, 2), (2, 2), (750, 710), (-750, -710), (0, 750), (1, -inf), (-inf, 1)],
        [(-inf, -inf), (inf, inf), (inf, 1), (inf, -inf), (nan, 1), (1, nan)],
        lambda a, b: mp.log(mp.exp(a) + mp.exp(b)),
    ),
    make_call_case(
        "log_diff_exp",
        "rr",
        [(2, 0.3), (750, 710), (-710, -750), (1e-20, 0), (1, -inf)],
        [(1, 1), (1, 2), (-inf, -inf), (inf, inf), (inf, 1), (nan, 1), (1, nan)],
        lambda a, b: mp.log(mp.exp(a) - mp.exp(b)),
    ),
    make_call_case(
        "log_inv_logit_diff",
        "rr",
        [(2, 0.3), (0, -1), (1, 0), (750, 710), (-710, -750), (5, -40), (1, -inf), (inf, 1)],
        [(1, 1), (1, 2), (nan, 1), (1, nan)],
        lambda a, b: mp.log(-mp.expm1(b - a) * compute_inv_logit(a) * compute_inv_logit(-b)),
    ),
    make_call_case(
        "log_mix",
        "rrr",
        [
            (0.3, -1, -2),
            (0.3, -2, -1),
            (0.3, 2, 2),
            (0.9, -750, 40),
            (1e-30, 50, 1),
            (0.3, 1, -inf),
        ],
        [(0, 1, 2), (1, 1, 2), (0, 800, 1), (1, 1, 800), (0.3, -inf, -inf), (0.3, inf, 1)]
        + [(-0.1, 1, 2), (1.1, 1, 2), (nan, 1, 2), (0.3, nan, 2), (0.3, 1, nan)],
        lambda p, a, b: mp.log(p * mp.exp(a) + (1 - p) * mp.exp(b)),
        labels=True,
    ),
    make_call_case(
        "binary_log_loss",
        "ir",
        make_grid([1, 0], [0.3, 1e-20]),
        make_grid([1, 0], [0, 1, 1.5, nan]),
    ),
    make_unary_case("erf", [0.3, 0, -1e-20, 5, -40]),
    make_unary_case("erfc", [0.3, 0, 26, -5, 40]),
    make_unary_case("Phi", [0.3, 0, -4.9, -6, 8.3, -37, 40, -40], exact=mp.ncdf),
    make_unary_case("Phi_approx", [0.3, 0, -6, 3, -40]),
    *(
        make_unary_case(
            name,
            [0.3, 0.7499, 0.75, 0.2499, 0.5 + 1e-12, 0.02, 1e-10, 1e-300, 1 - 1e-15],
            [0.5, 0, 1, -0.1, 1.1, nan],
            lambda p: compute_normal_quantile(mp.log(p)),
        )
        for name in ("inv_Phi", "std_normal_qf")
    ),
    make_unary_case(
        "std_normal_log_qf",
        [-0.3, -1, -1.4, -0.2, -1e-20, -40, -750, -1e5, -1e12],
        [0, 0.1, *NON_FINITE],
        compute_normal_quantile,
    ),
    make_unary_case(
        "inv_erfc",
        [0.3, 1.2, 1e-200, 1.9999],
        [1, 0, 2, -1, 3, nan],
        lambda x: -compute_normal_quantile(mp.log(x / 2)) / mp.sqrt(2),
    ),
    make_call_case(
        "owens_t",
        "rr",
        [(0.7, 0.4), *make_grid([0, -0.1, 2, 8, 25], [1e-5, -0.9, 1.1, 50])],
        [(1, 0), (1, inf), (inf, 1), (nan, 1), (1, nan)],
        compute_owens_t,
    ),
    make_unary_case(
        "lgamma", [0.3, 1e-300, 1.2, 9.9, 10, 171.5, 1e300, -0.5, -20.3], [1, 2, 0, -3, *NON_FINITE]
    ),
    make_unary_case("tgamma", [0.3, 1e-100, 5, 170.5, -0.5, -20.3], [172, 0, -3, *NON_FINITE]),
    make_unary_case(
        "digamma", [0.3, 1e-100, 1, 9.9, 10, 1e12, -0.5, -20.3], [0, -3, nan], mp.digamma
    ),
    make_unary_case(
        "trigamma",
        [0.3, 1e-5, 1, 19.9, 20, 1e12, -0.4, -20.3],
        [0, -3, inf, nan],
        lambda x: mp.psi(1, x),
    ),
    make_call_case("lmgamma", "ir", [(3, 2.5), (1, 0.3), (0, 2), (10, 40)], [(3, 1), (2, nan)]),
    make_call_case(
        "lbeta",
        "rr",
        [(0.3, 2), (2, 2), (1e-200, 3), (99, 0.5), (0.5, 101), (1e12, 2), (300, 500), (1e9, 1e9)],
        [(0, 1), (1, 0), (inf, 1), (inf, 0), (-1, 1), (1, -1), (nan, 1), (nan, -1)],
        compute_lbeta,
    ),
    make_call_case("beta", "rr", [(0.3, 2), (30, 200), (-0.5, 2.2)], [(0, 1), (nan, 1)]),
    make_call_case(
        "lchoose",
        "rr",
        [(7.5, 2.2), (6, 3), (6, 5), (1e12, 3), (1e9, 4e8), (2, -0.5), (-0.5, 0.2)],
        [(5, 0), (5, 5), (0, 0), (-1, 0), (5, 6), (5, -1), (5, 7), (5, -2), (-2, 0), (nan, 1)],
        lambda n, k: -compute_lbeta(n - k + 1, k + 1) - mp.log(n + 1),
    ),
    make_call_case(
        "choose",
        "ii",
        [(7, 2), (0, 0), (33, 16), (65536, 2), (2000000000, 1), (3, 5)],
        [(34, 17), (-1, 1), (1, -1)],
    ),
    *(
        make_call_case(
            f"{name}_factorial",
            "ri",
            [(5.5, 3), (2.5, 0), (-2.5, 5), (0.3, 100), (2, 4), (-2, 4), (0, 2)],
            [(1.5, 300), (1, -1), (nan, 1)],
            exact,
        )
        for name, exact in (("rising", mp.rf), ("falling", mp.ff))
    ),
    *(
        make_call_case(f"{name}_factorial", "ii", [(7, 3), (3, 0), (-4, 3)])
        for name in ("rising", "falling")
    ),
    make_call_case(
        "log_rising_factorial",
        "rr",
        [(0.3, 2.5), (1e12, 2), (150, 1e4), (150, -145.5), (150, -100)],
        [(2, 0), (0, 1), (-1, 1), (nan, 1), (1, nan)],
        lambda x, n: compute_log_gamma(x + n) - compute_log_gamma(x),
    ),
    make_call_case(
        "log_falling_factorial",
        "rr",
        [(4.3, 2.5), (1e12, 2), (150, 148)],
        [(2, 0), (2, 3), (0, 1), (-1, 1), (nan, 1), (1, nan)],
        lambda x, n: compute_log_gamma(x + 1) - compute_log_gamma(x - n + 1),
    ),
    *(
        make_call_case(
            name,
            "rr",
            GAMMA_TAILS,
            [(2, 0)] * (name == "gamma_p") + [(0, 1), (-1, 1), (2, -1)],
            lambda a, x, side=side: compute_gamma_tails(a, x)[side],
        )
        for side, name in enumerate(["gamma_p", "gamma_q"])
    ),
    make_call_case(
        "inc_beta",
        "rrr",
        [(2.5, 1.7, 0.3), (1e4, 2e4, 0.33), (1e4, 2e4, 0.34), (1e7, 0.5, 1 - 1e-7)]
        + [
            (a, b, x)
            for a, b in make_grid([0.01, 1, 35], [0.02, 3, 400])
            for x in (1e-7, 0.1, 0.999)
        ],
        [(2, 3, 0), (1, 3, 0), (2, 1, 1), (0, 1, 0.5), (1, 0, 0.5), (0, 0, 0.5)]
        + [(-1, 1, 0.5), (1, -1, 0.5), (1, 1, 1.5), (nan, 1, 0.5), (1, 1, nan)],
        lambda a, b, x: compute_beta_tails(a, b, x, 1 - x)[0],
        floor=1e-60,
    ),
    make_call_case(
        "inv_inc_beta",
        "rrr",
        [(2.5, 1.7, 0.3), (2.5, 1.7, 0.9), (0.1, 0.2, 1e-6), (300, 0.5, 1e-30), (2, 900, 1 - 1e-9)],
        [(2, 3, 0), (2, 3, 1), (0, 1, 0.5), (1, -1, 0.5), (1, 1, 1.5), (1, 1, nan)],
        compute_inv_inc_beta,
    ),
    make_unary_case(
        "lambert_w0",
        [0.3, 1e-200, -0.2, -0.26, -0.3678, -0.36787, e, 50, 1e300],
        [0, -0.4, nan],
        mp.lambertw,
    ),
    make_unary_case(
        "lambert_wm1",
        [-0.3, -0.2499, -0.3678, -0.36787, -0.01, -1e-300],
        [0, -0.4, 0.1, nan],
        lambda x: mp.lambertw(x, -1),
    ),
    make_call_case(
        "bessel_first_kind",
        "ir",
        [*BESSEL, (3, -2), (-3, -40), (0, 0), (1, 0), (2, 1e5)],
        [(1, nan), (5000, 1)],
        mp.besselj,
    ),
    make_call_case(
        "bessel_second_kind", "ir", [*BESSEL, (2, 1e5)], [(1, 0), (1, -1), (1, nan)], mp.bessely
    ),
    make_call_case(
        "modified_bessel_first_kind",
        "ir",
        [*BESSEL, (3, -2), (-2, -40), (0, 0), (1, 0), (1, 750)],
        [(1, nan)],
        mp.besseli,
    ),
    make_call_case(
        "modified_bessel_second_kind",
        "ir",
        [*BESSEL, (1, 1e-100)],
        [(1, 0), (1, -1), (1, nan), (1, 800)],
        mp.besselk,
    ),
    make_call_case(
        "log_modified_bessel_first_kind",
        "rr",
        [(1.5, 2.5), *make_grid([0, -0.7, 1, 4.5, 60], [1e-6, 0.7, 24, 50, 750, 1e6]), (2000, 900)],
        [(0, 0), (1, 0), (-0.5, 0), (1, inf), (-1.5, 1), (1, -1), (nan, 1), (1, nan)],
        lambda v, x: mp.log(mp.besseli(v, x)),
        floor=1e-15,
    ),
    make_call_case(
        "hypergeometric_1F0", "rr", [(1.5, 0.3), (-2, -0.9), (3, 0)], [(1, 1), (1, -2), (1, nan)]
    ),
    make_call_case(
        "hypergeometric_2F1",
        "rrrr",
        [(1.2, 0.7, 2.5, z) for z in (0.3, 0, -0.6, -1, -30, 0.99)]
        + [(-2.5, 4, -1.5, 0.4), (20, 31.5, 7, 0.6), (1, 1, 2, -0.5), (-3, 2, 1.5, 0.5)],
        [
            (1.2, 0.7, 2.5, 1.5),
            (1.2, 2, 2.5, 1),
            (inf, 1, 1, 0.5),
            (1, 1, 1, nan),
        ],
        mp.hyp2f1,
    ),
    make_call_case(
        "hypergeometric_2F1",
        "dddd",
        [(1.2, 0.7, 5.5, 1), (-0.5, 0.7, 0.5, 1), (-3, 2, 1.5, 4), (-2, 1, -4, -3), (3, 2, 3, 4)],
        exact=mp.hyp2f1,
    ),
]
