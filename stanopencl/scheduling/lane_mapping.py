"""Maps a kernel's grid loop onto work-items, and its inner loops onto the lanes of a sub-group."""

from dataclasses import replace

from stanopencl.analysis.lanes import (
    analyze_lanes,
    find_reduced_arrays,
    find_reduction_operator,
    get_private_shape,
    is_scalar,
)
from stanopencl.ir import schedule
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import ONE, TRUE, Array, Expr, apply_operator, make_equal, make_index
from stanopencl.ir.reduction_operators import SUM
from stanopencl.ir.schedule import LANE, Kernel, LaneLayout, Level, MaskedStore, Reduce
from stanopencl.runtime.abi import Binding, Variant
from stanopencl.scheduling.private_arrays import (
    build_private_fill,
    build_private_loops,
    build_variant,
)


def select_lane_loops(kernel: Kernel) -> Kernel:
    """Choose the inner loops that lanes share.

    Precondition: the kernel has no variant yet. Postcondition: `lanes` is set.
    """
    return replace(kernel, lanes=analyze_lanes(kernel.loop, kernel.hints))


def map_work_items(kernel: Kernel) -> Kernel:
    """Build the scalar variant.

    Precondition: lane loops are selected. Postcondition: private arrays have their layouts, lane
    loops are followed by their reductions, and exactly one lane performs each global store.
    """
    kernel = _assign_private_arrays(kernel)
    loop = kernel.loop
    grid_loop = schedule.GridLoop(loop.index, loop.extent, _map_block(kernel, loop.body))
    body = build_variant(kernel, grid_loop, lambda *args: _store_partial(kernel, *args))
    return kernel.replace_variant(Variant.SCALAR, body)


def _assign_private_arrays(kernel: Kernel) -> Kernel:
    writes = (s for s in ir.walk_statements(kernel.loop.body) if isinstance(s, ir.Write))
    partials = {
        array: array.derive_array("private", shape=get_private_shape(array), storage="local")
        for array in dict.fromkeys(s.array for s in writes if s.array.storage == "partial")
    }
    privates: dict[Array, LaneLayout | None] = {}
    for array in (*partials, *ir.get_declared_arrays(kernel.loop.body)):
        layout = None
        if array in kernel.lanes.distributed:
            extent, axis = kernel.lanes.distributed[array]
            layout = LaneLayout(axis - (array in partials), kernel.lane_counts[extent])
        privates[partials.get(array, array)] = layout
    return replace(kernel, privates=privates, partials=partials)


def _map_block(kernel: Kernel, block: ir.Block) -> ir.Block:
    result: list[ir.Statement] = []
    for s in block:
        if isinstance(s, ir.For) and s in kernel.lanes.loops:
            result += _map_lane_loop(kernel, s)
        elif isinstance(s, ir.Write):
            result.append(_mask_store(kernel, s, make_equal(LANE, 0)))
        else:
            result.append(ir.map_blocks(s, lambda inner: _map_block(kernel, inner)))
    return result


def _mask_store(kernel: Kernel, s: ir.Write, is_owner: Expr) -> ir.Statement:
    """Restrict a store to global memory to the lanes for which `is_owner` holds."""
    is_global = s.array in kernel.loop.effects.writes and s.array not in kernel.partials
    return MaskedStore(is_owner, [s]) if is_global and kernel.lanes.loops else s


def _map_lane_loop(kernel: Kernel, loop: ir.For) -> ir.Block:
    lane_count = kernel.lane_counts[loop.extent]
    slot, accumulator = make_index("slot"), make_index("accumulator")
    writes = [s for s in ir.walk_statements(loop.body) if isinstance(s, ir.Write)]
    updates = {s.array: s for s in writes if is_scalar(s.array) and s.array in loop.effects.writes}
    accumulator_count = (
        schedule.make_accumulator_count(loop.extent) if loop.extent.is_static else ONE
    )
    accumulators = {
        array: Array(f"{array.name}_accumulators", array.kind, (accumulator_count,))
        for array in updates
        if array in loop.effects.accumulates
    }

    def get_subscripts(array: Array, indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
        if array in accumulators:
            return (accumulator,)
        axis, local_index = kernel.lanes.distributed[array][1], slot
        if indices[axis].op == "safe":
            length = schedule.make_slot_count(indices[axis].args[1], lane_count)
            local_index = apply_operator("safe", slot, length)
        return (*indices[:axis], local_index, *indices[axis + 1 :])

    def mask_stores(block: ir.Block) -> ir.Block:
        return [
            _mask_store(kernel, s, lane_count > LANE)
            if isinstance(s, ir.Write)
            else ir.map_blocks(s, mask_stores)
            for s in block
        ]

    renamed = {array: array for array in kernel.lanes.distributed} | accumulators
    lane_loop = schedule.LaneLoop(
        loop.index,
        loop.extent,
        mask_stores(ir.rename_arrays(loop.body, renamed, get_subscripts)),
        lane_count=lane_count,
        slot=slot,
        accumulator=accumulator,
        # Copies of an inner loop can keep PoCL's optimizer busy for minutes.
        splits_sums=not any(isinstance(s, ir.For) for s in ir.walk_statements(loop.body)),
    )
    before, after = _build_array_reductions(kernel, loop, lane_count)
    for array, update in updates.items():
        operator = find_reduction_operator(loop, array)
        assert operator is not None
        result = Array("reduced", array.kind)
        source = accumulators.get(array, array)
        after.append(Reduce(result, operator, Level.SUB_GROUP, source, lane_count=lane_count))
        write = ir.Accumulate if operator is SUM else ir.Assign
        after.append(
            _mask_store(kernel, write(array, update.indices, result[()]), make_equal(LANE, 0))
        )
    return [*map(schedule.DeclareAccumulators, accumulators.values()), *before, lane_loop, *after]


def _build_array_reductions(
    kernel: Kernel, loop: ir.For, lane_count: Expr
) -> tuple[list[ir.Statement], list[ir.Statement]]:
    """Return the code before and after `loop` that sums small private arrays across its lanes."""
    reduced = find_reduced_arrays(loop, kernel.loop, kernel.hints)
    reduced = {kernel.partials.get(array, array) for array in reduced}
    before: list[ir.Statement] = []
    after: list[ir.Statement] = []
    for array in filter(reduced.__contains__, kernel.privates):

        def reduce_element(indices: tuple[Expr, ...], array: Array = array) -> ir.Block:
            result = Array("reduced", array.kind)
            reduction = Reduce(result, SUM, Level.SUB_GROUP, array, indices, lane_count)
            return [reduction, ir.Assign(array, indices, result[()])]

        # The first lane keeps the sum so far.
        fill = build_private_fill(kernel, array, SUM.get_identity(array.kind))
        before.append(ir.If(schedule.make_lane_index(lane_count), fill))
        after += build_private_loops(kernel, array, reduce_element)
    return before, after


def _store_partial(
    kernel: Kernel, partial: Array, private: Array, indices: tuple[Expr, ...]
) -> ir.Block:
    """Sum one element of `private` over the work-group, into the group's buffer of `partial`."""
    layout, subscripts, is_in_range = kernel.privates[private], list(indices), TRUE
    lane_count = layout.lane_count if layout else ONE
    if layout:
        subscripts[layout.axis] = indices[layout.axis] * lane_count + LANE
        is_in_range = subscripts[layout.axis] < private.shape[layout.axis]
    is_active = kernel.get_symbol(Binding.WORK_ITEM_COUNT) > schedule.WORK_ITEM
    result = Array("reduced", private.kind)
    predicate = is_active & (lane_count > LANE)
    store = ir.Assign(partial, (schedule.GROUP_ID, *subscripts), result[()])
    return [
        Reduce(result, SUM, Level.WORK_GROUP, private, indices, lane_count, predicate),
        MaskedStore((lane_count > schedule.LOCAL_ID) & is_in_range, [store]),
    ]
