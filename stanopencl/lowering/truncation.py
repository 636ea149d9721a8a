"""Lowers the truncation in `y ~ family(...) T[lower, upper]`."""

from collections.abc import Sequence
from math import inf

from stanopencl.frontend import tree
from stanopencl.frontend.types import INT, REAL, Type
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import FALSE, Expr, make_product, make_select
from stanopencl.lowering import unsupported
from stanopencl.lowering.context import Context
from stanopencl.lowering.inlining import inline_library_call, inline_user_call
from stanopencl.lowering.values import Binding, Tensor, as_tensor, make_scalar


def lower_truncation(context: Context, density: tree.Call, bounds: tree.Truncation) -> None:
    """Emit the support test of `bounds`, and subtract the log normalizer of `density`."""
    variate, *arguments = (
        context.snapshot_tensor(as_tensor(context.lower_expression(a))) for a in density.arguments
    )
    types = [a.type for a in density.arguments[1:]]
    low, high = (
        context.snapshot_tensor(as_tensor(context.lower_expression(e))) if e else None
        for e in (bounds.lower, bounds.upper)
    )

    def is_outside(indices: tuple[Expr, ...]) -> Expr:
        y = variate.get_element(indices)
        return (y < low.expr if low else FALSE) | (y > high.expr if high else FALSE)

    outside_count = context.capture_scalar(context.emit_sum(variate.shape, "int", is_outside))
    context.emit_statement(
        ir.Accumulate, context.target, (), make_select(outside_count > 0, -inf, 0.0)
    )
    if low and density.name.endswith("_lpmf"):
        low = make_scalar(low.expr - 1)

    def emit_log_tail(
        suffix: str, bound: Tensor, values: Sequence[Tensor], argument_types: Sequence[Type]
    ) -> Tensor:
        name = density.name[: -len("lpdf")] + suffix
        definition = getattr(bounds, suffix)
        if definition is not None:
            callee = tree.FunctionReference(name, definition, position=density.position)
            return as_tensor(
                inline_user_call(context, callee, [Binding(v) for v in (bound, *values)])
            )
        result = inline_library_call(
            context, name, [INT if bound.kind == "int" else REAL, *argument_types], [bound, *values]
        )
        return as_tensor(
            result
            or context.emit_opaque(
                REAL, values, *unsupported.describe_unsupported(name), density.position
            )
        )

    def emit_log_normalizer(values: Sequence[Tensor], argument_types: Sequence[Type]) -> Expr:
        if low and high:
            log_cdfs = [
                emit_log_tail("lcdf", bound, values, argument_types) for bound in (high, low)
            ]
            return as_tensor(
                inline_library_call(context, "log_diff_exp", [REAL, REAL], log_cdfs)
            ).expr
        return emit_log_tail(
            "lccdf" if low else "lcdf", as_tensor(low or high), values, argument_types
        ).expr

    with context.emit_if(outside_count <= 0):
        containers = [argument for argument in arguments if argument.shape]
        if not containers:
            total = emit_log_normalizer(arguments, types) * make_product(variate.shape)
        elif low and high and bounds.lcdf is None:
            argument_types = [INT if argument.kind == "int" else REAL for argument in arguments]
            total = context.emit_sum(
                containers[0].shape,
                "real",
                lambda indices: emit_log_normalizer(
                    [a.get_subtensor(indices) if a.shape else a for a in arguments], argument_types
                ),
            )
        else:
            total = emit_log_normalizer(arguments, types)
        context.emit_statement(ir.Accumulate, context.target, (), -total)
