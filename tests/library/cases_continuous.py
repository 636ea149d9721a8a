"""Univariate continuous distributions."""

from math import inf, pi

import mpmath as mp

from tests.library.distributions import make_distribution_cases
from tests.library.exact import (
    compute_beta_tails,
    compute_gamma_tails,
    compute_inv_logit,
    compute_log_Phi,
)

SCORES = [0, -3, 6, 25, -25, 40, -40, 710, -710, 750, -750]
LOCATION_SCALE_POINTS = [
    (0.3, -0.4, 1.7),
    *((z, 0, 1) for z in SCORES),
    (3e-7, 1e-7, 2e-7),
    (-5e6, 3, 2e6),
]
LOCATION_SCALE = "real y, real mu, real sigma"
GAMMAS = [(0.7, 2.5, 1.3), (1e-30, 2.5, 1.3), (750, 2.5, 1), (40, 0.01, 2), (1e-3, 40, 1)]
GAMMAS += [(0.5, 1e-6, 1), (3, 1, 1), (495, 1000, 2), (505, 1000, 2), (0.01, 30, 7.5)]
CHI_SQUARES = [(0.7, 2.5), (1e-30, 3), (1e-3, 3), (1500, 4), (1e20, 4), (3, 2), (480, 500)]
POWERS = [(0.7, 2.5, 1.3), (1e-30, 2.5, 1.3), (750, 1, 1), (1 / 750, 1, 1), (1e9, 0.3, 2)]
POWERS += [(0.01, 100, 1), (100, 100, 1), (2, 1, 2)]


def make_location_scale_cases(name, log_density, lower, upper=None):
    """A location-scale family, from its standard form. It is symmetric if it has no `upper`."""

    def compute_tails(y, mu, sigma):
        z = (y - mu) / sigma
        return lower(z), upper(z) if upper else lower(-z)

    def compute_density(y, mu, sigma):
        return log_density((y - mu) / sigma) - mp.log(sigma)

    return make_distribution_cases(
        name, LOCATION_SCALE, LOCATION_SCALE_POINTS, compute_density, compute_tails
    )


def compute_std_normal_lpdf(z):
    return -z * z / 2 - mp.log(2 * mp.pi) / 2


def compute_normal_tails(z):
    return mp.ncdf(z), mp.ncdf(-z)


def compute_negative_exp(x):
    """Return exp(-x), truncated where the exponent would make mpmath too slow."""
    return mp.exp(-x) if x < 1e250 else mp.mpf(0)


def compute_hazard_tails(hazard):
    return -mp.expm1(-hazard) if hazard < 1e4 else mp.mpf(1), compute_negative_exp(hazard)


def compute_student_t_lpdf(y, nu, mu, sigma):
    log_kernel = mp.log1p(((y - mu) / sigma) ** 2 / nu)
    return -(nu + 1) / 2 * log_kernel - mp.log(mp.beta(nu / 2, 0.5) * mp.sqrt(nu) * sigma)


def compute_student_t_tails(y, nu, mu, sigma):
    square = ((y - mu) / sigma) ** 2
    outer = (
        compute_beta_tails(nu / 2, mp.mpf(0.5), nu / (nu + square), square / (nu + square))[0] / 2
    )
    return (outer, 1 - outer) if y < mu else (1 - outer, outer)


@mp.workdps(60)
def compute_skew_normal_cdf(z, alpha):
    """`z` must not be positive."""
    if alpha < 0:
        return 2 * mp.ncdf(z) - compute_skew_normal_cdf(z, -alpha)
    scale = 1 / (1 + z * z * alpha + abs(z))
    area = mp.quad(
        lambda u: compute_negative_exp(z * z * u * (alpha + u / 2)) / (1 + (alpha + u) ** 2),
        [0, scale, 8 * scale, 64 * scale, mp.inf],
    )
    return area * mp.exp(-z * z * (1 + alpha * alpha) / 2) / mp.pi


def compute_skew_normal_tails(y, mu, sigma, alpha):
    z = (y - mu) / sigma
    outer = compute_skew_normal_cdf(z, alpha) if z < 0 else compute_skew_normal_cdf(-z, -alpha)
    return (outer, 1 - outer) if z < 0 else (1 - outer, outer)


def compute_exp_mod_normal_lpdf(y, mu, sigma, rate):
    z, v = (y - mu) / sigma, rate * sigma
    return y if y == -inf else mp.log(rate) + v * (v / 2 - z) + compute_log_Phi(z - v)


def compute_exp_mod_normal_tails(y, mu, sigma, rate):
    lower, upper = compute_normal_tails((y - mu) / sigma)
    shifted = mp.exp(compute_exp_mod_normal_lpdf(y, mu, sigma, rate)) / rate
    return lower - shifted, upper + shifted


def compute_skew_laplace_lpdf(y, mu, sigma, tau):
    return mp.log(2 * tau * (1 - tau) / sigma) - 2 * (y - mu) / sigma * (tau - (y < mu))


def compute_skew_laplace_tails(y, mu, sigma, tau):
    outer = abs(1 - tau - (y < mu)) * mp.exp(-2 * (y - mu) / sigma * (tau - (y < mu)))
    return (outer, 1 - outer) if y < mu else (1 - outer, outer)


def compute_von_mises_lpdf(y, mu, kappa):
    return kappa * mp.cos(y - mu) - mp.log(2 * mp.pi * mp.besseli(0, kappa))


def compute_von_mises_tails(y, mu, kappa):
    """Sum the Fourier series, with extra digits to absorb cancellation."""
    with mp.extradps(int(kappa)):
        ratio, total = 0, 0
        for k in range(3 * int(kappa) + 100, 0, -1):
            ratio = 1 / (2 * k / kappa + ratio)
            total = ratio * (total + (mp.sin(k * (y - mu)) + mp.sin(k * (mp.pi + mu))) / k)
        lower = (y + mp.pi) / (2 * mp.pi) + total / mp.pi
        return lower, 1 - lower


def compute_gamma_lpdf(y, alpha, beta):
    return alpha * mp.log(beta * y) - beta * y - mp.loggamma(alpha) - mp.log(y)


def compute_inv_gamma_lpdf(y, alpha, beta):
    return compute_gamma_lpdf(1 / y, alpha, beta) - 2 * mp.log(y)


def compute_inv_gamma_tails(y, alpha, beta):
    return compute_gamma_tails(alpha, beta / y)[::-1]


def compute_beta_lpdf(y, a, b):
    return (a - 1) * mp.log(y) + (b - 1) * mp.log1p(-y) - mp.log(mp.beta(a, b))


def compute_lomax_lpdf(y, mu, scale, alpha):
    return mp.log(alpha / scale) - (alpha + 1) * mp.log1p((y - mu) / scale)


def compute_lomax_tails(y, mu, scale, alpha):
    return compute_hazard_tails(alpha * mp.log1p((y - mu) / scale))


DISTRIBUTIONS = [
    make_location_scale_cases("normal", compute_std_normal_lpdf, mp.ncdf),
    make_distribution_cases(
        "std_normal",
        "real y",
        [(z,) for z in (0.3, *SCORES)],
        compute_std_normal_lpdf,
        compute_normal_tails,
    ),
    make_location_scale_cases(
        "cauchy", lambda z: -mp.log(mp.pi * (1 + z * z)), lambda z: mp.atan2(1, -z) / mp.pi
    ),
    make_location_scale_cases(
        "double_exponential",
        lambda z: -abs(z) - mp.log(2),
        lambda z: mp.exp(z) / 2 if z < 0 else 1 - mp.exp(-z) / 2,
    ),
    make_location_scale_cases(
        "logistic",
        lambda z: mp.log(compute_inv_logit(z) * compute_inv_logit(-z)),
        compute_inv_logit,
    ),
    make_location_scale_cases(
        "gumbel",
        lambda z: -z - mp.exp(-z),
        lambda z: compute_negative_exp(mp.exp(-z)),
        lambda z: compute_hazard_tails(mp.exp(-z))[0],
    ),
    make_distribution_cases(
        "student_t",
        "real y, real nu, real mu, real sigma",
        [(0.3, 3.5, -0.4, 1.7), (0, 3, 0, 2.5), (1e-10, 3, 0, 1), (-1e-8, 3, 0, 1)]
        + [(z, nu, 0, 1) for nu in (0.05, 1, 30, 1e4) for z in (-0.5, 2, -40, 750)]
        + [(1.5, 1e9, 0, 1), (-1e100, 4, 0, 1)],
        compute_student_t_lpdf,
        compute_student_t_tails,
    ),
    make_distribution_cases(
        "skew_normal",
        f"{LOCATION_SCALE}, real alpha",
        [(0.3, -0.4, 1.7, 2.2), (1e-3, 0, 1, 200)]
        + [(z, 0, 1, alpha) for alpha in (0.01, -3) for z in (0, -0.01, -5, 5, -40, 750)],
        lambda y, mu, s, a: (
            mp.log(2 / s)
            + compute_std_normal_lpdf((y - mu) / s)
            + compute_log_Phi(a * (y - mu) / s)
        ),
        compute_skew_normal_tails,
    ),
    make_distribution_cases(
        "exp_mod_normal",
        f"{LOCATION_SCALE}, real lambda",
        [(0.3, -0.4, 1.7, 0.6), *((z, 0, 1, 2) for z in SCORES), (0.5, 0, 1, 1e6)]
        + [(-inf, -0.4, 1.7, 0.6)],
        compute_exp_mod_normal_lpdf,
        compute_exp_mod_normal_tails,
    ),
    make_distribution_cases(
        "skew_double_exponential",
        f"{LOCATION_SCALE}, real tau",
        [(0.3, -0.4, 1.7, 0.2), *((z, 0, 1, 0.7) for z in SCORES if z)],
        compute_skew_laplace_lpdf,
        compute_skew_laplace_tails,
        edges=[(1, 1, 2, 0.3)],
        excluded_rows=[(0.3, -0.4, 1.7, 1)],
    ),
    make_distribution_cases(
        "von_mises",
        "real y, real mu, real kappa",
        [(0.3, -0.4, 1.7), (-3, 2.5, 0.01), (2, 9, 6), (3.1, -20, 30), (0.1, 0, 200), (-2, 0, 200)],
        compute_von_mises_lpdf,
        compute_von_mises_tails,
        edges=[(pi, 0.3, 2), (-pi, 0.3, 2), (4, 0.3, 2)],
        bounded=True,
        floor=1e-13,
        labels=False,
    ),
    make_distribution_cases(
        "lognormal",
        LOCATION_SCALE,
        [(0.7, -0.4, 1.7), (1e-200, 0, 1), (1e200, 0, 1), (2, -40, 1), (2, 40, 1), (1, 0, 0.01)],
        lambda y, mu, s: compute_std_normal_lpdf((mp.log(y) - mu) / s) - mp.log(s * y),
        lambda y, mu, s: compute_normal_tails((mp.log(y) - mu) / s),
    ),
    make_distribution_cases(
        "exponential",
        "real y, real beta",
        [(0.7, 1.3), (1e-30, 2), (40, 1), (750, 1), (1e-5, 1e6)],
        lambda y, beta: compute_gamma_lpdf(y, 1, beta),
        lambda y, beta: compute_hazard_tails(beta * y),
    ),
    make_distribution_cases(
        "gamma",
        "real y, real alpha, real beta",
        GAMMAS,
        compute_gamma_lpdf,
        lambda y, a, b: compute_gamma_tails(a, b * y),
    ),
    make_distribution_cases(
        "inv_gamma",
        "real y, real alpha, real beta",
        [(1 / y, alpha, beta) for y, alpha, beta in GAMMAS],
        compute_inv_gamma_lpdf,
        compute_inv_gamma_tails,
    ),
    make_distribution_cases(
        "chi_square",
        "real y, real nu",
        CHI_SQUARES,
        lambda y, nu: compute_gamma_lpdf(y, nu / 2, 0.5),
        lambda y, nu: compute_gamma_tails(nu / 2, y / 2),
    ),
    make_distribution_cases(
        "inv_chi_square",
        "real y, real nu",
        [(1 / y, nu) for y, nu in CHI_SQUARES],
        lambda y, nu: compute_inv_gamma_lpdf(y, nu / 2, 0.5),
        lambda y, nu: compute_inv_gamma_tails(y, nu / 2, 0.5),
    ),
    make_distribution_cases(
        "scaled_inv_chi_square",
        "real y, real nu, real s",
        [(1 / y, nu, 0.6) for y, nu in CHI_SQUARES],
        lambda y, nu, s: compute_inv_gamma_lpdf(y, nu / 2, nu * s * s / 2),
        lambda y, nu, s: compute_inv_gamma_tails(y, nu / 2, nu * s * s / 2),
    ),
    make_distribution_cases(
        "weibull",
        "real y, real alpha, real sigma",
        POWERS,
        lambda y, a, s: mp.log(a / y) + a * mp.log(y / s) - (y / s) ** a,
        lambda y, a, s: compute_hazard_tails((y / s) ** a),
    ),
    make_distribution_cases(
        "frechet",
        "real y, real alpha, real sigma",
        POWERS,
        lambda y, a, s: mp.log(a / y) + a * mp.log(s / y) - (s / y) ** a,
        lambda y, a, s: compute_hazard_tails((s / y) ** a)[::-1],
    ),
    make_distribution_cases(
        "loglogistic",
        "real y, real alpha, real beta",
        [(y, scale, shape) for y, shape, scale in POWERS],
        lambda y, s, a: mp.log(a / y) + a * mp.log(y / s) - 2 * mp.log1p((y / s) ** a),
        lambda y, s, a: (1 / (1 + (s / y) ** a), 1 / (1 + (y / s) ** a)),
        kinds=["cdf"],
    ),
    make_distribution_cases(
        "rayleigh",
        "real y, real sigma",
        [(0.7, 1.3), (1e-200, 2), (40, 1), (750, 1), (1e-5, 1e-6)],
        lambda y, s: mp.log(y / s**2) - (y / s) ** 2 / 2,
        lambda y, s: compute_hazard_tails((y / s) ** 2 / 2),
        floor=1e-200,
    ),
    make_distribution_cases(
        "uniform",
        "real y, real alpha, real beta",
        [(0.3, -0.4, 1.7), (-5e6, -1e7, 3)],
        lambda y, a, b: -mp.log(b - a),
        lambda y, a, b: ((y - a) / (b - a), (b - y) / (b - a)),
        edges=[(1, 1, 2), (2, 1, 2), (3, 1, 2), (1, 1, 1)],
        bounded=True,
    ),
    make_distribution_cases(
        "beta",
        "real y, real alpha, real beta",
        [(0.3, 2.5, 1.7), (1e-200, 2.5, 3), (1 - 1e-12, 2, 40), (0.5, 0.01, 0.02), (0.4, 1, 1)]
        + [(0.39, 400, 600), (0.41, 400, 600), (0.05, 900, 3), (0.9, 3, 900)],
        compute_beta_lpdf,
        lambda y, a, b: compute_beta_tails(a, b, y, 1 - y),
        edges=[(0, 0.5, 2)],
        excluded_rows=[(1, 2.5, 1.7)],
        floor=1e-200,
        bounded=True,
    ),
    make_distribution_cases(
        "beta_proportion",
        "real y, real mu, real kappa",
        [(0.3, 0.6, 4.5), (1e-200, 0.6, 4.5), (0.999, 0.01, 300), (0.5, 0.51, 1000)],
        lambda y, mu, k: compute_beta_lpdf(y, mu * k, (1 - mu) * k),
        lambda y, mu, k: compute_beta_tails(mu * k, (1 - mu) * k, y, 1 - y),
        kinds=["lcdf", "lccdf"],
        bounded=True,
    ),
    make_distribution_cases(
        "pareto",
        "real y, real y_min, real alpha",
        [(1.7, 0.4, 2.5), (1 + 1e-12, 1, 3), (1e200, 2, 3), (5, 1, 1e-9)],
        lambda y, y_min, alpha: compute_lomax_lpdf(y, y_min, y_min, alpha),
        lambda y, y_min, alpha: compute_lomax_tails(y, y_min, y_min, alpha),
        edges=[(2, 2, 3)],
    ),
    make_distribution_cases(
        "pareto_type_2",
        "real y, real mu, real lambda, real alpha",
        [(1.7, 0.4, 1.3, 2.5), (1e-12, 0, 1, 3), (1e200, -2, 2, 3), (5, 1, 1e9, 1e9)],
        compute_lomax_lpdf,
        compute_lomax_tails,
        edges=[(2, 2, 1, 3), (-1, -2, 1, 3), (1, -inf, 1, 3)],
    ),
]
CASES = [case for cases in DISTRIBUTIONS for case in cases]
