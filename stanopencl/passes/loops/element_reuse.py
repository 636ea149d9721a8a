"""Overwrites a private vector with an expensive function of its elements that several loops need.

A `log_sum_exp` and its adjoint then share each `exp(lp[k] - shift)`, and take no more memory.

Precondition: stores are not forwarded afterwards.
Postcondition: no long private vector's last readers all evaluate only one such function.
"""

from dataclasses import replace

from stanopencl import cost_model
from stanopencl.analysis.cost import estimate_cost
from stanopencl.analysis.dependence import summarize_accesses
from stanopencl.analysis.hints import Hints, estimate_size
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import (
    Array,
    Expr,
    apply_operator,
    make_rewriter,
    make_substitution,
    walk_subexpressions,
)


def reuse_elements(block: ir.Block, hints: Hints) -> ir.Block:
    return [ir.map_blocks(s, lambda body: _reuse_in_body(body, hints)) for s in block]


def _reuse_in_body(body: ir.Block, hints: Hints) -> ir.Block:
    body = reuse_elements(body, hints)
    for vector in [s.array for s in body if isinstance(s, ir.Declare) and len(s.array.shape) == 1]:
        users = [n for n, s in enumerate(body) if vector in s.effects.accesses]
        for number in users[-3:-1]:
            if _may_be_unrolled(body[number], hints):
                continue
            if _spans_vector(body[number], vector, body) and (
                rewritten := _overwrite_vector(vector, body[number:])
            ):
                body = [*body[:number], *rewritten]
                break
    return body


def _may_be_unrolled(s: ir.Statement, hints: Hints) -> bool:
    """The driver's compiler then shares the function itself."""
    if not (isinstance(s, ir.For) and s.extent.is_static):
        return False
    return (estimate_size(s.extent, hints) or 0) <= cost_model.MAX_SHORT_LOOP_EXTENT


def _spans_vector(s: ir.Statement, vector: Array, body: ir.Block) -> bool:
    """Return whether `s` is a loop that accesses `vector` only at its index, which is in range."""
    if not isinstance(s, ir.For):
        return False
    [length], subscripts = vector.shape, list(summarize_accesses(s).subscripts.get(vector, ()))
    reserved = ((t.capacity, t.required_size) for t in body if isinstance(t, ir.Reserve))
    return subscripts == [(s.index,)] or (
        subscripts == [(apply_operator("safe", s.index, length),)]
        and (length, apply_operator("int_max", 0, s.extent)) in reserved
    )


def _overwrite_vector(vector: Array, block: ir.Block) -> ir.Block | None:
    """Return `block` with the function stored by its first statement, or None if there is none."""
    first, users = block[0], [s for s in block if vector in s.effects.accesses]
    assert isinstance(first, ir.For)
    loops = [s for s in users if isinstance(s, ir.For) and s.extent is first.extent]
    span = block[: block.index(users[-1]) + 1]
    written = {array for s in span for array in s.effects.writes}
    [at] = summarize_accesses(first).subscripts[vector]
    if len(loops) < len(users) or not written.isdisjoint({vector, *first.extent.reads}):
        return None
    written |= summarize_accesses(first).variant_arrays
    values = (s.value for s in first.body if isinstance(s, ir.Write))
    candidates = [
        x
        for x in walk_subexpressions(*values, within=lambda x: vector in x.reads)
        if x.kind == vector.kind and x.reads.isdisjoint(written)
        if estimate_cost(x) >= cost_model.MIN_INNER_HOISTED_WORK
    ]
    stored = replace(vector)
    for x in reversed(candidates):
        changes: dict[ir.Statement, ir.Statement] = {
            s: _replace_function(s, first.index, x, stored[at]) for s in loops
        }
        if not any(vector in s.effects.reads for s in changes.values()):
            store = ir.Assign(vector, at, x, position=first.position)
            changes[first] = first.replace_blocks([[store, *changes[first].blocks[0]]])
            return ir.rename_arrays([changes.get(s, s) for s in block], {stored: vector})
    return None


def _replace_function(loop: ir.For, index: Expr, function: Expr, element: Expr) -> ir.Statement:
    """Replace `function` by `element` in `loop`. Both are given in terms of `index`."""
    old, new = map(make_substitution({index: loop.index}), (function, element))
    rewrite = make_rewriter(lambda x: new if x is old else x, lambda x: old.reads <= x.reads)
    return ir.map_expressions([loop], rewrite)[0]
