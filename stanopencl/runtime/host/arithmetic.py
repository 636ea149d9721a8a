"""The operators whose Stan semantics differ from Python's or NumPy's."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from stanopencl.runtime.host.errors import Violation
from stanopencl.runtime.host.rules import Array, check_multiplicable, check_same_shape


def add(a: Array, b: Array) -> Array:
    check_same_shape("add", a.shape, b.shape)
    return a + b


def subtract(a: Array, b: Array) -> Array:
    check_same_shape("subtract", a.shape, b.shape)
    return a - b


def elt_multiply(a: Array, b: Array) -> Array:
    check_same_shape("elt_multiply", a.shape, b.shape)
    return a * b


def elt_divide(a: Array, b: Array) -> Array:
    check_same_shape("elt_divide", a.shape, b.shape)
    return a / b


def multiply(a: Array, b: Array) -> Any:
    if a.shape[-1] != len(b):
        check_multiplicable("multiply", a, b)
    return a @ b


def fma(a: Any, b: Any, c: Any) -> Any:
    """Return `a * b + c`. As in Stan, scalars are rounded once and containers twice."""
    result = a * b + c
    if np.ndim(result) or not math.isfinite(result):
        return result
    return float(Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c)))


def divide(a: Any, b: Any) -> Any:
    """Divide real or complex scalars, with IEEE semantics if `b` is 0."""
    return a / b if b else np.divide(a, b).item()


def divide_ints(a: int, b: int) -> int:
    if not b:
        raise Violation("divide", "denominator", b, ", but must not be 0")
    return a // b if (a < 0) == (b < 0) else -(-a // b)


def modulus(a: int, b: int) -> int:
    if not b:
        raise Violation("modulus", "divisor", b, ", but must not be 0")
    return a % abs(b) if a >= 0 else -(-a % abs(b))


def remainder(a: Any, b: Any) -> Any:
    """Return `a % b` elementwise as the device does: with the sign of `a`, and 0 if `b` is 0."""
    return np.fmod(a, np.where(b == 0, 1, b))


def quotient(a: Any, b: Any) -> Any:
    """Return `a / b` elementwise as the device does: truncated, and 0 if `b` is 0."""
    return (a - remainder(a, b)) // np.where(b == 0, 1, b) * (b != 0)
