"""Type checking of expressions."""

from dataclasses import replace

from stanopencl.frontend import calls, higher_order, signatures, tree
from stanopencl.frontend.scope import Scope, get_normalized_name, suggest_name
from stanopencl.frontend.source import StanError
from stanopencl.frontend.type_rules import (
    get_common_type,
    get_indexed_type,
    get_promotion_cost,
    is_single_index,
    promote_expression,
)
from stanopencl.frontend.types import COMPLEX, FUNCTION, INT, REAL, STRING, VOID, Type

_LITERAL_TYPES = {int: INT, float: REAL, complex: COMPLEX}
_ROW_LITERAL_TYPES = {
    "real": "row_vector",
    "complex": "complex_row_vector",
    "row_vector": "matrix",
    "complex_row_vector": "complex_matrix",
}


def check_expression(node: tree.Expression, scope: Scope) -> tree.Expression:
    """Return a typed copy of `node`, which must not be void."""
    position = node.position
    match node:
        case tree.Variable():
            return _check_variable(node, scope)
        case tree.Call(name="()"):
            return check_expression(node.arguments[0], scope)
        case tree.Call():
            typed = check_call(node, scope)
            if typed.type == VOID:
                raise StanError(f"'{node.name}' is void, so it returns no value", position)
            return typed
        case tree.Literal(value=str()):
            raise StanError("a string is allowed only in print, reject or fatal_error", position)
        case tree.Literal():
            literal_type = _LITERAL_TYPES[type(node.value)]
            return tree.Literal(node.value, type=literal_type, position=position)
        case tree.Indexed():
            return _check_indexed(node, scope)
        case tree.ShortCircuit():
            description = f"an operand of '{node.operator}'"
            left, right = (
                check_condition(node.left, scope, description),
                check_condition(node.right, scope, description),
            )
            return replace(node, left=left, right=right, type=INT)
        case tree.Conditional():
            test = check_condition(node.condition, scope, "the condition of '?'")
            branches = [check_expression(node.then, scope), check_expression(node.otherwise, scope)]
            then, otherwise = _promote_to_common_type(
                branches, branches[0].type, "the two results of '?'"
            )
            return tree.Conditional(test, then, otherwise, type=then.type, position=position)
        case tree.ArrayLiteral():
            items = [check_expression(element, scope) for element in node.elements]
            elements = _promote_to_common_type(items, items[0].type, "the elements of an array")
            element = elements[0].type
            return replace(node, elements=elements, type=element.with_dims(element.dims + 1))
        case tree.RowLiteral():
            return _check_row_literal(node, scope)
        case tree.TupleLiteral():
            members = tuple([check_expression(element, scope) for element in node.elements])
            types = tuple(member.type for member in members)
            return replace(node, elements=members, type=Type("tuple", members=types))
        case tree.Projection():
            return _check_projection(node, scope)
    raise TypeError(f"{type(node).__name__} is not produced by the parser")


def check_call(node: tree.Call, scope: Scope) -> tree.Call:
    """Return a typed copy of the call or operator `node`, which may be void."""
    if not node.name.isidentifier():
        return calls.resolve_operator(
            node, tuple([check_expression(a, scope) for a in node.arguments])
        )
    return calls.resolve_function(
        node, check_arguments(node, get_normalized_name(node.name), scope), scope
    )


def check_arguments(node: tree.Call, name: str, scope: Scope) -> signatures.Arguments:
    """Return the typed arguments of `node`, a call to the function `name`."""
    takes_functions = higher_order.is_higher_order(name)
    typed: list[tree.Expression] = []
    for item in node.arguments:
        if (
            takes_functions
            and isinstance(item, tree.Variable)
            and _is_function_name(item.name, scope)
        ):
            typed.append(replace(item, type=FUNCTION))
        else:
            typed.append(
                check_printable(item, scope) if scope.library else check_expression(item, scope)
            )
    return tuple(typed)


def check_printable(node: tree.Expression, scope: Scope) -> tree.Expression:
    """Return a typed copy of `node`, which may be a string literal."""
    if isinstance(node, tree.Literal) and isinstance(node.value, str):
        return replace(node, type=STRING)
    return check_expression(node, scope)


def check_expression_type(
    node: tree.Expression, scope: Scope, description: str, *allowed: Type
) -> tree.Expression:
    """Type-check `node`, whose type must be in `allowed`. `description` names it in errors."""
    typed = check_expression(node, scope)
    if typed.type not in allowed:
        expected = " or ".join(map(str, dict.fromkeys(allowed)))
        raise StanError(f"{description} must be {expected}, not {typed.type}", node.position)
    return typed


def check_condition(node: tree.Expression, scope: Scope, description: str) -> tree.Expression:
    typed = check_expression(node, scope)
    if typed.type != INT:
        hint = "; compare it, as in 'x != 0'" if typed.type == REAL else ""
        raise StanError(f"{description} must be int, not {typed.type}{hint}", node.position)
    return typed


def check_and_promote(
    node: tree.Expression, scope: Scope, description: str, expected: Type
) -> tree.Expression:
    """Type-check `node` and promote it to `expected`. `description` names the destination."""
    typed = check_expression(node, scope)
    if get_promotion_cost(typed.type, expected) is None:
        raise StanError(
            f"{description} is {expected}, but this value is {typed.type}", node.position
        )
    return promote_expression(typed, expected)


def _is_function_name(name: str, scope: Scope) -> bool:
    if name in scope.variables:
        return False
    return get_normalized_name(name) in scope.overloads or bool(
        signatures.get_overloads(get_normalized_name(name))
    )


def _check_variable(node: tree.Variable, scope: Scope) -> tree.Expression:
    name = node.name
    symbol = scope.variables.get(name)
    if symbol is None:
        if name == "lp__":
            hint = "; write 'target += ...;' to add to the log density, or 'target()' to read it"
        elif _is_function_name(name, scope):
            hint = f" as a variable; to call the function, write '{name}(...)'"
        else:
            hint = suggest_name(name, scope.variables)
        raise StanError(f"'{name}' is not declared{hint}", node.position)
    if scope.in_top_level_size and not symbol.is_data:
        message = f"the size of a block's variable must be data, but '{name}' is in {symbol.block}"
        raise StanError(message, node.position)
    return tree.Variable(name, type=symbol.type, position=node.position)


def _check_indexed(node: tree.Indexed, scope: Scope) -> tree.Expression:
    base = check_expression(node.base, scope)
    indices = tuple([_check_index(index, scope) for index in node.indices])
    result = get_indexed_type(base.type, map(is_single_index, indices))
    if result is None:
        limit = f"at most {base.type.rank}" if base.type.rank else "none"
        message = f"too many indices: {base.type} takes {limit}, but is given {len(indices)}"
        raise StanError(message, node.position)
    return tree.Indexed(base, indices, type=result, position=node.position)


def _check_index(index: tree.Expression | tree.Range, scope: Scope) -> tree.Expression | tree.Range:
    if isinstance(index, tree.Expression):
        return check_expression_type(index, scope, "an index", INT, INT.with_dims(1))
    lower = index.lower and check_expression_type(index.lower, scope, "the start of a range", INT)
    upper = index.upper and check_expression_type(index.upper, scope, "the end of a range", INT)
    return tree.Range(lower, upper)


def _promote_to_common_type(
    items: list[tree.Expression], initial_type: Type, description: str
) -> tuple[tree.Expression, ...]:
    common = initial_type
    for item in items:
        wider = get_common_type(common, item.type)
        if wider is None:
            message = f"{description} must have one type, but this is {item.type} and not {common}"
            raise StanError(message, item.position)
        common = wider
    return tuple(promote_expression(item, common) for item in items)


def _check_row_literal(node: tree.RowLiteral, scope: Scope) -> tree.Expression:
    items = [check_expression(element, scope) for element in node.elements]
    for item in items:
        if item.type != INT and (item.type.dims or item.type.kind not in _ROW_LITERAL_TYPES):
            message = f"'[...]' holds scalars or row vectors, not {item.type}"
            raise StanError(message, item.position)
    initial_type = items[0].type if items and items[0].type != INT else REAL
    elements = _promote_to_common_type(items, initial_type, "the elements of '[...]'")
    kind = elements[0].type.kind if elements else "real"
    return replace(node, elements=elements, type=Type(_ROW_LITERAL_TYPES[kind]))


def _check_projection(node: tree.Projection, scope: Scope) -> tree.Expression:
    base = check_expression(node.base, scope)
    members = base.type.members
    if base.type.dims or not members:
        raise StanError(f"'.{node.member}' needs a tuple, not {base.type}", node.position)
    if not 1 <= node.member <= len(members):
        message = f"{base.type} has no member {node.member}; they are 1 to {len(members)}"
        raise StanError(message, node.position)
    return replace(node, base=base, type=members[node.member - 1])
