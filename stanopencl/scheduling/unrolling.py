"""Marks loops for unrolling, which lets a small private array stay in registers.

Precondition: the scalar variant exists.
Postcondition: each static nest that is a lane loop or indexes a private array has an `Unroll`.
"""

from dataclasses import replace

from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import ONE, ZERO, Expr
from stanopencl.ir.schedule import (
    ElementLoop,
    GridLoop,
    Kernel,
    LaneLoop,
    Loop,
    Unroll,
    make_slot_count,
)
from stanopencl.runtime.abi import Variant


def mark_unrolling(kernel: Kernel) -> Kernel:
    def mark_block(block: ir.Block) -> ir.Block:
        return [_mark_loop(ir.map_blocks(s, mark_block), kernel) for s in block]

    return kernel.replace_variant(Variant.SCALAR, mark_block(kernel.variants[Variant.SCALAR]))


def _mark_loop(s: ir.Statement, kernel: Kernel) -> ir.Statement:
    if not (isinstance(s, ir.For) and _is_program_loop(s)):
        return s
    loops = (t for t in ir.walk_statements([s]) if _is_program_loop(t))
    if not all(isinstance(t, ir.For) and t.extent.is_static for t in loops):
        return s
    unroll = Unroll(_get_trip_count(s), _count_bodies([s]))
    if isinstance(s, LaneLoop):
        return replace(s, unroll=unroll)
    if any(array.shape and array in kernel.privates for array in s.effects.accesses):
        return Loop(s.index, s.extent, s.body, unroll=unroll, position=s.position)
    return s


def _is_program_loop(s: ir.Statement) -> bool:
    """Return whether `s` is an inner loop of the program, and not one that mapping added."""
    return isinstance(s, ir.For | ir.While) and not isinstance(s, GridLoop | ElementLoop)


def _get_trip_count(loop: ir.For) -> Expr:
    return (
        make_slot_count(loop.extent, loop.lane_count) if isinstance(loop, LaneLoop) else loop.extent
    )


def _count_bodies(block: ir.Block) -> Expr:
    """Return the number of innermost bodies that `block` has when it is fully unrolled."""
    counts: dict[Expr, None] = {}
    for s in block:
        count = _count_bodies([t for inner in s.blocks for t in inner])
        if isinstance(s, ir.For) and _is_program_loop(s):
            counts[_get_trip_count(s) * count] = None
        elif count is not ONE:
            counts[count] = None
    return sum(counts, ZERO) if counts else ONE
