"""Builds the variant in which a work-item runs several grid iterations in SIMD vectors.

Every private variable becomes a vector.

Precondition: the kernel's private arrays are assigned.
Postcondition: a kernel has that variant unless it has a `While`, or a cheap loop whose extent
varies between iterations.
"""

from functools import partial

from stanopencl import cost_model
from stanopencl.analysis.hints import DEVICE_GROUP_SIZE
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import (
    ONE,
    Array,
    Expr,
    apply_operator,
    make_rewriter,
    walk_subexpressions,
)
from stanopencl.ir.reduction_operators import SUM
from stanopencl.ir.schedule import (
    GROUP_ID,
    GridLoop,
    Kernel,
    Level,
    MaskedIf,
    MaskedLoop,
    Reduce,
    TransposeRows,
)
from stanopencl.library.catalogue import PRIMITIVES
from stanopencl.runtime.abi import Variant
from stanopencl.scheduling.private_arrays import build_variant


def vectorize_kernel(kernel: Kernel) -> Kernel:
    if not _is_vectorizable(kernel):
        return kernel
    loop = kernel.loop
    # Only a CPU runs this variant, and its work-groups have one work-item.
    body = ir.map_expressions(
        loop.body, make_rewriter(lambda x: ONE if x is DEVICE_GROUP_SIZE else x)
    )
    body = [*_find_transposed_rows(kernel), *_mask_branches(kernel, body)]
    grid_loop = GridLoop(loop.index, loop.extent, body, level=Level.SIMD)
    return kernel.replace_variant(Variant.SIMD, build_variant(kernel, grid_loop, _store_partial))


def _is_vectorizable(kernel: Kernel) -> bool:
    extent = kernel.loop.extent
    if not extent.is_static or (extent.op == "const" and extent.leaf < cost_model.MAX_SIMD_WIDTH):
        return False
    statements = list(ir.walk_statements(kernel.loop.body))
    varying = [s for s in statements if isinstance(s, ir.For) and kernel.is_varying(s.extent)]
    operands = (x for loop in varying for s in ir.walk_statements(loop.body) for x in s.operands)
    if varying and not any(
        x.op in PRIMITIVES
        and PRIMITIVES[x.op].simd
        and PRIMITIVES[x.op].cost >= cost_model.MIN_MASKED_LOOP_WORK
        for x in walk_subexpressions(*operands)
    ):
        return False
    return not any(isinstance(s, ir.While) for s in statements)


def _find_transposed_rows(kernel: Kernel) -> list[TransposeRows]:
    """Return the rows of read-only matrices along which an iteration's inner loops run."""
    loop = kernel.loop
    operands = (x for s in ir.walk_statements([loop]) for x in s.operands)
    rows = dict.fromkeys(
        (x.leaf, x.args[0])
        for x in walk_subexpressions(*operands)
        if x.op == "load" and x.kind == "real" and len(x.args) == 2
        if x.args[0].indices == {loop.index}
        if x.args[1].indices and not kernel.is_varying(x.args[1])
        if x.reads.isdisjoint((*kernel.privates, *loop.effects.writes))
    )
    return [TransposeRows(matrix, row) for matrix, row in rows]


def _mask_branches(kernel: Kernel, block: ir.Block) -> ir.Block:
    def mask_statement(s: ir.Statement) -> ir.Statement:
        if isinstance(s, ir.If) and kernel.is_varying(s.condition):
            return MaskedIf(s.condition, s.then, s.otherwise, position=s.position)
        if isinstance(s, ir.For) and kernel.is_varying(s.extent):
            return MaskedLoop(s.index, s.extent, _clamp_loads(kernel, s), position=s.position)
        return s

    return [mask_statement(ir.map_blocks(s, partial(_mask_branches, kernel))) for s in block]


def _clamp_loads(kernel: Kernel, loop: ir.For) -> ir.Block:
    """Return the body of `loop`, with loads that are in range in the lanes past their extent too.

    A subscript that all lanes share is in range, because some lane is still within its extent.
    """

    def clamp_subscript(x: Expr, length: Expr) -> Expr:
        may_exceed = loop.index in x.indices or not x.reads.isdisjoint(kernel.privates)
        return apply_operator("safe", x, length) if may_exceed and kernel.is_varying(x) else x

    def clamp_load(x: Expr) -> Expr:
        if x.op != "load":
            return x
        return x.leaf[map(clamp_subscript, x.args, x.leaf.shape)]

    return ir.map_expressions(loop.body, make_rewriter(clamp_load))


def _store_partial(buffer: Array, private: Array, indices: tuple[Expr, ...]) -> ir.Block:
    result = Array("reduced", private.kind)
    return [
        Reduce(result, SUM, Level.SIMD, private, indices),
        ir.Assign(buffer, (GROUP_ID, *indices), result[()]),
    ]
