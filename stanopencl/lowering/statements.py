"""Lowers statements. Jumps become branches where possible, and flags otherwise."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from stanopencl.frontend import tree
from stanopencl.frontend.types import INT
from stanopencl.frontend.walk import walk_tree
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import FALSE, JACOBIAN, TRUE, Array, Expr, make_select, to_boolean
from stanopencl.lowering import syntax
from stanopencl.lowering.builder import UNDEFINED, cast_to_kind
from stanopencl.lowering.context import Context, Loop
from stanopencl.lowering.declared_types import DeclaredType, lower_declared_type
from stanopencl.lowering.expressions import lower_argument
from stanopencl.lowering.host_values import (
    get_host_expression,
    lower_condition,
    record_rejection,
    register_host_loop,
)
from stanopencl.lowering.indexing import lower_indexing
from stanopencl.lowering.inlining import promote_value
from stanopencl.lowering.intrinsics import emit_failure
from stanopencl.lowering.truncation import lower_truncation
from stanopencl.lowering.values import (
    Binding,
    Tensor,
    Tuple,
    Value,
    as_tensor,
    get_leaves,
    make_scalar,
    map_leaves,
)

_TIMEOUT_MESSAGE = (
    "a loop did not terminate within the device's time limit; if it is only slow, raise "
    "STANOPENCL_LOOP_TIMEOUT"
)


def lower_statements(context: Context, statements: Sequence[tree.Statement]) -> None:
    _lower_sequence(context, statements, syntax.count_assignments(statements), set(), {})


def _lower_sequence(
    context: Context,
    statements: Sequence[tree.Statement],
    pending_assignments: Counter[str],
    single_assignment: set[str],
    mutable_arrays: dict[str, list[Array]],
) -> None:
    """Lower `statements`, which are the remainder of a block.

    `pending_assignments` counts the assignments not yet lowered. Among the block's variables,
    `single_assignment` names those that are assigned exactly once after their declaration, and
    `mutable_arrays` holds the storage of those that may still change.
    """
    for index, s in enumerate(statements):
        if not context.frame.is_library:
            context.position = s.position
        remaining = statements[index + 1 :]
        if isinstance(s, tree.Declaration):
            mutable_arrays[s.name] = _lower_declaration(context, s, pending_assignments[s.name])
            if s.value is None and pending_assignments[s.name] == 1:
                single_assignment.add(s.name)
        elif (
            isinstance(s, tree.Assignment) and getattr(s.target, "name", None) in single_assignment
        ):
            name = next(syntax.get_assignment_targets(s.target))
            _bind_single_assignment(context, name, context.frame.bindings[name].value, s.value)  # type: ignore[arg-type]
        elif isinstance(s, tree.If) and remaining and _jumps_only_in_then(s):
            # The remaining statements run only if the jump is not taken, so they need no flag.
            else_statements = [s.otherwise, *remaining] if s.otherwise else remaining
            state = pending_assignments, single_assignment, mutable_arrays
            _lower_if(context, s, partial(_lower_sequence, context, else_statements, *state))
            return
        else:
            _lower_statement(context, s)
        pending_assignments.subtract(syntax.count_assignments([s]) if mutable_arrays else ())
        for name in [name for name in mutable_arrays if not pending_assignments[name]]:
            context.immutable_arrays.update(mutable_arrays.pop(name))
        if syntax.always_jumps(s):
            return
        if remaining and syntax.find_escaping_jumps(s):
            jump_flag = (
                context.frame.loops[-1].skip_flag
                if context.frame.loops
                else _get_return_flag(context)
            )
            assert jump_flag is not None
            with context.emit_if(~jump_flag[()]):
                _lower_sequence(
                    context, remaining, pending_assignments, single_assignment, mutable_arrays
                )
            return


def _jumps_only_in_then(s: tree.If) -> bool:
    return syntax.always_jumps(s.then) and not (
        s.otherwise and syntax.find_escaping_jumps(s.otherwise)
    )


def _get_return_flag(context: Context) -> Array:
    context.frame.return_flag = context.frame.return_flag or Array("returned", "int")
    return context.frame.return_flag


def _lower_statement(context: Context, s: tree.Statement) -> None:
    match s:
        case tree.Block(statements):
            lower_statements(context, statements)
        case tree.Assignment(target, value):
            _lower_assignment(context, target, value)
        case tree.Increment("target", value):
            _increment_target(context, value, TRUE)
        case tree.Increment(_, value):
            _increment_target(context, value, JACOBIAN if context.frame.jacobian else FALSE)
        case tree.Tilde(density, truncation):
            _increment_target(context, density, TRUE)
            if truncation and (truncation.lower or truncation.upper):
                lower_truncation(context, density, truncation)
        case tree.CallStatement(call):
            context.lower_expression(call)
        case tree.Message(kind, fragments):
            values = [lower_argument(context, fragment) for fragment in fragments]
            if kind == "print":
                context.prints[context.position] = None
            else:
                emit_failure(context, values, fatal=kind == "fatal_error")
                record_rejection(context)
        case tree.If(_, _, otherwise):
            _lower_if(
                context, s, lambda: lower_statements(context, [otherwise] if otherwise else [])
            )
        case tree.For():
            _lower_for(context, s)
        case tree.ForEach():
            _lower_for_each(context, s)
        case tree.While(condition, body):
            _lower_while(
                context,
                body,
                lambda step: to_boolean(context.lower_scalar(condition)),
                lambda step: None,
            )
        case tree.Jump(kind):
            _emit_loop_jump(context, context.frame.loops[-1], exits_loop=kind == "break")
        case tree.Return(value):
            assert context.frame.function is not None
            result = value and promote_value(
                context.lower_expression(value), context.frame.function.result
            )
            for loop in context.frame.loops:
                _emit_loop_jump(context, loop, exits_loop=True)
            context.emit_statement(ir.Assign, _get_return_flag(context), (), TRUE)
            if result:
                context.frame.returns.append((context.block, result))


def _increment_target(context: Context, node: tree.Expression, condition: Expr) -> None:
    terms = as_tensor(context.lower_expression(node))
    with context.emit_element_loops(terms.shape) as indices:
        context.emit_statement(
            ir.Accumulate,
            context.target,
            (),
            make_select(condition, cast_to_kind(terms.get_element(indices), "real"), 0.0),
        )


def _lower_if(context: Context, s: tree.If, lower_else: Callable[[], None]) -> None:
    condition, guard = lower_condition(context, s.condition)
    if condition.op == "const" and context.folds_branches:
        lower_statements(context, [s.then]) if condition.leaf else lower_else()
        return
    position = context.position
    with context.enter_block([]) as then_block, context.assume_guard(guard):
        lower_statements(context, [s.then])
    with (
        context.enter_block([]) as else_block,
        context.assume_guard(guard and syntax.negate_condition(guard)),
    ):
        lower_else()
    context.position = position
    context.emit_statement(ir.If, condition, then_block, else_block)


def _lower_declaration(context: Context, s: tree.Declaration, assignment_count: int) -> list[Array]:
    """Declare and initialize the variable of `s`, and return the arrays allocated for it."""
    arrays: list[Array] = []

    def allocate_variable(declared: DeclaredType) -> Value:
        if declared.members:
            return Tuple(tuple(map(allocate_variable, declared.members)))
        if s.value and not assignment_count:  # only its shape is needed
            return Tensor(
                declared.shape,
                lambda indices: UNDEFINED[declared.kind],
                declared.kind,
                is_autodiff(declared),
            )
        array = context.allocate_array(
            s.name,
            declared.kind,
            declared.shape,
            UNDEFINED[declared.kind],
            not context.frame.is_library,
        )
        arrays.append(array)
        return context.view_array(array, declared.shape, is_autodiff(declared))

    def is_autodiff(declared: DeclaredType) -> bool:
        return context.frame.is_autodiff and declared.kind == "real"

    def lower_size(node: tree.Expression) -> Expr:
        n = context.capture_scalar(context.lower_scalar(node))
        context.emit_check(
            context.make_less_equal(0, n),
            f"{s.name}: a size is ",
            n,
            ", but must be nonnegative",
            fatal=True,
        )
        return context.clamp_length(n)

    variable = allocate_variable(lower_declared_type(s.declared, lower_size))
    context.frame.bindings[s.name] = Binding(variable)
    if s.value and assignment_count:
        _copy_value(context, variable, context.lower_expression(s.value), s.name)
    elif s.value:
        _bind_single_assignment(context, s.name, variable, s.value)
    return arrays


def _bind_single_assignment(
    context: Context, name: str, variable: Value, node: tree.Expression
) -> None:
    """Bind `name` to the value of `node`, which is the only value that it is ever assigned."""

    def snapshot_leaf(formal: Tensor, value: Tensor) -> Tensor:
        context.check_sizes(formal.shape, value.shape, f"assigning to {name}")
        value = context.snapshot_tensor(
            replace(value, shape=formal.shape), name, is_user_variable=not context.frame.is_library
        )
        return (
            value
            if context.frame.is_library
            else replace(value, is_autodiff=formal.is_autodiff, element_indices=())
        )

    host = get_host_expression(context, node)
    context.frame.bindings[name] = Binding(
        map_leaves(snapshot_leaf, variable, context.lower_expression(node)), host
    )


def _lower_lvalue(context: Context, node: tree.Expression) -> Value:
    """Return a view of the elements that an assignment to `node` writes."""
    if isinstance(node, tree.Indexed):
        return lower_indexing(
            context, node, _lower_lvalue(context, node.base), snapshot_indices=True
        )
    if isinstance(node, tree.TupleLiteral):
        return Tuple(tuple(_lower_lvalue(context, element) for element in node.elements))
    if isinstance(node, tree.Projection):
        return _lower_lvalue(context, node.base).members[node.member - 1]  # type: ignore[union-attr]
    return context.lower_expression(node)


def _lower_assignment(context: Context, target: tree.Expression, node: tree.Expression) -> None:
    names = list(syntax.get_assignment_targets(target))
    value = context.lower_expression(node)
    is_aggregate = isinstance(value, Tuple) or get_leaves(value)[0].shape
    if is_aggregate and not syntax.get_variable_names(node).isdisjoint(names):
        value = map_leaves(context.snapshot_tensor, value)
    _copy_value(context, _lower_lvalue(context, target), value, names[0])


def _copy_value(context: Context, destination: Value, source: Value, name: str) -> None:
    for target, value in zip(get_leaves(destination), get_leaves(source), strict=True):
        context.check_sizes(target.shape, value.shape, f"assigning to {name}")
        context.copy_tensor(target, value)


def _lower_loop_body(context: Context, body: tree.Statement, running_flag: Array | None) -> None:
    position = context.position
    skip_flag = (
        context.declare_scalar("skipping", "int", 0) if syntax.find_escaping_jumps(body) else None
    )
    context.frame.loops.append(Loop(skip_flag, running_flag))
    lower_statements(context, [body])
    context.frame.loops.pop()
    context.position = position


def _emit_loop_jump(context: Context, loop: Loop, exits_loop: bool) -> None:
    context.emit_statement(ir.Assign, loop.skip_flag, (), TRUE)
    if exits_loop:
        context.emit_statement(ir.Assign, loop.running_flag, (), FALSE)


def _lower_while(
    context: Context,
    body: tree.Statement,
    lower_condition: Callable[[Expr], Expr],
    bind_variable: Callable[[Expr], None],
    bounded: bool = False,
) -> None:
    running_flag = context.declare_scalar("going", "int", 1)
    timeout = None if bounded else ir.Failure((_TIMEOUT_MESSAGE,), (), True, context.position)
    with context.emit_while(running_flag, timeout) as step:
        proceed = context.capture_scalar(lower_condition(step))
        context.emit_statement(ir.Assign, running_flag, (), proceed)
        with context.emit_if(proceed):
            bind_variable(step)
            _lower_loop_body(context, body, running_flag)


def _lower_counted_loop(
    context: Context,
    body: tree.Statement,
    count: Expr,
    name: str,
    bind_variable: Callable[[Expr], None],
    nonempty: tree.Expression | None,
) -> None:
    """Lower a loop of `count` iterations. `nonempty` is the host's test for `count > 0`."""
    if syntax.find_escaping_jumps(body) - {"continue"}:
        _lower_while(context, body, lambda step: step < count, bind_variable, bounded=True)
        return
    with context.emit_for(count, name) as index, context.assume_guard(nonempty):
        bind_variable(index)
        _lower_loop_body(context, body, None)


def _lower_for(context: Context, s: tree.For) -> None:
    first = context.capture_scalar(context.lower_scalar(s.lower))

    def bind_variable(index: Expr) -> None:
        host = register_host_loop(context, index, s.lower, s.upper)
        context.frame.bindings[s.variable] = Binding(make_scalar(first + index), host)

    # Stan evaluates the upper bound before every iteration.
    is_bound_modified = not syntax.get_variable_names(s.upper).isdisjoint(
        syntax.count_assignments([s.body])
    )
    if is_bound_modified or any(map(syntax.has_side_effect, walk_tree(s.upper))):
        _lower_while(
            context,
            s.body,
            lambda step: first + step <= context.lower_scalar(s.upper),
            bind_variable,
        )
    else:
        nonempty = get_host_expression(
            context, syntax.apply_int_operator("logical_lte", s.lower, s.upper)
        )
        _lower_counted_loop(
            context,
            s.body,
            context.capture_scalar(context.lower_scalar(s.upper)) - first + 1,
            s.variable,
            bind_variable,
            nonempty,
        )


def _lower_for_each(context: Context, s: tree.ForEach) -> None:
    container = context.lower_expression(s.container)
    # Stan reads a variable on each iteration, but evaluates any other expression only once.
    if not isinstance(s.container, tree.Variable):
        container = map_leaves(context.snapshot_tensor, container)
    type_ = s.container.type
    if type_.kind == "matrix" and not type_.dims:
        rows, columns = as_tensor(container).shape
        container = as_tensor(container).make_view(
            (rows * columns,), lambda i: (i // columns, i % columns)
        )

    def bind_variable(index: Expr) -> None:
        element = map_leaves(
            lambda t: replace(
                context.snapshot_tensor(t.get_subtensor((index,))), element_indices=()
            ),
            container,
        )
        context.frame.bindings[s.variable] = Binding(element, _get_host_element(context, s, index))

    _lower_counted_loop(
        context,
        s.body,
        get_leaves(container)[0].shape[0],
        s.variable,
        bind_variable,
        get_host_expression(context, syntax.make_size_call(s.container)),
    )


def _get_host_element(context: Context, s: tree.ForEach, index: Expr) -> tree.Expression | None:
    """Return the loop variable of `s` as an expression on data, or None if it is not data-only."""
    type_, position = s.container.type, s.position
    if not (type_.dims and (container := get_host_expression(context, s.container))):
        return None
    last = syntax.make_size_call(s.container)
    counter = register_host_loop(context, index, tree.Literal(1, position=position, type=INT), last)
    element = type_.with_dims(type_.dims - 1)
    return counter and tree.Indexed(container, (counter,), position=position, type=element)
