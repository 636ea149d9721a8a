"""Inlines user and library functions, and vectorizes library calls over containers."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from stanopencl.analysis.dependence import summarize_accesses
from stanopencl.frontend import tree
from stanopencl.frontend.scope import DENSITY_SUFFIXES
from stanopencl.frontend.types import Type
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import (
    FALSE,
    ZERO,
    Expr,
    apply_operator,
    make_constant,
    make_select,
    make_substitution,
)
from stanopencl.library.catalogue import get_large_matrix_implementations
from stanopencl.library.resolve import Resolution, checks_scalars_when_empty, resolve_library_call
from stanopencl.lowering.builder import cast_to_kind
from stanopencl.lowering.context import Context, Frame
from stanopencl.lowering.dense import has_large_matrix
from stanopencl.lowering.operators import map_elements
from stanopencl.lowering.recursion import is_recursive, lower_recursion
from stanopencl.lowering.syntax import has_side_effect
from stanopencl.lowering.values import (
    Binding,
    Closure,
    Indices,
    Tensor,
    Value,
    as_tensor,
    has_autodiff_type,
    make_scalar,
    map_leaves,
)


def promote_value(value: Value, type_: Type) -> Value:
    """Convert the ints in `value` to reals wherever `type_` is real."""
    if isinstance(value, Closure):
        return value
    if not isinstance(value, Tensor):
        return replace(value, members=tuple(map(promote_value, value.members, type_.members)))
    if value.kind == "real" or type_.kind == "int":
        return value
    return replace(
        value,
        get_element=lambda indices: cast_to_kind(value.get_element(indices), "real"),
        kind="real",
    )


def _pass_argument(context: Context, value: Value | str) -> Value | str:
    """Prepare `value` as an argument. A callee cannot modify it, so a view needs no copy."""
    if isinstance(value, str | Closure):
        return value
    return map_leaves(context.materialize_argument, value)


def _inline_function(
    context: Context, function: tree.Function, arguments: Sequence[Binding], frame: Frame
) -> Value:
    """Inline `function` in `frame`, binding its parameters to `arguments`."""
    frame.function = function
    frame.is_autodiff = has_autodiff_type(*(argument.value for argument in arguments))
    for formal, actual in zip(function.arguments, arguments, strict=True):
        value = _pass_argument(context, actual.value)
        value = value if isinstance(value, str) else promote_value(value, formal.type)
        frame.bindings[formal.name] = replace(actual, value=value)
    assert function.body is not None
    with context.enter_frame(frame), context.enter_block([]) as body:
        context.lower_statements([function.body])
    if len(frame.returns) == 1 and frame.returns[0][0] is body:
        result = frame.returns[0][1]
    elif frame.returns:
        blocks, values = zip(*frame.returns, strict=True)
        result = map_leaves(
            lambda *returned: context.merge_branch_values(list(zip(blocks, returned, strict=True))),
            *values,
        )
    else:  # a void function, or one that always fails
        result = context.make_placeholder(function.result, make_constant(0.0))
    if frame.return_flag:
        context.emit_statement(ir.Declare, frame.return_flag, FALSE)
    context.block += body
    return map_leaves(
        lambda t: replace(t, is_autodiff=frame.is_autodiff and t.kind == "real"), result
    )


def _get_propto(context: Context, name: str, unnormalized: bool) -> Expr:
    """Return whether the call drops constant terms. A non-density inherits its caller's flag."""
    return FALSE if name.endswith(DENSITY_SUFFIXES) and not unnormalized else context.frame.propto


def inline_user_call(
    context: Context, callee: tree.Call | tree.FunctionReference, arguments: Sequence[Binding]
) -> Value:
    """Inline the user function `callee`, or emit a blocker for an unsupported recursion."""
    assert callee.definition is not None
    function = context.program.functions[callee.definition]
    if function.body is None:
        return context.emit_opaque(
            function.result,
            [argument.value for argument in arguments],
            f"`{function.name}` is defined in C++",
            "define it in Stan",
            callee.position,
        )
    if callee.definition in context.recursive_calls:
        return context.recursive_calls[callee.definition](arguments)
    if any(frame.function is function for frame in context.frames):
        return context.emit_opaque(
            function.result,
            [argument.value for argument in arguments],
            f"`{function.name}` is recursive, and is void, has side effects, is unnormalized, "
            "is complex or recurses through a solver",
            "write the recursion as a loop",
            callee.position,
        )
    propto = _get_propto(context, function.name, callee.unnormalized)

    def inline_body(bindings: Sequence[Binding]) -> Value:
        return _inline_function(context, function, bindings, Frame(propto=propto))

    def inline_call() -> Value:
        assert callee.definition is not None
        if is_recursive(context, callee.definition) and _is_repeatable(callee, function):
            return lower_recursion(context, callee.definition, arguments, inline_body)
        return inline_body(arguments)

    if context.call_sizes is None:
        return inline_call()
    # The blockers of a call depend only on which of its operations can move to the host.
    key = (callee.definition, None in context.guards, *(a.host is None for a in arguments))
    if key in context.call_sizes:
        context.skipped_statement_count += context.call_sizes[key]
        return context.make_unknown_value(function.result)
    start = context.inlined_statement_count
    result = inline_call()
    context.call_sizes[key] = context.inlined_statement_count - start
    return result


def _is_repeatable(callee: tree.Call | tree.FunctionReference, function: tree.Function) -> bool:
    """Return whether `lower_recursion` can run the body of `function` for all its activations."""
    types = (function.result, *(argument.type for argument in function.arguments))
    # Only the outermost activation of an unnormalized density would drop its constants.
    return not (
        has_side_effect(callee)
        or callee.unnormalized
        or any(t.is_complex or t.kind == "void" for t in types)
    )


def inline_library_call(
    context: Context,
    name: str,
    types: Sequence[Type],
    arguments: Sequence[Value | str],
    unnormalized: bool = False,
) -> Value | None:
    """Inline the library function `name`, or return None if it has no overload for `types`."""
    resolution = resolve_library_call(name, tuple(types))
    if resolution is None:
        return None
    large_name = get_large_matrix_implementations().get(name)
    if large_name and has_large_matrix(context, arguments):
        resolution = resolve_library_call(large_name, tuple(types)) or resolution
    if resolution.primitive:
        operands = [as_tensor(argument) for argument in arguments]
        return map_elements(
            context, name, partial(apply_operator, resolution.primitive.name), operands
        )
    if not context.frame.is_library:
        context.called_function = name
    propto = _get_propto(context, name, unnormalized)
    result = _inline_vectorized_call(context, name, resolution, arguments, propto)
    if name.endswith(DENSITY_SUFFIXES) and not has_autodiff_type(*arguments):
        return make_scalar(make_select(propto, 0.0, as_tensor(result).expr))
    return result


def _inline_vectorized_call(
    context: Context,
    name: str,
    resolution: Resolution,
    arguments: Sequence[Value | str],
    propto: Expr,
) -> Value:
    function = resolution.function
    assert function is not None
    pairs = list(zip(arguments, resolution.mapped_axes, strict=True))
    containers = zip(function.arguments, resolution.mapped_axes, strict=True)
    frame = Frame(
        is_library=True,
        propto=propto,
        jacobian=context.frame.jacobian and not name.endswith("_constrain"),
        containers=frozenset(formal.name for formal, axes in containers if axes),
    )
    shapes = [as_tensor(value).shape[:axes] for value, axes in pairs if axes]
    if not shapes:
        return _inline_function(context, function, [Binding(value) for value in arguments], frame)
    for shape in shapes[1:]:
        context.check_sizes(shapes[0], shape, context.called_function)
    pairs = [(value if axes else _pass_argument(context, value), axes) for value, axes in pairs]

    def inline_element(indices: Indices) -> Tensor:
        bindings = [
            Binding(as_tensor(value).get_subtensor(indices) if axes else value)
            for value, axes in pairs
        ]
        return as_tensor(_inline_function(context, function, bindings, frame))

    is_autodiff = has_autodiff_type(*arguments)
    if function.result.kind == "void":
        with context.emit_element_loops(shapes[0]) as indices:
            return inline_element(indices)
    if resolution.reduction == "map":
        return context.stack_tensors(shapes[0], inline_element, name)
    if resolution.reduction == "sum":
        result = context.emit_sum(shapes[0], "real", lambda indices: inline_element(indices).expr)
    else:
        result = context.declare_scalar("product", "real", 1.0)[()]
        with context.emit_element_loops(shapes[0]) as indices:
            context.emit_store(result, inline_element(indices).expr * result)
    if checks_scalars_when_empty(name) and isinstance(loop := context.block[-1], ir.For):
        context.block[-1:] = _hoist_invariant_checks(loop)
    return make_scalar(result, is_autodiff)


def _hoist_invariant_checks(loop: ir.For) -> ir.Block:
    """Move the invariant checks of `loop` before it, so that they run even if it is empty."""
    accesses = summarize_accesses(loop)
    invariant_checks = [
        s
        for s in loop.body
        if isinstance(s, ir.Check) and all(map(accesses.is_invariant, (s.condition, *s.values)))
    ]
    remaining_loop = loop.replace_blocks([[s for s in loop.body if s not in invariant_checks]])
    return [
        *ir.map_expressions(invariant_checks, make_substitution({loop.index: ZERO})),
        remaining_loop,
    ]
