"""Stores long operands and results of dense calls transposed, so that no loop transposes them.

A dense call takes either orientation at the same speed, whereas a loop that indexes two matrices on
different axes cannot read both contiguously. So each such matrix takes the orientation of the data
or parameters with which it shares a loop, directly or through others. Otherwise it becomes tall.

Precondition: matrices are forwarded.
Postcondition: only the order of the axes of top-level local matrices has changed.
"""

from dataclasses import replace

from stanopencl.analysis.dependence import strip_clamp, summarize_accesses
from stanopencl.analysis.hints import Hints, find_long_axis
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import Array


def transpose_matrices(block: ir.Block, hints: Hints) -> ir.Block:
    operands = {
        m.array: axis
        for s in block
        if isinstance(s, ir.DenseCall)
        for m in (*s.inputs, *s.outputs)
        if m.array.storage == "local" and (axis := find_long_axis(m.array.shape, hints)) is not None
    }
    if not operands:
        return block
    groups = [_find_indexed_matrices(s, hints) for s in block if isinstance(s, ir.For)]
    # The axis on which each matrix will be long.
    long_axes = {a: axis for group in groups for a, axis in group.items() if a not in operands}
    while pending := [g for g in groups if g.keys() & long_axes.keys() and g.keys() - long_axes]:
        axis = next(long_axes[a] for a in pending[0] if a in long_axes)
        long_axes = dict.fromkeys(pending[0], axis) | long_axes
    transposed = {
        a: replace(a, shape=a.shape[::-1])
        for a, axis in operands.items()
        if axis != long_axes.get(a, 0)
    }

    def flip_matrices(matrices: tuple[ir.Matrix, ...]) -> tuple[ir.Matrix, ...]:
        return tuple(
            replace(m, transposed=m.transposed != (m.array in transposed)) for m in matrices
        )

    flipped = [
        replace(s, inputs=flip_matrices(s.inputs), outputs=flip_matrices(s.outputs))
        if isinstance(s, ir.DenseCall)
        else s
        for s in block
    ]
    return ir.rename_arrays(flipped, transposed, lambda _, at: at[::-1]) if transposed else block


def _find_indexed_matrices(loop: ir.For, hints: Hints) -> dict[Array, int]:
    """Return the long axis of each long matrix that `loop` indexes with loop indices alone."""
    return {
        array: axis
        for array, subscripts in summarize_accesses(loop).subscripts.items()
        if (axis := find_long_axis(array.shape, hints)) is not None
        if any(all(strip_clamp(x).op == "index" for x in at) for at in subscripts)
    }
