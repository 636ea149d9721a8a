"""Inserts the barriers that order the global memory accesses of an iteration's lanes.

Precondition: the scalar variant exists.
Postcondition: if lanes share elements, a barrier precedes and follows each lane loop, and each
store that a single lane performs.
"""

from stanopencl.ir import statements as ir
from stanopencl.ir.schedule import Barrier, Evaluate, GridLoop, Kernel, LaneLoop, MaskedStore
from stanopencl.runtime.abi import Variant


def insert_barriers(kernel: Kernel) -> Kernel:
    if not kernel.lanes.needs_barriers:
        return kernel
    body = [
        ir.map_blocks(s, _insert_into_block) if isinstance(s, GridLoop) else s
        for s in kernel.variants[Variant.SCALAR]
    ]
    return kernel.replace_variant(Variant.SCALAR, body)


def _insert_into_block(block: ir.Block) -> ir.Block:
    result: list[ir.Statement] = []
    for s in block:
        if not isinstance(s, LaneLoop | MaskedStore):
            result.append(ir.map_blocks(s, _insert_into_block))
            continue
        if isinstance(s, MaskedStore):
            # The other lanes must finish reading before one lane overwrites what they read.
            [store] = s.then
            result += (Evaluate(x) for x in store.operands if store.effects.writes & x.reads)
        if not (result and isinstance(result[-1], Barrier)):
            result.append(Barrier())
        result += [s, Barrier()]
    return result
