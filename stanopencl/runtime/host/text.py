"""Formatting of values as Stan prints them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

# A type's array dimensions and, for a tuple, the same for each member.
TupleLayout = tuple[int, tuple["TupleLayout", ...]]


def format_value(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return format_value(value.tolist())
    if isinstance(value, list):
        return f"[{','.join(map(format_value, value))}]"
    if isinstance(value, tuple):
        return f"({','.join(map(format_value, value))})"
    if isinstance(value, complex):
        return format_value((value.real, value.imag))
    return f"{value:g}" if isinstance(value, float) else str(value)


def print_values(*arguments: Any) -> None:
    print("".join(map(format_value, arguments)), flush=True)


def convert_to_records(value: Any, layout: TupleLayout) -> Any:
    """Convert each tuple of arrays in `value` to the list of tuples that `layout` declares."""
    dims, members = layout
    if not members:
        return value
    if not dims:
        return tuple(map(convert_to_records, value, members))
    return [convert_to_records(row, (dims - 1, members)) for row in _split_rows(value)]


def _split_rows(value: Any) -> list[Any]:
    return list(zip(*map(_split_rows, value), strict=True) if isinstance(value, tuple) else value)


def format_subscript(index: Sequence[int]) -> str:
    """Format the 0-based `index` as a Stan subscript, such as "[1, 2]"."""
    return f"[{', '.join(str(i + 1) for i in index)}]" if len(index) else ""


def format_shape(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape))
