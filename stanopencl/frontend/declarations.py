"""Type checking of variable declarations."""

from dataclasses import replace
from typing import Any

from stanopencl.frontend import tree
from stanopencl.frontend.expressions import check_and_promote, check_expression_type
from stanopencl.frontend.scope import Scope
from stanopencl.frontend.source import StanError
from stanopencl.frontend.type_rules import (
    BOUND_KEYWORDS,
    DECLARED_TYPES,
    contains_int,
    get_unsized_type,
)
from stanopencl.frontend.types import INT, REAL, Type


def check_declaration(node: tree.Declaration, scope: Scope) -> tree.Declaration:
    """Return a typed copy of `node` and declare it in `scope`, visible to its own initializer."""
    type = get_unsized_type(node.declared)
    declared = _check_sized_type(node.declared, scope)
    if scope.is_top_level and scope.block.endswith("parameters") and contains_int(type):
        message = f"'{node.name}' cannot hold an int: {scope.block} must be continuous"
        raise StanError(message, node.declared.position)
    scope.declare_variable(node.name, type, node.position)
    value = node.value and check_and_promote(node.value, scope, f"'{node.name}'", type)
    return tree.Declaration(node.name, declared, value, type, position=node.position)


def _check_sized_type(node: tree.SizedType, scope: Scope) -> tree.SizedType:
    untyped_bounds = {
        keyword: bound for keyword in BOUND_KEYWORDS if (bound := getattr(node, keyword))
    }
    is_constrained = bool(untyped_bounds) or not (node.members or _is_unconstrained_type(node.name))
    if is_constrained and not scope.is_top_level:
        message = "a local variable cannot be constrained"
        if not untyped_bounds:
            message += f"; declare it as a {DECLARED_TYPES[node.name].kind}"
        raise StanError(message, node.position)
    size_scope = replace(scope, in_top_level_size=True) if scope.is_top_level else scope
    bounds: dict[str, Any] = {
        keyword: check_expression_type(bound, scope, f"'{keyword}'", *_get_bound_types(node))
        for keyword, bound in untyped_bounds.items()
    }
    return replace(
        node,
        dims=tuple(
            [check_expression_type(size, size_scope, "an array's size", INT) for size in node.dims]
        ),
        sizes=tuple(
            [check_expression_type(size, size_scope, "a size", INT) for size in node.sizes]
        ),
        members=tuple([_check_sized_type(member, scope) for member in node.members]),
        **bounds,
    )


def _is_unconstrained_type(name: str) -> bool:
    return DECLARED_TYPES[name].kind == name


def _get_bound_types(node: tree.SizedType) -> tuple[Type, ...]:
    """Return the types allowed for a bound of `node`: a scalar, or the type of `node` itself."""
    variable_type = get_unsized_type(node)
    return (INT,) if variable_type == INT else (INT, REAL, variable_type)
