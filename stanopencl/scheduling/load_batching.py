"""Unrolls the lane loops over a private vector of varying length, and batches their loads.

The vector then stays in registers, and a lane waits for memory once for each batch of iterations.
The driver's compiler does neither, since the trip count varies and the body has branches.

Precondition: the scalar variant exists, and its other loops are marked for unrolling.
Postcondition: such a loop is bounded by the vector's capacity, and reads data from a private batch.
"""

from dataclasses import replace

from stanopencl import cost_model
from stanopencl.analysis.dependence import summarize_accesses
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import (
    Array,
    Expr,
    apply_operator,
    make_constant,
    make_equal,
    make_index,
    make_rewriter,
    make_substitution,
)
from stanopencl.ir.schedule import (
    DeclareAccumulators,
    Kernel,
    LaneLoop,
    Loop,
    Unroll,
    make_slot_count,
)
from stanopencl.runtime.abi import Variant


def batch_lane_loads(kernel: Kernel) -> Kernel:
    reservations = [s for s in ir.walk_statements([kernel.loop]) if isinstance(s, ir.Reserve)]
    capacities = {
        extent: s.capacity
        for array, (extent, axis) in kernel.lanes.distributed.items()
        for s in reservations
        if s.capacity is array.shape[axis]
        if s.required_size is apply_operator("int_max", 0, extent)
    }
    body = kernel.variants[Variant.SCALAR]
    changes: dict[ir.Statement, ir.Block] = {
        s: _batch_loads(s, make_slot_count(capacities[s.extent], s.lane_count))
        for s in ir.walk_statements(body if capacities else ())
        if isinstance(s, LaneLoop) and s.extent in capacities
    }
    if not changes:
        return kernel
    return kernel.replace_variant(Variant.SCALAR, ir.replace_statements(body, changes))


def _batch_loads(loop: LaneLoop, slot_count: Expr) -> ir.Block:
    summary, size = summarize_accesses(loop), make_constant(cost_model.LOAD_BATCH_SIZE)
    loads = [
        array[at]
        for array, subscripts in summary.subscripts.items()
        for at in subscripts
        if array.storage in ("data", "table") and loop.index in array[at].indices
        if array[at].indices.isdisjoint(summary.inner_extents)
        if array[at].reads.isdisjoint(summary.variant_arrays)
    ]
    batches = {
        x: Array(f"{x.leaf.name}_batch", x.kind, (size,))
        for x in loads[: cost_model.MAX_BATCHED_LOADS]
    }
    number = make_index("offset")
    advance = make_substitution({loop.index: loop.index + number * loop.lane_count})
    clamp = make_rewriter(_clamp_load)
    fills = [ir.Assign(batch, (number,), clamp(advance(x))) for x, batch in batches.items()]
    refill = ir.If(
        make_equal(loop.slot % size, 0), [Loop(number, size, fills, unroll=Unroll(size, size))]
    )
    read_batch = make_rewriter(lambda x: batches[x][loop.slot % size] if x in batches else x)
    body = [*[refill] * bool(batches), *ir.map_expressions(loop.body, read_batch)]
    body_count = slot_count * -(-loop.statement_count // cost_model.STATEMENTS_PER_UNROLLED_BODY)
    return [
        *map(DeclareAccumulators, batches.values()),
        replace(loop, body=body, max_slot_count=slot_count, unroll=Unroll(slot_count, body_count)),
    ]


def _clamp_load(x: Expr) -> Expr:
    if x.op != "load":
        return x
    subscripts = zip(x.args, x.leaf.shape, strict=True)
    return x.leaf[(apply_operator("safe", at, length) for at, length in subscripts)]
