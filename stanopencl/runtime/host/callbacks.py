"""The intrinsics through which the library's solvers call a user's function, on data alone."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from stanopencl.runtime.host.errors import check_elements
from stanopencl.runtime.host.rules import check_same_size

_RELATIVE_STEP = sys.float_info.epsilon**0.5


@dataclass(frozen=True)
class Closure:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]  # the function's trailing arguments


def evaluate_callback(f: Closure, *leading: Any) -> Any:
    result = f.function(*leading, *f.arguments)
    check_same_size("", "the function's result", np.size(result), "the state", np.size(leading[-1]))
    return result


def differentiate_callback(f: Closure, *arguments: Any) -> Any:
    """Return a forward difference. With no parameters, only Newton iterations use a derivative."""
    *leading, state, direction, _ = arguments
    magnitude = abs(float(np.dot(state, direction))) or 1e-3 * float(np.abs(state).max()) or 1.0
    step = _RELATIVE_STEP * max(magnitude, 1e-6 * float(np.abs(state).max()))
    shifted = evaluate_callback(f, *leading, state + step * direction)
    return (shifted - evaluate_callback(f, *leading, state)) / step


def require_finite_arguments(label: str, f: Closure) -> None:
    for value in _walk_leaves(f.arguments):
        check_elements("", label, value, np.isfinite(value), "finite")


def _walk_leaves(members: tuple[Any, ...]) -> Iterator[Any]:
    for member in members:
        yield from _walk_leaves(member) if isinstance(member, tuple) else (member,)
