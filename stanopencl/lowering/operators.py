"""Lowers Stan's operators on scalars and containers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from stanopencl.frontend.scope import PROBABILITY_SUFFIXES
from stanopencl.ir.expressions import TRUE, Expr, apply_operator, make_size, to_real
from stanopencl.lowering import dense
from stanopencl.lowering.builder import Builder, cast_to_kind
from stanopencl.lowering.shapes import Builtin, CallSite, transpose_tensor
from stanopencl.lowering.values import Indices, Tensor, has_autodiff_type, make_scalar


def map_elements(
    builder: Builder, name: str, function: Callable[..., Expr], args: Sequence[Tensor]
) -> Tensor:
    """Apply `function` elementwise to `args`, broadcasting scalars. `name` labels size errors."""
    is_autodiff = has_autodiff_type(*args)
    shapes = [arg.shape for arg in args if arg.shape]
    if not shapes:
        x = function(*(arg.expr for arg in args))
        return make_scalar(x, is_autodiff and x.kind == "real")
    for shape in shapes[1:]:
        builder.check_sizes(shapes[0], shape, name)
    args = [arg if arg.shape else builder.snapshot_tensor(arg) for arg in args]

    def get_element(indices: Indices) -> Expr:
        return function(*(arg.get_element(indices if arg.shape else ()) for arg in args))

    kind = function(*(cast_to_kind(make_size("any"), arg.kind) for arg in args)).kind
    return Tensor(shapes[0], get_element, kind, is_autodiff and kind == "real", is_view=False)


def _make_elementwise_builtin(op: str) -> Builtin:
    return lambda site, *args: map_elements(
        site.context, site.name, partial(apply_operator, op), args
    )


def _get_scalar_multiply(site: CallSite) -> Callable[..., Expr]:
    """Return the scalar multiplication. Only a library distribution may contract it to an `fma`."""
    frame = site.context.frame
    may_contract = frame.is_library and site.context.called_function.endswith(PROBABILITY_SUFFIXES)
    return partial(apply_operator, "multiply" if may_contract else "rounded_multiply")


def _lower_comparison(builder: Builder, a: Expr, b: Expr, is_strict: bool) -> Tensor:
    if a.kind == b.kind == "int" and builder.proves_less_equal(a + is_strict, b):
        return make_scalar(TRUE)
    return make_scalar(a < b if is_strict else a <= b)


def _lower_divide(site: CallSite, a: Tensor, b: Tensor) -> Tensor:
    if site.result.kind != "int":
        return _make_elementwise_builtin("divide")(site, a, b)  # type: ignore[return-value]
    divisor = site.context.capture_scalar(b.expr)
    site.context.emit_check(
        apply_operator("logical_neq", divisor, 0), f"{site.name}: an int is divided by zero"
    )
    return make_scalar(a.expr % divisor if site.name == "modulus" else a.expr // divisor)


def _lower_multiply(site: CallSite, a: Tensor, b: Tensor) -> Tensor:
    context, multiply = site.context, _get_scalar_multiply(site)
    if not (a.shape and b.shape):
        return map_elements(context, site.name, multiply, (a, b))
    is_autodiff = has_autodiff_type(a, b)
    # An operand is materialized first if the product reads its elements more than once.
    if site.types[0].kind == "vector":
        a, b = context.materialize_tensor(a), context.materialize_tensor(b)
        return Tensor(
            (*a.shape, *b.shape),
            lambda indices: multiply(a.get_element(indices[:1]), b.get_element(indices[1:])),
            "real",
            is_autodiff,
            is_view=False,
        )
    context.check_sizes(a.shape[-1:], b.shape[:1], "multiply")
    if dense.is_large_product(context, a, b):
        return dense.emit_dense_product(context, a, b)
    a, b = (
        (context.materialize_tensor(a) if len(b.shape) == 2 else a),
        (context.materialize_tensor(b) if len(a.shape) == 2 else b),
    )
    left_rank = len(a.shape) - 1

    def get_element(indices: Indices) -> Expr:
        def get_term(k: Indices) -> Expr:
            return to_real(a.get_element((*indices[:left_rank], *k))) * b.get_element(
                (*k, *indices[left_rank:])
            )

        return context.emit_sum(a.shape[-1:], "real", get_term)

    shape = (*a.shape[:-1], *b.shape[1:])
    return (
        Tensor(shape, get_element, "real", is_autodiff, is_view=False)
        if shape
        else make_scalar(get_element(()), is_autodiff)
    )


def _scale_rows(site: CallSite, scales: Tensor, matrix: Tensor) -> Tensor:
    scales, multiply = site.context.materialize_tensor(scales), _get_scalar_multiply(site)
    site.context.check_sizes(scales.shape, matrix.shape[:1], site.name)
    return replace(
        matrix,
        get_element=lambda indices: multiply(
            scales.get_element(indices[:1]), matrix.get_element(indices)
        ),
        is_autodiff=has_autodiff_type(scales, matrix),
        is_view=False,
        origin=(),
    )


OPERATORS: dict[str, Builtin] = {
    **{
        op: _make_elementwise_builtin(op) for op in ("add", "subtract", "minus", "logical_negation")
    },
    **{op: _make_elementwise_builtin(op) for op in ("logical_eq", "logical_neq")},
    "logical_lt": lambda site, a, b: _lower_comparison(
        site.context, a.expr, b.expr, is_strict=True
    ),
    "logical_lte": lambda site, a, b: _lower_comparison(
        site.context, a.expr, b.expr, is_strict=False
    ),
    "logical_gt": lambda site, a, b: _lower_comparison(
        site.context, b.expr, a.expr, is_strict=True
    ),
    "logical_gte": lambda site, a, b: _lower_comparison(
        site.context, b.expr, a.expr, is_strict=False
    ),
    "plus": lambda site, x: x,
    "elt_multiply": lambda site, *args: map_elements(
        site.context, site.name, _get_scalar_multiply(site), args
    ),
    "multiply": _lower_multiply,
    "divide": _lower_divide,
    "elt_divide": _lower_divide,
    "modulus": _lower_divide,
    "diag_pre_multiply": _scale_rows,
    "diag_post_multiply": lambda site, m, v: transpose_tensor(
        _scale_rows(site, v, transpose_tensor(m))
    ),
}
