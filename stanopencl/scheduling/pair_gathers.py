"""Turns the scatter of an all-pairs or triangular nest into a gather, by recomputing its terms.

In `for i: for j < i: adjoint[j] += term(i, j)`, every work-item would need a whole vector of its
own. A second nest, over `j` and then `i`, computes those terms again and adds them to one element.
It also takes the inner loop's sums over all pairs, if the first nest then has no need of that loop.
A CPU has the memory for a short vector in each thread, and keeps the nest as it is.

The adjoint of a convolution, `adjoint[i + j] += term(i, j)` for a window of `j`, is gathered on
every device: each element loops over the offsets that it can have from `i`.

Precondition: differentiation is done, and loops are fused.
Postcondition: the block may have branches on static conditions.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from operator import and_

from stanopencl import cost_model
from stanopencl.analysis.dependence import strip_clamp, summarize_accesses
from stanopencl.analysis.hints import DEVICE_GROUP_SIZE, Hints, assume_sizes, estimate_size
from stanopencl.analysis.pairs import estimate_pair_extent
from stanopencl.analysis.ranges import get_upper_bound, strip_zero_clamp
from stanopencl.analysis.regions import count_elements, is_small_state
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import (
    ONE,
    TRUE,
    ZERO,
    Array,
    Expr,
    apply_operator,
    get_linear_terms,
    make_constant,
    make_index,
    make_select,
    make_substitution,
)
from stanopencl.passes.loops.builders import (
    build_element_loops,
    clamp_subscripts,
    clone_block,
    expand_arrays,
)
from stanopencl.passes.scalar.dead_code_elimination import eliminate_dead_code


@dataclass(frozen=True)
class _Scatter:
    """The additions in `loop` to the element `subscript` of axes of one `length`."""

    loop: ir.For
    subscript: Expr
    length: Expr
    is_conditional: bool


def gather_pair_terms(block: ir.Block, hints: Hints) -> ir.Block:
    return [_version_nest(s, hints) for s in block]


def _version_nest(nest: ir.Statement, hints: Hints) -> ir.Statement:
    if not (isinstance(nest, ir.For) and (version := gather_scatters(nest, hints))):
        return nest
    inner_loops = _find_inner_loops(nest.body, False)
    if not any(estimate_pair_extent(loop, nest, hints) for loop, _ in inner_loops):
        return ir.If(TRUE, version, position=nest.position)
    first_gather = 1 + next(n for n, s in enumerate(version) if isinstance(s, ir.For))
    scattered = dict.fromkeys(
        s.array
        for s in ir.walk_statements(version[first_gather:])
        if isinstance(s, ir.Write) and s.array in nest.effects.accumulates and s.indices
    )
    private_elements = sum(map(count_elements, scattered), ZERO)
    is_profitable = (private_elements > cost_model.MAX_PRIVATE_SCATTER_ELEMENTS) | (
        (DEVICE_GROUP_SIZE > 1) & (nest.extent >= cost_model.MIN_PAIR_EXTENT)
    )
    return ir.If(is_profitable, version, [nest], position=nest.position)


def gather_scatters(nest: ir.Statement, hints: Hints) -> ir.Block | None:
    """Return declarations, `nest` without its scatters and the gathers, or None if it has none."""
    if not (isinstance(nest, ir.For) and nest.extent.is_static):
        return None
    if not _find_scatters(nest, hints):
        return None
    if not summarize_accesses(nest).is_parallel or ir.STATUS in nest.effects.reads:
        return None
    [outer] = clone_block([nest])
    assert isinstance(outer, ir.For)
    declarations: list[ir.Statement] = []
    gathers: list[ir.Statement] = []
    changes: dict[ir.Statement, ir.Block] = {}
    for scatter, sites in _find_scatters(outer, hints).items():
        for moved in (sites + _find_movable_sums(outer, scatter, sites), sites):
            if scatter.loop in changes:
                break
            if built := _build_gather(outer, scatter, moved, hints):
                declarations += built[0]
                remaining = ir.replace_statements([scatter.loop], dict.fromkeys(moved, ()))
                changes[scatter.loop] = [*built[1], *remaining]
                gathers.append(built[2])
    return [*declarations, *ir.replace_statements([outer], changes), *gathers] if gathers else None


def _find_inner_loops(block: ir.Block, is_conditional: bool) -> Iterator[tuple[ir.For, bool]]:
    for s in block:
        if isinstance(s, ir.If):
            yield from _find_inner_loops([*s.then, *s.otherwise], True)
        elif isinstance(s, ir.For):
            yield s, is_conditional


def _find_scatters(outer: ir.For, hints: Hints) -> dict[_Scatter, list[ir.Accumulate]]:
    summary = summarize_accesses(outer)
    scatters: dict[_Scatter, list[ir.Accumulate]] = {}
    for loop, is_conditional in _find_inner_loops(outer.body, False):
        for s in ir.walk_statements(loop.body):
            if not (isinstance(s, ir.Accumulate) and s.array in outer.effects.accumulates):
                continue
            if not summary.is_only_accumulated(s.array) or summary.prove_disjoint(s.indices):
                continue
            for x, length in zip(map(strip_clamp, s.indices), s.array.shape, strict=True):
                scatter = _Scatter(loop, x, length, is_conditional)
                if abs(get_linear_terms(x).get(loop.index, 0)) == 1 and (
                    estimate_pair_extent(loop, outer, hints) or _find_window(outer, scatter, hints)
                ):
                    scatters.setdefault(scatter, []).append(s)
                    break
    return scatters


def _find_movable_sums(
    outer: ir.For, scatter: _Scatter, sites: list[ir.Accumulate]
) -> list[ir.Accumulate]:
    """Return the additions to global scalars, if the inner loop has no other write but `sites`.

    The second nest visits every pair only if the subscript is in range without a clamp.
    """
    summary, inner = summarize_accesses(outer), scatter.loop
    writes = (s for s in ir.walk_statements(inner.body) if isinstance(s, ir.Write))
    others = [s for s in writes if s.array in inner.effects.writes and s not in sites]
    sums = [
        s
        for s in others
        if isinstance(s, ir.Accumulate) and not s.indices and s.array in outer.effects.writes
        if summary.is_only_accumulated(s.array)
    ]
    is_in_range = all(scatter.subscript in s.indices for s in sites)
    return sums if is_in_range and sums == others else []


def _build_gather(
    outer: ir.For, scatter: _Scatter, sites: list[ir.Accumulate], hints: Hints
) -> tuple[ir.Block, ir.Block, ir.For] | None:
    """Return new declarations, the statements to precede the inner loop, and the second nest."""
    inner, element = scatter.loop, make_index(scatter.loop.index.leaf)
    sign = get_linear_terms(scatter.subscript)[inner.index]
    inner_index = (element - (scatter.subscript - sign * inner.index)) * sign
    nonnegatives = [inner_index, inner.extent - 1 - inner_index]
    is_pair_loop = estimate_pair_extent(inner, outer, hints)
    bounds = _solve_bounds(outer, element, nonnegatives) if is_pair_loop else None
    window = None if bounds else _find_window(outer, scatter, hints)
    if window:
        bounds = element - window[1], window[1] - window[0] + 1
    results = {s.array for s in sites}
    others = [
        s
        for s in ir.walk_statements(inner.body)
        if isinstance(s, ir.Check | ir.Reserve)
        or (isinstance(s, ir.Write) and s.array in results and s not in sites)
    ]
    terms = eliminate_dead_code(
        ir.replace_statements(inner.body, dict.fromkeys(others, ())), results
    )
    effects = ir.For(inner.index, ONE, terms).effects
    if not bounds or effects.writes != results or effects.reads & inner.effects.writes:
        return None
    declared = ir.get_declared_arrays(outer.body)
    inputs = [array for array in declared if array in effects.reads]
    if effects.reads & outer.effects.writes:
        return None
    if not all(is_small_state(count_elements(array), outer, hints) for array in inputs):
        return None
    saved, expand = expand_arrays(list(map(ir.Declare, inputs)), outer)
    saves = [_build_save(d.array, array, outer) for d, array in zip(saved, inputs, strict=True)]
    body = expand(terms)
    if scatter.is_conditional:
        is_reached = Array("is_reached", "int", (outer.extent,))
        saved.append(ir.Declare(is_reached, ZERO))
        saves.append(ir.Assign(is_reached, (outer.index,), ONE))
        body = [ir.If(is_reached[outer.index], body)]
    start, count = bounds
    offset = make_index(outer.index.leaf)
    body = ir.map_expressions(body, make_substitution({inner.index: inner_index}))
    if window:
        nonnegatives += [outer.index, outer.extent - 1 - outer.index]
        is_in_range = reduce(and_, (x >= 0 for x in nonnegatives))
        body = [ir.If(is_in_range, clamp_subscripts(body, outer.index))]
    body = ir.map_expressions(body, make_substitution({outer.index: start + offset}))
    loop = ir.For(offset, count, clone_block(body), position=inner.position)
    return saved, saves, ir.For(element, scatter.length, [loop], position=outer.position)


def _find_window(outer: ir.For, scatter: _Scatter, hints: Hints) -> tuple[Expr, Expr] | None:
    """Return the least and greatest offset of the subscript from the index of a long `outer`.

    Return None if their range grows with that index.
    """
    inner, offset = scatter.loop, scatter.subscript - outer.index
    extent = estimate_size(outer.extent, hints)
    if offset.reads or inner.extent.reads or (extent or math.inf) < cost_model.MIN_PAIR_EXTENT:
        return None
    if not offset.indices | inner.extent.indices <= {outer.index, inner.index}:
        return None
    sign = get_linear_terms(offset)[inner.index]
    first = offset - sign * inner.index
    if inner.index in first.indices:
        return None
    low, high = (first, first + sign * (strip_zero_clamp(inner.extent) - 1))[::sign]

    def find_bounds(outer_extent: Expr) -> tuple[Expr, Expr] | None:
        below, above = (get_upper_bound(x, {outer.index: outer_extent}) for x in (-low, high))
        return (-below, above) if below and above else None

    huge = cost_model.ASSUMED_MATRIX_ORDER
    if not (bounds := find_bounds(make_constant(2 * huge))):
        return None
    width = bounds[1] - bounds[0]
    estimate = estimate_size(
        width, assume_sizes(cost_model.ASSUMED_TRIP_COUNT, width) | dict(hints)
    )
    return find_bounds(outer.extent) if estimate is not None and estimate < huge else None


def _build_save(expanded: Array, variable: Array, outer: ir.For) -> ir.Statement:
    def copy_element(at: tuple[Expr, ...]) -> ir.Statement:
        return ir.Assign(expanded, (outer.index, *at), variable[at])

    return build_element_loops(variable, copy_element, (), outer)


def _solve_bounds(
    outer: ir.For, element: Expr, nonnegatives: list[Expr]
) -> tuple[Expr, Expr] | None:
    """Return the first and the number of the iterations of `outer` with each expression >= 0."""
    lows, highs, guard = [ZERO], [outer.extent], TRUE
    for x in nonnegatives:
        coefficient = get_linear_terms(x).get(outer.index, 0)
        rest = x - coefficient * outer.index
        if abs(coefficient) > 1 or rest.reads or not rest.indices <= {element}:
            return None
        if coefficient == 0:
            guard = guard & (rest >= 0)
        else:
            lows.append(-rest) if coefficient > 0 else highs.append(rest + 1)
    start = reduce(lambda a, b: apply_operator("int_max", a, b), lows)
    end = reduce(lambda a, b: apply_operator("int_min", a, b), highs)
    return start, make_select(guard, end - start, 0)
