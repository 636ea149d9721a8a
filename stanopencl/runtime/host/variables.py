"""Declaration, assignment, validation and export of whole variables."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stanopencl.runtime.host.errors import (
    StanException,
    Violation,
    check_elements,
    find_first_failure,
    format_exact,
    has_empty_label,
)
from stanopencl.runtime.host.indexing import make_shape_error
from stanopencl.runtime.host.rules import Array, check_same_shape
from stanopencl.runtime.host.text import format_shape, format_subscript

INT_MIN = -(2**31)


def check_sizes(name: str, *shape: int) -> tuple[int, ...]:
    if min(shape) < 0:
        text = f"the declared size is {format_shape(shape)}, but must not be negative"
        raise StanException(name, text, fatal=True)
    return shape


def allocate_array(name: str, fill: Any, *shape: int) -> Array:
    return np.full(check_sizes(name, *shape), fill)


def copy_value(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(copy_value, value))
    return value.copy() if isinstance(value, np.ndarray) else value


def check_assignment(
    name: str, shape: tuple[int, ...], value: Array, *, local: bool = False
) -> Array:
    """Return `value` if it has `shape`. As in Stan, an empty `local` variable accepts any shape."""
    if value.shape == shape:
        return value
    if 0 in shape and local:
        return value
    if 0 in shape and not value.size:
        return value.reshape(shape)
    raise make_shape_error(name, shape, value.shape)


def replace_member(name: str, old: Any, path: tuple[int, ...], value: Any) -> Any:
    """Return the tuple `old` with the member at `path` (all of it, if empty) set to `value`."""
    if path:
        k = path[0]
        return (*old[:k], replace_member(name, old[k], path[1:], value), *old[k + 1 :])
    if isinstance(old, tuple):
        return tuple(replace_member(name, a, (), b) for a, b in zip(old, value, strict=True))
    return check_assignment(name, old.shape, value) if isinstance(old, np.ndarray) else value


def stack_elements(*elements: Any) -> Any:
    """Build an array or matrix literal from `elements` that are containers or tuples."""
    if isinstance(elements[0], tuple):
        return tuple(stack_elements(*members) for members in zip(*elements, strict=True))
    check_same_shape("array or matrix expression", *map(np.shape, elements))
    return np.array(elements)


def check_bounds(name: str, value: Any, lower: Any = None, upper: Any = None) -> None:
    """Check `value` against bounds that are scalars or match its shape or its trailing axes."""
    sides = ((lower, np.greater_equal, "at least"), (upper, np.less_equal, "at most"))
    for bound, compare, relation in sides:
        if bound is None:
            continue
        shape = np.shape(value)
        check_same_shape(
            f"{name} and its bound", shape[len(shape) - np.ndim(bound) :], np.shape(bound)
        )
        index = find_first_failure(compare(value, bound))
        if index is not None:
            limit = format_exact(np.broadcast_to(bound, shape)[index].item())
            raise Violation("", name, value, f", but must be {relation} {limit}", index)


def validate_elements(name: str, validator: Callable[[Array], None], x: Array, rank: int) -> None:
    """Apply the `validator` of a constrained type to each element of rank `rank` in `x`."""
    index: Sequence[int] = ()
    try:
        for index in np.ndindex(x.shape[: x.ndim - rank]):
            validator(x[index])
    except StanException as error:
        text = error.format_detail()
        separator = "" if has_empty_label(text) else ": "
        raise StanException("", f"{name}{format_subscript(index)}{separator}{text}") from None


def export_value(values: dict[str, Any], name: str, value: Any) -> None:
    """Store `value` in `values` under `name`, flattening a tuple into its leaves."""
    if isinstance(value, tuple):
        for k, member in enumerate(value, 1):
            export_value(values, f"{name}.{k}", member)
        return
    if isinstance(value, int) or (isinstance(value, np.ndarray) and value.dtype.kind == "i"):
        check_elements("", name, value, (value >= INT_MIN) & (value < -INT_MIN), "a 32-bit integer")
    values[name] = value


def restore_value(values: dict[str, Any], name: str) -> Any:
    """Return the variable `name` that `export_value` stored in `values`."""
    if name in values:
        return values[name]
    members = {
        key[len(name) + 1 :].partition(".")[0] for key in values if key.startswith(name + ".")
    }
    return tuple(restore_value(values, f"{name}.{k + 1}") for k in range(len(members)))
