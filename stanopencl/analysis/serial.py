"""Diagnostics for loops that run on a single work-item."""

from collections.abc import Iterator

from stanopencl.analysis.dependence import summarize_accesses
from stanopencl.frontend.source import Position
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import ONE


def explain_serial_loops(kernel_loop: ir.For) -> Iterator[tuple[Position, str]]:
    """Yield the position and reason of each outermost serial loop in `kernel_loop`.

    Only a kernel with a single iteration has any.
    """
    return _find_serial_loops(kernel_loop.body if kernel_loop.extent is ONE else ())


def describe_dependences(loop: ir.For) -> str:
    carried = filter(summarize_accesses(loop).carries_dependence, loop.effects.writes)
    names = sorted({f"`{array.origin or array.name}`" for array in carried})
    return f"loop-carried dependence on {', '.join(names)}"


def _find_serial_loops(block: ir.Block) -> Iterator[tuple[Position, str]]:
    for s in block:
        if isinstance(s, ir.For) and not s.position:
            continue  # a pass has generated it, as it does for the remainder of a scan
        if isinstance(s, ir.While) and s.position:
            yield s.position, "the trip count is not known before the loop runs"
        elif isinstance(s, ir.For) and s.position and not summarize_accesses(s).is_parallel:
            yield s.position, describe_dependences(s)
        else:
            yield from (entry for inner in s.blocks for entry in _find_serial_loops(inner))
