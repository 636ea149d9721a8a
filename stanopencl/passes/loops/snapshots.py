"""Copies a recurrence's state before a loop nest that reads each of its elements repeatedly.

Reverse mode saves every load of an array that is later overwritten. For `x = A * x` that is one
value for each element of `A`, but with the copy it is one for each element of `x`.

Precondition: stores are not forwarded between this pass and differentiation.
Postcondition: such a nest reads the copy, which is never overwritten.
"""

from collections.abc import Iterator

from stanopencl.analysis.dependence import strip_clamp, summarize_accesses
from stanopencl.analysis.regions import Region, find_region, localize_regions
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import Array, Expr, walk_subexpressions
from stanopencl.passes.loops.builders import copy_into_local


def snapshot_states(block: ir.Block, carried: frozenset[Array] = frozenset()) -> ir.Block:
    """`carried` holds the arrays that an enclosing loop overwrites."""
    result: list[ir.Statement] = []
    for s in block:
        inner = carried
        if isinstance(s, ir.For):
            regions = list(_find_reused_regions(s, carried - s.effects.writes))
            result += (t for region in regions for t in copy_into_local(region, s))
            [s] = localize_regions([s], regions) if regions else [s]
        if isinstance(s, ir.For):
            inner |= set(filter(summarize_accesses(s).carries_dependence, s.effects.writes))
        result.append(ir.map_blocks(s, lambda body, inner=inner: snapshot_states(body, inner)))  # type: ignore[misc]
    return result


def _find_reused_regions(loop: ir.For, candidates: frozenset[Array]) -> Iterator[Region]:
    if candidates.isdisjoint(loop.effects.reads):
        return
    summary = summarize_accesses(loop)
    for array in (a for a in summary.subscripts if a in candidates and a.shape):
        region = find_region(summary, array, is_per_iteration=False)
        if array not in loop.extent.reads and _has_reuse([loop], region, {}):
            yield region


def _has_reuse(block: ir.Block, region: Region, extents: dict[Expr, Expr]) -> bool:
    """Return whether a load covers `region` in fewer loops than enclose it."""
    for s in block:
        for x in walk_subexpressions(*s.operands, within=lambda x: region.array in x.reads):
            if x.op == "load" and x.leaf is region.array:
                indices = tuple(map(strip_clamp, region.drop_fixed_axes(x.args)))
                covers = tuple(map(extents.get, indices)) == region.local.shape
                if covers and len(set(indices)) == len(indices) < len(extents):
                    return True
        inner = {**extents, s.index: s.extent} if isinstance(s, ir.For) else extents
        if any(_has_reuse(body, region, inner) for body in s.blocks):
            return True
    return False
