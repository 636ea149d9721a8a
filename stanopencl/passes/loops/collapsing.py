"""Loop collapsing: makes one loop of a nest over a matrix, so that any shape fills a grid.

Precondition: none. It runs after fusion, which matches loops by their extents.
Postcondition: a parallel outermost nest that uses no variable of its outer loop is a single loop.
"""

from stanopencl.analysis.dependence import strip_clamp, summarize_accesses
from stanopencl.analysis.hints import DEVICE_GROUP_SIZE
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import (
    Array,
    apply_operator,
    make_equal,
    make_index,
    make_select,
    make_substitution,
)
from stanopencl.passes.loops.distribution import distribute_loop


def collapse_loops(block: ir.Block) -> ir.Block:
    return [t for s in block for t in (_collapse_nests(s) if isinstance(s, ir.For) else [s])]


def _collapse_nests(loop: ir.For) -> ir.Block:
    """Distribute `loop` at each collapsible inner loop across which no variable is live."""
    if not summarize_accesses(loop).is_parallel:
        return [loop]
    live: set[Array] = set()
    segments: list[list[ir.Statement]] = [[]]
    collapsed: dict[int, ir.For] = {}  # by the index of the segment
    for index, s in enumerate(loop.body):
        live = {a for a in live if any(a in t.effects.accesses for t in loop.body[index:])}
        if not live and isinstance(s, ir.For) and (single_loop := _collapse_pair(loop, s)):
            collapsed[len(segments)] = single_loop
            segments += [[s], []]
        else:
            segments[-1].append(s)
            live |= {s.array} if isinstance(s, ir.Declare) else set()
    if not (collapsed and (distributed := distribute_loop(loop, segments))):
        return [loop]
    return [collapsed.get(index, s) for index, s in enumerate(distributed[1]) if s.body]


def _collapse_pair(outer: ir.For, inner: ir.For) -> ir.For | None:
    if not (outer.extent.is_static and inner.extent.is_static):
        return None
    index = make_index("element")
    rows, columns = (apply_operator("int_max", 0, loop.extent) for loop in (outer, inner))
    by_columns, by_rows = (index % rows, index // rows), (index // columns, index % columns)
    on_cpu, on_gpu = (
        by_rows if _prefers_row_order(outer, inner, is_cpu) else by_columns
        for is_cpu in (True, False)
    )
    values = (
        make_select(make_equal(DEVICE_GROUP_SIZE, 1), *pair)
        for pair in zip(on_cpu, on_gpu, strict=True)
    )
    indices = dict(zip((outer.index, inner.index), values, strict=True))
    body = ir.map_expressions(inner.body, make_substitution(indices))
    loop = ir.For(index, rows * columns, body, position=outer.position)
    summary = summarize_accesses(loop)
    # Some array must span both loops, or the product of the extents could overflow.
    is_spanned = any(map(summary.get_common_proofs, summary.subscripts))
    is_disjoint = all(summary.get_common_proofs(a) for a in loop.effects.writes if a.shape)
    return loop if is_spanned and is_disjoint and summary.is_parallel else None


def _prefers_row_order(outer: ir.For, inner: ir.For, is_cpu: bool) -> bool:
    """Return whether to vary the inner index fastest.

    A CPU stores matrices by row, except those in the point or the result; a GPU stores by column.
    """
    indices, votes = (outer.index, inner.index), 0
    for array, subscripts in summarize_accesses(inner).subscripts.items():
        for at in subscripts:
            if tuple(map(strip_clamp, at)) in (indices, indices[::-1]):
                contiguous = at[1] if is_cpu and not array.layout else at[0]
                votes += 1 if strip_clamp(contiguous) is inner.index else -1
            elif any(x.indices and strip_clamp(x) not in indices for x in at):
                return False  # dependence analysis follows the choice only in a plain subscript
    return votes > 0
