"""Stan's typing rules for declarations, promotion and indexing."""

from collections.abc import Iterable
from typing import NamedTuple

from stanopencl.frontend import tree
from stanopencl.frontend.types import INT, Type


class DeclaredType(NamedTuple):
    kind: str
    size_counts: tuple[int, ...]
    bounds: tuple[str, ...] = ()


BOUND_KEYWORDS = ("lower", "upper", "offset", "multiplier")

DECLARED_TYPES = {
    "int": DeclaredType("int", (0,), ("lower", "upper")),
    "real": DeclaredType("real", (0,), BOUND_KEYWORDS),
    "vector": DeclaredType("vector", (1,), BOUND_KEYWORDS),
    "row_vector": DeclaredType("row_vector", (1,), BOUND_KEYWORDS),
    "matrix": DeclaredType("matrix", (2,), BOUND_KEYWORDS),
    "complex": DeclaredType("complex", (0,)),
    "complex_vector": DeclaredType("complex_vector", (1,)),
    "complex_row_vector": DeclaredType("complex_row_vector", (1,)),
    "complex_matrix": DeclaredType("complex_matrix", (2,)),
    "ordered": DeclaredType("vector", (1,)),
    "positive_ordered": DeclaredType("vector", (1,)),
    "simplex": DeclaredType("vector", (1,)),
    "unit_vector": DeclaredType("vector", (1,)),
    "sum_to_zero_vector": DeclaredType("vector", (1,)),
    "cholesky_factor_corr": DeclaredType("matrix", (1,)),
    "cholesky_factor_cov": DeclaredType("matrix", (1, 2)),
    "corr_matrix": DeclaredType("matrix", (1,)),
    "cov_matrix": DeclaredType("matrix", (1,)),
    "sum_to_zero_matrix": DeclaredType("matrix", (2,)),
    "column_stochastic_matrix": DeclaredType("matrix", (2,)),
    "row_stochastic_matrix": DeclaredType("matrix", (2,)),
}

# Overloads are ranked by the sum of their arguments' promotion costs.
_PROMOTION_COSTS = {
    ("int", "real"): 1,
    ("int", "complex"): 2,
    ("real", "complex"): 1,
    ("vector", "complex_vector"): 1,
    ("row_vector", "complex_row_vector"): 1,
    ("matrix", "complex_matrix"): 1,
}

# The result of indexing a matrix, keyed by whether each of its two indices is a single index.
_INDEXED_MATRIX_KINDS = {
    (True, True): "real",
    (True, False): "row_vector",
    (False, True): "vector",
    (False, False): "matrix",
}


def get_unsized_type(declared: tree.SizedType) -> Type:
    kind = "tuple" if declared.members else DECLARED_TYPES[declared.name].kind
    return Type(kind, len(declared.dims), tuple([get_unsized_type(m) for m in declared.members]))


def is_discrete(type: Type) -> bool:
    """Return whether every scalar in `type` is an int."""
    return all(map(is_discrete, type.members)) if type.members else type.kind == "int"


def contains_int(type: Type) -> bool:
    return type.kind == "int" or any(map(contains_int, type.members))


def get_promotion_cost(actual: Type, expected: Type) -> int | None:
    """Return the cost of promoting `actual` to `expected`: 0 if equal, None if impossible."""
    if actual.dims != expected.dims or len(actual.members) != len(expected.members):
        return None
    if actual.members:
        return sum_costs(map(get_promotion_cost, actual.members, expected.members))
    return 0 if actual.kind == expected.kind else _PROMOTION_COSTS.get((actual.kind, expected.kind))


def sum_costs(costs: Iterable[int | None]) -> int | None:
    total = 0
    for cost in costs:
        if cost is None:
            return None
        total += cost
    return total


def get_common_type(first: Type, second: Type) -> Type | None:
    """Return the narrowest type that `first` and `second` both promote to, or None."""
    if first.members and (first.dims, len(first.members)) == (second.dims, len(second.members)):
        members = tuple(filter(None, map(get_common_type, first.members, second.members)))
        return Type("tuple", first.dims, members) if len(members) == len(first.members) else None
    if get_promotion_cost(first, second) is not None:
        return second
    return first if get_promotion_cost(second, first) is not None else None


def promote_expression(expression: tree.Expression, expected: Type) -> tree.Expression:
    """Return `expression` promoted to the type `expected`. The promotion must be valid."""
    if expression.type == expected:
        return expression
    return tree.Promotion(expression, type=expected, position=expression.position)


def is_single_index(index: tree.Expression | tree.Range) -> bool:
    """Return whether the typed `index` selects one element, and so removes a dimension."""
    return isinstance(index, tree.Expression) and index.type == INT


def get_indexed_type(base: Type, single_flags: Iterable[bool]) -> Type | None:
    """Return the type of `base[...]`, or None if there are too many indices.

    `single_flags` holds `is_single_index` of each index.
    """
    flags = list(single_flags)
    if len(flags) > base.rank:
        return None
    outer, inner = flags[: base.dims], flags[base.dims :]
    dims = base.dims - sum(outer)
    if not any(inner):
        return base.with_dims(dims)
    kind = "real"
    if base.kind.endswith("matrix"):
        kind = _INDEXED_MATRIX_KINDS[inner[0], inner[1:] == [True]]
    if base.is_complex:
        kind = "complex" if kind == "real" else f"complex_{kind}"
    return Type(kind, dims)
