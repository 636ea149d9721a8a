"""Looks up the primitive or Stan definition of a function. Definitions are parsed on demand."""

import re
from functools import cache
from importlib.resources import files

from stanopencl.frontend import tree
from stanopencl.frontend.checker import check_library_function
from stanopencl.frontend.parser import parse_functions
from stanopencl.frontend.types import INT, MATRIX, REAL, VECTOR, VOID, Type
from stanopencl.ir.expressions import apply_operator
from stanopencl.library.arithmetic import ARITHMETIC
from stanopencl.library.special import SPECIAL

PRIMITIVES = {primitive.name: primitive for primitive in (*ARITHMETIC, *SPECIAL)}

_INTRINSIC_RESULT_TYPES = {
    **dict.fromkeys(("keep", "is_container", "is_tall", "has_origin", "has_derivative"), INT),
    **dict.fromkeys(("raw_cholesky", "raw_lower_inverse", "lower_product", "lower_part"), MATRIX),
    **dict.fromkeys(("with_origin", "origin"), MATRIX),
    "get_parameters": VECTOR,
    "require_finite_arguments": VOID,
    "raw_uniform": REAL,
    "raw_inverse": Type("tuple", members=(MATRIX, VECTOR)),
}

# A definition starts in the first column and ends at the next closing brace in that column.
_DEFINITION = re.compile(r"^(?:tuple\(.*?\)|[a-z][^(\n]*) (\w+)\(.*?^}", re.MULTILINE | re.DOTALL)
# Marks the next definition as the large-matrix implementation of the function that it names.
_LARGE_MATRIX_ANNOTATION = re.compile(
    r"^// @large_matrix_implementation_of (\w+)\n(?:tuple\(.*?\)|[a-z][^(\n]*) (\w+)\(",
    re.MULTILINE,
)


@cache
def _read_sources() -> dict[str, str]:
    """Map the name of each library file to its text, in name order."""
    paths = sorted(files(__package__).joinpath("stan").iterdir(), key=lambda path: path.name)
    return {path.name: path.read_text(encoding="utf-8") for path in paths}


@cache
def _index_definitions() -> dict[str, list[tuple[str, int, str]]]:
    """Map each function name to the file name, line offset and source text of its overloads."""
    definitions: dict[str, list[tuple[str, int, str]]] = {}
    for file_name, text in _read_sources().items():
        line, offset = 0, 0
        for match in _DEFINITION.finditer(text):
            line, offset = line + text.count("\n", offset, match.start()), match.start()
            definitions.setdefault(match[1], []).append((file_name, line, match[0]))
    return definitions


@cache
def get_large_matrix_implementations() -> dict[str, str]:
    """Map a function's name to the name of the function that replaces it for large matrices."""
    return {
        match[1]: match[2]
        for text in _read_sources().values()
        for match in _LARGE_MATRIX_ANNOTATION.finditer(text)
    }


def get_library_names() -> list[str]:
    """Return the sorted names of the functions that are implemented in Stan."""
    return sorted(_index_definitions())


@cache
def get_library_overloads(name: str) -> tuple[tree.Function, ...]:
    """Return the parsed, untyped overloads of the function `name`."""
    return tuple(
        parse_functions("\n" * line + text, file)[0]
        for file, line, text in _index_definitions().get(name, ())
    )


@cache
def _check_definition(function: tree.Function) -> tree.Function:
    return check_library_function(function, _get_internal_result_type)


def _get_conversion_cost(actual: Type, expected: Type) -> int | None:
    """Return the cost of passing the type `actual` as `expected`, or None if that is invalid."""
    if actual == expected:
        return 0
    if actual.rank != expected.rank or actual.members or actual.is_complex:
        return None
    if (expected.kind == "int" and actual.kind != "int") or actual.kind in ("string", "function"):
        return None
    return 1 + (actual.dims != expected.dims) + 3 * (actual.kind == "int")


def _find_best_overload(name: str, types: tuple[Type, ...]) -> tree.Function | None:
    best, minimum_cost = None, 0
    for function in get_library_overloads(name):
        if len(function.arguments) == len(types):
            costs = [
                _get_conversion_cost(t, a.type)
                for t, a in zip(types, function.arguments, strict=True)
            ]
            total_cost = sum(cost or 0 for cost in costs)
            if None not in costs and (best is None or total_cost < minimum_cost):
                best, minimum_cost = function, total_cost
    return best


def find_library_function(name: str, types: tuple[Type, ...]) -> tree.Function | None:
    """Return the typed overload of `name` that matches `types` with the cheapest conversions."""
    function = _find_best_overload(name, types)
    return function and _check_definition(function)


def _get_internal_result_type(name: str, types: tuple[Type, ...]) -> Type | None:
    """Return the result type of a call that only library code can make, or None if invalid."""
    if name == "require" or (name.startswith("check_") and get_library_overloads(f"is_{name[6:]}")):
        return VOID
    if name in _INTRINSIC_RESULT_TYPES:
        return _INTRINSIC_RESULT_TYPES[name]
    if name == "without_derivative":
        return types[0]
    if name in ("evaluate_callback", "differentiate_callback"):
        return types[-1 if name == "evaluate_callback" else -3]
    if function := _find_best_overload(name, types):
        return function.result
    if name in PRIMITIVES and len(types) == PRIMITIVES[name].arity:
        if container := next((t for t in types if t.rank), None):
            return container
        sample = apply_operator(name, *(0 if t == INT else 0.0 for t in types))
        return INT if sample.kind == "int" else REAL
    return None
