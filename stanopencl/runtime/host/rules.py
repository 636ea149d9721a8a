"""Argument checks that several functions share."""

from collections.abc import Callable
from math import inf
from typing import Any, NamedTuple

import numpy as np

from stanopencl.runtime.host.errors import StanException, check_elements, find_first_failure
from stanopencl.runtime.host.text import format_shape, format_subscript

Array = np.ndarray
_SYMMETRY_TOLERANCE = 1e-8  # Stan's tolerance


class ElementCheck(NamedTuple):
    """A check that `predicate` holds for each element. `requirement` describes it in errors."""

    requirement: str
    predicate: Callable[[Any], Any]  # applies to a number or an array

    def __call__(self, function: str, label: str, value: Any) -> None:
        ok = self.predicate(value)
        if ok is not True:
            check_elements(function, label, value, ok, self.requirement)


check_not_nan = ElementCheck("not nan", lambda x: x == x)
check_finite = ElementCheck("finite", lambda x: abs(x) < inf)
check_positive = ElementCheck("positive", lambda x: x > 0)
check_nonnegative = ElementCheck("nonnegative", lambda x: x >= 0)
check_positive_finite = ElementCheck("positive finite", lambda x: (x > 0) & (x < inf))
check_probability = ElementCheck("in the interval [0, 1]", lambda x: (x >= 0) & (x <= 1))


def check_same_shape(function: str, *shapes: tuple[int, ...]) -> None:
    for shape in shapes[1:]:
        if shape != shapes[0]:
            text = f"sizes {format_shape(shapes[0])} and {format_shape(shape)} must match"
            raise StanException(function, text, fatal=True)


def check_same_size(
    function: str, label: str, size: int, other_label: str, other_size: int
) -> None:
    if size != other_size:
        text = f"{label} ({size}) and {other_label} ({other_size}) must match"
        raise StanException(function, text, fatal=True)


def check_multiplicable(function: str, a: Array, b: Array) -> None:
    check_same_size(function, "columns on the left", a.shape[-1], "rows on the right", len(b))


def check_nonempty(function: str, x: Array) -> None:
    if not x.size:
        raise StanException(function, "the argument has size 0, but must not be empty", fatal=True)


def check_square(function: str, m: Array) -> None:
    if m.shape[0] != m.shape[1]:
        raise StanException(
            function, f"the matrix is {format_shape(m.shape)}, but must be square", fatal=True
        )


def check_symmetric(function: str, m: Array) -> None:
    check_square(function, m)
    index = find_first_failure((abs(m - m.T) <= _SYMMETRY_TOLERANCE) | np.eye(len(m), dtype=bool))
    if index is not None:
        transposed_index = index[::-1]
        raise StanException(
            function,
            f"the matrix is not symmetric: element {format_subscript(index)} is {m[index]}, "
            f"but element {format_subscript(transposed_index)} is {m[transposed_index]}",
        )


def check_lower_triangular(function: str, m: Array) -> None:
    check_elements(function, "matrix", m, np.triu(m, 1) == 0, "0 above the diagonal")


def factorize_cholesky(function: str, m: Array) -> Array:
    """Return the Cholesky factor of `m`, which must be symmetric and positive definite."""
    check_symmetric(function, m)
    check_not_nan(function, "matrix", m)
    try:
        factor = np.linalg.cholesky(m)
        if np.all(factor.diagonal() > 0):
            return factor
    except np.linalg.LinAlgError:
        pass
    raise StanException(function, "the matrix is not positive definite")
