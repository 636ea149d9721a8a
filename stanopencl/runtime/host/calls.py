"""Scalar and vectorized calls of library functions, and Stan's higher-order functions."""

import math
from collections.abc import Callable, Iterable
from itertools import repeat
from typing import Any

import numpy as np

from stanopencl.runtime.host.errors import StanException, Violation, check_elements
from stanopencl.runtime.host.indexing import get_length
from stanopencl.runtime.host.rules import Array, check_positive, check_same_shape, check_same_size

Function = Callable[..., Any]

# Up to this element count, a Python loop is faster than NumPy's per-operation overhead.
_MAX_SCALAR_LOOP_SIZE = 8


def call_function(name: str, function: Function, *arguments: Any) -> Any:
    """Call `function`, and prefix any error message with `name`, the name in the user's code."""
    try:
        return function(*arguments)
    except StanException as error:
        error.function = name
        raise


def apply_elementwise(name: str, function: Function, *arguments: Any) -> Any:
    check_same_shape(name, *(a.shape for a in arguments if isinstance(a, np.ndarray)))
    return function(*arguments)


def check_argument(label: str, value: Any, ok: Any, requirement: str) -> None:
    check_elements("", label, value, ok, requirement)


def check_masked(mask: Any, ok: Any) -> None:
    """Raise if `ok` is false where `mask` is true. The scalar rerun then produces the message."""
    if np.any(np.logical_and(mask, np.logical_not(ok))):
        raise StanException("", "a check failed")


def map_function(
    name: str,
    function: Function,
    arguments: tuple[Any, ...],
    axes: tuple[int, ...],
    dtype: type,
    *,
    rank: int = 0,
    vectorized: Function | None = None,
) -> Array:
    """Map `function` over the leading `axes[i]` axes of each `arguments[i]`.

    Each result has `rank` axes. `vectorized`, if given, computes all results in one call.
    """
    shapes = [a.shape[:n] for a, n in zip(arguments, axes, strict=True) if n]
    check_same_shape(name, *shapes)
    shape = shapes[0]
    count = math.prod(shape)
    if not count:
        return np.empty(shape + (0,) * rank, dtype)
    if vectorized and count > _MAX_SCALAR_LOOP_SIZE:
        try:
            vectorized_result: Array = np.asarray(vectorized(True, *arguments), dtype)
            return (
                vectorized_result
                if vectorized_result.shape == shape
                else np.full(shape, vectorized_result)
            )
        except StanException:
            pass
    columns = [_iterate_elements(a, n, count) for a, n in zip(arguments, axes, strict=True)]
    results: list[Any] = []
    for elements in zip(*columns, strict=True):
        try:
            results.append(function(*elements))
        except StanException as error:
            error.function = name
            if isinstance(error, Violation):
                mapped_ranks = [
                    n for a, n in zip(elements, axes, strict=True) if a is error.argument
                ]
                if mapped_ranks and all(mapped_ranks):
                    error.index = (*map(int, np.unravel_index(len(results), shape)), *error.index)
            raise
    result: Array = np.array(results, dtype)
    return result.reshape(shape + result.shape[1:])


def _iterate_elements(argument: Any, axis_count: int, count: int) -> Iterable[Any]:
    if not axis_count:
        return repeat(argument, count)
    flat = argument.reshape(count, *argument.shape[axis_count:])
    return flat.tolist() if flat.ndim == 1 else flat


def reduce_sum(function: Function, x: Any, grainsize: int, *shared: Any) -> float:
    check_positive("reduce_sum", "grainsize", grainsize)
    return function(x, 1, get_length(x), *shared) if get_length(x) else 0.0


def map_rect(function: Function, shared: Array, jobs: Array, reals: Array, ints: Array) -> Array:
    check_same_size("map_rect", "job parameters", len(jobs), "real data", len(reals))
    check_same_size("map_rect", "job parameters", len(jobs), "int data", len(ints))
    results = [function(shared, *job) for job in zip(jobs, reals, ints, strict=True)]
    return np.concatenate([np.empty(0), *results])
