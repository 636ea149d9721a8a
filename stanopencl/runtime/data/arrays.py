"""Converts array-likes to int64, float64 or complex128, with errors that name the element."""

import numbers
import reprlib
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any, NoReturn

import numpy as np

from stanopencl.runtime.errors import DataError

_INT32 = np.iinfo(np.int32)
NON_FINITE_WORDS = {sign + word for sign in ("", "+", "-") for word in ("nan", "inf", "infinity")}


def format_element(name: str, index: Iterable[int]) -> str:
    """Return Stan's notation for the element of `name` at the zero-based `index`."""
    subscripts = ", ".join(str(i + 1) for i in index)
    if not subscripts:
        return name
    return f"{name[:-1]}, {subscripts}]" if name.endswith("]") else f"{name}[{subscripts}]"


def convert_array(value: Any, name: str, kind: str, rank: int) -> np.ndarray:
    """Return `value` as an array of `kind`, without a copy if it already is one.

    The declared `rank` distinguishes complex numbers written as [real, imaginary] from reals.
    """
    array = _convert_numeric(value, name)
    if kind == "complex":
        return _convert_complex(array, name, rank)
    if array.dtype.kind == "c":
        raise DataError(f"{name} is complex; expected {kind} values")
    if kind == "real":
        return array.astype(np.float64, copy=False)
    if array.dtype.kind == "f":
        # In a narrower type the limits below would themselves be rounded.
        array = array.astype(np.promote_types(array.dtype, np.float64), copy=False)
        _check_elements(array != np.floor(array), array, name, "an int")
    if array.size and (array.min().item() < _INT32.min or array.max().item() > _INT32.max):
        outside = (array < _INT32.min) | (array > _INT32.max)
        _check_elements(
            outside, array, name, f"an int of 32 bits, from {_INT32.min} to {_INT32.max}"
        )
    return array.astype(np.int64, copy=False)


def _check_elements(is_invalid: np.ndarray, array: np.ndarray, name: str, expected: str) -> None:
    if is_invalid.any():
        index = _find_first_index(is_invalid)
        raise DataError(f"{format_element(name, index)} is {array[index]}; expected {expected}")


def _find_first_index(mask: np.ndarray) -> tuple[int, ...]:
    return tuple(int(i) for i in np.unravel_index(np.argmax(mask), mask.shape))


def _convert_complex(array: np.ndarray, name: str, rank: int) -> np.ndarray:
    if array.dtype.kind == "c" or array.size == 0:
        return array.astype(np.complex128, copy=False)
    if array.ndim != rank + 1 or array.shape[-1] != 2:
        raise DataError(
            f"{name} has reals of shape {list(array.shape)}; expected {rank} dimensions of "
            "complex numbers, each of them complex or a pair [real, imaginary]"
        )
    return np.ascontiguousarray(array, np.float64).view(np.complex128)[..., 0]


def _convert_numeric(value: Any, name: str) -> np.ndarray:
    if isinstance(value, DataError):
        raise value
    if isinstance(value, np.ma.MaskedArray) and value.mask.any():
        element = format_element(name, _find_first_index(np.ma.getmaskarray(value)))
        raise DataError(f"{element} is masked; expected a number")
    try:
        array = np.asarray(value)
    except ValueError as error:
        _raise_ragged_error(value, name, error)
    if array.dtype.kind in "biufc":
        return array
    if array.dtype.kind not in "OUST":
        raise DataError(f"{name} has dtype {array.dtype}; expected numbers")
    # If the input has a string such as "NaN", NumPy converts its numbers to strings too.
    array = np.asarray(value, dtype=object)
    if array.ndim and array.size and _get_length(array.flat[0]) is not None:
        return _convert_numeric(array.tolist(), name)
    items = [_convert_number(item) for item in array.flat]
    if None in items:
        index = _find_first_index(np.array([item is None for item in items]).reshape(array.shape))
        actual = "null" if array[index] is None else reprlib.repr(array[index])
        raise DataError(f"{format_element(name, index)} is {actual}; expected a number")
    return np.array(items).reshape(array.shape)


def _convert_number(item: Any) -> float | complex | None:
    if isinstance(item, str):
        return float(item) if item.lower() in NON_FINITE_WORDS else None
    if isinstance(item, numbers.Real | Decimal | np.bool_):
        try:
            return float(item)
        except OverflowError:
            return None
    return complex(item) if isinstance(item, numbers.Complex) else None


def _get_length(value: Any) -> int | None:
    sized = np.iterable(value) and hasattr(value, "__len__")
    return len(value) if sized and not isinstance(value, str | bytes | Mapping) else None


def _raise_ragged_error(value: Any, name: str, error: ValueError) -> NoReturn:
    def describe_item(item: Any) -> str:
        if _get_length(item) is not None:
            return f"has length {len(item)}"
        return "is null" if item is None else f"is {reprlib.repr(item)}"

    level: list[tuple[tuple[int, ...], Any]] = [((), value)]
    # NumPy's maximum rank bounds the loop, because a list may contain itself.
    for _ in range(64):
        if not level:
            break
        first_index, first = level[0]
        length = _get_length(first)
        for index, item in level:
            if _get_length(item) != length:
                raise DataError(
                    f"{format_element(name, index)} {describe_item(item)} but "
                    f"{format_element(name, first_index)} {describe_item(first)}; "
                    "expected a rectangular array"
                )
        if length is None:
            break
        level = [((*index, i), item) for index, row in level for i, item in enumerate(row)]
    raise DataError(f"{name} is not an array of numbers: {error}")
