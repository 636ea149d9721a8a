"""Loop distribution: splits a loop into one loop for each segment of its body."""

from collections.abc import Container, Sequence
from itertools import combinations

from stanopencl.analysis.dependence import summarize_accesses
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import Array
from stanopencl.passes.loops.builders import expand_arrays


def distribute_loop(
    loop: ir.For, segments: Sequence[ir.Block], always_expanded: Container[Array] = ()
) -> tuple[list[ir.Declare], list[ir.For]] | None:
    """Return the declarations to put first, and a loop for each of `segments`.

    `segments` partition the body of `loop`, whose declarations they may omit. A variable that
    several segments use, or that is in `always_expanded`, gets an axis for the iterations. Return
    None if a dependence leads from a segment to an earlier one in a later iteration.
    """
    declarations = [s for s in loop.body if isinstance(s, ir.Declare)]
    accesses = [
        {a for s in segment if not isinstance(s, ir.Declare) for a in s.effects.accesses}
        for segment in segments
    ]
    expanded = [
        d
        for d in declarations
        if d.array in always_expanded or sum(d.array in arrays for arrays in accesses) > 1
    ]
    outer_declarations, rewrite = expand_arrays(expanded, loop)
    loops = []
    for segment, arrays in zip(segments, accesses, strict=True):
        missing = (d for d in declarations if d.array in arrays and d not in segment)
        body = rewrite([s for s in (*missing, *segment) if s not in expanded])
        loops.append(ir.For(loop.index, loop.extent, body, position=loop.position))
    summary = summarize_accesses(
        ir.For(loop.index, loop.extent, [s for t in loops for s in t.body])
    )
    conflicts = (a.effects.find_conflicts(b.effects) for a, b in combinations(loops, 2))
    is_legal = all(summary.get_common_proofs(array) for arrays in conflicts for array in arrays)
    return (outer_declarations, loops) if is_legal else None
