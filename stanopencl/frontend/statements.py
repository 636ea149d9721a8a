"""Type checking of statements, and return-path analysis."""

from dataclasses import replace

from stanopencl.frontend import calls, expressions, tree
from stanopencl.frontend.assignments import check_assignment
from stanopencl.frontend.declarations import check_declaration
from stanopencl.frontend.expressions import (
    check_and_promote,
    check_condition,
    check_expression,
    check_expression_type,
)
from stanopencl.frontend.scope import ADD_TO_TARGET, JACOBIAN, Scope
from stanopencl.frontend.source import StanError
from stanopencl.frontend.types import INT, REAL, VOID, Type


def check_statement(node: tree.Statement, scope: Scope) -> tree.Statement:
    """Return a typed copy of `node`. A declaration is added to `scope`."""
    position = node.position
    match node:
        case tree.Declaration():
            return check_declaration(node, scope)
        case tree.Assignment():
            return check_assignment(node, scope)
        case tree.Increment():
            permission = ADD_TO_TARGET if node.accumulator == "target" else JACOBIAN
            scope.require_permission(permission, f"'{node.accumulator} +='", position)
            return replace(node, value=check_expression(node.value, scope))
        case tree.Tilde():
            return _check_tilde(node, scope)
        case tree.CallStatement():
            call = expressions.check_call(node.call, scope)
            if call.type != VOID:
                message = f"'{node.call.name}' returns {call.type}, and that value is not used"
                raise StanError(message, position)
            return replace(node, call=call)
        case tree.Message():
            return replace(
                node, parts=tuple([expressions.check_printable(p, scope) for p in node.parts])
            )
        case tree.Block():
            block_scope = scope.create_child()
            return replace(
                node, statements=tuple([check_statement(s, block_scope) for s in node.statements])
            )
        case tree.If():
            test = check_condition(node.condition, scope, "the condition of 'if'")
            # A branch that declares a variable is a block, which creates its own scope.
            then = check_statement(node.then, scope)
            otherwise = node.otherwise and check_statement(node.otherwise, scope)
            return tree.If(test, then, otherwise, position=position)
        case tree.While():
            test = check_condition(node.condition, scope, "the condition of 'while'")
            return replace(
                node,
                condition=test,
                body=check_statement(node.body, scope.create_child(is_loop=True)),
            )
        case tree.For():
            lower = check_expression_type(node.lower, scope, "the start of a loop", INT)
            upper = check_expression_type(node.upper, scope, "the end of a loop", INT)
            return replace(node, lower=lower, upper=upper, body=_check_loop_body(node, INT, scope))
        case tree.ForEach():
            container = check_expression(node.container, scope)
            body = _check_loop_body(node, _get_element_type(container), scope)
            return replace(node, container=container, body=body)
        case tree.Jump():
            if not scope.in_loop:
                raise StanError(f"'{node.kind}' is allowed only in a loop", position)
            return node
        case tree.Return():
            return _check_return(node, scope)
    raise TypeError(f"{type(node).__name__} is not produced by the parser")


def always_returns(node: tree.Statement) -> bool:
    """Return whether every path through `node` returns. As in Stan, loops run at least once."""
    return _classify_exit(node) == "returns"


def _is_terminator(node: tree.Statement) -> bool:
    if isinstance(node, tree.Message):
        return node.kind != "print"
    return isinstance(node, tree.Jump | tree.Return)


def _classify_exit(node: tree.Statement) -> str:
    """Classify `node` as "returns" (or throws), "breaks" (on some path) or "continues"."""
    match node:
        case tree.Return() | tree.Message() if _is_terminator(node):
            return "returns"
        case tree.Jump(kind="break"):
            return "breaks"
        case tree.Block():
            exits = ["continues"]
            for inner in node.statements:
                exits.append(_classify_exit(inner))
                if _is_terminator(inner):
                    break
            return "breaks" if "breaks" in exits else exits[-1]
        case tree.If():
            branches = {
                _classify_exit(node.then),
                _classify_exit(node.otherwise) if node.otherwise else "continues",
            }
            return (
                "breaks"
                if "breaks" in branches
                else "continues"
                if len(branches) > 1
                else branches.pop()
            )
        case tree.For() | tree.ForEach() | tree.While():
            body = _classify_exit(node.body)
            test = node.condition if isinstance(node, tree.While) else None
            is_infinite = isinstance(test, tree.Literal) and test.value != 0 and body != "breaks"
            return "returns" if body == "returns" or is_infinite else "continues"
    return "continues"


def _get_element_type(container: tree.Expression) -> Type:
    type = container.type
    if not type.dims and type.kind not in ("vector", "row_vector", "matrix"):
        message = f"a loop runs over a range, an array, a vector or a matrix, not over {type}"
        raise StanError(message, container.position)
    return type.with_dims(type.dims - 1) if type.dims else REAL


def _check_loop_body(
    node: tree.For | tree.ForEach, element_type: Type, scope: Scope
) -> tree.Statement:
    loop_scope = scope.create_child(is_loop=True)
    loop_scope.declare_variable(node.variable, element_type, node.position, "loop variable")
    return check_statement(node.body, loop_scope)


def _check_return(node: tree.Return, scope: Scope) -> tree.Return:
    function = scope.function
    if function is None:
        raise StanError("'return' is allowed only in a function", node.position)
    if function.result == VOID:
        if node.value:
            raise StanError(f"'{function.name}' is void and cannot return a value", node.position)
        return node
    if node.value is None:
        raise StanError(f"'{function.name}' must return {function.result}", node.position)
    description = f"the result of '{function.name}'"
    return replace(node, value=check_and_promote(node.value, scope, description, function.result))


def _check_tilde(node: tree.Tilde, scope: Scope) -> tree.Tilde:
    scope.require_permission(ADD_TO_TARGET, "'~'", node.position)
    arguments = expressions.check_arguments(node.density, f"{node.density.name}_lpmf", scope)
    density = calls.resolve_density(node.density, arguments, scope)
    truncation = node.truncation and _check_truncation(node.truncation, density, scope)
    return tree.Tilde(density, truncation, position=node.position)


def _check_truncation(node: tree.Truncation, density: tree.Call, scope: Scope) -> tree.Truncation:
    family = density.name.rpartition("_")[0]

    def resolve_cdf(suffix: str, bound: tree.Expression) -> tree.Call:
        arguments = (bound, *density.arguments[1:])
        if call := calls.find_overload(density, family + suffix, arguments, scope):
            return call
        types = ", ".join(str(argument.type) for argument in arguments)
        message = f"truncation needs '{family}{suffix}' to be defined for ({types})"
        raise StanError(message, bound.position)

    bounds: list[tree.Expression | None] = []
    for untyped_bound in (node.lower, node.upper):
        bound = untyped_bound and check_expression_type(
            untyped_bound, scope, "a truncation's bound", INT, REAL
        )
        if bound:
            lcdf, lccdf = resolve_cdf("_lcdf", bound), resolve_cdf("_lccdf", bound)
            bound = lcdf.arguments[0]
        bounds.append(bound)
    return tree.Truncation(bounds[0], bounds[1], lcdf.definition, lccdf.definition)
