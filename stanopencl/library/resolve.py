"""Resolves a call to a library definition or a primitive, and finds its vectorized arguments."""

from dataclasses import dataclass
from functools import cache
from typing import Literal

from stanopencl.frontend import higher_order, signatures, tree
from stanopencl.frontend.types import FUNCTION, INT, REAL, Type
from stanopencl.library.catalogue import PRIMITIVES, find_library_function, get_library_overloads
from stanopencl.library.primitive import Primitive

_SUMMED_SUFFIXES = ("_lpdf", "_lpmf", "_lcdf", "_lccdf", "cdf_unnorm")
_RETURNS_EARLY_WHEN_EMPTY = (
    *("bernoulli_logit", "beta", "pareto", "yule_simon"),
    *("cauchy_lpdf", "double_exponential_lpdf", "skew_double_exponential_lpdf"),
)


@dataclass(frozen=True)
class Resolution:
    """The implementation of a call. Exactly one of `function` and `primitive` is set."""

    function: tree.Function | None
    primitive: Primitive | None
    # The number of vectorized leading axes of each argument. All nonzero entries are equal.
    mapped_axes: tuple[int, ...]
    reduction: Literal["map", "sum", "product"]


def checks_scalars_when_empty(name: str) -> bool:
    """Return whether Stan's `name` checks its scalar arguments even if a container is empty."""
    return not name.startswith(_RETURNS_EARLY_WHEN_EMPTY)


@cache
def resolve_library_call(name: str, types: tuple[Type, ...]) -> Resolution | None:
    """Resolve a call to `name` with the argument `types`, or return None if it is unsupported.

    `NAME_constrain` resolves to the definition of `NAME_jacobian`; the caller drops the Jacobian.
    """
    if any(t.is_complex for t in types):
        return None
    if name == "multiply" and all(t.rank for t in types):
        return None
    if name.endswith("_constrain"):
        name = name.removesuffix("_constrain") + "_jacobian"
    combine: Literal["map", "sum", "product"] = (
        "sum" if name.endswith(_SUMMED_SUFFIXES) else "product" if name.endswith("_cdf") else "map"
    )
    candidates = {
        _count_mapped_axes(name, types, function) for function in get_library_overloads(name)
    }
    for mapped in sorted(filter(None, candidates), key=lambda m: (sum(m), m)):
        function = find_library_function(name, tuple(map(_get_element_type, types, mapped)))
        if function and (combine != "map" or _preserves_rank(name, types, mapped, function.result)):
            return Resolution(function, None, mapped, combine)
    if not types and (function := find_library_function(name, ())):
        return Resolution(function, None, (), combine)
    primitive, ranks = PRIMITIVES.get(name), tuple(t.rank for t in types)
    if primitive is None or primitive.arity != len(types) or not _has_uniform_depth(ranks):
        return None
    if combine == "map" and not _preserves_rank(name, types, ranks, REAL):
        return None
    return Resolution(None, primitive, ranks, combine)


def resolve_solver_types(call: tree.Call) -> tuple[Type, ...] | None:
    """Return the argument types of the library's definition for the solver `call`, if it has one.

    That definition takes the callback with its forwarded arguments bound, and the other arguments.
    """
    if call.definition is not None or not higher_order.is_higher_order(call.name):
        return None
    has_callback = call.arguments and isinstance(call.arguments[0], tree.FunctionReference)
    if not (has_callback and get_library_overloads(call.name)):
        return None
    if any(argument.type.is_complex for argument in call.arguments):
        return None
    types = [argument.type for argument in call.arguments[1:]]
    forwarded = higher_order.get_forwarded_indices(call.name, len(types))
    return (FUNCTION, *(t for i, t in enumerate(types) if i not in forwarded))


def _count_mapped_axes(
    name: str, types: tuple[Type, ...], function: tree.Function
) -> tuple[int, ...] | None:
    """Return how many leading axes of each of `types` to map over to call `function`, or None."""
    if len(function.arguments) != len(types):
        return None
    is_transform = name.endswith(("_jacobian", "_unconstrain")) or name.startswith("validate_")
    is_distribution = name.endswith((*_SUMMED_SUFFIXES, "_cdf", "_rng"))
    mapped = []
    for actual, argument in zip(types, function.arguments, strict=True):
        extra_axes = actual.rank - argument.type.rank
        if extra_axes < 0:
            return None
        if argument.type.rank and is_transform:
            # A transform maps over an array of vectors; it never treats one as a matrix.
            if extra_axes != actual.dims - argument.type.dims:
                return None
        elif argument.type.rank and extra_axes > (actual.dims if is_distribution else 0):
            return None
        mapped.append(extra_axes)
    is_scalar_function = not any(argument.type.rank for argument in function.arguments)
    if any(mapped) and not (is_scalar_function or is_transform or is_distribution):
        return None
    return tuple(mapped) if _has_uniform_depth(tuple(mapped)) else None


def _has_uniform_depth(mapped: tuple[int, ...]) -> bool:
    return len(set(mapped) - {0}) <= 1


def _get_element_type(container: Type, axes: int) -> Type:
    if axes <= container.dims:
        return container.with_dims(container.dims - axes)
    return INT if container.kind == "int" else REAL


def _preserves_rank(
    name: str, types: tuple[Type, ...], mapped: tuple[int, ...], result: Type
) -> bool:
    """Return False if Stan's `name` reduces its containers, as `squared_distance` does."""
    if not any(mapped):
        return True
    declared = signatures.get_result_type(name, types)
    return declared is None or declared.rank == max(mapped) + result.rank
