"""Type checking of assignments and their lvalues."""

from itertools import combinations

from stanopencl.frontend import calls, tree
from stanopencl.frontend.expressions import check_and_promote, check_expression
from stanopencl.frontend.scope import Scope
from stanopencl.frontend.source import StanError
from stanopencl.frontend.type_rules import is_single_index
from stanopencl.frontend.types import INT, REAL
from stanopencl.frontend.walk import get_access_path, get_children, get_lvalues


def check_assignment(node: tree.Assignment, scope: Scope) -> tree.Assignment:
    # Check the untyped lvalues first, because type checking drops parentheses.
    for lvalue in get_lvalues(node.target):
        _get_root_variable(lvalue)
    target = check_expression(node.target, scope)
    lvalues = get_lvalues(target)
    for lvalue in lvalues:
        _check_writable(lvalue, scope)
    _check_independent(lvalues)
    if node.operator:
        value = _check_compound_assignment(node, scope)
    else:
        value = check_and_promote(node.value, scope, "the left side", target.type)
    return tree.Assignment(target, value, position=node.position)


def _check_compound_assignment(node: tree.Assignment, scope: Scope) -> tree.Expression:
    """Return the typed value `x op e` that the compound assignment `x op= e` stores."""
    # Type-check the target again, so that no node appears twice in the tree.
    left, right = check_expression(node.target, scope), check_expression(node.value, scope)
    value = calls.resolve_operator(
        tree.Call(node.operator, (), position=node.position), (left, right)
    )
    is_scalar_elementwise = node.operator.startswith(".") and left.type in (INT, REAL)
    if value.type != left.type or value.name == "mdivide_right" or is_scalar_elementwise:
        message = f"'{node.operator}=' is not defined for {left.type} and {right.type}"
        raise StanError(message, node.position)
    return value


def _get_root_variable(lvalue: tree.Expression) -> tree.Variable:
    root = get_access_path(lvalue)[0]
    if not isinstance(root, tree.Variable):
        message = "only a variable, its elements or members, or a tuple of these can be assigned to"
        raise StanError(message, root.position)
    return root


def _check_writable(lvalue: tree.Expression, scope: Scope) -> None:
    name = _get_root_variable(lvalue).name
    symbol = scope.variables[name]
    if symbol.role != "variable":
        raise StanError(f"the {symbol.role} '{name}' cannot be assigned to", lvalue.position)
    if symbol.block != scope.block:
        message = f"'{name}' belongs to the {symbol.block} block, and cannot be assigned to here"
        raise StanError(message, lvalue.position)
    for access in get_access_path(lvalue)[:-1]:
        if isinstance(access, tree.Indexed) and not all(map(is_single_index, access.indices)):
            message = "on the left side, only the last brackets may hold a range or an index array"
            raise StanError(message, lvalue.position)


def _check_independent(lvalues: list[tree.Expression]) -> None:
    """Reject `lvalues` that overlap or that occur in an index, since all are written at once."""
    paths = [
        (
            _get_root_variable(lvalue).name,
            *(s.member for s in get_access_path(lvalue) if isinstance(s, tree.Projection)),
        )
        for lvalue in lvalues
    ]
    for (first, _), (second, lvalue) in combinations(zip(paths, lvalues, strict=True), 2):
        if first[: len(second)] == second[: len(first)]:
            raise StanError(f"'{first[0]}' is assigned to twice in one statement", lvalue.position)
    written = {path[0] for path in paths}
    pending = [
        index
        for lvalue in lvalues
        for access in get_access_path(lvalue)
        if isinstance(access, tree.Indexed)
        for index in get_children(access)[1:]
    ]
    for node in pending:
        if isinstance(node, tree.Variable) and node.name in written:
            message = f"'{node.name}' cannot be in an index while it is being assigned to"
            raise StanError(message, node.position)
        # Stan 2.39 does not inspect nested indices, so `x[n[x[1]]] = 2` is valid.
        pending += [node.base] if isinstance(node, tree.Indexed) else get_children(node)
