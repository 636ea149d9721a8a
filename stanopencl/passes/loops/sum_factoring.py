"""Factors out of a loop the inner sums whose terms are affine in its index.

In `for (n in a:b) lp[n] = binomial_lpmf(y | n, p);`, the sum over the elements of `y` is an
intercept plus `n` times a slope, apart from its terms on data alone. Both are summed once, before
the loop. An element that is too large for that to be accurate, or not finite, stays in the loop.

Precondition: stores are forwarded. It precedes differentiation, so the adjoint is factored too.
Postcondition: such a sum runs in a nested loop only for those elements.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from operator import add

from stanopencl import cost_model
from stanopencl.analysis.dependence import AccessSummary, summarize_accesses
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import (
    FALSE,
    ONE,
    PRODUCTS,
    ZERO,
    Array,
    Expr,
    apply_operator,
    find_terms,
    is_data_only,
    make_constant,
    make_select,
    replace_arguments,
    to_real,
)
from stanopencl.passes.loops.builders import rebuild_loop

_REAL_ZERO = make_constant(0.0)


def factor_affine_sums(block: ir.Block) -> ir.Block:
    def factor_nested(body: ir.Block) -> ir.Block:
        inner_first = (ir.map_blocks(s, factor_nested) for s in body)
        return [t for s in inner_first for t in _factor_loop(s)]

    return [ir.map_blocks(s, factor_nested) for s in block]


def _factor_loop(loop: ir.Statement) -> Iterator[ir.Statement]:
    if not isinstance(loop, ir.For):
        yield loop
        return
    summary = summarize_accesses(loop)
    changes: dict[ir.Statement, ir.Block] = {}
    for inner in loop.body:
        if not (isinstance(inner, ir.For) and summary.is_invariant(inner.extent)):
            continue
        before: list[ir.Statement] = []
        updates: dict[ir.Statement, ir.Block] = {}
        for s in inner.body:
            if _is_invariant_sum(s, inner) and (factored := _factor_sum(s, inner, loop)):
                yield from factored[0]
                before += factored[1]
                updates[s] = factored[2]
        if updates:
            changes[inner] = [*before, *ir.replace_statements([inner], updates)]
    yield (
        ir.map_blocks(loop, lambda body: ir.replace_statements(body, changes)) if changes else loop
    )


def _is_invariant_sum(s: ir.Statement, loop: ir.For) -> bool:
    """Return whether `s` adds to one element in every iteration, which `loop` does not read."""
    summary = summarize_accesses(loop)
    return (
        isinstance(s, ir.Accumulate)
        and s.array.kind == "real"
        and s.array in loop.effects.accumulates
        and summary.is_only_accumulated(s.array)
        and all(map(summary.is_invariant, s.indices))
    )


def _factor_sum(
    update: ir.Statement, inner: ir.For, loop: ir.For
) -> tuple[ir.Block, ir.Block, ir.Block] | None:
    """Return the statements to put before `loop`, before `inner`, and in place of `update`."""
    assert isinstance(update, ir.Accumulate)
    summary = summarize_accesses(loop)
    terms = {x: _split_affine(x, summary) for x in find_terms(update.value)}
    affine = [(x, parts) for x in find_terms(update.value) if (parts := terms[x])]
    rest = [x for x in find_terms(update.value) if not terms[x]]
    intercept, slope = (sum((parts[n] for _, parts in affine), _REAL_ZERO) for n in (0, 1))
    if is_data_only(slope):
        return None
    bound = apply_operator("fabs", intercept) + apply_operator("fabs", slope) * loop.extent
    is_factored = (loop.extent > 0) & (bound < cost_model.MAX_FACTORED_TERM)
    sums = {Array("intercept", "real"): intercept, Array("slope", "real"): slope}
    excluded, position = Array("excluded_count", "int"), update.position
    additions = [
        *(
            ir.Accumulate(total, (), make_select(is_factored, x, 0.0), position=position)
            for total, x in sums.items()
        ),
        ir.Accumulate(excluded, (), ~is_factored, position=position),
    ]
    preheader = [
        *(ir.Declare(total, _REAL_ZERO) for total in sums),
        ir.Declare(excluded, FALSE),
        rebuild_loop(inner, additions),
    ]
    intercept_sum, slope_sum = (total[()] for total in sums)
    original = make_select(is_factored, 0.0, reduce(add, (x for x, _ in affine)))
    fallback = rebuild_loop(inner, [replace(update, value=original)])
    factored = replace(update, value=intercept_sum + slope_sum * loop.index)
    return (
        preheader,
        [
            ir.If(inner.extent > 0, [factored], position=position) if update.indices else factored,
            ir.If(excluded[()] > 0, [fallback], position=position),
        ],
        [replace(update, value=reduce(add, rest))] if rest else [],
    )


def _split_affine(x: Expr, summary: AccessSummary) -> tuple[Expr, Expr] | None:
    """Return the intercept and the slope of `x` in the index of the loop, if it is affine."""
    if not x.reads.isdisjoint(summary.variant_arrays):
        return None
    index = summary.index
    if index not in x.indices:
        return x, ZERO if x.kind == "int" else _REAL_ZERO
    if x is index:
        return ZERO, ONE
    if x.op == "select" and index in x.args[0].indices:
        return _split_affine(x.args[2], summary) if _guards_zero_factor(x) else None
    is_scaling = x.op in PRODUCTS and sum(index in arg.indices for arg in x.args) == 1
    if not (is_scaling or x.op in ("add", "subtract", "minus", "to_real", "select")):
        return None
    intercepts, slopes = [], []
    for number, arg in enumerate(x.args):
        if not (parts := _split_affine(arg, summary)):
            return None
        is_coefficient = index not in arg.indices if is_scaling else x.op == "select" and not number
        intercepts.append(parts[0])
        slopes.append(arg if is_coefficient else parts[1])
    return replace_arguments(x, tuple(intercepts)), replace_arguments(x, tuple(slopes))


def _guards_zero_factor(x: Expr) -> bool:
    """Return whether `x` is `a == b ? 0 : (a - b) * c`, which is that product if `c` is finite."""
    condition, then, product = x.args
    if not (condition.op == "logical_eq" and then is _REAL_ZERO and product.op in PRODUCTS):
        return False
    a, b = condition.args
    return a.kind == "int" and any(to_real(n) in product.args for n in (a - b, b - a))
