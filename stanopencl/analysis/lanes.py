"""Finds the inner loops that the lanes of a sub-group can share within one grid iteration.

The lanes repeat everything else in the iteration, and each has its own copy of its variables. So a
shared loop may only update a reduction, write disjoint elements of a global array, or write a
private array of which each lane needs only the elements that it writes.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from stanopencl import cost_model
from stanopencl.analysis.dependence import strip_clamp, summarize_accesses
from stanopencl.analysis.hints import Hints, estimate_size
from stanopencl.analysis.pairs import estimate_pair_extent
from stanopencl.analysis.regions import is_small_state
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import Array, Expr, make_product
from stanopencl.ir.reduction_operators import SUM, ReductionOperator, match_update
from stanopencl.ir.schedule import LaneMapping


def analyze_lanes(grid_loop: ir.For, hints: Hints) -> LaneMapping:
    if ir.STATUS in grid_loop.effects.reads:
        return LaneMapping()
    replicated: set[Array] = set()
    while True:
        loops = tuple(_find_lane_loops(grid_loop.body, grid_loop, replicated, hints))
        layouts = _distribute_arrays(loops, grid_loop, hints)
        if not (failed := {array for array, layout in layouts.items() if layout is None}):
            distributed = {array: layout for array, layout in layouts.items() if layout}
            return LaneMapping(loops, distributed, _needs_barriers(loops, grid_loop))
        replicated |= failed


def find_reduced_arrays(loop: ir.For, grid_loop: ir.For, hints: Hints) -> set[Array]:
    """Return the small private arrays that `loop` only adds to, and that its lanes then reduce."""
    summary = summarize_accesses(loop)
    return {
        array
        for array in loop.effects.accumulates
        if _is_private(array, grid_loop) and summary.is_only_accumulated(array)
        if not is_scalar(array)
        if not any(loop.index in x.indices for at in summary.subscripts[array] for x in at)
        if is_worth_reducing(get_private_shape(array), loop, grid_loop, hints)
    }


def is_worth_reducing(shape: Sequence[Expr], loop: ir.For, grid_loop: ir.For, hints: Hints) -> bool:
    """Return whether reducing an array of `shape` across the lanes of `loop` repays its cost."""
    size, trip_count, grid_extent = (
        estimate_size(n, hints) for n in (make_product(shape), loop.extent, grid_loop.extent)
    )
    if pair_extent := estimate_pair_extent(loop, grid_loop, hints):
        limit = min(
            pair_extent // cost_model.MIN_TRIPS_PER_REDUCED_ELEMENT,
            cost_model.MAX_LANE_REDUCTION_ELEMENTS,
        )
        return (
            is_small_state(make_product(shape), grid_loop, hints) if size is None else size <= limit
        )
    if size is not None and _spans_private_array(loop, grid_loop):
        return size <= cost_model.MAX_PRIVATIZED_ELEMENTS
    if size is None or trip_count is None or grid_extent is None:
        return False
    return (
        grid_extent <= cost_model.MAX_LANE_REDUCTION_GRID_EXTENT
        and size <= trip_count // cost_model.MIN_TRIPS_PER_REDUCED_ELEMENT
        and size <= cost_model.MAX_LANE_REDUCTION_ELEMENTS
    )


def _spans_private_array(loop: ir.For, grid_loop: ir.For) -> bool:
    """Return whether `loop` runs over a private vector whose length varies between iterations."""
    return not loop.extent.is_static and any(
        _is_private(array, grid_loop) and tuple(map(strip_clamp, at)) == (loop.index,)
        for array, subscripts in summarize_accesses(loop).subscripts.items()
        for at in subscripts
    )


def find_reduction_operator(loop: ir.For, scalar: Array) -> ReductionOperator | None:
    """Return the operator if `loop` uses `scalar` only as the accumulator of one reduction."""
    operators = set()
    for s in ir.walk_statements(loop.body):
        if isinstance(s, ir.Write) and s.array is scalar:
            update = match_update(s)
            operators.add(update[0] if update and scalar not in update[1].reads else None)
        elif any(scalar in x.reads for x in s.operands):
            return None
    return operators.pop() if len(operators) == 1 else None


def get_private_shape(array: Array) -> tuple[Expr, ...]:
    """Return the shape without the axis of a partial array's copies."""
    return array.shape[array.storage == "partial" :]


def is_scalar(array: Array) -> bool:
    return not get_private_shape(array)


def _is_private(array: Array, grid_loop: ir.For) -> bool:
    return array.storage == "partial" or array not in grid_loop.effects.accesses


def _distribute_arrays(
    loops: Sequence[ir.For], grid_loop: ir.For, hints: Hints
) -> dict[Array, tuple[Expr, int] | None]:
    """For each private array that `loops` write, find an axis that only they index."""
    all_loops = (s for s in ir.walk_statements(grid_loop.body) if isinstance(s, ir.For))
    serial_indices = {s.index for s in all_loops if s not in loops}
    extents = {s.index: s.extent for s in loops if s.index not in serial_indices}

    def find_axis(array: Array) -> tuple[Expr, int] | None:
        subscripts = summarize_accesses(grid_loop).subscripts[array]
        for axis in range(len(array.shape)):
            candidates = {extents.get(strip_clamp(at[axis])) for at in subscripts}
            if len(candidates) == 1 and (extent := candidates.pop()):
                return extent, axis
        return None

    return {
        array: find_axis(array)
        for loop in loops
        for array in loop.effects.writes - find_reduced_arrays(loop, grid_loop, hints)
        if _is_private(array, grid_loop) and not is_scalar(array)
    }


def _needs_barriers(loops: Sequence[ir.For], grid_loop: ir.For) -> bool:
    written_by_lanes = {array for loop in loops for array in loop.effects.writes}
    writes = (s for s in ir.walk_statements(grid_loop.body) if isinstance(s, ir.Write))
    write_counts = Counter(s.array for s in writes)
    return bool(loops) and any(
        array in grid_loop.effects.reads or (array in written_by_lanes and write_counts[array] > 1)
        for array in grid_loop.effects.writes
        if array.storage != "partial"
    )


def _find_lane_loops(
    block: ir.Block, grid_loop: ir.For, replicated: set[Array], hints: Hints
) -> Iterator[ir.For]:
    """Yield, from each nest, the shareable loop that is expected to be the longest."""
    minimum = cost_model.MIN_LANE_LOOP_EXTENT
    for s in block:
        loops = [t for b in s.blocks for t in _find_lane_loops(b, grid_loop, replicated, hints)]
        if isinstance(s, ir.For) and _is_shareable(s, grid_loop, replicated, hints):
            extent = estimate_size(s.extent, hints)
            extent = minimum if extent is None else extent
            inner_extents = (estimate_size(loop.extent, hints) for loop in loops)
            if pair_extent := estimate_pair_extent(s, grid_loop, hints):
                extent, inner_extents = pair_extent, (n or minimum for n in inner_extents)
            if all(n is not None and n < extent for n in inner_extents):
                loops = [s] if extent >= minimum else []
        yield from loops


def _is_shareable(loop: ir.For, grid_loop: ir.For, replicated: set[Array], hints: Hints) -> bool:
    summary = summarize_accesses(loop)

    def is_safe_to_write(array: Array) -> bool:
        if array.is_ordered:
            return False
        if is_scalar(array):
            operator = find_reduction_operator(loop, array)
            return operator is SUM or (operator is not None and _is_private(array, grid_loop))
        if not _is_private(array, grid_loop):
            return bool(summary.get_common_proofs(array))
        subscripts = summary.subscripts[array]
        return array not in replicated and all(
            loop.index in map(strip_clamp, at) for at in subscripts
        )

    reduced = find_reduced_arrays(loop, grid_loop, hints)
    return all(map(is_safe_to_write, loop.effects.writes - {ir.STATUS} - reduced))
