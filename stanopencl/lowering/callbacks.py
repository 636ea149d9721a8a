"""Lowers the intrinsics through which a solver calls and differentiates a user's function."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import (
    ZERO,
    Expr,
    apply_operator,
    make_constant,
    make_equal,
    make_index,
    make_product,
    make_select,
)
from stanopencl.lowering.context import Context
from stanopencl.lowering.forward_mode import Perturbation, differentiate_forward
from stanopencl.lowering.inlining import inline_user_call
from stanopencl.lowering.values import (
    Binding,
    Closure,
    Indices,
    Tensor,
    Value,
    as_tensor,
    get_leaves,
    make_scalar,
    map_leaves,
)


def _is_active(context: Context, x: Tensor) -> bool:
    """Return whether a derivative by `x` may be needed."""
    if x.kind != "real" or not context.needs_derivatives:
        return False
    if x.is_autodiff or not context.reads_target:
        return x.is_autodiff
    # A value that is computed from `target()` depends on parameters, whatever its type.
    with context.enter_block([]):
        element = x.get_element(tuple(make_index("any") for _ in x.shape))
    return any(array.storage != "data" for array in element.reads)


def _map_active_leaves(
    context: Context, f: Closure, transform: Callable[[Tensor, Expr], Tensor]
) -> tuple[list[Binding], Expr]:
    """Apply `transform` to each active bound tensor of `f`, and its offset among the parameters.

    Return the new bound arguments, and the number of parameters.
    """
    offset = ZERO

    def transform_leaf(x: Tensor) -> Tensor:
        nonlocal offset
        if not _is_active(context, x):
            return x
        start, offset = offset, offset + make_product(x.shape)
        return transform(x, start)

    bindings = [
        Binding(value, host) if host else Binding(map_leaves(transform_leaf, value))
        for value, host in zip(f.members, f.host_expressions, strict=True)
    ]
    return bindings, offset


def _flatten_indices(shape: Sequence[Expr], indices: Indices) -> Expr:
    flat = ZERO
    for length, index in zip(shape, indices, strict=True):
        flat = flat * length + index
    return flat


def _get_parameters(context: Context, f: Closure) -> Tensor:
    """Return the active reals among the bound arguments of `f`, as one vector."""
    leaves: list[tuple[Tensor, Expr]] = []

    def record_leaf(x: Tensor, offset: Expr) -> Tensor:
        leaves.append((x, offset))
        return x

    shape = (_map_active_leaves(context, f, record_leaf)[1],)
    array = context.allocate_array("parameters", "real", shape)
    parameters = context.view_array(array, shape, is_autodiff=True)
    for x, offset in leaves:
        with context.emit_element_loops(x.shape) as indices:
            element = parameters.get_element((offset + _flatten_indices(x.shape, indices),))
            context.emit_store(element, x.get_element(indices))
    context.immutable_arrays.add(array)
    return parameters


def _inline_callback(
    context: Context, f: Closure, leading: Sequence[Tensor], bound: Sequence[Binding]
) -> Tensor:
    """Inline `f`. Its result must have the shape of the last `leading` argument."""
    solver = context.called_function
    # A recursion cannot suspend a solver, so a call back into it becomes a blocker.
    recursive_calls, context.recursive_calls = context.recursive_calls, {}
    result = as_tensor(inline_user_call(context, f.function, [*map(Binding, leading), *bound]))
    context.recursive_calls = recursive_calls
    context.called_function = solver
    for actual, expected in zip(result.shape, leading[-1].shape, strict=True):
        context.emit_check(
            make_equal(actual, expected),
            f"{solver}: the result of {f.function.name} (", actual, ") and the state (", expected,
            ") must match in size",
            fatal=True,
        )  # fmt: skip
    return replace(result, shape=leading[-1].shape, element_indices=())


def _evaluate_callback(context: Context, f: Closure, *leading: Tensor) -> Tensor:
    bound = list(map(Binding, f.members, f.host_expressions))
    # Inside a solver, nothing is differentiated through this call.
    with _set_needs_derivatives(context, context.needs_derivatives and not context.passive_depth):
        return _inline_callback(context, f, leading, bound)


@contextmanager
def _set_needs_derivatives(context: Context, needs_derivatives: bool) -> Iterator[None]:
    outer = context.needs_derivatives, context.passive_depth
    context.needs_derivatives, context.passive_depth = needs_derivatives, 0
    try:
        yield
    finally:
        context.needs_derivatives, context.passive_depth = outer


def _is_zero(x: Tensor) -> bool:
    return not x.shape and x.expr.op == "const" and x.expr.leaf == 0


def _differentiate_callback(context: Context, f: Closure, *arguments: Tensor) -> Tensor:
    """Return a directional derivative of `f`, which has no derivative itself.

    `arguments` are the leading arguments of `f`, the direction in the last of them, and the 1-based
    index of a parameter that has a unit direction. Either of the last two may be the literal 0.
    """
    *leading, direction, parameter_index = map(context.materialize_argument, arguments)
    perturbation = Perturbation()
    context.immutable_arrays.add(perturbation.marker)

    def perturb_tensor(x: Tensor, get_tangent: Callable[[Indices], Expr]) -> Tensor:
        return Tensor(
            x.shape,
            lambda indices: perturbation.attach(x.get_element(indices), get_tangent(indices)),
            "real",
            is_autodiff=True,
        )

    def perturb_parameter(x: Tensor, offset: Expr) -> Tensor:
        def get_tangent(indices: Indices) -> Expr:
            number = offset + _flatten_indices(x.shape, indices) + 1
            return make_select(make_equal(number, parameter_index.expr), 1.0, 0.0)

        return x if _is_zero(parameter_index) else perturb_tensor(x, get_tangent)

    if not _is_zero(direction):
        leading[-1] = perturb_tensor(leading[-1], direction.get_element)
    bound = _map_active_leaves(context, f, perturb_parameter)[0]
    with context.enter_block([]) as block, _set_needs_derivatives(context, True):
        result = _inline_callback(context, f, leading, bound)
        value = context.allocate_array("callback", "real", result.shape)
        context.copy_tensor(context.view_array(value, result.shape), result)
    statements, tangents = differentiate_forward(_drop_checks(block), perturbation)
    context.block += statements
    if value not in tangents:
        return make_scalar(make_constant(0.0)).broadcast_over(result.shape)
    context.immutable_arrays.add(tangents[value])
    return context.view_array(tangents[value], result.shape)


def _drop_checks(block: ir.Block) -> ir.Block:
    """Drop the checks, which the evaluation of the same point makes, unless they end a loop."""
    statements = list(ir.walk_statements(block))
    if any(isinstance(s, ir.While) and s.timeout for s in statements):
        return block
    return ir.replace_statements(block, {s: [] for s in statements if isinstance(s, ir.Check)})


def _has_derivative(context: Context, *values: Value) -> Tensor:
    leaves = (leaf for value in values for leaf in get_leaves(value))
    return make_scalar(make_constant(any(_is_active(context, leaf) for leaf in leaves)))


def lower_passive_region(context: Context, lower_value: Callable[[], Value]) -> Value:
    """Return the result of `lower_value` without a derivative, computed by one statement.

    That statement is a bounded `While` of one iteration. Loop transformations leave it whole, and
    reverse mode neither tapes nor reverses it.
    """
    flag = context.declare_scalar("pending", "int", 1)
    declarations: list[ir.Statement] = []
    outer_arrays = set(context.immutable_arrays)

    def export_length(n: Expr) -> Expr:
        is_in_scope = n.indices <= outer_indices and all(
            array.storage != "local" or array in outer_arrays for array in n.reads
        )
        if is_in_scope:
            return n
        with context.enter_block(declarations):
            length = context.declare_scalar("length", "int", 0)
        context.emit_store(length[()], n)
        context.immutable_arrays.add(length)
        return length[()]

    def export_tensor(x: Tensor) -> Tensor:
        shape = tuple(map(export_length, x.shape))
        capacities = tuple(map(context.reserve_capacity, x.shape))
        with context.enter_block(declarations):
            array = context.allocate_array("solution", x.kind, capacities)
        with context.emit_element_loops(x.shape) as indices:
            element = x.get_element(indices)
            context.emit_store(
                context.view_array(array, x.shape).get_element(indices),
                apply_operator("constant", element) if x.kind == "real" else element,
            )
        context.immutable_arrays.add(array)
        return context.view_array(array, shape)

    outer_indices = set(context.extents)
    context.passive_depth += 1
    with context.enter_block([]) as region, context.emit_while(flag, None):
        result = map_leaves(export_tensor, lower_value())
        context.emit_store(flag[()], ZERO)
    context.passive_depth -= 1
    context.block += [*declarations, *region]
    return result


# Keyed by the name that library code calls; see docs/library.md.
CALLBACK_INTRINSICS: dict[str, Callable[..., Value]] = {
    "evaluate_callback": _evaluate_callback,
    "differentiate_callback": _differentiate_callback,
    "get_parameters": _get_parameters,
    "has_derivative": _has_derivative,
}
