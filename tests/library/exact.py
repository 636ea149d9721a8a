"""Formulas over mpmath that keep their relative accuracy in the far tails."""

import mpmath as mp


def compute_inv_logit(x):
    return 1 / (1 + mp.exp(-x))


def compute_log1m_exp(x):
    return mp.log(-mp.expm1(x)) if x > -1 else mp.log1p(-mp.exp(x))


def compute_log_Phi(x):
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


def find_root(f, low, high):
    """Return the root of an increasing function."""
    for _ in range(20):
        middle = (low + high) / 2
        low, high = (low, middle) if f(middle) > 0 else (middle, high)
    return mp.findroot(f, (low, high), verify=False)


def sum_positive_series(ratio):
    """Sum a series whose terms start at 1 and eventually decay geometrically."""
    term, total, k = mp.mpf(1), mp.mpf(1), 0
    while term > mp.eps * total:
        term *= ratio(k)
        total += term
        k += 1
    return total


def compute_gamma_tails(a, x):
    """Return the regularized lower and upper incomplete gamma functions."""
    if x > a + 100 + 10 * mp.sqrt(a):
        upper = mp.gammainc(a, x, mp.inf, regularized=True)
        return 1 - upper, upper
    with mp.extradps(70):
        prefactor = mp.exp(a * mp.log(x) - x - mp.loggamma(a + 1))
        lower = prefactor * sum_positive_series(lambda k: x / (a + k + 1))
        return lower, 1 - lower


def compute_beta_tails(a, b, x, y):
    """Return the regularized incomplete beta function and its complement, where y is 1 - x."""
    if x > y:
        return compute_beta_tails(b, a, y, x)[::-1]

    def compute_lower_tail(a, b, x, y):
        return x**a * y**b / (a * mp.beta(a, b)) * sum_positive_series(make_term_ratio(a, b, x))

    def make_term_ratio(a, b, x):
        return lambda k: (a + b + k) * x / (a + 1 + k)

    # The complement cancels, by at most as many digits as the density's kernel is small.
    lost_digits = (
        -(a * mp.log10(x) + b * mp.log10(y) - mp.log10(mp.beta(a, b))) if x * b > y * a else 0
    )
    if lost_digits > 30 and x > 0.01:
        upper = compute_lower_tail(b, a, y, x)
        return 1 - upper, upper
    with mp.extradps(20 + max(int(lost_digits), 0)):
        lower = compute_lower_tail(a, b, x, 1 - x)
        return lower, 1 - lower
