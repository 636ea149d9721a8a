"""Stan's exceptions, and their conversion to the package's errors with a source location."""

import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from typing import Any, NoReturn

import numpy as np

from stanopencl.runtime.errors import DataError, FatalError, InternalError, Rejection
from stanopencl.runtime.host.text import format_subscript, format_value

_MAX_CALL_DEPTH = 20_000
_recursion_limit_lock = threading.RLock()


class StanException(Exception):
    """An exception that Stan would throw. Callers add the function name and the element index."""

    def __init__(self, function: str, text: str, *, fatal: bool = False) -> None:
        super().__init__(function, text)
        self.function = function
        self.text = text
        self.fatal = fatal

    def format_detail(self) -> str:
        return self.text

    def __str__(self) -> str:
        text = self.format_detail()
        if not self.function:
            return text
        return f"{self.function}: {'argument' if has_empty_label(text) else ''}{text}"


def has_empty_label(text: str) -> bool:
    """Return whether `text` starts with an empty label, to be filled with a variable name."""
    return text.startswith((" ", "["))


# The errors that evaluating a valid Stan expression can raise.
EVALUATION_ERRORS = (StanException, RecursionError, OverflowError)


class Violation(StanException):
    """A constraint violation by the element of `argument` at the 0-based `index`."""

    def __init__(
        self, function: str, label: str, argument: Any, text: str, index: tuple[int, ...] = ()
    ) -> None:
        super().__init__(function, text)
        self.label = label
        self.argument = argument
        self.value = argument[index].tolist() if index else argument
        self.index = index

    def format_detail(self) -> str:
        return (
            f"{self.label}{format_subscript(self.index)} is {format_exact(self.value)}{self.text}"
        )


def format_exact(value: Any) -> str:
    """Format `value` with all its digits: six would not show why 1.0000001 exceeds 1."""
    if isinstance(value, float):
        return repr(float(value)).removesuffix(".0")
    return format_value(value)


def find_first_failure(ok: Any) -> tuple[int, ...] | None:
    """Return the 0-based index of the first false element of `ok` (() for a scalar), or None."""
    if ok is True or np.all(ok):
        return None
    return tuple(map(int, np.unravel_index(np.argmin(np.not_equal(ok, 0)), np.shape(ok))))


def check_elements(function: str, label: str, value: Any, ok: Any, requirement: str) -> None:
    """Raise `Violation`, citing `requirement`, unless `ok` holds for each element of `value`."""
    index = find_first_failure(ok)
    if index is not None:
        index = index if np.ndim(value) else ()
        raise Violation(function, label, value, f", but must be {requirement}", index)


def reject(*arguments: Any) -> NoReturn:
    raise StanException("", "".join(map(format_value, arguments)))


def fatal_error(*arguments: Any) -> NoReturn:
    raise StanException("", "".join(map(format_value, arguments)), fatal=True)


def raise_violation(label: str, value: Any, *arguments: Any) -> NoReturn:
    """Raise the `Violation` for a library function's failed `require` on `value`."""
    raise Violation("", label, value, "".join(map(format_value, arguments)))


def _format_with_location(error: BaseException) -> str:
    """Return the message of `error`, prefixed with the Stan source location in its traceback.

    Generated code keeps the location in a local variable, which is cheaper than a handler.
    """
    location = ""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_name.startswith(("prepare", "generate", "user_")):
            location = frame.f_locals.get("location", location)
    text = str(error)
    if isinstance(error, RecursionError):
        text = f"functions call each other more than {_MAX_CALL_DEPTH} deep"
    elif isinstance(error, OverflowError):
        text = "an integer overflows"
    return f"{location}: {text}" if location else text


def wrap_entry_point(
    function: Callable[[Any, int], dict[str, Any]],
) -> Callable[[Any, int], dict[str, Any]]:
    """Decorate `function` with silent IEEE arithmetic, deep recursion and located errors."""

    @wraps(function)
    def run_function(data: Any, seed: int) -> dict[str, Any]:
        with _recursion_limit_lock, np.errstate(all="ignore"):
            limit = sys.getrecursionlimit()
            sys.setrecursionlimit(max(limit, _MAX_CALL_DEPTH))
            try:
                return function(data, seed)
            except (*EVALUATION_ERRORS, DataError, MemoryError) as error:
                raise DataError(_format_with_location(error)) from None
            finally:
                sys.setrecursionlimit(limit)

    return run_function


@contextmanager
def defer_errors(values: dict[str, Any], key: str) -> Iterator[None]:
    """Store any error in `values[key]`, because the model may never reach the expression."""
    try:
        yield
    except EVALUATION_ERRORS as error:
        is_rejection = isinstance(error, StanException) and not error.fatal
        values[key] = (Rejection if is_rejection else FatalError)(_format_with_location(error))


def require_reachable(*guards: Callable[[], Any]) -> None:
    """Raise unless one of `guards`, the path conditions of a hoisted expression, holds."""
    for guard in guards:
        # The model raises a guard's own error before it reaches the expression.
        with suppress(*EVALUATION_ERRORS):
            if guard():
                return
    raise StanException("", str(InternalError("an unreachable expression was reached")), fatal=True)
