"""Builds the code that initializes a kernel's private arrays and reduces its partial sums."""

import functools
from collections.abc import Callable
from dataclasses import replace

from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import Array, Expr, make_index
from stanopencl.ir.reduction_operators import SUM
from stanopencl.ir.schedule import (
    BoundName,
    ElementLoop,
    GridLoop,
    Kernel,
    Unroll,
    make_slot_count,
    make_symbol,
)
from stanopencl.runtime.abi import Binding

_BuildBody = Callable[[tuple[Expr, ...]], ir.Block]


def build_private_loops(kernel: Kernel, array: Array, build_body: _BuildBody) -> ir.Block:
    """Return loops over the elements of `array` that a work-item holds."""
    layout = kernel.privates[array]
    element_count = make_symbol(BoundName(array, Binding.ELEMENT_COUNT))
    indices = tuple(make_index("c") for _ in array.shape)
    block = build_body(indices)
    for axis in reversed(range(len(indices))):
        extent = array.shape[axis]
        if layout and layout.axis == axis:
            extent = make_slot_count(extent, layout.lane_count)
        block = [ElementLoop(indices[axis], extent, block, unroll=Unroll(extent, element_count))]
    return block


def build_private_fill(kernel: Kernel, array: Array, value: Expr) -> ir.Block:
    return build_private_loops(kernel, array, lambda indices: [ir.Assign(array, indices, value)])


def build_variant(
    kernel: Kernel,
    grid_loop: GridLoop,
    store_partial: Callable[[Array, Array, tuple[Expr, ...]], ir.Block],
) -> ir.Block:
    """Return `grid_loop` with the code that accumulates each partial buffer in a private array.

    `store_partial` takes the buffer, the private array and the indices of one of its elements.
    """
    prologue: list[ir.Statement] = []
    epilogue: list[ir.Statement] = []
    for partial, private in kernel.partials.items():
        prologue.append(ir.Declare(private))
        if private.shape:
            is_allocated = make_symbol(BoundName(private, Binding.IS_ALLOCATED))
            fill = build_private_fill(kernel, private, SUM.get_identity(private.kind))
            prologue.append(ir.If(is_allocated, fill))
        epilogue += build_private_loops(
            kernel, private, functools.partial(store_partial, partial, private)
        )
    body = ir.rename_arrays(grid_loop.body, kernel.partials, lambda _, indices: indices[1:])
    return [*prologue, replace(grid_loop, body=_expand_private_fills(kernel, body)), *epilogue]


def _expand_private_fills(kernel: Kernel, block: ir.Block) -> ir.Block:
    result: list[ir.Statement] = []
    for s in block:
        if isinstance(s, ir.Declare) and s.fill and s.array.shape and s.array in kernel.privates:
            result += [replace(s, fill=None), *build_private_fill(kernel, s.array, s.fill)]
        else:
            result.append(ir.map_blocks(s, lambda inner: _expand_private_fills(kernel, inner)))
    return result
