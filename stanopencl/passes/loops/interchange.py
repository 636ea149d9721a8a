"""Loop interchange: moves long loops outside a short one, so that they can fill a grid.

`for (s in 1:S) mu += B[s] * w[s];` becomes a loop over the elements of `mu`, with one over `s`
inside. The rest of the short loop's body is distributed into short loops before and after.

Precondition: branches are flattened and loops fused.
Postcondition: no outermost short loop encloses a parallel long loop that may legally leave it.
"""

from collections.abc import Callable
from itertools import groupby

from stanopencl import cost_model
from stanopencl.analysis.dependence import summarize_accesses
from stanopencl.analysis.hints import Hints, estimate_size
from stanopencl.analysis.regions import find_parameter_sizes
from stanopencl.ir import statements as ir
from stanopencl.passes.loops.branch_flattening import flatten_branches
from stanopencl.passes.loops.builders import rebuild_loop
from stanopencl.passes.loops.distribution import distribute_loop

_IsProfitable = Callable[[ir.For, ir.Statement], bool]


def interchange_loops(block: ir.Block, hints: Hints) -> ir.Block:
    parameter_sizes = find_parameter_sizes(block)

    def is_profitable(outer: ir.For, inner: ir.Statement) -> bool:
        if not (isinstance(inner, ir.For) and outer.extent.is_static and inner.extent.is_static):
            return False
        outer_extent, inner_extent = (estimate_size(s.extent, hints) for s in (outer, inner))
        builds_vector = any(
            a in inner.effects.writes and summarize_accesses(inner).get_common_proofs(a)
            for a in outer.effects.writes
            if a.shape == (inner.extent,)
        )
        if outer_extent is not None and inner_extent is not None:
            return outer_extent <= cost_model.MAX_INTERCHANGED_OUTER_EXTENT and inner_extent >= (
                cost_model.MIN_INTERCHANGED_VECTOR_LENGTH
                if builds_vector
                else cost_model.MIN_INTERCHANGED_INNER_EXTENT
            )
        # Without hints, assume that terms with their own parameters sum to a long predictor.
        is_observation_count = inner.extent.op == "size" and inner.extent not in parameter_sizes
        return builds_vector and is_observation_count and outer.extent in parameter_sizes

    return [t for s in block for t in _interchange_nest(s, is_profitable)]


def _interchange_nest(loop: ir.Statement, is_profitable: _IsProfitable) -> ir.Block:
    if not isinstance(loop, ir.For) or ir.STATUS in loop.effects.reads:
        return [loop]
    if not any(is_profitable(loop, s) for s in ir.walk_statements(loop.body)):
        return [loop]
    body = flatten_branches([t for s in loop.body for t in _interchange_nest(s, is_profitable)])
    movable = [
        s
        for s in body
        if is_profitable(loop, s) and isinstance(s, ir.For) and summarize_accesses(s).is_parallel
    ]
    if not movable:
        return [loop]
    runs = groupby(
        (s for s in body if not isinstance(s, ir.Declare)), lambda s: s if s in movable else None
    )
    segments = [list(run) for _, run in runs]
    # A declaration between the two loops would prevent the interchange.
    expanded = {array for s in movable for array in s.effects.accesses}
    flattened = ir.For(loop.index, loop.extent, body, position=loop.position)
    if not (distributed := distribute_loop(flattened, segments, expanded)):
        return [loop]
    declarations, loops = distributed
    return [
        *declarations,
        *(
            _swap_loops(outer) if segment[0] in movable else rebuild_loop(outer, outer.body)
            for outer, segment in zip(loops, segments, strict=True)
        ),
    ]


def _swap_loops(outer: ir.For) -> ir.For:
    """Interchange a perfect nest if the new outer loop is parallel."""
    [inner] = outer.body
    assert isinstance(inner, ir.For)
    swapped = rebuild_loop(inner, [rebuild_loop(outer, inner.body)])
    return swapped if summarize_accesses(swapped).is_parallel else rebuild_loop(outer, outer.body)
