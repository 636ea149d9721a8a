"""Univariate discrete distributions."""

from math import inf

import mpmath as mp

from tests.library.distributions import make_distribution_cases
from tests.library.exact import compute_beta_tails, compute_gamma_tails, compute_inv_logit

LOGITS = [0, -3, 19, 21, -21, 40, -40, 710, -710, 750, -750]
COUNTS = [(3, 2.5, 1.7), (0, 2.5, 1.7), (900, 2.5, 1.7), (2, 1e-20, 3), (2, 800, 500)]
COUNTS += [(7, 5, 1e-6), (7, 5, 99), (7, 5, 101), (7, 5, 1e12), (10_000, 9000, 40)]


def compute_binomial_lpmf(n, N, p, q):
    return mp.log(mp.binomial(N, n) * p**n * q ** (N - n))


def compute_poisson_lpmf(n, rate):
    return n * mp.log(rate) - rate - mp.loggamma(n + 1)


def compute_neg_binomial_lpmf(n, mu, phi):
    return mp.log(mp.binomial(n + phi - 1, n)) - phi * mp.log1p(mu / phi) - n * mp.log1p(phi / mu)


def compute_neg_binomial_tails(n, mu, phi):
    return compute_beta_tails(phi, mp.mpf(n + 1), phi / (mu + phi), mu / (mu + phi))


def compute_beta_binomial_lpmf(n, N, a, b):
    return mp.log(mp.binomial(N, n) * mp.beta(n + a, N - n + b) / mp.beta(a, b))


def compute_beta_neg_binomial_lpmf(n, r, a, b):
    return mp.log(mp.binomial(n + b - 1, n) * mp.beta(n + r, a + b) / mp.beta(r, a))


def make_summed_tails(density, minimum=0):
    def compute_tails(n, *rest):
        with mp.extradps(200):
            lower = mp.fsum(mp.exp(density(k, *rest)) for k in range(minimum, n + 1))
            return lower, 1 - lower

    return compute_tails


def compute_yule_simon_lpmf(n, alpha):
    return mp.log(alpha * mp.beta(n, alpha + 1))


DISTRIBUTIONS = [
    make_distribution_cases(
        "bernoulli",
        "int n, real theta",
        [(0, 0.3), (0, 1e-20), (0, 1 - 1e-12)],
        lambda n, p: mp.log1p(-p),
        lambda n, p: (1 - p, p),
        edges=[(1, 0), (1, 1), (1, 1e-300), (2, 0.3)],
        excluded_rows=[(0, 1)],
    ),
    make_distribution_cases(
        "bernoulli_logit",
        "int n, real theta",
        [(1, 0.3), *((n, x) for n in (0, 1) for x in LOGITS)],
        lambda n, x: -mp.log1p(mp.exp(-x if n else x)),
        edges=[(0, inf), (0, -inf)],
        floor=1e-300,
    ),
    make_distribution_cases(
        "binomial",
        "int n, int N, real theta",
        [(3, 7, 0.3), (0, 7, 0.3), (6, 7, 0.3), (2, 9, 1e-100), (2, 90, 1 - 1e-9), (150, 200, 0.5)]
        + [(30_010, 100_000, 0.3), (3, 1_000_000_000, 1e-9)],
        lambda n, N, p: compute_binomial_lpmf(n, N, p, 1 - p),
        lambda n, N, p: compute_beta_tails(mp.mpf(N - n), mp.mpf(n + 1), 1 - p, p),
        edges=[(0, 5, 0), (5, 5, 1), (0, 5, 1), (5, 5, 0), (4, 5, 1), (0, 0, 0.3), (5, 5, 0.3)],
    ),
    make_distribution_cases(
        "binomial_logit",
        "int n, int N, real alpha",
        [(3, 7, 0.3), *((n, 7, x) for n in (0, 3, 7) for x in LOGITS)],
        lambda n, N, x: compute_binomial_lpmf(n, N, compute_inv_logit(x), compute_inv_logit(-x)),
        edges=[(0, 0, 0.3)],
    ),
    make_distribution_cases(
        "beta_binomial",
        "int n, int N, real alpha, real beta",
        [(3, 7, 2.5, 1.7), (3, 7, 2.5, 1), (0, 7, 2.5, 1.7)]
        + [(6, 7, 0.01, 0.02), (90, 100, 2, 300)]
        + [(5, 100, 300, 2), (4, 10, 1e10, 2e10), (150, 1500, 2000, 3000)],
        compute_beta_binomial_lpmf,
        make_summed_tails(compute_beta_binomial_lpmf),
        edges=[(7, 7, 2.5, 1.7), (0, 0, 2.5, 1.7)],
        floor=1e-12,
    ),
    make_distribution_cases(
        "hypergeometric",
        "int n, int N, int a, int b",
        [(3, 7, 9, 12), (0, 0, 0, 0), (400, 1000, 40_000, 60_000)],
        None,
        edges=[(3, 21, 9, 12), (9, 21, 9, 12)],
        labels=False,
    ),
    make_distribution_cases(
        "discrete_range",
        "int y, int low, int high",
        [(3, -2, 9), (-2, -2, 9), (9, -2, 9), (4, 4, 4)],
        None,
        lambda y, low, high: (mp.mpf(k) / (high - low + 1) for k in (y - low + 1, high - y)),
        edges=[(-3, -2, 9), (3, -2, -3)],
    ),
    make_distribution_cases(
        "poisson",
        "int n, real lambda",
        [(3, 2.5), (50, 2.5), (0, 2.5), (2, 1e-100)]
        + [(3, 750), (400, 2.5), (10_000, 9900), (10_000, 10_100)],
        compute_poisson_lpmf,
        lambda n, rate: compute_gamma_tails(mp.mpf(n + 1), rate)[::-1],
        edges=[(0, 0), (0, inf)],
    ),
    make_distribution_cases(
        "poisson_log",
        "int n, real alpha",
        [(3, 0.3), *((n, x) for n in (0, 3) for x in LOGITS)],
        lambda n, x: compute_poisson_lpmf(n, mp.exp(x)),
        edges=[(0, inf)],
    ),
    make_distribution_cases(
        "neg_binomial",
        "int n, real alpha, real beta",
        [(n, phi, phi / mu) for n, mu, phi in COUNTS],
        lambda n, alpha, beta: compute_neg_binomial_lpmf(n, alpha / beta, alpha),
        lambda n, alpha, beta: compute_neg_binomial_tails(n, alpha / beta, alpha),
    ),
    make_distribution_cases(
        "neg_binomial_2",
        "int n, real mu, real phi",
        COUNTS,
        compute_neg_binomial_lpmf,
        compute_neg_binomial_tails,
    ),
    make_distribution_cases(
        "neg_binomial_2_log",
        "int n, real eta, real phi",
        [(3, 0.3, 1.7), (7, 1.5, 1e12), (3, 0, 1), *((n, x, 2.5) for n in (0, 3) for x in LOGITS)],
        lambda n, eta, phi: compute_neg_binomial_lpmf(n, mp.exp(eta), phi),
    ),
    make_distribution_cases(
        "beta_neg_binomial",
        "int n, real r, real alpha, real beta",
        [(3, 2.5, 3.2, 1.7), (0, 2.5, 3.2, 1.7), (300, 2.5, 6, 1.7), (20, 2.5, 90, 1.7)]
        + [(2, 80, 3, 90), (100, 4, 0.3, 2), (2, 1e-3, 2, 0.5), (3, 2.5, 1, 1.7)],
        compute_beta_neg_binomial_lpmf,
        make_summed_tails(compute_beta_neg_binomial_lpmf),
        floor=1e-12,
    ),
    make_distribution_cases(
        "yule_simon",
        "int n, real alpha",
        [(3, 2.5), (1, 2.5), (200, 0.01), (200, 40), (2, 1e6)],
        compute_yule_simon_lpmf,
        make_summed_tails(compute_yule_simon_lpmf, 1),
    ),
]
CASES = [case for cases in DISTRIBUTIONS for case in cases]
