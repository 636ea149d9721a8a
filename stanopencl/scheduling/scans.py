"""Parallel scans, for long loops that carry only sums, maxima or minima, as `cumulative_sum` does.

Each chunk first reduces its own terms. A tree turns those into each chunk's initial value, and then
the chunks run the loop's body concurrently. The remaining iterations run last.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from stanopencl import cost_model
from stanopencl.analysis.dependence import summarize_accesses
from stanopencl.analysis.hints import Hints, estimate_size
from stanopencl.analysis.lanes import find_reduction_operator
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import (
    TRUE,
    Array,
    Expr,
    apply_operator,
    make_select,
    make_substitution,
)
from stanopencl.ir.names import NameGenerator
from stanopencl.ir.reduction_operators import match_update
from stanopencl.ir.schedule import Level, Scan, ScanAccumulator
from stanopencl.passes.loops.builders import (
    build_fill_loops,
    build_loop,
    clone_block,
    expand_arrays,
)
from stanopencl.scheduling.chunking import Chunking, choose_grid_chunking, choose_lane_chunking

_Variables = dict[ScanAccumulator, Array]


def recognize_scans(block: ir.Block, hints: Hints, level: Level) -> ir.Block:
    """Mark outermost loops for the grid, or the loops in a small grid's iteration for its lanes.

    Precondition: loops are fused. Postcondition: each long loop of that form is a `Scan`.
    """

    def recognize_loops(body: ir.Block) -> ir.Block:
        return [_recognize_loop(s, hints, level) for s in body]

    def is_small_grid(s: ir.Statement) -> bool:
        extent = estimate_size(s.extent, hints) if isinstance(s, ir.For) else None
        return extent is not None and 1 < extent <= cost_model.MAX_LANE_SCAN_GRID_EXTENT

    if level is Level.GRID:
        return recognize_loops(block)
    return [ir.map_blocks(s, recognize_loops) if is_small_grid(s) else s for s in block]


def lower_scans(block: ir.Block, names: NameGenerator) -> ir.Block:
    """Expand each `Scan` into its loops.

    Precondition: scans are outermost or directly in an outermost loop. Postcondition: none remains.
    """
    result: list[ir.Statement] = []
    for s in block:
        if isinstance(s, Scan):
            extent = apply_operator("int_max", 0, s.loop.extent)
            is_long = extent > cost_model.MAX_SERIAL_SCAN_EXTENT
            result += _expand_scan(s, choose_grid_chunking(names, extent, 1, is_long))
        elif isinstance(s, ir.For) and any(isinstance(t, Scan) for t in s.body):
            result += _lower_lane_scans(s)
        else:
            result.append(s)
    return result


def _recognize_loop(loop: ir.Statement, hints: Hints, level: Level) -> ir.Statement:
    if not (isinstance(loop, ir.For) and loop.extent.is_static):
        return loop
    extent = estimate_size(loop.extent, hints)
    if extent is not None and extent <= cost_model.MAX_SERIAL_SCAN_EXTENT:
        return loop
    accumulators = find_accumulators(loop)
    if level is Level.SUB_GROUP and all(
        find_reduction_operator(loop, a.update.array) for a in accumulators
    ):
        return loop  # Lanes share a plain reduction as it is.
    return Scan(loop, accumulators, level) if accumulators else loop


def find_accumulators(loop: ir.For) -> tuple[ScanAccumulator, ...]:
    """Return the scan accumulators if they are the only loop-carried dependences."""
    summary = summarize_accesses(loop)
    carried = set(filter(summary.carries_dependence, loop.effects.writes))
    accumulators = []
    for s, guard in _find_guarded_statements(loop.body, TRUE):
        if carried.isdisjoint(s.effects.writes):
            continue
        if not (isinstance(s, ir.Write) and not s.indices and (update := match_update(s))):
            return ()
        operator, term = update
        term = make_select(guard, term, operator.get_identity(term.kind))
        if s.array not in loop.effects.reads or term.reads & summary.variant_arrays:
            return ()
        accumulators.append(ScanAccumulator(s, operator, term))
    return tuple(accumulators) if len(accumulators) == len(carried) else ()


def _find_guarded_statements(block: ir.Block, guard: Expr) -> Iterator[tuple[ir.Statement, Expr]]:
    """Yield each statement of `block` and of its branches, with the condition for it to run."""
    for s in block:
        if isinstance(s, ir.If):
            yield from _find_guarded_statements(s.then, guard & s.condition)
            yield from _find_guarded_statements(s.otherwise, guard & ~s.condition)
        else:
            yield s, guard


def _lower_lane_scans(grid_loop: ir.For) -> ir.Block:
    """Move the iteration's arrays to global memory, where lanes see each other's elements."""
    body: list[ir.Statement] = []
    for s in grid_loop.body:
        if isinstance(s, Scan):
            body += _expand_scan(
                s, choose_lane_chunking(apply_operator("int_max", 0, s.loop.extent))
            )
        else:
            body.append(s)
    arrays = [s for s in body if isinstance(s, ir.Declare) and s.array.shape]
    declarations, rewrite = expand_arrays(arrays, grid_loop)
    fills: dict[ir.Statement, ir.Block] = {
        d: [build_fill_loops(d.array, d.fill, (), d)] if d.fill else [] for d in arrays
    }
    body = [*rewrite(ir.replace_statements(body, fills))]
    return [*(replace(d, fill=None) for d in declarations), grid_loop.replace_blocks([body])]


def _expand_scan(scan: Scan, chunking: Chunking) -> ir.Block:
    loop, accumulators, radix = scan.loop, scan.accumulators, chunking.radix
    arrays = {a: a.update.array for a in accumulators}
    counts = (chunking.count, *chunking.node_counts)
    # Each level holds its nodes' reductions, and then their exclusive scans within each parent.
    levels = [
        {a: Array(f"{x.name}_chunks", x.kind, (count,)) for a, x in arrays.items()}
        for count in counts
    ]

    def build_range(body: ir.Block, start: Expr, count: Expr = chunking.length) -> ir.For:
        def substitute_index(index: Expr) -> ir.Block:
            substitute = make_substitution({loop.index: start + index})
            return ir.map_expressions(clone_block(body), substitute)

        return build_loop(loop.index.leaf, count, substitute_index)

    def create_sums() -> _Variables:
        return {a: Array("chunk_sum", x.kind, is_ordered=True) for a, x in arrays.items()}

    def declare_sums(sums: _Variables) -> ir.Block:
        return [ir.Declare(x, a.operator.get_identity(x.kind)) for a, x in sums.items()]

    def reduce_node(
        level: _Variables, node: Expr, body: Callable[[_Variables], ir.For]
    ) -> ir.Block:
        sums = create_sums()
        stores = (ir.Assign(level[a], (node,), sums[a][()]) for a in accumulators)
        return [*declare_sums(sums), body(sums), *stores]

    def reduce_chunk(chunk: Expr) -> ir.Block:
        def add_terms(sums: _Variables) -> ir.For:
            updates = [a.operator.make_update(sums[a], a.term) for a in accumulators]
            return build_range(updates, chunk * chunking.length)

        return reduce_node(levels[0], chunk, add_terms)

    def scan_child(level: _Variables, child: Expr, sums: _Variables) -> ir.Block:
        body: list[ir.Statement] = []
        for a, array in sums.items():
            term = Array("chunk_sum", array.kind)
            body += [ir.Declare(term), ir.Assign(term, (), level[a][child])]
            body.append(ir.Assign(level[a], (child,), array[()]))
            body.append(a.operator.make_update(array, term[()]))
        return body

    def scan_children(height: int, node: Expr) -> ir.Block:
        def visit_child(sums: _Variables, number: Expr) -> ir.Block:
            child, count = node * radix + number, counts[height - 1]
            clamped = apply_operator("safe", child, count)
            return [ir.If(child < count, scan_child(levels[height - 1], clamped, sums))]

        return reduce_node(
            levels[height],
            node,
            lambda sums: build_loop("child", radix, partial(visit_child, sums)),
        )

    def rerun_chunk(chunk: Expr) -> ir.Block:
        # A chunk's terms are reduced apart from its prefixes, so that it ends exactly where the
        # next begins, and rounding never makes a sum of positive terms decrease.
        def add_prefixes(a: ScanAccumulator, value: Expr) -> Expr:
            node = chunk
            for level in levels:
                value, node = (
                    apply_operator(a.operator.primitive, level[a][node], value),
                    node // radix,
                )
            return value

        copies = {x: replace(x, storage="local") for x in arrays.values()}
        sums = create_sums()
        values = {
            a: ir.Assign(copies[x], (), add_prefixes(a, sums[a][()])) for a, x in arrays.items()
        }
        updates: dict[ir.Statement, ir.Block] = {
            a.update: [a.operator.make_update(sums[a], a.term), values[a]] for a in accumulators
        }
        body = ir.rename_arrays(ir.replace_statements(loop.body, updates), copies)
        return [
            *map(ir.Declare, copies.values()),
            *declare_sums(sums),
            *values.values(),
            build_range(body, chunk * chunking.length),
        ]

    inner_levels = (
        build_loop("node", counts[height], partial(scan_children, height), loop.position)
        for height in range(1, len(counts))
    )
    chunked_extent = chunking.count * chunking.length
    remainder = apply_operator("int_max", 0, loop.extent) - chunked_extent
    return [
        *(ir.Declare(array) for level in levels for array in level.values()),
        build_loop("chunk", chunking.count, reduce_chunk, loop.position),
        *inner_levels,
        build_loop("node", counts[-1], lambda node: scan_child(levels[-1], node, arrays)),
        build_loop("chunk", chunking.count, rerun_chunk, loop.position),
        build_range(loop.body, chunked_extent, remainder),
    ]
