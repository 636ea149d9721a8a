"""Hoists data-only expressions to the host, which evaluates each once, at load time.

This turns a size such as `max(counts)` into a static size, and lets a model apply functions that
the OpenCL backend does not implement to data.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import Any

from stanopencl.frontend import tree
from stanopencl.frontend.flags import decide_condition
from stanopencl.frontend.hoisted import HoistedExpression
from stanopencl.frontend.types import INT, Type
from stanopencl.frontend.walk import walk_tree
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import (
    Array,
    Expr,
    Kind,
    make_constant,
    make_rewriter,
    make_size,
    to_boolean,
)
from stanopencl.lowering.context import Context
from stanopencl.lowering.syntax import (
    find_reachable_statements,
    get_variable_names,
    has_side_effect,
    negate_condition,
)
from stanopencl.lowering.values import (
    Indices,
    Tuple,
    Value,
    as_tensor,
    has_autodiff_type,
    make_scalar,
    map_leaves,
)


class _NotDataOnly(Exception):
    """An expression depends on something other than data."""


def get_host_expression(context: Context, node: tree.Expression) -> tree.Expression | None:
    """Rewrite `node` in terms of data and transformed data, or return None if it reads more."""
    if context.frame.is_library:
        return None
    try:
        return _substitute_host_expressions(context, node)
    except _NotDataOnly:
        return None


def lower_condition(context: Context, node: tree.Expression) -> tuple[Expr, tree.Expression | None]:
    """Return the truth of `node`, folded if the flags fix it, and `node` in terms of data."""
    guard = get_host_expression(context, node)
    flags = context.flags
    truth = decide_condition(guard, flags, context.functions) if guard and flags else None
    if truth is not None:
        return make_constant(truth), guard
    condition = to_boolean(context.lower_scalar(node))
    if flags and condition.is_static and not context.frame.is_library:
        # A flag may have arrived by a path that has no expression on data.
        exact = {make_size(name): int(low) for name, (low, high) in flags.items() if low == high}
        folded = make_rewriter(lambda x: make_constant(exact.get(x, x)))(condition)
        condition = folded if folded.op == "const" else condition
    return condition, guard


def _substitute_host_expressions(context: Context, node: Any) -> Any:
    if isinstance(node, tuple):
        return tuple(_substitute_host_expressions(context, item) for item in node)
    if isinstance(node, tree.Variable):
        if (expression := context.frame.bindings[node.name].host) is None:
            raise _NotDataOnly
        return expression
    if isinstance(node, tree.Call | tree.FunctionReference) and (
        node.unnormalized or has_side_effect(node)
    ):
        raise _NotDataOnly
    if not isinstance(node, tree.Expression | tree.Range):
        return node
    fields = {k: v for k, v in vars(node).items() if k not in ("position", "type")}
    return replace(
        node,
        **{name: _substitute_host_expressions(context, value) for name, value in fields.items()},
    )


def register_host_loop(
    context: Context, index: Expr, first: tree.Expression, last: tree.Expression
) -> tree.Expression | None:
    """Return a host variable for the loop `index`, or None if a bound is not data-only."""
    lower, upper = get_host_expression(context, first), get_host_expression(context, last)
    if (
        not (lower and upper)
        or _get_loop_variables(context, lower)
        or _get_loop_variables(context, upper)
    ):
        return None
    name = context.names.make_name("counter")
    context.host_loops[name] = (index, lower, upper)
    return tree.Variable(name, position=first.position, type=INT)


def _get_loop_variables(context: Context, expression: tree.Expression) -> list[str]:
    return sorted(get_variable_names(expression) & context.host_loops.keys())


def _collect_guards(
    context: Context, loop_variables: list[str]
) -> tuple[tuple[tree.Expression, ...], bool]:
    """Return the enclosing conditions that the host can test, and whether it can test them all.

    The conditions may depend on `loop_variables`.
    """
    testable, is_exact = [], True
    for guard in context.guards:
        # Under a condition that the host cannot test, calling a user function may be unsafe.
        is_safe = guard and (is_exact or not _calls_user_function(guard))
        if (
            guard
            and is_safe
            and set(_get_loop_variables(context, guard)) <= set(loop_variables)
            and context.runs_on_host(guard)
        ):
            testable.append(guard)
        else:
            is_exact = False
    return tuple(testable), is_exact


def _calls_user_function(expression: tree.Expression) -> bool:
    return any(getattr(node, "definition", None) is not None for node in walk_tree(expression))


def record_rejection(context: Context) -> None:
    """Record that subsequent code runs only if the current branch, which rejects, does not."""
    guards, is_exact = _collect_guards(context, [])
    if is_exact and not guards and not context.frame.is_library:  # its conditions were folded
        context.passed_checks.append(tree.Literal(0, position=context.position, type=INT))
    elif guards and is_exact:
        conjunction = reduce(
            lambda a, b: tree.ShortCircuit("&&", a, b, position=context.position, type=INT), guards
        )
        if context.runs_on_host(passed := negate_condition(conjunction)):
            context.passed_checks.append(passed)


def hoist_to_host(
    context: Context, node: tree.Expression, tabulate: bool = False, inlinable: bool = False
) -> Value | None:
    """Return the host-computed value of `node`, or None if the host cannot compute it.

    If `tabulate` is true, `node` may depend on loop variables and is computed for all their values.
    Under a condition that the host cannot test, a call that might not terminate is never hoisted,
    nor is an `inlinable` call that contains a loop.
    """
    expression = get_host_expression(context, node)
    if (
        expression is None
        or node.type.is_complex
        or ((loop_variables := _get_loop_variables(context, expression)) and not tabulate)
    ):
        return None
    indices, lowers, uppers = (
        zip(*map(context.host_loops.get, loop_variables), strict=True)
        if loop_variables
        else ((), (), ())
    )
    if not all(map(context.runs_on_host, (expression, *lowers, *uppers))):
        return None
    is_costly = any(map(_may_be_costly, walk_tree(expression)))
    guards, is_exact = _collect_guards(context, loop_variables) if is_costly else ((), True)
    unsafe_types = (tree.While, tree.For) if inlinable else tree.While
    if not is_exact and any(
        isinstance(s, unsafe_types) for s in find_reachable_statements(context.program, expression)
    ):
        return None
    guards = (*context.passed_checks, *guards) if is_costly else ()
    if loop_variables:
        table = tree.Table(
            expression, tuple(loop_variables), lowers, uppers, position=expression.position
        )
        key = _register_hoisted(context, table, guards)
        succeeded = as_tensor(
            load_host_value(context, f"{key}_computed", INT.with_dims(len(indices)))
        ).get_element(indices)
        value, error = _load_table_entry(context, key, node.type, indices), f"{key}_error"
    else:
        key = _register_hoisted(context, expression, guards)
        succeeded, value, error = (
            ~make_size(f"{key} failed"),
            load_host_value(context, key, node.type),
            key,
        )
    context.emit_failure_check(
        succeeded, ir.Failure((), (), True, context.position, hoisted_key=error)
    )
    is_autodiff = has_autodiff_type(
        *(context.frame.bindings[name].value for name in get_variable_names(node))
    )
    return map_leaves(lambda t: replace(t, is_autodiff=is_autodiff and t.kind == "real"), value)


def _may_be_costly(node: tree.Node) -> bool:
    return isinstance(node, tree.Call) and (not node.is_operator or node.type.rank > 0)


def _register_hoisted(
    context: Context, expression: tree.Expression, guards: tuple[tree.Expression, ...]
) -> str:
    """Register `expression` for evaluation under `guards`, and return its key."""
    if repr(expression) not in context.hoisted:
        context.hoisted[repr(expression)] = HoistedExpression(
            context.names.make_name("hoisted"), expression
        )
    hoisted = context.hoisted[repr(expression)]
    hoisted.guards.append(guards)
    return hoisted.key


def _get_member_keys(key: str, type_: Type) -> Iterator[tuple[str, Type]]:
    """Yield the key and type of each tuple member. An array of tuples is a tuple of arrays."""
    for number, member in enumerate(type_.members, 1):
        yield f"{key}.{number}", member.with_dims(member.dims + type_.dims)


def _load_table_entry(context: Context, key: str, type_: Type, indices: Indices) -> Value:
    """Load the entry of table `key` at `indices`. The host pads entries that differ in size."""
    if type_.members:
        return Tuple(
            tuple(
                _load_table_entry(context, *member, indices)
                for member in _get_member_keys(key, type_)
            )
        )
    entry = as_tensor(
        load_host_value(context, key, type_.with_dims(type_.dims + len(indices)))
    ).get_subtensor(indices)
    sizes = as_tensor(load_host_value(context, f"{key}_sizes", INT.with_dims(len(indices) + 1)))
    shape = tuple(
        context.clamp_length(sizes.get_element((*indices, make_constant(axis))))
        for axis in range(type_.rank)
    )
    return replace(entry, shape=shape, element_indices=())


def load_host_value(
    context: Context, key: str, type_: Type, shape: tuple[Expr, ...] | None = None
) -> Value:
    """Return the host value stored under `key`. If `shape` is None, use the value's own sizes."""
    if type_.members:
        return Tuple(
            tuple(load_host_value(context, *member) for member in _get_member_keys(key, type_))
        )
    if type_.kind == "int" and not type_.dims:
        return make_scalar(make_size(key))
    if shape is None:
        shape = tuple(make_size(f"{key} {axis}") for axis in range(type_.rank))
    for length in shape:
        context.lower_bounds.setdefault(length, 0)
    kind: Kind = "int" if type_.kind == "int" else "real"
    return context.view_array(context.data.setdefault(key, Array(key, kind, shape, "data")), shape)
