"""Lowers expressions."""

from collections.abc import Sequence
from dataclasses import replace

from stanopencl import cost_model
from stanopencl.analysis.cost import estimate_cost
from stanopencl.frontend import tree
from stanopencl.frontend.types import INT, Type
from stanopencl.frontend.walk import get_children, walk_tree
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import FALSE, TRUE, Expr, make_constant, make_select
from stanopencl.library.resolve import resolve_library_call, resolve_solver_types
from stanopencl.lowering import unsupported
from stanopencl.lowering.callbacks import lower_passive_region
from stanopencl.lowering.context import Context
from stanopencl.lowering.higher_order import HIGHER_ORDER_FUNCTIONS, bind_callback
from stanopencl.lowering.host_values import get_host_expression, hoist_to_host, lower_condition
from stanopencl.lowering.indexing import lower_indexing
from stanopencl.lowering.inlining import inline_library_call, inline_user_call, promote_value
from stanopencl.lowering.intrinsics import lower_intrinsic
from stanopencl.lowering.operators import OPERATORS
from stanopencl.lowering.shapes import SHAPE_FUNCTIONS, CallSite, build_literal
from stanopencl.lowering.syntax import negate_condition
from stanopencl.lowering.values import (
    Binding,
    ProgramTooLarge,
    Tensor,
    Tuple,
    Value,
    as_tensor,
    has_autodiff_type,
    make_scalar,
    map_leaves,
)

BUILTINS = OPERATORS | SHAPE_FUNCTIONS
_MAX_EXPRESSION_DEPTH = 2500


def lower_expression(context: Context, node: tree.Expression) -> Value:
    """Lower `node`. Raise `ProgramTooLarge` if it exceeds the nesting limit."""
    if context.expression_depth >= _MAX_EXPRESSION_DEPTH:
        raise ProgramTooLarge(
            context.position, f"nests an expression over {_MAX_EXPRESSION_DEPTH:,} deep"
        )
    context.expression_depth += 1
    try:
        return _lower_node(context, node)
    finally:
        context.expression_depth -= 1


def _lower_node(context: Context, node: tree.Expression) -> Value:
    match node:
        case tree.Literal(value=int() | float() as number):
            return make_scalar(make_constant(number))
        case tree.Literal():
            return emit_complex_blocker(context, node.type, [])
        case tree.Variable(name):
            return context.frame.bindings[name].value  # type: ignore[return-value]
        case tree.Call():
            return _lower_call(context, node)
        case tree.Indexed(base):
            return _hoist_as_size(context, node) or lower_indexing(
                context, node, lower_expression(context, base)
            )
        case tree.Projection(base, member):
            aggregate = lower_expression(context, base)
            assert isinstance(aggregate, Tuple)
            return aggregate.members[member - 1]
        case tree.Promotion(operand):
            return _promote_to_autodiff(
                context, node, promote_value(lower_expression(context, operand), node.type)
            )
        case tree.TupleLiteral(elements):
            return Tuple(tuple(lower_expression(context, element) for element in elements))
        case tree.ArrayLiteral(()) | tree.RowLiteral(()):
            return build_literal(context, [], "real")
        case tree.ArrayLiteral(elements) | tree.RowLiteral(elements):
            values = [lower_expression(context, element) for element in elements]
            aggregate = map_leaves(
                lambda *items: build_literal(context, items, items[0].kind), *values
            )
            return _promote_to_autodiff(context, node, promote_value(aggregate, node.type))
        case tree.ShortCircuit(operator, left, right):
            first, guard = lower_condition(context, left)
            if operator == "&&":
                return _lower_conditional(context, first, guard, right, make_scalar(FALSE))
            return _lower_conditional(
                context, ~first, guard and negate_condition(guard), right, make_scalar(TRUE)
            )
        case tree.Conditional(condition, then, otherwise):
            test, guard = lower_condition(context, condition)
            return _promote_to_autodiff(
                context, node, _lower_conditional(context, test, guard, then, otherwise)
            )
    raise AssertionError(node)


def _promote_to_autodiff(context: Context, node: tree.Expression, value: Value) -> Value:
    """Give `value` an autodiff type, as stanc does, if `node` reads or tests a parameter."""
    if context.frame.is_library or not context.frame.is_autodiff or node.type.members:
        return value
    if (
        as_tensor(value).kind == "real"
        and not as_tensor(value).is_autodiff
        and _reads_parameter(context, node)
    ):
        return replace(as_tensor(value), is_autodiff=True)
    return value


def _reads_parameter(context: Context, node: tree.Node) -> bool:
    if isinstance(node, tree.Variable):
        if context.frame.function and node.type.kind != "int":
            return not any(
                a.name == node.name and a.data_only for a in context.frame.function.arguments
            )
        return has_autodiff_type(context.frame.bindings[node.name].value)
    if isinstance(node, tree.Call) and not node.is_operator and node.type.kind == "int":
        return False
    return any(_reads_parameter(context, child) for child in get_children(node))


def lower_argument(context: Context, node: tree.Expression) -> Value | str:
    """Lower `node`, or return its text if it is a string literal."""
    if isinstance(node, tree.Literal) and isinstance(node.value, str):
        return node.value
    return lower_expression(context, node)


def emit_complex_blocker(context: Context, type_: Type, inputs: Sequence[Value | str]) -> Value:
    return context.emit_opaque(
        type_, inputs, unsupported.COMPLEX_REASON, unsupported.COMPLEX_ADVICE, context.position
    )


def _hoist_as_size(context: Context, node: tree.Expression) -> Value | None:
    return hoist_to_host(context, node) if node.type == INT else None


def _lower_conditional(
    context: Context,
    condition: Expr,
    guard: tree.Expression | None,
    then: tree.Expression,
    otherwise: tree.Expression | Tensor,
) -> Value:
    """Lower `condition ? then : otherwise`. `guard` is `condition` as an expression on data.

    For `&&` and `||`, `otherwise` is the tensor that holds the short-circuit result.
    """

    def lower_branch(node: tree.Expression | Tensor) -> Value:
        if isinstance(node, Tensor):
            return node
        return (
            make_scalar(lower_condition(context, node)[0])
            if isinstance(otherwise, Tensor)
            else lower_expression(context, node)
        )

    # The result has an autodiff type if either branch has one, which the caller restores, except
    # for a tuple.
    if condition.op == "const" and (
        context.frame.is_library or (context.folds_branches and not then.type.members)
    ):
        return lower_branch(then if condition.leaf else otherwise)
    with context.enter_block([]) as then_block, context.assume_guard(guard):
        a = lower_branch(then)
    with (
        context.enter_block([]) as else_block,
        context.assume_guard(guard and negate_condition(guard)),
    ):
        b = lower_branch(otherwise)
    if (
        isinstance(a, Tensor)
        and isinstance(b, Tensor)
        and not (a.shape or then_block or else_block)
    ):
        if isinstance(otherwise, Tensor):
            return make_scalar(condition & a.expr if b.expr is FALSE else ~condition | a.expr)
        if estimate_cost(a.expr, b.expr) <= cost_model.MAX_SPECULATED_WORK:
            return make_scalar(
                make_select(condition, a.expr, b.expr), a.is_autodiff or b.is_autodiff
            )
    result = map_leaves(
        lambda x, y: context.merge_branch_values([(then_block, x), (else_block, y)]), a, b
    )
    context.emit_statement(ir.If, condition, then_block, else_block)
    return result


def _prefers_host(node: tree.Call, types: tuple[Type, ...]) -> bool:
    """Return whether the call `node`, if it is data-only, should be hoisted rather than inlined."""
    if node.definition is not None or any(t.is_complex for t in types):
        return node.type.kind != "void"
    if node.name in BUILTINS or node.name in HIGHER_ORDER_FUNCTIONS or resolve_solver_types(node):
        return False
    resolution = resolve_library_call(node.name, types)
    return (
        not resolution
        or node.type == INT
        or (any(t.rank for t in types) and not any(resolution.mapped_axes))
    )


def _tests_constant(context: Context, node: tree.Call) -> bool:
    """Return whether `node` classifies a constant, such as an argument that stands for no bound."""
    match node:
        case tree.Call("is_inf" | "is_nan", (tree.Variable() as argument,), None):
            return context.lower_scalar(argument).op == "const"
    return False


def _needs_host(context: Context, node: tree.Node, memo: dict[int, bool]) -> bool:
    """Return whether `node` is a call that reaches recursion or an unsupported function."""
    if not isinstance(node, tree.Call):
        return False
    if node.definition is None:
        types = tuple(a.type for a in node.arguments)
        is_builtin = node.name in BUILTINS or node.name in HIGHER_ORDER_FUNCTIONS
        return any(t.is_complex for t in types) or not (
            is_builtin or resolve_library_call(node.name, types) or resolve_solver_types(node)
        )
    if context.program.functions[node.definition].body is None:
        return True
    if node.definition not in memo:
        memo[node.definition] = True  # a recursive call reads this entry
        body = walk_tree(context.program.functions[node.definition])
        memo[node.definition] = any(_needs_host(context, child, memo) for child in body)
    return memo[node.definition]


def _lower_call(context: Context, node: tree.Call) -> Value:
    types = tuple(a.type for a in node.arguments)
    if node.name == "without_derivative" and context.frame.is_library:
        return lower_passive_region(context, lambda: lower_expression(context, node.arguments[0]))
    if node.name == "target":
        context.reads_target = True
        return make_scalar(context.capture_scalar(context.target[()]), is_autodiff=True)
    if (
        not context.frame.is_library
        and _prefers_host(node, types)
        and not _tests_constant(context, node)
    ):
        needs_host = _needs_host(context, node, {})
        value = hoist_to_host(
            context, node, tabulate=bool(context.extents) and needs_host, inlinable=not needs_host
        )
        if value:
            return value
    functions = [a for a in node.arguments if isinstance(a, tree.FunctionReference)]
    nodes = [a for a in node.arguments if a not in functions]
    if node.is_operator and not any(t.rank or t.is_complex for t in types):
        # stanc leaves these promotions to C++.
        unpromoted = (a.operand if isinstance(a, tree.Promotion) else a for a in nodes)
        values: list[Value | str] = list(
            map(promote_value, (lower_expression(context, a) for a in unpromoted), types)
        )
    else:
        values = [lower_argument(context, a) for a in nodes]
    if node.definition is not None or node.name in HIGHER_ORDER_FUNCTIONS:
        bindings = [
            Binding(v, get_host_expression(context, a)) for v, a in zip(values, nodes, strict=True)
        ]
        if node.definition is not None:
            return inline_user_call(context, node, bindings)
        return HIGHER_ORDER_FUNCTIONS[node.name](context, functions[0], bindings)
    if node.type.is_complex or any(t.is_complex for t in types):
        return emit_complex_blocker(context, node.type, values)
    if functions and (solver_types := resolve_solver_types(node)):
        types, values = solver_types, bind_callback(context, node, values)
    if node.name in BUILTINS:
        result: Value | None = BUILTINS[node.name](
            CallSite(context, node.name, types, node.type), *values
        )
    else:
        result = lower_intrinsic(context, node, values) if context.frame.is_library else None
        result = result or inline_library_call(context, node.name, types, values, node.unnormalized)
    if result is None:
        position = context.position if context.frame.is_library else node.position
        return context.emit_opaque(
            node.type, values, *unsupported.describe_unsupported(node.name), position
        )
    if isinstance(result, Tensor) and result.element_indices:
        result = replace(as_tensor(result), element_indices=())
    return promote_value(result, node.type)
