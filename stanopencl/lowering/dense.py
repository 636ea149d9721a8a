"""Lowers operations on large matrices outside loops to device-wide `DenseCall` statements."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from stanopencl import cost_model
from stanopencl.analysis.dependence import strip_clamp
from stanopencl.analysis.hints import estimate_size, find_long_axis
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import Array, Expr, make_constant, make_index, make_select
from stanopencl.lowering.context import Context
from stanopencl.lowering.values import Tensor, Tuple, Value, has_autodiff_type, make_scalar


def _estimate_shape(context: Context, shape: Sequence[Expr]) -> list[int] | None:
    """Estimate each size of `shape`, or return None inside a loop or if a size is not static."""
    if context.extents or not all(n.is_static for n in shape):
        return None
    return [
        cost_model.ASSUMED_MATRIX_ORDER
        if (estimate := estimate_size(n, context.hints)) is None
        else estimate
        for n in shape
    ]


def has_large_matrix(context: Context, arguments: Sequence[Value | str]) -> bool:
    """Return whether a call with `arguments` should use a large-matrix implementation."""
    shapes = [
        _estimate_shape(context, x.shape) for x in arguments if isinstance(x, Tensor) and x.shape
    ]
    return None not in shapes and any(
        shape and len(shape) == 2 and min(shape) >= cost_model.MIN_DENSE_ORDER for shape in shapes
    )


def is_large_product(context: Context, a: Tensor, b: Tensor) -> bool:
    """Return whether the product of `a` and `b` should be a `DenseCall` rather than loops."""
    lengths = _estimate_shape(context, (*a.shape, *b.shape))
    if lengths is None or a.triangle or b.triangle:
        return lengths is not None
    if len(lengths) < 4:
        inner_size = estimate_size(b.shape[0], context.hints)
        return (
            len(lengths) == 3
            and inner_size is not None
            and inner_size > max(cost_model.MAX_FUSED_ROW_LENGTH, min(lengths))
        )
    m, k, _, n = lengths
    return (
        m * k * n > cost_model.MAX_FUSED_PRODUCT_WORK
        and m * k * n > cost_model.MAX_FUSED_PRODUCT_WORK_PER_ROW * max(m, k, n)
    )


def _lower_operand(context: Context, x: Tensor) -> ir.Matrix:
    """Return `x` as an entire immutable array, possibly transposed; copy it if it is not one."""
    probe = tuple(make_index("any") for _ in x.shape)
    element = x.get_element(probe) if x.is_view else None
    if (
        element
        and element.op == "load"
        and element.kind == "real"
        and context.is_immutable(element)
    ):
        indices, shape = tuple(map(strip_clamp, element.args)), element.leaf.shape
        if (indices, shape) in ((probe, x.shape), (probe[::-1], x.shape[::-1])):
            return ir.Matrix(element.leaf, indices != probe, x.triangle)
    array = context.allocate_array("operand", "real", x.shape)
    context.copy_tensor(context.view_array(array, x.shape), x)
    return ir.Matrix(array, False, x.triangle)


def _allocate_result(context: Context, name: str, shape: Sequence[Expr]) -> Array:
    array = context.allocate_array(name, "real", shape)
    context.immutable_arrays.add(array)
    return array


def emit_dense_product(
    context: Context, a: Tensor, b: Tensor, triangle: ir.Triangle = None
) -> Tensor:
    """Emit the product of `a` and `b`. If `triangle` is given, the result is zero outside it."""
    left, right = _lower_operand(context, a), _lower_operand(context, b)
    shape = (*a.shape[:-1], *b.shape[1:])
    array = _allocate_result(context, "product", shape)
    is_row_vector = len(a.shape) == 1
    triangle = triangle or (a.triangle if a.triangle == b.triangle else None)
    context.emit_statement(
        ir.DenseCall,
        "product",
        (ir.Matrix(array, is_row_vector, triangle),),
        (left.T if is_row_vector else left, right),
    )
    return replace(context.view_array(array, shape, has_autodiff_type(a, b)), triangle=triangle)


def _make_triangular_intrinsic(operation: str) -> Callable[[Context, Tensor], Value]:
    def emit_operation(context: Context, a: Tensor) -> Value:
        source, array = _lower_operand(context, a), _allocate_result(context, operation, a.shape)
        context.emit_statement(
            ir.DenseCall, operation, (ir.Matrix(array, False, "lower"),), (source,)
        )
        return replace(context.view_array(array, a.shape), triangle="lower")

    return emit_operation


def _emit_inverse(context: Context, a: Tensor) -> Value:
    source = _lower_operand(context, a)
    arrays = (
        _allocate_result(context, "inverse", a.shape),
        _allocate_result(context, "pivots", a.shape[:1]),
    )
    context.emit_statement(ir.DenseCall, "inverse", tuple(map(ir.Matrix, arrays)), (source,))
    return Tuple(tuple(context.view_array(array, array.shape) for array in arrays))


def _get_lower_triangle(context: Context, a: Tensor) -> Tensor:
    if a.triangle == "lower":
        return a

    def get_element(indices: tuple[Expr, ...]) -> Expr:
        return make_select(indices[0] >= indices[1], a.get_element(indices), 0.0)

    return Tensor(a.shape, get_element, "real", a.is_autodiff, is_view=False, triangle="lower")


# Keyed by the name that library code calls; see docs/library.md.
DENSE_INTRINSICS: dict[str, Callable[..., Value]] = {
    "raw_cholesky": _make_triangular_intrinsic("cholesky"),
    "raw_lower_inverse": _make_triangular_intrinsic("lower_inverse"),
    "raw_inverse": _emit_inverse,
    "lower_product": lambda context, a, b: emit_dense_product(context, a, b, "lower"),
    "lower_part": _get_lower_triangle,
    "is_tall": lambda context, x: make_scalar(
        make_constant(find_long_axis(x.shape, context.hints) == 0)
    ),
    "with_origin": lambda context, x, *origin: replace(context.snapshot_tensor(x), origin=origin),
    "has_origin": lambda context, x: make_scalar(make_constant(bool(x.origin))),
    "origin": lambda context, x, number: x.origin[number.expr.leaf - 1],
}
