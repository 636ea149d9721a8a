"""Starts loads early, at the top of each grid iteration.

Precondition: the scalar variant exists.
Postcondition: it prefetches its streams, and issues scalar loads ahead of its lane reductions.
"""

from dataclasses import replace

from stanopencl import cost_model
from stanopencl.analysis.dependence import strip_clamp, summarize_accesses
from stanopencl.analysis.work import get_loop_extents
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import ONE, Array, Expr, get_linear_terms, walk_subexpressions
from stanopencl.ir.schedule import Evaluate, GridLoop, Kernel, Prefetch
from stanopencl.runtime.abi import Variant


def insert_prefetches(kernel: Kernel) -> Kernel:
    early: list[ir.Statement] = [*map(Evaluate, _find_early_loads(kernel))]
    early += map(Prefetch, find_streams(kernel))
    body = [
        replace(s, body=[*early, *s.body]) if isinstance(s, GridLoop) else s
        for s in kernel.variants[Variant.SCALAR]
    ]
    return kernel.replace_variant(Variant.SCALAR, body)


def find_streams(kernel: Kernel) -> list[Array]:
    """Return the read-only vectors and matrices of which each iteration reads its own row."""
    loop, extents = kernel.loop, get_loop_extents(kernel.loop)
    return [
        array
        for array in kernel.arrays
        if array not in loop.effects.writes
        and array.shape[:1] == (loop.extent,)
        and len(array.shape) <= 2
        and any(
            at[0] is loop.index and tuple(map(extents.get, at[1:])) == array.shape[1:]
            for at in summarize_accesses(loop).subscripts[array]
        )
    ]


def has_sliding_windows(kernel: Kernel) -> bool:
    """Return whether the lane loops read only windows that advance by one element an iteration."""
    index = kernel.loop.index
    subscripts = [
        indices
        for loop in kernel.lanes.loops
        for array, accesses in summarize_accesses(loop).subscripts.items()
        for indices in accesses
        if array not in kernel.privates and array not in kernel.partials
        if any(loop.index in x.indices for x in indices)
        if any(x.reads or index in x.indices for x in indices)
    ]
    is_static = all(loop.extent.is_static for loop in kernel.lanes.loops)
    return (
        is_static
        and bool(subscripts)
        and all(
            len(at) == 1
            and not at[0].reads
            and get_linear_terms(strip_clamp(at[0])).get(index) == 1
            for at in subscripts
        )
    )


def has_indirect_rows(kernel: Kernel) -> bool:
    """Return whether a lane loop reads a contiguous row that the data selects."""

    def is_indirect_row(x: Expr, index: Expr) -> bool:
        is_contiguous = len(x.args) == 1 or x.leaf.layout[-1:] == (ONE,)
        is_indirect = any(a.reads and kernel.is_varying(a) for a in x.args)
        return is_contiguous and is_indirect and index in get_linear_terms(strip_clamp(x.args[-1]))

    return any(
        x.op == "load" and x.args and is_indirect_row(x, loop.index)
        for loop in kernel.lanes.loops
        if loop.extent.is_static
        for x in walk_subexpressions(*(x for s in loop.body for x in s.operands))
    )


def _find_early_loads(kernel: Kernel) -> list[Expr]:
    """Return the loads that the driver's compiler would not move ahead of a lane reduction."""
    if not kernel.lanes.loops:
        return []
    operands = (x for s in kernel.loop.body if not s.blocks for x in s.operands)
    written = {*kernel.loop.effects.writes, *kernel.privates}
    loads = (
        x for x in walk_subexpressions(*operands) if x.op == "load" and x.reads.isdisjoint(written)
    )
    return sorted(loads, key=lambda x: not x.indices)[: cost_model.MAX_EARLY_LOADS]
