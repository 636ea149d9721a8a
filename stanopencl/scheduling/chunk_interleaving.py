"""Stores step-major the arrays that work-items traverse in short chunks, as those of a scan do.

Each element of a chunk is then adjacent to that of the next chunk, so the accesses are coalesced.
A loop over single elements still uses whole memory sectors, because the chunks are short.

Precondition: the scalar variant exists, and has no barriers yet.
Postcondition: its subscripts of such an array are permuted. The permutation is the identity on a
device with one work-item in a work-group, which alone runs the SIMD variant.
"""

from collections.abc import Iterator

from stanopencl import cost_model
from stanopencl.analysis.dependence import strip_clamp, summarize_accesses
from stanopencl.analysis.hints import DEVICE_GROUP_SIZE
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import Array, Expr, get_linear_terms, make_select
from stanopencl.ir.program import Program
from stanopencl.ir.schedule import DenseStep, Kernel
from stanopencl.runtime.abi import Variant


def interleave_chunks(program: Program) -> Program:
    steps = program.get_steps("call")
    operands = {array for step in steps if isinstance(step, DenseStep) for array in step.arrays}
    layouts = {
        array: (axis, length)
        for step in steps
        if isinstance(step, Kernel)
        for array, axis, length in _find_chunked_axes(step)
        if array.storage == "local" and array not in operands
    }

    def permute_subscripts(array: Array, indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
        axis, length = layouts[array]
        is_enabled = (DEVICE_GROUP_SIZE > 1) & (length <= cost_model.MAX_INTERLEAVED_CHUNK_LENGTH)
        length = make_select(is_enabled, length, 1)
        x, count = indices[axis], array.shape[axis] // length
        is_permuted = (length > 1) & (x < count * length)
        permuted = make_select(is_permuted, x % length * count + x // length, x)
        return (*indices[:axis], permuted, *indices[axis + 1 :])

    def rewrite_step(s: ir.Statement) -> ir.Statement:
        if not isinstance(s, Kernel) or s.effects.accesses.isdisjoint(layouts):
            return s
        arrays = {array: array for array in layouts}
        body = ir.rename_arrays(s.variants[Variant.SCALAR], arrays, permute_subscripts)
        return s.replace_variant(Variant.SCALAR, body)

    return program.replace_block("call", list(map(rewrite_step, program.call)))


def _find_chunked_axes(kernel: Kernel) -> Iterator[tuple[Array, int, Expr]]:
    """Yield each array, axis and chunk length such that a grid iteration takes one chunk."""
    summary = summarize_accesses(kernel.loop)
    lengths = {
        kernel.loop.index * s.extent: s.extent
        for s in ir.walk_statements(kernel.loop.body)
        if isinstance(s, ir.For) and s.extent.op == "size" and s not in kernel.lanes.loops
    }
    for array in kernel.arrays if lengths else ():
        for indices in summary.subscripts.get(array, ()):
            for axis, x in enumerate(indices):
                starts = (term for term in get_linear_terms(strip_clamp(x)) if term in lengths)
                yield from ((array, axis, lengths[start]) for start in starts)
