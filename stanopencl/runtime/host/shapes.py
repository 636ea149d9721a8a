"""Functions that build, slice and reshape containers. A result may be a view."""

from typing import Any

import numpy as np

from stanopencl.runtime.host import rules
from stanopencl.runtime.host.errors import check_elements
from stanopencl.runtime.host.indexing import IndexRange, read_indexed, to_numpy_index
from stanopencl.runtime.host.rules import Array
from stanopencl.runtime.host.text import format_shape


def _check_shape(function: str, *sizes: int) -> tuple[int, ...]:
    for size in sizes:
        rules.check_nonnegative(function, "size", size)
    return sizes


def _make_slice(function: str, start: int, count: int, size: int) -> slice:
    _check_shape(function, count)
    to_numpy_index(function, start, size)
    return to_numpy_index(function, IndexRange(start, start + count - 1), size)


def dims(x: Any, array_rank: int) -> Array:
    """Return the shape of `x`, cut after the first empty one of its `array_rank` array axes."""
    shape = np.shape(x)
    if 0 in shape[:array_rank]:
        shape = shape[: shape.index(0) + 1]
    return np.array(shape, np.int64)


def head(x: Array, n: int) -> Array:
    return x[_make_slice("head", 1, n, len(x))] if n else x[:0]


def tail(x: Array, n: int) -> Array:
    if n:
        to_numpy_index("tail", n, len(x))
    return x[len(x) - n :]


def segment(x: Array, i: int, n: int) -> Array:
    check_elements("segment", "start", i, 0 < i <= len(x), f"between 1 and {len(x)}")
    check_elements(
        "segment", "size", n, 0 <= n <= len(x) - i + 1, f"between 0 and {len(x) - i + 1}"
    )
    return x[i - 1 : i - 1 + n]


def block(m: Array, i: int, j: int, rows: int, columns: int) -> Array:
    to_numpy_index("block", i + rows - 1, m.shape[0])
    to_numpy_index("block", j + columns - 1, m.shape[1])
    return m[
        _make_slice("block", i, rows, m.shape[0]), _make_slice("block", j, columns, m.shape[1])
    ]


def sub_col(m: Array, i: int, j: int, n: int) -> Array:
    return m[_make_slice("sub_col", i, n, m.shape[0]), to_numpy_index("sub_col", j, m.shape[1])]


def sub_row(m: Array, i: int, j: int, n: int) -> Array:
    return m[to_numpy_index("sub_row", i, m.shape[0]), _make_slice("sub_row", j, n, m.shape[1])]


def row(m: Array, i: int) -> Array:
    return read_indexed(m, "row", i)


def col(m: Array, j: int) -> Array:
    return read_indexed(m.T, "col", j)


def diagonal(m: Array) -> Array:
    return m.diagonal()


def diag_matrix(v: Array) -> Array:
    return np.diag(v)


def reverse(x: Array) -> Array:
    return x[::-1]


def append_row(a: Any, b: Any) -> Array:
    a, b = np.atleast_2d(a, b)
    rules.check_same_size("append_row", "columns above", a.shape[1], "columns below", b.shape[1])
    return np.concatenate((a, b))


def append_col(a: Any, b: Any) -> Array:
    a, b = np.atleast_2d(a, b)
    rules.check_same_size("append_col", "rows on the left", len(a), "rows on the right", len(b))
    return np.concatenate((a, b), axis=1)


def append_array(a: Array, b: Array) -> Array:
    if not (len(a) and len(b)):
        return (a if len(a) else b).astype(np.result_type(a, b))
    rules.check_same_shape("append_array", a.shape[1:], b.shape[1:])
    return np.concatenate((a, b))


def rep_array(x: Any, *sizes: int) -> Array:
    return np.full(_check_shape("rep_array", *sizes) + np.shape(x), x)


def rep_vector(x: Any, n: int) -> Array:
    return np.full(_check_shape("rep_vector", n), x)


def rep_row_vector(x: Any, n: int) -> Array:
    return np.full(_check_shape("rep_row_vector", n), x)


def rep_matrix(x: Any, rows: int, columns: int) -> Array:
    """Tile the scalar, column or row `x`."""
    return np.tile(x, _check_shape("rep_matrix", rows, columns))


def to_vector(x: Array) -> Array:
    return x.astype(np.result_type(x, float), copy=False).ravel("F")


to_row_vector = to_vector


def to_array_2d(m: Array) -> Array:
    return m


def to_matrix(x: Array, rows: int | None = None, columns: int = 0, column_major: int = 1) -> Array:
    if rows is None:
        return x.astype(np.result_type(x, float), copy=False)
    shape = _check_shape("to_matrix", rows, columns)
    rules.check_same_size(
        "to_matrix", "the size given", x.size, format_shape(shape), rows * columns
    )
    return to_vector(x).reshape(shape, order="F" if column_major else "C")


def symmetrize_from_lower_tri(m: Array) -> Array:
    rules.check_square("symmetrize_from_lower_tri", m)
    return np.where(np.tri(len(m), dtype=bool), m, m.T.conj())


def identity_matrix(n: int) -> Array:
    return np.eye(_check_shape("identity_matrix", n)[0])


def zeros(function: str, dtype: type, n: int) -> Array:
    return np.zeros(_check_shape(function, n), dtype)


def ones(function: str, dtype: type, n: int) -> Array:
    return np.ones(_check_shape(function, n), dtype)


def one_hot(function: str, dtype: type, n: int, k: int) -> Array:
    rules.check_positive(function, "size", n)
    check_elements(function, "k", k, 1 <= k <= n, f"between 1 and {n}")
    return (np.arange(n) == k - 1).astype(dtype)


def linspaced(function: str, dtype: type, n: int, low: Any, high: Any) -> Array:
    _check_shape(function, n)
    rules.check_finite(function, "low", low)
    rules.check_finite(function, "high", high)
    check_elements(function, "high", high, high >= low, f"at least {low}")
    if n <= 1:
        return np.full(n, high, dtype)
    if dtype is float:
        return np.linspace(low, high, n)
    # Use an integer step if the range has at least `n` values; otherwise repeat each equally.
    span = high - low
    if span + 1 >= n:
        return low + np.arange(n) * (span // (n - 1))
    return low + np.arange(n) // ((n + span) // (span + 1))


def uniform_simplex(n: int) -> Array:
    rules.check_positive("uniform_simplex", "size", n)
    return np.full(n, 1 / n)


def csr_extract(m: Array) -> tuple[Array, Array, Array]:
    stored = m != 0
    starts = np.cumsum(np.concatenate(([1], stored.sum(axis=1))))
    return m[stored], stored.nonzero()[1] + 1, starts


def csr_extract_w(m: Array) -> Array:
    return csr_extract(m)[0]


def csr_extract_v(m: Array) -> Array:
    return csr_extract(m)[1]


def csr_extract_u(m: Array) -> Array:
    return csr_extract(m)[2]


def _get_csr_coordinates(
    function: str, m: int, n: int, w: Array, v: Array, u: Array
) -> tuple[Array, Array]:
    """Validate a CSR matrix, and return the 0-based row and column of each stored value."""
    rules.check_positive(function, "m", m)
    rules.check_positive(function, "n", n)
    rules.check_same_size(function, "m + 1", m + 1, "size of u", len(u))
    rules.check_same_size(function, "size of w", len(w), "size of v", len(v))
    rules.check_same_size(function, "last of u", u[-1], "size of v + 1", len(v) + 1)
    check_elements(function, "u", u, np.append(u[0] == 1, np.diff(u) >= 0), "nondecreasing from 1")
    return np.repeat(np.arange(m), np.diff(u)), to_numpy_index(function, v, n)


def csr_to_dense_matrix(m: int, n: int, w: Array, v: Array, u: Array) -> Array:
    entries = _get_csr_coordinates("csr_to_dense_matrix", m, n, w, v, u)
    dense = np.zeros((m, n))
    dense[entries] = w
    return dense


def csr_matrix_times_vector(m: int, n: int, w: Array, v: Array, u: Array, b: Array) -> Array:
    rows, columns = _get_csr_coordinates("csr_matrix_times_vector", m, n, w, v, u)
    rules.check_same_size("csr_matrix_times_vector", "n", n, "size of b", len(b))
    return np.bincount(rows, w * b[columns], minlength=m).astype(float, copy=False)
