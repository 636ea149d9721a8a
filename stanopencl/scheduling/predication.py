"""Builds the variant for devices whose lanes communicate through local memory.

There a lane reduction is a work-group barrier, which every work-item must reach. So the control
flow around reductions and barriers becomes uniform, and the other statements are predicated.

Precondition: the scalar variant has its barriers.
Postcondition: a kernel with lane loops has a variant whose collectives are in uniform control flow.
"""

from dataclasses import replace
from itertools import groupby

from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import ZERO, Array, Expr, make_equal, make_select
from stanopencl.ir.reduction_operators import MAX
from stanopencl.ir.schedule import (
    GROUP_SIZE,
    WORK_ITEM,
    Barrier,
    Evaluate,
    GridLoop,
    Kernel,
    Level,
    MaskedStore,
    Reduce,
)
from stanopencl.runtime.abi import Binding, Variant


def predicate_collectives(kernel: Kernel) -> Kernel:
    body = list(kernel.variants[Variant.SCALAR])
    [(index, loop)] = ((n, s) for n, s in enumerate(body) if isinstance(s, GridLoop))
    if not _has_collective(loop):
        return kernel
    has_work = kernel.get_symbol(Binding.WORK_ITEM_COUNT) > WORK_ITEM
    is_active = has_work & (loop.index < loop.extent)
    predicated = _predicate_block(kernel, loop.body, is_active, frozenset((loop.index,)))
    # Without a barrier after it, PoCL 3.1 can run the loop's last statements twice.
    body[index : index + 1] = [replace(loop, body=predicated, is_padded=True), Barrier()]
    return kernel.replace_variant(Variant.UNIFORM, body)


def _has_collective(s: ir.Statement) -> bool:
    return any(isinstance(t, Reduce | Barrier) for t in ir.walk_statements([s]))


def _predicate_block(
    kernel: Kernel, block: ir.Block, is_active: Expr, varying_indices: frozenset[Expr]
) -> ir.Block:
    """Return `block` for all work-items to run, with effects only where `is_active` holds.

    `varying_indices` differ between work-items, or are out of range in the inactive ones.
    """
    result: list[ir.Statement] = []
    for has_collective, run in groupby(block, _has_collective):
        statements = [s for s in run if not isinstance(s, Evaluate)]
        if has_collective:
            for s in statements:
                result += _predicate_statement(kernel, s, is_active, varying_indices)
            continue
        result += (s for s in statements if isinstance(s, ir.Declare))
        # Only the lane that stores evaluates the operands, so no other reads the element meanwhile.
        guarded = [
            ir.If(s.condition, s.then) if isinstance(s, MaskedStore) else s
            for s in statements
            if not isinstance(s, ir.Declare)
        ]
        result += [ir.If(is_active, guarded)] if guarded else []
    return result


def _predicate_statement(
    kernel: Kernel, s: ir.Statement, is_active: Expr, varying_indices: frozenset[Expr]
) -> ir.Block:
    if isinstance(s, Reduce):
        return [replace(s, predicate=is_active)]
    written = {*kernel.privates, *kernel.loop.effects.writes}
    if all(
        x.indices.isdisjoint(varying_indices) and x.reads.isdisjoint(written) for x in s.operands
    ):
        return [ir.map_blocks(s, lambda b: _predicate_block(kernel, b, is_active, varying_indices))]
    if isinstance(s, ir.If):
        side = Array("side", "int")
        result = _assign_if_active(side, make_select(s.condition, 1, 2), is_active)
        for number, branch in enumerate(s.blocks, 1):
            result += _predicate_block(
                kernel, branch, make_equal(side[()], number), varying_indices
            )
        return result
    assert isinstance(s, ir.For)
    extent, max_extent = Array("extent", "int"), Array("max_extent", "int")
    body = _predicate_block(kernel, s.body, s.index < extent[()], varying_indices | {s.index})
    return [
        *_assign_if_active(extent, s.extent, is_active),
        Reduce(max_extent, MAX, Level.SUB_GROUP, extent, lane_count=GROUP_SIZE),
        ir.For(s.index, max_extent[()], body, position=s.position),
    ]


def _assign_if_active(scalar: Array, value: Expr, is_active: Expr) -> list[ir.Statement]:
    return [ir.Declare(scalar, ZERO), ir.If(is_active, [ir.Assign(scalar, (), value)])]
