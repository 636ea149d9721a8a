"""Adjoint propagation through a device-wide matrix product."""

from collections.abc import Mapping
from dataclasses import replace

from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import TRUE, Array, Expr, make_index, make_select
from stanopencl.passes.loops.builders import build_loop_nest


def differentiate_product(s: ir.DenseCall, adjoints: Mapping[Array, Array]) -> ir.Block:
    """Return statements that accumulate the adjoints of the active inputs of the product `s`."""
    (result,), (a, b) = s.outputs, s.inputs
    seed = replace(result, array=adjoints[result.array])
    out: list[ir.Statement] = []
    if seed.triangle:
        out += _build_triangle_mask(seed, s)
    for operand, factors in ((a, (seed, b.T)), (b, (a.T, seed))):
        if operand.array in adjoints:
            adjoint = adjoints[operand.array]
            # A separate array lets the accumulation fuse with the loop that reads the adjoint.
            contribution = Array(f"{adjoint.name}_part", "real", adjoint.shape)
            output = replace(operand, array=contribution)
            out += [
                ir.Declare(contribution),
                replace(s, outputs=(output,), inputs=factors, guard=TRUE),
            ]
            out += _build_array_accumulation(adjoint, contribution, s)
    return out if s.guard is TRUE else [ir.If(s.guard, out, position=s.position)]


def _build_triangle_mask(matrix: ir.Matrix, origin: ir.Statement) -> ir.Block:
    """Return loops that zero `matrix` outside its triangle, at the position of `origin`."""
    loops, indices = _make_axis_loops(matrix.array, origin)
    is_stored_upper = matrix.transposed != (matrix.triangle == "upper")
    row, column = indices[::-1] if is_stored_upper else indices
    value = make_select(row >= column, matrix.array[indices], 0.0)
    return build_loop_nest(
        loops, [ir.Assign(matrix.array, indices, value, position=origin.position)]
    )


def _build_array_accumulation(total: Array, addend: Array, origin: ir.Statement) -> ir.Block:
    """Return loops that add `addend` to `total`, at the position of `origin`."""
    loops, indices = _make_axis_loops(total, origin)
    accumulation = ir.Accumulate(total, indices, addend[indices], position=origin.position)
    return build_loop_nest(loops, [accumulation])


def _make_axis_loops(array: Array, origin: ir.Statement) -> tuple[list[ir.For], tuple[Expr, ...]]:
    """Return an empty loop for each axis of the vector or matrix `array`, and their indices."""
    loops = [
        ir.For(make_index(name), extent, (), position=origin.position)
        for name, extent in zip("ij", array.shape, strict=False)
    ]
    return loops, tuple(loop.index for loop in loops)
