"""Builds the variant in which an iteration's lanes run several chains on one read of its data.

Lanes otherwise repeat the scalar work of their iteration. Here each does that work for its own
chain, and runs its share of every lane loop for all the chains. The sums keep their order, so a
chain's result is that of the scalar variant, bit for bit.

Precondition: the scalar variant is complete.
Postcondition: a kernel has the variant if its lane loops stream data, and exchange only scalars
with the rest of the iteration.
"""

from dataclasses import replace
from itertools import accumulate, groupby

from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import Array, make_equal, make_index, make_rewriter
from stanopencl.ir.schedule import (
    LANE,
    ChainLoop,
    DeclareAccumulators,
    GridLoop,
    Kernel,
    LaneLoop,
    Reduce,
    make_lane_index,
)
from stanopencl.runtime.abi import Binding, Variant
from stanopencl.scheduling.prefetching import find_streams


def batch_chains(kernel: Kernel) -> Kernel:
    lanes = kernel.lanes
    has_static_lanes = lanes.loops and all(loop.extent.is_static for loop in lanes.loops)
    streams_rows = any(a.storage == "data" and a.shape[1:] for a in find_streams(kernel))
    if not (has_static_lanes and streams_rows) or lanes.needs_barriers:
        return kernel
    body = kernel.variants[Variant.SCALAR]
    [(index, loop)] = ((n, s) for n, s in enumerate(body) if isinstance(s, GridLoop))
    batched = [
        *_batch_block(kernel, body[:index]),
        replace(loop, body=_batch_block(kernel, loop.body)),
        ChainLoop(make_index("chain"), kernel.get_symbol(Binding.BATCH_SIZE), body[index + 1 :]),
    ]
    chain_loops = (s for s in ir.walk_statements(batched) if isinstance(s, ChainLoop))
    if all(_is_separable(kernel, s) for s in chain_loops):
        return kernel.replace_variant(Variant.BATCHED, batched)
    return kernel


def _batch_block(kernel: Kernel, block: ir.Block) -> ir.Block:
    batch_size, is_first_lane = kernel.get_symbol(Binding.BATCH_SIZE), make_equal(LANE, 0)
    widen_masks = make_rewriter(lambda x: batch_size > LANE if x is is_first_lane else x)
    result: list[ir.Statement] = []
    for is_shared, group in groupby(_advance_reductions(block), lambda s: _is_shared(kernel, s)):
        statements = list(group)
        if not is_shared:
            result += ir.map_expressions(statements, widen_masks)
            continue
        chain, body = make_index("chain"), list[ir.Statement]()
        for s in statements:
            if isinstance(s, Reduce):
                total = Array("total", s.result.kind)
                keep = ir.Assign(s.result, (), total[()])
                is_own_chain = make_equal(chain, make_lane_index(batch_size))
                result.append(ir.Declare(s.result))
                body += [replace(s, result=total), ir.If(is_own_chain, [keep])]
            else:
                body.append(s)
        result.append(ChainLoop(chain, batch_size, body))
    return result


def _advance_reductions(block: ir.Block) -> ir.Block:
    """Put the reductions that follow a lane loop before the statements that use their results."""
    loop_counts = accumulate(isinstance(s, LaneLoop) for s in block)
    keys = {
        s: (n, not isinstance(s, LaneLoop | Reduce))
        for s, n in zip(block, loop_counts, strict=True)
    }
    return sorted(block, key=keys.__getitem__)


def _is_shared(kernel: Kernel, s: ir.Statement) -> bool:
    """Return whether the lanes run `s` together."""
    if type(s) is ir.Declare:
        return False
    nested = ir.walk_statements([s])
    has_lane_work = any(isinstance(t, LaneLoop | Reduce | DeclareAccumulators) for t in nested)
    return has_lane_work or any(map(kernel.privates.get, s.effects.accesses))


def _is_separable(kernel: Kernel, loop: ChainLoop) -> bool:
    """Return whether `loop` makes no check, and only reads the scalars of a lane's own chain."""
    effects = loop.effects
    replicated = {a for a in effects.accesses if a in kernel.privates and not kernel.privates[a]}
    return ir.STATUS not in effects.writes and not any(
        array.shape or array in effects.writes for array in replicated
    )
