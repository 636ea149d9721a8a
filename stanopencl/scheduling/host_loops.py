"""Moves to the host a serial loop whose iterations hold large parallel statements.

The statements of its body become outermost, so each gets a kernel, and the runtime launches those
once for each iteration. The loop's index is a counter in device memory.

Precondition: differentiation is done.
Postcondition: the block may have pairs of `HostLoopBoundary`, and the body's declarations and
branches between them. Without hints, the sizes select the host loop or the original.
"""

from collections.abc import Iterator

from stanopencl import cost_model
from stanopencl.analysis.dependence import summarize_accesses
from stanopencl.analysis.hints import Hints, estimate_size
from stanopencl.analysis.ranges import shares_sizes
from stanopencl.analysis.work import WorkEstimator
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import (
    ONE,
    TRUE,
    ZERO,
    Array,
    apply_operator,
    make_select,
    make_substitution,
)
from stanopencl.ir.schedule import HostLoop, HostLoopBoundary
from stanopencl.passes.loops.branch_flattening import flatten_branches
from stanopencl.passes.loops.builders import clone_block


def extract_host_loops(block: ir.Block, hints: Hints) -> ir.Block:
    return [t for s in block for t in (_extract_loop(s, hints) if _is_serial_loop(s) else [s])]


def _is_serial_loop(s: ir.Statement) -> bool:
    return isinstance(s, ir.For) and s.extent.is_static and not summarize_accesses(s).is_parallel


def _extract_loop(loop: ir.Statement, hints: Hints) -> ir.Block:
    assert isinstance(loop, ir.For)
    inner_loops = list(_find_parallel_loops(loop.body))
    work = WorkEstimator(loop, {}).estimate_work(inner_loops)
    if (estimate := estimate_size(work, hints)) is None:
        # A loop that is as long as the serial one is rarely large enough to repay a second version.
        if all(not s.extent.is_static or shares_sizes(s.extent, loop.extent) for s in inner_loops):
            return [loop]
        is_large = work >= cost_model.MIN_HOST_LOOP_WORK
        original = [loop.replace_operands([make_select(is_large, 0, loop.extent)])]
    elif estimate >= cost_model.MIN_HOST_LOOP_WORK:
        is_large, original = TRUE, []
    else:
        return [loop]
    counter = Array(loop.index.leaf, "int")
    trip_count = make_select(is_large, apply_operator("int_max", 0, loop.extent), 0)
    host_loop = HostLoop(counter, trip_count, loop)
    body = ir.map_expressions(clone_block(loop.body), make_substitution({loop.index: counter[()]}))
    return [
        *original,
        ir.Declare(counter),
        ir.Assign(counter, (), ZERO),
        HostLoopBoundary(host_loop, is_start=True),
        *extract_host_loops(flatten_branches(body), hints),
        ir.Accumulate(counter, (), ONE),
        HostLoopBoundary(host_loop, is_start=False),
    ]


def _find_parallel_loops(block: ir.Block) -> Iterator[ir.For]:
    """Yield the outermost parallel loops that only branches and static serial loops enclose."""
    for s in block:
        if isinstance(s, ir.If) or _is_serial_loop(s):
            yield from (loop for inner in s.blocks for loop in _find_parallel_loops(inner))
        elif isinstance(s, ir.For) and summarize_accesses(s).is_parallel:
            yield s
