"""NumPy implementations of the functions in templates/special that SciPy does not provide."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import integrate, special

Reals = NDArray[np.float64]


def round_away(x: Reals) -> Reals:
    """Round `x` with ties away from zero. NumPy rounds ties to even."""
    truncated = np.trunc(x)
    return truncated + np.copysign(np.abs(x - truncated) >= 0.5, x)


def log1m_exp(x: Reals) -> Reals:
    return np.where(x > -np.log(2), np.log(-np.expm1(x)), np.log1p(-np.exp(x)))[()]


def lgamma(x: Reals) -> Reals:
    return np.where(np.isinf(x), np.inf, special.gammaln(x))[()]


def _replace_poles(x: Reals, pole_value: float, otherwise: ArrayLike) -> Reals:
    return np.where((x <= 0) & (x == np.floor(x)), pole_value, otherwise)[()]


def digamma(x: Reals) -> Reals:
    return _replace_poles(x, np.nan, special.digamma(x))


def trigamma(x: Reals) -> Reals:
    return _replace_poles(x, np.inf, special.zeta(2, x))


def lgamma_from(x: Reals, n: Reals) -> Reals:
    def compute_stirling_correction(z: Reals) -> Reals:
        r = np.divide(1, z)
        return (1 / 12 - (1 / 360 - r * r / 1260) * r * r) * r

    correction = compute_stirling_correction(x + n) - compute_stirling_correction(x)
    stirling = (x + n - 0.5) * np.log1p(np.divide(n, x)) + n * (np.log(x) - 1) + correction
    large = np.where(x + n < 100, lgamma(x + n) - lgamma(x), stirling)
    return np.where(x < 100, lgamma(x + n), large)[()]


def _compute_log_probability(
    p: Reals, complement: Reals, compute_tail: Callable[[], Reals]
) -> Reals:
    """Return `log(p)`, using `compute_tail()` where `p` underflows.

    `compute_tail()` may be NaN where `p` is exactly 0.
    """
    result = np.where(p < 0.5, np.log(p), np.log1p(-complement))
    if np.any(p < 1e-280):
        result = np.where(p < 1e-280, np.fmax(compute_tail(), -np.inf), result)
    return result[()]


def _integrate_log_tail(log_ratio: Callable[[Reals], Reals], slope: Reals) -> Reals:
    """Return the log of the integral of `exp(log_ratio)` from 0, in its decreasing direction.

    The integrand is nearly exponential with rate `slope`, so Gauss-Laguerre quadrature applies.
    """
    quadrature = zip(*np.polynomial.laguerre.laggauss(12), strict=True)
    return np.log(
        sum(weight * np.exp(u + log_ratio(-u / slope)) for u, weight in quadrature) / np.abs(slope)
    )


def log_gamma_tail(a: Reals, x: Reals, upper: Reals) -> Reals:
    def compute_tail() -> Reals:
        log_prefactor = a * np.log(x) - x - lgamma(a)
        return log_prefactor + _integrate_log_tail(
            lambda step: a * step - x * np.expm1(step), a - x
        )

    p, q = special.gammainc(a, x), special.gammaincc(a, x)
    return _compute_log_probability(np.where(upper, q, p), np.where(upper, p, q), compute_tail)


def log_inc_beta(a: Reals, b: Reals, logit: Reals) -> Reals:
    x, y = special.expit(logit), special.expit(-logit)

    def compute_tail() -> Reals:
        def compute_log_ratio(step: Reals) -> Reals:
            return a * step - (a + b) * np.log1p(x * np.expm1(step))

        log_prefactor = (
            a * special.log_expit(logit) + b * special.log_expit(-logit) - special.betaln(a, b)
        )
        return log_prefactor + _integrate_log_tail(compute_log_ratio, a * y - b * x)

    # Only the smaller of x and y is exact.
    p = np.where(x < y, special.betainc(a, b, x), special.betaincc(b, a, y))
    q = np.where(x < y, special.betaincc(a, b, x), special.betainc(b, a, y))
    return _compute_log_probability(p, q, compute_tail)


def logit_inv_inc_beta(a: Reals, b: Reals, p: Reals) -> Reals:
    return np.log(special.betaincinv(a, b, p)) - np.log(special.betainccinv(b, a, p))


def log_mills(x: Reals) -> Reals:
    return np.log(0.5 * special.erfcx(-np.sqrt(0.5) * x))


def log_bessel_i(v: Reals, x: Reals) -> Reals:
    scaled = special.ive(v, x)
    # Only where `ive` underflows: SciPy's series divides by zero at some other arguments.
    square = np.where((scaled > 0) | (x > 1e8), 0.0, 0.25 * x * x)
    small = special.xlogy(v, 0.5 * x) - lgamma(v + 1) + np.log(special.hyp0f1(v + 1, square))
    huge = x - 0.5 * np.log(2 * np.pi * x) - np.divide(v * v - 0.25, 2 * x)
    finite = np.where(scaled > 0, x + np.log(scaled), np.where(x > 1e8, huge, small))
    return np.select([np.isinf(x), (x == 0) & (v < 0)], [x, np.inf], finite)[()]


def lambert_w(x: Reals, branch: Reals) -> Reals:
    return np.where(x == -np.exp(-1), -1.0, special.lambertw(x, np.int64(branch), 1e-15).real)[()]


def _compute_log_integral(log_f: Callable[[float], float], breakpoints: Sequence[float]) -> float:
    """Return the log of the integral of `exp(log_f)`, monotone between adjacent `breakpoints`."""
    segments = integrate.tanhsinh(log_f, breakpoints[:-1], breakpoints[1:], log=True, minlevel=5)
    return special.logsumexp(segments.integral.real)


@partial(np.vectorize, otypes=[float])
def log_skew_Phi(z: float, alpha: float) -> float:
    if not np.isfinite(z + alpha):
        return np.minimum(z + alpha, 0.0)

    def compute_log_density(t: float) -> float:
        return special.log_ndtr(alpha * t) - 0.5 * (t * t + np.log(0.5 * np.pi))

    if z > 0 and (upper := _compute_log_integral(compute_log_density, [z, np.inf])) < -1:
        return np.log1p(-np.exp(upper))
    return _compute_log_integral(compute_log_density, [-np.inf, 0, z] if z > 0 else [-np.inf, z])


@partial(np.vectorize, otypes=[float])
def log_von_mises_arc(low: float, high: float, kappa: float) -> float:
    breakpoints = np.unique(np.clip(np.pi * (np.floor(low / np.pi) + np.arange(5)), low, high))
    return _compute_log_integral(lambda t: -2 * kappa * np.sin(0.5 * t) ** 2, breakpoints.tolist())


@partial(np.vectorize, otypes=[float, float])
def _sum_series(
    a: float, b: float, c: float, d: float, e: float, z: float, last_term: float
) -> tuple[float, float]:
    """Return the log magnitude and the sign of the sum of a hypergeometric series."""
    for count in (100, 10_000, 2_000_000) if np.isinf(last_term) else (int(last_term),):
        k = np.arange(count)
        numerators = (a + k) * (b + k) * (c + k) * z
        k = k[np.logical_and.accumulate(numerators != 0)]
        ratios = np.append(1.0, numerators[: len(k)] / ((d + k) * (e + k) * (k + 1)))
        logs = np.cumsum(np.log(np.abs(ratios)))
        log_sum, sign = special.logsumexp(logs, b=np.cumprod(np.sign(ratios)), return_sign=True)
        if (
            len(k) < count
            or count == last_term
            or (logs[-1] < log_sum - 39 and count + min(d, e) > 0)
        ):
            return log_sum, sign
    return np.nan, np.nan


def sum_series(*arguments: Reals) -> Reals:
    log_magnitude, sign = _sum_series(*arguments)
    return sign * np.exp(log_magnitude)


def sum_log_series(*arguments: Reals) -> Reals:
    return _sum_series(*arguments)[0][()]
