"""Chooses the arrays to store row-major, so that the accesses of adjacent lanes are coalesced.

Precondition: lane loops are selected.
Postcondition: `row_major_arrays` is set. The runtime honors it where the rows are long.
"""

from collections.abc import Iterator
from dataclasses import replace

from stanopencl.analysis.dependence import summarize_accesses
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import Array, walk_subexpressions
from stanopencl.ir.program import Program
from stanopencl.ir.schedule import Kernel


def choose_layouts(program: Program) -> Program:
    kernels = (s for s in (*program.setup, *program.call) if isinstance(s, Kernel))
    accesses = [
        access
        for kernel in kernels
        if not kernel.version_of
        for access in _classify_accesses([kernel.loop], kernel, False)
    ]
    along_lanes = {array for array, is_along_lanes in accesses if is_along_lanes}
    otherwise = {array for array, is_along_lanes in accesses if not is_along_lanes}
    data = {a for a in along_lanes if a.storage == "data" and len(a.shape) > 1}
    # A square matrix is usually a dense call's operand, and stays column-major.
    scratch = {
        a
        for a in along_lanes - otherwise
        if a.storage == "local" and len(set(a.shape)) == len(a.shape) == 2
    }
    rows = _find_arrays_read_by_row(program)
    return replace(program, row_major_arrays=frozenset(data | scratch | rows))


def _find_arrays_read_by_row(program: Program) -> set[Array]:
    """Return the arrays of which each iteration of a host loop accesses one row."""
    return {
        array
        for step, loops in program.find_host_loops().items()
        if loops and isinstance(step, Kernel)
        for array, subscripts in summarize_accesses(step.loop).subscripts.items()
        if array.storage in ("data", "local", "table") and array in step.effects.accesses
        if any(at[1:] and loops[0].counter in at[0].reads and at[-1].indices for at in subscripts)
    }


def _classify_accesses(
    block: ir.Block, kernel: Kernel, is_in_lane_loop: bool
) -> Iterator[tuple[Array, bool]]:
    """Yield the array of each access, and whether lanes run along its last axis there."""
    lane_indices = {loop.index for loop in kernel.lanes.loops}
    for s in block:
        elements = (s.element,) if isinstance(s, ir.Write) else ()
        for x in walk_subexpressions(*s.operands, *elements, within=lambda x: bool(x.reads)):
            if x.op == "load" and x.args:
                yield x.leaf, is_in_lane_loop and not x.args[-1].indices.isdisjoint(lane_indices)
        for inner in s.blocks:
            yield from _classify_accesses(inner, kernel, is_in_lane_loop or s in kernel.lanes.loops)
