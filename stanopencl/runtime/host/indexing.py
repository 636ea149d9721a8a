"""Bounds-checked reads and writes with Stan's 1-based indices."""

from typing import Any, NamedTuple

import numpy as np

from stanopencl.runtime.host.errors import StanException
from stanopencl.runtime.host.rules import Array
from stanopencl.runtime.host.text import format_shape


class IndexRange(NamedTuple):
    """The inclusive range `lower:upper`.

    An open range may start past the end of an array, but not of a vector, which sets `check_lower`.
    """

    lower: int = 1
    upper: int | None = None
    check_lower: bool = False


Index = int | IndexRange | Array


def _make_range_error(name: str, i: int, size: int) -> StanException:
    requirement = f"must be between 1 and {size}" if size else "the size is 0"
    return StanException(name, f"index {i} is out of range: {requirement}", fatal=True)


def make_shape_error(name: str, left: tuple[int, ...], right: tuple[int, ...]) -> StanException:
    left_size, right_size = format_shape(left), format_shape(right)
    text = f"the left side of the assignment has size {left_size}, the right {right_size}"
    return StanException(name, text, fatal=True)


def get_element(x: Array, name: str, i: int) -> Any:
    if 0 < i <= len(x):
        return x.item(i - 1)
    raise _make_range_error(name, i, len(x))


def get_element_2d(x: Array, name: str, i: int, j: int) -> Any:
    rows, columns = x.shape
    if 0 < i <= rows and 0 < j <= columns:
        return x.item(i - 1, j - 1)
    return read_indexed(x, name, i, j)


def set_element(x: Array, name: str, i: int, value: Any) -> None:
    if not 0 < i <= len(x):
        raise _make_range_error(name, i, len(x))
    x[i - 1] = value


def set_element_2d(x: Array, name: str, i: int, j: int, value: Any) -> None:
    rows, columns = x.shape
    if 0 < i <= rows and 0 < j <= columns:
        x[i - 1, j - 1] = value
    else:
        write_indexed(x, name, i, j, value=value)


def get_length(x: Any) -> int:
    return get_length(x[0]) if isinstance(x, tuple) else len(x)


def to_numpy_index(name: str, i: Index, size: int) -> Any:
    """Check the Stan index `i` against `size`, and return the equivalent NumPy index."""
    if isinstance(i, int) and 0 < i <= size:
        return i - 1
    if isinstance(i, IndexRange):
        upper = size if i.upper is None else i.upper
        if upper < i.lower and not i.check_lower:
            return slice(0, 0)
        return slice(to_numpy_index(name, i.lower, size), to_numpy_index(name, upper, size) + 1)
    if isinstance(i, np.ndarray):
        if i.size and (i.min() < 1 or i.max() > size):
            raise _make_range_error(name, i[(i < 1) | (i > size)][0], size)
        return i - 1
    raise _make_range_error(name, i, size)


def _select_view(x: Array, name: str, indices: tuple[Index, ...]) -> tuple[Array, dict[int, Array]]:
    """Return the view of `x` for the single indices and ranges, and the multi-indices by axis."""
    key: list[Any] = []
    gathers = {}
    axis = 0
    for i, size in zip(indices, x.shape, strict=False):
        numpy_index = to_numpy_index(name, i, size)
        if isinstance(numpy_index, np.ndarray):
            gathers[axis], numpy_index = numpy_index, slice(None)
        axis += isinstance(numpy_index, slice)
        key.append(numpy_index)
    return x[(*key, ...)], gathers


def read_indexed(x: Any, name: str, *indices: Index) -> Any:
    """Return `x[indices]`, which may be a view."""
    if isinstance(x, tuple):
        return tuple(read_indexed(member, name, *indices) for member in x)
    if len(indices) == 1:
        view = x[to_numpy_index(name, indices[0], len(x))]
    else:
        view, gathers = _select_view(x, name, indices)
        for axis, gather_indices in gathers.items():
            view = view.take(gather_indices, axis)
    return view if view.ndim else view.item()


def write_indexed(x: Any, name: str, *indices: Index, value: Any) -> None:
    """Assign `value`, which may overlap `x`, to `x[indices]` in place."""
    if isinstance(x, tuple):
        for member, member_value in zip(x, value, strict=True):
            write_indexed(member, name, *indices, value=member_value)
        return
    value_shape: tuple[int, ...] = getattr(value, "shape", ())
    if len(indices) == 1 and isinstance(indices[0], int) and value_shape == x.shape[1:]:
        set_element(x, name, indices[0], value)
        return
    view, gathers = _select_view(x, name, indices)
    shape = tuple(len(gathers[k]) if k in gathers else n for k, n in enumerate(view.shape))
    if value_shape != shape:
        if value_shape[0] == shape[0] == 0:
            return
        raise make_shape_error(name, shape, value_shape)
    if not gathers:
        view[...] = value
        return
    axes = [gathers.get(k, np.arange(view.shape[k])) for k in range(max(gathers) + 1)]
    view[np.ix_(*axes)] = value.copy() if np.may_share_memory(view, value) else value
