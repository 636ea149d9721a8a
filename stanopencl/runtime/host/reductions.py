"""Reductions, summary statistics and sorting."""

from typing import Any

import numpy as np

from stanopencl.runtime.host import rules
from stanopencl.runtime.host.indexing import get_element
from stanopencl.runtime.host.rules import Array


def sum(x: Array) -> Any:
    return x.sum()


def prod(x: Array) -> Any:
    return x.prod()


def min(x: Array) -> Any:
    if x.dtype.kind == "i":
        rules.check_nonempty("min", x)
    return x.min() if x.size else np.inf


def max(x: Array) -> Any:
    if x.dtype.kind == "i":
        rules.check_nonempty("max", x)
    return x.max() if x.size else -np.inf


def mean(x: Array) -> Any:
    rules.check_nonempty("mean", x)
    return x.mean()


def variance(x: Array) -> Any:
    rules.check_nonempty("variance", x)
    return x.var(ddof=1) if x.size > 1 else 0.0


def sd(x: Array) -> Any:
    rules.check_nonempty("sd", x)
    return np.sqrt(variance(x))


def log_sum_exp(x: Array) -> Any:
    maximum = x.max() if x.size else -np.inf
    return maximum + np.log(np.exp(x - maximum).sum()) if np.isfinite(maximum) else maximum


def softmax(x: Array) -> Array:
    weights = np.exp(x - max(x))
    return weights / weights.sum()


def log_softmax(x: Array) -> Array:
    rules.check_nonempty("log_softmax", x)
    return x - log_sum_exp(x)


def cumulative_sum(x: Array) -> Array:
    return x.cumsum()


def norm1(x: Array) -> Any:
    return abs(x).sum()


def norm2(x: Array) -> Any:
    return np.sqrt(x @ x)


def dot_product(a: Array, b: Array) -> Any:
    rules.check_same_shape("dot_product", a.shape, b.shape)
    return np.vdot(a, b)  # Stan conjugates a complex first argument


def dot_self(x: Array) -> Any:
    return np.vdot(x, x)


def columns_dot_product(a: Array, b: Array) -> Array:
    rules.check_same_shape("columns_dot_product", a.shape, b.shape)
    return np.einsum("ij,ij->j", a, b)


def rows_dot_product(a: Array, b: Array) -> Array:
    rules.check_same_shape("rows_dot_product", a.shape, b.shape)
    return np.einsum("ij,ij->i", a, b)


def columns_dot_self(m: Array) -> Array:
    return columns_dot_product(m.conj(), m)


def rows_dot_self(m: Array) -> Array:
    return rows_dot_product(m.conj(), m)


def squared_distance(a: Array, b: Array) -> Any:
    rules.check_same_shape("squared_distance", a.shape, b.shape)
    return dot_self(a - b)


def distance(a: Array, b: Array) -> Any:
    rules.check_same_shape("distance", a.shape, b.shape)
    return norm2(a - b)


def sort_asc(x: Array) -> Array:
    rules.check_not_nan("sort_asc", "argument", x)
    return np.sort(x)


def sort_desc(x: Array) -> Array:
    rules.check_not_nan("sort_desc", "argument", x)
    return np.sort(x)[::-1]


def sort_indices_asc(x: Array) -> Array:
    """Return the 1-based indices of a stable sort. Stan leaves the order of ties unspecified."""
    return x.argsort(kind="stable") + 1


def sort_indices_desc(x: Array) -> Array:
    return sort_indices_asc(-x)


def rank(x: Array, i: int) -> Any:
    return np.count_nonzero(x < get_element(x, "rank", i))


def quantile(x: Array, p: Any) -> Any:
    rules.check_probability("quantile", "p", p)
    if not x.size:
        return np.empty(0) if np.ndim(p) else 0.0
    rules.check_not_nan("quantile", "sample", x)
    ordered, position = np.sort(x), (x.size - 1) * np.asarray(p, float)
    below, above = np.floor(position).astype(int), np.ceil(position).astype(int)
    weight = position - below
    interpolated = (1 - weight) * ordered[below] + weight * ordered[above]
    return np.where(below == above, ordered[below], interpolated)
