"""Lowers declared constraints to calls of the library's transforms and validators."""

from stanopencl.frontend.types import INT, MATRIX, REAL, VECTOR
from stanopencl.ir.expressions import make_constant
from stanopencl.lowering.context import Context
from stanopencl.lowering.declared_types import PACKED_TYPES, TRANSFORMS, DeclaredType
from stanopencl.lowering.inlining import inline_library_call
from stanopencl.lowering.values import Tensor, as_tensor, make_scalar


def constrain_value(context: Context, declared: DeclaredType, free: Tensor) -> Tensor:
    """Transform the unconstrained `free` to the type `declared`, and add the log Jacobian."""
    sizes = declared.sizes[: 2 if declared.source.name == "cholesky_factor_cov" else 1]
    arguments = [make_scalar(n) for n in sizes if declared.source.name in PACKED_TYPES]
    return _call_transform(context, declared, "{}_jacobian", free, arguments)


def unconstrain_value(context: Context, declared: DeclaredType, value: Tensor) -> Tensor:
    return _call_transform(context, declared, "{}_unconstrain", value, [])


def validate_value(context: Context, declared: DeclaredType, value: Tensor, name: str) -> None:
    """Emit the checks that `value`, the variable `name`, satisfies the constraint of `declared`."""
    context.validated_variable = name
    _call_transform(context, declared, "validate_{}", value, [])
    context.validated_variable = ""


def _call_transform(
    context: Context, declared: DeclaredType, pattern: str, x: Tensor, sizes: list[Tensor]
) -> Tensor:
    """Call the library function whose name is `pattern` formatted with the constraint's name."""
    source, dims = declared.source, len(declared.outer) + len(declared.dims)
    if source.name in TRANSFORMS:
        element = VECTOR if len(x.shape) - dims == 1 else MATRIX
        types = [element.with_dims(dims), *[INT] * len(sizes)]
        name = pattern.format(TRANSFORMS[source.name])
        return as_tensor(inline_library_call(context, name, types, [x, *sizes]))
    if source.offset or source.multiplier:
        name, bounds = "offset_multiplier", [(source.offset, 0.0), (source.multiplier, 1.0)]
    elif source.lower or source.upper:
        name = "lower_" * bool(source.lower) + "upper_" * bool(source.upper) + "bound"
        bounds = [(end, 0.0) for end in (source.lower, source.upper) if end]
    else:
        return x
    arguments = [x]
    for node, default in bounds:
        bound = (
            as_tensor(context.lower_expression(node))
            if node
            else make_scalar(make_constant(default))
        )
        if missing_axes := bound.shape and len(x.shape) - len(bound.shape):
            bound = context.materialize_tensor(bound).broadcast_over(x.shape[:missing_axes])
        arguments.append(bound)
    types = [REAL.with_dims(len(argument.shape)) for argument in arguments]
    return as_tensor(inline_library_call(context, pattern.format(name), types, arguments))
